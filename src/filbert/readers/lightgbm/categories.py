"""The categories of the training frame, and what the file shows of which columns they belong to."""

import math
import re
from typing import Any

import numpy as np

from filbert.model.assembly import NodeTable, require
from filbert.model.categories import Categories, CategoryClues
from filbert.model.category_pairs import declared_pairing, pair
from filbert.readers.lightgbm.trees import Fields


def read_categories(lists: list[list[Any]], header: Fields, trailer: bytes, table: NodeTable) -> Categories:
    require(all(isinstance(values, list) for values in lists), "'pandas_categorical' is not a list of lists")
    values, ranges = tuple(map(tuple, lists)), header[b"feature_infos"].split()
    names = {name: place for place, name in enumerate(header[b"feature_names"].split(b" "))}
    require(len(ranges) == int(header[b"max_feature_idx"]) + 1, "its ranges and its features differ in number")
    fractional = _split_between_fractions(table)
    spans = tuple(math.inf if place in fractional else _span(text) for place, text in enumerate(ranges))
    if stated := re.search(rb"\n\[categorical_feature: (\d+(?:,\d+)*)\]", trailer):
        numbers = stated[1].split(b",")
    else:
        numbers = [b"%d" % place for place, text in enumerate(ranges) if _is_categorical(text)]
    clues = CategoryClues(tuple(sorted({int(number) for number in numbers if int(number) < len(ranges)})), spans)
    if stated and names.keys() >= set(numbers):
        # LightGBM takes the integer label of a categorical column for its place.
        by_label = CategoryClues(tuple(sorted({names[number] for number in numbers})), spans)
        clues = by_label if declared_pairing(values, by_label) else clues
    return Categories(values, pair(values, clues), clues=clues)


def _is_categorical(feature_info: bytes) -> bool:
    return feature_info != b"none" and not feature_info.startswith(b"[")


def _span(feature_info: bytes) -> float:
    """From the codes that training saw in a feature, or the least and greatest of its numbers."""
    if feature_info == b"none":
        return 0
    numbers = [float(text) for text in feature_info.strip(b"[]").split(b":")]
    are_codes = _is_categorical(feature_info) or all(number >= 0 and number.is_integer() for number in numbers)
    return max(numbers) + 1 if are_codes else math.inf


def _split_between_fractions(table: NodeTable) -> set[int]:
    """A threshold lies midway between two cells, so between codes it is a multiple of a half."""
    is_numeric = (table.left != -1) & (True if table.category_set is None else table.category_set < 0)
    with np.errstate(over="ignore", invalid="ignore"):
        twice = 2 * table.threshold[is_numeric]
        return set(table.feature[is_numeric][np.abs(twice - np.rint(twice)) > 1e-6].tolist())
