"""Packs a forest for the kernels that predict. `kernels/walk.cu` is the other half."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.gpu.launch_configs import ForestShape
from filbert.engines.gpu.sources import PREDICT_FILES, module_source
from filbert.engines.gpu.splits import PackedSplits
from filbert.engines.gpu.tables import Fields, Packed, struct_for
from filbert.engines.symmetry import symmetric_trees
from filbert.model.ensemble import Ensemble, Offsets, ragged_take, starts_of

_BUNDLE = 4
_COLUMN_BITS, _OFFSET_BITS = 12, 18
_NARROW_NODE = np.dtype([("bound", np.uint32), ("test", np.uint32)])
_WIDE_NODE = np.dtype([("bound", np.uint64), ("test", np.uint32), ("offset", np.uint32)])


def pack_forest(ensemble: Ensemble, dtype: np.dtype[Any]) -> Packed[ForestShape]:
    """The filler of the bundles is tree `n_trees`, whose only node and leaf likewise follow the real ones."""
    splits, response = PackedSplits(ensemble, dtype), ensemble.response
    trees, bundle_output = _bundle_trees(ensemble)
    is_symmetric = bool(symmetric_trees(ensemble).all())
    roots, order = _nodes_in_order(ensemble, trees, is_symmetric)
    nodes = _pack_nodes(ensemble, splits, is_symmetric)[order]
    roots *= nodes.itemsize
    tree_root = np.zeros(ensemble.n_trees + 1, np.uint32)
    tree_root[trees] = roots[:-1]

    values = np.vstack([ensemble.leaves.value, np.zeros(ensemble.leaf_width)])
    unit = _fixed_point_unit(ensemble) if dtype == np.float32 else None
    terms = values if unit is None else np.rint(values / unit).astype(np.int64)
    fields: Fields = {
        **splits.reader(),
        "response.base": response.base.astype(np.float64),
        "response.divisor": response.divisor.astype(np.float64),
        "response.unit": np.float64(unit or 1),
        "response.link_scale": np.float64(response.link_scale),
        "response.link": np.int32(response.link),
        "response.n_outputs": np.uint32(ensemble.n_outputs),
        "nodes": nodes,
        "bundles": np.pad(roots, (0, _BUNDLE - 1)).astype(np.uint32),
        "bundle_output": bundle_output.astype(np.uint32),
        "output_start": np.searchsorted(bundle_output, np.arange(ensemble.n_outputs + 1)).astype(np.uint32),
        "tree_root": tree_root,
        "tree_output": ensemble.trees.output.astype(np.uint32),
        "by_output": np.argsort(ensemble.trees.output, kind="stable").astype(np.uint32),
        "tree_start": starts_of(np.bincount(ensemble.trees.output, minlength=ensemble.n_outputs)).astype(np.uint32),
        "terms": terms,
        "values": values,
        "numbers": ensemble.leaves.number,
        **_linear_terms(ensemble),
        "n_bundles": np.uint32(len(bundle_output)),
        "n_trees": np.uint32(ensemble.n_trees),
        "width": np.uint32(ensemble.leaf_width),
    }
    macros = {
        **splits.macros(),
        "SUM": "double" if unit is None else "i64",
        "LIBRARY_SUM": "float" if response.sums_in_float32 else "double",
        "BASE_LAST": int(response.adds_base_last),
        "WIDE_NODES": int(nodes.dtype == _WIDE_NODE),
        "SYMMETRIC": int(is_symmetric),
        "VECTOR_LEAVES": int(ensemble.leaf_width > 1),
        "LINEAR_LEAVES": int(ensemble.leaves.linear is not None),
    }
    total_depth = int(ensemble.trees.depth.sum())
    outline = ForestShape(
        n_bundles=len(bundle_output),
        n_outputs=ensemble.n_outputs,
        vector_leaves=ensemble.leaf_width > 1,
        n_columns=len(ensemble.columns.feature),
        key_bytes=splits.key_bytes,
        bundle_bytes=int(np.diff(roots[::_BUNDLE]).max(initial=0)),
        total_depth=total_depth,
        lopsided=total_depth > 2 * np.log2(np.diff(ensemble.leaf_start)).sum(),
    )
    struct = struct_for("Forest", fields)
    checks = f"{struct.checks}CHECK_SIZE(Node, {nodes.itemsize});\n"
    return Packed(module_source(PREDICT_FILES, macros, checks), struct, fields, outline)


def _bundle_trees(ensemble: Ensemble) -> tuple[Offsets, Offsets]:
    """The trees by output and then depth, each output's filled up to whole bundles; and each bundle's output."""
    order = np.lexsort((ensemble.trees.depth, ensemble.trees.output))
    counts = np.bincount(ensemble.trees.output, minlength=ensemble.n_outputs)
    fillers = -counts % _BUNDLE
    trees = np.insert(order, np.repeat(np.cumsum(counts), fillers), ensemble.n_trees)
    return trees, np.repeat(np.arange(ensemble.n_outputs), (counts + fillers) // _BUNDLE)


def _nodes_in_order(ensemble: Ensemble, trees: Offsets, is_symmetric: bool) -> tuple[Offsets, Offsets]:
    """Where each of those trees starts, and the nodes that it keeps: like a whole tree, an odd number of them."""
    if not is_symmetric:
        return ragged_take(np.append(ensemble.trees.start, ensemble.n_nodes + 1), trees)
    depth = np.append(ensemble.trees.depth, 0)[trees]
    sizes = depth + 1 | 1
    roots = starts_of(sizes)
    level = np.minimum(np.arange(roots[-1]) - np.repeat(roots[:-1], sizes), np.repeat(depth, sizes))
    return roots, np.repeat(ensemble.trees.start[trees], sizes) + (1 << level) - 1


def _pack_nodes(ensemble: Ensemble, splits: PackedSplits, is_symmetric: bool) -> NDArray[np.void]:
    is_leaf = ensemble.nodes.column < 0
    distance = 1 if is_symmetric else ensemble.nodes.child - np.arange(ensemble.n_nodes, dtype=np.int32)
    child_offset = np.where(is_leaf, 0, distance).astype(np.uint32)
    fits = len(ensemble.columns.feature) <= 1 << _COLUMN_BITS and child_offset.max(initial=0) < 1 << _OFFSET_BITS
    narrow = fits and not splits.wide_keys
    nodes = np.zeros(ensemble.n_nodes + 1, _NARROW_NODE if narrow else _WIDE_NODE)
    nodes["bound"][:-1] = splits.bound
    nodes["bound"][np.append(is_leaf, True)] = np.arange(len(ensemble.leaves.value) + 1)
    if narrow:
        nodes["test"][:-1] = splits.test | child_offset << np.uint32(_COLUMN_BITS)
    else:
        nodes["test"][:-1], nodes["offset"][:-1] = splits.test, child_offset * np.uint32(nodes.itemsize)
    return nodes


def _fixed_point_unit(ensemble: Ensemble) -> float | None:
    """The finest power of two in which no sum overflows 64 bits; None if that would lose what float32 can show."""
    if ensemble.leaves.linear is not None:
        return None
    with np.errstate(over="ignore"):
        largest_sum = float(ensemble.largest_leaves().sum())
    if not 1e-100 < largest_sum < math.inf:
        return None
    unit = math.ldexp(1, math.frexp(largest_sum)[1] - 62)
    magnitudes = np.abs(ensemble.leaves.value)
    typical = min(1.0, float(np.median(magnitudes[magnitudes > 0])))
    return unit if unit * ensemble.n_trees <= typical * 2**-24 else None


def _linear_terms(ensemble: Ensemble) -> Fields:
    linear = ensemble.leaves.linear
    names = [f"linear.{name}" for name in ("constant", "start", "feature", "coefficient")]
    if linear is None:
        return dict.fromkeys(names)
    constant, start = np.append(linear.constant, 0.0), np.append(linear.start, linear.start[-1]).astype(np.int64)
    return dict(zip(names, (constant, start, linear.feature, linear.coefficient.astype(np.float64)), strict=True))
