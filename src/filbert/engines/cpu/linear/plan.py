"""Packs the terms of linear leaves."""

from typing import Any, NamedTuple

import numpy as np

from filbert.engines.cpu.keys import Cells, plan_cells
from filbert.engines.cpu.native import kernels
from filbert.engines.cpu.plans import Float64s, Int32s, Int64s, PackedPlan
from filbert.engines.cpu.program import Program
from filbert.engines.cpu.response.plan import LEAVES, SUM_LANES, ResponsePlan, plan_response
from filbert.model.ensemble import Ensemble

PER_TREE = LEAVES + 1
"""The form that gives (rows, trees) float64 values."""


class Linear(NamedTuple):
    cells: Cells
    response: ResponsePlan
    n_trees: int
    tree_output: Int32s
    plain_value: Float64s
    constant: Float64s
    start: Int64s
    feature: Int32s
    coefficient: Float64s


def linear_program(ensemble: Ensemble, dtype: np.dtype[Any]) -> Program:
    terms = ensemble.leaves.linear
    assert terms is not None
    plan = Linear(
        plan_cells(ensemble, dtype),
        plan_response(ensemble, dtype),
        ensemble.n_trees,
        ensemble.trees.output,
        ensemble.leaves.value,
        terms.constant,
        terms.start,
        terms.feature,
        terms.coefficient,
    )
    return Program(kernels.LINEAR, PackedPlan(plan), 8 * SUM_LANES * ensemble.n_outputs)
