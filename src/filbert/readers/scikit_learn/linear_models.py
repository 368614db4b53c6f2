"""scikit-learn's linear models: their coefficients, and the curve that they put their margins through."""

import copy
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from filbert.errors import UnsupportedModelError
from filbert.model.ensemble import Doubles
from filbert.model.linear import PROBABILITY_CURVES, REGRESSION_CURVES, STEP, class_of, on_curve
from filbert.readers.estimators import is_a

_BASES = ("LinearModel", "LinearClassifierMixin", "BaseSGDRegressor", "_GeneralizedLinearRegressor")
_PROBES = 16


def is_linear(estimator: Any) -> bool:
    has_linear_kernel = is_a(estimator, "BaseLibSVM") and estimator.kernel == "linear"
    return has_linear_kernel or any(is_a(estimator, base) for base in _BASES)


def terms_of(estimator: Any) -> tuple[Doubles, Doubles]:
    """The (outputs, features) coefficients, and the intercepts."""
    stored = estimator.coef_
    weights = np.atleast_2d(np.array(stored.toarray() if hasattr(stored, "toarray") else stored, np.float64))
    return weights, np.broadcast_to(np.ravel(estimator.intercept_), len(weights)).astype(np.float64)


def curve_of(estimator: Any) -> str:
    """It is asked, since the curve depends on its class, its options and the release."""
    weights, intercepts = terms_of(estimator)
    # Curves differ most where margins are small.
    wanted = np.random.default_rng(0).uniform(-3, 3, (_PROBES, len(weights)))
    rows = (wanted - intercepts) @ np.linalg.pinv(weights, 1e-5).T
    margins, unnamed = rows @ weights.T + intercepts, copy.copy(estimator)
    vars(unnamed).pop("feature_names_in_", None)

    def matching(method: str, candidates: dict[str, Callable[[], Any]]) -> str:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            theirs = np.reshape(getattr(unnamed, method)(rows), (_PROBES, -1))
            for curve, compute in candidates.items():
                if (ours := compute()).shape == theirs.shape and (
                    np.allclose(ours, theirs, rtol=1e-6, atol=1e-6)
                    if ours.dtype.kind == "f"
                    else (ours == theirs).all()
                ):
                    return curve
        raise UnsupportedModelError(
            f"{type(estimator).__name__}'s {method} is not that of a linear model, so it cannot be reproduced"
        )

    def on_curves(curves: tuple[str, ...]) -> dict[str, Callable[[], Any]]:
        return {curve: partial(on_curve, curve, margins) for curve in curves}

    if not hasattr(estimator, "classes_"):
        return matching("predict", on_curves(REGRESSION_CURVES))
    matching("decision_function", on_curves(("identity",)))
    matching("predict", {STEP: lambda: estimator.classes_[class_of(margins)]})
    return matching("predict_proba", on_curves(PROBABILITY_CURVES)) if hasattr(estimator, "predict_proba") else STEP


def behind_check(estimator: Any) -> list[Any]:
    """The last steps of a pipeline: one that refuses missing and infinite values in the model's name, and the model."""
    from sklearn.preprocessing import FunctionTransformer

    check = type(type(estimator).__name__, (FunctionTransformer,), {})(validate=True, accept_sparse=True)
    return [check.set_output(transform="default"), estimator]


def reader_of_columns(stack: Any, width: int) -> list[Any]:
    """The last steps of a pipeline whose features are all the columns that the stack is given, as they are."""
    from sklearn.linear_model import LinearRegression
    from sklearn.preprocessing import FunctionTransformer

    reader = LinearRegression()
    vars(reader).update(coef_=np.zeros(width), intercept_=0.0, n_features_in_=width)
    if hasattr(stack, "feature_names_in_"):
        reader.feature_names_in_ = stack.feature_names_in_
    return [FunctionTransformer().set_output(transform="default"), reader]
