"""The repositories that earlier releases stored, through the real server, with the answers and shapes of their day."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from qa.L0_e2e.client import PROTOCOLS, connect
from qa.L0_e2e.server import Server
from qa.support.releases import FIRST, SECOND, as_tensor, check_same, names_in, put_right, recorded

pytestmark = pytest.mark.parametrize("protocol", PROTOCOLS)

N_TREES = 3


@pytest.fixture(scope="module")
def first():
    with Server(FIRST / "repository") as server:
        yield server


@pytest.fixture(scope="module")
def second():
    with Server(SECOND / "repository") as server:
        yield server


@pytest.mark.parametrize("name", names_in(FIRST))
def test_a_model_of_the_first_release(first, name, protocol):
    assert first.is_ready(name), first.log
    facts = recorded(FIRST, name)
    config, answers, rows = facts["config"], facts["answers"], pd.DataFrame(facts["rows"])
    for column, values in facts["categories"].items():
        rows[column] = rows[column].map(values.index)
    dtype = np.float32 if config["input"][0]["data_type"] == "TYPE_FP32" else np.float64
    with connect(first, protocol) as client:
        outputs = client.infer(name, np.ascontiguousarray(rows, dtype))

    declared = {
        tensor["name"]: (len(rows), *(N_TREES if int(dim) < 0 else int(dim) for dim in tensor["dims"]))
        for tensor in config["output"]
    }
    assert {key: cells.shape for key, cells in outputs.items()} == declared
    if name == "forest":
        expected = [facts["classes"].index(label) for label in answers["predict"]]
    elif name == "isolation":
        expected = np.negative(answers["score_samples"])
    else:
        expected = answers.get("predict_proba", answers["predict"])
    assert_allclose(outputs["output__0"].squeeze(), expected, rtol=1e-6 if dtype is np.float32 else 1e-12)
    if facts["classes"]:
        assert [label.decode() for label in outputs["label_output"].ravel()] == list(map(str, answers["predict"]))


@pytest.mark.parametrize("name", names_in(SECOND))
def test_a_model_of_the_second_release(second, name, protocol):
    facts = recorded(SECOND, name)
    assert second.is_ready(name), second.log
    for exchange in facts["served"]:
        inputs = {key: as_tensor(tensor) for key, tensor in exchange["inputs"].items()}
        key = next(iter(inputs))
        with connect(second, protocol) as client:
            outputs = client.infer(name, inputs.pop(key), version=facts["version"], name=key, **inputs)
        assert outputs.keys() == exchange["outputs"].keys()
        for key, expected in exchange["outputs"].items():
            check_same(outputs[key], put_right(expected, facts))
