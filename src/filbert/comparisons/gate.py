"""Limits on how much may change. Each is checked on exact counts and sums, and may be reached but not exceeded."""

import math
from dataclasses import dataclass
from fractions import Fraction

from filbert.comparisons.alignment import Alignment
from filbert.comparisons.comparison import Comparison
from filbert.comparisons.interface import Facts
from filbert.errors import ConfigError, InputError


@dataclass(frozen=True)
class Limits:
    changed: Fraction | None
    """The share of rows whose decision may change."""
    shift: float | None
    shifted: Fraction
    """The share of rows that may move by more than `shift`."""
    mean_shift: float | None
    uncompared: Fraction
    """The share of rows that the old model may refuse. Otherwise a gate could pass on the few that are left."""

    def check_fit(self, alignment: Alignment) -> None:
        if self.changed is not None and not alignment.classes:
            raise ConfigError(
                "--max-changed needs decisions, and these are regressors; pass --threshold or --max-shift"
            )

    def verdict(self, comparison: Comparison) -> Facts | None:
        """None with no limit. A row that only the new model refuses has changed, and has moved without bound."""
        if self.changed is None and self.shift is None and self.mean_shift is None:
            return None
        n_rows, shifts, n_refused = comparison.n_compared, comparison.shifts, comparison.n_newly_refused
        if not n_rows:
            why = "OLD refuses every row" if comparison.n_rows else "DATA holds no rows"
            raise InputError(f"no limit can be checked, since {why}; with no limit, the rest is reported")
        checks = []
        if self.changed is not None:
            checks.append(_check("changed", Fraction(comparison.n_changed, n_rows), self.changed))
        if self.shift is not None:
            share = Fraction(shifts.n_past_limit + n_refused, n_rows)
            checks.append(_check("shifted", share, self.shifted) | {"by_more_than": self.shift})
        if self.mean_shift is not None:
            mean = math.inf if n_refused or shifts.n_unbounded else shifts.mean_size or 0.0
            checks.append(_check("mean_shift", mean, self.mean_shift))
        if n_rows < comparison.n_rows:
            checks.append(_check("uncompared", 1 - Fraction(n_rows, comparison.n_rows), self.uncompared))
        return {"passed": all(check["passed"] for check in checks), "checks": checks}


def _check(name: str, value: Fraction | float, limit: Fraction | float) -> Facts:
    return {"name": name, "value": float(value), "limit": float(limit), "passed": value <= limit}
