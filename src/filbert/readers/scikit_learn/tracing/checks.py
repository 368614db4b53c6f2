"""Holds the formulas to the real steps: on the sample, on awkward rows made from it, and on rows by themselves."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from filbert.errors import UnsupportedModelError, listed
from filbert.model.categories import Coder
from filbert.model.ensemble import Bools, Doubles
from filbert.model.formulas.algebra import make
from filbert.model.formulas.formula import COMPARISONS, INEXACT, Formula, in_order, numbers_for
from filbert.model.formulas.moments import DateCoder
from filbert.model.formulas.sheet import Formulas, computed
from filbert.model.formulas.texts import ABSENT, read_texts
from filbert.model.steps.frame_traits import FrameTrait
from filbert.model.steps.recipes import CodedInput
from filbert.readers.scikit_learn.tracing.cellwise import as_series
from filbert.readers.scikit_learn.tracing.frame_traits import traits_that_matter
from filbert.readers.scikit_learn.tracing.inputs import Sample
from filbert.readers.scikit_learn.tracing.journal import journal
from filbert.readers.scikit_learn.tracing.literals import changes_to
from filbert.readers.scikit_learn.tracing.variants import is_gap, numpy_dtype

TOLERANCE = 1e-9
"""Of a column's largest value, for a formula whose last bits are not training's. Others must be equal."""
_MOST_PLACES = 12
_MOST_SAMPLE_ROWS, _MOST_AWKWARD_ROWS, _MOST_CALLS, _LONE_ROWS = 5000, 600, 24, 6
_MOST_NAMED_ROWS, _SKEWED_BATCHES, _SKEWING_ROWS, _GUISED_ROWS = 1500, 2, 30, 150


class Examiner:
    """`features_of` runs the real steps on rows, and gives the numbers that the formulas' outputs stand for."""

    def __init__(
        self, sample: Sample, formulas: Formulas, coded: Mapping[int, CodedInput], features_of: Callable[[Any], Doubles]
    ) -> None:
        self._sample, self._formulas, self._coded, self._features_of = sample, formulas, coded, features_of
        self._rng, self._n_calls = np.random.default_rng(0), 0
        self._agreed: list[Any] = []
        inexact: set[Formula] = set()
        for formula in in_order(formulas.outputs):
            if formula.kind in (*INEXACT, "dot") or not inexact.isdisjoint(formula.operands):
                inexact.add(formula)
        self._is_inexact = np.array([output in inexact for output in formulas.outputs])
        self._is_narrow = np.array([output.kind == "rounded" for output in formulas.outputs])

    def check(self, literals: Sequence[Any]) -> None:
        frame = self._sample.frame[:_MOST_SAMPLE_ROWS]
        self._compare(frame, "the sample", 0)
        awkward = self._changed(frame, self._awkward(frame), _MOST_AWKWARD_ROWS)
        self._compare(awkward, "rows with extreme, missing or unseen values", _MOST_CALLS)
        for rows in frame, awkward:
            for row in self._rng.permutation(len(rows))[: _LONE_ROWS // 2]:
                self._compare(rows.iloc[[row]], "a row by itself", 0 if journal().suspects and rows is frame else 1)
        # Any median, mode or mean of such a batch is far from the sample's.
        with_gaps = awkward[awkward.isna().any(axis=1)][:_SKEWING_ROWS]
        for row in self._rng.permutation(len(frame))[:_SKEWED_BATCHES]:
            copies = frame.iloc[[row] * (_SKEWING_ROWS + 1)]
            self._compare(pd.concat([copies, with_gaps]), "a batch that is mostly one row", 1)
        if changes := changes_to(frame, literals):
            named, self._n_calls = self._changed(frame, changes, _MOST_NAMED_ROWS), 0
            self._compare(named, "rows with values that its code names", _MOST_CALLS)

    def misfits(self) -> dict[Formula, str]:
        """A value that its column's dtype does not hold changes that dtype, and with it perhaps what the steps do."""
        frame, refusals = self._sample.frame, {}
        needed = sorted({place for output in self._formulas.outputs for place in output.inputs} - self._coded.keys())
        kinds = {at: own.kind if isinstance(own := frame.dtypes.iloc[at], np.dtype) else "" for at in needed}
        has_gaps = frame.isna().any().to_numpy()
        for value, tried in (np.nan, "biu"), (None, "biuf" if self._sample.takes_dicts else "b"), (0.5, "iu"):
            for place in self._differing([at for at in needed if kinds[at] in set(tried) and not has_gaps[at]], value):
                x, is_there = Formula("input", (), place), make("invert", Formula("is absent", (), place))
                test = make("less", make("floor", x), x) if value == 0.5 else make("isnan", x)
                what = "a fraction" if value == 0.5 else "a gap"
                refusals[make("bitwise_and", test, is_there) if self._sample.takes_dicts else test] = (
                    f"has {what}, for which the pipeline computes otherwise than for the sample's rows, which have none"
                )
        return refusals

    def frame_traits(self, features_of: Callable[[Any], Doubles]) -> tuple[FrameTrait, ...]:
        """After `check`, some of whose rows it takes. This `features_of` finds the last step's columns by name."""
        sample, *others = self._agreed
        if not isinstance(self._sample.as_given(sample[:1]), pd.DataFrame):
            return ()
        parts = [sample, pd.concat(others)]
        parts = [part.iloc[self._rng.permutation(len(part))[:_GUISED_ROWS]] for part in parts]
        try:
            usual = features_of((rows := pd.concat(parts, ignore_index=True)).copy())
        except Exception:  # As for dates in two layouts, which passed in two batches.
            usual = features_of((rows := sample).copy())

        def differs(guise: Any) -> bool:
            try:
                made = features_of(guise.copy())
            except Exception:
                return False
            return made.shape != usual.shape or bool(self._differences(made, usual).any())

        return traits_that_matter(rows, differs)

    def _differing(self, places: list[int], value: Any) -> list[int]:
        if not places:
            return []
        frame = self._sample.frame
        rows = frame.iloc[self._rng.integers(len(frame), size=max(40, 8 * len(places)))].reset_index(drop=True)
        for at, place in enumerate(places):
            cells = rows.iloc[:, place].tolist()
            own = slice(at, None, len(places))
            cells[own] = [cell + value if value == 0.5 else value for cell in cells[own]]
            rows.isetitem(place, pd.Series(cells, dtype=object if value is None else None))
        try:
            if len(rows := rows[~self._ours(rows)[1].any(axis=1)]):
                self._compare(rows, "", 0)
        except UnsupportedModelError:
            half = len(places) // 2
            return self._differing(places[:half], value) + self._differing(places[half:], value) if half else places
        return []

    def _compare(self, rows: Any, what: str, most_calls: int) -> None:
        """Rows for which the steps raise an error are passed over, if there are calls to spare."""
        rows = rows.reset_index(drop=True)
        ours, refused = self._ours(rows)
        try:
            theirs = self._features_of(self._sample.as_given(rows))
        except Exception as error:
            if not most_calls:
                raise _refusal(f"its steps raise {type(error).__name__} for {what}: {error!s:.200}") from None
            self._n_calls += 2
            for half in (
                (rows[: len(rows) // 2], rows[len(rows) // 2 :]) if len(rows) > 1 and self._n_calls < most_calls else ()
            ):
                self._compare(half, what, most_calls)
            return
        if refused.any():
            condition, message = self._formulas.refusals[int(refused.any(axis=0).argmax())]
            raise _refusal(f"filbert would refuse {what}, in which column {self._names(condition)} {message}")
        if (differs := self._differences(ours, theirs)).any():
            row, output = np.argwhere(differs)[0]
            names, real, own = self._names(self._formulas.outputs[output]), theirs[row, output], ours[row, output]
            raise _refusal(
                f"for {what}, its steps make {real} of {names} where filbert computes {own}. If that depends on the "
                "other rows, learn what it needs in fit"
            )
        self._agreed.append(rows)

    def _differences(self, ours: Doubles, theirs: Doubles) -> Bools:
        slack = TOLERANCE * np.where(np.isfinite(theirs), np.abs(theirs), 0).max(axis=0, initial=0) * self._is_inexact
        # A split that reads float32 may see the last bit of that.
        slack = slack + np.spacing(np.abs(theirs).astype(np.float32)) * (self._is_inexact & self._is_narrow)
        return ~((ours == theirs) | (np.abs(ours - theirs) <= slack) | (np.isnan(ours) & np.isnan(theirs)))

    def _names(self, formula: Formula) -> str:
        return listed([self._sample.frame.columns[place] for place in sorted(formula.inputs)]) or "a feature"

    def _ours(self, rows: Any) -> tuple[Doubles, Bools]:
        formulas, made = self._formulas, dict[Formula, Any]()
        given, labels = self._sample.as_given(rows) if self._sample.is_named else None, rows.columns
        cells = {
            at: [row.get(labels[at], ABSENT) for row in given] if isinstance(given, list) else rows.iloc[:, at].tolist()
            for at in formulas.read_inputs
        }
        if cells:
            made.update(zip(formulas.readings, read_texts(formulas.readings, cells)[:, :, None], strict=True))
        for formula in in_order(formulas.roots, numbers_for):
            operands = [made[each] for each in numbers_for(formula)]
            if formula.kind in ("input", "code"):
                operands = [self._read(formula.facts[0], rows.iloc[:, formula.facts[0]])[:, None]]
            elif formula.kind == "dot":
                operands = [np.hstack(operands)]
            if formula.kind == "curve":
                made[formula] = formula.facts[1](operands[0][:, 0].astype(formula.facts[2]))[:, None]
            elif formula not in made:
                made[formula] = computed(formula.kind, operands, formula.facts)
        results = np.hstack([np.broadcast_to(made[root], (len(rows), 1)) for root in formulas.roots]).astype(np.float64)
        return results[:, len(formulas.refusals) :], results[:, : len(formulas.refusals)] != 0

    def _read(self, place: int, cells: Any) -> Doubles:
        if (coded := self._coded.get(place)) is None:
            return np.array([np.nan if cell is ABSENT or is_gap(cell) else cell for cell in cells], np.float64)
        coder = Coder(coded.known, np.nan, coded.rule) if coded.zone is None else DateCoder(coded.zone)
        return coder.code_values(
            [np.nan if cell is ABSENT or (cell is not None and is_gap(cell)) else cell for cell in cells]
        )

    def _awkward(self, frame: Any) -> list[tuple[int, Any]]:
        tested: dict[int, list[float]] = {place: [] for root in self._formulas.roots for place in root.inputs}
        for formula in in_order(self._formulas.roots):
            if formula.kind in (*COMPARISONS, "bins", "place") and len(formula.inputs) == 1:
                numbers = [each.facts[0] for each in formula.operands if each.kind == "constant"]
                tested[min(formula.inputs)] += numbers if formula.kind in COMPARISONS else list(formula.facts[0][:20])
        return [
            (place, value)
            for place, own in sorted(tested.items())
            for value in (*self._values(place, frame.iloc[:, place], own), *[ABSENT] * self._sample.takes_dicts)
        ]

    def _changed(self, frame: Any, changes: list[tuple[int, Any]], most: int) -> Any:
        """Rows of the sample, each with one cell changed, less those that filbert refuses."""
        # Kept in order, the rows for which the steps raise an error lie together, and are soon set apart.
        changes = [changes[at] for at in sorted(self._rng.permutation(len(changes))[:most])]
        rows = frame.iloc[self._rng.integers(len(frame), size=len(changes) + 1)].reset_index(drop=True)
        for place in dict(changes):
            cells = rows.iloc[:, place].tolist()
            for row, (own, value) in enumerate(changes, 1):
                cells[row] = value if own == place else cells[row]
            rows.isetitem(place, as_series(cells, frame.dtypes.iloc[place]))
        return rows[~self._ours(rows)[1].any(axis=1)]

    def _values(self, place: int, cells: Any, tested: list[float]) -> Sequence[Any]:
        """They keep the column's dtype."""
        dtype, coded, usual = numpy_dtype(cells.dtype), self._coded.get(place), next(iter(cells.dropna()), "")
        if isinstance(cells.dtype, pd.CategoricalDtype):
            return [np.nan, *cells.cat.categories[:20]]
        if coded and coded.zone is None:
            texts = ["", " ", "unseen text", usual.upper(), f" {usual} ", usual[:-1], usual * 2, "12"]
            return [np.nan, *texts, *(text for text in coded.known[:20] if text is not None)]
        if dtype.kind == "M":
            return [pd.NaT, *(usual + pd.Timedelta(hours=hours) for hours in (-9000, -777, 13, 1500, 40_000))]
        numbers = np.array([0, 1, -1, *(number for number in tested if abs(number) < 1e9)], np.float64)
        if dtype.kind == "f":
            numbers = numbers.astype(dtype)
            return [
                np.nan,
                np.inf,
                -np.inf,
                *numbers,
                *np.nextafter(numbers[3:], np.inf),
                *np.nextafter(numbers[3:], -np.inf),
            ]
        whole = np.unique(np.floor(numbers)[:, None] + [-1, 0, 1])
        return (
            [int(each) for each in whole if np.iinfo(dtype).min <= each <= np.iinfo(dtype).max]
            if dtype.kind in "iu"
            else []
        )


def _refusal(fault: str) -> UnsupportedModelError:
    suspects = (
        journal().suspects
        or [f"{place}: this code was followed." for place in journal().followed.values()][:_MOST_PLACES]
    )
    return UnsupportedModelError("\n".join([f"it cannot be reproduced: {fault}", *(f"- {each}" for each in suspects)]))
