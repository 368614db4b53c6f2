"""What fitted steps show of the dtypes that they were fitted on."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from filbert.model.steps.dtypes import PRECISIONS
from filbert.model.training.lattices import (
    DECISIVE,
    DOUBLE,
    SINGLE,
    SOME_INPUT,
    SUSPICIOUS,
    Evidence,
    in_a_mean,
    on_lattices,
    proof_of,
)
from filbert.model.training.tracks import Splits
from filbert.readers.estimators import is_a
from filbert.readers.scikit_learn.steps.columns import Sheet, TracedColumn
from filbert.readers.scikit_learn.steps.value_maps import Fill

_IN_ITS_OWN_DTYPE = {
    "SimpleImputer": "_fit_dtype",
    "MinMaxScaler": "data_min_",
    "MaxAbsScaler": "max_abs_",
    "RobustScaler": "center_",
    "PowerTransformer": "lambdas_",
}
_MOST_COUNTS = 1 << 16


def clues_in(step: Any, kind: str, given: Sheet, made: Sheet) -> Iterator[tuple[int, Evidence]]:
    """By the number of an input or a Promotion."""
    held = getattr(step, _IN_ITS_OWN_DTYPE.get(kind, ""), None)
    dtype, unknown = getattr(held, "dtype", held), made.columns[0].dtype if made.columns else None
    if dtype is not None and dtype in PRECISIONS and unknown is not None:
        precision = PRECISIONS.index(dtype)
        # Early releases keep their lambdas as doubles, whatever they were given.
        if precision < DOUBLE or kind != "PowerTransformer":
            yield unknown, proof_of(precision)

    values = _values_kept(step, kind)
    for place, column in enumerate(given.columns):
        if (unknown := _precision_held(column)) is None:
            continue
        if values and len(own := np.setdiff1d([row[place] for row in values], _fills(column))):
            is_computed = any(operation.kind in ("stairs", "sqrt") for operation in column.operations[-1:])
            yield unknown, on_lattices(own, are_computed=is_computed).sum(axis=0)
    if kind == "StandardScaler" and step.var_ is not None:
        yield from _in_means(step, given)


def _in_means(scaler: Any, given: Sheet) -> Iterator[tuple[int, Evidence]]:
    counts = np.broadcast_to(scaler.n_samples_seen_, scaler.var_.shape).astype(float)
    has_integers = np.isclose(sums := scaler.mean_ * counts, np.rint(sums), rtol=1e-12, atol=0).any()
    for column, mean, variance, count in zip(given.columns, scaler.mean_, scaler.var_, counts, strict=True):
        if (unknown := _precision_held(column)) is None:
            continue
        evidence = in_a_mean(float(mean), float(np.sqrt(variance)), np.array([count]))
        if np.isclose(_fills(column), mean, rtol=1e-9, atol=0).any() and evidence.max() < DECISIVE:
            # Filling gaps with the mean leaves it that of fewer values.
            fewer = count - np.arange(max(1, min(count // 2, _MOST_COUNTS)))
            of_fewer = in_a_mean(float(mean), float(np.sqrt(variance)), fewer)
            # The last bits of what was filled in show only that some column was wide, which integers may have been.
            evidence = of_fewer if of_fewer.any() or has_integers else evidence
        # Faint signs of float64 must not add up, over a wrapper's members, to a proof for one column.
        yield (SOME_INPUT if 0 < evidence[SINGLE] <= SUSPICIOUS else unknown), evidence


def splits_of(estimator: Any) -> Splits:
    if is_a(estimator, "XGBModel"):
        return "between values" if "grow_colmaker" in estimator.get_booster().save_config() else "on values"
    if is_a(estimator, "Booster") and hasattr(estimator, "save_config"):
        return "between values" if "grow_colmaker" in estimator.save_config() else "on values"
    trees = np.ravel(np.array(getattr(estimator, "estimators_", [estimator]), object))
    return "anywhere" if any(getattr(tree, "splitter", None) == "random" for tree in trees) else "between values"


def _values_kept(step: Any, kind: str) -> list[Any]:
    """Rows of the values that it saw in each column."""
    match kind:
        case "MinMaxScaler":
            return [step.data_min_, step.data_max_]
        case "MaxAbsScaler":
            return [step.max_abs_]
        case "KBinsDiscretizer" if step.strategy != "kmeans":
            return [[edges[end] for edges in step.bin_edges_] for end in (0, -1)]
        case "QuantileTransformer":
            return [step.quantiles_[0], step.quantiles_[-1]]
        case "SimpleImputer" if step.strategy in ("median", "most_frequent") and step.statistics_.dtype.kind == "f":
            return [step.statistics_]
    return []


def _precision_held(column: TracedColumn) -> int | None:
    """That of its input, or of the last arithmetic on it."""
    if not column._replace(operations=()).is_raw:
        return None
    changes = [op for op in column.operations if not op.kind.startswith(("refuse", "replace", "round"))]
    if not changes:
        return column.input
    return changes[-1].dtype if changes[-1].kind in ("stairs", "sqrt") else None


def _fills(column: TracedColumn) -> list[float]:
    fills = [one.value for one in column.valuewise if isinstance(one, Fill) and isinstance(one.value, float)]
    return fills + [operation.numbers[1] for operation in column.operations if operation.kind == "replace"]
