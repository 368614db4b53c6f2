"""XGBoost's model document, which its JSON, UBJSON and legacy binary files all hold."""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import UnsupportedModelError
from filbert.model import Answers, Features, Task
from filbert.model.assembly import check_dimensions, require
from filbert.model.ensemble import Reading
from filbert.readers.checks import numbers
from filbert.readers.draft import Draft, default_classes, even_rounds, summed
from filbert.readers.xgboost import ubjson
from filbert.readers.xgboost.categories import lost_categories, read_categories
from filbert.readers.xgboost.objectives import base_margins, objective_named
from filbert.readers.xgboost.trees import compact_tree, node_table

Document = dict[str, Any]
ESTIMATOR_KEY = "scikit_learn"


def read_json(data: bytes) -> Draft:
    return read_document(json_document(data))


def json_document(data: bytes) -> Any:
    return json.loads(data, object_hook=compact_tree)


def read_ubjson(data: bytes) -> Draft:
    return read_document(ubjson.loads(data))


def model_in(document: Document) -> Any:
    """A memory snapshot holds the model beside its training configuration."""
    return document.get("Model", document)


def read_document(document: Document) -> Draft:
    document = model_in(document)
    learner, version = document["learner"], tuple(numbers(document["version"], np.int64, "version").tolist())
    forest, tree_weights = _forest(learner["gradient_booster"])
    parameters = learner["learner_model_param"]
    n_features, n_classes = int(parameters["num_feature"]), int(parameters["num_class"])
    n_targets = int(parameters.get("num_target", 1))
    require(min(n_classes, n_targets) in (0, 1), f"it claims {n_classes} classes and {n_targets} targets")
    n_outputs = max(n_classes, n_targets, 1)
    check_dimensions(n_features, n_outputs)

    name = learner["objective"]["name"]
    objective = objective_named(name, version, n_outputs)
    intercepts = numbers([float(text) for text in parameters["base_score"].strip("[]").split(",")], np.float32, "base")
    require(len(intercepts) in (1, n_outputs), f"it has {len(intercepts)} intercepts for {n_outputs} outputs")
    base = base_margins(name, version, np.broadcast_to(intercepts, n_outputs))

    trees, n_trees = forest["trees"], int(forest["gbtree_model_param"]["num_trees"])
    require(len(trees) == n_trees, f"it has {len(trees)} of its {n_trees} trees")
    tree_output = numbers(forest["tree_info"], np.int32, "tree_info")
    table, deleted_nodes = node_table(trees, tree_output, tree_weights, n_features, n_outputs)
    categories = read_categories(forest, version)
    estimator = estimator_state(learner) or {}
    # Before 1.4, only an estimator's own state has the count of trees that tells how many make up a round.
    attributes = {"best_ntree_limit": str(estimator.get("best_ntree_limit")), **(learner.get("attributes") or {})}
    features = Features(
        n_features,
        Reading(float32=True),
        names=tuple(learner.get("feature_names") or ()) or None,
        categories=categories or lost_categories(learner, version),
        absent_is_missing=True,
        takes_pandas_codes=categories is None,
    )
    classes = _classes(estimator, objective.task, n_outputs)
    return Draft(
        "XGBoost",
        features,
        table,
        summed(base.astype(np.float64), objective.link, in_float32=True),
        Answers(n_outputs, objective.task, classes, objective.decision, objective.adjustment),
        _round_ends(forest, attributes, tree_output, n_outputs),
        best_rounds=_count(attributes, "best_iteration", plus=1),
        deleted_nodes=deleted_nodes,
    )


def _forest(booster: Document) -> tuple[Document, NDArray[np.float32]]:
    """The part that holds the trees, and DART's weights, which have moved from version to version."""
    name = booster["name"]
    if name not in ("gbtree", "dart"):
        raise UnsupportedModelError(f"the XGBoost booster {name!r:.80} is not supported; only gbtree and dart are")
    forest = (booster["gbtree"] if name == "dart" else booster)["model"]
    require(name == "gbtree" or "weight_drop" in booster or "weight_drop" in forest, "its DART weights are missing")
    weights = numbers(booster.get("weight_drop", forest.get("weight_drop", [])), np.float32, "weight_drop")
    require(len(weights) in (0, len(forest["trees"])), "its DART weights and its trees differ in number")
    return forest, weights


def estimator_state(learner: Document) -> Document | None:
    """What an estimator saved of itself: its parameters in release 1.x, and later only its type. None for a Booster."""
    if (text := (learner.get("attributes") or {}).get(ESTIMATOR_KEY)) is None:
        return None
    state: Document = json.loads(text)
    require(isinstance(state, dict), f"its attribute {ESTIMATOR_KEY!r} is not an object")
    return state


def _classes(estimator: Document, task: Task, n_outputs: int) -> tuple[NDArray[Any], ...]:
    indexes, labels = default_classes(task, n_outputs), estimator.get("_le", {}).get("classes_")
    if labels is None or len(indexes) != 1:
        return indexes
    require(np.ndim(labels) == 1 and np.array(labels).dtype.kind in "biufU", "its labels are neither numbers nor text")
    # A training set that lacks a class leaves fewer labels than outputs, and XGBoost then has no label to give.
    return (np.array(labels),) if len(labels) == len(indexes[0]) else indexes


def _count(attributes: Document, name: str, plus: int = 0) -> int | None:
    """Attributes are the user's to set, so one that is no count is ignored."""
    text = attributes.get(name, "")
    return int(text) + plus if text.isdecimal() else None


def _round_ends(
    forest: Document, attributes: Document, tree_output: NDArray[Any], n_outputs: int
) -> NDArray[Any] | None:
    n_trees = len(tree_output)
    if "iteration_indptr" in forest:
        bounds = numbers(forest["iteration_indptr"], np.int64, "iteration_indptr")
        in_order = bounds[0] == 0 and bounds[-1] == n_trees and (np.diff(bounds) >= 0).all()
        require(in_order, "its rounds do not add up to its trees")
        return bounds[1:]
    side_by_side = int(forest["gbtree_model_param"].get("num_parallel_tree", 0))
    if not side_by_side and n_outputs > 1 and n_trees:
        # Files before 1.6 leave it out, but a round's trees for one class lie together.
        side_by_side = int(np.argmax(tree_output != 0))
    elif not side_by_side:
        best_trees, best_rounds = _count(attributes, "best_ntree_limit"), _count(attributes, "best_iteration", plus=1)
        side_by_side = best_trees // best_rounds if best_trees and best_rounds else 1
    return even_rounds(n_trees, max(side_by_side, 1) * n_outputs)
