"""Packs an Ensemble for the SHAP kernel."""

from typing import Any

import numpy as np

from filbert.engines.cpu.bound_kernel import BoundKernel
from filbert.engines.cpu.conditions import layout as conditions
from filbert.engines.cpu.conditions.plan import plan_conditions
from filbert.engines.cpu.native import kernels
from filbert.engines.cpu.plans import PackedPlan, carve
from filbert.engines.cpu.response.plan import float32_suffices
from filbert.engines.cpu.shap import layout as shap
from filbert.engines.cpu.shap.layout import POINTS, SIDE_FACTORS
from filbert.engines.cpu.simd.shapes import NARROW_ROWS
from filbert.model.ensemble import Ensemble
from filbert.model.shapley import exact_points, quadrature, trace_paths

FEW_ROWS = 5
"""Up to so many rows cost less one by one than the smallest block does."""
EDGE_BYTES = 64
"""Two vectors, in either precision."""
MOST_BLOCK_BYTES = 1 << 26
"""A forest so deep that a block's slabs would pass this size is explained row by row."""


def bind_shap(ensemble: Ensemble, dtype: np.dtype[Any]) -> BoundKernel:
    nodes, trees, paths = ensemble.nodes, ensemble.trees, trace_paths(ensemble)
    order = np.argsort(trees.output, kind="stable")
    inner = np.flatnonzero(nodes.column >= 0)
    [(conditions_plan, condition)] = plan_conditions(ensemble, dtype, [inner])
    tree_place = np.argsort(order)[ensemble.node_trees()[inner]]
    # Breadth first order already has parents first among the splits that share a first leaf.
    preorder = np.lexsort((ensemble.leaf_ranges()[0][inner], tree_place))
    splits = inner[preorder]
    children = nodes.child[splits, None] + np.arange(2)
    previous = paths.previous[children[:, 0]]
    used_feature, used_of_column = np.unique(ensemble.columns.feature, return_inverse=True)
    split_start = np.searchsorted(tree_place[preorder], np.arange(ensemble.n_trees + 1))
    # One more, for the index -1 of no previous edge.
    slot, edge = np.zeros((2, ensemble.n_nodes + 1), np.int32)
    slot[children] = 2 * nodes.depth[children] + np.arange(2)
    edge[children] = 2 * (np.arange(len(splits)) - split_start[tree_place[preorder]] + 1)[:, None] + np.arange(2)
    integers = np.zeros((len(splits) + 1, shap.SPLIT_INTEGERS), np.int32)
    integers[:-1, shap.SLOT], integers[:-1, shap.PREVIOUS_SLOT] = slot[splits], slot[previous]
    integers[:-1, shap.EDGE], integers[:-1, shap.PREVIOUS_EDGE] = edge[splits], edge[previous]
    integers[:-1, shap.CONDITION] = condition[preorder]
    integers[:-1, shap.FEATURE] = used_of_column[nodes.column[splits]]
    child_values = np.ones((*children.shape, ensemble.leaf_width))
    child_values[nodes.column[children] < 0] = ensemble.leaves.value[nodes.child[children[nodes.column[children] < 0]]]

    sizes, rule_of_tree = np.unique(
        np.array([exact_points(n) for n in paths.tree_features[order]], int), return_inverse=True
    )
    rules = [_padded_rule(size) for size in sizes]
    points, weights = np.hstack([np.empty((2, 0)), *rules])

    first_outputs = np.unique(trees.output)
    runs = np.searchsorted(trees.output[order], first_outputs[:, None] + np.arange(2))
    narrow = float32_suffices(ensemble, dtype)
    n_slots, real = 2 * (ensemble.max_depth + 1), np.dtype(np.float32 if narrow else np.float64)
    has_slabs = _slab_bytes(ensemble) <= MOST_BLOCK_BYTES
    _, ranks_at, met_at, follows_at, opened_at, factors_at, slabs_at, scales_at, edges_at, credits_at, scratch_bytes = (
        carve(
            conditions.TILE_BYTES,
            conditions_plan.n_cut_lists * NARROW_ROWS,
            8 * (conditions_plan.cut_start[-1] + conditions_plan.n_sets + conditions.SPARE_BITMAPS),
            8 * n_slots,
            8 * n_slots,
            n_slots * SIDE_FACTORS * POINTS * real.itemsize * has_slabs,
            _slab_bytes(ensemble) * has_slabs,
            8 * POINTS,
            EDGE_BYTES * (int(edge.max()) + 1),
            8 * len(used_feature) * (NARROW_ROWS if has_slabs else POINTS),
        )
    )
    plan = shap.Shap(
        conditions=conditions_plan,
        n_outputs=ensemble.n_outputs,
        n_used=len(used_feature),
        used_feature=used_feature,
        n_passes=len(runs) * ensemble.leaf_width,
        pass_output=first_outputs[:, None] + np.arange(ensemble.leaf_width),
        pass_place=np.tile(np.arange(ensemble.leaf_width), len(runs)),
        pass_trees=np.repeat(runs, ensemble.leaf_width, axis=0),
        bias=paths.bias,
        divisor=ensemble.response.divisor,
        split_start=split_start,
        n_splits=len(splits),
        integers=integers,
        shares=np.where(previous >= 0, paths.share[previous], 1),
        fractions=paths.fraction[children].astype(real).ravel().view(np.uint8),
        child_values=child_values.transpose(2, 0, 1).astype(real, "C").ravel().view(np.uint8),
        n_points=sizes[rule_of_tree],
        rule_start=np.cumsum([0, *(rule.shape[1] for rule in rules)])[rule_of_tree],
        points=points,
        weights=weights,
        few_rows=FEW_ROWS if has_slabs else NARROW_ROWS,
        ranks_at=ranks_at,
        met_at=met_at,
        follows_at=follows_at,
        opened_at=opened_at,
        factors_at=factors_at,
        slabs_at=slabs_at,
        scales_at=scales_at,
        edges_at=edges_at,
        credits_at=credits_at,
    )
    return BoundKernel(kernels.SHAP_FLOAT32 if narrow else kernels.SHAP_FLOAT64, PackedPlan(plan), scratch_bytes)


def interaction_lanes(ensemble: Ensemble, n_rows: int) -> int:
    """The rows in a block. A whole one's answer is cleared and turned around, which wide rows do not repay."""
    n_cells = NARROW_ROWS * ensemble.n_outputs * (ensemble.n_features + 1) ** 2
    is_faster = n_rows > 2 * FEW_ROWS and n_cells <= min(n_rows, NARROW_ROWS) * ensemble.n_nodes * ensemble.leaf_width
    return NARROW_ROWS if is_faster and max(8 * n_cells, _slab_bytes(ensemble)) <= MOST_BLOCK_BYTES else 1


def _slab_bytes(ensemble: Ensemble) -> int:
    return 8 * (ensemble.max_depth + 1) * (2 * NARROW_ROWS * POINTS + shap.SLAB_GAP)


def _padded_rule(n_points: int) -> Any:
    padding = np.repeat([[0.5], [0.0]], -n_points % POINTS, axis=1)
    return np.hstack([quadrature(n_points), padding])
