"""The calls of Triton's backend API for models and metrics. The server's own process provides them."""

import ctypes
import json
import os
import threading
import weakref
from collections.abc import Mapping
from ctypes import byref, c_bool, c_char_p, c_double, c_int, c_size_t, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from filbert.backend.metrics import Family
from filbert.errors import ConfigError

Handle = int

INTERNAL, INVALID_ARGUMENT = 1, 3
INFO, WARNING, ERROR = range(3)
DATA_TYPES = {"TYPE_BOOL": 1, "TYPE_INT32": 8, "TYPE_INT64": 9, "TYPE_FP32": 11, "TYPE_FP64": 12, "TYPE_STRING": 13}
_KINDS = ("AUTO", "CPU", "GPU", "MODEL")
_CONFIG_VERSION = 1
_TEXT = 0
_COUNTER, _GAUGE = range(2)

_server = ctypes.CDLL(None)
_making_family = threading.Lock()


def new_error(code: int, message: str) -> Handle:
    return _call("TRITONSERVER_ErrorNew", code, message.encode())


def write_log(level: int, text: str) -> None:
    _check(_call("TRITONSERVER_LogMessage", level, b"filbert", 0, text.encode()))


def model_name(model: Handle) -> str:
    return _get(c_char_p, "TRITONBACKEND_ModelName", model).decode(errors="replace")


def version_folder(model: Handle) -> Path:
    folder = _get(c_char_p, "TRITONBACKEND_ModelRepository", model, byref(c_int()))
    return Path(os.fsdecode(folder), str(_get(c_uint64, "TRITONBACKEND_ModelVersion", model)))


def is_serving(model: Handle) -> bool:
    """Whether the model's server is past its start, and so may have requests to answer."""
    return _get(c_bool, "TRITONSERVER_ServerIsLive", _get(c_void_p, "TRITONBACKEND_ModelServer", model))


def may_complete_config(model: Handle) -> bool:
    return _get(c_bool, "TRITONBACKEND_ModelAutoCompleteConfig", model)


def model_config(model: Handle) -> dict[str, Any]:
    message, text = _get(c_void_p, "TRITONBACKEND_ModelConfig", model, _CONFIG_VERSION), c_void_p()
    try:
        size = _get(c_size_t, "TRITONSERVER_MessageSerializeToJson", message, byref(text))
        return json.loads(ctypes.string_at(text, size))
    finally:
        _check(_call("TRITONSERVER_MessageDelete", c_void_p(message)))


def set_model_config(model: Handle, config: Mapping[str, Any]) -> None:
    text, message = json.dumps(config).encode(), c_void_p()
    _check(_call("TRITONSERVER_MessageNewFromSerializedJson", byref(message), text, c_size_t(len(text))))
    try:
        _check(_call("TRITONBACKEND_ModelSetConfig", c_void_p(model), _CONFIG_VERSION, message))
    finally:
        _check(_call("TRITONSERVER_MessageDelete", message))


def model_of(instance: Handle) -> Handle:
    return _get(c_void_p, "TRITONBACKEND_ModelInstanceModel", instance)


def instance_name(instance: Handle) -> str:
    return _get(c_char_p, "TRITONBACKEND_ModelInstanceName", instance).decode(errors="replace")


def kind_and_device(instance: Handle) -> tuple[str, int]:
    kind = _KINDS[_get(c_int, "TRITONBACKEND_ModelInstanceKind", instance)]
    return kind, _get(c_int, "TRITONBACKEND_ModelInstanceDeviceId", instance)


def set_instance_state(instance: Handle, state: ctypes.Structure) -> None:
    _check(_call("TRITONBACKEND_ModelInstanceSetState", c_void_p(instance), byref(state)))


class NativeSeries:
    def __init__(self, family: Family, labels: Mapping[str, str]) -> None:
        pairs = [
            _call("TRITONSERVER_ParameterNew", key.encode(), _TEXT, value.encode()) for key, value in labels.items()
        ]
        self._metric, array = c_void_p(), (c_void_p * len(pairs))(*pairs)
        error = _call("TRITONSERVER_MetricNew", byref(self._metric), _family(family), array, c_uint64(len(pairs)))
        for pair in pairs:
            _call("TRITONSERVER_ParameterDelete", c_void_p(pair))
        _check(error)
        weakref.finalize(self, _call, "TRITONSERVER_MetricDelete", self._metric)

    def increment(self, amount: float) -> None:
        _check(_call("TRITONSERVER_MetricIncrement", self._metric, c_double(amount)))

    def set(self, value: float) -> None:
        _check(_call("TRITONSERVER_MetricSet", self._metric, c_double(value)))


def _family(family: Family) -> c_void_p:
    """Models load on several threads. A second family of one name would free series that the first still uses."""
    with _making_family:
        return _family_made_once(family)


@cache
def _family_made_once(family: Family) -> c_void_p:
    handle, kind = c_void_p(), _GAUGE if family.is_gauge else _COUNTER
    _check(_call("TRITONSERVER_MetricFamilyNew", byref(handle), kind, family.name.encode(), family.meaning.encode()))
    return handle


def _get(kind: Any, name: str, owner: Handle, *arguments: Any) -> Any:
    """What a call leaves in its last argument."""
    result = kind()
    _check(_call(name, c_void_p(owner), *arguments, byref(result)))
    return result.value


def _call(name: str, *arguments: Any) -> Any:
    function = getattr(_server, name)
    function.restype = c_void_p
    return function(*arguments)


def _check(error: Handle | None) -> None:
    if error is not None:
        message = ctypes.string_at(_call("TRITONSERVER_ErrorMessage", c_void_p(error))).decode(errors="replace")
        _call("TRITONSERVER_ErrorDelete", c_void_p(error))
        raise ConfigError(message)
