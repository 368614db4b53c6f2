"""The plan of the kernel for linear leaves."""

from typing import NamedTuple

from filbert.engines.cpu.cell_layout import CellLayout
from filbert.engines.cpu.plans import Float64s, Int32s, Int64s
from filbert.engines.cpu.response.layout import LEAVES, ResponsePlan

PER_TREE = LEAVES + 1
"""The form that gives (rows, trees) float64 values."""


class Linear(NamedTuple):
    cells: CellLayout
    response: ResponsePlan
    n_trees: int
    tree_output: Int32s
    plain_value: Float64s
    constant: Float64s
    start: Int64s
    feature: Int32s
    coefficient: Float64s
