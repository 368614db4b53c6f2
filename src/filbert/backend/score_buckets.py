"""The buckets of a model's distribution of scores, where its config names none."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from filbert.backend.columns import example_record
from filbert.backend.contract import Contract
from filbert.backend.parameters import MOST_BOUNDS
from filbert.backend.tally import MOST_SCORES, Scores
from filbert.engines.protocol import VALUE
from filbert.errors import FilbertError
from filbert.execution.questions import Question
from filbert.execution.runner import Runner
from filbert.model import Model
from filbert.model.made_up_rows import plausible_rows

PROBABILITIES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_MADE_UP_ROWS, _MOST_MADE_UP_CELLS = 256, 1 << 20
_STEPS = 20


def watched_scores(runner: Runner, contract: Contract) -> Scores:
    answers, parameters, width = runner.model.answers, contract.parameters, contract.outputs[0].row_size
    # The first of two probabilities says nothing more.
    first = int(width == 2 and answers.is_binary)
    if parameters.score_buckets is not None:
        bounds = parameters.score_buckets
    elif parameters.is_classifier and not parameters.predict_proba:
        n_classes = max(map(len, answers.classes), default=max(2, answers.n_outputs))
        bounds = tuple(map(float, range(min(n_classes, MOST_BOUNDS))))
    elif parameters.predict_proba or answers.classes:
        bounds = PROBABILITIES
    else:
        bounds = _round_numbers(runner, np.dtype(np.float32 if contract.precision == "TYPE_FP32" else np.float64))
    return Scores(first, min(width - first, MOST_SCORES), bounds)


def _round_numbers(runner: Runner, dtype: np.dtype[np.floating]) -> tuple[float, ...]:
    """Evenly spaced over the values of made-up rows. Being round, they tend to outlast a retraining."""
    values = _made_up_values(runner, dtype)[:, :MOST_SCORES]
    values = values[np.abs(values) < 1e30]
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
    spread = max(high - low, abs(high) / 1e4, 1e-30) if high > low else abs(high) or 1.0
    power = 10.0 ** math.floor(math.log10(spread / _STEPS))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= spread / _STEPS)
    return tuple(float(f"{count * step:.12g}") for count in range(math.floor(low / step), math.ceil(high / step) + 1))


def _made_up_values(runner: Runner, dtype: np.dtype[np.floating]) -> Any:
    model, ensemble = runner.model, runner.model.ensemble
    n_rows = max(2, min(_MADE_UP_ROWS, _MOST_MADE_UP_CELLS // model.features.widest))
    if model.members:
        # A wrapper may answer on another scale than its first member's trees. It may also refuse these rows.
        with suppress(FilbertError):
            return runner.answer(Question("values"), _made_up_records(model, n_rows))
    rows = plausible_rows(ensemble, n_rows, dtype if model.features.derivation is None else np.float64)
    return runner.attempt(lambda: runner.engine.scores(rows, VALUE, None))


def _made_up_records(model: Model, n_rows: int) -> list[dict[str, Any]]:
    """Their numbers are the baseline's inner edges, or else lie among some member's thresholds, or are of any size."""
    random, example, names = np.random.default_rng(0), example_record(model), model.features.column_names
    forest = next((each for each in model.members if each.ensemble.n_trees and not each.features.derivation), None)
    numbers = plausible_rows(forest.ensemble, n_rows).T if forest else np.logspace([-1] * len(names), 5, n_rows).T
    choices = dict(zip(names, numbers, strict=True))
    choices |= {names[column.place]: column.marks[1:-1] for column in model.baseline or () if column.marks[1:-1]}
    coded = {names[place] for place in model.features.coder_of_input or ()}
    columns = {name: random.choice(choices[name], n_rows).tolist() for name in example if name not in coded}
    return [example | {name: cells[row] for name, cells in columns.items()} for row in range(n_rows)]
