"""Dates and times, as microseconds since 1970. A double holds those exactly until 2255, and whole seconds for ever."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import InputError
from filbert.model.categories import CategoryRule, Coder

ZONES = ("no zone", "any zone", "UTC", "zone or none")
"""What a text must say of its time zone. With none it is read as UTC."""
UNREADABLE = math.inf

_ISO = re.compile(
    r"(\d{4})-(\d\d)-(\d\d)(?:[T ](\d\d):(\d\d)(?::(\d\d)(?:\.(\d{1,6})0{0,3})?)?(?:(Z)|([-+]\d\d)(?::?(\d\d))?)?)?",
    re.ASCII,
)
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


def moment_in(text: str, zone: str) -> float:
    """For ISO 8601. NaN for a day that no calendar has, and UNREADABLE for all else."""
    if (found := _ISO.fullmatch(text)) is None:
        return UNREADABLE
    year, month, day, hour, minute, second = (int(part or 0) for part in found.groups()[:6])
    fraction, is_utc, hours, minutes = found.groups("")[6:]
    ahead = (abs(int(hours or 0)) * 60 + int(minutes or 0)) * (-1 if hours.startswith("-") else 1)
    has_zone = bool(is_utc or hours)
    fits = {"no zone": not has_zone, "any zone": has_zone, "UTC": has_zone and not ahead}.get(zone, True)
    if not fits or hour > 23 or minute > 59 or second > 59 or abs(ahead) >= 24 * 60 or int(minutes or 0) > 59:
        return UNREADABLE
    with suppress(ValueError):
        moment = datetime(year, month, day, hour, minute, second, int(fraction.ljust(6, "0")), UTC)
        return _exactly((moment - _EPOCH) // _MICROSECOND - ahead * 60_000_000)
    # pandas would try the day before the month.
    return UNREADABLE if (month > 12 >= day > 0) or (not year and month and day) else math.nan


def _exactly(microseconds: int) -> float:
    return float(microseconds) if float(microseconds) == microseconds else UNREADABLE


class DateCoder(Coder):
    """For an input that held dates in training. It takes those, and ISO text."""

    is_open = is_date = True
    is_counted = False

    def __init__(self, zone: str) -> None:
        super().__init__((), math.nan, CategoryRule(keeps_unseen=True))
        self.zone, self.is_text = zone, True
        self.example = "2024-03-31T14:30:00" + "Z" * (zone != "no zone")

    def code_values(self, values: Sequence[Any]) -> NDArray[np.float64]:
        return np.array(list(map(self._moment, values)), np.float64)

    def code_moments(self, cells: NDArray[np.datetime64], has_zone: bool) -> NDArray[np.float64]:
        """Those with a zone come in UTC."""
        coarse = cells.astype("M8[us]")
        moments, is_gap = coarse.view(np.int64).astype(np.float64), np.isnat(cells)
        is_exact = (coarse == cells) & (moments.astype(np.int64) == coarse.view(np.int64))
        if (is_wrong := ~is_gap & ~(is_exact & (has_zone == (self.zone != "no zone")))).any():
            raise self._refusal(f"{cells[is_wrong][0]}{'Z' * has_zone}")
        return np.where(is_gap, np.nan, moments)

    def code_cells(self, cells: NDArray[Any]) -> NDArray[np.float64]:
        return self.code_values(cells.tolist())

    def is_unseen(self, codes: NDArray[np.float64]) -> NDArray[np.bool_]:
        return np.zeros(len(codes), bool)

    def _moment(self, value: Any) -> float:
        if value is None or value != value or str(value) == "NaT":
            return math.nan
        text = value.isoformat() if isinstance(value, date) else str(value)
        if not math.isfinite(moment := moment_in(text, self.zone)):
            raise self._refusal(text)
        return moment

    def _refusal(self, text: str) -> InputError:
        zone = "with no time zone" if self.zone == "no zone" else "with a time zone"
        return InputError(
            f"holds {text!r:.60}; expected a date {zone}, as in training, and no finer than a microsecond, "
            f"such as {self.example!r}"
        )
