"""SHAP values that need no trees: a sum's are the sum of its terms' own.

A linear model's feature has its distance from the background's mean, and a stacked score has its member's values.
"""

from typing import TYPE_CHECKING

import numpy as np

from filbert.ir.operations import Weights, spread
from filbert.ir.values import Cells
from filbert.model.ensemble import Doubles

if TYPE_CHECKING:
    from filbert.model.model import Model


def shares_of_sums(shares: Cells, weights: Doubles, intercepts: Doubles) -> Cells:
    """For (outputs, terms) weights. Each term, and each output, has a run of cells that ends in its bias."""
    run, (outputs, terms) = shares.shape[1] // weights.shape[1], np.indices(weights.shape).reshape(2, -1, 1)
    source, target = ((each * run + np.arange(run)).ravel() for each in (terms, outputs))
    sums = spread(shares, weights=Weights(source, target, weights.repeat(run), len(weights) * run))
    return sums + _as_biases(intercepts, run)


def shares_of_features(model: "Model", cells: Cells, weights: Doubles, intercepts: Doubles) -> Cells:
    """For (outputs, terms) weights of a linear member's terms, whose values are the cells."""
    terms, population, run = model.ensemble.leaves.linear, model.ensemble.population, model.ensemble.n_features + 1
    assert terms is not None and population is not None
    features, (outputs, places) = terms.feature[: weights.shape[1]], np.indices(weights.shape).reshape(2, -1)
    means = population.means[features]
    moves = Weights(places, outputs * run + features[places], weights.ravel(), len(weights) * run)
    return model.features.credited(spread(cells - means, weights=moves) + _as_biases(intercepts + weights @ means, run))


def _as_biases(biases: Doubles, run: int) -> Doubles:
    return np.pad(biases[:, None], ((0, 0), (run - 1, 0))).ravel()
