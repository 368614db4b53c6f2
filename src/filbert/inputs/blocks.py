"""Rows are converted a block at a time, so that memory does not grow with their number."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.errors import InputError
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


def joined_answers(n_rows: int, parts: Iterable[NDArray[Any]]) -> NDArray[Any]:
    """The answers for each block in turn, as one array."""
    out, done = None, 0
    for part in parts:
        if len(part) == n_rows:
            return part
        if out is None:
            out = np.empty((n_rows, *part.shape[1:]), part.dtype)
        out[done : done + len(part)] = part
        done += len(part)
    if out is None or done != n_rows:
        raise InputError(f"there were {n_rows} rows at first, but only {done} by the time they were read")
    return out


def in_step(streams: list[Blocks]) -> Iterator[list[NDArray[Any]]]:
    """Blocks of the same rows from every stream, though each may cut them at other places."""
    held: list[Any] = [next(stream) for stream in streams]
    while all(block is not None for block in held):
        size = min(map(len, held))
        yield [block if len(block) == size else block[:size] for block in held]
        held = [own[size:] if len(own) > size else next(rest, None) for own, rest in zip(held, streams, strict=True)]
