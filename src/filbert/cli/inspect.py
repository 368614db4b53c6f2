"""Describe a model, or check every config in a repository against its model.

No server is started. For a repository, the exit status is 1 if anything is faulty.
"""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from filbert.backend.like_fil import choose_for_server
from filbert.cli.model_flags import add_engine_arguments, add_like_fil_argument, add_model_arguments, load_forest
from filbert.errors import ConfigError, UnsupportedModelError

if TYPE_CHECKING:
    from filbert.forest import Forest


def configure(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, help="a model file, a model repository, or one model's folder")
    add_engine_arguments(parser)
    add_like_fil_argument(parser)


def run(args: argparse.Namespace) -> int:
    if not args.model.is_dir():
        for heading, text in _describe(load_forest(args)):
            print(f"{heading:<15}{text}")
        return 0
    if args.pickle or args.iteration_limit is not None or args.missing_value is not None:
        raise ConfigError(f"{args.model} is a folder, so its configs say how to read its models, not flags")
    choose_for_server(args.like_fil)
    return _report(args.model)


def _describe(forest: "Forest") -> Iterator[tuple[str, object]]:
    from filbert.model import Task
    from filbert.model.precision import float32_risk
    from filbert.model.shapley import check_explainable

    model, ensemble = forest.model, forest.model.ensemble
    names = model.features.names
    yield "library", f"{model.library} (model_type {model.model_type})"
    # scikit-learn's forests have an output for each of two classes, and so run as multiclass models.
    answers = model.answers
    yield "task", (Task.BINARY if answers.has_two_columns else answers.task).value
    yield "trees", f"{ensemble.n_trees} ({ensemble.n_nodes} nodes)"
    if model.n_rounds is not None:
        yield "rounds", f"{model.n_rounds}" + (f" (the best is {model.best_rounds})" if model.best_rounds else "")
    yield "depth", ensemble.max_depth
    yield "features", f"{forest.n_features}: {_listed(names)}" if names else f"{forest.n_features}, unnamed"
    if categorical := sorted(set(ensemble.columns.feature[ensemble.columns.categorical].tolist())):
        yield "categorical", _listed(names[feature] if names else feature for feature in categorical)
    for feature, values in model.features.tensor_codes:
        owner = "" if feature is None else f"{names[feature] if names else feature!r}: "
        yield "codes", owner + ", ".join(f"{code} {value!r}" for code, value in enumerate(values))
    if model.features.has_missing_value:
        yield "missing value", ensemble.reading.missing_value
    if risk := float32_risk(model):
        yield "precision", risk.message
    yield "outputs", ensemble.n_outputs
    for labels in model.answers.classes:
        yield "labels", _listed(labels.tolist())
    try:
        check_explainable(ensemble)
    except UnsupportedModelError as error:
        yield "SHAP", f"no: {error}"
    else:
        yield "SHAP", "yes"
    yield "engine", forest.engine


def _listed(items: Iterable[object]) -> str:
    """Text is quoted and escaped, so that commas and control characters in it cannot pass for anything else."""
    return ", ".join(map(repr, items))


def _report(repository: Path) -> int:
    from filbert.repository.checking import Verdict, check_repository

    status = 0
    for finding in check_repository(repository):
        print(f"{finding.verdict.value:<9}{finding.subject}: {finding.detail}", flush=True)
        status |= finding.verdict is Verdict.FAULTY
    return status
