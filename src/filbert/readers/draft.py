"""What a reader makes of a file, and the steps that every format shares from there to a Model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from filbert.errors import ConfigError, UnsupportedModelError
from filbert.model import Answers, Features, Model, Task
from filbert.model.assembly import NodeTable, assemble, require
from filbert.model.ensemble import CategorySets, Doubles, LinearTerms, Response, starts_of
from filbert.model.links import Link
from filbert.model.step_placement import in_front
from filbert.readers.checks import check_lengths
from filbert.readers.notes import Notes, Saved

Stage = TypeVar("Stage", Features, Answers)


@dataclass(frozen=True, eq=False)
class Draft:
    library: str
    features: Features
    table: NodeTable
    response: Response
    answers: Answers
    round_ends: NDArray[Any] | None
    """How many trees there are after each boosting round, if that can be told."""
    best_rounds: int | None = None
    averaged: bool = False
    deleted_nodes: NDArray[Any] | int = 0
    """Per tree, the entries that the file admits its root does not reach."""
    needs_categories: bool = False
    """Whether the splits mean nothing without the categories in the Notes."""
    needs_unused_columns: bool = True
    """Whether a frame must have the features that no split reads."""
    input_thresholds: Mapping[int, Doubles] | None = None
    """With a derivation: for each input that is a number, every `t` of a test `x >= t` that the answer can turn on."""


def finish(draft: Draft, saved: Saved) -> Model:
    notes = saved.notes
    draft = _behind_steps(draft, notes)
    require(
        notes.categories is not None or not draft.needs_categories,
        "its categories are kept in a sidecar file, which is not beside it",
    )
    best_rounds = notes.best_rounds or draft.best_rounds
    table, n_rounds = _limit_rounds(draft, notes, best_rounds)
    features, answers = _features(draft, notes), _answers(draft.answers, notes)
    ensemble = assemble(table, features.n_features, features.split_reading, _response(draft, table, notes))
    if features.derivation is not None:
        ensemble = replace(ensemble, players=features.credits.players(features.n_features))

    live_nodes = (draft.table.tree_size - draft.deleted_nodes)[: ensemble.n_trees]
    check_lengths(np.diff(ensemble.trees.start), live_nodes, "the nodes that its root reaches")
    require(np.isfinite(ensemble.leaves.value).all(), "a leaf's value is not a finite number")
    if not draft.needs_unused_columns:
        used = features.credits.input[np.isin(features.credits.feature, ensemble.columns.feature)]
        features = replace(features, needed=tuple(np.unique(used).tolist()))
    _check_answers(answers)
    _check_features(features)
    return Model(features, ensemble, answers, notes.library or draft.library, saved.model_type, n_rounds, best_rounds)


def _behind_steps(draft: Draft, notes: Notes) -> Draft:
    if notes.steps is None:
        return draft
    require(notes.categories is None, "its sidecar has categories apart from those of its steps")
    missing_value = math.nan if notes.missing_value is None else notes.missing_value
    features, table = in_front(notes.steps, draft.features, draft.table, missing_value)
    return replace(draft, features=features, table=table, needs_categories=False, needs_unused_columns=True)


def default_classes(task: Task, n_outputs: int) -> tuple[NDArray[Any], ...]:
    match task:
        case Task.BINARY:
            return (np.arange(2),) * n_outputs
        case Task.MULTICLASS:
            return (np.arange(n_outputs),)
        case Task.ANOMALY:
            return (np.array([1, -1]),)
    return ()


def even_rounds(n_trees: int, trees_per_round: int) -> NDArray[Any] | None:
    return None if n_trees % trees_per_round else np.arange(trees_per_round, n_trees + 1, trees_per_round)


def summed(base: Doubles, link: Link, link_scale: float = 1.0, in_float32: bool = False) -> Response:
    return Response(base.astype(np.float64), np.ones(len(base)), link, link_scale, in_float32)


def sets_from_bits(words: NDArray[np.uint32], word_start: NDArray[Any]) -> CategorySets:
    """The sets for runs of 32-bit words, where bit `b` of a run's word `w` stands for category `32 * w + b`."""
    used = np.flatnonzero(words)
    word, bit = np.nonzero(np.unpackbits(words[used].astype("<u4").view(np.uint8), bitorder="little").reshape(-1, 32))
    owner = np.searchsorted(word_start, used, side="right") - 1
    members = (32 * (used - word_start[owner]))[word] + bit
    return CategorySets(starts_of(np.bincount(owner[word], minlength=len(word_start) - 1)), members)


def _limit_rounds(draft: Draft, notes: Notes, best_rounds: int | None) -> tuple[NodeTable, int | None]:
    n_rounds = None if draft.round_ends is None else len(draft.round_ends)
    limit = notes.iteration_limit
    if limit is None:
        return draft.table, n_rounds
    if draft.round_ends is None:
        raise ConfigError("iteration_limit cannot apply, since the model does not say which trees make up a round")
    rounds = best_rounds if isinstance(limit, str) else limit
    if rounds is None:
        raise ConfigError("iteration_limit is 'best', but the model records no best iteration")
    if not 1 <= rounds <= len(draft.round_ends):
        raise ConfigError(f"iteration_limit asks for {rounds} rounds, but the model has {n_rounds}")
    return _first_trees(draft.table, int(draft.round_ends[rounds - 1])), rounds


def _first_trees(table: NodeTable, n_trees: int) -> NodeTable:
    n_entries = int(table.tree_size[:n_trees].sum())
    kept: dict[str, Any] = {
        field.name: values[: n_trees if field.name.startswith("tree_") else n_entries]
        for field in fields(table)
        if isinstance(values := getattr(table, field.name), np.ndarray)
    }
    if (terms := table.linear) is not None:
        used = slice(terms.start[n_entries])
        start = terms.start[: n_entries + 1]
        kept["linear"] = LinearTerms(terms.constant[:n_entries], start, terms.feature[used], terms.coefficient[used])
    return replace(table, **kept)


def _response(draft: Draft, table: NodeTable, notes: Notes) -> Response:
    response, n_outputs = draft.response, len(draft.response.base)
    if draft.averaged:
        # Each tree counts for a run of outputs; one that is out of range is left for `assemble` to name.
        firsts = np.bincount(table.tree_output.clip(0, n_outputs - 1), minlength=n_outputs)
        running = np.cumsum(firsts)
        running[table.value.shape[1] :] -= running[: -table.value.shape[1]].copy()
        response = replace(response, divisor=np.maximum(running, 1).astype(np.float64))
    if notes.answers_margins:
        response = replace(response, link=Link.IDENTITY, link_scale=1.0)
    if notes.isolation is not None:
        response = replace(response, link_scale=-math.log(2) / notes.isolation.usual_depth)
    require(not np.isnan(response.base).any(), "its base score is not a number")
    require(math.isfinite(response.link_scale), "the scale of its link function is not a finite number")
    return response


def _features(draft: Draft, notes: Notes) -> Features:
    features = draft.features
    if notes.missing_value is not None:
        features = replace(features, reading=replace(features.reading, missing_value=notes.missing_value))
    return _overridden(features, names=notes.feature_names, categories=notes.categories, unseen=notes.unseen)


def _answers(answers: Answers, notes: Notes) -> Answers:
    if notes.task is not None:
        answers = replace(answers, task=notes.task, classes=default_classes(notes.task, answers.n_outputs))
    if notes.answers_margins:
        answers = replace(answers, adjustment=None)
    return _overridden(answers, classes=notes.classes, decision=notes.decision, isolation=notes.isolation)


def as_configured(answers: Answers, notes: Notes) -> Answers:
    """Only its Triton config knows that a model with a custom objective is a classifier."""
    if notes.is_classifier and answers.task is Task.REGRESSION:
        task = Task.BINARY if answers.n_outputs == 1 else Task.MULTICLASS
        answers = replace(answers, task=task, classes=default_classes(task, answers.n_outputs))
        if answers.wrapper is not None and notes.threshold is None:
            return replace(answers, threshold=0.5)
    return replace(answers, threshold=notes.threshold)


def _overridden(stage: Stage, **values: Any) -> Stage:
    return replace(stage, **{field: value for field, value in values.items() if value is not None})


def _check_answers(answers: Answers) -> None:
    counts, n_outputs = [len(labels) for labels in answers.classes], answers.n_outputs
    if answers.task is Task.MULTICLASS:
        fits = min(counts, default=0) > 0 and len(counts) * max(counts) == n_outputs
    else:
        fits = counts == ([] if answers.task is Task.REGRESSION else [2] * n_outputs)
    require(fits, f"its class labels do not fit its {n_outputs} outputs")
    require(answers.task is not Task.ANOMALY or answers.isolation is not None, "its anomaly score has no offset")


def _check_features(features: Features) -> None:
    n_features = features.n_inputs
    if (names := features.names) is not None:
        require(len(names) == n_features, f"it has {len(names)} feature names for {n_features} features")
        require(all(isinstance(name, str) for name in names), "a feature's name is not text")
    if (categories := features.categories) is None:
        return
    require(
        not any(isinstance(value, list | dict) for values in categories.values for value in values),
        "a category is neither text nor a number",
    )
    if (places := categories.features) is not None:
        inside = {place for place in places if 0 <= place < n_features}
        require(len(inside) == len(places) == len(categories.values), "its categories do not fit its features")
    missing = features.reading.missing_value
    if (
        features.derivation is None
        and categories.in_matrices
        and missing.is_integer()
        and 0 <= missing < max(map(len, categories.values), default=0)
    ):
        raise UnsupportedModelError(f"missing_value {missing:g} is also the code of one of its categories")
