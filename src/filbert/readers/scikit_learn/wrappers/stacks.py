"""A fitted StackingClassifier or StackingRegressor, as data."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from filbert.errors import UnsupportedModelError
from filbert.model.members import Member, Part
from filbert.model.stacking import Stacked, StackedScore
from filbert.readers.estimators import is_a
from filbert.readers.notes import Saved
from filbert.readers.scikit_learn.linear_models import is_linear, reader_of_columns
from filbert.readers.scikit_learn.wrappers.walk import MemberWalk, all_of, fitted

_MADE_UP_ROWS = 64


def stacked(walk: MemberWalk, stack: Any) -> Part:
    final, earlier = fitted(stack, "final_estimator_"), walk.found()
    if isinstance(getattr(stack, "classes_", None), list):
        raise UnsupportedModelError("StackingClassifier is not supported for several labels a row")

    # HistGradientBoosting's thresholds can be the very doubles that members gave, if those were not fitted again.
    is_prefit = str(stack.cv) == "prefit" or any(is_a(one, "FrozenEstimator") for one in stack.estimators_)
    finals = final, *final.get_params().values()
    on_scores = is_prefit and any(is_a(one, "BaseHistGradientBoosting") for one in finals)

    def score(estimator: Any, method: str) -> StackedScore:
        magnifier = f"a {'prefit ' * on_scores}stack's final {type(final).__name__}"
        advice = "replace that member, or make the final estimator a linear model"
        part = walk.part(estimator) if is_linear(final) else walk.magnified(estimator, magnifier, advice, on_scores)
        labels = getattr(estimator, "classes_", ())
        return StackedScore(part, method, np.array(labels if method == "predict" else range(len(labels)), np.float64))

    n_scores = sum(stack._n_feature_outs)
    n_passed = (
        (getattr(final, "n_features_in_", 0) or n_scores + stack.n_features_in_) - n_scores if stack.passthrough else 0
    )
    made_up = np.random.default_rng(0).random((_MADE_UP_ROWS, n_scores + n_passed))
    *scores, passthrough, top = all_of(
        [
            *(partial(score, *pair) for pair in zip(stack.estimators_, stack.stack_method_, strict=True)),
            lambda: walk.member(reader_of_columns(stack, n_passed)) if stack.passthrough else None,
            partial(replace(walk, pipelines=(), bag=None, scores=made_up).part, final),
        ]
    )
    if passthrough and not is_linear(final) and any(map(_tells_sparse_from_dense, set(walk.finals) - earlier)):
        _refuse_sparse(walk, passthrough, final)
    return Stacked(tuple(scores), passthrough, top, is_linear(final))


def _tells_sparse_from_dense(saved: Saved) -> bool:
    return saved.model_type.startswith("xgboost") or saved.notes.steps is not None


def _refuse_sparse(walk: MemberWalk, passthrough: Member, final: Any) -> None:
    """The scores would join a sparse matrix, in which XGBoost takes a zero for a missing value."""
    found = walk.finals if walk.is_final else walk.members
    saved = found[passthrough.index]
    assert saved.notes.steps is not None
    if saved.notes.steps.gives_sparse or _may_give_sparse(
        [step for pipeline in walk.pipelines for step in pipeline.steps[:-1]]
    ):
        raise UnsupportedModelError(
            f"a stack cannot pass a sparse matrix through to its final {type(final).__name__}; have the steps before "
            "it give arrays, with sparse_output=False or sparse_threshold=0"
        )
    steps = replace(saved.notes.steps, sparse_recipes=None)
    found[passthrough.index] = replace(saved, notes=replace(saved.notes, steps=steps))


def _may_give_sparse(named: Sequence[tuple[str, Any]]) -> bool:
    return any(
        any(getattr(step, flag, None) is True for flag in ("sparse_output", "sparse"))
        or getattr(step, "sparse_output_", False)
        or getattr(step, "encode", None) == "onehot"
        or _may_give_sparse(getattr(step, "steps", None) or getattr(step, "transformer_list", ()))
        for _, step in named
    )
