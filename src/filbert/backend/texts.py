"""Text in a tensor, as Triton lays it out: each element's bytes after their count."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def pack_texts(texts: NDArray[Any]) -> NDArray[np.uint8]:
    return np.frombuffer(b"".join(len(text).to_bytes(4, "little") + text for text in texts.flat), np.uint8)


def unpack_texts(packed: bytes, count: int) -> NDArray[Any]:
    return np.array(split_texts(packed, count), object)


def split_texts(packed: bytes, count: int) -> list[bytes]:
    """A ValueError unless there are just so many."""
    texts: list[bytes] = []
    end = 0
    while end < len(packed) and len(texts) < count:
        start = end + 4
        end = start + int.from_bytes(packed[end:start], "little")
        texts.append(packed[start:end])
    if (len(texts), end) != (count, len(packed)):
        raise ValueError("the counts of bytes do not add up")
    return texts
