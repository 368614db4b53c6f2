"""Arranges look-ups as the kernel's searches and tables.

Most look-ups have one category and a few tests, and searching is what costs. So where it takes little room, such a
table is written out in full, for every category and outcome of its tests. All those of an input then share one search.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.model.counters import NO_KEY, Counters, Element, Keys, Lookup, keys_of_hashes, weights

_MOST_ENTRIES = 1 << 15
"""Of a table that is written out in full."""
_MOST_GROWTH = 64
_MOST_MERGED_ENTRIES = 1 << 11

Terms = list[tuple[Element, int]]
"""Elements with their weights."""


class CounterTable(NamedTuple):
    tests: Terms
    values: NDArray[np.float32]
    features: tuple[int, ...]


class Search(NamedTuple):
    terms: Terms
    keys: Keys
    tables: list[CounterTable]


def arrange(counters: Counters) -> list[Search]:
    small: dict[Element, list[Lookup]] = defaultdict(list)
    alone: list[Lookup] = []
    for lookup in counters.lookups:
        is_small = _entries(lookup, 1) <= _MOST_GROWTH and len(lookup.keys) <= _MOST_ENTRIES
        (small[lookup.elements[0]] if is_small and len(lookup.categorical_inputs) == 1 else alone).append(lookup)
    searches = []
    for category, lookups in small.items():
        hashes = np.unique(np.concatenate([_categories_of(lookup) for lookup in lookups]))
        hashes = hashes[np.argsort(keys_of_hashes(hashes))]
        tables = []
        for lookup in lookups:
            if _entries(lookup, len(hashes)) <= min(_MOST_ENTRIES, _MOST_GROWTH * len(lookup.keys)):
                tables.append(_in_full(lookup, hashes))
            else:
                alone.append(lookup)
        if tables:
            searches.append(
                Search(_terms((category,)), np.append(keys_of_hashes(hashes), NO_KEY), _merged(tables, len(hashes) + 1))
            )
    by_elements: dict[tuple[Element, ...], Search] = {}
    for lookup in alone:
        # A combination's counters of different kinds have mostly seen the same keys.
        search = by_elements.get(lookup.elements)
        if search is None or not np.array_equal(search.keys, lookup.keys):
            searches.append(search := Search(_terms(lookup.elements), lookup.keys, []))
            by_elements[lookup.elements] = search
        search.tables.append(CounterTable([], lookup.values, lookup.features))
    return searches


def _terms(elements: tuple[Element, ...]) -> Terms:
    return list(zip(elements, weights(len(elements)).view(np.int64).tolist(), strict=True))


def _entries(lookup: Lookup, n_categories: int) -> int:
    return n_categories << len(lookup.elements) - 1


def _sums_of_tests(lookup: Lookup) -> Keys:
    """What they add to the key, for each outcome. Bit `i` of an outcome's number is test `i`."""
    sums = np.zeros(1, np.uint64)
    for weight in weights(len(lookup.elements))[1:]:
        sums = np.concatenate([sums, sums + weight])
    return sums


def _categories_of(lookup: Lookup) -> NDArray[np.int64]:
    """Every 32-bit hash that makes one of its keys, with some outcome of the tests."""
    inverse = np.uint64(pow(int(weights(len(lookup.elements))[0]), -1, 2**64))
    candidates = ((lookup.keys[:-1, None] - _sums_of_tests(lookup)) * inverse).view(np.int64)
    return candidates[candidates == candidates.astype(np.int32)]


def _in_full(lookup: Lookup, hashes: NDArray[np.int64]) -> CounterTable:
    """For each outcome, an entry for each hash and then one for any other."""
    keys = _sums_of_tests(lookup)[:, None] + hashes.view(np.uint64) * weights(len(lookup.elements))[0]
    values = lookup.values_for(np.column_stack([keys, np.full(len(keys), NO_KEY)]).ravel())
    return CounterTable(
        [(test, len(hashes) + 1 << i) for i, test in enumerate(lookup.elements[1:])], values, lookup.features
    )


def _merged(tables: list[CounterTable], n_places: int) -> list[CounterTable]:
    """Small tables that add to the same features become one, with the tests of them all."""
    merged: list[CounterTable] = []
    for table in sorted(tables, key=lambda table: table.features):
        n_outcomes = len(merged[-1].values) // n_places if merged else 0
        if merged and merged[-1].features == table.features and n_outcomes * len(table.values) <= _MOST_MERGED_ENTRIES:
            first, width = merged.pop(), len(table.features)
            values = table.values.reshape(-1, 1, n_places, width) + first.values.reshape(-1, n_places, width)
            tests = [*first.tests, *((test, weight * n_outcomes) for test, weight in table.tests)]
            table = CounterTable(tests, values.reshape(-1, width), table.features)
        merged.append(table)
    return merged
