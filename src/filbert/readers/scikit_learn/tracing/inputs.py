"""The sample as the pipeline takes it, and a formula for each of its columns."""

import datetime
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from filbert.errors import ConfigError, UnsupportedModelError
from filbert.inputs.columns import dtype_of
from filbert.model.categories import GAP_WORDS, CategoryRule
from filbert.model.formulas.algebra import make, rewritten, rounded, table
from filbert.model.formulas.formula import Formula, in_order
from filbert.model.formulas.texts import ABSENT
from filbert.model.steps.recipes import CodedInput
from filbert.readers.scikit_learn.tracing.holders import N_ROWS
from filbert.readers.scikit_learn.tracing.journal import journal
from filbert.readers.scikit_learn.tracing.stand_ins import Lane, StandIn
from filbert.readers.scikit_learn.tracing.variants import (
    MOMENT,
    OBJECT,
    TEXT,
    Variants,
    Varying,
    chosen,
    just,
    numpy_dtype,
    refined,
    settled,
    typed,
)

_ISO_DATE = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?"
_NUMBERS = {"integer": "i8", "floating": "f8", "mixed-integer-float": "f8", "boolean": "?", "decimal": "f8"}


@dataclass(frozen=True)
class Sample:
    frame: Any
    as_given: Callable[[Any], Any]
    """From some of the frame's rows to what the pipeline takes."""
    is_named: bool
    takes_dicts: bool = False

    @property
    def names(self) -> tuple[str, ...] | None:
        return tuple(map(str, self.frame.columns)) if self.is_named else None

    @property
    def dtypes(self) -> tuple[np.dtype[Any], ...]:
        own = (
            dtype_of(cells.to_numpy() if isinstance(cells.dtype, np.dtype) else cells.array, "pandas")
            for _, cells in self.frame.items()
        )
        return tuple(own)

    def stand_in(self) -> StandIn:
        """Its rows are spread over the sample, and have a gap in as many columns as there is room for."""
        frame = self.frame
        gaps = list(dict.fromkeys(frame.isna().to_numpy().argmax(axis=0).tolist()))[: N_ROWS // 2]
        spread = np.linspace(0, len(frame) - 1, N_ROWS - len(gaps)).astype(int)
        real = self.as_given(frame.iloc[[*spread, *gaps]].reset_index(drop=True))
        columns = [_column(place, cells) for place, (_, cells) in enumerate(frame.items())]
        if isinstance(real, list):
            # The first dict gives the order of the columns.
            real[0] = {label: real[0].get(label, np.nan) for label in frame.columns}
            columns = [
                own._replace(is_stored=make("invert", Formula("is absent", (), at))) for at, own in enumerate(columns)
            ]
        elif isinstance(real, np.ndarray):
            columns = [typed(column, real.dtype) for column in columns]
        return StandIn(real, list(map(Lane, columns)))

    def coded(self, formulas: list[Formula]) -> tuple[list[Formula], dict[int, CodedInput]]:
        """Each text is looked up once, among all the values that it is tested for. For an input, that is its code."""
        keys: dict[Formula, dict[Any, None]] = defaultdict(dict)
        for formula in in_order(formulas):
            if formula.kind == "find":
                keys[formula.operands[0]].update(dict.fromkeys(formula.facts[0]))
            elif formula.kind == "unknown":
                name = self.frame.columns[formula.facts[0]]
                raise UnsupportedModelError(f"the sample's column {name!r} holds neither numbers, text nor dates alone")
        listed = journal().encoded.intersection(keys)
        columns = [(place, cells, _kind_of(cells)) for place, (_, cells) in enumerate(self.frame.items())]
        for place, cells, kind in columns:
            if kind == "string":
                keys[Formula("text", (), place)].update(dict.fromkeys(cells[cells.isin(GAP_WORDS[1:])]))

        def code(place: int) -> Formula:
            return Formula("code", (), place, len(keys[Formula("text", (), place)]) + 1)

        def change(old: Formula, new: Formula) -> Formula:
            if old.kind == "gap":
                return table(code(old.facts[0]), [1, 0, *[0] * len(keys[Formula("text", (), old.facts[0])]), 2])
            if old.kind != "find":
                return new
            places, text = {key: place for place, key in enumerate(old.facts[0])}, old.operands[0]
            own = [places.get(key, len(places)) for key in keys[text]]
            if text.kind == "text":
                return table(
                    code(text.facts[0]), [places.get("", len(places)), len(places), *own, places.get("", len(places))]
                )
            return table(Formula("find", new.operands, tuple(keys[text])), [*own, len(places)])

        formulas = rewritten(formulas, change)
        uses = [(each, operand) for each in in_order(formulas) for operand in each.operands]
        read = {operand.facts[0] for _, operand in uses if operand.kind == "text"}
        tables = [(each, operand) for each, operand in uses if operand.kind == "code"]
        tell_none = {
            code.facts[0]
            for each, code in tables
            if each.kind != "table" or repr(each.facts[0][0]) != repr(each.facts[0][-1])
        }
        coded = {}
        for place, cells, kind in columns:
            text = Formula("text", (), place)
            if kind == "date":
                coded[place] = CodedInput((), CategoryRule(), zone="no zone" if _zone_of(cells) is None else "any zone")
            elif kind == "string":
                is_free, tells = place in read or text not in listed, place in tell_none
                rule = CategoryRule(False, True, False, tells, _has_none(cells), refuses_na=tells, is_free_text=is_free)
                coded[place] = CodedInput((*keys[text], *[None] * tells), rule)
        return formulas, coded


def _kind_of(cells: Any) -> str:
    kind = pd.api.types.infer_dtype(
        cells.cat.categories if isinstance(cells.dtype, pd.CategoricalDtype) else cells.dropna()
    )
    return "date" if kind.startswith("date") else "string" if kind == "empty" else str(kind)


def _zone_of(cells: Any) -> datetime.tzinfo | None:
    return getattr(cells.dtype, "tz", None) or getattr(next(iter(cells.dropna()), None), "tzinfo", None)


def _has_none(cells: Any) -> bool:
    return bool(cells.dtype == OBJECT) and any(cell is None for cell in cells)


def _column(place: int, cells: Any) -> Variants:
    kind, own, number = _kind_of(cells), numpy_dtype(cells.dtype), Formula("input", (), place)
    gap = getattr(cells.dtype, "na_value", np.nan)
    if own.kind in "biuf":
        return just(Varying(rounded(number, own), own, is_nullable=gap is pd.NA))
    if kind == "date":
        if is_date := type(next(iter(cells.dropna()), None)) is datetime.date:
            has_time = make("greater", make("remainder", number, 86400e6), 0)
            journal().refuse(has_time, "a time of day where training had dates")
        return just(Varying(number, own if own.kind == "M" else MOMENT, zone=_zone_of(cells), is_date=is_date))
    if kind == "string":
        text = Varying(Formula("text", (), place), TEXT)
        column = chosen(Formula("gap", (), place), [text, gap, None if cells.dtype == OBJECT else gap])
        if not getattr(cells.dtype, "ordered", False):
            return column
        column, unseen = refined(column, cells.dtype.categories), ValueError("it is none of the ordered categories")
        return settled(chosen(column.index, [unseen if each is text else each for each in column.options]))
    if kind in _NUMBERS:
        return chosen(
            make("isnan", number), [Varying(number, np.dtype(_NUMBERS[kind]), True), None if _has_none(cells) else gap]
        )
    return just(Varying(Formula("unknown", (), place), TEXT))


def forms_of(sample: Any, names: Sequence[str] | None, vectorizer: Any = None) -> Iterator[Sample]:
    """The ways in which a pipeline may take the sample, likeliest first. `names` are those that its first step kept."""
    if hasattr(sample, "toarray"):
        raise UnsupportedModelError("a pipeline with code of its own is not compiled for sparse rows; give it arrays")
    try:
        frame = sample.to_pandas() if hasattr(sample, "to_pandas") else pd.DataFrame(sample)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"the sample does not form a table: {error}") from error
    frame, is_named = frame.reset_index(drop=True), list(frame.columns) != list(range(frame.shape[1]))
    if names is not None and (set(names) <= set(frame.columns) or (not is_named and len(names) == frame.shape[1])):
        frame, is_named = frame[list(names)] if is_named else frame.set_axis(list(names), axis=1), True
    if isinstance(sample, np.ndarray) and not is_named:
        dtype = None if sample.dtype.kind in "biu" else sample.dtype
        yield Sample(frame.infer_objects(), lambda rows: rows.to_numpy(dtype, copy=True), False)
        return
    # Dicts may leave keys out, which a frame shows as gaps.
    lacks_keys = isinstance(sample, list) and any(isinstance(row, dict) and len(row) < frame.shape[1] for row in sample)

    def as_dicts(rows: Any) -> Any:
        return [
            {key: cell for key, cell in row.items() if not (cell is ABSENT or (lacks_keys and cell != cell))}
            for row in rows.to_dict("records")
        ]

    if vectorizer is not None:
        # The sample may lack a key that training had.
        for name in map(str, vectorizer.feature_names_):
            key, is_text, _ = name.partition(vectorizer.separator)
            if not any(name == label or name.startswith(f"{label}{vectorizer.separator}") for label in frame.columns):
                frame[key], lacks_keys = pd.Series(np.nan, frame.index, object if is_text else float), True
    else:
        yield Sample(frame, pd.DataFrame.copy, is_named)
        # A CSV file or JSON gives dates as text.
        dates = {
            label: pd.to_datetime(cells, format="ISO8601", errors="coerce")
            for label, cells in frame.items()
            if _holds_dates(cells)
        }
        if dates:
            yield Sample(frame.assign(**dates), pd.DataFrame.copy, is_named)
        yield Sample(frame, lambda rows: rows.to_numpy(copy=True), False)
    if isinstance(sample, list) and isinstance(sample[0], dict):
        # A frame would make NaN of None.
        own = {label: pd.Series([row.get(label, np.nan) for row in sample], dtype=object) for label in frame.columns}
        frame = pd.DataFrame({label: own[label] if _has_none(own[label]) else cells for label, cells in frame.items()})
    yield Sample(frame, as_dicts, True, takes_dicts=True)


def _holds_dates(cells: Any) -> bool:
    return (
        _kind_of(cells) == "string"
        and cells.notna().any()
        and bool(cells.dropna().astype(str).str.fullmatch(_ISO_DATE).all())
    )
