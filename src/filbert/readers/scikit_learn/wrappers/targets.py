"""A fitted TransformedTargetRegressor, as data."""

import warnings
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import UnsupportedModelError
from filbert.model.calibration import Isotonic
from filbert.model.formulas.formula import INEXACT, in_order
from filbert.model.formulas.sheet import Formulas
from filbert.model.members import Part
from filbert.model.target_transforms import Inverse, Quantiles, TargetTransformed
from filbert.readers.scikit_learn.steps.composites import active_steps
from filbert.readers.scikit_learn.wrappers.walk import MemberWalk, all_of, fitted

_PROBES = np.concatenate([np.linspace(-4, 4, 33), np.geomspace(1e-3, 30, 31)])


def transformed_target(walk: MemberWalk, outer: Any) -> Part:
    regressor, earlier = fitted(outer, "regressor_"), walk.found()
    steps = list(_transformers_in(outer.transformer_))
    n_targets = next(filter(None, (getattr(step, "n_features_in_", 0) for step in steps)), 1)
    part, *wide = all_of([partial(walk.part, regressor), *(partial(_inverse, step, n_targets) for step in steps)])
    # Of the libraries, only XGBoost predicts float32 whatever it is given.
    is_narrow = any(saved.model_type.startswith("xgboost") for saved in walk.found() - earlier)
    if any(map(_is_inexact, wide)):
        what = f"a {type(outer).__name__}{' of XGBoost' * is_narrow}"
        walk.rough.append((what, np.float32 if is_narrow else np.float64))
    narrow = all_of(partial(_inverse, step, n_targets, np.float32) for step in steps) if is_narrow else None
    return TargetTransformed(part, tuple(wide), narrow)


def _transformers_in(transformer: Any) -> Iterator[Any]:
    """In the order in which they are undone."""
    if _is_plain(transformer, "Pipeline"):
        for _, step in reversed(list(active_steps(transformer, transformer.steps))):
            yield from _transformers_in(step)
    else:
        yield transformer


def _is_inexact(inverse: Inverse) -> bool:
    """Whether it takes a function from the C library that NumPy may have had from elsewhere."""
    function = inverse.function
    return isinstance(function, Formulas) and any(each.kind in INEXACT for each in in_order(function.outputs))


def _inverse(step: Any, n_targets: int, dtype: Any = np.float64) -> Inverse:
    probes = np.tile(_PROBES[:, None], getattr(step, "n_components_", n_targets))
    rows = np.random.default_rng(0).permuted(probes, axis=0).astype(dtype)
    function = _quantiles(step) if _is_plain(step, "QuantileTransformer") else _traced(step, rows)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return Inverse(function, np.asarray(step.inverse_transform(rows)).dtype == np.float32)


def _quantiles(step: Any) -> Quantiles:
    # Rounding can leave a quantile a last bit below the one before.
    heights = tuple(np.maximum.accumulate(step.quantiles_.astype(np.float64)).T.copy())
    lines = Isotonic((step.references_.astype(np.float64),) * len(heights), heights, in_float32=False)
    return Quantiles(lines, step.output_distribution == "normal")


def _traced(step: Any, rows: NDArray[Any]) -> Formulas:
    if find_spec("pandas") is None:
        raise UnsupportedModelError("its target's transform must be traced, which needs pandas: install that")
    from filbert.readers.scikit_learn.tracing.functions import trace_function

    return trace_function(step.inverse_transform, rows, f"the target's {type(step).__name__}")


def _is_plain(step: Any, name: str) -> bool:
    return type(step).__name__ == name and type(step).__module__.startswith(("sklearn.", "imblearn."))
