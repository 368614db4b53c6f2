"""Files that only earlier releases could write, against the answers that those releases gave."""

import json
from pathlib import Path

import numpy as np
import pytest

import filbert
from filbert.readers import export_model, read_model

OLD_MODELS = Path(__file__).parents[1] / "data" / "old_models"
NAMES = sorted(folder.name for folder in OLD_MODELS.iterdir())


def old_model(name):
    case = json.loads((OLD_MODELS / name / "case.json").read_text())
    return OLD_MODELS / name / case["model"], case


@pytest.mark.parametrize("engine", ["numpy", "cpu"])
@pytest.mark.parametrize("name", NAMES)
def test_answers(name, engine):
    path, case = old_model(name)
    forest, stored = filbert.load(path, engine), np.load(path.with_name("data.npz"))
    methods = {
        "value": forest.predict_proba if case["task"] == "classification" else forest.predict_value,
        "margin": forest.predict_margin,
        "leaf": forest.apply,
        "shap": forest.shap_values,
    }
    for key in set(stored) - {"X", "label", "as_booster"}:
        got = methods[key](stored["X"])
        np.testing.assert_allclose(got, stored[key].reshape(got.shape), rtol=2e-5, atol=2e-5, err_msg=key)


def test_format_is_told_by_content_not_by_name():
    assert read_model(old_model("xgb21_ubj_named_model")[0], model_type="xgboost").model_type == "xgboost_ubj"
    assert read_model(old_model("xgb21_legacy_binary")[0], model_type="xgboost_json").model_type == "xgboost"


def test_rounds_are_found_where_parallel_trees_are_not_stated():
    model = read_model(old_model("xgb10_dart_forest")[0], iteration_limit=1)
    assert model.ensemble.trees.output.tolist() == [0, 0, 1, 1, 2, 2]


def test_legacy_gblinear_is_refused_by_name(tmp_path):
    data = old_model("xgb17_legacy_binary")[0].read_bytes()
    (tmp_path / "linear").write_bytes(data.replace(b"\6\0\0\0\0\0\0\0gbtree", b"\10\0\0\0\0\0\0\0gblinear", 1))
    with pytest.raises(filbert.UnsupportedModelError, match="gblinear"):
        read_model(tmp_path / "linear")


def test_labels_stored_by_xgboost_1():
    path, _ = old_model("xgb13_labels")
    stored, forest = np.load(path.with_name("data.npz")), filbert.load(path, "numpy")
    np.testing.assert_array_equal(forest.predict(stored["X"]), stored["label"])
    assert set(stored["label"]) == {"high", "low", "middle"}


@pytest.mark.parametrize("name", [name for name in NAMES if "estimator" in name])
def test_an_old_estimators_file_can_be_read_and_stored_as_its_booster(name, tmp_path):
    path, _ = old_model(name)
    stored = np.load(path.with_name("data.npz"))
    assert not np.allclose(stored["value"], stored["as_booster"], atol=0.01)
    exported = export_model(path, tmp_path, iteration_limit="all", missing_value=np.nan).path
    for model in read_model(path, as_booster=True), read_model(exported):
        got = filbert.Forest(model, "numpy").predict_value(stored["X"])
        np.testing.assert_allclose(got.ravel(), stored["as_booster"], atol=2e-5)


def test_an_early_lightgbm_2_file_is_refused_wherever_its_trees_are_cut(tmp_path):
    text = old_model("lgb21_no_end_of_trees")[0].read_bytes()
    for end in range(text.index(b"Tree=0"), text.rindex(b"shrinkage")):
        (tmp_path / "model.txt").write_bytes(text[:end])
        with pytest.raises(filbert.ModelError, match="cut short"):
            read_model(tmp_path / "model.txt")
