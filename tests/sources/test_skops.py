"""skops files open with no option only where all that they name is known to run no code."""

import io
import json
import sys
import zipfile

import catboost
import imblearn.pipeline
import lightgbm
import numpy as np
import pytest
import skops.io
import xgboost
from imblearn.over_sampling import RandomOverSampler
from imblearn.under_sampling import RandomUnderSampler
from sklearn import calibration, compose, ensemble, feature_selection, model_selection, pipeline, preprocessing

import filbert
from tests.sources.test_archives import zipped
from tests.sources.test_folders import LABELS, ROWS, SAVED

FRAME = ROWS.assign(debt=ROWS.debt.astype(str).astype("category"))


def forest():
    return ensemble.RandomForestClassifier(2, random_state=0)


def with_steps():
    numbers = preprocessing.StandardScaler(), compose.make_column_selector(dtype_include="number")
    columns = compose.make_column_transformer(numbers, (preprocessing.OneHotEncoder(), ["debt"]))
    return pipeline.make_pipeline(columns, feature_selection.SelectKBest(k=3), forest())


@pytest.mark.parametrize(
    ("make", "rows"),
    [
        (lambda: xgboost.XGBClassifier(n_estimators=2, enable_categorical=True), FRAME),
        (lambda: lightgbm.LGBMClassifier(n_estimators=2, min_child_samples=2, verbose=-1), FRAME),
        (lambda: catboost.CatBoostClassifier(2, verbose=0, allow_writing_files=False), ROWS),
        (lambda: ensemble.HistGradientBoostingClassifier(max_iter=2, min_samples_leaf=2), FRAME),
        (lambda: ensemble.GradientBoostingClassifier(n_estimators=2), ROWS),
        (with_steps, FRAME),
        (lambda: imblearn.pipeline.make_pipeline(RandomOverSampler(), RandomUnderSampler(), forest()), ROWS),
        (lambda: calibration.CalibratedClassifierCV(forest(), cv=model_selection.StratifiedKFold(2)), ROWS),
        (lambda: model_selection.GridSearchCV(forest(), {"max_depth": [1, 2]}, scoring="roc_auc", cv=2), ROWS),
        (lambda: model_selection.TunedThresholdClassifierCV(forest(), cv=2), ROWS),
        (lambda: ensemble.VotingClassifier([("a", forest())], voting="soft"), ROWS),
    ],
)
def test_what_filbert_loads_is_trusted(make, rows, tmp_path):
    skops.io.dump(model := make().fit(rows, LABELS), tmp_path / "model", compression=zipfile.ZIP_DEFLATED)
    got = filbert.load(tmp_path / "model", "numpy").predict_proba(rows)
    np.testing.assert_allclose(got, model.predict_proba(rows), atol=1e-6)


def edited(tmp_path, attributes):
    """A stored LightGBM estimator with further attributes."""
    archive = zipfile.ZipFile(io.BytesIO((SAVED / "mlflow_lightgbm_skops" / "model.skops").read_bytes()))
    files = {name: archive.read(name) for name in archive.namelist()}
    schema = json.loads(files["schema.json"])
    state = schema["content"]
    state["content"] |= attributes
    state["key_types"]["content"] += state["key_types"]["content"][:1] * len(attributes)
    (tmp_path / "model").write_bytes(zipped(files | {"schema.json": json.dumps(schema), "a.npy": bytes(100_000)}))
    return tmp_path / "model"


def call(module, name, *arguments):
    items = [
        {"__module__": "builtins", "__class__": "str", "__loader__": "JsonNode", "content": json.dumps(argument)}
        for argument in arguments
    ]
    content = {"__module__": "builtins", "__class__": "tuple", "__loader__": "TupleNode", "content": items}
    return {"__module__": module, "__class__": name, "__loader__": "ConstructorFromReduceNode", "content": content}


def test_any_other_name_needs_the_option(tmp_path):
    path = edited(tmp_path, {"extra": call("os", "mkdir", str(tmp_path / "ran"))})
    with pytest.raises(filbert.UnsupportedModelError, match=r"names 'os\.mkdir', which could run code.*--pickle"):
        filbert.load(path)
    assert list(tmp_path.iterdir()) == [path]
    assert filbert.load(path, "numpy", pickle=True).n_trees == 2 and (tmp_path / "ran").is_dir()


def test_a_trusted_type_may_be_restored_but_not_called(tmp_path):
    with pytest.raises(filbert.UnsupportedModelError, match=r"names 'lightgbm\.basic\.Booster'"):
        filbert.load(edited(tmp_path, {"extra": call("lightgbm.basic", "Booster")}))


def test_an_array_that_is_named_many_times_counts_each_time(tmp_path):
    array = {"__module__": "numpy", "__class__": "ndarray", "__loader__": "NdArrayNode", "type": "numpy"}
    with pytest.raises(filbert.ModelError, match="unpacks to over"):
        filbert.load(edited(tmp_path, {f"copy{n}": array | {"file": "a.npy"} for n in range(9)}))


def test_skops_must_be_installed_and_recent(monkeypatch):
    monkeypatch.setattr(skops, "__version__", "0.11.0")
    with pytest.raises(filbert.ModelError, match=r"skops 0\.13 or later"):
        filbert.load(SAVED / "mlflow_lightgbm_skops")
    monkeypatch.setitem(sys.modules, "skops.io", None)
    with pytest.raises(filbert.ModelError, match=r"filbert\[skops\]"):
        filbert.load(SAVED / "mlflow_lightgbm_skops")
