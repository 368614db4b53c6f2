"""Triton's response cache is refused wherever it could answer otherwise than the backend."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import filbert
from qa.support.models import ROWS, tensors, trained, write_model
from tests.backend.fake_triton import Served, TritonModelException

CACHE = "response_cache {enable: true}"


@pytest.mark.parametrize("text", ["", tensors([5], [1], 512)])
def test_it_is_allowed_where_the_inputs_bytes_settle_the_answer(tmp_path, text):
    served = Served(write_model(tmp_path, "regressor", text + CACHE, model_type="xgboost_json"))
    assert_allclose(np.ravel(served.infer(ROWS)), trained("regressor").predict(ROWS), atol=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('input {name: "records"}', "misspelt column"),
        ('output {name: "treeshap_output"}', "other outputs"),
        (tensors([-1], [1]), "wrong shape"),
        ("max_batch_size: 0", "wrong shape"),
        ('input {name: "base_margin"}', "wrong shape"),
        (tensors([5], [1], 1 << 28), "too large"),
    ],
)
def test_it_is_refused_for_its_config(tmp_path, text, message):
    with pytest.raises(TritonModelException, match=f"remove response_cache: .*{message}"):
        Served(write_model(tmp_path, "regressor", f"{text} {CACHE}"))


def test_it_is_refused_for_a_model_that_refuses_values(tmp_path):
    model = make_pipeline(StandardScaler(), RandomForestRegressor(2, max_depth=2)).fit(ROWS, ROWS[:, 0])
    config = filbert.add(model, tmp_path, name="m", sample=ROWS).with_name("config.pbtxt")
    config.write_text(config.read_text() + CACHE)
    with pytest.raises(TritonModelException, match="refused by this model for one of its values"):
        Served(config.parent)


def test_a_version_that_has_used_it_cannot_change_until_a_restart(tmp_path):
    for _ in range(2):
        Served(write_model(tmp_path, "binary", CACHE, is_classifier="true"))
    for kind, threshold in ("binary", 0.9), ("regressor", ""):
        parameters = {"is_classifier": "true"} | ({"threshold": threshold} if threshold else {})
        with pytest.raises(TritonModelException, match="still holds the old answers"):
            Served(write_model(tmp_path, kind, CACHE, **parameters))
    assert Served(write_model(tmp_path, "binary", is_classifier="true", threshold=0.6)).infer(ROWS).any()
