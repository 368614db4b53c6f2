"""Joins a scoring program to the steps that follow it."""

import numpy as np

from filbert.engines.class_rule import ClassRule
from filbert.engines.cpu.bound_kernel import NO_CALLEE, BoundKernel
from filbert.engines.cpu.decider import layout
from filbert.engines.cpu.native import kernels
from filbert.engines.cpu.plans import CACHE_LINE, PackedPlan, carve
from filbert.model.ensemble import Ensemble, starts_of


def bind_decider(
    ensemble: Ensemble,
    rule: ClassRule,
    itemsize: int,
    block_rows: int,
    scorer: BoundKernel,
    linear: BoundKernel | None,
    by_row: BoundKernel,
) -> BoundKernel:
    """`scorer` takes a block at a time. `by_row` finds the leaves of single rows that are near ties."""
    n_outputs, response, adds_again = ensemble.n_outputs, ensemble.response, linear is None
    scorer_at, linear_at, lone_at, leaves_at, scores_at, tied_at, totals_at, listed_at, size = carve(
        scorer.scratch_bytes,
        linear.scratch_bytes if linear else 0,
        by_row.scratch_bytes if adds_again and by_row is not scorer else 0,
        4 * block_rows * ensemble.n_trees if linear else 0,
        itemsize * block_rows * max(2, n_outputs) + CACHE_LINE,
        4 * ensemble.n_trees,
        8 * n_outputs,
        8 * (n_outputs + 2),
    )
    leaf_values = np.require(ensemble.leaves.value, np.float64, ["C_CONTIGUOUS", "ALIGNED"])
    library = layout.LibrarySums(
        by_row=by_row.as_callee(scorer_at if by_row is scorer else lone_at) if adds_again else NO_CALLEE,
        in_float32=response.sums_in_float32,
        adds_base_last=response.adds_base_last,
        n_trees=ensemble.n_trees,
        tree_output=ensemble.trees.output if adds_again else [],
        tree_start=starts_of(np.bincount(ensemble.trees.output, minlength=n_outputs)),
        trees=np.argsort(ensemble.trees.output, kind="stable") if adds_again else [],
        leaf_width=ensemble.leaf_width,
        leaf_values=leaf_values.ctypes.data,
        base=response.base,
        divisor=response.divisor,
        leaves_at=tied_at,
        totals_at=totals_at,
        contenders_at=listed_at,
    )
    plan = layout.Decider(
        scorer=scorer.as_callee(scorer_at),
        linear=linear.as_callee(linear_at) if linear else NO_CALLEE,
        n_features=ensemble.n_features,
        n_outputs=n_outputs,
        double_rows=itemsize == 8,
        rule=_plan_rule(rule, n_outputs),
        library=library,
        block_rows=block_rows,
        leaves_at=leaves_at,
        scores_at=scores_at,
    )
    return BoundKernel(kernels.DECIDER, PackedPlan(plan), size, borrowed=(scorer, linear, by_row, leaf_values))


def _plan_rule(rule: ClassRule, n_outputs: int) -> layout.Rule:
    return layout.Rule(
        comparison=rule.comparison,
        n_targets=rule.n_targets,
        n_classes=n_outputs // rule.n_targets,
        sign=rule.sign,
        low=rule.low,
        high=rule.high,
        lead=rule.lead,
        error=rule.error,
        error_in_order=rule.error_in_order,
        error_per_base=rule.error_per_base,
        error_per_cell=[] if rule.error_per_cell is None else rule.error_per_cell,
        counts_votes=rule.counts_votes,
    )
