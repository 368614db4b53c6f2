"""Rows as the cells that are counted into bins: numbers and the codes of categories, with NaN for every gap."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.inputs import read_rows
from filbert.inputs.cells import is_gap
from filbert.model import Model
from filbert.model.baseline import Baseline, Distribution
from filbert.model.categories import CategoryRule, Coder
from filbert.model.features import FLOATS
from filbert.model.hash_coder import SMALL_INTEGERS, HashCoder
from filbert.model.shared_schema import SharingCoder
from filbert.model.steps.recipes import NumberCoder

_LONGEST_TEXT = 60


class CellReader:
    """It takes the gaps and unseen categories that the model would refuse or confuse, since those are drift too."""

    def __init__(self, model: Model) -> None:
        features, categories = model.features, model.features.categories
        lenient = replace(
            features,
            categories=categories and replace(categories, coders=tuple(map(_lenient, features.coders))),
            # No edge lies so near a value of the sample that an unknown dtype would matter.
            dtypes=features.dtypes and tuple(FLOATS[1] if dtype is None else dtype for dtype in features.dtypes),
            cast=None,
            n_readings=0,
            unseen=None,
            required=(),
            refuse_none=frozenset(),
        )
        self.model = replace(model, features=lenient, members=())
        self._gap_codes = {
            place: [code for code, value in enumerate(coder.known) if is_gap(value)]
            for place in features.coder_of_input or ()
            if (coder := category_coder(model, place))
        }

    def count(self, rows: Any, baseline: Baseline) -> list[NDArray[np.int64]]:
        """The cells in each bin of each column."""
        totals = [np.zeros(len(column.counts), np.int64) for column in baseline]
        for block in self.blocks(rows, [column.place for column in baseline]):
            for total, column, cells in zip(totals, baseline, block, strict=True):
                total += column.count(cells)
        return totals

    def blocks(self, rows: Any, places: list[int]) -> Iterator[NDArray[np.float64]]:
        """Each is (places, rows)."""
        missing_value = self.model.features.reading.missing_value
        with np.errstate(over="ignore"):
            missing = [] if np.isnan(missing_value) else [missing_value, float(np.float32(missing_value))]
        for block in read_rows(rows, self.model).blocks:
            columns = block.T[places].astype(np.float64)
            for place, cells in zip(places, columns, strict=True):
                for gap in self._gap_codes.get(place, missing):
                    cells[cells == gap] = np.nan
            yield columns


def category_coder(model: Model, place: int) -> Coder | None:
    """None for a column whose cells are numbers."""
    coder = (model.features.coder_of_input or {}).get(place)
    return None if isinstance(coder, NumberCoder) else coder


def categories_of(model: Model, column: Distribution) -> list[Any]:
    """The value of each mark. CatBoost keeps only hashes, so its values are None unless they are small integers."""
    coder = category_coder(model, column.place)
    assert coder is not None
    if not isinstance(coder, HashCoder):
        return [coder.known[int(code)] for code in column.marks]
    integers = SMALL_INTEGERS if coder.holds_small_integers else range(0)
    hashes = coder.code_values(integers)
    return [next((integers[at] for at in np.flatnonzero(hashes == code)), None) for code in column.marks]


def hashed_texts(model: Model, table: Any) -> dict[float, str]:
    """By its hash, each text that CatBoost reads in an Arrow table, whose columns are in the model's order."""
    texts: dict[float, str] = {}
    for place, coder in (model.features.coder_of_input or {}).items():
        if isinstance(coder, HashCoder) and not isinstance(table, np.ndarray):
            own = [value for value in set(table.column(place).to_pylist()) if isinstance(value, str)]
            texts.update(zip(coder.code_values(own).tolist(), own, strict=True))
    return texts


def bin_names(model: Model, column: Distribution, texts: Mapping[float, str]) -> list[str]:
    if column.is_category:
        pairs = zip(categories_of(model, column), column.marks, strict=True)
        values = [(texts.get(code) if value is None else value, code) for value, code in pairs]
        names = [f"hash {code:.0f}" if value is None else _shown(value) for value, code in values]
        return ["other", *names, "missing"]
    if not (edges := [f"{edge:.15g}" for edge in column.marks]):
        return ["present", "missing"]
    return [f"under {edges[0]}", *map("{} to {}".format, edges, edges[1:]), f"from {edges[-1]}", "missing"]


def _shown(value: Any) -> str:
    return repr(value.item() if isinstance(value, np.generic) else value)[:_LONGEST_TEXT]


def _lenient(coder: Coder) -> Coder:
    rule = CategoryRule(keeps_unseen=True, is_free_text=coder.rule.is_free_text)
    if type(coder) in (Coder, SharingCoder):
        lenient = Coder(coder.known, coder.missing_value, rule)
        lenient.takes_codes = coder.takes_codes
    else:
        lenient = copy.copy(coder)
        lenient.rule = rule
    return lenient
