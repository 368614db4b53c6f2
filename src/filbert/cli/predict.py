"""Score the rows of a CSV, Parquet or .npy file, or of a folder of Parquet files.

Columns are matched by name where the model has feature names, and else by position. The output appears only once
every row has its answer. Cells with a category that training never saw are counted on standard error.
"""

import argparse
from contextlib import closing
from pathlib import Path

from filbert.cli.csv_flags import dialect_of
from filbert.cli.model_flags import ANY_DATA, add_engine_arguments, add_model_arguments, load_model


def configure(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("data", metavar="DATA", type=Path, help=ANY_DATA)
    add_engine_arguments(parser)

    add = parser.add_argument_group("the output").add_argument
    add("-o", "--output", metavar="FILE", type=_output, help="a .csv, .tsv or .parquet file (default: standard output)")
    add("--proba", action="store_true", help="add each class's probability")
    add("--margin", action="store_true", help="add the values before the link function")
    add("--shap", action="store_true", help="add each feature's SHAP value, and the bias")
    add("--keep", metavar="COLUMN", action="append", default=[], help="copy a column, such as an id (repeatable)")
    add("--drop", metavar="COLUMN", action="append", default=[], help="a column that is not a feature (repeatable)")


def run(args: argparse.Namespace) -> int:
    from filbert.cli.output_guard import check_spares
    from filbert.forest import Forest
    from filbert.tables.columns import Selection
    from filbert.tables.scorer import Extras, reading, score_file
    from filbert.tables.writers import write_table

    check_spares(args.output, [args.model], [args.data, args.sample])
    selection = Selection(tuple(dict.fromkeys(args.keep)), args.drop)
    forest = Forest(reading(args.data, load_model(args, [*args.keep, *args.drop])), args.engine, args.threads)
    extras = Extras(args.proba, args.margin, args.shap)
    with closing(score_file(forest, args.data, selection, dialect_of(args), extras)) as batches:
        write_table(batches, args.output)
    return 0


def _output(text: str) -> Path | None:
    return None if text == "-" else Path(text)
