"""A Model as JSON and plain arrays, to pass from one process to another of the same release. It is never stored.

Unlike a pickle, it can name only the classes of `filbert.model`, and calls no code but the constructors of its
dataclasses, named tuples and enums.
"""

import json
from dataclasses import fields, is_dataclass
from enum import Enum
from importlib import import_module
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

_PACKAGE = "filbert.model."
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "list": list, "frozenset": frozenset}


def write(value: Any, file: IO[bytes]) -> None:
    arrays: list[NDArray[Any]] = []
    outline = json.dumps(_outline(value, arrays)).encode()
    np.savez(file, *arrays, outline=np.frombuffer(outline, np.uint8))


def read(file: IO[bytes]) -> Any:
    with np.load(file, allow_pickle=False) as arrays:
        return _rebuild(json.loads(arrays["outline"].tobytes()), arrays)


def _outline(value: Any, arrays: list[NDArray[Any]]) -> Any:
    """A JSON scalar as it is, and anything else as a list of its kind and its parts."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is np.ndarray and value.dtype == object:
        return ["objects", *_outlines([value.shape, *value.flat], arrays)]
    if kind is np.ndarray or isinstance(value, np.generic):
        arrays.append(value)
        return ["array" if kind is np.ndarray else "scalar", f"arr_{len(arrays) - 1}"]
    if isinstance(value, np.dtype):
        return ["dtype", value.str]
    if kind is dict:
        return ["dict", *_outlines(value.items(), arrays)]
    if kind in _COLLECTIONS.values():
        return [kind.__name__, *_outlines(value, arrays)]
    if not kind.__module__.startswith(_PACKAGE):
        raise TypeError(f"a model cannot hold a {kind.__name__}")
    if is_dataclass(value):
        parts = [getattr(value, field.name) for field in fields(value) if field.init]
    elif isinstance(value, Enum | tuple):
        parts = [value.value] if isinstance(value, Enum) else list(value)
    else:
        parts = [vars(value)]
    return [f"{kind.__module__.removeprefix(_PACKAGE)}:{kind.__name__}", *_outlines(parts, arrays)]


def _outlines(values: Any, arrays: list[NDArray[Any]]) -> list[Any]:
    return [_outline(value, arrays) for value in values]


def _rebuild(outline: Any, arrays: Any) -> Any:
    if not isinstance(outline, list):
        return outline
    kind, parts = outline[0], [_rebuild(part, arrays) for part in outline[1:]]
    match kind:
        case "array":
            return arrays[parts[0]]
        case "scalar":
            return arrays[parts[0]][()]
        case "objects":
            return np.fromiter(parts[1:], object).reshape(parts[0])
        case "dtype":
            return np.dtype(parts[0])
        case "dict":
            return dict(parts)
        case _ if kind in _COLLECTIONS:
            return _COLLECTIONS[kind](parts)
    module, _, name = kind.partition(":")
    owner: Any = getattr(import_module(_PACKAGE + module), name)
    if is_dataclass(owner) or issubclass(owner, Enum | tuple):
        return owner(*parts)
    vars(value := object.__new__(owner)).update(parts[0])
    return value
