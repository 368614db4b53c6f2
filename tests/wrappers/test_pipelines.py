"""Wrappers around pipelines and inside them, whose members each saw other categories."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import ensemble, multioutput
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, OrdinalEncoder, StandardScaler, TargetEncoder

import filbert
from filbert.inputs import blocks
from filbert.model.categories import counting_unseen
from filbert.model.category_pairs import taking_codes
from filbert.readers import export_model, read_model
from qa.support.models import handed_over
from tests.wrappers.training import CLASSIFIERS, check, fit, table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X, Y = table(2)
NUMBERS = ["age", "debt", "income"]
# Each half of the rows, and so each fold, has states that the other lacks.
STATES = np.where(np.arange(len(X)) < 180, "east ", "west ") + np.digitize(X[:, 0] + Y, [-1, 0, 1]).astype(str).astype(
    object
)
LOANS = pd.DataFrame(np.where(X > 1.8, np.nan, X)[:, :3], columns=NUMBERS).assign(
    state=STATES, term=(2 * X[:, 3]).astype(int)
)
ASKED = pd.concat([LOANS, LOANS[:20].assign(state="moon"), LOANS[:20].assign(term=9)], ignore_index=True)
HALVES = [(np.arange(180), np.arange(180, 360)), (np.arange(180, 360), np.arange(180))]


def steps(encoder=None):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    encoder = encoder or OneHotEncoder(handle_unknown="ignore")
    return make_column_transformer((numbers, NUMBERS), (encoder, ["state", "term"]), sparse_threshold=0.6)


def whole(name, encoder=None):
    return make_pipeline(steps(encoder), CLASSIFIERS[name](2))


def folds(estimator, method="isotonic"):
    return CalibratedClassifierCV(estimator, method=method, cv=HALVES)


def soft(*voters):
    return ensemble.VotingClassifier(list(zip("abc", voters, strict=False)), voting="soft")


ORDINAL = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
NESTINGS = {
    "folds of pipelines": lambda: folds(whole("xgboost")),
    "folds in a pipeline": lambda: make_pipeline(steps(), folds(CLASSIFIERS["lightgbm"](2), "sigmoid")),
    "both": lambda: make_pipeline(steps(ORDINAL), folds(make_pipeline(MinMaxScaler(), CLASSIFIERS["forest"](2)))),
    "tuned search": lambda: TunedThresholdClassifierCV(GridSearchCV(whole("boosting"), {}, cv=2), cv=0.3, thresholds=9),
    "search in a pipeline": lambda: make_pipeline(steps(), GridSearchCV(CLASSIFIERS["adaboost"](2), {}, cv=2)),
    "frozen": lambda: folds(FrozenEstimator(fit(whole("catboost"), LOANS, Y)), "temperature"),
    "voters": lambda: FixedThresholdClassifier(
        soft(whole("xgboost", TargetEncoder()), folds(whole("lightgbm", ORDINAL))), threshold=0.4
    ),
    "bag of boosters": lambda: make_pipeline(
        steps(ORDINAL), ensemble.BaggingClassifier(CLASSIFIERS["xgboost"](2), 2, random_state=0)
    ),
    "bag of trees": lambda: whole("bagging"),
    "elimination": lambda: make_pipeline(steps(), RFE(CLASSIFIERS["forest"](2), n_features_to_select=5, step=4)),
}


@pytest.mark.parametrize("name", NESTINGS)
def test_nestings_answer_frames_and_dicts_and_are_explained_by_column(name, cupy, tmp_path, monkeypatch):
    estimator = fit(NESTINGS[name](), LOANS, Y)
    forest = filbert.Forest(handed_over(read_model(export_model(estimator, tmp_path).path)), "cpu")
    forest.warm_up()
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 150)
    check(forest, estimator, ASKED, given=ASKED[ASKED.columns[::-1]])
    check(filbert.load(estimator, "gpu"), estimator, ASKED[-60:], given=ASKED[-60:].to_dict("records"))
    values = forest.shap_values(ASKED)
    assert values.shape[2] == 5 + 1
    assert_allclose(values.sum(axis=2).squeeze(), forest.predict_margin(ASKED), atol=1e-9)
    assert_allclose(forest.shap_interaction_values(ASKED[:3]).sum(axis=3), values[:3], atol=1e-9)
    assert set(forest.reasons(ASKED).names.flat) <= {"", *LOANS}
    assert forest.explain(ASKED[:2].to_dict("records")).data.tolist() == ASKED[:2].to_numpy().tolist()


def test_folds_share_one_list_of_codes_and_count_an_unseen_cell_once():
    estimator = fit(folds(whole("xgboost")), LOANS, Y)
    forest = filbert.load(estimator)
    ((place, states),) = forest.model.features.tensor_codes
    assert place == 3 and sorted(states) == sorted(set(STATES))
    coded = LOANS.assign(state=LOANS.state.map(states.index)).to_numpy(float)
    check(filbert.Forest(taking_codes(forest.model)), estimator, LOANS, given=coded)
    with pytest.raises(filbert.InputError, match="'state' holds numbers"):
        forest.predict(coded)
    with counting_unseen() as counts:
        forest.predict(ASKED)
    assert counts == {3: 20, 4: 20}
    strict = filbert.load(estimator, unseen="error")
    check(strict, estimator, LOANS)
    with pytest.raises(filbert.InputError, match=r"state.*moon"):
        strict.predict(ASKED)


@pytest.mark.parametrize("name", ["lightgbm", "histogram", "catboost", "xgboost"])
def test_folds_of_forests_with_categories_of_their_own(name, tmp_path):
    options = {"catboost": {"cat_features": ("state",)}, "xgboost": {"enable_categorical": True}}.get(name, {})
    frame = LOANS.astype({"state": "category"})
    estimator = fit(folds(CLASSIFIERS[name](2).set_params(**options)), frame, Y)
    forest = filbert.Forest(handed_over(read_model(export_model(estimator, tmp_path).path)))
    forest.warm_up()
    check(forest, estimator, frame)
    check(forest, estimator, frame, given=LOANS.to_dict("records"))


def test_a_pipeline_for_each_target():
    estimator = fit(multioutput.MultiOutputClassifier(whole("lightgbm")), LOANS, np.stack([Y, table(3)[1]], axis=1))
    check(filbert.load(estimator), estimator, ASKED)
