"""A TransformedTargetRegressor answers on the target's own scale, and is explained on the transformed one."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import boxcox1p, expit, inv_boxcox1p, logit
from sklearn import ensemble, multioutput
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    PowerTransformer,
    QuantileTransformer,
    RobustScaler,
    StandardScaler,
)

import filbert
from filbert.execution import executions
from filbert.readers import export_model
from tests.wrappers.test_pipelines import ASKED, LOANS, steps
from tests.wrappers.training import REGRESSORS, fit, probes, table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X = table(2)[0]
SIGNAL = X[:, 0] + X[:, 1] * X[:, 2] / 2
# So skewed that Box-Cox takes a negative power, whose inverse magnifies a float32's last bit a hundredfold.
PRICES = 3e4 / (1 - SIGNAL / 7) ** 2

TRANSFORMS = {
    "none": {},
    "log": {"func": np.log1p, "inverse_func": np.expm1},
    "lambdas": {"func": lambda y: np.log10(y / 3), "inverse_func": lambda z: 3 * 10**z},
    "a jump": {"func": np.sqrt, "inverse_func": lambda z: np.where(z > 175, np.round(z**2, -2), 0)},
    "shares": {"func": lambda y: logit(y / 1e6), "inverse_func": lambda z: 1e6 * expit(z)},
    "scipy's box-cox": {"func": lambda y: boxcox1p(y, -0.3), "inverse_func": lambda z: inv_boxcox1p(z, -0.3)},
    "standard": {"transformer": StandardScaler()},
    "robust": {"transformer": RobustScaler()},
    "box-cox": {"transformer": PowerTransformer("box-cox")},
    "yeo-johnson": {"transformer": make_pipeline(StandardScaler(), PowerTransformer())},
    "uniform": {"transformer": QuantileTransformer(n_quantiles=50)},
    "normal": {"transformer": QuantileTransformer(n_quantiles=50, output_distribution="normal")},
    "several": {
        "transformer": make_pipeline(
            MaxAbsScaler(),
            FunctionTransformer(np.log, np.exp),
            "passthrough",
            QuantileTransformer(n_quantiles=9),
            MinMaxScaler((-1, 1)),
        )
    },
}


def transformed(regressor, name="log"):
    return TransformedTargetRegressor(regressor, **TRANSFORMS[name], check_inverse=False)


def check(forest, estimator, rows, given=None, rtol=1e-6):
    assert_allclose(forest.predict(rows if given is None else given), estimator.predict(rows), rtol=rtol)


@pytest.mark.parametrize(("regressor", "rtol"), [(REGRESSORS["xgboost"], 1e-6), (Ridge, 1e-11)], ids=["f4", "f8"])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_every_transform_natively_after_export(name, regressor, rtol, tmp_path, monkeypatch):
    estimator = fit(transformed(regressor(), name), X, PRICES)
    forest = filbert.load(export_model(estimator, tmp_path).path, "cpu")
    monkeypatch.delattr(executions, "interpret")
    check(forest, estimator, np.concatenate([probes(X), 3 * X]), rtol=rtol)


@pytest.mark.parametrize("method", ["box-cox", "yeo-johnson"])
def test_a_power_that_was_fitted_on_float32(method):
    estimator = TransformedTargetRegressor(REGRESSORS["xgboost"](), transformer=PowerTransformer(method))
    check(filbert.load(fit(estimator, X, (PRICES / 1e3).astype(np.float32))), estimator, X)


@pytest.mark.parametrize("name", ["box-cox", "normal"])
def test_several_targets(name):
    targets = np.stack([PRICES, np.exp(X[:, 1])], axis=1)
    for regressor in multioutput.MultiOutputRegressor(REGRESSORS["xgboost"]()), REGRESSORS["forest"]():
        estimator = fit(transformed(regressor, name), X, targets)
        check(filbert.load(estimator), estimator, X)


def members(name="forest"):
    return [("a", transformed(REGRESSORS[name]())), ("b", transformed(Ridge(), "box-cox"))]


NESTINGS = {
    "a last step": lambda: make_pipeline(steps(), transformed(REGRESSORS["poisson"]())),
    "around a pipeline": lambda: transformed(make_pipeline(steps(), REGRESSORS["catboost"]()), "normal"),
    "voters": lambda: make_pipeline(steps(), ensemble.VotingRegressor(members("xgboost"))),
    "under a forest": lambda: make_pipeline(
        steps(), ensemble.StackingRegressor(members(), REGRESSORS["xgboost"](), cv=2)
    ),
    "around a stack": lambda: transformed(make_pipeline(steps(), ensemble.StackingRegressor(members(), Ridge(), cv=2))),
}


@pytest.mark.parametrize("name", NESTINGS)
def test_nestings(name, cupy):
    estimator = fit(NESTINGS[name](), LOANS, PRICES)
    forest = filbert.load(estimator, "gpu" if name == "voters" else "cpu", sample=LOANS[:50])
    check(forest, estimator, ASKED)
    check(forest, estimator, ASKED[-9:], ASKED[-9:].to_dict("records"))


def test_margins_and_shap_values_stay_on_the_transformed_scale():
    estimator = fit(transformed(REGRESSORS["forest"]()), X, PRICES)
    forest = filbert.load(estimator)
    assert_allclose(forest.predict_margin(X), estimator.regressor_.predict(X))
    assert_allclose(forest.shap_values(X), filbert.load(estimator.regressor_).shap_values(X))
    voters = fit(ensemble.VotingRegressor([("a", estimator), ("b", REGRESSORS["forest"]())]), X, PRICES)
    with pytest.raises(filbert.UnsupportedModelError, match="no margin"):
        filbert.load(voters).predict_margin(X)


def test_a_refusal_names_both_the_regressor_and_an_inverse_that_reads_the_batch():
    estimator = TransformedTargetRegressor(
        KNeighborsRegressor(), func=np.log, inverse_func=lambda z: np.exp(z) / z.mean()
    )
    with pytest.raises(filbert.UnsupportedModelError, match=r"(?s)KNeighborsRegressor.*\n.*test_target_transforms\.py"):
        filbert.load(fit(estimator, X, PRICES))


def test_a_final_forest_is_refused_over_a_float32_exponential():
    estimator = fit(ensemble.StackingRegressor(members("xgboost"), REGRESSORS["forest"](), cv=2), X, PRICES)
    with pytest.raises(filbert.UnsupportedModelError, match="TransformedTargetRegressor of XGBoost, whose last bits"):
        filbert.load(estimator)


def test_what_is_stored_needs_no_training_library(tmp_path):
    stack = ensemble.StackingRegressor(members(), REGRESSORS["forest"](), cv=2, passthrough=True)
    estimator = fit(transformed(stack, "shares").set_params(regressor__a=Ridge(), regressor__b="drop"), X, PRICES)
    program = (
        "import sys, filbert; print(filbert.load(sys.argv[1]).predict([[0, 1, 2, 3]])[0]);"
        "assert not {'sklearn', 'scipy', 'pandas'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", program, export_model(estimator, tmp_path).path]
    output = subprocess.run(command, check=True, capture_output=True).stdout
    assert float(output) == pytest.approx(estimator.predict(np.array([[0, 1, 2, 3]]))[0], rel=1e-12)
