"""Puts a pipeline's steps in front of the trees of its last one.

Only the features that the trees read are derived. All those of one one-hot group share a single column, which says
which of them is hot, so a split on one of them becomes a test for that category.
"""

import copy
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.model.assembly import NodeTable, require
from filbert.model.categories import Categories, Coder
from filbert.model.counters import Counters
from filbert.model.derivation import CellError, Chain, Derivation
from filbert.model.ensemble import ZERO_BAND, CategorySets, Doubles, Reading
from filbert.model.features import Features
from filbert.model.formulas.moments import DateCoder
from filbert.model.steps.dtypes import PRECISIONS, resolve
from filbert.model.steps.operations import Operation
from filbert.model.steps.recipe_book import RecipeBook, follow
from filbert.model.steps.recipes import CodedInput, NumberCoder, Recipe, Steps


def in_front(steps: Steps, last: Features, table: NodeTable, missing_value: float) -> tuple[Features, NodeTable]:
    """The Features of the whole pipeline, and the trees as they read what those derive."""
    recipes, sparse = steps.recipes, steps.sparse_recipes
    read = table.feature[table.left != -1] if last.derivation is None else np.array(list(last.needed_inputs))
    read = np.unique(np.concatenate([read, [] if table.linear is None else table.linear.feature]).astype(int)).tolist()
    require(
        list(recipes) == read == list(sparse or recipes) and all(0 <= feature < last.n_inputs for feature in read),
        "the steps in its sidecar do not give the features that its trees read",
    )
    counters = None if last.derivation is None else _narrowed(last.derivation, read)
    if counters is None:
        recipes, table, is_one_to_one = _compacted(steps, table, last.reading)
        sparse = sparse if is_one_to_one else None

    def derivation(recipes: dict[int, Recipe]) -> Derivation:
        width = steps.n_inputs if steps.formulas is None else steps.formulas.n_features
        program: Derivation = RecipeBook(width, steps.promotions, tuple(recipes.values()), last.reading)
        program = program if steps.formulas is None else Chain(steps.formulas, program)
        return program if counters is None else Chain(program, counters)

    coders = {place: _coder(coded, last, missing_value) for place, coded in steps.coded.items()}
    features = Features(
        steps.n_inputs,
        Reading(missing_value=missing_value),
        categories=Categories.coded_by(coders, in_matrices=True) if coders else None,
        needed=None if len(steps.needed) == steps.n_inputs else steps.needed,
        spare_categories=steps.spare_categories,
        refuse_none=frozenset(steps.refuse_none),
        derivation=derivation(recipes),
        sparse_derivation=None if sparse is None else derivation(sparse),
        takes_sparse=sparse is not None,
        steps=steps,
        feature_names=last.names,
        n_readings=0 if steps.formulas is None else len(steps.formulas.readings),
    )
    return features, table


def _narrowed(counters: Derivation, inputs: list[int]) -> Counters:
    """For rows that have only these of its inputs."""
    assert isinstance(counters, Counters)
    place = {old: new for new, old in enumerate(inputs)}
    lookups = (
        replace(lookup, elements=tuple(part._replace(input=place[part.input]) for part in lookup.elements))
        for lookup in counters.lookups
    )
    return Counters(tuple(place[number] for number in counters.numbers), tuple(lookups), counters.n_features)


def _coder(coded: CodedInput, last: Features, missing_value: float) -> Coder:
    if coded.zone is not None:
        return DateCoder(coded.zone)
    if coded.coded_as is None:
        return (NumberCoder if coded.stays_number else Coder)(coded.known, missing_value, coded.rule)
    coder = copy.copy((last.coder_of_input or {}).get(coded.coded_as))
    require(coder is not None and coder.is_open, "the steps in its sidecar do not fit its categorical features")
    assert coder is not None
    coder.rule = coded.rule
    return coder


def _compacted(steps: Steps, table: NodeTable, reading: Reading) -> tuple[dict[int, Recipe], NodeTable, bool]:
    """Recipes numbered from zero, the table that reads them, and whether each feature has kept a column of its own."""
    is_split = table.left != -1
    by_category = is_split & (False if table.category_set is None else table.category_set >= 0)
    apart = {*table.feature[by_category].tolist(), *([] if table.linear is None else table.linear.feature.tolist())}
    variants = [resolve(steps.promotions, [precision] * steps.n_inputs) for precision in PRECISIONS]
    features = np.array(list(steps.recipes), np.intp)
    column, hot = np.zeros(len(features), np.int32), np.full(len(features), -1)
    values = np.zeros((len(features), 2))
    columns: dict[Any, int] = {}
    groups: dict[Recipe, dict[float, int]] = defaultdict(dict)
    for at, (feature, recipe) in enumerate(steps.recipes.items()):
        kinds = [operation.kind for operation in recipe.operations]
        key: Any = feature
        if "one hot" in kinds and feature not in apart:
            where = kinds.index("one hot")
            if (both := _cold_and_hot(recipe.operations[where + 1 :], variants)) is not None:
                key = Recipe(recipe.input, recipe.operations[:where])
                hot[at] = groups[key].setdefault(recipe.operations[where].numbers[0], len(groups[key]))
                values[at] = both
        column[at] = columns.setdefault(key, len(columns))
    recipes = {at: _group(key, groups[key]) if key in groups else steps.recipes[key] for key, at in columns.items()}

    splits = np.flatnonzero(is_split)
    own = features.searchsorted(table.feature[splits])
    renumbered = np.zeros(len(is_split), np.int32)
    renumbered[splits] = column[own]
    table = replace(table, feature=renumbered)
    if table.linear is not None:
        table = replace(
            table, linear=replace(table.linear, feature=column[features.searchsorted(table.linear.feature)])
        )
    if groups:
        splits, own = splits[hot[own] >= 0], own[hot[own] >= 0]
        table = _as_category_tests(table, splits, hot[own], values[own], reading)
    return recipes, table, not groups


def _cold_and_hot(operations: tuple[Operation, ...], variants: list[list[Any]]) -> Doubles | None:
    """What later steps make of a 0 and a 1, unless that depends on the dtype of the rows, or is an error."""
    try:
        first, *others = (follow(Recipe(0, operations), [0.0, 1.0], dtypes) for dtypes in variants)
    except CellError:
        return None
    return first if all(np.array_equal(first, other, equal_nan=True) for other in others) else None


def _group(start: Recipe, categories: dict[float, int]) -> Recipe:
    keys = np.sort(list(categories))
    arrays = keys, np.array([categories[key] for key in keys], np.float64)
    return Recipe(start.input, (*start.operations, Operation("look up", (float(len(keys)), 0.0), arrays)))


def _as_category_tests(
    table: NodeTable, splits: NDArray[Any], category: NDArray[Any], values: Doubles, reading: Reading
) -> NodeTable:
    """For splits whose feature has one of two values: the second for one category, and the first for all others."""
    with np.errstate(over="ignore"):
        values = values.astype(np.float32).astype(np.float64) if reading.float32 else values
    zero_is_missing = np.zeros(len(table.left), bool) if table.zero_is_missing is None else table.zero_is_missing.copy()
    is_missing = np.isnan(values) | (zero_is_missing[splits, None] & (np.abs(values) <= ZERO_BAND))
    cold_right, hot_right = np.where(
        is_missing, table.missing_right[splits, None], values >= table.threshold[splits, None]
    ).T
    zero_is_missing[splits] = False

    # With its children swapped, a split needs a set of one category and not of all the others.
    left, right, swapped = table.left.copy(), table.right.copy(), splits[cold_right]
    left[swapped], right[swapped] = table.right[swapped], table.left[swapped]
    old = table.category_sets or CategorySets(np.zeros(1, np.int64), np.empty(0, np.int32))
    n_old, n_new = len(old.start) - 1, int(category.max()) + 1
    # After one that spans any members left over, the new sets are each category alone, and then the empty one.
    start = np.concatenate([old.start, len(old.members) + np.arange(n_new + 1), [len(old.members) + n_new]])
    category_set = np.full(len(left), -1) if table.category_set is None else table.category_set.astype(np.int64)
    category_set[splits] = n_old + 1 + np.where(cold_right == hot_right, n_new, category)
    sets = CategorySets(start, np.concatenate([old.members, np.arange(n_new)]))
    return replace(
        table, left=left, right=right, zero_is_missing=zero_is_missing, category_set=category_set, category_sets=sets
    )
