"""Memory and streams that filbert holds on a card. The card has them back as soon as nothing refers to them."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from numpy.typing import NDArray

from filbert.engines.gpu.cuda import FAILURES, Card


class Buffer:
    """Bytes for use on any stream. They are not from CuPy's pool, which would keep them."""

    def __init__(self, card: Card, size: int) -> None:
        self.size, self.address = size, 0
        if size:
            self.address = card.allocate(size)
            _when_dropped(self, card, card.free, self.address)

    @classmethod
    def copy_of(cls, card: Card, array: NDArray[Any]) -> "Buffer":
        """Of a contiguous host array."""
        buffer = cls(card, array.nbytes)
        if buffer.size:
            card.copy_async(buffer.address, array.ctypes.data, buffer.size, card.upload_stream)
            card.upload_stream.synchronize()
        return buffer


class OwnStream:
    """A non-blocking stream, with what CuPy's pool keeps for the arrays that were made on it.

    The legacy default stream would wait for every other model on the card, and break a graph capture.
    """

    def __init__(self, card: Card) -> None:
        self._card = card
        with card.activate():
            self._stream = card.new_stream()
        _when_dropped(self, card, card.empty_pool, self._stream)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Within this, CuPy works on this card and this stream."""
        with self._card.activate(), self._stream:
            yield


def _when_dropped(owner: object, card: Card, release: Callable[[Any], None], held: Any) -> None:
    def on_card() -> None:
        # A context that is lost, or was inherited through a fork, holds nothing to give back.
        with suppress(*FAILURES), card.activate():
            release(held)

    weakref.finalize(owner, on_card).atexit = False
