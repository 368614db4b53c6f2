"""The real objects that hold rows: frames, series, arrays, sparse matrices and lists of dicts."""

from typing import Any

import numpy as np
import pandas as pd

from filbert.readers.scikit_learn.tracing.variants import (
    FLOAT,
)

N_ROWS = 61
"""Of the sample that is carried along. A prime, so that no reshaping mistakes rows for columns."""
HAS_VIEWS = int(pd.__version__.partition(".")[0]) < 3
"""From release 3 on, no pandas object is changed through another."""


def has_rows(real: Any) -> bool:
    if isinstance(real, list):
        return len(real) == N_ROWS and all(isinstance(row, dict) for row in real)
    shape: Any = getattr(real, "shape", ()) if not hasattr(real, "ngroups") else ()
    return len(shape) in (1, 2) and (shape[0] == N_ROWS or is_transposed(real))


def is_transposed(real: Any) -> bool:
    return isinstance(real, np.ndarray) and real.ndim == 2 and real.shape[0] != N_ROWS == real.shape[1]


def is_view(one: Any, place: int, other: Any, its_place: int) -> bool:
    """Whether writing into a column of one changes a column of the other."""

    def memory(real: Any, at: int) -> Any:
        if isinstance(real, pd.DataFrame):
            return real.iloc[:, at].values
        return getattr(real, "values", real) if np.ndim(real) == 1 else real[at] if is_transposed(real) else real[:, at]

    is_dense = not any(isinstance(each, list) or hasattr(each, "toarray") for each in (one, other))
    if not (is_dense and len(other) and (HAS_VIEWS or isinstance(one, np.ndarray))):
        return False
    mine, its = memory(one, place), memory(other, its_place)
    return mine is its or (
        isinstance(mine, np.ndarray) and isinstance(its, np.ndarray) and np.may_share_memory(mine, its)
    )


def dtypes_of(real: Any) -> list[Any]:
    if isinstance(real, list):
        return list(pd.DataFrame(real).dtypes)
    if isinstance(real, pd.DataFrame):
        return list(real.dtypes)
    width = 1 if len(real.shape) == 1 else real.shape[0 if is_transposed(real) else 1]
    return [getattr(real, "dtype", FLOAT)] * width


def series_in(real: Any) -> list[Any]:
    if isinstance(real, pd.DataFrame):
        return [cells for _, cells in real.items()]
    if len(real.shape) == 1:
        return [pd.Series(real, dtype=real.dtype if real.dtype == object else None)]
    matrix = real.toarray() if hasattr(real, "toarray") else np.asarray(real.T if is_transposed(real) else real)
    return [pd.Series(cells, dtype=object if matrix.dtype.kind in "OU" else None) for cells in matrix.T]
