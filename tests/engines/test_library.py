"""The library is built from the sources at hand, no more often than it must be, and never answers for any others."""

import ast
import os
import shutil
import subprocess
import sys
import sysconfig
from enum import IntEnum
from pathlib import Path

import numpy as np
import pytest

from filbert import EngineError
from filbert.engines.cpu import codes
from filbert.engines.cpu.native import builder, kernels, library, sources
from qa.L0_e2e import sanitizing

ROOT = Path(__file__).parents[2]
ANSWER = """
import sys, numpy, filbert, filbert.model, qa.support.random_forests as forests
{}
forest = filbert.Forest(filbert.model.Model.around(forests.random_ensemble(0, n_trees=100)), {!r})
forest.warm_up(shap=True)
forest.predict(numpy.zeros((600, forest.n_features), "f4"))
print(forest.engine)
"""
WITHOUT_TOOLS = "sys.modules.update(numba=None, llvmlite=None, cupy=None)"
TESTS_OF_THE_C = [f"tests/engines/test_{name}.py" for name in ("runtime", "shortcuts", "operations")]
TESTS_OF_THE_HOST = [f"tests/backend/test_{name}.py" for name in ("without_python", "record_fuzz")]
TESTS_OF_TEXTS = ["tests/tracing/test_texts.py"]


@pytest.fixture
def copy(tmp_path):
    """Of the package and its library, as a wheel installs them."""
    library.runtime()
    return shutil.copytree(sources.PACKAGE, tmp_path / "src" / "filbert")


@pytest.fixture
def checkout(copy, tmp_path, monkeypatch):
    """The copy, now with a cache of its own that has every kernel."""
    (tmp_path / "hatch_build.py").touch()
    (cache := tmp_path / ".kernel_cache").mkdir()
    (shared := Path(os.environ.get(builder.CACHE_VARIABLE, builder.CHECKOUT_CACHE))).mkdir(exist_ok=True)
    for name in builder.CACHE_VARIABLE, builder.SETS_VARIABLE:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CFLAGS", "-O0")
    for kernel in kernels.KERNELS:
        shutil.copy(builder.object_file(kernel, *builder.sets_to_build(), shared), cache)
    return copy


def answer(package, engine="cpu", before=""):
    command = [sys.executable, "-c", ANSWER.format(before, engine)]
    environment = {**os.environ, "PYTHONPATH": str(package.parent)}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    return done.stdout.strip(), done.stderr


def append(path, line):
    path.write_text(f"{path.read_text()}{line}\n")


def test_an_install_answers_without_the_compiler_and_writes_nothing(copy):
    before = {path for path in copy.rglob("*") if "__pycache__" not in path.parts}
    assert answer(copy, before=WITHOUT_TOOLS) == ("cpu", "")
    assert {path for path in copy.rglob("*") if "__pycache__" not in path.parts} == before


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("engines/cpu/walk/layout.py", "GROUP = 16"),
        ("engines/cpu/codes.py", "PAIR = 7"),
        ("runtime/arrays.h", "// A change"),
    ],
)
def test_a_stale_library_never_answers(copy, path, line):
    append(copy / path, line)
    engine, log = answer(copy, "auto")
    assert engine == "numpy" and "was built from other sources; install filbert again" in log


@pytest.mark.skipif(np.__version__.startswith("1."), reason="a checkout builds only under NumPy 2")
def test_a_checkout_compiles_only_the_kernels_that_changed(checkout, tmp_path):
    for path in "engines/cpu/walk/plan.py", "engines/cpu/engine.py", "engines/cpu/codes.py", "engines/protocol.py":
        append(checkout / path, "# A change")
    assert answer(checkout) == ("cpu", "")

    before = set(tmp_path.glob(".kernel_cache/*.o"))
    append(checkout / "engines/cpu/counters/city_hash.py", "# A change")
    engine, log = answer(checkout)
    assert engine == "cpu" and "is being built now" in log
    (compiled,) = set(tmp_path.glob(".kernel_cache/*.o")) - before
    assert "hashes_kernel" in compiled.name
    assert answer(checkout) == ("cpu", "")

    append(checkout / "runtime/lists.c", "static int unused;")
    engine, log = answer(checkout)
    assert not engine and "cannot be built" in log and "unused" in log


def test_a_platform_without_the_library_is_told_that_numpy_answers(copy):
    (copy / sources.LIBRARY.relative_to(sources.PACKAGE)).unlink()
    engine, log = answer(copy, "auto", "import platform; platform.machine = lambda: 's390x'")
    assert engine == "numpy" and "no compiled kernels for linux on s390x" in log


@pytest.mark.parametrize("kernel", kernels.KERNELS)
def test_a_kernel_is_keyed_on_all_that_it_imports(kernel):
    """Of filbert, it may use only the files in its key, the codes and the target."""
    allowed = {
        f"filbert.{'.'.join(path.relative_to(sources.PACKAGE).with_suffix('').parts)}"
        for path in sources.files_of([kernel])
    }
    allowed |= {"filbert.engines.cpu.codes", "filbert.engines.cpu.simd.target"}
    for path in sources.files_of([kernel]):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                assert not [name.name for name in node.names if name.name.startswith("filbert")], path
            elif isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("filbert")):
                assert node.module in allowed or {f"{node.module}.{name.name}" for name in node.names} <= allowed, path
    assert not [name for name in allowed if name.endswith(".plan")]


def test_the_numbers_of_an_enumeration_are_part_of_the_key(monkeypatch):
    before = sources.library_digest(), sources.kernel_digest(kernels.LINEAR)
    monkeypatch.setattr(codes, "Link", IntEnum("Link", {link.name: link + 1 for link in codes.Link}))
    assert not {sources.library_digest(), sources.kernel_digest(kernels.LINEAR)} & set(before)


def test_a_kernel_that_does_not_compile_is_reported_and_not_kept(tmp_path):
    with pytest.raises(EngineError, match=r"(?s)does not compile.*absent_kernel"):
        builder.object_file("counters.city_hash.absent_kernel", library.running_set().name, tmp_path)
    assert not list(tmp_path.glob("*.o"))


def test_the_runtime_builds_and_answers_without_pythons_headers(copy, monkeypatch):
    """On a failure, declare what is missing in `runtime/stable_abi/Python.h`."""
    stand_in, real = sources.RUNTIME / "stable_abi", sysconfig.get_path("include")
    both = f'#define Py_LIMITED_API 0x030B0000\n#include "{real}/Python.h"\n#include "{stand_in}/Python.h"\n'
    subprocess.run(["cc", "-fsyntax-only", "-Werror", f"-I{real}", "-xc", "-"], input=both, text=True, check=True)

    monkeypatch.setattr(sysconfig, "get_path", lambda _: "/absent")
    assert builder.python_headers() == stand_in
    built = copy / sources.LIBRARY.relative_to(sources.PACKAGE)
    builder.build_runtime(["cc"], built, builder.CHECKOUT_CACHE, ["-Werror", "-O0"])
    run_tests_of_the_c({"PYTHONPATH": str(copy.parent)})


def test_the_runtime_and_the_host_are_clean_under_the_sanitizers(tmp_path):
    run_tests_of_the_c(
        sanitizing.prepare(tmp_path) | {"FILBERT_FUZZ_BATCHES": "25"}, *TESTS_OF_THE_HOST, *TESTS_OF_TEXTS
    )


def run_tests_of_the_c(variables, *others):
    command = [sys.executable, "-m", "pytest", "-q", "-s", "-p", "no:cacheprovider", *TESTS_OF_THE_C, *others]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
