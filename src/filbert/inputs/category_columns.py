"""What rows show of which columns had categories in training, where the model's file leaves that open."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from filbert.errors import InputError, listed
from filbert.inputs.cells import is_gap
from filbert.inputs.column import Column
from filbert.inputs.columns import Categorical, Objects
from filbert.inputs.layouts import Layout, layout_of
from filbert.inputs.records import records_as_columns
from filbert.model import Categories, Features
from filbert.model.categories import CategoryClues, Coder
from filbert.model.category_pairs import Lists, Pairing, are_own_codes, declared_pairing, is_possible, only_pairing

_ADVICE = (
    "Load it with a sample of the training rows that has their categorical dtypes (sample=, or --sample), "
    "or pass a pandas frame with those dtypes, or a matrix of codes"
)


def coders_for(layout: Layout, features: Features) -> dict[int, Coder]:
    """By input, for the rows of one call."""
    known, categories = features.coder_of_input, features.categories
    if known is not None and not (known and features.pairs_categories_in_order and layout.is_pandas):
        return known
    assert categories is not None
    if known is not None and known.keys() == layout.columns.keys():
        return known
    columns = {place: column for place, (_, column) in layout.columns.items()}
    if known is not None:
        shown = _shown(columns)
        # LightGBM itself gives its lists to a frame's categorical columns in turn. Text can only correct a pairing.
        if len(shown) == len(known) and all(columns[place].is_coded for place in shown):
            return dict(zip(shown, features.coders, strict=True))
        is_text_elsewhere = all(place in known or columns[place].is_text for place in shown)
        if is_text_elsewhere and categories.clues and is_possible(categories.values, categories.clues, shown):
            return dict(zip(shown, features.coders, strict=True))
        return known
    assert categories.clues is not None
    if not categories.values:
        if layout.is_pandas:
            return {}
        names = [features.names[place] if features.names else place for place in categories.clues.declared]
        raise InputError(f"the model's file does not list the categories of {listed(names)}. {_ADVICE}")
    if (places := _evident(categories.values, categories.clues, columns)) is None:
        raise InputError(
            f"the rows have {len(_shown(columns))} categorical or text columns; expected {len(categories.values)}, as "
            f"in training, since LightGBM does not record which columns its categories belong to. {_ADVICE}"
        )
    return dict(zip(places, features.coders, strict=True))


def sample_columns(sample: Any, features: Features) -> dict[int, Column]:
    """By input. A matrix of numbers gives none, since it holds codes."""
    if isinstance(sample, list | tuple):
        is_named = bool(sample) and isinstance(sample[0], Mapping)
        sample = records_as_columns(sample, features) if is_named else np.array(sample, object)
    is_objects = isinstance(sample, np.ndarray) and sample.dtype == object
    if not (is_objects or isinstance(sample, Mapping) or hasattr(sample, "columns")):
        return {}
    # With categories, no column is read together with others.
    apart = replace(features, categories=Categories(((),) * features.n_inputs, tuple(range(features.n_inputs))))
    return {place: column for place, (_, column) in layout_of(sample, apart).columns.items()}


def paired_by(columns: Mapping[int, Column], categories: Categories) -> Categories:
    """With the inputs that a sample's columns show, if they settle it."""
    lists, clues = categories.values, categories.clues
    if clues is None or not columns:
        return categories
    if not lists:
        return _listed_by(columns, clues.declared) or categories
    shown = _shown(columns)
    if all(columns[place].is_coded for place in shown) and is_possible(lists, clues, shown):
        return replace(categories, features=shown)
    held = {place: _held(column) for place, column in columns.items() if math.isfinite(clues.spans[place])}
    known = [{*values, *Coder(values, np.nan).spellings} for values in lists]

    def fits(number: int, place: int) -> bool:
        return place in held and clues.spans[place] <= len(lists[number]) and held[place] <= known[number]

    places = only_pairing(len(lists), len(clues.spans), fits) or _evident(lists, clues, columns)
    if places is None or not set(places).issuperset(shown):
        return categories
    # A column that is left without a list must hold what training saw in it.
    plain = held.keys() - {*places, *clues.declared}
    is_sound = all(
        _is_code(value, clues.spans[place]) for place in plain if clues.spans[place] for value in held[place]
    )
    return replace(categories, features=places) if is_sound else categories


def _evident(lists: Lists, clues: CategoryClues, columns: Mapping[int, Column]) -> Pairing | None:
    """The columns that are categorical or text; or else the usual ones, if they hold what only their lists could."""
    if is_possible(lists, clues, shown := _shown(columns)):
        return shown
    if (declared := declared_pairing(lists, clues)) is None or not set(declared).issuperset(shown):
        return None
    for place, values in zip(declared, lists, strict=True):
        if place not in columns:
            return None
        if not (place in shown or are_own_codes(values) or all(isinstance(value, str) for value in values)):
            held, span = _held(columns[place]), clues.spans[place]
            if held.isdisjoint(values) or any(_is_code(value, span) for value in (*values, *held)):
                return None
    return declared


def _listed_by(columns: Mapping[int, Column], declared: tuple[int, ...]) -> Categories | None:
    """For a file with no lists. Only pandas keeps the order that gave the codes, but 0, 1, 2 and so on need none.

    Those must come in a column of numbers: the digits in a CSV file may have been text, which sorts otherwise.
    """
    lists = {}
    for place in declared:
        if isinstance(column := columns.get(place), Categorical):
            lists[place] = tuple(column.categories.tolist())
        elif column is None or isinstance(column, Objects) or (held := _held(column)) != set(range(len(held))):
            return None
    is_storable = all(isinstance(value, str | Real) for values in lists.values() for value in values)
    return Categories(tuple(lists.values()), tuple(lists), unseen_is_error=True) if is_storable else None


def _shown(columns: Mapping[int, Column]) -> Pairing:
    return tuple(place for place, column in columns.items() if column.is_coded or column.is_text)


def _held(column: Column) -> set[Any]:
    values, places = column.values(slice(0, len(column)), Coder((), np.nan))
    used = values if places is None else map(values.__getitem__, np.unique(places))
    return {value for value in used if isinstance(value, str | Real) and not is_gap(value)}


def _is_code(value: Any, span: float) -> bool:
    return isinstance(value, Real) and 0 <= float(value) < span and float(value).is_integer()
