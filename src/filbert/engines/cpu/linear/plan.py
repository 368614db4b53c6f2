"""Packs the terms of linear leaves."""

from typing import Any

import numpy as np

from filbert.engines.cpu.bound_kernel import BoundKernel
from filbert.engines.cpu.keys import plan_cells
from filbert.engines.cpu.linear.layout import Linear
from filbert.engines.cpu.native import kernels
from filbert.engines.cpu.plans import PackedPlan
from filbert.engines.cpu.response.layout import SUM_LANES
from filbert.engines.cpu.response.plan import plan_response
from filbert.model.ensemble import Ensemble


def bind_linear(ensemble: Ensemble, dtype: np.dtype[Any]) -> BoundKernel:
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
    return BoundKernel(kernels.LINEAR, PackedPlan(plan), 8 * SUM_LANES * ensemble.n_outputs)
