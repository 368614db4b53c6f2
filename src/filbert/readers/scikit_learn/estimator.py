"""Fitted scikit-learn estimators, as a Treelite checkpoint and Notes."""

import json
from dataclasses import replace
from numbers import Number
from typing import Any

import numpy as np

from filbert.errors import ModelError, UnsupportedModelError
from filbert.model import Categories, Decision, Isolation
from filbert.readers.estimators import check_not_overridden, installed_release
from filbert.readers.notes import Notes, Saved
from filbert.readers.scikit_learn.committees import bagged_trees, members_of, voting_trees
from filbert.readers.scikit_learn.linear_models import is_linear, terms_of
from filbert.readers.scikit_learn.trees import (
    class_shares,
    exact_tree,
    histogram_tree,
    lone_leaf,
    unencoded_histogram_tree,
)
from filbert.readers.treelite import layout
from filbert.readers.treelite.checkpoint import (
    CATEGORIES_ATTRIBUTE,
    LINEAR_ATTRIBUTE,
    OFFSET_ATTRIBUTE,
    ROUNDING_ATTRIBUTE,
    SAMME,
    WEIGHT_ATTRIBUTE,
)
from filbert.readers.treelite.layout import Checkpoint, Tree
from filbert.readers.treelite.writer import encode

_POSTPROCESSORS = {
    "IdentityLink": ("identity", 1.0),
    "LogLink": ("exponential", 1.0),
    "LogitLink": ("sigmoid", 1.0),
    "HalfLogitLink": ("sigmoid", 2.0),
    "MultinomialLogit": ("softmax", 1.0),
    # In 1.3, GradientBoosting's losses have no link of their own.
    **dict.fromkeys(("LeastSquaresError", "LeastAbsoluteError"), ("identity", 1.0)),
    **dict.fromkeys(("HuberLossFunction", "QuantileLossFunction"), ("identity", 1.0)),
    "BinomialDeviance": ("sigmoid", 1.0),
    "ExponentialLoss": ("sigmoid", 2.0),
    "MultinomialDeviance": ("softmax", 1.0),
}


def capture(estimator: Any) -> Saved:
    ancestors = [kind.__name__ for kind in type(estimator).__mro__ if kind.__module__.startswith("sklearn.")]
    convert = _linear if is_linear(estimator) else next(filter(None, map(_CONVERTERS.get, ancestors)), None)
    if convert is None:
        raise UnsupportedModelError(
            f"{type(estimator).__name__} is not supported. Of scikit-learn, filbert takes DecisionTree, ExtraTree, "
            "RandomForest, ExtraTrees, GradientBoosting, HistGradientBoosting, Bagging, AdaBoostClassifier, "
            "IsolationForest and linear models, alone or in pipelines, searches, calibrators, thresholds, Voting, "
            "Stacking, MultiOutput and TransformedTargetRegressor"
        )
    check_not_overridden(estimator, "sklearn", "scikit-learn")
    if not any(hasattr(estimator, name) for name in ("tree_", "estimators_", "_predictors", "coef_")):
        raise ModelError("it is not fitted")

    checkpoint, notes = convert(estimator)
    names, classes = getattr(estimator, "feature_names_in_", None), getattr(estimator, "classes_", None)
    if classes is not None and convert is not _linear:
        notes = replace(notes, classes=tuple(map(np.array, classes if isinstance(classes, list) else [classes])))
    attributes = json.loads(checkpoint.attributes) | {ROUNDING_ATTRIBUTE: convert not in (_histogram_boosting, _linear)}
    if notes.categories is not None:
        attributes[CATEGORIES_ATTRIBUTE] = True
    checkpoint = replace(checkpoint, attributes=json.dumps(attributes))
    notes = replace(notes, library="scikit-learn", feature_names=None if names is None else tuple(map(str, names)))
    return Saved("treelite_checkpoint", encode(checkpoint), notes)


def _forest(estimator: Any) -> tuple[Checkpoint, Notes]:
    """A random forest, extra trees, or a single tree."""
    members = getattr(estimator, "estimators_", [estimator])
    is_classifier = hasattr(estimator, "classes_")
    trees = []
    for member in members:
        value = class_shares(member.tree_.value) if is_classifier else member.tree_.value
        trees.append(exact_tree(member, value.reshape(len(value), -1), member.tree_.feature))
    checkpoint = _averaged(estimator, trees, members[0].tree_.n_classes)
    return checkpoint, Notes(categories=_categories(estimator, getattr(estimator, "_categorical_encoder", None)))


def _bagging(estimator: Any) -> tuple[Checkpoint, Notes]:
    """Of single trees."""
    n_targets, n_classes = members_of(estimator)[0].n_outputs_, len(getattr(estimator, "classes_", [None]))
    return _averaged(estimator, bagged_trees(estimator), np.full(n_targets, n_classes)), Notes()


def _averaged(estimator: Any, trees: list[Tree], class_counts: Any) -> Checkpoint:
    """The mean of trees whose leaves hold every class of every target. A regressor's targets have one class each."""
    is_classifier, n_targets, n_classes = hasattr(estimator, "classes_"), len(class_counts), max(class_counts)
    return replace(
        _checkpoint(estimator, trees, np.zeros(n_targets * n_classes)),
        task_type=layout.MULTICLASS if is_classifier else layout.REGRESSOR,
        average_tree_output=True,
        num_class=np.array(class_counts),
        leaf_vector_shape=np.array([n_targets, n_classes]),
        target_id=np.full(len(trees), -1 if n_targets > 1 else 0),
        class_id=np.full(len(trees), -1 if n_classes > 1 else 0),
        postprocessor="identity_multiclass" if is_classifier else "identity",
    )


def _adaboost(estimator: Any) -> tuple[Checkpoint, Notes]:
    trees, is_binary = voting_trees(estimator), len(estimator.classes_) == 2
    checkpoint = replace(
        _averaged(estimator, trees, [1 if is_binary else len(estimator.classes_)]),
        task_type=layout.BINARY if is_binary else layout.MULTICLASS,
        average_tree_output=False,
        postprocessor=SAMME,
        attributes=json.dumps({WEIGHT_ATTRIBUTE: float(estimator.estimator_weights_.sum())}),
    )
    return checkpoint, Notes(decision=Decision(on_margin=True, boundary=0.0))


def _is_1_3() -> bool:
    return installed_release("sklearn") == (1, 3)


def _gradient_boosting(estimator: Any) -> tuple[Checkpoint, Notes]:
    start = estimator.init_
    is_dummy = type(start).__module__ == "sklearn.dummy" and start.strategy != "stratified"
    if not (is_dummy or (isinstance(start, str) and start == "zero")):
        raise UnsupportedModelError(f"its init estimator, {start!r:.80}, does not give every row the same start")
    base = estimator._raw_predict_init(np.zeros((1, estimator.n_features_in_), np.float32))[0]
    trees = [
        exact_tree(member, estimator.learning_rate * member.tree_.value[:, 0], member.tree_.feature)
        for member in estimator.estimators_.ravel()
    ]
    return _boosted(estimator, trees, base, zero_is_positive=True)


def _histogram_boosting(estimator: Any) -> tuple[Checkpoint, Notes]:
    features, encoder = np.arange(estimator.n_features_in_), None
    predictors = [predictor for iteration in estimator._predictors for predictor in iteration]
    if _is_1_3():
        known, row_of_feature = estimator._bin_mapper.make_known_categories_bitsets()
        trees = [unencoded_histogram_tree(predictor, known, row_of_feature) for predictor in predictors]
    else:
        if estimator.is_categorical_ is not None:
            # Its preprocessor moves the categorical features to the front.
            features = np.argsort(~estimator.is_categorical_, kind="stable")
            encoder = estimator._preprocessor.named_transformers_["encoder"]
        trees = [histogram_tree(predictor, features) for predictor in predictors]
    checkpoint, notes = _boosted(estimator, trees, estimator._baseline_prediction.ravel(), zero_is_positive=False)
    return checkpoint, replace(notes, categories=_categories(estimator, encoder))


def _boosted(estimator: Any, trees: list[Tree], base: Any, zero_is_positive: bool) -> tuple[Checkpoint, Notes]:
    link = type(getattr(estimator._loss, "link", estimator._loss)).__name__
    if link not in _POSTPROCESSORS:
        raise UnsupportedModelError(f"the link function of its loss, {link}, is not supported")
    postprocessor, alpha = _POSTPROCESSORS[link]
    checkpoint = replace(
        _checkpoint(estimator, trees, base),
        num_class=np.array([len(base)]),
        class_id=np.arange(len(trees)) % len(base),
        postprocessor=postprocessor,
        sigmoid_alpha=alpha,
    )
    if not hasattr(estimator, "classes_"):
        return checkpoint, Notes()
    if len(estimator.classes_) < 2:
        raise UnsupportedModelError("it was fitted on a single class")
    checkpoint = replace(checkpoint, task_type=layout.BINARY if len(base) == 1 else layout.MULTICLASS)
    if _is_1_3() and link != "ExponentialLoss":
        # It takes the first largest probability.
        return checkpoint, Notes()
    return checkpoint, Notes(decision=Decision(on_margin=True, boundary=0.0, inclusive=zero_is_positive))


def _isolation_forest(estimator: Any) -> tuple[Checkpoint, Notes]:
    from sklearn.ensemble._iforest import _average_path_length

    usual_depth, offset = float(_average_path_length([estimator._max_samples])[0]), float(estimator.offset_)
    trees = []
    for member, features in zip(estimator.estimators_, estimator.estimators_features_, strict=True):
        tree = member.tree_
        depth = tree.compute_node_depths() + _average_path_length(tree.n_node_samples) - 1.0
        # With one sample a tree there is no usual depth, and scikit-learn takes the ratio to be 1.
        depth = depth if usual_depth else np.ones_like(depth)
        sees_all = len(features) == estimator.n_features_in_
        trees.append(exact_tree(member, depth[:, None], tree.feature if sees_all else features[tree.feature.clip(0)]))
    isolation = Isolation(usual_depth or 1.0, offset)
    checkpoint = replace(
        _checkpoint(estimator, trees, np.zeros(1)),
        task_type=layout.ISOLATION,
        average_tree_output=True,
        postprocessor="exponential_standard_ratio",
        ratio_c=isolation.usual_depth,
        attributes=json.dumps({OFFSET_ATTRIBUTE: offset}),
    )
    # The checkpoint has room for the usual depth only as a float32.
    return checkpoint, Notes(isolation=isolation)


def _linear(estimator: Any) -> tuple[Checkpoint, Notes]:
    """Only its margins. The rest is a part of its wrapper."""
    weights, intercepts = terms_of(estimator)
    checkpoint = replace(
        _checkpoint(estimator, list(map(lone_leaf, intercepts)), np.zeros(len(weights))),
        num_class=np.ones(len(weights), int),
        target_id=np.arange(len(weights)),
        attributes=json.dumps({LINEAR_ATTRIBUTE: weights.tolist()}),
    )
    return checkpoint, Notes()


def _checkpoint(estimator: Any, trees: list[Tree], base: Any) -> Checkpoint:
    """A sum of trees with one output, for each kind of estimator to amend."""
    return Checkpoint(
        float_type="<f8",
        num_feature=estimator.n_features_in_,
        task_type=layout.REGRESSOR,
        average_tree_output=False,
        num_class=np.array([1]),
        leaf_vector_shape=np.array([1, 1]),
        target_id=np.zeros(len(trees), np.int32),
        class_id=np.zeros(len(trees), np.int32),
        postprocessor="identity",
        sigmoid_alpha=1.0,
        ratio_c=1.0,
        base_scores=base,
        attributes="{}",
        trees=trees,
    )


def _categories(estimator: Any, encoder: Any) -> Categories | None:
    if encoder is None:
        return None
    lists = []
    for known in encoder.categories_:
        if known.dtype.kind in "mM":
            raise UnsupportedModelError("categories that are dates or durations are not supported")
        # NaN, which alone differs from itself, comes last and has no code. None is a category like any other.
        values = tuple(value for value in known.tolist() if value == value)
        if others := [value for value in values if not isinstance(value, str | Number | np.bool_ | None)]:
            raise UnsupportedModelError(
                f"categories of type {type(others[0]).__name__} are not supported; train on numbers or text"
            )
        if None in values and len(values) < len(known):
            raise UnsupportedModelError("a categorical feature tells None from NaN, which is not supported")
        lists.append(values)
    return Categories(tuple(lists), tuple(np.flatnonzero(estimator.is_categorical_).tolist()), in_matrices=True)


_CONVERTERS = {
    **dict.fromkeys(("DecisionTreeClassifier", "DecisionTreeRegressor"), _forest),
    **dict.fromkeys(("RandomForestClassifier", "RandomForestRegressor"), _forest),
    **dict.fromkeys(("ExtraTreesClassifier", "ExtraTreesRegressor"), _forest),
    **dict.fromkeys(("GradientBoostingClassifier", "GradientBoostingRegressor"), _gradient_boosting),
    **dict.fromkeys(("HistGradientBoostingClassifier", "HistGradientBoostingRegressor"), _histogram_boosting),
    "BaseBagging": _bagging,
    "AdaBoostClassifier": _adaboost,
    "IsolationForest": _isolation_forest,
}
