"""Which class and which score of one model stands for which of the other."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.comparisons.contender import Contender, Outcome
from filbert.errors import ConfigError, listed


@dataclass(frozen=True)
class Class:
    label: Any
    """The old model's, where it has the class."""
    old: int | None
    new: int | None


@dataclass(frozen=True)
class Score:
    name: str
    target: int
    old: int | None = None
    new: int | None = None


class Alignment:
    """Raises ConfigError for models whose answers do not mean the same."""

    def __init__(self, old: Contender, new: Contender, by_index: bool) -> None:
        _check_tasks(old, new)
        self.old, self.new = old, new
        self.classes = [_paired(*labels, by_index) for labels in zip(old.labels, new.labels, strict=True)]
        """For each target: the old model's, and then those that only the new one has."""
        self.scores = [score for target in range(_n_targets(old)) for score in self._scores_of(target)]

    def scores_in(self, old: Outcome, new: Outcome) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """(rows, scores) of each."""
        return (
            np.column_stack([self.old.score(old.values, each.target, each.old) for each in self.scores]),
            np.column_stack([self.new.score(new.values, each.target, each.new) for each in self.scores]),
        )

    def is_changed(self, old: Outcome, new: Outcome) -> NDArray[np.bool_]:
        """(rows, targets). A row that the new model refuses has changed."""
        changed = np.ones(old.classes.shape, np.bool_)
        for target, classes in enumerate(self.classes):
            same = np.array([len(classes) if each.new is None else each.new for each in classes])
            changed[:, target] = same[old.classes[:, target]] != new.classes[:, target]
        return changed

    def _scores_of(self, target: int) -> list[Score]:
        answers = self.old.model.answers
        place = f" in target {target}" if _n_targets(self.old) > 1 else ""
        if not self.classes:
            return [Score(f"value{place}", target)]
        classes = self.classes[target]
        # One of two probabilities says all.
        if len(classes) == 2:
            classes = classes[1:]
            if not answers.is_classifier and answers.n_outputs == 1:
                return [Score("anomaly score" if answers.isolation else "value", target, 1, classes[0].new)]
        return [Score(f"probability of {each.label!r:.60}{place}", target, each.old, each.new) for each in classes]


def _n_targets(contender: Contender) -> int:
    return len(contender.labels) or contender.forest.n_outputs


def _check_tasks(old: Contender, new: Contender) -> None:
    before, after = old.model.answers, new.model.answers
    tasks = f"OLD is for {before.task.value} and NEW for {after.task.value}"
    if (before.isolation is None) != (after.isolation is None):
        raise ConfigError(f"their answers cannot be compared: {tasks}")
    if bool(old.labels) != bool(new.labels):
        decides, other = (old, new) if old.labels else (new, old)
        advice = f"; pass --{other.side.lower()}-threshold" if other.forest.n_outputs == 1 else ""
        raise ConfigError(f"{decides.side} decides between classes and {other.side} does not ({tasks}){advice}")
    if _n_targets(old) != _n_targets(new):
        raise ConfigError(f"their answers cannot be compared: NEW has {_n_targets(new)} targets, not {_n_targets(old)}")


def _paired(old: list[Any], new: list[Any], by_index: bool) -> list[Class]:
    old_places, new_places = (
        {place if by_index else label: place for place, label in enumerate(labels)} for labels in (old, new)
    )
    if not old_places.keys() & new_places.keys():
        raise ConfigError(
            f"OLD's classes are {listed(old)} and NEW's are {listed(new)}, with none in common; "
            "pass --match-classes index if they mean the same, in that order"
        )
    return [Class(old[place], place, new_places.get(key)) for key, place in old_places.items()] + [
        Class(new[place], None, place) for key, place in new_places.items() if key not in old_places
    ]
