"""Score the rows of a CSV, Parquet or .npy file, or of a folder of Parquet files.

Columns are matched by name where the model has feature names, and else by position. The output appears only once
every row has its answer. Cells with a category that training never saw are counted on standard error.
"""

import argparse
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from filbert.cli.csv_flags import dialect_of
from filbert.cli.model_flags import (
    ANY_DATA,
    add_engine_arguments,
    add_model_arguments,
    add_reason_arguments,
    load_model,
    reason_choices,
)
from filbert.errors import ConfigError

if TYPE_CHECKING:
    from filbert.model import Model


def configure(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("data", metavar="DATA", type=Path, help=ANY_DATA)
    add_engine_arguments(parser)

    add = parser.add_argument_group("the output").add_argument
    add("-o", "--output", metavar="FILE", type=_output, help="a .csv, .tsv or .parquet file (default: standard output)")
    add(
        "--threshold",
        metavar="T",
        type=float,
        help="predict the second of two classes if its probability is above T (default: the config's or model's rule)",
    )
    add("--proba", action="store_true", help="add each class's probability")
    add("--margin", action="store_true", help="add the values before the link function")
    add("--shap", action="store_true", help="add each feature's SHAP value, and the bias")
    add("--keep", metavar="COLUMN", action="append", default=[], help="copy a column, such as an id (repeatable)")
    add("--drop", metavar="COLUMN", action="append", default=[], help="a column that is not a feature (repeatable)")
    add_reason_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from filbert.cli.output_guard import check_spares
    from filbert.forest import Forest
    from filbert.tables.columns import Selection
    from filbert.tables.scorer import Extras, reading, score_file
    from filbert.tables.writers import write_table

    check_spares(args.output, [args.model], [args.data, args.sample, args.background, args.groups])
    selection = Selection(tuple(dict.fromkeys(args.keep)), args.drop)
    model = _deciding_at(args.threshold, load_model(args, [*args.keep, *args.drop]))
    forest = Forest(reading(args.data, model), args.engine, args.threads)
    extras = Extras(args.proba, args.margin, args.shap, reason_choices(args, model))
    with closing(score_file(forest, args.data, selection, dialect_of(args), extras)) as batches:
        write_table(batches, args.output)
    return 0


def _deciding_at(threshold: float | None, model: "Model") -> "Model":
    from filbert.model.links import Link

    if threshold is None:
        return model
    answers = model.answers
    if not (answers.classes and (answers.has_lone_scores or answers.has_two_columns)):
        has = f"has {answers.n_outputs} outputs" if answers.classes else "is a regressor"
        raise ConfigError(f"--threshold lies between two classes, but this model {has}")
    is_probability = answers.wrapper or answers.has_two_columns or model.ensemble.response.link is Link.SIGMOID
    if is_probability and not 0 <= threshold <= 1:
        raise ConfigError(f"--threshold is {threshold:g}; expected a probability, from 0 to 1")
    return replace(model, answers=replace(answers, threshold=threshold))


def _output(text: str) -> Path | None:
    return None if text == "-" else Path(text)
