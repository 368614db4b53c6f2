"""A stored pipeline: a model file that knows it is only a part, and a sidecar that is checked as it is read."""

import hashlib
import json
import subprocess
import sys
from functools import cache

import catboost
import lightgbm
import numpy as np
import pytest
import treelite
import xgboost
from sklearn import preprocessing
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import filbert
from filbert.readers import export_model
from filbert.readers.sidecar import path_beside
from tests.pipelines.training import GAPPY, QUIET_CATBOOST, QUIET_LIGHTGBM, SMALL_XGBOOST, loans, quietly

FRAME, SCORE = loans(np.random.default_rng(3))


@cache
def of_every_operation():
    numbers = make_pipeline(SimpleImputer(add_indicator=True), preprocessing.PowerTransformer())
    steps = make_column_transformer(
        (numbers, GAPPY[:1]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["state", "debts"]),
        (preprocessing.KBinsDiscretizer(3), ["debts"]),
        sparse_threshold=1,
    )
    with quietly():
        return make_pipeline(steps, xgboost.XGBRegressor(**SMALL_XGBOOST)).fit(FRAME, SCORE)


def test_it_answers_with_no_training_library(tmp_path):
    path, records = export_model(of_every_operation(), tmp_path).path, FRAME[:5].to_dict("records")
    program = (
        "import json, sys\n"
        "sys.modules.update(dict.fromkeys(['sklearn', 'xgboost', 'scipy', 'pandas']))\n"
        "import filbert\n"
        "print(filbert.load(sys.argv[1], 'numpy').predict(json.loads(sys.argv[2])).tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, path, json.dumps(records)])
    np.testing.assert_allclose(json.loads(printed), of_every_operation().predict(FRAME[:5]), atol=3e-6)


def test_every_sidecar_has_a_checksum(tmp_path):
    forest = RandomForestRegressor(2).fit(FRAME[GAPPY], SCORE)
    for source in forest, make_pipeline("passthrough", forest), of_every_operation():
        path = export_model(source, tmp_path / str(id(source))).path
        text = path_beside(path).read_text()
        assert json.loads(text)["filbert_sidecar"] == 3
        path_beside(path).write_text(text.replace('"income"', '"outcome"'))
        with pytest.raises(filbert.ModelError, match=r"damaged .*checksum"):
            filbert.load(path)


@pytest.mark.parametrize(
    ("last", "open_there"),
    [
        (xgboost.XGBRegressor(**SMALL_XGBOOST), lambda path: xgboost.Booster(model_file=path).inplace_predict),
        (lightgbm.LGBMRegressor(**QUIET_LIGHTGBM), lambda path: lightgbm.Booster(model_file=path).predict),
        (RandomForestRegressor(2), lambda path: lambda X: treelite.gtil.predict(treelite.Model.deserialize(path), X)),
        (
            catboost.CatBoostRegressor(**QUIET_CATBOOST),
            lambda path: catboost.CatBoost().load_model(path, path.rpartition(".")[2]).predict,
        ),
    ],
    ids=["xgboost", "lightgbm", "treelite", "catboost"],
)
def test_the_model_file_alone_opens_only_in_its_library(last, open_there, tmp_path):
    pipeline = make_pipeline(preprocessing.StandardScaler(), last).fit(FRAME[GAPPY], SCORE)
    path, scaled = export_model(pipeline, tmp_path / "a").path, pipeline[0].transform(FRAME[GAPPY]).astype("f4")
    np.testing.assert_allclose(open_there(str(path))(scaled).ravel(), last.predict(scaled), atol=1e-6)
    assert export_model(path, tmp_path / "b").path.read_bytes() == path.read_bytes()
    path_beside(path).unlink()
    with pytest.raises(filbert.ModelError, match="one part of a pipeline or a wrapper"):
        filbert.load(path)


def test_a_changed_digit_is_noticed(tmp_path):
    path = export_model(of_every_operation(), tmp_path).path
    path_beside(path).write_text(path_beside(path).read_text().replace('"1.0"', '"2.0"', 1))
    with pytest.raises(filbert.ModelError, match=r"damaged .*checksum"):
        filbert.load(path)


def places_in(value, path=()):
    yield path
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield from places_in(value[key], (*path, key))


def test_nothing_in_a_sidecar_can_crash_it_even_with_a_right_checksum(tmp_path):
    path, rng = export_model(of_every_operation(), tmp_path).path, np.random.default_rng(0)
    text, rows = path_beside(path).read_text(), FRAME[:30].to_dict("records")
    places, n_refused = list(places_in(json.loads(text)["steps"], ("steps",))), 0
    strange = [None, -1, 0, 3, 10**12, 0.5, True, "", "table", "one hot", "nan", "AAAAAAAA+H8=", [], [0, 0], {}]
    for place in rng.permutation(len(places))[:250]:
        fields = holder = json.loads(text)
        head = {key: fields.pop(key) for key in ("filbert_sidecar", "model_sha256", "notes_sha256")}
        for key in places[place][:-1]:
            holder = holder[key]
        holder[places[place][-1]] = strange[rng.integers(len(strange))]
        head["notes_sha256"] = hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
        path_beside(path).write_text(json.dumps(head | fields))
        try:
            assert filbert.load(path, "numpy").predict(rows).shape == (30,)
        except (filbert.ModelError, filbert.InputError):
            n_refused += 1
    assert n_refused > 180
