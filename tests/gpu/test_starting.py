"""The engine proves itself and tunes itself on the card before it answers anyone."""

import gc
import logging
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from filbert import EngineError, Forest, InputError
from filbert.engines.gpu import cuda, launcher, tuner, walk_tables
from filbert.model import Model, Task
from filbert.model.links import Link
from filbert.process.first_use import PREPARING
from qa.support.random_forests import probing_rows, random_ensemble
from tests.gpu.fake import fake_cupy

with fake_cupy():
    from qa.gpu import transfers

MODEL = Model.around(
    random_ensemble(0, n_trees=40, link=Link.SIGMOID), task=Task.BINARY, classes=(np.array([7, 9], np.int8),)
)
ROWS = probing_rows(MODEL.ensemble, 200)
REFERENCE = Forest(MODEL, "numpy")


@pytest.fixture
def miscompile(cupy, monkeypatch):
    """As a compiler or a card might: one piece of the source does something else."""

    def miscompile(right, wrong, only_with=""):
        def module(code, options, real=cupy.RawModule):
            return real(code=code.replace(right, wrong) if only_with in code else code, options=options)

        monkeypatch.setattr(cupy, "RawModule", module)

    return miscompile


def launched(cupy, call):
    before = cupy.kernels.launches.copy()
    call()
    return cupy.kernels.launches - before


@pytest.mark.parametrize(
    ("right", "wrong", "method", "dtype"),
    [
        ("key + (test >> 31)", "key", "predict_value", np.float32),
        (
            "target[first + n * blockDim.x] = unit[n]",
            "target[first + n * blockDim.x] = {}",
            "predict_value",
            np.float32,
        ),
        ("1 / (1 + exponential(-x))", "1 / (1 + exponential(x))", "predict_proba", np.float32),
        ("return __double_as_longlong(cell)", "return __double_as_longlong(-cell)", "predict_value", np.float64),
        ("target, above)", "target, !above)", "predict", np.float32),
        ("+= credit", "-= credit", "shap_values", np.float32),
    ],
    ids=["split", "a kernel for large batches only", "link", "float64 rows", "classes", "shap"],
)
def test_a_card_that_answers_wrongly_is_never_believed(miscompile, right, wrong, method, dtype, caplog):
    miscompile(right, wrong)
    rows = ROWS.astype(np.float64) if dtype == np.float64 else ROWS
    with pytest.raises(EngineError, match=r"GPU 0 \(host shim.* failed its self-check"):
        getattr(Forest(MODEL, "gpu"), method)(rows)
    forest = Forest(MODEL)
    assert_allclose(getattr(forest, method)(rows), getattr(REFERENCE, method)(rows), atol=1e-5)
    assert forest.engine == "cpu" and "failed its self-check" in caplog.text


def test_a_kernel_that_first_fails_to_launch_after_the_start(cupy, monkeypatch, caplog):
    named, automatic = Forest(MODEL, "gpu"), Forest(MODEL)

    def refuse(*_):
        raise RuntimeError("CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES")

    monkeypatch.setattr(launcher.Launcher, "_launch", refuse)
    with pytest.raises(EngineError, match="OUT_OF_RESOURCES"):
        named.shap_values(ROWS)
    assert_allclose(automatic.shap_values(ROWS), REFERENCE.shap_values(ROWS), atol=1e-5)
    assert automatic.engine == "cpu" and "OUT_OF_RESOURCES" in caplog.text


def test_helpers_need_no_lock_that_a_tuning_thread_holds(cupy, monkeypatch):
    def leave_it_to_a_helper(work, _):
        helper = threading.Thread(target=work, daemon=True)
        helper.start()
        helper.join(60)
        assert not helper.is_alive()

    forest = Forest(MODEL, "gpu")
    monkeypatch.setattr(launcher, "share", leave_it_to_a_helper)
    monkeypatch.setattr(launcher, "SMALLEST_PIECE", 1024)
    with PREPARING:
        assert_allclose(forest.predict_value(ROWS), REFERENCE.predict_value(ROWS), atol=1e-5)


def test_cupy_that_cannot_compile_its_own_operators(cupy, monkeypatch, caplog):
    def refuse(*_):
        raise cupy.compiler.CompileException('cannot open source file "cuda_fp16.h"')

    monkeypatch.setattr(cupy.ndarray, "__getitem__", refuse)
    with pytest.raises(EngineError, match=r"its own operators.*cuda_fp16\.h"):
        Forest(MODEL, "gpu")
    assert Forest(MODEL).engine == "cpu" and "cuda_fp16.h" in caplog.text


@pytest.mark.parametrize("has_card", [False, True])
@pytest.mark.parametrize("lack", ["CuPy", "driver"])
def test_a_card_that_is_there_but_unusable_gets_a_warning(cupy, monkeypatch, caplog, has_card, lack):
    monkeypatch.setattr(cuda, "has_card", lambda: has_card)
    monkeypatch.setenv("FAKE_CUPY_DEVICES", "0")
    monkeypatch.setitem(sys.modules, "cupy", None if lack == "CuPy" else cupy)
    assert (Forest(MODEL).engine, "not the gpu engine" in caplog.text) == ("cpu", has_card)


def test_a_card_is_known_by_its_device_file_unless_hidden(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    (tmp_path / "nvidia3").touch()
    assert cuda.has_card(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not cuda.has_card(tmp_path)


def test_a_struct_that_python_lays_out_otherwise_does_not_compile(cupy, monkeypatch):
    def swapped(name, fields, real=walk_tables.struct_for):
        order = [{"n_trees": "width", "width": "n_trees"}.get(field, field) for field in fields]
        return real(name, {field: fields[field] for field in order})

    monkeypatch.setattr(walk_tables, "struct_for", swapped)
    with pytest.raises(EngineError, match=r"static assertion failed: Forest\.width"):
        Forest(MODEL, "gpu")


@pytest.fixture
def timed(cupy, monkeypatch, tmp_path):
    """Turns timing on, with a cache of its own and no time limit."""
    Forest(MODEL, "cpu").warm_up(np.float32, shap=True)
    monkeypatch.setenv("FILBERT_GPU_TUNE", "1")
    monkeypatch.setenv("FILBERT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(tuner, "TIMED_SIZES", (1, 64))
    monkeypatch.setattr(tuner, "TUNING_SECONDS", 1e9)
    monkeypatch.setattr(tuner, "CROSSOVER_SECONDS", 1e9)


def test_the_fastest_variant_for_each_size_is_used_and_remembered(cupy, timed, monkeypatch, caplog):
    def rigged(card, launch, question, rows, to_beat):
        return 1e-6 if launch.config.kernel == ("direct" if len(rows) == 1 else "classes") else 1e-5

    for time_launch in (rigged, None):
        monkeypatch.setattr(tuner, "time_launch", time_launch)
        with caplog.at_level(logging.INFO, "filbert"):
            forest = Forest(MODEL, "gpu")
        assert '"1": "direct' in caplog.text
        for rows, kernel in ((ROWS[:2], "direct"), (ROWS, "classes")):
            assert launched(cupy, lambda: forest.predict_value(rows)) == {kernel: 1}  # noqa: B023
            assert_allclose(forest.predict_value(rows), REFERENCE.predict_value(rows), atol=1e-6)


def test_tuning_uses_no_default_stream_and_leaves_only_the_tables(cupy, timed, monkeypatch):
    def held_by_a_forest():
        gc.collect()
        before, forest = cupy.memory.taken(), Forest(MODEL)
        forest.warm_up(np.float64, shap=True)
        held = cupy.memory.taken() - before
        assert (forest.predict(ROWS) == REFERENCE.predict(ROWS)).all() and forest.engine == "gpu"
        return held

    monkeypatch.setenv("FAKE_CUPY_NON_BLOCKING", "1")
    monkeypatch.setattr(tuner, "TUNING_SECONDS", 0.1)
    monkeypatch.setattr(tuner, "CROSSOVER_SECONDS", 0.1)
    Forest(MODEL, "cpu").warm_up(np.float64, shap=True)
    launcher.launchers_of(cuda.open_card(0)).shed()
    tuned = held_by_a_forest()
    monkeypatch.setenv("FILBERT_GPU_TUNE", "0")
    assert tuned == held_by_a_forest() < 1 << 19


def test_timing_stops_when_its_time_is_up(cupy, timed, monkeypatch):
    launches = []
    monkeypatch.setattr(tuner, "TUNING_SECONDS", 0)
    monkeypatch.setattr(tuner, "time_launch", lambda _, launch, *rest: launches.append(launch) or 1e-5)
    Forest(MODEL, "gpu")
    assert len(launches) == 1


def test_the_crossover_is_the_last_size_at_which_the_cpu_wins(monkeypatch):
    monkeypatch.setattr(tuner, "CROSSOVER_SECONDS", 1e9)
    monkeypatch.setattr(tuner, "best_seconds", lambda call, *_: call())
    on_cpu = {1: 1, 2: 2, 4: 4, 8: 11, 16: 5, 32: 9}
    assert 32 <= tuner.crossover(lambda rows: on_cpu.get(len(rows), 50), lambda _: 10, np.zeros(10_000)) < 64
    assert tuner.crossover(lambda _: 11, lambda _: 10, np.zeros(10_000)) == 0


@pytest.mark.parametrize("method", ["predict", "predict_proba", "apply", "predict_per_tree", "shap_values"])
def test_auto_leaves_small_host_batches_to_the_cpu(cupy, timed, monkeypatch, method):
    monkeypatch.setattr(tuner, "time_launch", lambda *_: 1e-5)
    monkeypatch.setattr(tuner, "crossover", lambda on_cpu, on_gpu, rows: len(on_cpu(rows[:3])) + len(on_gpu(rows[:2])))
    run = getattr(Forest(MODEL), method)
    run(ROWS)
    for rows, uses_card in ((ROWS[:5], False), (ROWS[:6], True), (cupy.asarray(ROWS[:1]), True)):
        assert bool(launched(cupy, lambda: run(rows))) == uses_card  # noqa: B023
        assert_allclose(cupy.asnumpy(run(rows)), getattr(REFERENCE, method)(ROWS[: len(rows)]), atol=1e-5)


def test_using_gpu_1_makes_no_context_on_gpu_0(cupy, monkeypatch):
    monkeypatch.setattr(cupy.cuda, "contexts", set())
    answers = []

    def use():
        forest = Forest(MODEL, "gpu", threads=2, device=1)
        answers.extend([forest.predict(np.tile(ROWS, (300, 1)))[:200], forest.shap_values(ROWS[:2])])

    thread = threading.Thread(target=use)
    thread.start(), thread.join()
    assert (answers[0] == REFERENCE.predict(ROWS)).all() and cupy.cuda.contexts == {1}


def test_labels_of_device_rows_take_one_launch_and_no_other_work(cupy, monkeypatch):
    forest, rows = Forest(MODEL, "gpu"), cupy.asarray(ROWS)
    forest.predict(rows)
    with monkeypatch.context() as patch:
        for name in ("get", "set", "__array_ufunc__", "__getitem__", "__setitem__"):
            patch.delattr(cupy.ndarray, name)
        assert launched(cupy, lambda: forest.predict(rows)).total() == 1
    np.testing.assert_array_equal(forest.predict(rows).get(), REFERENCE.predict(ROWS), strict=True)


@pytest.mark.parametrize(
    "check",
    [
        transfers.rows_of_every_dtype_are_read_as_on_the_host,
        transfers.widening_keeps_subnormals_and_missing_values,
        transfers.classes_of_millions_of_rows,
    ],
)
def test_reading_and_deciding_on_the_device(cupy, monkeypatch, check):
    monkeypatch.setattr("filbert.engines.gpu.launcher.MOST_FLAGS", 3000)
    check(scale=2)


def test_a_cuda_error_is_not_the_clients_fault(cupy, monkeypatch):
    class Foreign:
        __dlpack__ = None

        def __dlpack_device__(self):
            return 2, 0

    def fail(_):
        raise error

    forest = Forest(MODEL, "gpu")
    monkeypatch.setattr(cupy, "from_dlpack", fail)
    for error, kind in ((cupy.cuda.CUDARuntimeError("illegal address"), EngineError), (BufferError("odd"), InputError)):
        with pytest.raises(kind, match=str(error)):
            forest.predict(Foreign())


def test_host_rows_in_pieces_when_no_thread_can_start(cupy, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr("filbert.process.threads._helpers", sys.modules["filbert.process.threads"]._Helpers())
    monkeypatch.setattr("filbert.engines.gpu.launcher.SMALLEST_PIECE", 1000)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert_allclose(Forest(MODEL, "gpu", threads=4).predict_value(ROWS), REFERENCE.predict_value(ROWS), atol=1e-6)


IMPORTS_OF_THE_CPU_ENGINE = """
import sys
import numpy as np
import filbert
from filbert.process.first_use import PREPARING
from qa.support.random_forests import random_ensemble
from tests.gpu.fake import fake_cupy

held = []
sys.addaudithook(lambda event, args: event == "import" and ".cpu." in args[0] and held.append(PREPARING._is_owned()))
with fake_cupy():
    forest = filbert.Forest(filbert.model.Model.around(random_ensemble(0)), "gpu")
    forest.predict(np.zeros((1, forest.n_features)))
assert held and all(held), held
"""


def test_a_gpu_forest_imports_the_cpu_engine_only_under_the_lock_that_the_import_takes():
    subprocess.run([sys.executable, "-c", IMPORTS_OF_THE_CPU_ENGINE], cwd=Path(__file__).parents[2], check=True)
