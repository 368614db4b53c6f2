"""The trees of Bagging and AdaBoost estimators, each with the leaves that make their sum the estimator's own."""

from typing import Any

import numpy as np

from filbert.errors import UnsupportedModelError
from filbert.model.ensemble import Doubles
from filbert.readers.estimators import check_not_overridden, installed_release, is_a
from filbert.readers.scikit_learn.trees import class_shares, exact_tree
from filbert.readers.treelite.layout import Tree


def is_plain_tree(estimator: Any) -> bool:
    """One tree, which codes no categories of its own."""
    return is_a(estimator, "BaseDecisionTree") and getattr(estimator, "_categorical_encoder", None) is None


def members_of(bag: Any) -> list[Any]:
    """imbalanced-learn's bags put each member behind a sampler, which does nothing at prediction."""
    return [member.steps[-1][1] if _only_samples(member) else member for member in getattr(bag, "estimators_", ())]


def _only_samples(member: Any) -> bool:
    is_pipeline = type(member).__module__ == "imblearn.pipeline"
    return is_pipeline and all(hasattr(step, "fit_resample") for _, step in member.steps[:-1])


def bagged_trees(bag: Any) -> list[Tree]:
    """Each was given some of the columns, and its sample may have lacked some of the classes."""
    trees = []
    for member, columns in zip(members_of(bag), bag.estimators_features_, strict=True):
        check_not_overridden(member, "sklearn", "scikit-learn")
        value = member.tree_.value[:, :, 0]
        if hasattr(bag, "classes_"):
            value = np.zeros((len(value), len(bag.classes_)))
            value[:, member.classes_] = class_shares(member.tree_.value)[:, 0]
        trees.append(exact_tree(member, value, columns[member.tree_.feature.clip(0)]))
    return trees


def voting_trees(boost: Any) -> list[Tree]:
    """Of an AdaBoostClassifier. Divided by the sum of its weights, their sum is its `decision_function`."""
    if getattr(boost, "algorithm", None) == "SAMME.R" or installed_release("sklearn") < (1, 4):
        raise UnsupportedModelError("AdaBoost is supported only with the SAMME algorithm, from scikit-learn 1.4 on")
    if len(boost.classes_) < 2:
        raise UnsupportedModelError("it was fitted on a single class")
    trees = []
    # Boosting that stops early leaves more weights than trees.
    for member, weight in zip(boost.estimators_, boost.estimator_weights_, strict=False):
        if not is_plain_tree(member):
            raise UnsupportedModelError(f"AdaBoost of {type(member).__name__} is not supported; only of single trees")
        check_not_overridden(member, "sklearn", "scikit-learn")
        chosen = member.classes_[member.tree_.value[:, 0].argmax(axis=1)]
        trees.append(exact_tree(member, _votes(chosen[:, None] == boost.classes_, weight), member.tree_.feature))
    return trees


def _votes(is_chosen: Any, weight: float) -> Doubles:
    n_classes = is_chosen.shape[1]
    votes = np.where(is_chosen, weight, -1 / (n_classes - 1) * weight)
    return votes[:, 1:] - votes[:, :1] if n_classes == 2 else votes
