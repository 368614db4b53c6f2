"""SHAP values in the forms that people read: each row's main reasons, and the `shap` package's Explanation."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.errors import ConfigError, listed
from filbert.inputs import match_columns
from filbert.ir.operations import join, pick, ranking, total
from filbert.ir.values import Cells
from filbert.model import Features, Model

MAX_REASONS = 10_000
_ROUNDINGS = 4


class Reasons(NamedTuple):
    """Both are (rows, k), strongest first. A row with fewer reasons is padded with "" and 0."""

    names: NDArray[Any]
    values: NDArray[Any]


class ReasonPicker:
    """Checks a question once, and then answers it from SHAP values, a block of rows at a time."""

    def __init__(self, model: Model, k: int, direction: str, toward: Any, target: int | None) -> None:
        answers = model.answers
        if not (_is_whole(k) and 1 <= k <= MAX_REASONS):
            raise ConfigError(f"k is {k!r}; expected a whole number from 1 to {MAX_REASONS:,}")
        if not (isinstance(direction, str) and direction in ("up", "down")):
            raise ConfigError(f"direction is {direction!r}; expected 'up' or 'down'")
        n_targets = len(answers.classes) or answers.n_outputs
        target = 0 if target is None and n_targets == 1 else target
        if target is None or not (_is_whole(target) and 0 <= target < n_targets):
            raise ConfigError(f"target is {target!r}; expected the number of one of the model's {n_targets} target(s)")
        labels = answers.classes[target].tolist() if answers.classes else []
        if toward is not None and not (np.ndim(toward) == 0 and toward in labels):
            expected = f"expected one of {listed(labels)}" if labels else "but this model has no classes"
            raise ConfigError(f"toward is {toward!r:.60}; {expected}")

        self.names = np.array([*model.features.column_names, ""], object)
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

    def pick(self, shap: Cells, predicted: Callable[[], Cells]) -> Cells:
        """The strongest columns, or -1, and then their values. A float32 holds the number of any column."""
        width = len(self.names)
        if self._place is None:
            shares = pick(shap, (predicted()[:, [self._target]] + self._first) * width + np.arange(width))
        else:
            start = (self._first + self._place) * width
            shares = shap[:, start : start + width]
        values = shares[:, :-1] * self._sign
        # A split whose two sides agree gives its column a share of zero, give or take rounding.
        size = total(np.where(np.isfinite(shares), np.abs(shares), 0))
        places = ranking(values * -self._way, count=self.count)
        strongest = pick(values, places)
        pushes = strongest * self._way > size * (_ROUNDINGS * np.finfo(shap.dtype).eps)
        return join(np.where(pushes, places, -1).astype(shap.dtype), np.where(pushes, strongest, 0))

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
