"""Drives the default host, its C included, as Triton does, for what a real server cannot show quickly."""

import ctypes
import logging
import weakref
from ctypes import c_int64, c_void_p
from functools import cache, partial
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from google.protobuf import json_format, text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig as ConfigMessage

from filbert.backend import log
from filbert.backend.native import structs
from filbert.backend.texts import pack_texts
from tests.backend import fake_server

_RunPlan = ctypes.CFUNCTYPE(c_int64, c_void_p, c_void_p, c_void_p, c_int64, c_void_p, c_void_p, c_void_p, c_int64)


class TritonModelException(Exception):
    """A model did not load."""


class Packed(NamedTuple):
    """A tensor as it travels, whose bytes need not fit its shape."""

    dtype: np.dtype
    shape: tuple
    data: np.ndarray


class Request:
    def __init__(self, rows, *outputs, name="input__0", parameters=None, **other_inputs):
        self.inputs = {name: array for name, array in (other_inputs | {name: rows}).items() if array is not None}
        self.outputs, self.parameters = outputs, parameters or {}
        self.is_cancelled, self.n_buffers = False, 1
        self.card = self.output_card = None
        """Whose memory the native host is told that its inputs, and its outputs, are in."""
        self.most_output_bytes = 1 << 62
        # The server hands a tensor over only once it is filled.
        for array in self.inputs.values():
            if not isinstance(array, np.ndarray | Packed):
                with array.device as card:
                    card.synchronize()


def packed(array):
    if isinstance(array, Packed):
        return array
    data = pack_texts(array) if array.dtype == object else np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return Packed(array.dtype, array.shape, data)


def parse_config(text):
    return json_format.MessageToDict(text_format.Parse(text, ConfigMessage()), preserving_proto_field_name=True)


@cache
def _hooks():
    fake_server.library()
    from filbert.backend.native.host import Host

    hooks = structs.Hooks()
    hooks.host = Host(hooks)
    return hooks


def _stop(hooks, handle):
    hooks.stop_instance(handle)
    hooks.stop_model(handle)
    del fake_server.objects[handle]


class Served:
    """A model folder, loaded the way Triton loads it."""

    def __init__(self, folder, kind="CPU", device=0):
        self.config = {"name": folder.name, "max_batch_size": 0} | parse_config((folder / "config.pbtxt").read_text())
        self._instance_name = f"{folder.name}_0" + "_0" * ("instance_group" in self.config)
        self.metrics, self.lines = {}, []
        logger = logging.getLogger("filbert")
        before = list(logger.handlers), logger.propagate, logger.level
        try:
            self._load(folder, kind, device)
        finally:
            logger.handlers, logger.propagate = before[:2]
            logger.setLevel(before[2])
        self.log = "\n".join(self.lines)

    def _load(self, folder, kind, device):
        hooks, fake_server.loading.metrics, fake_server.loading.lines = _hooks(), self.metrics, self.lines
        log.log_to_server(*[self.lines.append] * 3)
        model = SimpleNamespace(folder=folder, config=self.config, kind=kind, device=device, batch_sizes=[])
        model.instance_name, model.handle = self._instance_name, fake_server.handle_of(model)
        self._handle, self._unload = model.handle, weakref.finalize(self, _stop, hooks, model.handle)
        if error := hooks.start_model(model.handle) or hooks.start_instance(model.handle):
            raise TritonModelException(fake_server.objects.pop(error).error.message)
        self.config, self.batch_sizes = model.config, model.batch_sizes
        self.state = structs.Instance.from_address(model.state)
        self.python_calls = []
        """What the library has asked of Python: to `run` a Program on joined rows, or to `answer` requests."""
        for name, kind in ("run", structs.Run), ("answer", structs.Answer):
            original = kind(ctypes.cast(getattr(self.state, name), c_void_p).value)
            setattr(self.state, name, kind(partial(_noting, self.python_calls, name, original)))

    def watch_plans(self, watcher):
        """It gets the first output's name, the matrices and their rows, whenever the library runs a Program itself."""
        state, original = self.state, _RunPlan(self.state.run_plan)
        extracts = reversed(state.extracts[: state.n_extracts])
        names = {state.questions[each.question].plan: each.row.name.decode() for each in extracts}

        def run_plan(plan, scratch, matrices, n_rows, *rest):
            places = (c_void_p * (3 * state.n_readers)).from_address(matrices)[::3]
            watcher(names[plan], [ctypes.string_at(place, n_rows * state.row_bytes) for place in places], n_rows)
            return original(plan, scratch, matrices, n_rows, *rest)

        self._run_plan = _RunPlan(run_plan)
        state.run_plan = ctypes.cast(self._run_plan, c_void_p).value

    def execute(self, *requests):
        sent = list(map(self._as_sent, requests))
        handles = (c_void_p * len(sent))(*map(fake_server.handle_of, sent))
        assert not fake_server.library().execute_on_thread(_hooks().execute, self._handle, handles, len(sent))
        assert all(request.events == ["sent", "reported", "released"] for request in sent)
        return list(map(_response_to, sent))

    def _as_sent(self, request):
        tensors = [_as_tensor(name, *packed(array), request) for name, array in request.inputs.items()]
        wanted = sorted(request.outputs or [output["name"] for output in self.config["output"]])
        facts = {"parameters": list(request.parameters), "is_cancelled": request.is_cancelled}
        facts |= {"output_card": request.output_card, "most_output_bytes": request.most_output_bytes, "added": []}
        return SimpleNamespace(tensors=tensors, wanted=wanted, handles=[], events=[], filled={}, **facts)

    def final_metrics(self):
        """By each series' name and its own labels."""
        self._unload()
        return self.metrics

    def infer(self, rows, output="output__0", **inputs):
        (response,) = self.execute(Request(rows, output, **inputs))
        assert response.error is None, response.error
        return response.outputs[output]


def _as_tensor(name, dtype, shape, data, request):
    buffers = np.array_split(data, request.n_buffers)
    return SimpleNamespace(name=name, dtype=dtype, shape=np.array(shape), buffers=buffers, card=request.card)


def _response_to(request):
    outputs = {} if request.error else {name: fake_server.as_array(each) for name, each in request.filled.items()}
    return SimpleNamespace(error=request.error, outputs=outputs, added=request.added)


def _noting(calls, name, function, *arguments):
    calls.append(name)
    function(*arguments)
