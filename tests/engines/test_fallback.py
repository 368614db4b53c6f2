"""`auto` moves on, with a warning, whatever stops an engine. A named engine raises."""

import sys

import numpy as np
import pytest

import filbert
from filbert import EngineError, Forest
from filbert.engines.cpu.costs import Costs
from filbert.engines.cpu.native import loading, objects
from filbert.model import Model
from qa.support.random_forests import probing_rows, random_ensemble

MODEL = Model.around(random_ensemble(0, n_trees=100))
ROWS = probing_rows(MODEL.ensemble, 600, np.float64)


@pytest.fixture(autouse=True)
def without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr("filbert.engines.gpu.cuda.has_card", lambda: False)


@pytest.fixture
def break_kernel(monkeypatch):
    def break_kernel(name):
        def compile_or_fail(kernel, isa):
            if kernel.endswith(name):
                raise objects.CompileError(f"{kernel} does not compile: LLVM cannot select an instruction")
            return objects.object_code(kernel, isa)

        monkeypatch.setattr(loading, "_loader", loading._Loader())
        monkeypatch.setattr(loading, "object_code", compile_or_fail)

    return break_kernel


def test_a_machine_without_a_card_gets_no_warning(caplog):
    assert (Forest(MODEL).engine, caplog.text) == ("cpu", "")


def test_engines_that_cannot_be_imported(monkeypatch, caplog):
    for name in ("gpu", "cpu"):
        monkeypatch.setitem(sys.modules, f"filbert.engines.{name}", None)
        with pytest.raises(EngineError, match=f"the {name} engine cannot start"):
            Forest(MODEL, name)
    assert Forest(MODEL).engine == "numpy"
    assert "using the numpy engine, not the cpu engine" in caplog.text


def test_cupy_that_fails_as_it_is_imported(monkeypatch, tmp_path, caplog):
    (tmp_path / "cupy.py").write_text("raise PermissionError(13, 'Permission denied', '/.cupy')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy")
    assert Forest(MODEL).engine == "cpu"
    assert "/.cupy" in caplog.text


@pytest.mark.parametrize(
    ("kernel", "method"),
    [
        ("abreast_kernel" if Costs(MODEL.ensemble, 1).goes_abreast else "walk_kernel", "predict"),
        ("lone_row_kernel", "predict"),
        ("sliced_kernel", "predict"),
        ("sliced_kernel", "apply"),
        ("float64_kernel", "shap_values"),
    ],
)
def test_a_kernel_that_does_not_compile(break_kernel, kernel, method, caplog):
    break_kernel(kernel)
    rows = ROWS[: {"lone_row_kernel": 1, "float64_kernel": 3}.get(kernel)]
    with pytest.raises(EngineError, match=f"{kernel} does not compile.*LLVM"):
        getattr(Forest(MODEL, "cpu"), method)(rows)
    forest = Forest(MODEL)
    np.testing.assert_array_equal(getattr(forest, method)(rows), getattr(Forest(MODEL, "numpy"), method)(rows))
    assert forest.engine == "numpy"
    assert caplog.text.count("not the cpu engine") == 1


def test_warming_up_falls_back_too(break_kernel):
    break_kernel("sliced_kernel")
    forest = Forest(MODEL)
    forest.warm_up()
    assert forest.engine == "numpy"


@pytest.mark.parametrize("options", [("fast", None, None), ("cpu", 0, None), ("cpu", 1.5, None), ("gpu", None, -1)])
def test_bad_engine_options_are_refused(options):
    with pytest.raises(filbert.ConfigError, match="expected"):
        Forest(MODEL, *options)
