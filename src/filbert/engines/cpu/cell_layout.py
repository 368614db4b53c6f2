"""How kernels read the cells of rows as the keys of `keys.py`."""

from typing import NamedTuple

from filbert.engines.cpu.plans import Float32s, Int32s

LAST_KEY32, LAST_KEY64 = 2**31 - 1, 2**63 - 1


class CellLayout(NamedTuple):
    """How to read rows of one dtype."""

    n_features: int
    n_columns: int
    feature: Int32s
    zero_band: Float32s
    """Per column, the magnitude up to which a cell is missing, or -1."""
    missing_value: float
    double_rows: bool
    wide_keys: bool
