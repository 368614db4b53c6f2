"""Counts what each kernel does for a forest. `prices.py` says what each such thing takes."""

from typing import NamedTuple

import numpy as np

from filbert.engines.cpu.abreast import plan as abreast
from filbert.engines.cpu.conditions.layout import MOST_CUTS
from filbert.engines.cpu.conditions.plan import TABLED_SET_EDGES
from filbert.engines.cpu.leaves.layout import GROUP
from filbert.engines.cpu.plans import CACHE_LINE, round_up
from filbert.engines.cpu.response.layout import SUM_LANES
from filbert.engines.cpu.response.plan import float32_suffices, padded_width
from filbert.engines.cpu.simd.shapes import LANES, MOST_ENTRIES, SPAN, WORD_SPAN
from filbert.engines.cpu.sliced import tree_order
from filbert.engines.cpu.sliced.digits import leaf_steps
from filbert.engines.cpu.sliced.layout import BY_BYTE, BY_PERMUTE, MOST_LEAVES, MOST_SYMMETRIC_LEAVES
from filbert.engines.cpu.walk.plan import longest_walks
from filbert.model.ensemble import Ensemble

MOST_CONDITIONS = 1 << 20
"""Of a part. It caps the bit-sliced kernel's scratch at 64 MiB a thread."""
MOST_ABREAST_SPLITS, MOST_SET_BYTES = 1 << 20, 1 << 23
"""Each row reads all the splits, so they must stay in a cache. The bytes are those of the sets' bitmaps."""
_CACHED_NODES = 1 << 13


class Walked(NamedTuple):
    """For each row, like the next two."""

    rows: float
    columns: float
    outputs: float
    vector_adds: float
    trees: float
    steps: float
    far_steps: float
    """Times the doublings by which the nodes outgrow the nearest cache."""


class AbreastWork(NamedTuple):
    rows: float
    columns: float
    outputs: float
    vector_adds: float
    trees: float
    far_leaves: float
    cut_lists: float
    steps: float
    chunks: float
    """Of ranks, that steps look through."""
    set_lines: float
    sprigs: float


class SlicedWork(NamedTuple):
    search_levels: float
    outputs: float
    vector_adds: float
    table_spans: float
    """Of the trees whose leaves are looked up a vector at a time."""
    other_trees: float


class BlockWork(NamedTuple):
    """What a bit-sliced block takes, however few of its rows there are."""

    blocks: float
    trees: float
    turns: float
    conditions: float
    edges: float


def count_walked(ensemble: Ensemble) -> Walked:
    steps = np.minimum(ensemble.trees.depth, longest_walks(ensemble)).sum()
    steps *= (np.ceil(np.bincount(ensemble.trees.output) / GROUP) * GROUP).sum() / max(1, ensemble.n_trees)
    return Walked(*_for_any_row(ensemble), steps, steps * _doublings(ensemble))


def count_abreast(ensemble: Ensemble) -> AbreastWork | None:
    """None if the kernel cannot take the forest."""
    groups, members = abreast.group_trees(ensemble), ensemble.category_sets.members
    n_steps, n_categorical = int(groups.step_start[-1]), int(ensemble.columns.categorical.sum())
    most_ranks = n_categorical * (min(2 * len(np.unique(members)), int(members.max(initial=0)) + 2) + 2)
    set_lines = -(-n_steps * LANES // (8 * CACHE_LINE))
    if (
        np.diff(ensemble.leaf_start).max(initial=0) > abreast.MOST_LEAVES
        or len(ensemble.columns.feature) - n_categorical > MOST_ENTRIES
        or n_steps * LANES > MOST_ABREAST_SPLITS
        or most_ranks * set_lines * CACHE_LINE > MOST_SET_BYTES
    ):
        return None
    n_lists = len(abreast.list_cuts(ensemble, groups, abreast.number_nodes(ensemble, groups)[1]).list_place)
    n_chunks = 1 << (max(0, n_lists - 1) // SPAN).bit_length()
    set_lines *= n_categorical + bool(n_categorical)
    n_sprigs = ensemble.n_trees if groups.in_sprig.any() else 0
    own = ensemble.n_trees * _doublings(ensemble), n_lists, n_steps, n_steps * n_chunks, set_lines, n_sprigs
    return AbreastWork(*_for_any_row(ensemble), *own) if n_lists <= MOST_ENTRIES else None


def count_sliced(ensemble: Ensemble, n_conditions: int) -> tuple[SlicedWork, BlockWork] | None:
    """Likewise."""
    n_leaves, is_symmetric = np.diff(ensemble.leaf_start), tree_order.sliced_as_symmetric(ensemble)
    n_parts = 1 + len(ensemble.leaves.value) // tree_order.splits_a_part(ensemble, n_conditions)
    is_too_large = n_leaves > np.where(is_symmetric, MOST_SYMMETRIC_LEAVES, MOST_LEAVES)
    if is_too_large.any() or n_conditions > MOST_CONDITIONS * n_parts:
        return None
    n_turns = np.where(is_symmetric, ensemble.trees.depth, n_leaves)
    n_conditions = n_conditions if n_parts == 1 else max(n_conditions, int(n_turns.sum()))
    n_lists = max(1, n_parts * len(ensemble.columns.feature), n_conditions / MOST_CUTS)
    in_float32 = float32_suffices(ensemble, np.dtype(np.float32))
    method = tree_order.leaf_methods(ensemble, leaf_steps(ensemble, np.dtype(np.float32)))
    is_small, n_words = method < BY_BYTE, np.where((method == BY_PERMUTE) & (not in_float32), 2, 1)
    _, _, n_outputs, vector_adds, _ = _for_any_row(ensemble)
    row = SlicedWork(
        search_levels=n_lists * (2 + np.log2(1 + n_conditions / n_lists)),
        outputs=n_outputs,
        vector_adds=vector_adds,
        table_spans=(np.ceil(n_leaves / WORD_SPAN) * n_words)[is_small].sum(),
        other_trees=int((~is_small).sum()),
    )
    n_edges = np.minimum(2 * np.diff(ensemble.category_sets.start), TABLED_SET_EDGES).sum()
    return row, BlockWork(1, ensemble.n_trees, round_up(n_turns, 8).sum(), n_conditions, n_edges)


def _for_any_row(ensemble: Ensemble) -> tuple[float, float, float, float, float]:
    vector_adds = ensemble.n_trees * -(-padded_width(ensemble) // SUM_LANES) * (ensemble.leaf_width > 1)
    return 1, len(ensemble.columns.feature), ensemble.n_outputs, vector_adds, ensemble.n_trees


def _doublings(ensemble: Ensemble) -> float:
    return np.log2(max(1, ensemble.n_nodes / _CACHED_NODES))
