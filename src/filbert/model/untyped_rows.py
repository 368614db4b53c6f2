"""Rows that carry no dtypes of their own are read in those that training had."""

from dataclasses import replace

import numpy as np

from filbert.errors import UnsupportedModelError
from filbert.model.ensemble import Doubles, float32_thresholds
from filbert.model.model import Model
from filbert.model.steps.dtypes import FLOAT32


def untyped(model: Model) -> Model:
    """The model for rows whose dtypes say nothing of training, such as a CSV file's and Triton's tensors."""
    members = tuple(map(untyped, model.members))
    model = model.for_untyped_rows
    if members:
        return replace(model, members=members, ensemble=members[0].ensemble)
    features, ensemble = model.features, model.ensemble
    if features.cast is None or features.derivation is not None or features.unknown_dtypes:
        return model
    (precision, places), *others = features.cast.rounded_inputs
    if precision != FLOAT32 or others or features.has_missing_value or ensemble.leaves.linear is not None:
        return model
    # Thresholds can do the rounding, so that kernels still read the rows where they lie.
    nodes = ensemble.nodes
    is_rounded = np.append(np.isin(ensemble.columns.feature, places), False)[nodes.column]
    nodes = replace(nodes, threshold=np.where(is_rounded, before_rounding(nodes.threshold), nodes.threshold))
    return replace(model, features=replace(features, cast=None), ensemble=replace(ensemble, nodes=nodes))


def require_dtypes(model: Model) -> None:
    """Raises if untyped rows would be refused for want of a sample."""
    if model.features.unknown_dtypes:
        raise UnsupportedModelError(model.features.unknown_dtypes)


def before_rounding(thresholds: Doubles) -> Doubles:
    """The least doubles that reach each threshold once they are rounded to float32."""
    with np.errstate(over="ignore", invalid="ignore"):
        first = float32_thresholds(thresholds)
        midway = (first.astype(np.float64) + np.nextafter(first, np.float32(-np.inf))) / 2
        least = np.where(midway.astype(np.float32) >= first, midway, np.nextafter(midway, np.inf))
    return np.where(np.isfinite(midway), least, thresholds)
