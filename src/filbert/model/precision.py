"""Whether rounding rows to float32, as an FP32 tensor does, can change a model's answers."""

from typing import Any, NamedTuple

import numpy as np

from filbert.errors import listed
from filbert.model import Model
from filbert.model.derivation import FOREIGN_FLOAT32
from filbert.model.steps.recipe_book import recipe_book_in

_EXACT_INTEGERS = 2.0**24
_LARGEST_THRESHOLD = 1e30
"""Libraries write larger ones to mean infinity."""
_CLOSE_THRESHOLDS = 2.0**-18
"""Between thresholds this close, for their size, lie at most 64 float32 values."""


class Float32Risk(NamedTuple):
    message: str
    is_grave: bool
    """Whether many rows would change, and not only the rare one within rounding of a threshold."""


def float32_risk(model: Model) -> Float32Risk | None:
    """None if the training library rounds to float32 itself, or nothing depends on it."""
    risks = [risk for member in model.members or (model,) if (risk := _risk(member))]
    return max(risks, key=lambda risk: risk.is_grave, default=None)


def _risk(model: Model) -> Float32Risk | None:
    ensemble, categories, credits = model.ensemble, model.features.categories, model.features.credits
    coarse = set() if ensemble.reading.float32 else _coarse_features(model)
    coarse = set(credits.input[np.isin(credits.feature, list(coarse))].tolist())
    if categories is not None and categories.in_matrices:
        for feature, values in zip(categories.features or (), categories.values, strict=True):
            if not any(isinstance(value, str) for value in values):
                numbers = np.array([value for value in values if value is not None], np.float64)
                with np.errstate(over="ignore"):
                    coarse.update([feature] * bool((numbers.astype(np.float32) != numbers).any()))
    dtypes = model.features.dtypes or ()
    narrow = {place for place, dtype in enumerate(dtypes) if dtype is not None and _fits_float32(dtype)}
    if too_fine := sorted(coarse - narrow):
        names = [model.features.names[place] if model.features.names else place for place in too_fine]
        fault = f"float32 is too coarse for this model's feature(s) {listed(names)}"
        return Float32Risk(f"{fault}, so an FP32 input will change answers", is_grave=True)
    whole = {place for place, dtype in enumerate(dtypes) if dtype is not None and dtype.kind in "iu"}
    if computed := sorted(_computed_inputs(model) - narrow - whole):
        # Thresholds lie on what training's values became, so a last bit moves every row that has such a value.
        fault = f"this pipeline's steps compute with {model.features.named(computed)} as doubles"
        return Float32Risk(f"{fault}, so an FP32 input can change many answers", is_grave=True)
    numeric = ensemble.columns.feature[~ensemble.columns.categorical]
    if ensemble.leaves.linear is not None:
        numeric = np.append(numeric, ensemble.leaves.linear.feature)
    if ensemble.reading.float32 or (narrow | whole).issuperset(
        credits.input[np.isin(credits.feature, numeric)].tolist()
    ):
        return None
    fault = "this model compares doubles, so rounding to float32 can change the answer of a row beside a threshold"
    return Float32Risk(fault, is_grave=False)


def _fits_float32(dtype: np.dtype[Any]) -> bool:
    return dtype == FOREIGN_FLOAT32 or bool(np.can_cast(dtype, np.float32))


def _computed_inputs(model: Model) -> set[int]:
    """Those that a step does arithmetic on, or compares with a number of its own."""
    program, harmless = recipe_book_in(model.features.derivation), ("refuse", "replace", "equals", "round", "absent")
    return {
        recipe.input
        for recipe in (program.recipes if program else ())
        if not recipe.starts_with_table and any(not op.kind.startswith(harmless) for op in recipe.operations)
    }


def _coarse_features(model: Model) -> set[int]:
    """Those whose values are too large for float32 to count in ones, or are split as finely as it rounds."""
    nodes, sets = model.ensemble.nodes, model.ensemble.category_sets
    numeric = np.abs(nodes.threshold) < _LARGEST_THRESHOLD
    column, threshold = nodes.column[numeric], nodes.threshold[numeric]
    order = np.lexsort((threshold, column))
    column, threshold = column[order], threshold[order]
    gap = np.diff(threshold)
    is_close = (np.diff(column) == 0) & (gap > 0) & (gap < _CLOSE_THRESHOLDS * np.abs(threshold[1:]))
    # One close pair can be chance; they are the rule where a feature is a large offset plus a small spread.
    n_columns = len(model.ensemble.columns.feature)
    n_gaps = np.bincount(column[1:][(np.diff(column) == 0) & (gap > 0)], minlength=n_columns)
    crowded = np.flatnonzero(10 * np.bincount(column[1:][is_close], minlength=n_columns) > n_gaps)
    large_sets = np.searchsorted(sets.start, np.flatnonzero(sets.members >= _EXACT_INTEGERS), side="right") - 1
    columns: list[Any] = [
        crowded,
        column[np.abs(threshold) > _EXACT_INTEGERS],
        nodes.column[np.isin(nodes.category_set, large_sets)],
    ]
    return set(model.ensemble.columns.feature[np.concatenate(columns)].tolist())
