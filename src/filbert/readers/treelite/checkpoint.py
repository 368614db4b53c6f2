"""A Treelite model as a Draft."""

import json
import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from filbert.errors import UnsupportedModelError
from filbert.model import Answers, Decision, Features, Isolation, Task
from filbert.model.assembly import NodeTable, check_dimensions, require
from filbert.model.ensemble import (
    ZERO_BAND,
    Bools,
    CategorySets,
    Doubles,
    LinearTerms,
    Reading,
    ragged_take,
    starts_of,
    thresholds_above,
)
from filbert.model.links import Link
from filbert.readers.checks import joined
from filbert.readers.draft import Draft, default_classes, even_rounds, summed
from filbert.readers.treelite import layout
from filbert.readers.treelite.layout import Checkpoint, Tree

OFFSET_ATTRIBUTE = "sklearn_iforest_offset"
CATEGORIES_ATTRIBUTE = "filbert_categories_in_sidecar"
ROUNDING_ATTRIBUTE = "filbert_rounds_rows_to_float32"
WEIGHT_ATTRIBUTE = "filbert_total_weight"
LINEAR_ATTRIBUTE = "filbert_coefficients"
"""Of a linear model: a list for each tree, which is one leaf that holds the intercept."""
SAMME = "filbert_samme"
"""AdaBoost's postprocessor, which first divides by the total weight. Other readers refuse the name."""

_LINKS = {
    "identity": Link.IDENTITY,
    "identity_multiclass": Link.IDENTITY,
    "signed_square": Link.SIGNED_SQUARE,
    "hinge": Link.STEP,
    "sigmoid": Link.SIGMOID,
    "multiclass_ova": Link.SIGMOID,
    "softmax": Link.SOFTMAX,
    "exponential": Link.EXP,
    "exponential_standard_ratio": Link.EXP,
    "logarithm_one_plus_exp": Link.SOFTPLUS,
}


def read_checkpoint(data: bytes) -> Draft:
    source = layout.decode(data)
    require(len(source.num_class) > 0 and source.num_class.min() > 0, "a target has no classes")
    n_outputs = len(source.num_class) * int(source.num_class.max())
    check_dimensions(source.num_feature, n_outputs)
    # Checkpoints of 3.9 have one base score for all classes.
    require(len(source.base_scores) in (1, n_outputs), "its base scores and its outputs differ in number")
    attributes = json.loads(source.attributes or "{}")
    link, link_scale, isolation = _link(source, attributes)
    task = Task.ANOMALY if isolation else _task(source)
    classes = tuple(map(np.arange, source.num_class)) if task is Task.MULTICLASS else default_classes(task, n_outputs)

    table = _node_table(source, n_outputs)
    if LINEAR_ATTRIBUTE in attributes:
        table = _with_terms(table, np.array(attributes[LINEAR_ATTRIBUTE], np.float64), source.num_feature)
    trees_per_round = max(1, n_outputs // table.value.shape[1])
    in_turn = table.tree_output == np.arange(len(source.trees)) % trees_per_round * table.value.shape[1]
    # Fewer of AdaBoost's trees would have another total weight.
    has_rounds = in_turn.all() and source.postprocessor != SAMME and table.linear is None
    is_xgboost = source.float_type == "<f4"
    reading = Reading(float32=_rounds_rows(source, attributes))
    decision = Decision(boundary=-isolation.offset) if isolation else Decision()
    response = summed(np.broadcast_to(source.base_scores, n_outputs), link, link_scale, in_float32=is_xgboost)
    if source.postprocessor == SAMME:
        require(0 < attributes[WEIGHT_ATTRIBUTE] < math.inf, "its total weight is not a positive number")
        response = replace(response, divisor=response.divisor * attributes[WEIGHT_ATTRIBUTE])
    return Draft(
        "Treelite",
        Features(source.num_feature, reading, absent_is_missing=is_xgboost),
        table,
        response,
        Answers(n_outputs, task, classes, decision, isolation=isolation),
        even_rounds(len(source.trees), trees_per_round) if has_rounds else None,
        averaged=source.average_tree_output,
        needs_categories=CATEGORIES_ATTRIBUTE in attributes,
    )


def _with_terms(table: NodeTable, weights: Doubles, n_features: int) -> NodeTable:
    fits = weights.shape == (len(table.left), n_features) and np.isfinite(weights).all()
    require(fits, "its coefficients are not finite numbers, one for each feature")
    start = np.arange(len(weights) + 1) * n_features
    feature = np.tile(np.arange(n_features, dtype=np.int32), len(weights))
    return replace(table, linear=LinearTerms(table.value[:, 0].astype(np.float64), start, feature, weights.ravel()))


def _rounds_rows(source: Checkpoint, attributes: dict[str, Any]) -> bool:
    """Whether the training library rounds rows to float32. filbert's own checkpoints say, save its first release's."""
    if ROUNDING_ATTRIBUTE in attributes:
        return attributes[ROUNDING_ATTRIBUTE] is True
    # Of Treelite's loaders only XGBoost's writes float32, and only that of scikit-learn's exact trees gives both
    # counts and weights, as the first release did too. Both libraries round.
    is_scikit_learn = all(_has(tree, "data_count") and _has(tree, "sum_hess") for tree in source.trees)
    return source.float_type == "<f4" or is_scikit_learn


def _task(source: Checkpoint) -> Task:
    require(source.task_type <= layout.ISOLATION, f"its task type {source.task_type} is unknown")
    return {layout.BINARY: Task.BINARY, layout.MULTICLASS: Task.MULTICLASS}.get(source.task_type, Task.REGRESSION)


def _link(source: Checkpoint, attributes: dict[str, Any]) -> tuple[Link, float, Isolation | None]:
    name = source.postprocessor
    if name == SAMME:
        (n_classes,) = source.num_class.tolist()
        return (Link.SIGMOID, 1.0, None) if n_classes == 1 else (Link.SOFTMAX, 1 / (n_classes - 1), None)
    if name not in _LINKS:
        raise UnsupportedModelError(f"the Treelite postprocessor {name!r:.80} is not supported")
    link = _LINKS[name]
    if len(source.num_class) > 1 and (link is Link.SOFTMAX or (np.ptp(source.num_class) and link is not Link.IDENTITY)):
        raise UnsupportedModelError(f"the postprocessor {name!r} is not supported for several multiclass targets")
    if name == "exponential_standard_ratio":
        isolation = Isolation(source.ratio_c, float(attributes.get(OFFSET_ATTRIBUTE, -0.5)))
        return link, -math.log(2) / source.ratio_c, isolation
    return link, source.sigmoid_alpha if link is Link.SIGMOID else 1.0, None


def _node_table(source: Checkpoint, n_outputs: int) -> NodeTable:
    trees = source.trees
    sizes = np.array([len(tree["cleft"]) for tree in trees], np.int64)
    tree_output, width = _tree_outputs(source)
    check_dimensions(source.num_feature, n_outputs, int(sizes.sum()), width)

    def field(name: str, dtype: DTypeLike) -> NDArray[Any]:
        return _field(trees, name, sizes, dtype)

    left, right, kind = field("cleft", np.int32), field("cright", np.int32), field("node_type", np.int8)
    is_leaf, numeric, categorical = (kind == code for code in (layout.LEAF, layout.NUMERIC, layout.CATEGORICAL))
    require(np.array_equal(left != -1, numeric | categorical), "a node's type disagrees with its children")
    require((is_leaf | numeric | categorical).all(), "a node has an unknown type")
    test = field("cmp", np.int8)
    if (test[numeric] == layout.EQUAL).any():
        raise UnsupportedModelError("splits that test a number for equality are not supported")
    require(((test >= layout.LESS) & (test <= layout.GREATER_EQUAL))[numeric].all(), "a split has an unknown test")
    threshold = np.where(numeric, field("threshold", np.float64), 0)
    # Only LightGBM splits at the lower edge of the zero band, and it reads the edge itself as zero.
    passes_equal = ((test == layout.LESS_EQUAL) & (threshold != -ZERO_BAND)) | (test == layout.GREATER)
    # A row that passes the test goes left, so with > and >= the children change places.
    swapped = np.where(categorical, ~field("category_list_right_child", np.bool_), numeric & (test >= layout.GREATER))
    # Every number fails a test against NaN. To the Ensemble, NaN is the threshold that none reaches.
    first_right = np.where(passes_equal, thresholds_above(threshold), threshold)
    first_right[np.isnan(threshold) & ~swapped] = -np.inf
    start, members = _ragged(trees, sizes, "category_list", categorical, np.int64)
    weights = next((name for name in ("sum_hess", "data_count") if all(_has(tree, name) for tree in trees)), None)
    return NodeTable(
        tree_size=sizes,
        tree_output=tree_output,
        left=np.where(swapped, right, left),
        right=np.where(swapped, left, right),
        feature=field("split_index", np.int32),
        threshold=first_right,
        missing_right=field("default_left", np.bool_) == swapped,
        value=_leaf_values(trees, sizes, is_leaf, width),
        weight=None if weights is None else field(weights, np.float64),
        category_set=np.where(categorical, np.cumsum(categorical) - 1, -1),
        category_sets=CategorySets(start, members),
    )


def _field(trees: list[Tree], name: str, sizes: Any, dtype: DTypeLike) -> NDArray[Any]:
    return joined([tree[name] for tree in trees], sizes, dtype, name)


def _has(tree: Tree, statistic: str) -> bool:
    present = tree[statistic + "_present"]
    return len(present) > 0 and bool(present.all())


def _tree_outputs(source: Checkpoint) -> tuple[NDArray[Any], int]:
    """Each tree's first output, and the width of a leaf. A tree's target or class of -1 means all of them."""
    n_targets, n_classes = len(source.num_class), int(source.num_class.max())
    leaf_targets, leaf_classes = source.leaf_vector_shape.tolist()
    for ids, count, in_leaf in (
        (source.target_id, n_targets, leaf_targets),
        (source.class_id, n_classes, leaf_classes),
    ):
        fits = np.where(ids == -1, in_leaf == count, (in_leaf == 1) & (ids >= 0) & (ids < count))
        require(in_leaf in (1, count) and fits.all(), "a tree's target or class does not fit the shape of its leaves")
    if leaf_targets > 1 and leaf_classes < n_classes:
        raise UnsupportedModelError("leaves that hold one class of each of several targets are not supported")
    first = source.target_id.clip(0).astype(np.int64) * n_classes + source.class_id.clip(0)
    return first, leaf_targets * leaf_classes


def _ragged(
    trees: list[Tree], sizes: NDArray[Any], name: str, chosen: Bools, dtype: DTypeLike
) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """The chosen nodes' lists, as their starts and their items."""
    lengths = np.array([len(tree[name]) for tree in trees], np.int64)
    tree = np.repeat(np.arange(len(trees)), sizes)[chosen]
    begin, end = (_field(trees, f"{name}_{edge}", sizes, np.int64)[chosen] for edge in ("begin", "end"))
    require(((begin >= 0) & (begin <= end) & (end <= lengths[tree])).all(), f"a node's '{name}' is not in its tree")
    require((end - begin).sum() == lengths.sum(), f"'{name}' does not match the nodes that use it")
    bounds = (np.stack([begin, end], axis=1) + starts_of(lengths)[tree, None]).ravel()
    start, items = ragged_take(bounds, np.arange(0, len(bounds), 2))
    return start, _field(trees, name, lengths, dtype)[items]


def _leaf_values(trees: list[Tree], sizes: NDArray[Any], is_leaf: Bools, width: int) -> Doubles:
    if width == 1 and not any(len(tree["leaf_vector"]) for tree in trees):
        return _field(trees, "leaf_value", sizes, np.float64)[:, None]
    start, items = _ragged(trees, sizes, "leaf_vector", is_leaf, np.float64)
    require((np.diff(start) == width).all(), f"a leaf does not hold {width} values")
    value = np.zeros((len(is_leaf), width))
    value[is_leaf] = items.reshape(-1, width)
    return value
