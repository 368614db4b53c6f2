"""Rank a file's columns by how far they have drifted from the model's sample.

The measure is the population stability index (PSI). The exit status is 1 if any column is past the limit.
"""

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING

from filbert.cli.chart_flag import CHART_HELP, chart_file, charting
from filbert.cli.csv_flags import dialect_of
from filbert.cli.model_flags import ANY_DATA, add_model_arguments, model_source, reading_options
from filbert.errors import ConfigError, InputError, listed

if TYPE_CHECKING:
    from filbert.drift.report import DriftCount
    from filbert.model import Model
    from filbert.model.baseline import Baseline


def configure(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, "a model's or a version's folder from filbert add, or any model with --sample")
    parser.add_argument("data", metavar="DATA", type=Path, help=ANY_DATA)

    add = parser.add_argument_group("the report").add_argument
    add("--max-psi", metavar="X", type=_limit, help="the limit (default: 0.25, or more for under 240 rows)")
    add("--ignore", metavar="COLUMN", action="append", default=[], help="a column that may drift (repeatable)")
    add("--drop", metavar="COLUMN", action="append", default=[], help="a column that is not a feature (repeatable)")
    add("--json", action="store_true", help="print JSON, with every bin of every column")
    add("--chart", metavar="FILE", type=chart_file, help=CHART_HELP)


def run(args: argparse.Namespace) -> int:
    from filbert.cli.description import as_json
    from filbert.cli.output_guard import check_spares
    from filbert.drift.report import DriftCount, as_lines

    check_spares(args.chart, [args.model], [args.data, args.sample])
    with charting(args.chart) as save:
        _count_file(args, count := DriftCount(*_model_and_baseline(args)))
        facts = count.facts(args.max_psi)
        if save:
            from filbert.drift.chart import draw

            save(draw(facts))
    print(as_json(facts) if args.json else "\n".join(as_lines(facts)))
    return int(bool(facts["drifted"]))


def _model_and_baseline(args: argparse.Namespace) -> "tuple[Model, Baseline]":
    from filbert.drift.binning import FEWEST_SAMPLE_ROWS, baseline_of
    from filbert.readers import read_model

    options = reading_options(args, args.drop)
    model = read_model(model_source(args), **options)
    if (baseline := baseline_of(model, options["sample"]) if args.sample else model.baseline) is None:
        raise ConfigError(
            f"there is no baseline for {args.model}; give at least {FEWEST_SAMPLE_ROWS} rows as training saw them, "
            "as --sample to this command or to filbert add"
        )
    names = model.features.column_names
    ignored = {model.features.spelling.of(name) for name in args.ignore}
    if unknown := sorted(ignored.difference(names)):
        raise ConfigError(f"--ignore names {listed(unknown)}; the model's columns are {listed(names)}")
    if not (baseline := tuple(column for column in baseline if names[column.place] not in ignored)):
        raise ConfigError("--ignore names every column that the model reads")
    return model, baseline


def _count_file(args: argparse.Namespace, count: "DriftCount") -> None:
    import pyarrow as pa

    from filbert.inputs.faults import RowError
    from filbert.tables.columns import Selection
    from filbert.tables.scorer import progress_bar, read_table, reading, rows_per_batch

    model = count.reader.model = reading(args.data, count.reader.model)
    step = rows_per_batch(model.features.n_inputs)
    try:
        table = read_table(args.data, model, Selection(drop=args.drop), dialect_of(args), step)
        with progress_bar(table) as progress:
            for batch in table.batches:
                count.add(batch.rows)
                progress.update(len(batch.rows))
        if not count.n_rows:
            raise InputError("it holds no rows")
    except RowError as error:
        raise InputError(f"{args.data}: data row {count.n_rows + error.row + 1}: {error.fault}") from error
    except (InputError, pa.ArrowException, OSError) as error:
        raise InputError(f"{args.data}: {error}") from error


def _limit(text: str) -> float:
    try:
        if 0 <= (limit := float(text)) < math.inf:
            return limit
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 up")
