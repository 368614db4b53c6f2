"""CatBoost's JSON export."""

import json
from itertools import pairwise
from typing import Any

import numpy as np

from filbert.errors import UnsupportedModelError
from filbert.model import limits
from filbert.model.assembly import NodeTable, check_dimensions, require
from filbert.model.counters import NO_KEY
from filbert.readers.catboost.counters import FREQUENCIES, MEANS, Combination, Counted, Counter, CountTable, check_kind
from filbert.readers.catboost.features import CatBoostInput, Listing
from filbert.readers.catboost.layout import FeatureLayout, ObliviousSplits
from filbert.readers.catboost.outputs import Document, drafted, loss_of, parsed
from filbert.readers.catboost.trees import Levels, count_nodes, symmetric_table
from filbert.readers.checks import joined, numbers
from filbert.readers.draft import Draft

_REFUSED_FEATURES = {
    "text_features": "text",
    "embedding_features": "embedding",
    "estimated_features": "text and embedding",
}
_LOSSES_OF_SEVERAL_TARGETS = (
    *("MultiRMSE", "MultiRMSEWithMissingValues", "MultiLogloss", "MultiCrossEntropy"),
    *("SurvivalAft", "PythonUserDefinedMultiTarget"),
)
_NAN_IS_ABOVE = {"AsIs": False, "AsFalse": False, "AsTrue": True}


def read_json(data: bytes) -> Draft:
    document = json.loads(data)
    info, listing = document.get("model_info", {}), _listing(document)
    _check_tables_differ(info, listing)
    layout = FeatureLayout(listing)
    scale, bias = document["scale_and_bias"]
    base = numbers(np.ravel(bias), np.float64, "scale_and_bias")
    check_dimensions(layout.n_columns, max(1, len(base)))
    if "oblivious_trees" in document:
        table = _symmetric_table(document["oblivious_trees"], layout)
    else:
        table = _nested_table(document["trees"], layout)
    return drafted(layout, table, scale, base, info)


def with_width(data: bytes, n_features: int) -> bytes:
    """An export in which the last of so many features is listed, even if it was dropped as unused."""
    document = json.loads(data)
    info = document["features_info"]
    floats, others = info["float_features"], info.get("categorical_features") or []
    if all(feature["flat_feature_index"] != n_features - 1 for feature in floats + others):
        is_named = all(feature.get("feature_id") for feature in floats)
        last = {"borders": [], "has_nans": False, "nan_value_treatment": "AsIs", "flat_feature_index": n_features - 1}
        number = floats[-1]["feature_index"] + 1 if floats else 0
        floats.append(last | {"feature_index": number, "feature_id": str(n_features - 1) if is_named else ""})
    return json.dumps(document).encode()


def _listing(document: Document) -> Listing:
    info = document["features_info"]
    for key, kind in _REFUSED_FEATURES.items():
        if info.get(key):
            raise UnsupportedModelError(f"CatBoost's {kind} features are not supported")
    categorical = info.get("categorical_features") or ()
    tables = {}
    for identifier, table in (document.get("ctr_data") or {}).items():
        stated = json.loads(identifier)
        counted = _counted(stated["identifier"], stated["type"])
        tables[counted] = _count_table(table, counted.kind)
    return Listing(
        [_float_input(feature) for feature in info.get("float_features") or ()],
        [CatBoostInput(*_position(feature)) for feature in categorical],
        [
            (each["feature_index"], numbers(each["values"], np.int32, "values"))
            for each in categorical
            if each.get("values")
        ],
        [_counter(counter) for counter in info.get("ctrs") or ()],
        tables,
    )


def _position(feature: Document) -> tuple[int, int, str]:
    return feature["feature_index"], feature["flat_feature_index"], feature.get("feature_id", "")


def _float_input(feature: Document) -> CatBoostInput:
    borders = numbers(feature.get("borders") or (), np.float32, "borders")
    return CatBoostInput(
        *_position(feature), borders, _NAN_IS_ABOVE[feature["nan_value_treatment"]] and feature["has_nans"]
    )


def _counted(elements: list[Document], kind: Any) -> Counted:
    parts: dict[str, list[Document]] = {"cat_feature_value": [], "float_feature": [], "cat_feature_exact_value": []}
    for element in elements:
        parts[element["combination_element"]].append(element)
    categories, floats, exact = parts.values()
    borders = numbers([each["border"] for each in floats], np.float32, "border").tolist()
    hashes = numbers([each["value"] for each in exact], np.int32, "value").tolist()
    combination = Combination(
        tuple(each["cat_feature_index"] for each in categories),
        tuple(zip((each["float_feature_index"] for each in floats), borders, strict=True)),
        tuple(zip((each["cat_feature_index"] for each in exact), hashes, strict=True)),
    )
    return Counted(combination, check_kind(kind))


def _counter(stated: Document) -> Counter:
    keys = ("prior_numerator", "prior_denomerator", "shift", "scale")
    numerator, denominator, shift, scale = numbers([stated[key] for key in keys], np.float32, "ctrs").tolist()
    (target_border,) = numbers([stated["target_border_idx"]], np.int32, "target_border_idx").tolist()
    counted, borders = _counted(stated["elements"], stated["ctr_type"]), stated["borders"] or ()
    return Counter(
        counted, target_border, numerator, denominator, shift, scale, numbers(borders, np.float32, "borders")
    )


def _count_table(stated: Document, kind: str) -> CountTable:
    """One list holds each key, as text, and then its counts. An empty slot of the hash table is among them."""
    items, stride = stated["hash_map"], stated["hash_stride"]
    require(2 <= stride <= len(items) and len(items) % stride == 0, "a counter's table is not made of whole rows")
    keys = np.fromiter(map(int, items[::stride]), np.uint64)
    del items[::stride]
    counts = numbers(items, np.float64 if kind in MEANS else np.int32, "hash_map").reshape(len(keys), -1)
    (denominator,) = numbers([stated["counter_denominator"]], np.int32, "counter_denominator").tolist()
    return CountTable(keys[keys != NO_KEY], counts[keys != NO_KEY], denominator)


def _check_tables_differ(info: Document, listing: Listing) -> None:
    """The export's name for a table lacks which target it counts and how that is cut, so one overwrites another."""
    if not listing.counters:
        return
    kinds = {counter.counted.kind for counter in listing.counters} - set(FREQUENCIES)
    options = parsed(info.get("params", {})).get("cat_feature_params", {})
    per_feature = (options.get("per_feature_ctrs") or {}).values()
    has_clash = (kinds and loss_of(info) in _LOSSES_OF_SEVERAL_TARGETS) or any(
        len({str(each.get("target_binarization")) for each in descriptions or () if each["ctr_type"] == kind}) > 1
        for descriptions in (options.get("simple_ctrs"), options.get("combinations_ctrs"), *per_feature)
        for kind in kinds
    )
    if has_clash or _starts_over(listing):
        raise UnsupportedModelError(
            "it may have several tables for one kind of counter on the same features, of which CatBoost's JSON keeps "
            "only one: save it as a .cbm file"
        )


def _starts_over(listing: Listing) -> bool:
    """A sum of models keeps no options. But one table's counters are in order, and those of the next start over."""
    pairs = pairwise(listing.counters)
    return any(one.counted == other.counted and one.settings >= other.settings for one, other in pairs)


def _splits(stated: list[Document], layout: FeatureLayout) -> ObliviousSplits:
    """A split on a float says all there is to know of it, but one on a counter has only its number."""
    kinds = [split["split_type"] for split in stated]
    if others := set(kinds) - {"FloatFeature", "OneHotFeature", "OnlineCtr"}:
        raise UnsupportedModelError(f"CatBoost's {others.pop()!s:.80} splits are not supported")
    has_border = np.array([kind != "OneHotFeature" for kind in kinds], np.bool_)
    borders = [split["border"] for split, kind in zip(stated, kinds, strict=True) if kind != "OneHotFeature"]
    border = numbers(borders, np.float32, "border")
    if layout.features.derivation is None and set(kinds) <= {"FloatFeature"}:
        column = np.array([layout.column_of_float.get(split["float_feature_index"], -1) for split in stated], np.int32)
        require((column >= 0).all(), "a split's feature is not in the model")
        return ObliviousSplits(column, border.astype(np.float64), np.full(len(column), -1))
    splits = layout.numbered_splits(numbers([split["split_index"] for split in stated], np.int32, "split_index"))
    require(
        np.array_equal(layout.is_one_hot(splits), ~has_border) and np.array_equal(splits.border[has_border], border),
        "a split is not the one that its number says",
    )
    return splits


def _symmetric_table(trees: list[Document], layout: FeatureLayout) -> NodeTable:
    depths = np.array([len(tree["splits"] or ()) for tree in trees], np.int64)
    n_nodes = count_nodes(depths)
    n_leaves = 1 << depths
    width = max(1, len(trees[0]["leaf_values"]) // int(n_leaves[0])) if trees else 1
    check_dimensions(layout.n_columns, width, n_nodes, width)
    value = joined([np.asarray(tree["leaf_values"]) for tree in trees], n_leaves * width, float, "leaf_values")
    splits = _splits([split for tree in trees for split in tree["splits"] or ()], layout)
    weights = [np.asarray(tree.get("leaf_weights") or ()) for tree in trees]
    weight = joined(weights, n_leaves, float, "leaf_weights") if all(map(len, weights)) else None
    return symmetric_table(layout, depths, splits, value.reshape(-1, width), weight)


def _nested_table(trees: list[Document], layout: FeatureLayout) -> NodeTable:
    """A node holds its children. All trees are taken apart together, a level at a time."""
    levels, has_split = [trees], [np.array(["split" in node for node in trees], np.bool_)]
    while has_split[-1].any():
        require(len(levels) <= limits.MAX_DEPTH, f"a tree is deeper than the limit of {limits.MAX_DEPTH:,}")
        levels.append([child for node in levels[-1] if "split" in node for child in (node["left"], node["right"])])
        has_split.append(np.array(["split" in node for node in levels[-1]], np.bool_))
    shape = Levels(has_split)
    nodes = np.fromiter((node for nodes in levels for node in nodes), object, len(shape.order))[shape.order]
    leaves = nodes[~shape.is_split].tolist()
    values = np.array([leaf["value"] for leaf in leaves])
    width = values.shape[1] if values.ndim == 2 else 1
    check_dimensions(layout.n_columns, width, len(nodes), width)
    has_weights = all("weight" in leaf for leaf in leaves)
    return shape.table(
        layout,
        _splits([node["split"] for node in nodes[shape.is_split].tolist()], layout),
        numbers(values.ravel(), float, "value").reshape(len(leaves), width),
        numbers([leaf["weight"] for leaf in leaves], float, "weight") if has_weights else None,
    )
