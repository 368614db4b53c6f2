"""Where FIL answers a config differently: the ways to ask for FIL's answer, and the warning when nobody has."""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from qa.support.models import ROWS, tensors, trained, write_model
from tests.backend.fake_triton import Served, TritonModelException
from tests.cli.running import run_filbert

XGBOOST = {"model_type": "xgboost_json"}
FOREST = {"model_type": "treelite_checkpoint", "is_classifier": "true", "threshold": 0.8}
WARNING = "FIL would answer this config differently"


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {name: text for name, text in os.environ.items() if "FILBERT" not in name})


@pytest.fixture
def serve(tmp_path):
    return lambda kind, text=None, **parameters: Served(
        write_model(tmp_path / kind, kind, tensors([5], [1]) if text is None else text, **parameters)
    )


@pytest.mark.parametrize(
    ("environment", "parameters", "shape", "warns"),
    [
        ({}, {}, (4, 1), True),
        ({"FILBERT_LIKE_FIL": "1"}, {}, (4,), False),
        ({"FILBERT_LIKE_FIL": "0"}, {}, (4, 1), False),
        ({"FILBERT_SQUEEZE_OUTPUTS": "1"}, {}, (4,), False),
        ({"FILBERT_SQUEEZE_OUTPUTS": "1", "FILBERT_LIKE_FIL": "0"}, {}, (4,), False),
        ({}, {"like_fil": "true"}, (4,), False),
        ({"FILBERT_LIKE_FIL": "true"}, {"like_fil": "false"}, (4, 1), False),
    ],
)
def test_shapes(serve, environment, parameters, shape, warns):
    os.environ.update(environment)
    served = serve("regressor", **XGBOOST, **parameters)
    assert (served.infer(ROWS[:4]).shape, WARNING in served.log) == (shape, warns)
    assert not warns or ("[rows], not [rows, 1]" in served.log and "--like-fil" in served.log)


def test_a_model_with_two_columns_takes_the_larger_whatever_the_threshold(serve):
    second = trained("forest").predict_proba(ROWS)[:, 1]
    assert ((second > 0.5) != (second > 0.8)).any()
    assert_array_equal(serve("forest", like_fil="true", **FOREST).infer(ROWS), trained("forest").predict(ROWS))
    assert_array_equal(
        serve("binary", like_fil="true", **FOREST | XGBOOST).infer(ROWS),
        trained("binary").predict_proba(ROWS)[:, 1] > 0.8,
    )
    os.environ["FILBERT_SQUEEZE_OUTPUTS"] = "1"
    served = serve("forest", **FOREST)
    assert_array_equal(served.infer(ROWS), second > 0.8)
    assert "ignores threshold" in served.log and "shape" not in served.log


@pytest.mark.parametrize(
    ("output_class", "is_classifier", "fil_classifies", "filbert_classifies"),
    [
        ("True", "false", False, True),
        ("0", "true", True, False),
        ("false", "true", False, False),
        ("1", "true", True, True),
    ],
)
def test_output_class_counts_only_if_spelt_exactly(
    serve, output_class, is_classifier, fil_classifies, filbert_classifies
):
    parameters = {"output_class": output_class, "is_classifier": is_classifier, **XGBOOST}
    as_fil, as_filbert = serve("binary", like_fil="true", **parameters), serve("binary", **parameters)
    assert [np.isin(served.infer(ROWS), [0, 1]).all() for served in (as_fil, as_filbert)] == [
        fil_classifies,
        filbert_classifies,
    ]
    assert ("ignores output_class" in as_filbert.log) == (fil_classifies != filbert_classifies)


@pytest.mark.parametrize(
    ("kind", "text", "parameters"),
    [
        ("multiclass", tensors([5], [3]), XGBOOST),
        ("regressor", tensors([5], [1]), {}),
        ("regressor", tensors([5], [1], data_type="FP64"), XGBOOST),
    ],
)
def test_no_warning_where_fil_would_agree_or_not_load_the_config(serve, kind, text, parameters):
    assert WARNING not in serve(kind, text, **parameters).log


def test_a_variable_that_says_neither(serve):
    os.environ["FILBERT_LIKE_FIL"] = "perhaps"
    with pytest.raises(TritonModelException, match="FILBERT_LIKE_FIL is 'perhaps'"):
        serve("regressor")


@pytest.mark.parametrize("flags", [[], ["--like-fil"], ["--no-like-fil"]])
def test_inspect_warns_until_told(tmp_path, capfd, caplog, flags):
    write_model(tmp_path / "old", "regressor", tensors([5], [1]), **XGBOOST)
    outcome = run_filbert(capfd, caplog, "inspect", tmp_path, *flags)
    assert (outcome.status, f"old/1: {WARNING}" in outcome.warnings) == (0, not flags)
