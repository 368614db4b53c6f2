"""The Gregorian calendar as formulas, on microseconds since 1970."""

from typing import Any

import pandas as pd

from filbert.model.formulas.algebra import NO, constant, make
from filbert.model.formulas.formula import Formula

SECOND, MINUTE, HOUR, DAY = 1e6, 60e6, 3600e6, 86400e6
_MARCH_OF_YEAR_0 = 719468
"""In days before 1970. With years that start in March, a leap day is the last of its year."""


def quotient(x: Formula, size: float) -> Formula:
    return make("floor", make("divide", x, size))


def remainder(x: Formula, size: float) -> Formula:
    return make("subtract", x, make("multiply", quotient(x, size), size))


def total_of(*terms: tuple[float, Any]) -> Formula:
    total = NO
    for weight, term in terms:
        term = constant(term) if weight == 1 else make("multiply", term, weight)
        total = term if total is NO else total if term is NO else make("add", total, term)
    return total


def civil_date(days: Formula) -> tuple[Formula, Formula, Formula]:
    """The year, the month and the day."""
    shifted = make("add", days, _MARCH_OF_YEAR_0)
    era, day = quotient(shifted, 146097), remainder(shifted, 146097)
    year = quotient(
        total_of((1, day), (-1, quotient(day, 1460)), (1, quotient(day, 36524)), (-1, quotient(day, 146096))), 365
    )
    day = total_of((1, day), (-365, year), (-1, quotient(year, 4)), (1, quotient(year, 100)))
    month = quotient(total_of((5, day), (1, 2)), 153)
    is_next_year = make("greater_equal", month, 10)
    day = total_of((1, day), (-1, quotient(total_of((153, month), (1, 2)), 5)), (1, 1))
    return total_of((1, year), (400, era), (1, is_next_year)), total_of((1, month), (-12, is_next_year), (1, 3)), day


def days_to(year: Formula, month: Any, day: Any = 1) -> Formula:
    """The month may be 13."""
    is_early = make("less", month, 3)
    year, month = make("subtract", year, is_early), total_of((1, month), (12, is_early), (1, -3))
    leaps = (1, quotient(year, 4)), (-1, quotient(year, 100)), (1, quotient(year, 400))
    return total_of(
        (365, year), *leaps, (1, quotient(total_of((153, month), (1, 2)), 5)), (1, day), (1, -1 - _MARCH_OF_YEAR_0)
    )


def is_outside(moment: Formula, *years: str) -> Formula:
    low, high = (pd.Timestamp(year).value / 1e3 for year in years)
    return make("bitwise_or", make("less", moment, low), make("greater_equal", moment, high))
