"""A large model is read in a process of its own, with the same result and errors."""

import io
import sys
from pathlib import Path

import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose

from filbert import ConfigError, Forest, ModelError
from filbert.backend.native import handover, reader_process
from qa.support.models import ROWS, handed_over, save, trained


@pytest.fixture(autouse=True)
def every_model_is_large(monkeypatch):
    monkeypatch.setattr(reader_process, "LARGE_BYTES", 0)


def test_the_model_comes_back(tmp_path):
    stopped = xgboost.XGBRegressor(n_estimators=50, early_stopping_rounds=3)
    stopped.fit(ROWS[:100], ROWS[100:200, 0], eval_set=[(ROWS[100:], ROWS[100:, 1])], verbose=False)
    save(stopped, folder := tmp_path / "modèle", "é.json")
    model = reader_process.read_apart({"default_model_filename": "é.json"}, folder)
    assert_allclose(Forest(model, "numpy").predict(ROWS), stopped.get_booster().inplace_predict(ROWS), atol=1e-6)


def test_a_refusal_keeps_its_kind_and_words(tmp_path):
    save(trained("regressor"), tmp_path)
    with pytest.raises(ConfigError, match="asks for 9999 rounds"):
        reader_process.read_apart({"parameters": {"iteration_limit": {"string_value": "9999"}}}, tmp_path)


def test_a_reader_that_is_killed_fails_its_model(tmp_path, monkeypatch):
    save(trained("regressor"), tmp_path)
    (program := tmp_path / ".python").write_text("#!/bin/sh\nkill -9 $$\n")
    program.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(program))
    with pytest.raises(ModelError, match=r"xgboost\.json: its reader ended with status -9\.$"):
        reader_process.read_apart({}, tmp_path)


def test_values_keep_their_types():
    plain = ((1, 1.0, True, "1", None, 2**70, float("inf"), "\udc80"), [np.float32(0.1)], {(1, 2): np.dtype("f4")})
    assert repr(handed_over(plain)) == repr(plain)
    arrays = [np.array([["a", 1], [None, (2, 3)]], object), np.array(["é"]), np.zeros((0, 3), bool)]
    assert repr(handed_over(arrays)) == repr(arrays)


def test_nothing_else_can_be_handed_over():
    with pytest.raises(TypeError, match="cannot hold a PosixPath"):
        handover.write(Path(), io.BytesIO())
