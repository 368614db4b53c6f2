"""Rows as a pipeline or a wrapper is given them, made up to reach many of its leaves."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.model import Model
from filbert.model.ensemble import Doubles
from filbert.model.forests import forests_in
from filbert.model.made_up_rows import plausible_rows
from filbert.model.steps.dtypes import FLOAT64, resolve
from filbert.model.steps.operations import RefusedCellsError
from filbert.model.steps.recipe_book import follow, recipe_book_in
from filbert.model.steps.recipes import Recipe
from filbert.readers.scikit_learn.steps.stairs import cuts_before

_ROWS = 64
_MAGNITUDES = np.geomspace(1e-3, 1e9, _ROWS // 2 - 1)
_CANDIDATES = np.concatenate([[1, 0], _MAGNITUDES, -_MAGNITUDES])
_HASHED_VALUES = (1, 2, 30)


def made_up_columns(model: Model) -> list[NDArray[Any]]:
    """Doubles between one member's thresholds, and categories that every member knows, as objects."""
    rng, forests = np.random.default_rng(0), forests_in(model)
    categories: dict[int, list[Any]] = {}
    for forest in forests:
        for place, coder in (forest.features.coder_of_input or {}).items():
            own = dict.fromkeys(value for value in coder.known or _HASHED_VALUES if value == value)
            categories[place] = [value for value in categories.get(place, own) if value in own] or list(own) or [None]
    chosen = {place: rng.choice(np.array(values, object), _ROWS) for place, values in categories.items()}
    guide = next((forest for forest in forests if forest.ensemble.max_depth), forests[0])
    numbers = plausible_rows(guide.ensemble, _ROWS, np.float64)
    if not guide.ensemble.max_depth:
        numbers = rng.random(numbers.shape)
    if guide.features.derivation is not None:
        numbers = _inputs_that_give(numbers, guide, chosen)
    # CatBoost refuses a float for a category, even one that it never reads.
    unread = {
        place: np.ones(_ROWS, int) for place in range(numbers.shape[1]) if place not in model.features.needed_inputs
    }
    chosen = unread | _looked_up(guide) | chosen
    return [chosen.get(place, cells) for place, cells in enumerate(numbers.astype(np.float32).astype(np.float64).T)]


def _looked_up(forest: Model) -> dict[int, Doubles]:
    """For each number that an encoder reads after other steps: values that come to its categories."""
    if (program := recipe_book_in(forest.features.derivation)) is None:
        return {}
    found, dtypes = {}, resolve(program.promotions, [FLOAT64] * program.n_inputs)
    for place, operations in program.recipes:
        refusing = [at for at, op in enumerate(operations) if op.kind == "look up" and op.numbers[1]]
        if refusing and place not in (forest.features.coder_of_input or {}):
            before, keys = operations[: refusing[0]], operations[refusing[0]].arrays[0]
            cells = cuts_before(before, keys, dtypes)
            lenient = Recipe(place, tuple(op for op in before if not op.kind.startswith("refuse")))
            if len(cells := cells[np.isfinite(cells) & np.isin(follow(lenient, cells, dtypes), keys)]):
                found[place] = np.resize(cells, _ROWS)
    return found


def _inputs_that_give(wanted: Doubles, forest: Model, categories: dict[int, NDArray[Any]]) -> Doubles:
    """Roughly: each input is read off the curve that numbers of every size draw through one of its features."""
    features = forest.features
    assert features.derivation is not None
    tried = np.repeat(_CANDIDATES[:, None], features.n_inputs, axis=1)
    for place, coder in (features.coder_of_input or {}).items():
        tried[:, place] = coder.code_values(categories[place].tolist())
    for _ in range(features.n_inputs + _ROWS):
        try:
            derived = features.derivation.derive(tried, None)
            break
        except RefusedCellsError as error:
            for place, refused in zip(error.inputs, error.refused, strict=True):
                tried[refused, place] = tried[refused.argmin(), place]
    else:
        return tried
    inputs, credits = np.ones_like(tried), features.credits
    for place, feature in dict(zip(credits.input.tolist(), credits.feature.tolist(), strict=True)).items():
        order = np.lexsort((tried[:, place], derived[:, feature]))
        order = order[np.isfinite(derived[order, feature])]
        if len(order):
            inputs[:, place] = np.interp(wanted[:, feature], derived[order, feature], tried[order, place])
    return inputs
