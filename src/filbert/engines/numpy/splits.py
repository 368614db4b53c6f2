"""The split rule, stated plainly."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.model import limits
from filbert.model.ensemble import ZERO_BAND, Bools, Doubles, Ensemble, Reading


def read_cells(reading: Reading, cells: NDArray[Any]) -> Doubles:
    """The cells as the model sees them, with NaN for every missing one."""
    with np.errstate(over="ignore", invalid="ignore"):
        if reading.float32:
            cells = cells.astype(np.float32)
        return np.where(cells == cells.dtype.type(reading.missing_value), np.nan, cells).astype(np.float64)


class Splits:
    def __init__(self, ensemble: Ensemble) -> None:
        self._ensemble = ensemble
        sets = ensemble.category_sets
        owner = np.repeat(np.arange(len(sets.start) - 1), np.diff(sets.start))
        self._memberships = np.append(self._membership(owner, sets.members), np.iinfo(np.int64).max)

    def read_columns(self, rows: NDArray[Any]) -> Doubles:
        """(rows, columns) values: NaN where missing, and -1 for a category that no set can hold."""
        columns, reading = self._ensemble.columns, self._ensemble.reading
        values = read_cells(reading, rows[:, columns.feature])
        values[columns.zero_is_missing & (np.abs(values) <= ZERO_BAND)] = np.nan
        cells = values[:, columns.categorical]
        stranger = (cells < reading.category_floor) | (cells >= limits.MAX_CATEGORY + 1)
        values[:, columns.categorical] = np.where(stranger, -1, np.trunc(cells))
        return values

    def goes_right(self, node: NDArray[Any], values: Doubles) -> Bools:
        """For inner nodes, and the value of each one's column. The nodes broadcast."""
        nodes = self._ensemble.nodes
        missing = np.isnan(values)
        right = np.where(missing, nodes.missing_right[node], values >= nodes.threshold[node])
        asked = (nodes.category_set[node] >= 0) & (values >= 0)
        wanted = self._membership(np.broadcast_to(nodes.category_set[node], asked.shape)[asked], values[asked])
        right[asked] = self._memberships[np.searchsorted(self._memberships, wanted)] == wanted
        return right

    @staticmethod
    def _membership(category_set: NDArray[Any], category: NDArray[Any]) -> NDArray[np.int64]:
        return category_set.astype(np.int64) * (limits.MAX_CATEGORY + 1) + category.astype(np.int64)
