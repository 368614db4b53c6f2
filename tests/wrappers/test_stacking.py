"""Stacks, linear members and hard votes give the trained object's own answers."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, multioutput, svm
from sklearn import linear_model as linear
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    PolynomialFeatures,
    PowerTransformer,
    QuantileTransformer,
    StandardScaler,
)
from xgboost import XGBClassifier

import filbert
from filbert.engines import interpreter
from filbert.execution import executions
from filbert.readers import export_model, read_model
from qa.support.models import handed_over
from tests.wrappers.test_pipelines import ASKED, LOANS, steps
from tests.wrappers.test_serving import served
from tests.wrappers.training import CLASSIFIERS, REGRESSORS, check, fit, fitted, pick, probes, table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
X, Y = table(2)

LINEAR_CLASSIFIERS = {
    "logistic": lambda: linear.LogisticRegression(),
    "logistic cv": lambda: linear.LogisticRegressionCV(Cs=2, cv=2),
    "no intercept": lambda: linear.LogisticRegression(fit_intercept=False),
    "sgd log": lambda: linear.SGDClassifier("log_loss", random_state=0),
    "sgd huber": lambda: linear.SGDClassifier("modified_huber", random_state=0),
    "sgd hinge": lambda: linear.SGDClassifier(random_state=0),
    "perceptron": lambda: linear.Perceptron(),
    "ridge": lambda: linear.RidgeClassifier(),
    "ridge cv": lambda: linear.RidgeClassifierCV(),
    "svc": lambda: svm.LinearSVC(random_state=0),
    "discriminant": lambda: LinearDiscriminantAnalysis(),
}
LINEAR_REGRESSORS = {
    "plain": lambda: linear.LinearRegression(),
    "ridge": lambda: linear.RidgeCV(),
    "lasso": lambda: linear.Lasso(0.1),
    "net": lambda: linear.ElasticNetCV(cv=2, alphas=[0.01, 0.1]),
    "huber": lambda: linear.HuberRegressor(),
    "bayes": lambda: linear.BayesianRidge(),
    "sgd": lambda: linear.SGDRegressor(random_state=0),
    "poisson": lambda: linear.PoissonRegressor(),
    "tweedie": lambda: linear.TweedieRegressor(power=0),
    "svr": lambda: svm.SVR(kernel="linear"),
    "ransac": lambda: linear.RANSACRegressor(random_state=0, residual_threshold=2),
}


def named(*estimators):
    return list(zip("abcdef", estimators, strict=False))


def stack(*members, final=None, **options):
    return ensemble.StackingClassifier(named(*members), logistic() if final is None else final, **{"cv": 2} | options)


def random_stack(seed):
    """A fitted one, and the rows to ask it about. A prefit stack's final thresholds lie on these rows' own scores."""
    rng = np.random.default_rng(seed)
    n_classes, is_regressor = pick(rng, [2, 2, 3]), seed % 4 == 3
    X, y = table(n_classes, seed)

    def drawn(share_of_linear):
        if rng.random() < share_of_linear:
            estimator = pick(rng, (LINEAR_REGRESSORS if is_regressor else LINEAR_CLASSIFIERS).values())()
        else:
            estimator = pick(rng, REGRESSORS.values())() if is_regressor else pick(rng, CLASSIFIERS.values())(n_classes)
        return (
            make_pipeline(pick(rng, [StandardScaler, MinMaxScaler])(), estimator) if rng.random() < 0.3 else estimator
        )

    members, options = [drawn(0), drawn(0.7)], {"passthrough": rng.random() < 0.3, "cv": pick(rng, [2, "prefit"])}
    if options["cv"] == "prefit":
        members = [fit(member, X, y) for member in members]
    if not is_regressor:
        methods = ["predict", "predict_proba", "decision_function"]
        shared = [method for method in methods if all(hasattr(member, method) for member in members)]
        options["stack_method"] = pick(rng, ["auto", *shared])
    kind = ensemble.StackingRegressor if is_regressor else ensemble.StackingClassifier
    return fit(kind(named(members[0], "drop", members[1]), drawn(0.3), **options), X, y), probes(X)


@pytest.mark.parametrize("seed", range(16))
def test_random_stacks_on_every_engine_and_after_export(seed, cupy, tmp_path):
    estimator, rows = random_stack(seed)
    model = handed_over(read_model(export_model(estimator, tmp_path).path))
    check(filbert.Forest(model, "numpy"), estimator, rows)
    forest = filbert.Forest(model, "cpu")
    check(forest, estimator, rows)
    check(forest, estimator, rows[:3])
    if hasattr(estimator, "decision_function"):
        assert_allclose(forest.decision_function(rows), estimator.decision_function(rows), rtol=1e-5, atol=1e-5)
    if seed % 10 == 1:
        check(filbert.Forest(model, "gpu"), estimator, rows, lambda array: array.get(), cupy.asarray(rows))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", LINEAR_CLASSIFIERS)
def test_every_linear_classifier(name, n_classes):
    X, y = table(n_classes)
    estimator = fit(LINEAR_CLASSIFIERS[name](), X, np.array(["b", "a", "c"])[y])
    forest, rows = filbert.load(estimator), np.concatenate([X, 1e3 * X])
    check(forest, estimator, rows)
    assert_allclose(forest.decision_function(rows), estimator.decision_function(rows), rtol=1e-12, atol=1e-10)


def test_every_linear_regressor_votes_beside_a_forest():
    voters = [(name, make()) for name, make in LINEAR_REGRESSORS.items()] + [("forest", REGRESSORS["forest"]())]
    estimator = fit(ensemble.VotingRegressor(voters, weights=range(1, len(voters) + 1)), X, Y)
    forest = filbert.load(estimator)
    for rows in X, X.astype(np.float32), X.round().astype(int):
        check(forest, estimator, rows)


def test_a_linear_model_with_several_targets_and_one_with_sparse_coefficients():
    several = fit(linear.Ridge(), X, np.stack([Y, X[:, 0] ** 2], axis=1))
    check(filbert.load(several), several, scipy.sparse.csr_matrix(X))
    thinned = fit(linear.SGDClassifier("log_loss", penalty="l1", alpha=0.05), X, Y).sparsify()
    check(filbert.load(thinned), thinned, X)


@pytest.mark.parametrize(
    "step",
    [
        PowerTransformer(),
        *(QuantileTransformer(n_quantiles=40, output_distribution=to) for to in ("uniform", "normal")),
    ],
    ids=repr,
)
def test_a_linear_model_reads_the_very_values_of_a_curve(step):
    """The last column repeats its quantiles."""
    estimator = fit(make_pipeline(step, linear.Ridge()), X, Y)
    rows = np.concatenate([probes(X), 2 * X, X + 5e-8, X - 2e-7])
    assert_allclose(filbert.load(estimator, sample=X).predict(rows), estimator.predict(rows), rtol=0, atol=1e-9)


def tree():
    return CLASSIFIERS["tree"](2)


def logistic():
    return linear.LogisticRegression()


def voting(*voters, **options):
    return ensemble.VotingClassifier(named(*voters), **options)


def dense_steps():
    return steps().set_params(sparse_threshold=0)


NESTINGS = {
    "soft votes": lambda: voting(make_pipeline(steps(), logistic()), make_pipeline(steps(), tree()), voting="soft"),
    "hard votes": lambda: make_pipeline(
        steps(), voting(svm.LinearSVC(), tree(), "drop", CLASSIFIERS["xgboost"](2), weights=[0.1, 0.2, 5, 0.3])
    ),
    "calibrated stack": lambda: CalibratedClassifierCV(
        make_pipeline(steps(), stack(logistic(), tree(), final=CLASSIFIERS["lightgbm"](2))), method="isotonic", cv=2
    ),
    "calibrated parts": lambda: make_pipeline(
        steps(),
        stack(CalibratedClassifierCV(cv=2), tree(), final=CalibratedClassifierCV(CLASSIFIERS["xgboost"](2), cv=2)),
    ),
    "threshold on a search": lambda: FixedThresholdClassifier(
        GridSearchCV(make_pipeline(steps(), stack(tree(), logistic(), passthrough=True)), {}, cv=2), threshold=0.3
    ),
    "two layers": lambda: make_pipeline(
        dense_steps(),
        stack(
            tree(),
            stack(logistic()),
            final=stack(CLASSIFIERS["xgboost"](2), logistic(), final=tree(), passthrough=True),
        ),
    ),
    "passed to xgboost": lambda: make_pipeline(
        dense_steps(), stack(tree(), final=CLASSIFIERS["xgboost"](2), passthrough=True)
    ),
    "traced steps": lambda: make_pipeline(
        FunctionTransformer(lambda rows: rows.assign(debt=rows.debt / (2 + rows.term))),
        dense_steps(),
        stack(tree(), logistic(), final=make_pipeline(PolynomialFeatures(), logistic()), passthrough=True),
    ),
    "a regressor's score": lambda: make_pipeline(steps(), stack(linear.Ridge(), tree(), final=svm.LinearSVC())),
    "a bag of votes": lambda: make_pipeline(
        dense_steps(), ensemble.BaggingClassifier(svm.LinearSVC(), 4, random_state=0)
    ),
}


@pytest.mark.parametrize("name", NESTINGS)
def test_nestings_answer_frames_and_dicts_natively(name, tmp_path, monkeypatch):
    estimator = fit(NESTINGS[name](), LOANS, np.array(["bad", "good"])[Y])
    forest = pickle.loads(pickle.dumps(filbert.load(export_model(estimator, tmp_path, sample=LOANS[:50]).path, "cpu")))
    forest.warm_up()
    monkeypatch.delattr(executions, interpreter.interpret.__name__)
    check(forest, estimator, ASKED, given=ASKED[ASKED.columns[::-1]])
    check(forest, estimator, ASKED[-30:], given=ASKED[-30:].to_dict("records"))


def test_a_stack_for_each_target():
    estimator = fit(multioutput.MultiOutputClassifier(stack(tree(), logistic())), X, np.stack([Y, table(3)[1]], axis=1))
    check(filbert.load(estimator), estimator, probes(X))


def test_prefit_members_give_their_own_labels():
    members = [fit(member, X, 7 - 10 * Y) for member in (tree(), logistic())]
    estimator = fit(stack(*members, stack_method="predict", cv="prefit"), X, 7 - 10 * Y)
    check(filbert.load(estimator), estimator, probes(X))


@pytest.mark.parametrize(
    "final", [XGBClassifier(n_estimators=10, min_child_weight=0), CLASSIFIERS["lightgbm linear"](3)]
)
def test_a_final_forest_that_magnifies_the_last_bit_of_numpys_softmax(final):
    """Its float32 `exp` is not the C library's. XGBoost splits on the very scores, and linear leaves can be steep."""
    X, y = table(3)
    noise = np.random.default_rng(0).permutation(y)
    estimator = fit(stack(fitted("xgboost softmax", 3), final=final, cv="prefit"), X, noise)
    check(filbert.load(estimator, "cpu"), estimator, X)


@pytest.mark.parametrize("cell", [np.nan, np.inf])
@pytest.mark.parametrize(
    "estimator",
    [
        voting(CLASSIFIERS["histogram"](2), logistic(), voting="soft"),
        stack(CLASSIFIERS["histogram"](2), passthrough=True),
    ],
    ids=["voter", "final"],
)
def test_a_linear_model_refuses_what_scikit_learn_does_and_names_the_column(estimator, cell):
    rows = LOANS[["debt", "income", "term"]].fillna(0)
    forest, bad = filbert.load(fit(estimator, rows, Y)), rows.assign(income=np.where(rows.index == 5, cell, 1))
    with pytest.raises(ValueError, match=r"NaN|infinity"):
        estimator.predict(bad)
    for method in forest.predict, forest.predict_proba, forest.predict_margin:
        for given in bad, bad[5:6].to_dict("records"):
            with pytest.raises(filbert.InputError, match=r"'income'.*LogisticRegression.*(missing|infinite) value"):
                method(given)


def test_options_leave_the_final_estimator_alone():
    final = make_pipeline(SimpleImputer(), CLASSIFIERS["boosting"](2))
    gappy = np.where(X == 0, np.nan, X)
    estimator = fit(stack(CLASSIFIERS["pure forest"](2), final=final, passthrough=True), gappy, Y)
    assert (estimator.transform(gappy)[:, 0] == 0).any()
    check(filbert.load(estimator, missing_value=0), estimator, gappy, given=X)


def test_a_classifier_with_no_probabilities_is_served_by_its_class(tmp_path):
    estimator = fit(voting(svm.LinearSVC(), tree(), logistic()), X, Y)
    forest = filbert.load(estimator)
    with pytest.raises(filbert.UnsupportedModelError, match="no probabilities"):
        forest.predict_proba(X)
    assert_allclose(forest.predict_value(X)[:, 0], estimator.transform(X).mean(axis=1))
    assert_array_equal(served(estimator, tmp_path / "a", is_classifier="true").infer(X).ravel(), estimator.predict(X))
    filbert.add(estimator, tmp_path / "models", name="votes")
    with pytest.raises(filbert.ConfigError, match="no probabilities"):
        filbert.add(estimator, tmp_path / "models", name="shares", answer="proba")


def test_a_refusal_has_a_line_for_each_blocker():
    members = KNeighborsClassifier(), tree(), svm.SVC(), KNeighborsClassifier(3)
    with pytest.raises(filbert.UnsupportedModelError) as refusal:
        filbert.load(fit(stack(*members, final=GaussianNB()), X, Y))
    first, second, third = str(refusal.value).splitlines()
    assert "KNeighborsClassifier" in first and "SVC" in second and "GaussianNB" in third


ONE_HOT = make_column_transformer((OneHotEncoder(), [3]), remainder="passthrough", sparse_threshold=1)


@pytest.mark.parametrize(
    ("estimator", "rows", "y", "message"),
    [
        (
            stack(linear.RidgeClassifier(), final=tree()),
            X.astype("f4"),
            Y,
            "RidgeClassifier that was fitted on float32",
        ),
        (CalibratedClassifierCV(linear.RidgeClassifier(), method="isotonic", cv=2), X.astype("f4"), Y, "float32"),
        (stack(XGBClassifier(booster="dart", n_estimators=2), final=tree()), X, Y, "DART"),
        (stack(fit(logistic(), X, Y), final=CLASSIFIERS["histogram"](2), cv="prefit"), X, Y, "prefit.*float64"),
        (stack(tree()), X, np.stack([Y, 1 - Y], axis=1), "several labels"),
        (linear.RidgeClassifier(), X, np.stack([Y, 1 - Y], axis=1), "predict is not that of a linear model"),
        (svm.SVC(kernel="linear"), X, table(3)[1], "decision_function is not that of a linear model"),
        (make_pipeline(ONE_HOT, stack(tree(), final=CLASSIFIERS["xgboost"](2), passthrough=True)), X, Y, "sparse"),
        (stack(tree(), final=make_pipeline(OneHotEncoder(), tree()), stack_method="predict"), X, Y, "as categories"),
        (voting(FrozenEstimator(fit(tree(), X, 1 + Y))), X, 1 + Y, "numbered from 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(estimator, rows, y, message):
    if np.ndim(y) == 2 and hasattr(estimator, "final_estimator"):
        estimator.set_params(final_estimator=tree())
    with pytest.raises(filbert.UnsupportedModelError, match=message):
        filbert.load(fit(estimator, rows, y))


def test_sparse_rows_are_passed_through_only_where_zeros_stay_zeros():
    rows = scipy.sparse.csr_matrix(np.where(np.abs(X) < 0.5, 0, X))
    estimator = fit(stack(CLASSIFIERS["xgboost"](2), final=CLASSIFIERS["forest"](2), passthrough=True), rows, Y)
    check(filbert.load(estimator), estimator, rows)
    estimator = fit(stack(CLASSIFIERS["xgboost"](2), tree(), final=CLASSIFIERS["xgboost"](2)), rows, Y)
    check(filbert.load(estimator), estimator, rows)
    with pytest.raises(filbert.InputError, match="sparse"):
        filbert.load(fit(estimator.set_params(passthrough=True), rows, Y)).predict(rows)
