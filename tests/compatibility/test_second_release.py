"""A repository that the second release stored answers as it did then, in the library and in the backend."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import filbert
from filbert.repository.findings import Verdict, check_repository
from qa.support.releases import SECOND, as_tensor, check_same, names_in, put_right, recorded
from tests.backend.fake_triton import Request, Served

REPOSITORY = SECOND / "repository"
each_model = pytest.mark.parametrize("name", names_in(SECOND))


def check_answers(version, facts):
    forest = filbert.load(version, "numpy")
    frame = pd.DataFrame(facts["records"]).astype({"income": float})
    for method, expected in facts["library"].items():
        check_same(getattr(forest, method)(frame), expected)
        check_same(getattr(forest, method)(facts["records"]), put_right(expected, facts))


@each_model
def test_a_version_answers_as_it_did(name):
    facts = recorded(SECOND, name)
    check_answers(REPOSITORY / name / facts["version"], facts)


@each_model
def test_a_version_can_be_added_again_beside_itself(name, tmp_path):
    facts, folder = recorded(SECOND, name), shutil.copytree(REPOSITORY / name, tmp_path / name)
    check_answers(filbert.add(folder / facts["version"], tmp_path, name=name), facts)


@pytest.mark.parametrize("name", [name for name in names_in(SECOND) if recorded(SECOND, name)["version"] == "1"])
def test_the_backend_gives_the_same_tensors(name):
    facts, served = recorded(SECOND, name), Served(REPOSITORY / name)
    for exchange in facts["served"]:
        inputs = {key: as_tensor(tensor) for key, tensor in exchange["inputs"].items()}
        (response,) = served.execute(Request(inputs.pop("input__0", None), *exchange["outputs"], **inputs))
        assert response.error is None, response.error
        for key, expected in exchange["outputs"].items():
            check_same(response.outputs[key], put_right(expected, facts))


def test_the_repository_passes_its_check():
    verdicts = {finding.subject: finding.verdict for finding in check_repository(REPOSITORY)}
    assert verdicts == {f"{name}/{recorded(SECOND, name)['version']}": Verdict.OK for name in names_in(SECOND)}


def test_a_stored_guard_still_refuses():
    record = recorded(SECOND, "options")["records"][0] | {"state": "Ontario"}
    with pytest.raises(filbert.InputError, match="Ontario"):
        filbert.load(REPOSITORY / "options" / "1", "numpy").predict([record])
    (response,) = Served(REPOSITORY / "options").execute(
        Request(None, "output__0", records=np.array([[json.dumps(record).encode()]], object))
    )
    assert "Ontario" in response.error.message
