"""The fitted calibrators of a CalibratedClassifierCV, as data."""

from typing import Any

import numpy as np

from filbert.errors import UnsupportedModelError
from filbert.model.calibration import Estimate, Isotonic, IsotonicByWeights, OneVsRest, Platt, Temperature
from filbert.model.logits import PlattOnLogits, TemperatureOnLogits

_PROBES = np.concatenate([np.linspace(0, 1, 17), np.linspace(-8, 8, 17)])


def widens(operand: Any) -> bool:
    """Whether arithmetic with it turns float32 scores into doubles. NumPy 1 and 2 differ there."""
    return (np.zeros(1, np.float32) + operand).dtype != np.float32


@np.errstate(over="ignore", invalid="ignore")
def calibrator_of(fold: Any, on_decision: bool, takes_logits: bool) -> OneVsRest | Temperature:
    """`takes_logits` says that probabilities become logits before a sigmoid or a temperature reads them."""
    fitted, n_classes = fold.calibrators, len(fold.classes)
    if fold.method == "temperature":
        if len(fold.estimator.classes_) != n_classes:
            raise UnsupportedModelError("a fold of CalibratedClassifierCV lacks a class, which its temperature needs")
        temperature = Temperature(float(fitted[0].beta_), takes_logarithms=not on_decision)
        scores = np.stack([_PROBES, 1 - _PROBES], axis=1)[:17] if temperature.takes_logarithms else _PROBES[:, None]
        _check(temperature.calibrate(Estimate(scores)).values, fitted[0].predict(scores), fold)
        return TemperatureOnLogits(temperature.scale, True) if takes_logits else temperature

    curves: Platt | Isotonic
    if fold.method == "sigmoid":
        slopes, intercepts = np.array([(each.a_, each.b_) for each in fitted], np.float64).T.copy()
        curves = Platt(slopes, intercepts, widens(fitted[0].a_))
    elif fold.method == "isotonic":
        curves = _isotonic(fitted)
    else:
        raise UnsupportedModelError(f"CalibratedClassifierCV's method {fold.method!r:.40} is not supported")
    values, _ = curves.apply(Estimate(np.repeat(_PROBES[:, None], len(fitted), axis=1)))
    _check(values, np.stack([each.predict(_PROBES) for each in fitted], axis=1), fold)
    if takes_logits and isinstance(curves, Platt):
        curves = PlattOnLogits(curves.slopes, curves.intercepts, curves.widens)
    classes = np.searchsorted(fold.classes, fold.estimator.classes_)[: len(fitted)]
    return OneVsRest(curves, (1,) if n_classes == 2 else tuple(classes.tolist()), n_classes)


def _isotonic(fitted: list[Any]) -> Isotonic:
    """With the arithmetic that gives the installed SciPy's very bits."""
    knots = tuple(each.X_thresholds_.astype(np.float64) for each in fitted)
    heights = tuple(each.y_thresholds_.astype(np.float64) for each in fitted)
    if fitted[0].X_thresholds_.dtype != np.float32:
        return Isotonic(knots, heights, in_float32=False)
    scores = np.stack([np.quantile(own, np.linspace(0, 1, 500)) for own in knots], axis=1).astype(np.float32)
    theirs = np.stack([each.predict(own) for each, own in zip(fitted, scores.T, strict=True)], axis=1)
    for kind in Isotonic, IsotonicByWeights:
        curves = kind(knots, heights, in_float32=True)
        if np.array_equal(curves.apply(Estimate(scores)).values, theirs):
            return curves
    raise UnsupportedModelError("CalibratedClassifierCV's isotonic method does not round as filbert expects")


def _check(ours: Any, theirs: Any, fold: Any) -> None:
    """A later release may give its attributes another meaning."""
    if not np.allclose(ours, theirs, rtol=0, atol=1e-6):
        raise UnsupportedModelError(f"CalibratedClassifierCV's {fold.method} method does not answer as filbert expects")
