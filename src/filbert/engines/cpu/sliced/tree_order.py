"""Orders a forest's trees for the bit-sliced kernel, and groups them into bundles and parts."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.native import instruction_sets
from filbert.engines.cpu.simd import target
from filbert.engines.cpu.simd.shapes import ADDS_CHUNKS, PERMUTES_WORDS, WORD_SPAN
from filbert.engines.cpu.sliced import layout as sliced
from filbert.engines.symmetry import symmetric_trees
from filbert.model.ensemble import Bools, Doubles, Ensemble, Offsets

_MOST_SHUFFLED_LEAVES = {
    instruction_sets.AVX512_VBMI: 256,
    instruction_sets.NEON: 128,
    instruction_sets.PORTABLE: 0,
}.get(target.TARGET, 96)
"""Past these, plain loads are expected to be faster."""
_CACHED_CONDITIONS = 6144
"""Their bitmaps take 384 KiB."""
_CONDITIONS_A_COLUMN = 64
"""Each part ranks the rows again, which takes about as long for a column as so many conditions do."""


class Grouping(NamedTuple):
    """All but the first are in the kernel's order of trees."""

    order: Offsets
    is_symmetric: Bools
    method: NDArray[np.int64]
    bundle_start: Offsets
    part_start: Offsets
    """Among the bundles."""


def group_trees(ensemble: Ensemble, steps: Doubles) -> Grouping:
    """A bundle is up to BUNDLE trees of one output, symmetry, method and part."""
    n_leaves, is_symmetric = np.diff(ensemble.leaf_start), sliced_as_symmetric(ensemble)
    method = leaf_methods(ensemble, steps)
    order = np.lexsort((n_leaves, is_symmetric, method, ensemble.trees.output))
    n_leaves, is_symmetric, method = n_leaves[order], is_symmetric[order], method[order]
    part = np.cumsum(n_leaves) // splits_a_part(ensemble, count_conditions(ensemble))
    is_new_part = np.diff(part, prepend=-1) != 0
    kinds = np.stack([ensemble.trees.output[order], is_symmetric, method])
    kind = np.cumsum(is_new_part | np.diff(kinds, prepend=-1).any(axis=0))
    first_trees = np.flatnonzero((np.arange(len(kind)) - np.searchsorted(kind, kind)) % sliced.BUNDLE == 0)
    part_start = np.append(np.flatnonzero(is_new_part[first_trees]), len(first_trees))
    return Grouping(order, is_symmetric, method, np.append(first_trees, len(order)), part_start)


def sliced_as_symmetric(ensemble: Ensemble) -> Bools:
    """A tiny tree that is symmetric by chance would only break up the others' bundles."""
    is_symmetric = symmetric_trees(ensemble)
    return is_symmetric if is_symmetric.all() else is_symmetric & (ensemble.trees.depth > 3)


def leaf_methods(ensemble: Ensemble, steps: Doubles) -> NDArray[np.int64]:
    """Per tree, given `leaf_steps`."""
    n_leaves, has_digits = np.diff(ensemble.leaf_start), steps > 0
    most_permuted = np.where(has_digits & (not ADDS_CHUNKS), WORD_SPAN, 4 * WORD_SPAN) * PERMUTES_WORDS
    are_few = n_leaves <= most_permuted, has_digits & (n_leaves <= _MOST_SHUFFLED_LEAVES), n_leaves <= 256
    return np.select([each & (ensemble.leaf_width == 1) for each in are_few], range(3), sliced.BY_TWO_BYTES)


def splits_a_part(ensemble: Ensemble, n_conditions: int) -> int:
    """Parts pay where the conditions outgrow the cache and few splits share one, as in a random forest."""
    size = max(_CACHED_CONDITIONS, _CONDITIONS_A_COLUMN * len(ensemble.columns.feature))
    return size if n_conditions > max(2 * size, ensemble.n_nodes // 8) else ensemble.n_nodes + 1


def count_conditions(ensemble: Ensemble) -> int:
    """Close to the number of distinct conditions, for the price of one sort."""
    nodes, inner = ensemble.nodes, ensemble.nodes.column >= 0
    fingerprints = nodes.threshold[inner].view(np.int64) + nodes.column[inner] * np.int64(0x9E3779B97F4A7C1)
    fingerprints += nodes.category_set[inner]
    fingerprints.sort()
    return int(np.count_nonzero(np.diff(fingerprints))) + 1
