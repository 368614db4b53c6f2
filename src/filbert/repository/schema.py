"""What each of a model's inputs holds, in a frame and in a tensor."""

from dataclasses import dataclass
from typing import Any, Literal

from filbert.model import Features, Model
from filbert.model.categories import Coder
from filbert.model.forests import forests_in
from filbert.model.hash_coder import HashCoder


@dataclass(frozen=True)
class Input:
    name: str | None
    needed: bool
    type: Literal["number", "category", "text", "date"] | None = "number"
    """None where only a frame can tell."""
    tensor: Literal["value", "code"] | None = "value"
    """What stands for a cell in a matrix of numbers. None if nothing can."""
    categories: tuple[Any, ...] | None = None
    """In the order of their codes, if the model keeps a list."""
    unseen: Literal["error", "missing", "own rule"] | None = None


def inputs_of(model: Model) -> list[Input]:
    features, coders = model.features, model.features.coder_of_input
    by_code = {place for place, _ in features.tensor_codes}
    split_as_categories = {
        place
        for forest in forests_in(model)
        if forest.features.derivation is None
        for place in forest.ensemble.columns.feature[forest.ensemble.columns.categorical].tolist()
    }

    def describe(place: int, name: str | None) -> Input:
        is_needed = place in features.needed_inputs
        if coders is None:
            return Input(name, is_needed, "category" if place in split_as_categories else None)
        if (coder := coders.get(place)) is None:
            return Input(name, is_needed, "category" if place in split_as_categories else "number")
        if coder.is_date or coder.rule.is_free_text:
            return Input(name, is_needed, "date" if coder.is_date else "text", None)
        if isinstance(coder, HashCoder):
            tensor: Any = "value" if coder.holds_small_integers else None
            return Input(name, is_needed, "category", tensor, None, _unseen(features, coder))
        tensor = "code" if place in by_code else "value"
        return Input(name, is_needed, "category", tensor, coder.known, _unseen(features, coder))

    return [describe(place, name) for place, name in enumerate(features.names or [None] * features.n_inputs)]


def is_compound(model: Model) -> bool:
    """Whether steps, counters or a wrapper stand between its rows, its trees and its answers."""
    return bool(model.members) or model.features.derivation is not None


def _unseen(features: Features, coder: Coder) -> Any:
    own = "error" if coder.rule.unseen_is_error else "own rule" if coder.rule.keeps_unseen else "missing"
    return features.unseen or own
