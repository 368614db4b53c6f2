import re

import catboost
import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.ensemble import RandomForestRegressor

import filbert
from filbert.benchmark.peers import TRAINING_LIBRARY, Peers
from filbert.cli import main
from filbert.engines.numpy import NumpyEngine
from filbert.model.made_up_rows import plausible_rows
from filbert.readers import export_model
from qa.support.random_forests import KINDS, ensemble_of_kind

ROWS = np.random.default_rng(0).standard_normal((300, 4)).astype(np.float32)
LABELS = (ROWS[:, 0] * ROWS[:, 1] > 0).astype(int)
ESTIMATORS = {
    "xgboost": xgboost.XGBClassifier(n_estimators=5),
    "lightgbm": lightgbm.LGBMClassifier(n_estimators=5, verbose=-1),
    "catboost": catboost.CatBoostClassifier(5, verbose=False, allow_writing_files=False),
    "scikit-learn": RandomForestRegressor(5),
}


@pytest.fixture
def model_file(tmp_path):
    return str(export_model(ESTIMATORS["xgboost"].fit(ROWS, LABELS), tmp_path).path)


@pytest.mark.parametrize("library", ESTIMATORS)
@pytest.mark.parametrize("shap", [False, True])
def test_each_training_library_is_a_peer_that_agrees(library, shap):
    estimator = ESTIMATORS[library].fit(ROWS, LABELS)
    peer = Peers(estimator, filbert.load(estimator, "numpy"), 1).check(ROWS, shap)[0]
    assert peer.name == TRAINING_LIBRARY
    assert (peer.predict is None, bool(peer.remark)) == (shap and library == "scikit-learn",) * 2


def test_a_peer_that_answers_differently_is_not_timed(model_file):
    peer = Peers(model_file, filbert.load(model_file, "numpy", iteration_limit=1), 1).check(ROWS)[0]
    assert peer.predict is None
    assert "differs from filbert" in peer.remark


def test_bench_prints_a_line_for_each_size_and_predictor(model_file, capsys):
    assert main(["bench", model_file, "--engine", "numpy", "--rows", "1", "--rows", "20000"]) == 0
    timed = re.findall(r"^ *([\d,]+)  (filbert|training library) +[\d,.]+ ", capsys.readouterr().out, re.MULTILINE)
    assert timed == [(size, name) for size in ("1", "20,000") for name in ("filbert", TRAINING_LIBRARY)]


def test_bench_refuses_rows_of_the_wrong_width(model_file, tmp_path, capsys):
    np.save(tmp_path / "rows.npy", ROWS[:, :3])
    assert main(["bench", model_file, "--data", str(tmp_path / "rows.npy")]) == 1
    assert "(300, 3); expected (rows, 4)" in capsys.readouterr().err


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in ("no_trees", "single_leaves")])
def test_made_up_rows_spread_over_the_leaves(kind):
    ensemble = ensemble_of_kind(kind)
    rows = plausible_rows(ensemble, 500)
    assert np.isfinite(rows).all()
    assert len(np.unique(NumpyEngine(ensemble).leaves(rows), axis=0)) > 20
