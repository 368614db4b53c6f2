"""Packs Counters for their kernel, and binds the kernel that hashes their categories."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.bound_kernel import BoundKernel, Scratch
from filbert.engines.cpu.counters.layout import ABOVE, BLOCK_ROWS, BY_COLUMN, BY_ROW, EQUALS, HASH, Elements, Lookups
from filbert.engines.cpu.counters.searches import Search, arrange
from filbert.engines.cpu.native import kernels
from filbert.engines.cpu.native.library import load_kernel
from filbert.engines.cpu.plans import PackedPlan
from filbert.model.counters import NO_HASH, Above, Counters, Equals, Hash, Keys
from filbert.model.ensemble import Doubles, starts_of

_KINDS = {Hash: HASH, Equals: EQUALS, Above: ABOVE}
_PACKED: WeakKeyDictionary[Counters, BoundKernel] = WeakKeyDictionary()
_MOST_ROOMY_KEYS = 1 << 15
"""A table of no more keys gets a directory four times the size, which saves branches."""


def counters_kernel(counters: Counters, n_inputs: int) -> BoundKernel:
    """For float64 rows of that width."""
    if counters not in _PACKED:
        _PACKED[counters] = _bind(counters, n_inputs, arrange(counters))
    return _PACKED[counters]


def derive(counters: Counters, rows: Doubles) -> Doubles:
    if not (rows.flags.aligned and rows.flags.forc):
        rows = rows.copy()
    out = np.empty((len(rows), counters.n_features))
    counters_kernel(counters, rows.shape[1]).run(rows, BY_ROW if rows.flags.c_contiguous else BY_COLUMN, None, out)
    return out


def compiled_hashing() -> Callable[[Any], Doubles]:
    """A `HashCoder.code_texts`."""
    run = load_kernel(kernels.HASHES).run

    def code_texts(texts: Any) -> Doubles:
        _, starts, data = texts.buffers()
        starts, codes = np.frombuffer(starts, np.int64, len(texts) + 1, 8 * texts.offset), np.empty(len(texts))
        run(starts, np.frombuffer(data or b"", np.uint8), len(texts), codes)
        return codes

    return code_texts


def _directory(keys: Keys) -> NDArray[np.int32]:
    """For each value of the top bits, how many keys lie below all that start so."""
    bits = len(keys).bit_length() + 2 * (len(keys) <= _MOST_ROOMY_KEYS)
    counts = np.bincount((keys >> np.uint64(64 - bits)).view(np.int64) + 1, minlength=(1 << bits) + 1)
    return np.cumsum(counts[:-1], dtype=np.int32)


def _bind(counters: Counters, n_inputs: int, searches: list[Search]) -> BoundKernel:
    tables = [table for search in searches for table in search.tables]
    runs = [*(search.terms for search in searches), *(table.tests for table in tables)]
    terms, run_start = [term for run in runs for term in run], starts_of(list(map(len, runs)))
    floats: dict[tuple[int, bool], int] = {}
    hashes: dict[int, int] = {}
    elements = Elements(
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
    scratch = Scratch(4 * BLOCK_ROWS * len(floats))
    plan = Lookups(
        n_inputs=n_inputs,
        n_features=counters.n_features,
        n_numbers=len(counters.numbers),
        number_input=counters.numbers,
        n_floats=len(floats),
        float_input=[place for place, _ in floats],
        float_if_missing=[np.inf if is_above else -np.inf for _, is_above in floats],
        n_hashes=len(hashes),
        hash_input=list(hashes),
        no_hash=NO_HASH,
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
        hashes_at=scratch.take(8 * BLOCK_ROWS * len(hashes)),
        keys_at=scratch.take(8 * BLOCK_ROWS),
        places_at=scratch.take(4 * BLOCK_ROWS),
        entries_at=scratch.take(4 * BLOCK_ROWS),
        features_at=scratch.take(4 * BLOCK_ROWS * counters.n_features),
    )
    return BoundKernel(kernels.COUNTERS, PackedPlan(plan), scratch.size)
