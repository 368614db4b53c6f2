"""Linear members are explained against a background, and a stack is wherever its margin is a sum of its members'."""

import pytest
from numpy.testing import assert_allclose
from sklearn import ensemble
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import filbert
from qa.support.shapley import by_definition
from tests.wrappers.test_pipelines import LOANS, steps
from tests.wrappers.test_stacking import named, stack, voting
from tests.wrappers.training import CLASSIFIERS, REGRESSORS, fit, table

X, Y = table(2)


def regressors(*members, **options):
    return ensemble.StackingRegressor(named(*members), cv=2, **options)


SUMS = {
    "a linear model": (lambda: LogisticRegression(), 3),
    "voters": (lambda: voting(CLASSIFIERS["lightgbm"](2), LogisticRegression(), voting="soft", weights=[1, 3]), 2),
    "margins and votes": (lambda: stack(CLASSIFIERS["tree"](3), Ridge()), 3),
    "passed through": (
        lambda: regressors(REGRESSORS["catboost"](), regressors(Ridge(), final_estimator=Ridge()), passthrough=True),
        3,
    ),
}


@pytest.mark.parametrize("name", SUMS)
def test_values_against_a_background_follow_shapleys_formula(name, tmp_path):
    make, n_classes = SUMS[name]
    estimator, background = fit(make_pipeline(steps(), make()), LOANS, table(n_classes)[1]), LOANS[100:112]
    filbert.add(estimator, tmp_path, name="sum", sample=LOANS[:50], background=background, reasons=2)
    forest = filbert.load(tmp_path / "sum", "cpu")
    forest.warm_up(shap=True)
    expected = by_definition(forest.predict_margin, LOANS[7:8], background)[0]
    assert_allclose(forest.shap_values(LOANS[:9])[7], expected, atol=1e-9)
    if hasattr(estimator, "predict_proba") and n_classes == 2:
        reasons = forest.reasons(LOANS[7:8], 1, units="probability")
        assert reasons.names[0, 0] == LOANS.columns[expected[0, :-1].argmax()] and 0 < reasons.values[0, 0] < 1


@pytest.mark.parametrize(
    "estimator",
    [
        regressors(REGRESSORS["forest"](), REGRESSORS["catboost"]()),
        stack(CLASSIFIERS["boosting"](2), CLASSIFIERS["adaboost"](2), stack_method="decision_function"),
    ],
    ids=["regressor", "classifier"],
)
def test_a_stack_of_forests_weighs_their_own_values(estimator):
    forest, final = filbert.load(fit(estimator, X, Y)), estimator.final_estimator_
    members = [filbert.load(member) for member in estimator.estimators_]
    expected = sum(weight * each.shap_values(X) for weight, each in zip(final.coef_.ravel(), members, strict=True))
    expected[:, :, -1] += final.intercept_
    assert_allclose(forest.shap_values(X), expected, atol=1e-12)
    assert_allclose(forest.shap_interaction_values(X[:3]).sum(axis=3), expected[:3], atol=1e-12)
    assert_allclose(expected.sum(axis=2)[:, 0], forest.predict_margin(X), atol=1e-12)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (stack(CLASSIFIERS["boosting"](2)), "no sum"),
        (stack(CLASSIFIERS["lightgbm forest"](2), stack_method="decision_function"), "no sum"),
        (stack(CLASSIFIERS["tree"](2), stack_method="predict"), "no sum"),
        (stack(CLASSIFIERS["tree"](2), final=CLASSIFIERS["tree"](2)), "no sum"),
        (regressors(REGRESSORS["poisson"]()), "no sum"),
        (regressors(REGRESSORS["forest"](), final_estimator=make_pipeline(StandardScaler(), Ridge())), "no sum"),
        (regressors(REGRESSORS["forest"](), passthrough=True), "background"),
        (voting(CLASSIFIERS["boosting"](2), LogisticRegression(), voting="soft"), "background"),
        (voting(CLASSIFIERS["tree"](2)), "hard votes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_has_no_exact_values_is_refused(estimator, message):
    forest = filbert.load(fit(estimator, X, Y), "numpy")
    for method in forest.shap_values, forest.reasons:
        with pytest.raises(filbert.UnsupportedModelError, match=message):
            method(X)
