"""What a release of scikit-learn has changed or could change. Nothing here compiles, so it is quick under any."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_array_equal
from scipy.special import logit
from sklearn import ensemble, multioutput
from sklearn.calibration import CalibratedClassifierCV, _CalibratedClassifier
from sklearn.feature_selection import RFE, RFECV, SelectKBest
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OrdinalEncoder, StandardScaler
from xgboost import XGBClassifier

import filbert
from filbert.model.logits import _exact_logit
from filbert.readers import export_model
from filbert.readers.estimators import installed_release
from tests.wrappers.test_answers import METHODS, calibrated, check_thresholds
from tests.wrappers.training import CLASSIFIERS, REGRESSORS, check, fit, probes, random_wrapper, table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", ["xgboost", "lightgbm", "catboost", "pure forest", "histogram"])
def test_a_stored_calibrator_keeps_the_rule_of_its_release(name, n_classes, method, tmp_path):
    estimator = calibrated(name, n_classes, method)
    check(filbert.load(export_model(estimator, tmp_path).path, "numpy"), estimator, probes(table(n_classes)[0]))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["xgboost", "lightgbm"])
def test_a_threshold_on_the_mean_of_folds(name, method):
    check_thresholds(fit(CalibratedClassifierCV(CLASSIFIERS[name](2), method=method, cv=3), *table(2)), "numpy")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_logits_are_scipys_to_the_last_bit(dtype):
    p = np.append(np.random.default_rng(0).random(20_000), [0.3, 0.5, 0.65]).astype(dtype)
    assert_array_equal(_exact_logit(p), logit(p))


@pytest.mark.parametrize("seed", range(18, 30))
def test_random_wrappers(seed):
    estimator, rows = random_wrapper(seed)
    check(filbert.load(estimator, "numpy"), estimator, rows)


def terms():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"dti": rng.random(300), "noise": rng.random(300), "term": rng.choice([12, 36, 60], 300)})
    return frame.astype({"term": "category"}), ((frame.term == 60) ^ (frame.dti > 0.7)).astype(int)


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize("last", [LGBMClassifier(verbose=-1), XGBClassifier(enable_categorical=True)])
def test_elimination_among_pandas_categories(last, output):
    (frame, y), last = terms(), last.set_params(n_estimators=5, n_jobs=1)
    if output == "pandas" and installed_release("sklearn") < (1, 10):
        frame = frame.astype(float)
    for selector in RFE(last, n_features_to_select=2), RFECV(last, min_features_to_select=2, cv=2):
        check(filbert.load(fit(selector.set_output(transform=output), frame, y), "numpy"), selector, frame)


def test_elimination_among_categories_in_columns_with_no_names():
    frame, y = terms()
    frame = frame.set_axis(range(3), axis=1)
    selector = fit(RFE(CLASSIFIERS["lightgbm"](2), n_features_to_select=3), frame, y)
    if installed_release("sklearn") < (1, 10):
        check(filbert.load(selector, "numpy"), selector, frame)
    else:
        with pytest.raises(filbert.UnsupportedModelError, match="named by text"):
            filbert.load(selector, "numpy")


def test_a_selector_that_keeps_a_frame():
    X, y = table(2)
    frame, steps = pd.DataFrame(X, columns=list("abcd")), [StandardScaler(), SelectKBest(k=2)]
    pipeline = fit(make_pipeline(*steps, CLASSIFIERS["xgboost"](2)).set_output(transform="pandas"), frame, y)
    forest, gappy = filbert.load(pipeline, "numpy"), frame.assign(a=np.nan)
    check(forest, pipeline, frame)
    if installed_release("sklearn") < (1, 10):
        check(forest, pipeline, gappy)
    else:
        with pytest.raises(filbert.InputError, match="selectkbest"):
            forest.predict(gappy)


def _forest():
    return CLASSIFIERS["forest"](2)


def _voters():
    return ensemble.VotingRegressor([("a", REGRESSORS["forest"]()), ("b", REGRESSORS["xgboost"]())])


CHANGES = {
    "calibrator": (lambda: CalibratedClassifierCV(_forest(), cv=2), _CalibratedClassifier, "predict_proba"),
    "threshold": (lambda: FixedThresholdClassifier(_forest()), FixedThresholdClassifier, "predict"),
    "voters": (_voters, ensemble.VotingRegressor, "_predict"),
    "search": (lambda: GridSearchCV(_forest(), {}, cv=2), ensemble.RandomForestClassifier, "predict_proba"),
    "targets": (lambda: multioutput.MultiOutputClassifier(_forest()), ensemble.RandomForestClassifier, "predict"),
    "pipeline": (lambda: make_pipeline(StandardScaler(), _forest()), Pipeline, "predict_proba"),
    "encoder": (lambda: make_pipeline(OrdinalEncoder(), _forest()), Pipeline, "predict"),
}


@pytest.mark.parametrize("is_frame", [False, True])
@pytest.mark.parametrize("name", CHANGES)
def test_a_rule_that_a_later_release_changes_is_refused(name, is_frame, monkeypatch):
    """The change only reorders rows, so it shows only if the made-up ones differ in their answers."""
    (make, owner, method), (X, y) = CHANGES[name], table(2)
    X = (X > 0.3).astype(int).astype(str).astype(object) if name == "encoder" else 50_000 + 100 * X
    X = pd.DataFrame(X, columns=list("abcd")) if is_frame else X
    estimator = fit(make(), X, np.stack([y, y[::-1]], axis=1) if name == "targets" else y)
    check(filbert.load(estimator, "numpy"), estimator, X)
    own = vars(owner).get(method) or getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda self, rows: own.__get__(self, owner)(rows)[::-1])
    with pytest.raises(filbert.UnsupportedModelError, match=f"{type(estimator).__name__}'s predict.* made-up rows"):
        filbert.load(estimator, "numpy")


def test_a_softmax_of_two_classes_is_not_refused():
    X, y = table(2)
    last = XGBClassifier(n_estimators=3, n_jobs=1, objective="multi:softprob", num_class=2)
    pipeline = fit(make_pipeline(StandardScaler(), last), X, y)
    assert_array_equal(filbert.load(pipeline, "numpy").predict(X), pipeline.predict_proba(X).argmax(axis=1))
