"""Packs Counters for their kernel.

Most look-ups have one category and a few tests, and searching is what costs. So where it takes little room, such a
table is written out in full, for every category and outcome of its tests. All those of an input then share one search.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.counters import kernel
from filbert.engines.cpu.program import Program
from filbert.engines.cpu.simd.memory import PackedPlan, carve
from filbert.model.counters import NO_KEY, Above, Counters, Element, Equals, Hash, Keys, Lookup, keys_of_hashes, weights
from filbert.model.ensemble import Doubles, starts_of

_MOST_ENTRIES = 1 << 15
"""Of a table that is written out in full, and the most keys whose directory is made roomy."""
_MOST_GROWTH = 64
_KINDS = {Hash: kernel.HASH, Equals: kernel.EQUALS, Above: kernel.ABOVE}

Terms = list[tuple[Element, int]]
"""Elements with their weights."""


class _Table(NamedTuple):
    tests: Terms
    values: NDArray[np.float32]
    features: tuple[int, ...]


class _Search(NamedTuple):
    terms: Terms
    keys: Keys
    tables: list[_Table]


def compiled_derive(counters: Counters, n_inputs: int) -> Callable[[Doubles], Doubles]:
    """For float64 rows of that width. Raises EngineUnusableError if the kernel does not compile."""
    plan, scratch_bytes = _pack(counters, n_inputs, _searches(counters))
    program = Program(kernel.counters_kernel, PackedPlan(plan), scratch_bytes)

    def derive(rows: Doubles) -> Doubles:
        if rows.shape[1:] != (n_inputs,) or rows.dtype != np.float64:
            raise ValueError(f"expected float64 rows of {n_inputs} inputs")
        if not (rows.flags.aligned and rows.flags.forc):
            rows = rows.copy()
        out = np.empty((len(rows), counters.n_features))
        program.run(rows, kernel.BY_ROW if rows.flags.c_contiguous else kernel.BY_COLUMN, None, out)
        return out

    return derive


def _searches(counters: Counters) -> list[_Search]:
    small, alone = defaultdict(list), []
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
            searches.append(_Search(_terms((category,)), np.append(keys_of_hashes(hashes), NO_KEY), tables))
    by_elements: dict[tuple[Element, ...], _Search] = {}
    for lookup in alone:
        # A combination's counters of different kinds have mostly seen the same keys.
        search = by_elements.get(lookup.elements)
        if search is None or not np.array_equal(search.keys, lookup.keys):
            searches.append(search := _Search(_terms(lookup.elements), lookup.keys, []))
            by_elements[lookup.elements] = search
        search.tables.append(_Table([], lookup.values, lookup.features))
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


def _in_full(lookup: Lookup, hashes: NDArray[np.int64]) -> _Table:
    """For each outcome, an entry for each hash and then one for any other."""
    keys = _sums_of_tests(lookup)[:, None] + hashes.view(np.uint64) * weights(len(lookup.elements))[0]
    values = lookup.values_for(np.column_stack([keys, np.full(len(keys), NO_KEY)]).ravel())
    return _Table([(test, len(hashes) + 1 << i) for i, test in enumerate(lookup.elements[1:])], values, lookup.features)


def _directory(keys: Keys) -> NDArray[np.int32]:
    """For each value of the top bits, how many keys lie below all that start so."""
    bits = len(keys).bit_length() + 2 * (len(keys) <= _MOST_ENTRIES)
    counts = np.bincount((keys >> np.uint64(64 - bits)).view(np.int64) + 1, minlength=(1 << bits) + 1)
    return np.cumsum(counts[:-1], dtype=np.int32)


def _pack(counters: Counters, n_inputs: int, searches: list[_Search]) -> tuple[kernel.Lookups, int]:
    tables = [table for search in searches for table in search.tables]
    runs = [*(search.terms for search in searches), *(table.tests for table in tables)]
    terms, run_start = [term for run in runs for term in run], starts_of(list(map(len, runs)))
    floats: dict[tuple[int, bool], int] = {}
    hashes: dict[int, int] = {}
    elements = kernel.Elements(
        kind=[_KINDS[type(part)] for part, _ in terms],
        column=[
            floats.setdefault((part.input, part.if_missing), len(floats))
            if isinstance(part, Above)
            else hashes.setdefault(part.input, len(hashes))
            for part, _ in terms
        ],
        weight=[weight for _, weight in terms],
        code=[part.code if isinstance(part, Equals) else 0 for part, _ in terms],
        border=[part.border if isinstance(part, Above) else 0 for part, _ in terms],
    )
    directories = [_directory(search.keys) for search in searches]
    sizes = np.array(list(map(len, directories)))
    _, hashes_at, keys_at, places_at, entries_at, features_at, scratch_bytes = carve(
        *(kernel.BLOCK_ROWS * size for size in (4 * len(floats), 8 * len(hashes), 8, 4, 4, 4 * counters.n_features))
    )
    plan = kernel.Lookups(
        n_inputs=n_inputs,
        n_features=counters.n_features,
        n_numbers=len(counters.numbers),
        number_input=counters.numbers,
        n_floats=len(floats),
        float_input=[place for place, _ in floats],
        float_if_missing=[np.inf if is_above else -np.inf for _, is_above in floats],
        n_hashes=len(hashes),
        hash_input=list(hashes),
        elements=elements,
        n_searches=len(searches),
        element_start=run_start,
        shift=[65 - size.bit_length() for size in sizes.tolist()],
        directory_middle=starts_of(sizes)[:-1] + sizes // 2,
        directory=np.concatenate(directories),
        key_start=starts_of([len(search.keys) for search in searches]),
        keys=np.concatenate([search.keys for search in searches]).view(np.int64) ^ np.int64(-(2**63)),
        table_start=starts_of([len(search.tables) for search in searches]),
        test_start=run_start[len(searches) :],
        value_start=starts_of([table.values.size for table in tables]),
        feature_start=starts_of([len(table.features) for table in tables]),
        values=np.concatenate([table.values.ravel() for table in tables]),
        feature=[feature for table in tables for feature in table.features],
        hashes_at=hashes_at,
        keys_at=keys_at,
        places_at=places_at,
        entries_at=entries_at,
        features_at=features_at,
    )
    return plan, scratch_bytes
