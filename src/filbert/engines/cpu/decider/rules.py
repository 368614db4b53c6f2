"""From a block's margins to its classes. `engines/class_rule.py` states the rule.

A row that rounding could put in another class is added up again here, in the library's own order and precision, for the
classes in contention. The few that even then lie within the link function's rounding are left UNSETTLED.
"""

import math
from typing import Any

import numpy as np

from filbert.engines.cpu.codes import Criterion
from filbert.engines.cpu.decider.layout import UNSETTLED, Decider, LibrarySums, Rule
from filbert.engines.cpu.response.layout import LEAVES
from filbert.engines.cpu.simd.blocks import at_address, call
from filbert.engines.cpu.simd.jit import as_int, inline, routine
from filbert.engines.cpu.simd.masks import all_lanes
from filbert.engines.cpu.simd.memory import is_null, pointer_to
from filbert.engines.cpu.simd.vectors import convert, greatest, load, splat, where

_EACH, _DIFFERENCE, _LARGEST = int(Criterion.EACH), int(Criterion.DIFFERENCE), int(Criterion.LARGEST)
_LANES = 8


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
def _top_margin(rule: Rule, margins: Any) -> float:
    top, whole = -math.inf, rule.n_classes & -_LANES
    if whole:
        tops = splat(np.float64, _LANES, top)
        for k in range(0, whole, _LANES):
            some = convert(np.float64, load(margins + k, _LANES)) * rule.sign
            tops = where(some > tops, some, tops)
        top = greatest(tops)
    for k in range(whole, rule.n_classes):
        top = rule.sign * margins[k] if rule.sign * margins[k] > top else top
    return top


@inline
def _list_contenders(rule: Rule, margins: Any, first: int, behind: float, listed: Any) -> int:
    """Lists a target's outputs, from `first` on, that are not known to lie behind; and counts them."""
    count, end = 0, first + rule.n_classes
    for start in range(first, end, _LANES):
        # Scratch has room for the lanes past the end, which can only make this look closer.
        if not all_lanes(convert(np.float64, load(margins + start, _LANES)) * rule.sign < behind):
            for output in range(start, min(start + _LANES, end)):
                listed[count] = output
                count += not rule.sign * margins[output] < behind
    return count


@inline
def _pick_largest(rule: Rule, margins: Any, error: float, are_exact: int, contenders: Any, indexes: Any) -> bool:
    """The library's own margins, where they are equal, have equal values under any link. Then the first wins."""
    is_certain, contenders[0] = True, 0
    for target in range(rule.n_targets):
        first, listed = target * rule.n_classes, contenders + (1 + contenders[0])
        top = _top_margin(rule, margins + first)
        # A margin that overflowed may lead by less than it seems to.
        count = _list_contenders(
            rule, margins, first, top - (2 * error + rule.lead) if top < math.inf else -top, listed
        )
        n_level = 0
        for i in range(count):
            n_level += rule.sign * margins[listed[i]] == top
        is_certain &= (n_level == count) & ((count == 1) | (are_exact != 0))
        is_certain &= (top > rule.low + error) & (top < rule.high - error)
        indexes[target] = listed[0] - first
        contenders[0] += count
    return is_certain


@inline
def _pick(rule: Rule, margins: Any, error: float, are_exact: int, contenders: Any, indexes: Any) -> bool:
    """Writes one row's classes, and tells whether all are certain."""
    if rule.comparison == _LARGEST:
        return _pick_largest(rule, margins, error, are_exact, contenders, indexes)
    return _pick_sides(rule, margins, error, indexes)


@inline
def _add_in_order(library: LibrarySums, output: int, leaves: Any, base: float, real: Any) -> Any:
    values, own_base = pointer_to(np.float64, at_address(library.leaf_values)), real(base * library.divisor[output])
    total = real(0.0) if library.adds_base_last else own_base
    if library.leaf_width == 1:
        for i in range(library.tree_start[output], library.tree_start[output + 1]):
            total += real(values[leaves[library.trees[i]]])
    else:
        for tree in range(library.n_trees):
            if 0 <= output - library.tree_output[tree] < library.leaf_width:
                total += real(values[leaves[tree] * library.leaf_width + output - library.tree_output[tree]])
    return (total + own_base if library.adds_base_last else total) / real(library.divisor[output])


@routine
def _settle(plan: Decider, scratch: Any, row: Any, base: Any, error: float, indexes: Any) -> bool:
    library, nothing = plan.library, at_address(0)
    leaves, totals = scratch + library.leaves_at, pointer_to(np.float64, scratch + library.totals_at)
    contenders = pointer_to(np.int64, scratch + library.contenders_at)
    if plan.rule.comparison != _LARGEST:
        contenders[0] = plan.n_outputs
        for output in range(plan.n_outputs):
            contenders[1 + output] = output
    wanted = scratch + library.contenders_at if library.leaf_width == 1 else nothing
    call(library.by_row, scratch, row, as_int(1), as_int(LEAVES), wanted, leaves, nothing)
    for output in range(plan.n_outputs):
        totals[output] = -plan.rule.sign * math.inf
    for i in range(contenders[0]):
        output = contenders[1 + i]
        if library.in_float32:
            totals[output] = _add_in_order(library, output, pointer_to(np.int32, leaves), base[output], np.float32)
        else:
            totals[output] = _add_in_order(library, output, pointer_to(np.int32, leaves), base[output], np.float64)
    return _pick(plan.rule, totals, error, as_int(True), contenders, indexes)


@inline
def _largest_finite(base: Any, n_outputs: int) -> float:
    largest = 0.0
    for output in range(n_outputs):
        if largest < abs(base[output]) < math.inf:
            largest = abs(base[output])
    return largest


@inline
def _linear_error(plan: Decider, cells: Any) -> float:
    error = 0.0
    for feature in range(plan.n_features):
        part = abs(cells[feature]) * plan.rule.error_per_cell[feature]
        error += part if part == part else 0.0
    return error


@inline
def decide(plan: Decider, scratch: Any, rows: Any, n_rows: int, base: Any, margins: Any, indexes: Any) -> int:
    """Fills `indexes`, and counts the rows whose first one is UNSETTLED."""
    rule, contenders, n_unsettled = plan.rule, pointer_to(np.int64, scratch + plan.library.contenders_at), 0
    are_exact = rule.counts_votes if is_null(base) else 0
    for row in range(n_rows):
        cells, own = rows + row * plan.n_features, indexes + row * rule.n_targets
        row_base, row_error = plan.library.base, 0.0
        if not is_null(base):
            row_base = pointer_to(np.float64, base) + row * plan.n_outputs
            row_error = rule.error_per_base * _largest_finite(row_base, plan.n_outputs)
        if plan.linear.function:
            row_error += _linear_error(plan, cells)
        if _pick(rule, margins + row * plan.n_outputs, rule.error + row_error, are_exact, contenders, own):
            continue
        error = rule.error_in_order + row_error
        if plan.linear.function or not _settle(plan, scratch, pointer_to(np.uint8, cells), row_base, error, own):
            own[0] = UNSETTLED
            n_unsettled += 1
    return n_unsettled
