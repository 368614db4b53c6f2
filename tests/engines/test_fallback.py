"""`auto` moves on, with a warning, whatever stops an engine. A named engine raises."""

import sys

import numpy as np
import pytest

import filbert
from filbert import EngineError, Forest
from filbert.errors import EngineUnusableError
from filbert.model import Model
from qa.support.random_forests import probing_rows, random_ensemble

MODEL = Model.around(random_ensemble(0, n_trees=100))
ROWS = probing_rows(MODEL.ensemble, 600, np.float64)


@pytest.fixture(autouse=True)
def without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr("filbert.engines.gpu.cuda.has_card", lambda: False)


@pytest.fixture
def refuse_plan(monkeypatch):
    def refuse(*_):
        raise EngineUnusableError("the model is too large for this kernel")

    return lambda *names: [monkeypatch.setattr(f"filbert.engines.cpu.engine.bind_{name}", refuse) for name in names]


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
    ("kernels", "method", "n_rows"),
    [
        (("abreast", "walk"), "predict", 1),
        (("abreast", "walk"), "predict", 2),
        (("sliced",), "predict", 600),
        (("sliced",), "apply", 600),
        (("shap",), "shap_values", 3),
    ],
)
def test_a_kernel_that_cannot_take_the_model(refuse_plan, kernels, method, n_rows, caplog):
    refuse_plan(*kernels)
    rows = ROWS[:n_rows]
    with pytest.raises(EngineError, match="too large for this kernel"):
        getattr(Forest(MODEL, "cpu"), method)(rows)
    forest = Forest(MODEL)
    np.testing.assert_array_equal(getattr(forest, method)(rows), getattr(Forest(MODEL, "numpy"), method)(rows))
    assert forest.engine == "numpy"
    assert caplog.text.count("not the cpu engine") == 1


def test_warming_up_falls_back_too(refuse_plan):
    refuse_plan("sliced")
    forest = Forest(MODEL)
    forest.warm_up()
    assert forest.engine == "numpy"


@pytest.mark.parametrize("options", [("fast", None, None), ("cpu", 0, None), ("cpu", 1.5, None), ("gpu", None, -1)])
def test_bad_engine_options_are_refused(options):
    with pytest.raises(filbert.ConfigError, match="expected"):
        Forest(MODEL, *options)
