"""A mark in a model file that answers wrongly without its sidecar: the last step of a pipeline, or a wrapper's member.

It goes where the training library keeps or ignores such things, so the file still opens there.
"""

import json
import struct
from collections.abc import Callable
from dataclasses import replace

from filbert.model.assembly import require
from filbert.readers.notes import Notes, Saved
from filbert.readers.treelite import layout, writer

_KEY = "filbert_needs_its_sidecar"
_MARK = _KEY.encode()


def marked(saved: Saved) -> Saved:
    if not _is_part(saved.notes) or _MARK in saved.data:
        return saved
    return replace(saved, data=_MARKERS[saved.model_type](saved.data))


def check_whole(saved: Saved) -> None:
    require(
        _is_part(saved.notes) or _MARK not in saved.data,
        "it is one part of a pipeline or a wrapper. The rest is in a sidecar file, which is not beside it",
    )


def _is_part(notes: Notes) -> bool:
    return notes.steps is not None or notes.wrapper is not None


def _in_ubjson(data: bytes) -> bytes:
    """As the first of the learner's attributes."""
    attribute = b"L" + struct.pack(">q", len(_MARK)) + _MARK + b"SL" + struct.pack(">q", 1) + b"1"
    return data.replace(b"attributes{", b"attributes{" + attribute, 1)


def _in_checkpoint(data: bytes) -> bytes:
    checkpoint = layout.decode(data)
    attributes = json.loads(checkpoint.attributes or "{}") | {_KEY: True}
    return writer.encode(replace(checkpoint, attributes=json.dumps(attributes)))


_MARKERS: dict[str, Callable[[bytes], bytes]] = {
    "xgboost_ubj": _in_ubjson,
    "lightgbm": lambda data: data.replace(b"\n", b"\n" + _MARK + b"=1\n", 1),
    "treelite_checkpoint": _in_checkpoint,
    "catboost_json": lambda data: data.replace(b"{", b'{"' + _MARK + b'":true,', 1),
    "catboost": lambda data: data + _MARK,
}
"""For each format that a fitted object is captured in."""
