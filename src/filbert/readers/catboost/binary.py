"""CatBoost's own format, `.cbm`: a signature, a FlatBuffer with the trees, and then one for each counter's table.

The enums list the fields of each table in the order of CatBoost's schemas (`libs/model/flatbuffers`).
"""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import UnsupportedModelError
from filbert.model import limits
from filbert.model.assembly import NodeTable, check_dimensions, require
from filbert.model.counters import NO_KEY
from filbert.model.ensemble import Doubles, starts_of
from filbert.readers.catboost.counters import (
    FREQUENCIES,
    KINDS,
    MEANS,
    Combination,
    Counted,
    Counter,
    CountTable,
    check_kind,
)
from filbert.readers.catboost.features import CatBoostInput, Listing
from filbert.readers.catboost.flatbuffers import FlatBuffer, FlatTable
from filbert.readers.catboost.layout import FeatureLayout
from filbert.readers.catboost.outputs import drafted
from filbert.readers.catboost.trees import Levels, count_nodes, symmetric_table
from filbert.readers.checks import Cursor
from filbert.readers.draft import Draft

SIGNATURE = b"CBM1"
WIDTH_KEY = "filbert_n_features"
"""Metadata that keeps a row's width, which CatBoost forgets when it drops unused features."""

_VERSION = "FlabuffersModel_v1"  # Spelt so.
_COUNTERS_PART = "static_provider_v1"
_NAN_AS_TRUE = 2
_NO_ROW = 2**32 - 1
_SLOT = np.dtype([("key", "<u8"), ("row", "<u4")])

Core = IntEnum("Core", "VERSION TREES METADATA PARTS", start=0)
Trees = IntEnum(
    "Trees",
    "N_OUTPUTS SPLITS SIZES STARTS CATEGORICAL FLOATS ONE_HOT COUNTERS VALUES WEIGHTS STEPS NODE_VALUES "
    "TEXT ESTIMATED SCALE BIAS BIASES REPACKED_SPLITS EMBEDDINGS",
    start=0,
)
Float = IntEnum("Float", "HAS_NANS INDEX PLACE BORDERS NAME NAN_TREATMENT", start=0)
Categorical = IntEnum("Categorical", "INDEX PLACE NAME", start=0)
Ctr = IntEnum("Ctr", "COUNTED TARGET_BORDER NUMERATOR DENOMINATOR SHIFT SCALE", start=0)
Counts = IntEnum("Counts", "COUNTED SLOTS COUNTS DENOMINATOR N_CLASSES", start=0)


def read_binary(data: bytes) -> Draft:
    trees, listing, info = _open(data)
    layout = FeatureLayout(listing)
    width = trees.number(Trees.N_OUTPUTS, "i")
    check_dimensions(layout.n_columns, width)
    base = trees.array(Trees.BIASES, "<f8")
    if not len(base):
        base = np.full(width, trees.number(Trees.BIAS, "d"))
    require(len(base) == width, f"it has {len(base)} biases for {width} outputs")
    return drafted(layout, _node_table(trees, layout, width), trees.number(Trees.SCALE, "d", 1), base, info)


def has_categories(data: bytes) -> bool:
    """That anything reads."""
    return _open(data)[1].has_categories


def _open(data: bytes) -> tuple[FlatTable, Listing, dict[str, str]]:
    cursor = Cursor(data, len(SIGNATURE))
    core = _next_buffer(cursor)
    if (version := core.text(Core.VERSION)) != _VERSION:
        raise UnsupportedModelError(f"it is damaged, or in a later format of CatBoost's: {version!r:.40}")
    trees = core.table(Core.TREES)
    for field, kind in ((Trees.TEXT, "text"), (Trees.EMBEDDINGS, "embedding"), (Trees.ESTIMATED, "text and embedding")):
        if trees.tables(field):
            raise UnsupportedModelError(f"CatBoost's {kind} features are not supported")
    tables: dict[Counted, CountTable] = {}
    for part in core.texts(Core.PARTS):
        if part != _COUNTERS_PART:
            raise UnsupportedModelError(f"it is damaged, or has a part that is not supported: {part!r:.40}")
        tables.update(_count_table(_next_buffer(cursor)) for _ in range(_size(cursor)))
    info = {pair.text(0): pair.text(1) for pair in core.tables(Core.METADATA)}
    listing = Listing(
        [_float_input(feature) for feature in trees.tables(Trees.FLOATS)],
        [_categorical_input(feature) for feature in trees.tables(Trees.CATEGORICAL)],
        [(feature.number(0, "i", -1), feature.array(1, "<i4")) for feature in trees.tables(Trees.ONE_HOT)],
        [_counter(feature.table(0), feature.array(1, "<f4")) for feature in trees.tables(Trees.COUNTERS)],
        tables,
        int(info.get(WIDTH_KEY, 0)),
    )
    return trees, listing, info


def _size(cursor: Cursor) -> int:
    """Takes 32 bits, unless those are all set and 64 follow."""
    (size,) = cursor.unpack("I")
    return size if size != 2**32 - 1 else cursor.unpack("Q")[0]


def _next_buffer(cursor: Cursor) -> FlatTable:
    start = cursor.skip(_size(cursor))
    return FlatBuffer(memoryview(cursor.data)[start : cursor.position]).root()


def _float_input(feature: FlatTable) -> CatBoostInput:
    return CatBoostInput(
        feature.number(Float.INDEX, "i", -1),
        feature.number(Float.PLACE, "i", -1),
        feature.text(Float.NAME),
        feature.array(Float.BORDERS, "<f4"),
        feature.number(Float.HAS_NANS, "?", False) and feature.number(Float.NAN_TREATMENT, "b") == _NAN_AS_TRUE,
    )


def _categorical_input(feature: FlatTable) -> CatBoostInput:
    index, place = feature.number(Categorical.INDEX, "i", -1), feature.number(Categorical.PLACE, "i", -1)
    return CatBoostInput(index, place, feature.text(Categorical.NAME))


def _counted(stated: FlatTable) -> Counted:
    parts, kind = stated.table(0), stated.number(1, "B")
    layouts = ("<i4", "<i4,<f4", "<i4,<i4")
    combination = Combination(*(tuple(parts.array(field, dtype).tolist()) for field, dtype in enumerate(layouts)))
    return Counted(combination, check_kind(KINDS[kind] if kind < len(KINDS) else kind), stated.number(2, "i"))


def _counter(stated: FlatTable, borders: NDArray[np.float32]) -> Counter:
    return Counter(
        _counted(stated.table(Ctr.COUNTED)),
        stated.number(Ctr.TARGET_BORDER, "i"),
        stated.number(Ctr.NUMERATOR, "f"),
        stated.number(Ctr.DENOMINATOR, "f", 1),
        stated.number(Ctr.SHIFT, "f"),
        stated.number(Ctr.SCALE, "f", 1),
        borders,
    )


def _count_table(stated: FlatTable) -> tuple[Counted, CountTable]:
    """A hash table's slots give each key a row of the counts."""
    counted, blob = _counted(stated.table(Counts.COUNTED)), stated.array(Counts.COUNTS, np.uint8)
    slots = stated.array(Counts.SLOTS, np.uint8)
    width = 2 if counted.kind in MEANS else 1 if counted.kind in FREQUENCIES else stated.number(Counts.N_CLASSES, "i")
    n_slots, spare_bytes = divmod(len(slots), _SLOT.itemsize)
    require(
        1 <= width <= limits.MAX_OUTPUTS
        and not len(blob) % (4 * width)
        and not spare_bytes
        and n_slots.bit_count() == 1,
        "a counter's table is not made of whole rows",
    )
    counts: NDArray[Any] = blob.view("<i4").reshape(-1, width)
    if counted.kind in MEANS:
        counts = np.column_stack([blob.view("<f4")[::2], counts[:, 1]])
    keys, rows = slots.view(_SLOT)["key"], slots.view(_SLOT)["row"]
    used = np.flatnonzero((keys != NO_KEY) & (rows != _NO_ROW))
    keys, rows = keys[used], rows[used]
    require(len(rows) <= len(counts) and (rows < len(counts)).all(), "a counter's table has a key with no counts")
    return counted, CountTable(keys, counts.take(rows, axis=0), stated.number(Counts.DENOMINATOR, "i"))


def _node_table(trees: FlatTable, layout: FeatureLayout, width: int) -> NodeTable:
    splits, sizes = trees.array(Trees.SPLITS, "<i4"), trees.array(Trees.SIZES, "<i4").astype(np.int64)
    start = starts_of(sizes)
    require(
        (sizes >= 0).all()
        and start[-1] == len(splits)
        and np.array_equal(start[:-1], trees.array(Trees.STARTS, "<i4")),
        "its trees' sizes do not fit its splits",
    )
    values, weights = trees.array(Trees.VALUES, "<f8"), trees.array(Trees.WEIGHTS, "<f8")
    n_leaves, spare = divmod(len(values), width)
    require(not spare and len(weights) in (0, n_leaves), "its leaves' values and weights differ in number")
    check_dimensions(layout.n_columns, width, 2 * n_leaves, width)
    leaves = values.reshape(n_leaves, width), weights if len(weights) == n_leaves else None
    if len(trees.array(Trees.STEPS, "<u4")):
        return _stepping_table(trees, layout, start, *leaves)
    require(count_nodes(sizes) == 2 * n_leaves - len(sizes), "its leaves do not fit its trees' depths")
    return symmetric_table(layout, sizes, layout.numbered_splits(splits), *leaves)


def _stepping_table(
    trees: FlatTable, layout: FeatureLayout, start: NDArray[Any], values: Doubles, weights: Doubles | None
) -> NodeTable:
    """A node steps forward to each child. A step of 0 ends at the node's own leaf, so it may be a leaf and a split."""
    steps, value_at = trees.array(Trees.STEPS, "<u4").view("<u2").reshape(-1, 2), trees.array(Trees.NODE_VALUES, "<u4")
    sizes, n_trees = np.diff(start), len(start) - 1
    require(len(steps) == len(value_at) == start[-1] and (sizes > 0).all(), "its trees' sizes do not fit its nodes")
    children = np.arange(len(steps))[:, None] + steps
    require((children < np.repeat(start[1:], sizes)[:, None]).all(), "a node's child is not in its tree")
    n_parents = np.bincount(np.concatenate([start[:-1], children[steps > 0]]), minlength=len(steps))
    require((n_parents == 1).all(), "a node has two parents, or none")

    splits_again = (steps[:, 0] | steps[:, 1]) > 0
    levels, has_split = [start[:-1]], [splits_again[start[:-1]]]
    while len(parents := levels[-1][has_split[-1]]):
        require(len(levels) <= limits.MAX_DEPTH, f"a tree is deeper than the limit of {limits.MAX_DEPTH:,}")
        levels.append(children[parents].ravel())
        has_split.append(splits_again[levels[-1]] & (steps[parents].ravel() > 0))
    shape = Levels(has_split)
    node = np.concatenate(levels)[shape.order]
    leaf, spare = np.divmod(value_at[node[~shape.is_split]], values.shape[1])
    require(
        not spare.any() and np.array_equal(np.sort(leaf), np.arange(len(values))), "its leaves do not fit their values"
    )
    tree = shape.tree[~shape.is_split]
    first_leaf = np.minimum.reduceat(leaf, np.searchsorted(tree, np.arange(n_trees)))
    splits = layout.numbered_splits(trees.array(Trees.SPLITS, "<i4")[node[shape.is_split]])
    return shape.table(
        layout, splits, values[leaf], None if weights is None else weights[leaf], leaf - first_leaf[tree]
    )
