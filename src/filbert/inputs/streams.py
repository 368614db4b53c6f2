"""Rows that come a batch at a time, from a query or a reader. No more than one batch is held at once."""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import InputError
from filbert.inputs.faults import RowError

_FRAME_TYPES = (("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch"))
_WAYS = ("collect_batches", "__arrow_c_stream__", "__next__")
"""Those of Polars' lazy frames, of any Arrow stream, and of an iterator of frames."""


def is_frame(source: Any) -> bool:
    return _is_frame_type(source.__class__)


def is_stream(source: Any) -> bool:
    """A single column can be an Arrow stream too, but holds rows only if its cells are structs."""
    if not _is_stream_type(kind := source.__class__):
        return False
    is_column = hasattr(kind, "__array__") and not hasattr(kind, "columns")
    return not is_column or str(getattr(source, "dtype", None) or getattr(source, "type", "")).lower()[:6] == "struct"


@lru_cache
def _is_frame_type(kind: type) -> bool:
    return any(issubclass(kind, getattr(sys.modules.get(module), name, ())) for module, name in _FRAME_TYPES)


@lru_cache
def _is_stream_type(kind: type) -> bool:
    return not _is_frame_type(kind) and any(hasattr(kind, way) for way in _WAYS)


def _frames_in(stream: Any, is_sample: bool = False) -> Iterator[Any]:
    for batch in _batches_in(stream, is_sample):
        if not is_frame(batch):
            raise InputError(f"the rows are an iterator that gives a {type(batch).__name__}; expected frames")
        if len(batch):
            yield batch


def _batches_in(stream: Any, is_sample: bool) -> Iterable[Any]:
    if hasattr(type(stream), "collect_batches"):
        # scikit-learn takes a Polars frame's null for a new category. Only a sample must be read as it would read it.
        return (batch if is_sample else batch.to_arrow() for batch in stream.collect_batches())
    import pyarrow as pa

    if isinstance(stream, pa.RecordBatchReader) or not hasattr(stream, "__arrow_c_stream__"):
        return stream
    try:
        return pa.RecordBatchReader.from_stream(stream)
    except pa.ArrowInvalid as error:
        raise InputError(f"the rows are a {type(stream).__name__} that holds no table: {error}") from None


def answer_stream(answer: Callable[[Any, Any], NDArray[Any]], stream: Any, base_margin: Any, width: int) -> Any:
    """Joins what `answer` gives for each batch and its base margins. `width` is that of a row."""
    parts, start = [], 0
    for batch in _frames_in(stream):
        try:
            parts.append(answer(batch, None if base_margin is None else base_margin[start : start + len(batch)]))
        except RowError as error:
            raise RowError(start + error.row, error.fault) from None
        start += len(batch)
    if base_margin is not None and len(base_margin) != start:
        raise InputError(f"base_margin has {len(base_margin)} rows, but the stream had {start}")
    return np.concatenate(parts) if parts else answer(np.empty((0, width)), base_margin)


def whole(rows: Any, is_sample: bool = False) -> Any:
    """For what must read the rows more than once. Anything but a stream stays as it is."""
    if not is_stream(rows):
        return rows
    if not (frames := list(_frames_in(rows, is_sample))):
        raise InputError("the rows are a stream with nothing in it")
    library = sys.modules[type(frames[0]).__module__.partition(".")[0]]
    return library.concat(frames) if hasattr(library, "concat") else library.concat_tables(map(library.table, frames))
