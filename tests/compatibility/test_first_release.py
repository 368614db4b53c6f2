"""A repository that the first release stored opens whole, is served, and takes further versions."""

import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import filbert
from filbert.backend.files import find_model_file
from filbert.cli import main
from filbert.repository.findings import Verdict, check_repository
from filbert.serving.model_folders import read_config
from qa.support.releases import FIRST, names_in, recorded
from tests.backend.fake_triton import Served
from tests.compatibility.make_first_release import models

REPOSITORY = FIRST / "repository"
NAMES = names_in(FIRST)
each_model = pytest.mark.parametrize("name", NAMES)


def frame(facts):
    """Its categories are in another order than in training, so only the stored ones can give the right codes."""
    kinds = {column: pd.CategoricalDtype(values[::-1]) for column, values in facts["categories"].items()}
    return pd.DataFrame(facts["rows"]).astype(kinds)


def opened(version):
    return filbert.load(find_model_file({}, version), "numpy")


def check_close(got, expected, is_float32):
    assert_allclose(got, expected, rtol=1e-6 if is_float32 else 1e-12)


def check_whole(version, name):
    forest, facts = opened(version), recorded(FIRST, name)
    assert forest.n_trees == 3
    assert forest.feature_names == tuple(facts["rows"])
    assert (None if forest.classes is None else forest.classes.tolist()) == facts["classes"]
    for method, expected in facts["answers"].items():
        got = getattr(forest, method)(frame(facts))
        if np.array(expected).dtype.kind == "f":
            check_close(got, expected, is_float32=name == "xgboost")
        else:
            assert got.tolist() == expected


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def retrained():
    return models()


@each_model
def test_a_version_keeps_its_labels_names_and_answers(name):
    check_whole(REPOSITORY / name / "1", name)


@pytest.mark.parametrize("name", ["histogram", "lightgbm"])
def test_a_version_keeps_its_categories(name):
    categories = opened(REPOSITORY / name / "1").model.features.categories
    assert list(map(list, categories.values)) == list(recorded(FIRST, name)["categories"].values())


def test_the_repository_passes_its_check():
    verdicts = {finding.subject: finding.verdict for finding in check_repository(REPOSITORY)}
    assert verdicts == {f"{name}/1": Verdict.OK for name in NAMES}


@each_model
def test_a_config_is_read_and_served_as_it_was_written(name):
    facts, served = recorded(FIRST, name), Served(REPOSITORY / name)
    config, answers = facts["config"], facts["answers"]
    assert read_config(REPOSITORY / name) == config
    assert {field: served.config[field] for field in config} == config

    is_float32 = config["input"][0]["data_type"] == "TYPE_FP32"
    rows = pd.DataFrame(facts["rows"])
    for column, values in facts["categories"].items():
        rows[column] = rows[column].map(values.index)
    rows = np.ascontiguousarray(rows, np.float32 if is_float32 else np.float64)
    got = served.infer(rows)
    if name == "forest":
        assert_array_equal(np.array(facts["classes"])[got.ravel().astype(int)], answers["predict"])
    elif name == "isolation":
        check_close(-got.ravel(), answers["score_samples"], is_float32)
    else:
        check_close(got.squeeze(), answers.get("predict_proba", answers["predict"]), is_float32)
    if facts["classes"]:
        labels = [label.decode() for label in served.infer(rows, "label_output").ravel()]
        assert labels == list(map(str, answers["predict"]))


@each_model
def test_next_versions_go_beside_a_stored_one(name, retrained, tmp_path, caplog):
    folder = shutil.copytree(REPOSITORY / name, tmp_path / "repository" / name)
    estimator, rows, flags = retrained[name]
    pd.to_pickle(estimator, tmp_path / "estimator.pkl")
    for source in ([find_model_file({}, folder / "1")], [tmp_path / "estimator.pkl", "--pickle"]):
        assert main(["add", *map(str, source), str(folder.parent), "--name", name, *flags]) == 0
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == []
    assert contents(REPOSITORY / name).items() < contents(folder).items()
    check_whole(folder / "2", name)
    got, expected = opened(folder / "3").predict(rows), estimator.predict(rows)
    if name == "histogram":
        check_close(got, expected, is_float32=False)
    else:
        assert_array_equal(got, expected)
