"""SHAP values in the forms that people read: each row's main reasons, and the `shap` package's Explanation."""

import math
from numbers import Integral
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from filbert.errors import ConfigError, listed
from filbert.inputs import match_columns
from filbert.ir.operations import join, pick, strongest
from filbert.ir.values import Cells
from filbert.model import Features, Model
from filbert.model.derivation import Credits

MAX_REASONS = 10_000
_ROUNDINGS = 4
_LEAST_MOVE = 1e-4
"""Of a margin. A slope over less would be mostly rounding."""
_DECISIVE = 1 / 4
"""Of a row's shares, taken without their signs. Where they sum to less, they mostly cancel."""


class Reasons(NamedTuple):
    """Both are (rows, k), strongest first. A row with fewer reasons is padded with "" and 0."""

    names: NDArray[Any]
    values: NDArray[Any]


class Explained(Protocol):
    """The rows, as a Program has them."""

    @property
    def shares(self) -> Cells:
        """Their SHAP values."""

    def predicted(self) -> Cells:
        """Their class indexes."""

    def values(self) -> Cells: ...

    def values_at(self, move: Cells) -> Cells:
        """Those for margins that lie so far from their biases."""


class ReasonPicker:
    """Checks a question once, and then answers it from SHAP values, a block of rows at a time."""

    def __init__(
        self, model: Model, k: int, direction: str, toward: Any, target: int | None, units: str = "margin"
    ) -> None:
        answers = model.answers
        if not (_is_whole(k) and 1 <= k <= MAX_REASONS):
            raise ConfigError(f"k is {k!r}; expected a whole number from 1 to {MAX_REASONS:,}")
        if not (isinstance(direction, str) and direction in ("up", "down")):
            raise ConfigError(f"direction is {direction!r}; expected 'up' or 'down'")
        if not (isinstance(units, str) and units in ("margin", "probability")):
            raise ConfigError(f"units is {units!r}; expected 'margin' or 'probability'")
        if units == "probability" and not (answers.is_classifier and answers.has_probabilities):
            raise ConfigError("units is 'probability', but this model gives no probabilities")
        n_targets = len(answers.classes) or answers.n_outputs
        target = 0 if target is None and n_targets == 1 else target
        if target is None or not (_is_whole(target) and 0 <= target < n_targets):
            raise ConfigError(f"target is {target!r}; expected the number of one of the model's {n_targets} target(s)")
        labels = answers.classes[target].tolist() if answers.classes else []
        if toward is not None and not (np.ndim(toward) == 0 and toward in labels):
            expected = f"expected one of {listed(labels)}" if labels else "but this model has no classes"
            raise ConfigError(f"toward is {toward!r:.60}; {expected}")

        names, self._grouping = model.features.column_names, None
        if model.reason_names is not None:
            numbers = {name: number for number, name in enumerate(dict.fromkeys(model.reason_names))}
            names, self._grouping = tuple(numbers), Credits.evenly([[numbers[name]] for name in model.reason_names])
        self.names, self._n_outputs, self._units = np.array([*names, ""], object), answers.n_outputs, units
        self.count, self._target, self._way = k, target, 1.0 if direction == "up" else -1.0
        run = answers.n_outputs // n_targets
        self._first, self._sign = target * run, 1.0
        self._place: int | None = 0
        """Of the explained output among the target's. None stands for each row's predicted class."""
        if len(labels) > 2:
            self._place = None if toward is None else labels.index(toward)
        elif len(labels) == 2:
            # An isolation forest's score is its first class's, that of inliers, and its link falls.
            wanted = int(answers.is_classifier) if toward is None else labels.index(toward)
            self._place = min(run - 1, 1)
            self._sign = math.copysign(1, model.ensemble.response.link_scale) * (1 if wanted else -1)

    def pick(self, rows: Explained) -> Cells:
        """The strongest reasons, or -1, and then their values. A float32 holds the number of any column."""
        shares, width, sign = rows.shares, len(self.names) - 1, self._sign * self._way
        if self._grouping is not None:
            shares = self._grouping.gather(shares, len(self._grouping.feature), width)
        place = rows.predicted()[:, [self._target]] if self._place is None else np.array([[self._place]])
        output, count = place + self._first, min(self.count, width)
        found = strongest(shares, output * (width + 1), sign, width=width, count=count)
        places, values, rise, fall = found[:, :count], found[:, count:-2], found[:, -2:-1], found[:, -1:]
        # A split whose two sides agree gives its column a share of zero, give or take rounding.
        bias = np.abs(pick(shares, output * (width + 1) + width))
        size = rise - fall + np.where(np.isfinite(bias), bias, 0)
        pushes = values > size * (_ROUNDINGS * np.finfo(shares.dtype).eps)
        if self._units == "probability":
            values = values * (self._in_probability(rows, output, sign, rise, fall) / rise)
        values = np.where(pushes & (values > 0), values * self._way, 0)
        return join(np.where(pushes, places, -1), values).astype(shares.dtype)

    def _in_probability(self, rows: Explained, output: Cells, sign: float, rise: Cells, fall: Cells) -> Cells:
        """What the rising shares add up to. With the falling ones, that is the probability less that of the biases.

        For one margin, all shares have the scale of the slope between the two. Other classes and folds move a
        probability too, and to divide by shares that cancel would magnify that, so each share then takes a part of it.
        """
        net, gross, is_output = rise + fall, rise - fall, output == np.arange(self._n_outputs)
        move = np.where(np.abs(net) > _LEAST_MOVE, net, _LEAST_MOVE)
        start, moved, served = (
            pick(values.astype(np.float64), output) * sign
            for values in (
                rows.values_at(np.zeros((1, self._n_outputs))),
                rows.values_at(move * sign * is_output),
                rows.values(),
            )
        )
        change, slope = served - start, np.fmax((moved - start) / move, 0)
        decisive = np.maximum(np.abs(net), gross * _DECISIVE)
        slope = np.fmax(slope + (change - slope * net) * net / (decisive * decisive), 0)
        return np.fmax(rise * (slope + (change - slope * net) / gross), np.fmax(change, 0))

    def named(self, picked: NDArray[Any]) -> Reasons:
        count = picked.shape[1] // 2
        places, values = picked[:, :count].astype(np.intp), picked[:, count:].copy()
        if count < self.count:
            padding = (0, 0), (0, self.count - count)
            places, values = np.pad(places, padding, constant_values=-1), np.pad(values, padding)
        return Reasons(self.names[places], values)


def explanation(model: Model, X: Any, values: NDArray[Any]) -> Any:
    """For rows on the host and their SHAP values, in the shapes that shap's own TreeExplainer gives."""
    import shap

    answers, values = model.answers, np.moveaxis(values, 1, 2)
    values = values[:, :, 0] if answers.n_outputs == 1 else values
    return shap.Explanation(
        values[:, :-1],
        base_values=values[:, -1],
        data=_cells(X, model.features),
        feature_names=list(model.features.column_names),
        output_names=list(map(str, answers.classes[0])) if answers.has_score_per_class else None,
    )


def _cells(X: Any, features: Features) -> NDArray[Any]:
    """The rows as they were given, in the model's order of columns, for plots to label and colour by."""
    import pandas as pd  # shap depends on it.

    if hasattr(X, "toarray"):
        return X.toarray()
    if isinstance(X, dict) or (isinstance(X, list | tuple) and X and isinstance(X[0], dict)):
        # Unlike a frame, dicts may leave columns out.
        frame = pd.DataFrame(X).rename(columns=lambda key: features.spelling.of(str(key)))
        return frame.reindex(columns=list(features.column_names)).to_numpy()
    frame = X.to_pandas() if hasattr(X, "to_pandas") else X
    if not isinstance(frame, pd.DataFrame):
        return pd.DataFrame(X).to_numpy()
    places = [-1 if place is None else place for place in match_columns(list(frame.columns), features)]
    return frame.set_axis(range(frame.shape[1]), axis=1).reindex(columns=places).to_numpy()


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)
