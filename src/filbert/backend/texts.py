"""Text in a tensor, as Triton lays it out: each element's bytes after their count."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def pack_texts(texts: NDArray[Any]) -> NDArray[np.uint8]:
    return np.frombuffer(b"".join(len(text).to_bytes(4, "little") + text for text in texts.flat), np.uint8)
