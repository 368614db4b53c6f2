"""How the matrix that splits read is made from a row's numbers and codes, where the two are not the same."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from filbert.ir.operations import Weights, spread
from filbert.ir.values import Cells
from filbert.model.ensemble import Doubles, Reading

Dtypes = tuple[np.dtype[Any], ...] | None
"""What each input was before it became a float, since scikit-learn computes in that. None stands for all float64."""
FOREIGN_FLOAT32 = np.dtype([("foreign", "f4")])
"""Stands in Dtypes for a Polars or nullable pandas column that a float32 could hold. scikit-learn mostly widens it."""


@dataclass(frozen=True, eq=False)
class Credits:
    """Input `input[i]` gets `share[i]` of the SHAP value of derived `feature[i]`. A feature's shares sum to 1."""

    feature: NDArray[Any]
    input: NDArray[Any]
    share: Doubles

    @classmethod
    def evenly(cls, inputs_of_feature: Sequence[Sequence[int]]) -> "Credits":
        sizes = np.array([len(inputs) for inputs in inputs_of_feature], np.intp)
        inputs = np.array([place for inputs in inputs_of_feature for place in inputs], np.intp)
        return cls(np.repeat(np.arange(len(sizes)), sizes), inputs, 1 / np.repeat(sizes, sizes))

    def after(self, earlier: "Credits") -> "Credits":
        """For a derivation whose inputs are the features of an earlier one."""
        order = np.argsort(earlier.feature, kind="stable")
        first, last = (np.searchsorted(earlier.feature[order], self.input, side) for side in ("left", "right"))
        own = np.repeat(np.arange(len(first)), last - first)
        other = order[first[own] + np.arange(len(own)) - np.searchsorted(own, own)]
        return Credits(self.feature[own], earlier.input[other], self.share[own] * earlier.share[other])

    def players(self, n_features: int) -> NDArray[np.int32]:
        """Features that come from the same inputs are one player in SHAP's game."""
        inputs: list[set[int]] = [set() for _ in range(n_features)]
        for feature, place in zip(self.feature.tolist(), self.input.tolist(), strict=True):
            inputs[feature].add(place)
        numbers: dict[frozenset[int], int] = {}
        return np.array([numbers.setdefault(frozenset(own), len(numbers)) for own in inputs], np.int32)

    def gather(self, values: Cells, n_features: int, n_inputs: int, inner: int = 1) -> Cells:
        """Along an axis of each row, from features and then the bias to inputs and then the bias.

        The row is flat, and `inner` cells lie between two steps along that axis.
        """
        outer = np.arange(values.shape[1] // ((n_features + 1) * inner))[:, None, None]

        def flat(places: NDArray[Any], length: int) -> NDArray[Any]:
            return ((outer * (length + 1) + np.append(places, length)[:, None]) * inner + np.arange(inner)).ravel()

        shares = np.tile(np.repeat(np.append(self.share, 1), inner), len(outer))
        width = len(outer) * (n_inputs + 1) * inner
        return spread(
            values, weights=Weights(flat(self.feature, n_features), flat(self.input, n_inputs), shares, width)
        )


class Derivation(Protocol):
    """Plain data that pickles, and that any number of threads may call."""

    @property
    def n_features(self) -> int:
        """The width of what it derives."""

    @property
    def reading(self) -> Reading:
        """How the Ensemble reads what it derives."""

    @property
    def credits(self) -> Credits:
        """Also says which inputs it has a use for."""

    def derive(self, rows: Cells, dtypes: Dtypes, misfits: Cells | None = None) -> Cells:
        """Doubles, for doubles that are numbers and codes. Given a Value, it gives the operations that do so.

        Missing cells are NaN. Numbers may not have been rounded to float32 yet. Raises CellError for a refused cell.
        Where `misfits` marks a cell, its row is read as if that input were float64.
        """


class CellError(Exception):
    """The trained object refuses a cell of this input. The message follows the name of the column."""

    def __init__(self, place: int, message: str) -> None:
        super().__init__(message)
        self.place = place


@dataclass(frozen=True, eq=False)
class Chain:
    """One derivation after another."""

    first: Derivation
    second: Derivation

    @property
    def n_features(self) -> int:
        return self.second.n_features

    @property
    def reading(self) -> Reading:
        return self.second.reading

    @property
    def credits(self) -> Credits:
        return self.second.credits.after(self.first.credits)

    def derive(self, rows: Cells, dtypes: Dtypes, misfits: Cells | None = None) -> Cells:
        return self.second.derive(self.first.derive(rows, dtypes, misfits), None)
