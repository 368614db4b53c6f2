"""Reads the bytes of a Treelite checkpoint.

Treelite's own loader allocates whatever size a file claims, and reads on past the end of a short one. So the
framing is walked here first, and that walk already yields every array of a version 4 file.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import ModelError, UnsupportedModelError
from filbert.model.assembly import check_dimensions, require
from filbert.readers.checks import Cursor

Tree = dict[str, NDArray[Any]]

BINARY, REGRESSOR, MULTICLASS, RANKER, ISOLATION = range(5)
LEAF, NUMERIC, CATEGORICAL = range(3)
EQUAL, LESS, LESS_EQUAL, GREATER, GREATER_EQUAL = range(1, 6)

_FLOAT_TYPES = {2: "<f4", 3: "<f8"}
_FLOAT = None
TREE_ARRAYS = {
    "node_type": "i1",
    "cleft": "<i4",
    "cright": "<i4",
    "split_index": "<i4",
    "default_left": "u1",
    "leaf_value": _FLOAT,
    "threshold": _FLOAT,
    "cmp": "i1",
    "category_list_right_child": "u1",
    "leaf_vector": _FLOAT,
    "leaf_vector_begin": "<i8",
    "leaf_vector_end": "<i8",
    "category_list": "<u4",
    "category_list_begin": "<i8",
    "category_list_end": "<i8",
    "data_count": "<u8",
    "data_count_present": "u1",
    "sum_hess": "<f8",
    "sum_hess_present": "u1",
    "gain": "<f8",
    "gain_present": "u1",
}


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A model under Treelite's own field names."""

    float_type: str
    num_feature: int
    task_type: int
    average_tree_output: bool
    num_class: NDArray[Any]
    leaf_vector_shape: NDArray[Any]
    target_id: NDArray[Any]
    class_id: NDArray[Any]
    postprocessor: str
    sigmoid_alpha: float
    ratio_c: float
    base_scores: NDArray[Any]
    attributes: str
    trees: list[Tree]


def decode(data: bytes) -> Checkpoint:
    cursor = Cursor(data)
    major, minor, patch, threshold_type, leaf_type, n_trees = cursor.unpack("iiiBBQ")
    if major != 4 and (major, minor) != (3, 9):
        raise UnsupportedModelError(f"Treelite {major}.{minor}.{patch} wrote it; only 3.9 and 4.x checkpoints open")
    if threshold_type != leaf_type or leaf_type not in _FLOAT_TYPES:
        raise UnsupportedModelError("its thresholds and leaves are not both float32 or both float64")
    float_type = _FLOAT_TYPES[leaf_type]
    if major == 3:
        _check_version_3(cursor, float_type, n_trees)
        return decode(_upgrade(data))

    n_features, task_type, averaged, n_targets = cursor.unpack("iB?i")
    n_classes, leaf_shape, target_id, class_id = (cursor.array("<i4") for _ in range(4))
    require(len(n_classes) == n_targets, "its targets and their classes differ in number")
    require(len(target_id) == len(class_id) == n_trees, "its trees and their outputs differ in number")
    postprocessor, (alpha, ratio), base, attributes = (
        cursor.text(),
        cursor.unpack("ff"),
        cursor.array("<f8"),
        cursor.text(),
    )
    _skip_optional_fields(cursor)
    layout = {name: np.dtype(dtype or float_type) for name, dtype in TREE_ARRAYS.items()}
    trees = [_decode_tree(cursor, layout) for _ in range(n_trees)]
    require(cursor.remaining == 0, "it is damaged: more data follows the model")
    return Checkpoint(
        *(float_type, n_features, task_type, averaged, n_classes, leaf_shape, target_id, class_id),
        *(postprocessor, alpha, ratio, base, attributes, trees),
    )


def _decode_tree(cursor: Cursor, layout: dict[str, np.dtype[Any]]) -> Tree:
    n_nodes, _ = cursor.unpack("i?")
    tree = {name: cursor.array(dtype) for name, dtype in layout.items()}
    require(len(tree["cleft"]) == n_nodes, "a tree's size and its nodes disagree")
    _skip_optional_fields(cursor)
    _skip_optional_fields(cursor)
    return tree


def _skip_optional_fields(cursor: Cursor) -> None:
    """Later 4.x releases may add fields that earlier ones must be able to ignore."""
    for _ in range(*cursor.unpack("i")):
        cursor.text()
        item_size, count = cursor.unpack("QQ")
        cursor.skip(item_size * count)


def _check_version_3(cursor: Cursor, float_type: str, n_trees: int) -> None:
    """Checks all that Treelite takes on trust as it converts a 3.9 checkpoint."""
    n_features, _, _, n_classes, _, postprocessor = cursor.unpack("iB?4xII256s16x")
    check_dimensions(n_features, n_classes)
    require(b"\0" in postprocessor, "the name of its postprocessor has no end")
    node = np.dtype("V48" if float_type == "<f4" else "V56")
    for _ in range(n_trees):
        n_nodes, _ = cursor.unpack("i?")
        nodes, _, _, _, _, category_start = (cursor.array(t) for t in (node, float_type, "<u8", "<u8", "<u4", "<u8"))
        require(len(nodes) == len(category_start) - 1 == n_nodes, "a tree's size and its nodes disagree")
        cursor.skip(8)
    require(cursor.remaining == 0, "it is damaged: more data follows the model")


def _upgrade(data: bytes) -> bytes:
    import treelite

    try:
        return treelite.Model.deserialize_bytes(data).serialize_bytes()
    except treelite.TreeliteError as error:
        raise ModelError(f"Treelite refuses it: {str(error).splitlines()[0]}") from error
