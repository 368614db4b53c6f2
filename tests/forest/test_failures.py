"""Whatever fails inside a call, it raises or gives the whole answer, and the next call is right."""

import itertools
import os
import signal
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import filbert
from filbert.engines.cpu import bound_kernel, costs
from filbert.engines.cpu.native_programs import NativeProgram
from filbert.inputs import Rows, blocks
from filbert.process import threads
from filbert.process.first_use import PREPARING
from qa.support.cases import data, trained

ROWS = np.tile(data.DENSE, (4, 1))
SOURCE = str(Path(filbert.__file__).parent)
OF_CLASSIFIERS = ("predict", "predict_proba", "predict_value", "predict_margin", "predict_class_index", "apply")
CALLS = [
    *(("sk_forest_tied_votes", method) for method in OF_CLASSIFIERS),
    *(("xgb_binary", method) for method in ("predict_per_tree", "shap_values", "shap_interaction_values")),
    *(("sk_isolation_offset_on_a_score", method) for method in ("score_samples", "decision_function")),
    ("lgb_linear_multiclass", "predict"),
]


@pytest.fixture
def helpers(monkeypatch):
    """A pool of its own, which even tiny batches use."""
    monkeypatch.setattr(threads, "_helpers", threads._Helpers())
    monkeypatch.setattr(threads, "usable_cores", lambda: 3)
    monkeypatch.setattr(costs, "WORK_PER_THREAD", 1)


@pytest.fixture
def in_kernels(monkeypatch):
    """The threads that are running a kernel. Helpers linger there, so that a caller who does not wait is caught."""
    running, run, caller = set(), bound_kernel.BoundKernel.run, threading.get_ident()

    def watched(*arguments):
        if threading.get_ident() == caller:
            return run(*arguments)
        running.add(threading.get_ident())
        try:
            result = run(*arguments)
            time.sleep(0.001)
            return result
        finally:
            running.remove(threading.get_ident())

    monkeypatch.setattr(bound_kernel.BoundKernel, "run", watched)
    return running


@pytest.fixture(params=CALLS, ids="-".join)
def call(request, helpers, in_kernels, monkeypatch):
    """Makes the call, with fresh memory poisoned, and checks what comes back."""
    name, method = request.param
    expected = getattr(filbert.load(trained(name).source, "numpy"), method)(ROWS)
    forest = filbert.load(trained(name).source, "cpu", threads=3)
    forest.warm_up(np.float64, shap="shap" in method)
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 1400)
    empty = np.empty

    def poisoned(*arguments, **options):
        array = empty(*arguments, **options)
        array.fill(77)
        return array

    monkeypatch.setattr(np, "empty", poisoned)

    def call(fault):
        try:
            with fault:
                got = getattr(forest, method)(ROWS)
        finally:
            assert not in_kernels
        assert_allclose(got, expected, rtol=1e-11, atol=1e-11)

    return call


@contextmanager
def patched(owner, name, replacement):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, replacement)
        yield


def no_fault():
    return patched(np, "empty", np.empty)


@pytest.mark.parametrize("n_allowed", [0, 1])
def test_no_thread_can_start(call, n_allowed, caplog):
    allowed, start = iter(range(n_allowed)), threading.Thread.start

    def limited(thread):
        if next(allowed, None) is None:
            raise RuntimeError("can't start new thread")
        start(thread)

    for _ in range(3):
        call(patched(threading.Thread, "start", limited))
    assert caplog.text.count("no more can start") == 1
    call(no_fault())


def test_a_thread_that_cannot_start_is_tried_again_only_after_a_while(helpers, monkeypatch):
    tries, now = [], [100.0]

    def refuse(thread):
        tries.append(thread)
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    monkeypatch.setattr(threads, "time", SimpleNamespace(monotonic=lambda: now[0]))
    for expected in (1, 2):
        for _ in range(5):
            threads.share(lambda: None, 2)
        assert len(tries) == expected
        now[0] += threads.RETRY_SECONDS


@pytest.mark.parametrize("allocator", ["empty", "zeros"])
def test_each_allocation_in_turn_finds_no_memory(call, allocator):
    allocate, failed = getattr(np, allocator), []

    def failing_at(number):
        count = itertools.count()

        def allocation(*arguments, **options):
            if next(count) == number:
                failed.append(number)
                raise MemoryError
            return allocate(*arguments, **options)

        return patched(np, allocator, allocation)

    for number in itertools.count():
        try:
            call(failing_at(number))
        except MemoryError:
            call(no_fault())
        else:
            break
    assert failed == list(range(number)) != []


def test_an_interrupt_at_each_function_in_turn(call):
    @contextmanager
    def interrupting_at(number):
        count, before = itertools.count(), sys.gettrace()

        def trace(frame, *_):
            # A generator that is being closed cannot pass an exception on.
            is_plain = not frame.f_code.co_flags & 0x20
            if is_plain and frame.f_code.co_filename.startswith(SOURCE) and next(count) == number:
                raise KeyboardInterrupt

        sys.settrace(trace)
        try:
            yield
        finally:
            sys.settrace(before)

    for number in itertools.count():
        try:
            call(interrupting_at(number))
        except KeyboardInterrupt:
            continue
        break
    assert number > 10


def test_a_helpers_error_reaches_the_caller(helpers):
    caller, came = threading.get_ident(), threading.Event()

    def work():
        if threading.get_ident() != caller:
            came.set()
            raise MemoryError("no scratch")
        assert came.wait(60)

    with pytest.raises(MemoryError, match="no scratch"):
        threads.share(work, 2)


def test_a_caller_waits_for_its_helper_through_repeated_interrupts(helpers):
    caller, came, done = threading.get_ident(), threading.Event(), []

    def interrupt(*_):
        raise KeyboardInterrupt

    def work():
        if threading.get_ident() == caller:
            assert came.wait(60)
            return
        came.set()
        for _ in range(3):
            while sys._current_frames()[caller].f_code is not threads._Invitation.withdraw.__code__:
                time.sleep(0.001)
            signal.pthread_kill(caller, signal.SIGUSR1)
            time.sleep(0.02)
        done.append(True)

    before = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            threads.share(work, 2)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert done


def test_helpers_never_outnumber_the_cores(helpers):
    forest, before = filbert.load(trained("xgb_binary").source, "cpu", threads=50), set(threading.enumerate())
    callers = [threading.Thread(target=lambda: [forest.predict_value(ROWS) for _ in range(200)]) for _ in range(6)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, callers))
    assert 1 <= len(set(threading.enumerate()) - before) <= 3


@pytest.mark.parametrize("method", ["predict_value", "shap_values", "shap_interaction_values"])
def test_a_long_call_returns_to_python_between_blocks_and_changes_no_bit(method, monkeypatch):
    def run(rows):
        return getattr(filbert.load(trained("xgb_binary").source, "cpu", threads=1), method)(rows)

    whole, sizes, kernel, plan = run(ROWS), [], bound_kernel.BoundKernel.run, NativeProgram._run
    monkeypatch.setattr(costs, "WORK_BETWEEN_SIGNALS", 1)
    monkeypatch.setattr(bound_kernel.BoundKernel, "run", lambda *given: sizes.append(len(given[1])) or kernel(*given))
    monkeypatch.setattr(NativeProgram, "_run", lambda *given: sizes.append(len(given[3])) or plan(*given))
    np.testing.assert_array_equal(run(ROWS), whole)
    assert sum(sizes) == len(ROWS) and max(sizes) <= 512


def test_rows_that_shrink_while_they_are_read_are_refused(monkeypatch):
    blocks = iter([ROWS[:2], ROWS[2:4]])
    monkeypatch.setattr("filbert.execution.runner.read_rows", lambda _, model: Rows(5, blocks, model.features))
    with pytest.raises(filbert.InputError, match="5 rows at first, but only 4"):
        filbert.load(trained("xgb_binary").source, "numpy").predict(ROWS[:5])


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_fork_waits_for_another_threads_first_call():
    forest, began = filbert.load(trained("xgb_binary").source, "cpu"), threading.Event()
    expected = trained("xgb_binary").source.predict(ROWS)

    def prepare():
        with PREPARING:
            began.set()
            time.sleep(0.2)
            forest.warm_up(np.float64)

    threading.Thread(target=prepare).start()
    assert began.wait(60)
    if not (child := os.fork()):
        status = 1
        try:
            signal.alarm(120)
            status = int((forest.predict(ROWS.astype(np.float32)) != expected).any())
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
