"""The functions that Triton gives a backend, written in Python and exported to C, for the native host to call."""

import ctypes
import inspect
import json
import subprocess
import tempfile
from collections import namedtuple
from ctypes import c_bool, c_double, c_int, c_int64, c_uint32, c_uint64, c_void_p
from functools import cache
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from filbert.backend.answers import DTYPES
from filbert.backend.texts import unpack_texts

Error = namedtuple("Error", "message code")
TYPE_NUMBERS = {"TYPE_BOOL": 1, "TYPE_INT32": 8, "TYPE_INT64": 9, "TYPE_FP32": 11, "TYPE_FP64": 12, "TYPE_STRING": 13}
_DTYPE_OF = {number: DTYPES[name] for name, number in TYPE_NUMBERS.items()}
_EXPORT_ON_THREAD = """
#include <pthread.h>
#include <stdint.h>
typedef struct { void *(*execute)(void *, void *, uint32_t), *instance, *requests; uint32_t count; } Call;
static void *run(void *given) { Call *call = given; return call->execute(call->instance, call->requests, call->count); }
// As each of Triton's instances has, a thread that Python did not start.
void *execute_on_thread(void *execute, void *instance, void *requests, uint32_t count) {
  pthread_t thread;
  void *error = &thread;
  if (!pthread_create(&thread, 0, run, &(Call){execute, instance, requests, count})) pthread_join(thread, &error);
  return error;
}
"""
_C_TYPES = {c_void_p: "void *", c_int: "int", c_uint32: "uint32_t", c_uint64: "uint64_t", c_double: "double"}
_functions, _numbers = {}, count(1)
objects = {}
"""By handle."""
loading = SimpleNamespace(metrics={}, lines=[], copies=0)
"""Where new series, and the log, go."""


def handle_of(thing):
    objects[handle := next(_numbers)] = thing
    return handle


@cache
def library():
    """Each function is a line of C that calls through a pointer."""
    lines = [_EXPORT_ON_THREAD]
    for name, (_, kinds) in _functions.items():
        declared = ", ".join(f"{_C_TYPES[kind]} a{place}" for place, kind in enumerate(kinds))
        passed = ", ".join(f"a{place}" for place in range(len(kinds)))
        lines.append(f"void *(*to_{name})({declared}); void *{name}({declared}) {{ return to_{name}({passed}); }}")
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-shared", "-fPIC", "-pthread", "-xc", "-", "-o", path := str(Path(folder, "server.so"))]
        subprocess.run(command, input="\n".join(lines), text=True, check=True)
        loaded = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    for name, (callback, _) in _functions.items():
        c_void_p.in_dll(loaded, f"to_{name}").value = ctypes.cast(callback, c_void_p).value
    loaded.execute_on_thread.restype, loaded.execute_on_thread.argtypes = c_void_p, [c_void_p] * 3 + [c_uint32]
    return loaded


def exported(function):
    """An argument is a pointer unless it says otherwise."""
    parameters = inspect.signature(function).parameters.values()
    kinds = [c_void_p if each.annotation is each.empty else each.annotation for each in parameters]
    _functions[function.__name__] = ctypes.CFUNCTYPE(c_void_p, *kinds)(function), kinds


def getter(name, kind, value_of, skipped=()):
    """It takes a handle and some other arguments, and leaves a value in the last."""

    def get(handle, *arguments):
        put(kind, arguments[-1], value_of(objects[handle], *arguments[:-1]))

    kinds = [c_void_p, *skipped, c_void_p]
    _functions[name] = ctypes.CFUNCTYPE(c_void_p, *kinds)(get), kinds


def put(kind, place, value):
    kind.from_address(place).value = value


def text_at(owner, text):
    """It lasts as long as its owner does."""
    vars(owner).setdefault("texts", []).append(buffer := ctypes.create_string_buffer(text.encode()))
    return ctypes.addressof(buffer)


def string(address):
    return ctypes.string_at(address).decode()


# Errors, messages and the log


@exported
def TRITONSERVER_ErrorNew(code: c_int, message):
    return handle_of(SimpleNamespace(error=Error(string(message), {1: "INTERNAL", 3: "INVALID_ARG"}[code])))


@exported
def TRITONSERVER_ErrorMessage(error):
    return text_at(objects[error], objects[error].error.message)


@exported
def TRITONSERVER_ErrorDelete(error):
    del objects[error]


@exported
def TRITONSERVER_LogMessage(level: c_int, file, line: c_int, message):
    loading.lines.append(string(message))


@exported
def TRITONSERVER_MessageNewFromSerializedJson(message, text, size: c_uint64):
    put(c_void_p, message, handle_of(SimpleNamespace(json=ctypes.string_at(text, size).decode())))


@exported
def TRITONSERVER_MessageSerializeToJson(message, text, size):
    put(c_void_p, text, text_at(objects[message], objects[message].json))
    put(c_uint64, size, len(objects[message].json))


@exported
def TRITONSERVER_MessageDelete(message):
    del objects[message]


# Models. One handle stands for a model, its one instance and its server.


def _as_message(model, _):
    return handle_of(SimpleNamespace(json=json.dumps(model.config)))


getter("TRITONBACKEND_BackendArtifacts", c_void_p, None, [c_void_p])  # for `entry.c`, which is linked but not run
getter("TRITONBACKEND_ModelName", c_void_p, lambda model: text_at(model, model.folder.name))
getter("TRITONBACKEND_ModelRepository", c_void_p, lambda model, _: text_at(model, str(model.folder)), [c_void_p])
getter("TRITONBACKEND_ModelVersion", c_uint64, lambda _: 1)
getter("TRITONBACKEND_ModelServer", c_void_p, lambda model: model.handle)
getter("TRITONSERVER_ServerIsLive", c_bool, lambda _: False)
getter("TRITONBACKEND_ModelAutoCompleteConfig", c_bool, lambda _: True)
getter("TRITONBACKEND_ModelConfig", c_void_p, _as_message, [c_uint32])
getter("TRITONBACKEND_ModelInstanceModel", c_void_p, lambda model: model.handle)
getter("TRITONBACKEND_ModelInstanceName", c_void_p, lambda model: text_at(model, model.instance_name))
getter("TRITONBACKEND_ModelInstanceKind", c_int, lambda model: ["AUTO", "CPU", "GPU", "MODEL"].index(model.kind))
getter("TRITONBACKEND_ModelInstanceDeviceId", c_int, lambda model: model.device)
getter("TRITONBACKEND_ModelInstanceState", c_void_p, lambda model: model.state)


@exported
def TRITONBACKEND_ModelSetConfig(model, version: c_uint32, message):
    objects[model].config = json.loads(objects[message].json)


@exported
def TRITONBACKEND_ModelInstanceSetState(model, state):
    objects[model].state = state


@exported
def TRITONBACKEND_ModelInstanceReportStatistics(model, request):
    objects[request].events.append("reported")


@exported
def TRITONBACKEND_ModelInstanceReportBatchStatistics(model, batch_size: c_uint64):
    objects[model].batch_sizes.append(batch_size)


# Requests


def _tensor(request, index):
    request.handles.append(handle := handle_of(request.tensors[index]))
    return handle


getter("TRITONBACKEND_RequestInputCount", c_uint32, lambda request: len(request.tensors))
getter("TRITONBACKEND_RequestInputByIndex", c_void_p, _tensor, [c_uint32])
getter("TRITONBACKEND_RequestOutputCount", c_uint32, lambda request: len(request.wanted))
getter("TRITONBACKEND_RequestOutputName", c_void_p, lambda own, at: text_at(own, own.wanted[at]), [c_uint32])
getter("TRITONBACKEND_RequestParameterCount", c_uint32, lambda request: len(request.parameters))
getter("TRITONBACKEND_RequestIsCancelled", c_bool, lambda request: request.is_cancelled)


@exported
def TRITONBACKEND_RequestParameter(request, index: c_uint32, key, kind, value):
    put(c_void_p, key, text_at(objects[request], objects[request].parameters[index]))


@exported
def TRITONBACKEND_RequestRelease(request, flags: c_uint32):
    objects[request].events.append("released")
    for handle in *objects[request].handles, request:
        del objects[handle]


@exported
def TRITONBACKEND_InputProperties(handle, name, data_type, shape, n_dims, n_bytes, n_buffers):
    tensor = objects[handle]
    put(c_void_p, name, text_at(tensor, tensor.name))
    put(c_int, data_type, next(number for number, dtype in _DTYPE_OF.items() if dtype == tensor.dtype))
    put(c_void_p, shape, tensor.shape.ctypes.data)
    put(c_uint32, n_dims, len(tensor.shape))
    put(c_uint64, n_bytes, sum(map(len, tensor.buffers)))
    put(c_uint32, n_buffers, len(tensor.buffers))


@exported
def TRITONBACKEND_InputBuffer(tensor, index: c_uint32, data, n_bytes, memory, device):
    put(c_void_p, data, objects[tensor].buffers[index].ctypes.data)
    put(c_uint64, n_bytes, len(objects[tensor].buffers[index]))
    _put_place(objects[tensor].card, memory, device)


def _put_place(card, memory, device):
    put(c_int, memory, 0 if card is None else 2)
    put(c_int64, device, card or 0)


# Responses


@exported
def TRITONBACKEND_ResponseNew(response, request):
    put(c_void_p, response, request)


@exported
def TRITONBACKEND_ResponseOutput(request, output, name, data_type: c_int, shape, n_dims: c_uint32):
    tensor = SimpleNamespace(dtype=_DTYPE_OF[data_type], shape=tuple((c_int64 * n_dims).from_address(shape or 0)))
    tensor.card, tensor.most_bytes = objects[request].output_card, objects[request].most_output_bytes
    objects[request].filled[string(name)] = tensor
    objects[request].added.append(string(name))
    objects[request].handles.append(handle := handle_of(tensor))
    put(c_void_p, output, handle)


@exported
def TRITONBACKEND_OutputBuffer(output, data, n_bytes: c_uint64, memory, device):
    if n_bytes > objects[output].most_bytes:
        return handle_of(SimpleNamespace(error=Error("the region is too small", "INTERNAL")))
    objects[output].buffer = np.full(n_bytes, 0xEE, np.uint8)
    put(c_void_p, data, objects[output].buffer.ctypes.data)
    _put_place(objects[output].card, memory, device)


@exported
def TRITONBACKEND_ResponseSend(request, flags: c_uint32, error):
    objects[request].events.append("sent")
    objects[request].error = error and objects[error].error


def as_array(output):
    if output.dtype == object:
        return unpack_texts(output.buffer.tobytes(), np.prod(output.shape)).reshape(output.shape)
    return output.buffer.view(output.dtype).reshape(output.shape)


# The server's own CUDA runtime, whose cards' memory is the host's


@exported
def cudaMemcpyAsync(target, source, n_bytes: c_uint64):
    loading.copies += 1
    ctypes.memmove(target, source, n_bytes)


for _name in "SetDevice", "StreamCreateWithFlags", "StreamDestroy", "StreamSynchronize", "GetErrorString":
    _functions[f"cuda{_name}"] = ctypes.CFUNCTYPE(c_void_p, c_void_p)(lambda _: None), [c_void_p]


# Metrics


@exported
def TRITONSERVER_ParameterNew(name, kind: c_int, value):
    return handle_of((string(name), string(value)))


@exported
def TRITONSERVER_ParameterDelete(parameter):
    del objects[parameter]


@exported
def TRITONSERVER_MetricFamilyNew(family, kind: c_int, name, description):
    put(c_void_p, family, handle_of(string(name)))


@exported
def TRITONSERVER_MetricNew(metric, family, labels, n_labels: c_uint64):
    pairs = map(objects.get, (c_void_p * n_labels).from_address(labels))
    key = (objects[family], *(value for name, value in pairs if name not in ("model", "version")))
    loading.metrics[key] = 0
    put(c_void_p, metric, handle_of((loading.metrics, key)))


@exported
def TRITONSERVER_MetricIncrement(metric, amount: c_double):
    series, key = objects[metric]
    series[key] += amount


@exported
def TRITONSERVER_MetricSet(metric, value: c_double):
    series, key = objects[metric]
    series[key] = value


@exported
def TRITONSERVER_MetricDelete(metric):
    """The handle stays good, since Python's exit deletes a series before its model is unloaded."""
