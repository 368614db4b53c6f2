"""What the codecs of a sidecar's fields share. Nothing that is read is trusted to have its type."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import UnsupportedModelError
from filbert.model.assembly import require
from filbert.model.derivation import FOREIGN_FLOAT32
from filbert.model.steps.dtypes import FIXED, Dtype

SCALARS = (str, int, float, bool, type(None))
_FOREIGN = "float32, not NumPy's"


def storable(values: Any, what: str) -> list[Any]:
    plain = [item.item() if isinstance(item, np.number | np.bool_ | np.str_) else item for item in values]
    for item in plain:
        if not isinstance(item, SCALARS):
            raise UnsupportedModelError(f"{what} of type {type(item).__name__} cannot be stored; use numbers or text")
    return plain


def typed(value: Any, *kinds: type) -> Any:
    require(type(value) in kinds, f"{value!r:.40} is not of type {kinds[0].__name__}")
    return value


def items(values: Any, *kinds: type) -> tuple[Any, ...]:
    return tuple(typed(value, *kinds) for value in typed(values, list))


def pack(values: Any, dtype: str = "<f8") -> str:
    """Many numbers as one string, to the last bit."""
    return base64.b64encode(np.asarray(values, dtype).tobytes()).decode()


def unpack(text: Any, dtype: str = "<f8") -> NDArray[Any]:
    return np.frombuffer(base64.b64decode(typed(text, str), validate=True), dtype)


def encode_dtypes(dtypes: Sequence[Dtype | None]) -> list[str | None]:
    return [None if dtype is None else dtype_name(dtype) for dtype in dtypes]


def decode_dtypes(stored: Any) -> tuple[Dtype | None, ...]:
    names = items(stored, str, type(None))
    require(FIXED.issuperset(set(names) - {None, _FOREIGN}), "an input's dtype is not one that columns have")
    return tuple(None if name is None else FOREIGN_FLOAT32 if name == _FOREIGN else np.dtype(name) for name in names)


def dtype_name(dtype: Dtype) -> str:
    return _FOREIGN if dtype == FOREIGN_FLOAT32 else dtype.name if dtype.name in FIXED else "float64"
