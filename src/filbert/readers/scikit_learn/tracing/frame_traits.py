"""Finds which traits of a frame the real steps depend on, by giving them the same cells in frames that differ."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from filbert.model.steps.frame_traits import OF_COLUMN, FrameTrait, trait_of

_ZONES = ("Pacific/Kiritimati", "Pacific/Marquesas")
"""Almost a day apart, and one is off the hour."""
_OTHER = "a column that the sample lacks"


def traits_that_matter(frame: Any, differs: Callable[[Any], bool]) -> tuple[FrameTrait, ...]:
    """`differs` says whether the steps give other features for the frame in another guise, and raise no error."""
    traits = [FrameTrait("order")] if any(map(differs, _reordered(frame))) else []
    # Where order matters, a leading column is refused anyway.
    if any(map(differs, _widened(frame, [frame.shape[1]] if traits else [0, frame.shape[1]]))):
        traits.append(FrameTrait("other columns"))
    if any(map(differs, _reindexed(frame))):
        traits.append(FrameTrait("index"))
    for kind in OF_COLUMN:
        guises = {place: own for place in range(frame.shape[1]) if (own := _retyped(kind, frame.iloc[:, place]))}
        traits += [
            FrameTrait(kind, place, trait_of(kind, frame.dtypes.iloc[place]))
            for place, own in guises.items()
            if any(differs(_with_column(frame, place, cells)) for cells in own)
        ]
    return tuple(traits)


def _reordered(frame: Any) -> Iterator[Any]:
    """Also among columns of one dtype, since code that meets another dtype may raise an error."""
    everything = list(range(frame.shape[1]))
    for group in everything, *_by_dtype(frame):
        for moved in dict.fromkeys([(*group[1:], group[0]), tuple(group[::-1])]) if len(group) > 1 else ():
            order = np.array(everything)
            order[group] = moved
            yield frame.iloc[:, order]


def _widened(frame: Any, places: list[int]) -> Iterator[Any]:
    for cells in (1e6, np.nan, -1e6, 0.0), (7, 0, -7), ("text", ""):
        for place in places:
            wider = frame.copy()
            wider.insert(place, _OTHER, np.resize(cells, len(frame)).tolist())
            yield wider
    # Code may pick columns by their dtypes, or by how their names start or end.
    for group in _by_dtype(frame):
        others = frame.iloc[np.roll(np.arange(len(frame)), 1), group].set_axis(frame.index)
        copies = [others.add_suffix("000"), others.rename(columns=lambda label: f"{label}{label}")]
        yield pd.concat([frame, *copies], axis=1)


def _by_dtype(frame: Any) -> list[list[int]]:
    alike = defaultdict(list)
    for place, dtype in enumerate(frame.dtypes):
        alike[str(dtype)].append(place)
    return list(alike.values())


def _reindexed(frame: Any) -> Iterator[Any]:
    numbers = np.arange(len(frame))
    return (frame.set_axis(index) for index in (numbers[::-1], np.roll(numbers, 1), numbers + len(frame)))


def _retyped(kind: str, cells: Any) -> list[Any]:
    if kind == "time zone" and isinstance(cells.dtype, pd.DatetimeTZDtype):
        return list(map(cells.dt.tz_convert, _ZONES))
    if kind == "unit" and cells.dtype.kind == "M":
        units = (cells.dt.as_unit(unit) for unit in ("s", "ms", "us", "ns") if _can_hold(cells, unit))
        return [other for other in units if other.dtype != cells.dtype]
    if kind == "categories" and isinstance(cells.dtype, pd.CategoricalDtype) and len(cells.cat.categories) > 1:
        known = cells.cat.categories
        return [cells.cat.reorder_categories(order) for order in (known[::-1], known[1:].append(known[:1]))]
    return []


def _can_hold(cells: Any, unit: str) -> bool:
    try:
        return bool((cells.dt.as_unit(unit) == cells)[cells.notna()].all())
    except ValueError:
        return False


def _with_column(frame: Any, place: int, cells: Any) -> Any:
    changed = frame.copy()
    changed.isetitem(place, cells)
    return changed
