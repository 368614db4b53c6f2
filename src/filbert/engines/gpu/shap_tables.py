"""Packs a forest for the SHAP kernel. `kernels/shap.cu` is the other half."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.gpu.launch_configs import SHAP_THREADS, ShapOutline
from filbert.engines.gpu.sources import SHAP_FILES, module_source
from filbert.engines.gpu.splits import PackedSplits, Words
from filbert.engines.gpu.structs import record_checks
from filbert.engines.gpu.tables import Fields, Packed, struct_for
from filbert.model.ensemble import Doubles, Ensemble, Offsets
from filbert.model.shapley import Paths, exact_points, quadrature, trace_paths

_POINTS = 4
_DOWN, _ACROSS, _UP = range(3)


def pack_for_shap(ensemble: Ensemble, dtype: np.dtype[Any]) -> Packed[ShapOutline]:
    paths, splits = trace_paths(ensemble), PackedSplits(ensemble, dtype)
    work = np.dtype(np.float32 if dtype == np.float32 and _float32_suffices(ensemble, paths) else np.float64)
    features, column_slot = np.unique(ensemble.columns.feature, return_inverse=True)
    feature_slot = np.full(ensemble.n_features, -1, np.int32)
    feature_slot[features] = np.arange(len(features))

    visit_start = 3 * (ensemble.leaf_start - np.arange(ensemble.n_trees + 1))
    points, first_point, stop_point = _quadrature_rules(paths)
    traversals = _records(
        first_visit=visit_start[:-1].astype(np.uint32),
        stop_visit=visit_start[1:].astype(np.uint32),
        first_point=first_point.astype(np.uint32),
        stop_point=stop_point.astype(np.uint32),
        output=ensemble.trees.output.astype(np.uint32),
    )
    rules = _records(at=points[:, 0].astype(work), weight=points[:, 1].astype(work))
    shap_splits = _shap_splits(ensemble, paths, splits, column_slot, work)
    output_start, output_traversals = _traversals_by_output(ensemble)
    fields: Fields = {
        **splits.reader(),
        "splits": shap_splits,
        "visits": _visits(ensemble, visit_start),
        "traversals": traversals,
        "output_start": output_start.astype(np.uint32),
        "output_traversals": output_traversals.astype(np.uint32),
        "points": rules,
        "values": ensemble.leaves.value.astype(work),
        "feature_slot": feature_slot,
        "divisor": ensemble.response.divisor.astype(np.float64),
        "bias": paths.bias,
        "n_slots": np.uint32(len(features)),
        "n_outputs": np.uint32(ensemble.n_outputs),
        "width": np.uint32(ensemble.leaf_width),
    }
    outline = ShapOutline(
        n_outputs=ensemble.n_outputs,
        most_trees=int(np.diff(output_start).max()),
        tree_visits=int((np.diff(visit_start) @ (stop_point - first_point)) / _POINTS / max(1, ensemble.n_trees)),
        n_slots=len(features),
        n_columns=len(column_slot),
        key_bytes=splits.key_bytes,
        stack_bytes=ensemble.max_depth * (_POINTS + 1) * work.itemsize,
    )
    macros = {**splits.macros(), "WORK": "float" if work == np.float32 else "double", "THREADS": SHAP_THREADS}
    struct, records = struct_for("ShapForest", fields), {"Split": shap_splits, "Traversal": traversals, "Point": rules}
    checks = struct.checks + "".join(record_checks(name, array.dtype) for name, array in records.items())
    return Packed(module_source(SHAP_FILES, macros, checks), struct, fields, outline)


def _float32_suffices(ensemble: Ensemble, paths: Paths) -> bool:
    """Whether traversals in float32 stay within about 1e-5. The trees' rounding errors add like a random walk."""
    with np.errstate(over="ignore"):
        scale = np.linalg.norm(ensemble.largest_leaves() / ensemble.response.divisor.min())
    return bool(1e-20 < scale <= 16 and paths.tree_features.max(initial=0) <= 32)


def _shap_splits(
    ensemble: Ensemble, paths: Paths, splits: PackedSplits, column_slot: Offsets, work: np.dtype[Any]
) -> NDArray[np.void]:
    nodes = ensemble.nodes
    inner = np.flatnonzero(nodes.column >= 0)
    children = nodes.child[inner, None] + np.arange(2)
    previous = paths.previous[children[:, 0]]
    return _records(
        bound=splits.bound[inner].astype(np.uint64),
        share=np.where(previous >= 0, paths.share[previous], 1).astype(work),
        fraction=paths.fraction[children].astype(work),
        test=splits.test[inner],
        slot=column_slot[nodes.column[inner]].astype(np.uint32),
        level=nodes.depth[inner].astype(np.int32),
        earlier_level=np.where(previous >= 0, nodes.depth[previous] - 1, -1).astype(np.int32),
        leaf=np.where(nodes.column[children] < 0, nodes.child[children], -1).astype(np.int32),
    )


def _records(**columns: NDArray[Any]) -> NDArray[np.void]:
    dtype = np.dtype([(name, column.dtype, column.shape[1:]) for name, column in columns.items()], align=True)
    records = np.zeros(len(next(iter(columns.values()))), dtype)
    for name, column in columns.items():
        records[name] = column
    return records


def _visits(ensemble: Ensemble, visit_start: Offsets) -> Words:
    """The traversals in a row. A subtree's visits lie between its parent's DOWN and ACROSS, or ACROSS and UP."""
    nodes, roots = ensemble.nodes, ensemble.trees.start[:-1]
    levels = list(ensemble.split_levels())
    length, first = np.zeros((2, ensemble.n_nodes), np.int64)
    for level, left in reversed(levels):
        length[level] = 3 + length[left] + length[left + 1]
    first[roots] = visit_start[:-1]
    for level, left in levels:
        first[left] = first[level] + 1
        first[left + 1] = first[left] + length[left] + 1

    inner = np.flatnonzero(nodes.column >= 0)
    visits, code = np.zeros(visit_start[-1], np.uint32), 4 * np.arange(len(inner))
    visits[first[inner]] = code + _DOWN
    visits[first[nodes.child[inner] + 1] - 1] = code + _ACROSS
    visits[first[inner] + length[inner] - 1] = code + _UP
    return visits


def _quadrature_rules(paths: Paths) -> tuple[Doubles, Offsets, Offsets]:
    """(points, 2) places and weights of all the rules in use, and where each tree's starts and stops."""
    distinct, rule_of_tree = np.unique(paths.tree_features, return_inverse=True)
    needed = np.array([-(-exact_points(int(n)) // _POINTS) * _POINTS for n in distinct], np.int64)
    sizes, rule = np.unique(needed[rule_of_tree], return_inverse=True)
    points = np.concatenate([np.empty((0, 2)), *(np.stack(quadrature(size), axis=1) for size in sizes)])
    stop = np.cumsum(sizes)[rule]
    return points, stop - sizes[rule], stop


def _traversals_by_output(ensemble: Ensemble) -> tuple[Offsets, Offsets]:
    """For each output, the trees with a split that add to it."""
    trees = np.flatnonzero(ensemble.trees.depth > 0)
    outputs = (ensemble.trees.output[trees, None] + np.arange(ensemble.leaf_width)).ravel()
    order = np.argsort(outputs, kind="stable")
    return np.searchsorted(outputs[order], np.arange(ensemble.n_outputs + 1)), trees[order // ensemble.leaf_width]
