"""What the library calls as Triton loads and unloads models and their instances."""

import ctypes
import gc
import logging
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from filbert.backend import log, roll_call
from filbert.backend.files import read_version
from filbert.backend.instance_groups import Slot
from filbert.backend.metrics import Publisher, Report, model_labels
from filbert.backend.model_version import Version
from filbert.backend.native import structs, triton
from filbert.backend.native.reader_process import read_apart
from filbert.backend.native.responder import NativeResponder
from filbert.backend.native.tidier import Tidier
from filbert.backend.native.triton import Handle
from filbert.errors import FilbertError
from filbert.runtime.native_library import find_library

logger = logging.getLogger("filbert")

SWITCH_SECONDS = 100e-6
"""How long a request waits for the GIL before a model that is loading must let go. Python's default is 5 ms."""
PUBLISHING_SECONDS = 0.1


@dataclass
class _Loaded:
    name: str
    version: Version


@dataclass
class _Started:
    responder: NativeResponder
    report: Report | None
    entry: Path | None


class Host:
    def __init__(self, hooks: structs.Hooks) -> None:
        self._library = ctypes.CDLL(os.fspath(find_library()))
        self._models: dict[Handle, _Loaded] = {}
        self._instances: dict[Handle, _Started] = {}
        self._tidier, self._publisher = Tidier(), Publisher(PUBLISHING_SECONDS)
        self._hooks = hooks
        hooks.start_model, hooks.stop_model = self._hook(self._start_model), self._hook(self._stop_model)
        hooks.start_instance, hooks.stop_instance = self._hook(self._start_instance), self._hook(self._stop_instance)
        # Last, since the library takes this for the sign that all is ready.
        hooks.execute = ctypes.cast(self._library.filbert_execute, ctypes.c_void_p)

    def _hook(self, step: Callable[[Handle], None]) -> object:
        def run(handle: Handle) -> Handle | None:
            try:
                with self._tidier.afterwards():
                    step(handle)
            except FilbertError as error:
                return _load_error(triton.INVALID_ARGUMENT, str(error))
            except BaseException as error:  # ctypes would print it, and tell Triton nothing.
                logger.exception("an unforeseen error")
                return _load_error(triton.INTERNAL, f"{type(error).__name__}: {error}")
            return None

        return structs.Hook(run)

    def _start_model(self, model: Handle) -> None:
        log.speaker.set(name := triton.model_name(model))
        version = Version(
            triton.version_folder(model), os.getpid(), read_apart if triton.is_serving(model) else read_version
        )
        if triton.may_complete_config(model):
            triton.set_model_config(model, version.completed_config(triton.model_config(model)))
        version.check(triton.model_config(model))
        self._models[model] = _Loaded(name, version)

    def _stop_model(self, model: Handle) -> None:
        # Triton also stops what failed to start.
        self._models.pop(model, None)

    def _start_instance(self, handle: Handle) -> None:
        log.speaker.set(name := triton.instance_name(handle))
        model = triton.model_of(handle)
        config, loaded = triton.model_config(model), self._models[model]
        slot = Slot(name, *triton.kind_and_device(handle))
        instance = loaded.version.start_instance(config, slot)
        responder = NativeResponder(instance, name, config, self._library.filbert_fill_responses)
        triton.set_instance_state(handle, responder.state)
        report = None
        if (tally := responder.batcher.tally) is not None:
            labels = model_labels(loaded.name, triton.version_folder(model), os.getpid())
            self._publisher.add(report := Report(tally, instance.model, labels, triton.NativeSeries))
        self._instances[handle] = _Started(responder, report, loaded.version.sign_in(config, slot, is_worker=False))

    def _stop_instance(self, handle: Handle) -> None:
        if started := self._instances.pop(handle, None):
            roll_call.sign_out(started.entry)
            if started.report is not None:
                self._publisher.remove(started.report)


_hosts: list[Host] = []


def start(hooks_address: int) -> None:
    log.log_to_server(*(partial(triton.write_log, level) for level in (triton.INFO, triton.WARNING, triton.ERROR)))
    sys.setswitchinterval(SWITCH_SECONDS)
    _hosts.append(Host(structs.Hooks.from_address(hooks_address)))
    # A collection holds the GIL, and need not walk through all the modules each time.
    gc.freeze()


def _load_error(code: int, message: str) -> Handle:
    return triton.new_error(code, log.for_triton(" ".join(message.splitlines())))
