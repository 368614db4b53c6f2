"""Packs an Ensemble for the SHAP kernel."""

from typing import Any

import numpy as np

from filbert.engines.cpu.conditions import layout as conditions
from filbert.engines.cpu.conditions.plan import plan_conditions
from filbert.engines.cpu.native import kernels
from filbert.engines.cpu.plans import PackedPlan, carve
from filbert.engines.cpu.program import Program
from filbert.engines.cpu.response.plan import float32_suffices
from filbert.engines.cpu.shap import layout as shap
from filbert.engines.cpu.shap.layout import POINTS, SIDE_FACTORS
from filbert.engines.cpu.simd.shapes import NARROW_ROWS
from filbert.engines.cpu.sliced.plan import leaf_ranges
from filbert.model.ensemble import Ensemble
from filbert.model.shapley import exact_points, quadrature, trace_paths

MOST_BLOCK_BYTES = 1 << 26
"""A forest so deep that a block's slabs would pass this size is explained row by row."""


def shap_program(ensemble: Ensemble, dtype: np.dtype[Any]) -> Program:
    nodes, trees, paths = ensemble.nodes, ensemble.trees, trace_paths(ensemble)
    conditions_plan, condition = plan_conditions(ensemble, dtype)
    order = np.argsort(trees.output, kind="stable")
    inner = np.flatnonzero(nodes.column >= 0)
    tree_place = np.argsort(order)[ensemble.node_trees()[inner]]
    # Breadth first order already has parents first among the splits that share a first leaf.
    preorder = np.lexsort((leaf_ranges(ensemble)[0][inner], tree_place))
    splits = inner[preorder]
    children = nodes.child[splits, None] + np.arange(2)
    previous = paths.previous[children[:, 0]]
    slot = 2 * nodes.depth + np.where(paths.parent >= 0, np.arange(ensemble.n_nodes) - nodes.child[paths.parent], 0)
    used_feature, used_of_column = np.unique(ensemble.columns.feature, return_inverse=True)
    integers = np.zeros((len(splits) + 1, shap.SPLIT_INTEGERS), np.int32)
    integers[:-1, shap.SLOT], integers[:-1, shap.PREVIOUS] = slot[splits], np.where(previous >= 0, slot[previous], 0)
    integers[:-1, shap.CONDITION], integers[:-1, shap.FEATURE] = (
        condition[preorder],
        used_of_column[nodes.column[splits]],
    )
    child_values = np.ones((*children.shape, ensemble.leaf_width))
    child_values[nodes.column[children] < 0] = ensemble.leaves.value[nodes.child[children[nodes.column[children] < 0]]]

    sizes, rule_of_tree = np.unique(
        np.array([exact_points(n) for n in paths.tree_features[order]], int), return_inverse=True
    )
    rules = [_padded_rule(size) for size in sizes]
    points, weights = np.hstack([np.empty((2, 0)), *rules])
    most_points = rules[-1].shape[1] if rules else POINTS

    first_outputs = np.unique(trees.output)
    runs = np.searchsorted(trees.output[order], first_outputs[:, None] + np.arange(2))
    narrow = float32_suffices(ensemble, dtype)
    n_slots, real_bytes = 2 * (ensemble.max_depth + 1), 4 if narrow else 8
    row_bytes = n_slots * most_points * real_bytes
    block_rows = NARROW_ROWS if NARROW_ROWS * row_bytes <= MOST_BLOCK_BYTES else 1
    _, ranks_at, met_at, follows_at, opened_at, factors_at, slabs_at, credits_at, scratch_bytes = carve(
        conditions.TILE_BYTES,
        conditions_plan.n_cut_lists * NARROW_ROWS,
        8 * (conditions_plan.cut_start[-1] + conditions_plan.n_sets + conditions.SPARE_BITMAPS),
        8 * n_slots,
        8 * n_slots,
        SIDE_FACTORS * row_bytes,
        block_rows * row_bytes,
        8 * len(used_feature) * block_rows,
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
        split_start=np.searchsorted(tree_place[preorder], np.arange(ensemble.n_trees + 1)),
        n_splits=len(splits),
        integers=integers,
        reals=np.column_stack([np.where(previous >= 0, paths.share[previous], 1), paths.fraction[children]]),
        child_values=child_values.transpose(2, 0, 1),
        n_points=sizes[rule_of_tree],
        rule_start=np.cumsum([0, *(rule.shape[1] for rule in rules)])[rule_of_tree],
        points=points,
        weights=weights,
        block_rows=block_rows,
        most_points=most_points,
        ranks_at=ranks_at,
        met_at=met_at,
        follows_at=follows_at,
        opened_at=opened_at,
        factors_at=factors_at,
        slabs_at=slabs_at,
        credits_at=credits_at,
    )
    return Program(kernels.SHAP_FLOAT32 if narrow else kernels.SHAP_FLOAT64, PackedPlan(plan), scratch_bytes)


def _padded_rule(n_points: int) -> Any:
    padding = np.repeat([[0.5], [0.0]], -n_points % POINTS, axis=1)
    return np.hstack([quadrature(n_points), padding])
