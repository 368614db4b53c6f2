"""Kernels compile once, in a child process. These tests use the smallest, which takes about a second."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import filbert
from filbert.engines.cpu import precompile
from filbert.engines.cpu.native import kernels, loading, objects
from filbert.engines.cpu.simd import target
from filbert.errors import EngineUnusableError
from filbert.model import Model
from filbert.process import cache
from filbert.process.preparing import PREPARING, prepared_property, standing_aside
from qa.support.random_forests import random_ensemble

ROOT = Path(__file__).parents[2]
SCRIPT = """
import logging, sys, numpy
from concurrent.futures import ThreadPoolExecutor
logging.basicConfig(level=logging.INFO)
from filbert.engines.cpu.native import kernels, loading
{}
with ThreadPoolExecutor(4) as pool:
    (kernel,) = set(pool.map(loading.load_kernel, [kernels.DIRECT] * 8))
assert kernel.run(numpy.zeros(8, "i8"), None, None, 1, None) == -1
assert "numba" not in sys.modules
"""


def start(folder, before="", **variables):
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(folder), **variables}
    command = [sys.executable, "-c", SCRIPT.format(before)]
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


def log_of(process):
    log = process.communicate()[1]
    assert process.returncode == 0, log
    return log


@pytest.fixture
def cold(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(loading, "_loader", loading._Loader())


def test_a_kernel_compiles_once_for_all_and_again_if_its_machine_code_is_damaged(tmp_path):
    assert "".join(map(log_of, [start(tmp_path) for _ in range(3)])).count("compiling") == 1
    (stored,) = tmp_path.rglob("direct_kernel-*")
    with stored.open("r+b") as file:
        file.seek(100)
        file.write(bytes(400))
    log = log_of(start(tmp_path))
    assert (log.count("compiling"), log.count("is damaged")) == (1, 1)


def test_with_nowhere_to_cache_a_kernel_compiles_once_a_process():
    log = log_of(start("/dev/null/cache"))
    assert (log.count("compiling"), log.count("NUMBA_CACHE_DIR")) == (1, 1)


def test_the_compiler_starts_from_a_host_that_embeds_python(tmp_path):
    host = "import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN); sys.executable = '/opt/tritonserver'"
    assert "compiling" in log_of(start(tmp_path, host, NUMBA_DISABLE_JIT="1", NUMBA_DUMP_LLVM="1"))


def test_a_full_cache_serves_any_processor_and_install_path_and_is_only_read(cold, tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "KERNELS", [kernels.DIRECT])
    precompile(every_instruction_set=True)
    for lock in tmp_path.rglob("*.lock"):
        lock.unlink()
    entries = {path: path.stat().st_mtime_ns for path in (tmp_path / "filbert").iterdir()}
    assert len(entries) == len(target.OWN_SETS)

    moved = tmp_path / "moved" / "filbert"
    shutil.copytree(Path(filbert.__file__).parent, moved, ignore=shutil.ignore_patterns("__pycache__"))
    elsewhere = {"PYTHONPATH": str(moved.parent), "before": f"assert loading.__file__.startswith({str(moved)!r})"}
    for features in ("", "+ssse3", "+avx2"):
        assert log_of(start(tmp_path, NUMBA_CPU_FEATURES=features, **elsewhere)) == ""
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "filbert").iterdir()} == entries

    with (moved / "engines/cpu/walk/layout.py").open("a") as source:
        source.write("GROUP = 16\n")
    assert "compiling" in log_of(start(tmp_path, **elsewhere))


def test_a_warm_forest_imports_no_numba():
    script = """
import sys, numpy, filbert, filbert.model, qa.support.random_forests as forests
forest = filbert.Forest(filbert.model.Model.around(forests.random_ensemble(0, n_trees=100)), "cpu")
forest.warm_up(shap=True)
forest.predict_class_index(numpy.zeros((600, forest.n_features), "f4"))
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_code_from_other_sources_than_the_plans_is_refused_once_and_for_all(cold, monkeypatch):
    monkeypatch.setattr(objects, "FINGERPRINT", "that of an earlier release")
    for _ in range(2):
        with pytest.raises(EngineUnusableError, match="has changed on disk"):
            loading.load_kernel(kernels.DIRECT)
        monkeypatch.setattr(objects, "_interpreter", None)


def test_a_killed_compiler_is_reported_and_the_next_load_tries_again(cold, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(objects, "_START_COMPILER", "import os; os.write(1, b'half a kernel'); os.kill(os.getpid(), 9)")
        with pytest.raises(EngineUnusableError, match="stopped early: status -9"):
            loading.load_kernel(kernels.DIRECT)
    assert loading.load_kernel(kernels.DIRECT).address


def test_a_process_that_is_killed_while_it_compiles_holds_nobody_up(cold):
    script = "from filbert.process import cache; cache.read_or_make('entry', lambda: input('holding the lock\\n'))"
    with subprocess.Popen([sys.executable, "-uc", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"holding the lock\n"
        with ThreadPoolExecutor(1) as pool:
            waiter = pool.submit(cache.read_or_make, "entry", lambda: b"code")
            with pytest.raises(TimeoutError):
                waiter.result(0.1)
            holder.send_signal(signal.SIGKILL)
            assert waiter.result(60) == b"code"


def test_other_forests_load_and_answer_while_one_waits_for_the_compiler(monkeypatch):
    waiting, compiled = threading.Event(), threading.Event()

    def slowly(kernel, isa):
        if kernel == kernels.LINEAR:
            waiting.set()
            compiled.wait()
        return objects.object_code(kernel, isa)

    def predict(**options):
        with PREPARING:
            return filbert.Forest(Model.around(random_ensemble(0, **options)), "cpu").predict(np.zeros((1, 6)))

    monkeypatch.setattr(loading, "_loader", loading._Loader())
    monkeypatch.setattr(loading, "object_code", slowly)
    with ThreadPoolExecutor(2) as pool:
        try:
            linear = pool.submit(predict, linear=True)
            assert waiting.wait(300)
            assert pool.submit(predict).result(300).shape == (1,)
        finally:
            compiled.set()
        assert linear.result().shape == (1,)


def test_threads_that_stand_aside_in_one_property_get_one_value():
    both = threading.Barrier(2, timeout=60)

    class Holder:
        @prepared_property
        def value(self):
            with standing_aside():
                both.wait()
            return object()

    with ThreadPoolExecutor(2) as pool:
        assert len(set(pool.map(getattr, [Holder()] * 2, ["value"] * 2))) == 1


@pytest.mark.parametrize("arguments", [(), (None,) * 6, (None, None, None, "one", None)])
def test_a_kernel_refuses_a_wrong_call(arguments):
    with pytest.raises(TypeError):
        loading.load_kernel(kernels.DIRECT).run(*arguments)


@pytest.mark.parametrize(
    "damage", [lambda stored: b"", lambda stored: stored[:-1], lambda stored: stored[:40] + b"?" + stored[41:]]
)
def test_a_damaged_entry_counts_as_absent(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    cache.write_entry("entry", b"some machine code")
    assert cache.read_entry("entry") == b"some machine code"
    (path,) = tmp_path.glob("*/*")
    path.with_name("other").write_bytes(path.read_bytes())
    path.write_bytes(damage(path.read_bytes()))
    assert [cache.read_entry(name) for name in ("entry", "other", "absent")] == [None] * 3
