"""Whether rounding rows to float32, as an FP32 tensor does, can change a model's answers."""

from typing import Any, NamedTuple

import numpy as np

from filbert.errors import listed
from filbert.model import Model
from filbert.model.derivation import Chain, Derivation
from filbert.model.steps.program import Program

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
    remedy = "filbert add --fp64 declares TYPE_FP64, which keeps every digit"
    if coarse:
        names = [model.features.names[feature] if model.features.names else feature for feature in sorted(coarse)]
        fault = f"float32 is too coarse for this model's feature(s) {listed(names)}"
        return Float32Risk(f"{fault}, so an FP32 input will change answers; {remedy}", is_grave=True)
    if _computes(model.features.derivation):
        # Thresholds lie on what training's values became, so a last bit moves every row that has such a value.
        fault = "this pipeline's steps compute in the dtype of the rows, so an FP32 input can change many answers"
        return Float32Risk(f"{fault} unless it was trained on float32; {remedy}", is_grave=True)
    reads_doubles = not ensemble.columns.categorical.all() or ensemble.leaves.linear is not None
    if ensemble.reading.float32 or not reads_doubles:
        return None
    fault = "this model compares doubles, so rounding to float32 can change the answer of a row beside a threshold"
    return Float32Risk(f"{fault}; {remedy}", is_grave=False)


def _computes(derivation: Derivation | None) -> bool:
    """Whether it does arithmetic on an input, or compares one with a number of its own."""
    program = derivation.first if isinstance(derivation, Chain) else derivation
    if not isinstance(program, Program):
        return False
    by_number = (recipe.operations for recipe in program.recipes if not recipe.starts_with_table)
    harmless = ("refuse", "replace", "equals", "round", "absent")
    return any(not operation.kind.startswith(harmless) for operations in by_number for operation in operations)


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
