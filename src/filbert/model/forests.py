"""The Model of a wrapper, and what holds of all the forests in a Model, whether it has one or several."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from filbert.errors import UnsupportedModelError
from filbert.model import shapley
from filbert.model.answers import Answers, Task
from filbert.model.assembly import check_dimensions, require
from filbert.model.features import Features
from filbert.model.linear import is_linear_model
from filbert.model.members import Part, Term
from filbert.model.model import Model
from filbert.model.shared_schema import shared_inputs


def wrapped(
    members: Sequence[Model], wrapper: Part, classes: tuple[NDArray[Any], ...], finals: Sequence[Model] = ()
) -> Model:
    """A ModelError unless the wrapper uses each member once, in order, and fits them and the labels."""
    outline = wrapper.outline((*members, *finals))
    fed = [member for feed in outline.feeds for member in feed.readers]
    readers = [member for member in outline.members if member not in fed]
    used = [*sorted(member.index for member in fed), *(member.index for member in readers)]
    is_whole = len(fed) == len(finals) and used == list(range(-len(finals), len(members)))
    require(is_whole, "its wrapper does not use each of its members once")
    require(outline.n_classes == tuple(map(len, classes)), "its class labels do not fit its wrapper")
    features, own_features = shared_inputs(
        [part.features_of(member) for part, member in zip(readers, members, strict=True)]
    )
    features = _agreed(features, own_features)
    check_dimensions(features.n_inputs, outline.n_outputs)
    is_lone = outline.n_classes == (2,) and outline.n_outputs == 1
    task = Task.BINARY if is_lone else Task.MULTICLASS if classes else Task.REGRESSION
    answers = Answers(outline.n_outputs, task, classes, wrapper=wrapper, margin_terms=outline.terms)
    answers = replace(answers, finals=tuple(finals), has_probabilities=outline.has_probabilities)
    members = tuple(replace(member, features=own) for member, own in zip(members, own_features, strict=True))
    library = " and ".join(dict.fromkeys(member.library for member in (*members, *finals)))
    whole = replace(members[0], features=features, answers=answers, library=library, members=members)
    return whole if len(members) == 1 else replace(whole, n_rounds=None, best_rounds=None)


def _agreed(whole: Features, members: Sequence[Features]) -> Features:
    """With the names as they were given, and no missing value that only some members have."""
    named = sorted((member for member in members if member.names), key=lambda member: bool(member.spelling))
    if len({tuple(map(named[-1].spelling.of, member.names or ())) for member in named}) > 1:
        raise UnsupportedModelError("the estimators inside it were fitted on different columns")
    if named:
        whole = replace(whole, names=named[0].names, spelling=named[0].spelling)
    if any(member.reading.missing_value != whole.reading.missing_value for member in members):
        whole = replace(whole, reading=replace(whole.reading, missing_value=math.nan))
    return whole


def forests_in(model: Model) -> tuple[Model, ...]:
    """Those that read the caller's rows, and so not a stack's `finals`."""
    return model.members or (model,)


def with_features(model: Model, **changes: Any) -> Model:
    """Changes those of a wrapper's members too, since each reads the rows itself."""
    members = tuple(with_features(member, **changes) for member in model.members)
    return replace(model, features=replace(model.features, **changes), members=members)


def count_trees(model: Model) -> int:
    return sum(forest.ensemble.n_trees for forest in forests_in(model))


def leaf_width(model: Model) -> int:
    """Raises unless all its trees have the same."""
    width, *others = {forest.ensemble.leaf_width for forest in forests_in(model)}
    if others:
        raise UnsupportedModelError("the trees' values form no array, since the model's members differ in their leaves")
    return width


def margin_terms(model: Model) -> tuple[Term, ...]:
    """None for a model with no wrapper. Raises for one that has no margin."""
    if model.answers.margin_terms is None:
        raise UnsupportedModelError(
            "this model has no margin, and so no SHAP values: it counts hard votes, or the members that it averages "
            "differ in what their margins mean or in the classes that they saw"
        )
    return model.answers.margin_terms


def check_explainable(model: Model) -> None:
    margin_terms(model)
    models, wrapper = (*model.members, *model.answers.finals), model.answers.wrapper
    for feed in wrapper.outline(models).feeds if wrapper else ():
        feed.stack.check_explainable(models)
    for ensemble in (forest.ensemble for forest in forests_in(model)):
        if not (wrapper and is_linear_model(ensemble)):
            shapley.check_explainable(ensemble)
        elif ensemble.population is None:
            raise UnsupportedModelError(
                "SHAP values of a linear model need rows to measure against: give background=, or --background"
            )
