"""From a block's margins to its classes. `engines/class_rule.py` states the rule, and `ties.py` the library's sums.

A row that rounding could put in another class is added up again here, in the library's own order and precision.
The few that even then lie within the link function's rounding are left UNSETTLED.
"""

import math
from typing import Any

import numpy as np

from filbert.engines.class_rule import Comparison
from filbert.engines.cpu.answers.layout import UNSETTLED, Answers, LibrarySums, Rule
from filbert.engines.cpu.response.plan import LEAVES
from filbert.engines.cpu.simd.blocks import at_address, call
from filbert.engines.cpu.simd.jit import as_int, inline, routine
from filbert.engines.cpu.simd.memory import is_null, pointer_to
from filbert.engines.cpu.simd.vectors import choose

_EACH, _DIFFERENCE, _LARGEST = int(Comparison.EACH), int(Comparison.DIFFERENCE), int(Comparison.LARGEST)


@inline
def _pick_sides(rule: Rule, margins: Any, error: float, indexes: Any) -> bool:
    is_certain = True
    for target in range(rule.n_targets):
        margin, slack = rule.sign * margins[target if rule.comparison == _EACH else 1], error
        if rule.comparison == _DIFFERENCE:
            margin, slack = margin - rule.sign * margins[0], 2 * error
        is_above = margin > rule.high + slack
        is_certain &= is_above | (margin < rule.low - slack)
        indexes[target] = as_int(is_above)
    return is_certain


@inline
def _pick_largest(rule: Rule, margins: Any, error: float, are_exact: int, indexes: Any) -> bool:
    """The library's own margins, where they are equal, have equal values under any link. Then the first wins."""
    is_certain = True
    for target in range(rule.n_targets):
        own, top, first, n_beaten = margins + target * rule.n_classes, -math.inf, 0, 0
        for k in range(rule.n_classes):
            margin = rule.sign * own[k]
            first, top = choose(margin > top, k, first), margin if margin > top else top
        behind = top - (2 * error + rule.lead)
        for k in range(rule.n_classes):
            margin = rule.sign * own[k]
            n_beaten += (margin < behind) | ((margin == top) & (k != first) & (are_exact != 0))
        is_certain &= (n_beaten == rule.n_classes - 1) & (top > rule.low + error) & (top < rule.high - error)
        indexes[target] = first
    return is_certain


@inline
def _pick(rule: Rule, margins: Any, error: float, are_exact: int, indexes: Any) -> bool:
    """Writes one row's classes, and tells whether all are certain."""
    if rule.comparison == _LARGEST:
        return _pick_largest(rule, margins, error, are_exact, indexes)
    return _pick_sides(rule, margins, error, indexes)


@inline
def _add_in_order(library: LibrarySums, n_outputs: int, leaves: Any, base: Any, totals: Any, real: Any) -> None:
    values = pointer_to(np.float64, at_address(library.leaf_values))
    for output in range(n_outputs):
        totals[output] = real(0.0 if library.adds_base_last else base[output] * library.divisor[output])
    for tree in range(library.n_trees):
        leaf, own = values + leaves[tree] * library.leaf_width, totals + library.tree_output[tree]
        for k in range(library.leaf_width):
            own[k] += real(leaf[k])
    for output in range(n_outputs):
        if library.adds_base_last:
            totals[output] += real(base[output] * library.divisor[output])
        totals[output] /= real(library.divisor[output])


@routine
def _settle(plan: Answers, scratch: Any, row: Any, base: Any, error: float, indexes: Any) -> bool:
    library, nothing = plan.library, at_address(0)
    leaves, totals = scratch + library.leaves_at, scratch + library.totals_at
    call(library.walk, scratch, row, as_int(1), as_int(LEAVES), nothing, leaves, nothing)
    if library.in_float32:
        floats = pointer_to(np.float32, totals)
        _add_in_order(library, plan.n_outputs, pointer_to(np.int32, leaves), base, floats, np.float32)
        return _pick(plan.rule, floats, error, as_int(True), indexes)
    doubles = pointer_to(np.float64, totals)
    _add_in_order(library, plan.n_outputs, pointer_to(np.int32, leaves), base, doubles, np.float64)
    return _pick(plan.rule, doubles, error, as_int(True), indexes)


@inline
def _largest_finite(base: Any, n_outputs: int) -> float:
    largest = 0.0
    for output in range(n_outputs):
        if largest < abs(base[output]) < math.inf:
            largest = abs(base[output])
    return largest


@inline
def _linear_error(plan: Answers, cells: Any) -> float:
    error = 0.0
    for feature in range(plan.n_features):
        part = abs(cells[feature]) * plan.rule.error_per_cell[feature]
        error += part if part == part else 0.0
    return error


@inline
def decide(plan: Answers, scratch: Any, rows: Any, n_rows: int, base: Any, margins: Any, indexes: Any) -> int:
    """Fills `indexes`, and counts the rows whose first one is UNSETTLED."""
    rule, n_unsettled = plan.rule, 0
    for row in range(n_rows):
        cells, own = rows + row * plan.n_features, indexes + row * rule.n_targets
        row_base, row_error = plan.library.base, 0.0
        if not is_null(base):
            row_base = pointer_to(np.float64, base) + row * plan.n_outputs
            row_error = rule.error_per_base * _largest_finite(row_base, plan.n_outputs)
        if plan.linear.function:
            row_error += _linear_error(plan, cells)
        if _pick(rule, margins + row * plan.n_outputs, rule.error + row_error, as_int(False), own):
            continue
        error = rule.error_in_order + row_error
        if plan.linear.function or not _settle(plan, scratch, pointer_to(np.uint8, cells), row_base, error, own):
            own[0] = UNSETTLED
            n_unsettled += 1
    return n_unsettled
