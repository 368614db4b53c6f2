"""What `filbert inspect` says of a model: all of it as JSON, or a screen of text."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

from filbert.engines import EngineChoice
from filbert.errors import UnsupportedModelError
from filbert.execution.questions import Question
from filbert.execution.runner import Runner
from filbert.forest import Forest
from filbert.ir.program import Program
from filbert.model import Model, Task
from filbert.model.forests import check_explainable, forests_in
from filbert.model.precision import float32_risk
from filbert.model.steps.formulas import written_out
from filbert.repository.schema import inputs_of

Facts = dict[str, Any]

_MOST_NAMES, _MOST_CODES, _MOST_LINES = 40, 12, 10


def facts_of(forest: Forest) -> Facts:
    model, features, answers = forest.model, forest.model.features, forest.model.answers
    ensembles, risk = [each.ensemble for each in forests_in(model)], float32_risk(model)
    return {
        "library": model.library,
        "model_type": model.model_type,
        # scikit-learn's forests have an output for each of two classes, and so run as multiclass models.
        "task": (Task.BINARY if answers.has_two_columns else answers.task).value,
        "wrapper": answers.wrapper and answers.wrapper.describe(),
        "forests": len(ensembles),
        "trees": sum(ensemble.n_trees for ensemble in ensembles),
        "nodes": sum(int(ensemble.n_nodes) for ensemble in ensembles),
        "rounds": model.n_rounds,
        "best_rounds": model.best_rounds,
        "depth": max(int(ensemble.max_depth) for ensemble in ensembles),
        "features": [vars(each) for each in inputs_of(model)],
        "formulas": list(_formulas(model)),
        "unplaced_categories": [values for place, values in features.tensor_codes if place is None],
        "missing_value": features.reading.missing_value if features.has_missing_value else None,
        "float32_risk": risk and risk.message,
        "outputs": answers.n_outputs,
        "labels": [labels.tolist() for labels in answers.classes],
        "shap_refusal": _shap_refusal(model),
        "background_rows": next((each.population.n_rows for each in ensembles if each.population), None),
        "reason_names": model.reason_names and list(dict.fromkeys(model.reason_names)),
        "has_baseline": model.baseline is not None,
        "engine": forest.engine,
    }


def program_of(forest: Forest) -> Program:
    """For the values of rows that carry no dtypes, as a server's do."""
    runner = Runner(forest.model, EngineChoice(("numpy",)))
    return runner.execution(Question("values"), runner.sources_of_records()).program


def as_json(facts: Facts) -> str:
    return json.dumps(_finite(facts), indent=1, default=str)


def as_lines(facts: Facts) -> Iterator[str]:
    return (f"{heading:<15}{text}" for heading, text in _headed(facts))


def _formulas(model: Model) -> Iterator[str]:
    """For each feature that a split reads. Members that make the same ones are told of once."""
    told: dict[tuple[str, ...], int] = {}
    for number, forest in enumerate(forests_in(model), 1):
        told.setdefault(tuple(written_out(forest.features, model.features.column_names)), number)
    for lines, number in told.items():
        yield from [f"# member {number}"] * (len(told) > 1 and bool(lines))
        yield from lines


def _shap_refusal(model: Model) -> str | None:
    try:
        check_explainable(model)
    except UnsupportedModelError as error:
        return str(error)
    return None


def _finite(value: Any) -> Any:
    """JSON has no NaN and no infinity, so they are given as text."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def _headed(facts: Facts) -> Iterator[tuple[str, object]]:
    yield "library", f"{facts['library']} (model_type {facts['model_type']})"
    yield "task", facts["task"]
    if facts["wrapper"]:
        yield "wrapper", f"{facts['wrapper']:.500}"
    spread = f", in {facts['forests']} forests" if facts["forests"] > 1 else ""
    yield "trees", f"{facts['trees']} ({facts['nodes']} nodes){spread}"
    if facts["rounds"] is not None:
        yield "rounds", f"{facts['rounds']}" + (f" (the best is {best})" if (best := facts["best_rounds"]) else "")
    yield "depth", facts["depth"]
    yield from _features(facts)
    yield from (("formulas", line) for line in facts["formulas"][:_MOST_NAMES])
    if (n_more := len(facts["formulas"]) - _MOST_NAMES) > 0:
        yield "formulas", f"... and {n_more:,} more (see --formulas)"
    if facts["missing_value"] is not None:
        yield "missing value", facts["missing_value"]
    if facts["float32_risk"]:
        yield "precision", facts["float32_risk"]
    yield "outputs", facts["outputs"]
    yield from _few_lines("labels", [_listed(labels) for labels in facts["labels"]])
    yield "SHAP", f"no: {facts['shap_refusal']}" if facts["shap_refusal"] else "yes"
    if facts["background_rows"]:
        yield "background", f"{facts['background_rows']:,} rows"
    if facts["reason_names"]:
        yield "reasons", _listed(facts["reason_names"])
    if facts["has_baseline"]:
        yield "drift", "it has a baseline"
    yield "engine", facts["engine"]


def _features(facts: Facts) -> Iterator[tuple[str, object]]:
    inputs = [(place if each["name"] is None else each["name"], each) for place, each in enumerate(facts["features"])]
    is_named = facts["features"][0]["name"] is not None
    yield (
        "features",
        f"{len(inputs)}: {_listed([name for name, _ in inputs])}" if is_named else f"{len(inputs)}, unnamed",
    )
    if categorical := [name for name, each in inputs if each["type"] == "category"]:
        yield "categorical", _listed(categorical)
    coded = [f"{name!r:.60}: {_codes(each['categories'])}" for name, each in inputs if each["tensor"] == "code"]
    yield from _few_lines("codes", coded + [_codes(values) for values in facts["unplaced_categories"]])
    if uncoded := [name for name, each in inputs if each["tensor"] is None and each["needed"]]:
        yield "no codes", f"{_listed(uncoded)}: only a frame or dicts can hold these, not a matrix or a tensor"


def _few_lines(heading: str, lines: Sequence[str]) -> Iterator[tuple[str, object]]:
    yield from ((heading, line) for line in lines[:_MOST_LINES])
    if len(lines) > _MOST_LINES:
        yield heading, f"...{_rest(lines, _MOST_LINES)}"


def _codes(values: Sequence[Any]) -> str:
    return ", ".join(f"{code} {value!r:.60}" for code, value in enumerate(values[:_MOST_CODES])) + _rest(
        values, _MOST_CODES
    )


def _listed(items: Sequence[Any]) -> str:
    """Text is quoted and escaped, so that commas and control characters in it cannot pass for anything else."""
    return ", ".join(f"{item!r:.60}" for item in items[:_MOST_NAMES]) + _rest(items, _MOST_NAMES)


def _rest(items: Sequence[Any], n_shown: int) -> str:
    return f" and {len(items) - n_shown:,} more (see --json)" if len(items) > n_shown else ""
