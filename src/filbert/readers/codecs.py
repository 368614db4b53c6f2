"""What the codecs of a sidecar's fields share. Nothing that is read is trusted to have its type."""

import base64
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import UnsupportedModelError
from filbert.model.assembly import require

SCALARS = (str, int, float, bool, type(None))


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
