"""Rows are converted a block at a time, so that memory does not grow with their number."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from filbert.model import Features
from filbert.model.derivation import Dtypes

BLOCK_CELLS = 1 << 22
BLOCK_ROWS = 1 << 17
"""For narrow rows, whose answers can be far wider than they are."""

Blocks = Iterator[NDArray[Any]]


class Rows(NamedTuple):
    """A caller's rows as matrices of numbers and codes, which are what a Program reads."""

    count: int  # type: ignore[assignment]
    blocks: Blocks
    """At least one, all of one dtype and of bounded size. Each is good only until the next is asked for."""
    features: Features
    """As they apply to these rows."""
    dtypes: Dtypes = None
    is_sparse: bool = False


def rows_per_block(n_features: int) -> int:
    return max(1, min(BLOCK_CELLS // n_features, BLOCK_ROWS))


def block_slices(n_rows: int, n_features: int) -> Iterator[slice]:
    """At least one, so that even no rows get an answer of the right shape."""
    step = rows_per_block(n_features)
    return (slice(start, min(start + step, n_rows)) for start in range(0, max(1, n_rows), step))


def in_step(streams: list[Blocks]) -> Iterator[Sequence[NDArray[Any]]]:
    """Blocks of the same rows from every stream, though each may cut them at other places."""
    return zip(streams[0]) if len(streams) == 1 else _cut_alike(streams)


def _cut_alike(streams: list[Blocks]) -> Iterator[Sequence[NDArray[Any]]]:
    held: list[Any] = [next(stream) for stream in streams]
    while all(block is not None for block in held):
        size = min(map(len, held))
        yield [block if len(block) == size else block[:size] for block in held]
        held = [own[size:] if len(own) > size else next(rest, None) for own, rest in zip(held, streams, strict=True)]
