"""What cannot be answered exactly is refused by name, and a stored wrapper is checked as it is read."""

import copy
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from catboost import CatBoostClassifier
from sklearn import ensemble, multioutput
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import QuantileTransformer
from xgboost import XGBClassifier

import filbert
from filbert.model import limits
from filbert.readers import export_model, sidecar
from filbert.readers.estimators import installed_release
from tests.wrappers.training import CLASSIFIERS, check, fit, fitted, table

X, Y = table(2)
TREE = CLASSIFIERS["tree"](2)


class Rescaled(CalibratedClassifierCV):
    def predict_proba(self, X):
        return super().predict_proba(X) / 2


def voting(*voters, **options):
    return ensemble.VotingClassifier(list(zip("abc", voters, strict=False)), **{"voting": "soft"} | options)


def test_a_temperature_on_probabilities_that_do_not_sum_to_one():
    inner = CatBoostClassifier(2, loss_function="MultiClassOneVsAll", verbose=0, allow_writing_files=False)
    estimator = fit(CalibratedClassifierCV(inner, method="temperature", cv=2), X, table(3)[1])
    if installed_release("sklearn") >= (1, 10):
        check(filbert.load(estimator, "numpy"), estimator, X)
    else:
        with pytest.raises(filbert.UnsupportedModelError, match=r"temperature.*do not sum to 1"):
            filbert.load(estimator)


@pytest.mark.parametrize(
    ("estimator", "y", "message"),
    [
        (voting(TREE, GaussianNB()), Y, "GaussianNB inside it"),
        (CalibratedClassifierCV(GaussianNB(), cv=2), Y, "GaussianNB"),
        (Rescaled(TREE, cv=2), Y, "Rescaled.*overrides scikit-learn's predict_proba"),
        (GridSearchCV(TREE, {}, cv=2, refit=False), Y, "refit=False"),
        (multioutput.ClassifierChain(TREE), np.stack([Y, Y], axis=1), "ClassifierChain is not supported"),
        (ensemble.AdaBoostRegressor(n_estimators=2), Y, "AdaBoostRegressor is not supported"),
        (ensemble.AdaBoostClassifier(CLASSIFIERS["forest"](2), n_estimators=2), Y, "AdaBoost of RandomForest"),
        (ensemble.BaggingClassifier(CLASSIFIERS["forest"](2), 2, max_features=2), Y, "with max_features"),
        (voting(XGBClassifier(objective="binary:hinge", n_estimators=2)), Y, "gives no probabilities"),
        (
            CalibratedClassifierCV(
                XGBClassifier(booster="dart", rate_drop=0.3, n_estimators=2), method="isotonic", cv=2
            ),
            Y,
            "DART",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_step(estimator, y, message):
    with pytest.raises(filbert.UnsupportedModelError, match=message):
        filbert.load(fit(estimator, X, y))


@pytest.mark.parametrize(
    "estimator",
    [
        CalibratedClassifierCV(TREE),
        GridSearchCV(TREE, {}),
        FixedThresholdClassifier(TREE),
        FrozenEstimator(TREE),
        voting(TREE),
        multioutput.MultiOutputClassifier(TREE),
        ensemble.BaggingClassifier(),
        ensemble.AdaBoostClassifier(),
        ensemble.StackingClassifier([("a", TREE)]),
        LogisticRegression(),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_unfitted_wrappers(estimator):
    with pytest.raises(filbert.ModelError, match="is not fitted"):
        filbert.load(estimator)


def test_what_a_wrapper_cannot_give():
    forest = filbert.load(fit(voting(*(FrozenEstimator(fitted(name, 2)) for name in ("xgboost", "tree"))), X, Y))
    for method in (forest.predict_margin, forest.shap_values, forest.shap_interaction_values, forest.reasons):
        with pytest.raises(filbert.UnsupportedModelError, match="no margin"):
            method(X)
    with pytest.raises(filbert.UnsupportedModelError, match="differ in their leaves"):
        forest.predict_per_tree(X)
    with pytest.raises(filbert.InputError, match="base_margin"):
        forest.predict(X, base_margin=np.zeros(len(X)))
    with pytest.raises(filbert.InputError, match=r"expected \(rows, 4\)"):
        forest.predict(X[:, :3])


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    methods = ("sigmoid", "isotonic", "temperature")
    voters = [CalibratedClassifierCV(FrozenEstimator(fitted("xgboost", 2)), method=each, cv=2) for each in methods]
    estimator = fit(FixedThresholdClassifier(voting(*voters, weights=[1, 2, 3]), threshold=0.4), X, Y)
    return export_model(estimator, tmp_path_factory.mktemp("wrapper")).path, estimator


def test_a_stored_wrapper_needs_no_training_library(stored):
    path, estimator = stored
    program = (
        "import sys, filbert; forest = filbert.load(sys.argv[1], 'numpy'); forest.reasons([[0, 1, 2, 3]]);"
        "print(forest.predict_proba([[0, 1, 2, 3]])[0, 1]);"
        "assert not {'sklearn', 'xgboost', 'scipy', 'shap', 'pandas'} & set(sys.modules)"
    )
    output = subprocess.run([sys.executable, "-c", program, path], check=True, capture_output=True).stdout
    assert float(output) == pytest.approx(estimator.predict_proba(np.array([[0, 1, 2, 3]]))[0, 1], abs=1e-6)
    assert json.loads(sidecar.path_beside(path).read_bytes())["filbert_sidecar"] == 3


def places_in(value, trail=()):
    yield trail
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 3)):
            yield from places_in(value[key], (*trail, key))


def changed_copies(original, folder, monkeypatch, n_rounds):
    """Each loaded, or None if it is refused. They pass the checksum, as a sidecar that was written by hand would."""
    data = original.read_bytes()
    notes = sidecar.decode(sidecar.path_beside(original).read_bytes(), data, "sidecar")
    fields, path = sidecar.encode_notes(notes), folder / "model"
    path.write_bytes(data)
    wrong_values = [None, -1, 7, 0.0, float("nan"), "mean", [], {}, True, False]
    places = [("wrapper", *trail) for trail in places_in(fields["wrapper"])]
    places += [("members",), ("members", 1), ("members", 1, "file"), ("members", 1, "model_type"), ("classes",)]
    places += [("finals",), ("finals", 0), ("finals", 0, "file")] * ("finals" in fields)
    for number, (*parents, last) in enumerate(places * n_rounds):
        parent = changed = copy.deepcopy(fields)
        for key in parents:
            parent = parent[key]
        parent[last] = wrong_values[number * 7 % len(wrong_values)]
        with monkeypatch.context() as patch:
            patch.setattr(sidecar, "encode_notes", lambda _, changed=changed: changed)
            sidecar.path_beside(path).write_bytes(sidecar.encode(notes, data))
        try:
            yield filbert.load(path, "numpy")
        except filbert.ModelError:
            yield None


def test_a_changed_wrapper_is_refused_or_still_answers_with_numbers(stored, tmp_path, monkeypatch):
    forests = list(changed_copies(stored[0], tmp_path, monkeypatch, 3))
    for forest in filter(None, forests):
        assert np.allclose(forest.predict_proba(X[:20]).sum(axis=1), 1) and set(forest.predict(X[:20])) <= {0, 1}
    assert forests.count(None) > 2 / 3 * len(forests)


def test_a_changed_stack_is_refused_or_still_answers_with_numbers(tmp_path, monkeypatch):
    target = TransformedTargetRegressor(transformer=QuantileTransformer(n_quantiles=3))
    members = [("a", voting(TREE, voting="hard")), ("b", target)]
    estimator = fit(ensemble.StackingClassifier(members, passthrough=True, cv=2), X, Y)
    forests = list(changed_copies(export_model(estimator, tmp_path / "1").path, tmp_path, monkeypatch, 1))
    for forest in filter(None, forests):
        assert np.allclose(forest.predict_proba(X[:20]).sum(axis=1), 1) and set(forest.predict(X[:20])) <= {0, 1}
    assert forests.count(None) > 2 / 3 * len(forests)


def test_members_are_held_to_the_limit_on_size_and_to_their_number(stored, monkeypatch, tmp_path):
    data, text = stored[0].read_bytes(), sidecar.path_beside(stored[0]).read_bytes()
    notes = sidecar.decode(text, data, "sidecar")
    (path := tmp_path / "model").write_bytes(data)
    sidecar.path_beside(path).write_bytes(
        sidecar.encode(replace(notes, members=(*notes.members, notes.members[1])), data)
    )
    with pytest.raises(filbert.ModelError, match="each of its members once"):
        filbert.load(path)
    monkeypatch.setattr(limits, "MAX_MODEL_BYTES", len(data) + 100)
    with pytest.raises(filbert.ModelError, match="members take more than the limit"):
        sidecar.decode(text, data, "sidecar")
