"""Standard files, and the sidecar that keeps what they cannot."""

import json
import shutil
from pathlib import Path

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.tree import DecisionTreeClassifier

import filbert
from filbert.readers import export_model, read_model
from filbert.readers.formats import MODEL_FILES
from filbert.readers.sidecar import path_beside
from qa.support.cases import check_answers, data, trained

VERSION_1 = Path(__file__).parents[1] / "data" / "sidecar_v1"


@pytest.mark.parametrize(
    ("name", "model_type", "has_sidecar"),
    [
        ("xgb_binary", "xgboost_ubj", False),
        ("xgb_missing_zero", "xgboost_ubj", True),
        ("lgb_regression", "lightgbm", False),
        ("lgb_multiclass", "lightgbm", True),
        ("cat_multiclass", "catboost_json", False),
        ("sk_forest_words", "treelite_checkpoint", True),
    ],
)
def test_files_take_fils_names_with_a_sidecar_only_where_needed(name, model_type, has_sidecar, tmp_path):
    exported = export_model(trained(name).source, tmp_path / "1")
    assert (exported.model_type, exported.path) == (model_type, tmp_path / "1" / MODEL_FILES[model_type])
    assert set(exported.path.parent.iterdir()) == {exported.path, *[path_beside(exported.path)] * has_sidecar}


def test_the_training_libraries_open_their_exports(tmp_path):
    booster = xgb.Booster(model_file=export_model(trained("xgb_dart").source, tmp_path).path)
    assert_array_equal(booster.inplace_predict(data.GAPPY), trained("xgb_dart").source.predict(data.GAPPY))
    booster = lgb.Booster(model_file=export_model(trained("lgb_linear").source, tmp_path).path)
    assert_allclose(booster.predict(data.GAPPY), trained("lgb_linear").source.predict(data.GAPPY))


def test_a_file_is_copied_with_its_sidecar_and_options(tmp_path):
    first = export_model(trained("lgb_multiclass").source, tmp_path / "1")
    second = export_model(first.path, tmp_path / "2", iteration_limit=2, missing_value=-9)
    assert second.path.read_bytes() == first.path.read_bytes()
    expected = trained("lgb_multiclass").source.predict(data.GAPPY, num_iteration=2)
    assert_array_equal(filbert.load(second.path, "numpy").predict(np.nan_to_num(data.GAPPY, nan=-9)), expected)
    check_answers(
        filbert.load(second.path, "numpy", iteration_limit=4, missing_value=np.nan), trained("lgb_multiclass")
    )


def test_nothing_is_written_for_a_model_that_does_not_load_or_over_another(tmp_path):
    with pytest.raises(filbert.ConfigError):
        export_model(trained("xgb_binary").source, tmp_path, iteration_limit=99)
    assert not list(tmp_path.iterdir())
    export_model(trained("xgb_binary").source, tmp_path)
    with pytest.raises(filbert.ModelError, match="already exists"):
        export_model(trained("xgb_softprob").source, tmp_path)


def test_labels_that_json_cannot_hold_load_but_are_not_exported(tmp_path):
    days = data.CLASS.astype("datetime64[D]")
    model = DecisionTreeClassifier(max_depth=2).fit(data.DENSE, days)
    assert_array_equal(filbert.load(model, "numpy").predict(data.DENSE), model.predict(data.DENSE))
    with pytest.raises(filbert.UnsupportedModelError, match="class labels of type datetime64"):
        export_model(model, tmp_path)


def test_a_sidecar_is_never_applied_to_another_model(tmp_path):
    path = export_model(trained("lgb_multiclass").source, tmp_path).path
    trained("lgb_one_vs_all").source.booster_.save_model(path)
    with pytest.raises(filbert.ModelError, match=r"model\.txt\.filbert\.json was written for a different file"):
        read_model(path)


def test_a_checkpoint_of_category_codes_needs_its_sidecar(tmp_path):
    path = export_model(trained("sk_histogram_odd_categories").source, tmp_path).path
    path_beside(path).unlink()
    with pytest.raises(filbert.ModelError, match="kept in a sidecar"):
        read_model(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"filbert_sidecar": 4, "a_later_field": 1}, "format version 4.*upgrade filbert"),
        ({"a_later_field": 1}, "sidecar .* is damaged"),
        ({"missing_value": "zero"}, "sidecar .* is damaged"),
        ({"classes": [{"dtype": "<i8", "values": [1, 2]}]}, "labels do not fit"),
        ({"feature_names": ["one"]}, "1 feature names for 6 features"),
    ],
)
def test_unusable_sidecars(changes, message, tmp_path):
    path = export_model(trained("lgb_multiclass").source, tmp_path).path
    # Version 1 has no checksum to refuse the changes first.
    first = {"filbert_sidecar": 1, "model_sha256": json.loads(path_beside(path).read_text())["model_sha256"]}
    path_beside(path).write_text(json.dumps(first | changes))
    with pytest.raises(filbert.ModelError, match=message):
        read_model(path)


def test_a_sidecar_cut_anywhere_is_refused(tmp_path):
    folder = Path(shutil.copytree(VERSION_1 / "histogram", tmp_path / "1"))
    text = path_beside(folder / "checkpoint.tl").read_bytes().rstrip()
    for length in range(0, len(text), 7):
        path_beside(folder / "checkpoint.tl").write_bytes(text[:length])
        with pytest.raises(filbert.ModelError, match=r"sidecar .* is damaged"):
            read_model(folder / "checkpoint.tl")


@pytest.mark.parametrize("name", ["histogram", "isolation", "lightgbm", "catboost"])
def test_version_1_exports_keep_their_answers(name):
    """These files stand for those in users' repositories: never write them again."""
    stored = json.loads((VERSION_1 / name / "answers.json").read_text())
    forest, frame = filbert.load(VERSION_1 / name / stored.pop("model"), "numpy"), pd.DataFrame(stored.pop("rows"))
    assert forest.predict(frame).tolist() == pytest.approx(stored.pop("predict"), abs=1e-12)
    for method, expected in stored.items():
        assert_allclose(getattr(forest, method)(frame), expected, atol=1e-12)
