"""Which input each list of categories belongs to, where a file does not say.

LightGBM keeps a list for each categorical column of its training frame, in order, but not which columns those were.
The features that it splits as categories need not be the same ones: an ordered column has a list and is split as a
number, and a column of plain numbers that `categorical_feature` names has no list.
"""

import copy
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from filbert.model.categories import Categories, CategoryClues
from filbert.model.forests import wrapped
from filbert.model.model import Model

Lists = Sequence[tuple[Any, ...]]
Pairing = tuple[int, ...]
Fits = Callable[[int, int], bool]
"""Whether a list, by its number, could be that of an input."""

_MANY_CATEGORIES = 5


def pair(lists: Lists, clues: CategoryClues, may_have_list: Callable[[int], bool] = lambda _: True) -> Pairing | None:
    """The input of each list, or None if rows could be misread by it.

    A list of words is a declared feature's, since rows that disagree are refused for their text. So is a long list
    whose codes that feature fills to the last, where no other column reaches past half of them.
    """

    def fits(number: int, place: int) -> bool:
        return clues.spans[place] <= len(lists[number]) and may_have_list(place)

    if (only := only_pairing(len(lists), len(clues.spans), fits)) is not None:
        return only
    if (declared := declared_pairing(lists, clues)) is None or not all(map(may_have_list, declared)):
        return None
    has_words = [all(isinstance(one, str) for one in values) and any(map(_is_word, values)) for values in lists]

    def is_rival(number: int, place: int) -> bool:
        if place == declared[number]:
            return True
        size = len(lists[number])
        is_filled = clues.spans[declared[number]] == size >= _MANY_CATEGORIES
        return fits(number, place) and not has_words[number] and not (is_filled and 2 * clues.spans[place] <= size)

    first, last = _extremes(len(lists), len(clues.spans), is_rival)
    is_settled = all(a == b or are_own_codes(values) for a, b, values in zip(first, last, lists, strict=True))
    return declared if is_settled else None


def only_pairing(n_lists: int, n_inputs: int, fits: Fits) -> Pairing | None:
    """None if there are none or several."""
    first, last = _extremes(n_lists, n_inputs, fits)
    return first if first == last and -1 not in first else None


def declared_pairing(lists: Lists, clues: CategoryClues) -> Pairing | None:
    """The usual one, if it is possible."""
    return clues.declared if is_possible(lists, clues, clues.declared) else None


def is_possible(lists: Lists, clues: CategoryClues, places: Sequence[int]) -> bool:
    return len(places) == len(lists) and all(
        clues.spans[place] <= len(values) for place, values in zip(places, lists, strict=True)
    )


def are_own_codes(values: tuple[Any, ...]) -> bool:
    return values == tuple(range(len(values)))


def _extremes(n_lists: int, n_inputs: int, fits: Fits) -> tuple[Pairing, Pairing]:
    """Each list's first and last possible input. Every pairing lies between the two."""

    def greedy(numbers: Iterable[int], places: Iterable[int]) -> Pairing:
        left = iter(places)
        return tuple(next((place for place in left if fits(number, place)), -1) for number in numbers)

    return greedy(range(n_lists), range(n_inputs)), greedy(range(n_lists)[::-1], range(n_inputs)[::-1])[::-1]


def _is_word(text: str) -> bool:
    """Whether a CSV file could not mistake it for a number."""
    with suppress(ValueError):
        float(text)
        return False
    return True


def as_declared(model: Model) -> Model:
    """With the usual pairing even where it is in doubt. Versions that earlier releases stored were served so."""
    if model.answers.wrapper is not None:
        if model.features.coder_of_input is not None:
            return model
        whole = wrapped(
            list(map(as_declared, model.members)), model.answers.wrapper, model.answers.classes, model.answers.finals
        )
        features = replace(model.features, categories=whole.features.categories)
        return replace(model, features=features, members=whole.members)
    categories = model.features.categories
    if categories is None or categories.features is not None or categories.clues is None:
        return model
    places = declared_pairing(categories.values, categories.clues) if categories.values else ()
    return replace(model, features=replace(model.features, categories=replace(categories, features=places)))


def taking_codes(model: Model) -> Model:
    """For a config whose input is a matrix. Its clients send each text category as its code, having no other way."""
    features = model.features
    if features.looks_up_matrices:
        coders = {place: copy.copy(coder) for place, coder in (features.coder_of_input or {}).items()}
        for coder in coders.values():
            coder.takes_codes = True
        features = replace(features, categories=Categories.coded_by(coders, in_matrices=True))
    return replace(model, features=features, members=tuple(map(taking_codes, model.members)))
