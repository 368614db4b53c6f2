"""Score the rows of a CSV, Parquet or .npy file, or of a folder of Parquet files.

Columns are matched by name where the model has feature names, and else by position. The output appears only once
every row has its answer. Cells with a category that training never saw are counted on standard error.
"""

import argparse
import codecs
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from filbert.cli.model_flags import add_engine_arguments, add_model_arguments, load_forest, positive_int
from filbert.errors import ConfigError

if TYPE_CHECKING:
    from filbert.cli.tables.records import Dialect

ANY_DATA = ".parquet or a folder of them, .npy, or else CSV (which may be .gz)"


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
    add_csv_arguments(parser)


def add_csv_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading CSV").add_argument
    add("--delimiter", metavar="CHARACTER", type=_delimiter, help="default: , ; | or tab, as in the first line")
    add("--decimal", metavar="MARK", choices=(".", ","), default=".", help="the decimal mark: . (the default) or ,")
    add("--encoding", metavar="NAME", type=_encoding, default="utf-8", help="default: %(default)s")
    add("--skip-rows", metavar="N", type=positive_int, default=0, help="lines to pass over first, such as a title")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first line holds the columns' names")
    add("--na", metavar="TEXT", action="append", default=[], help="another text that means missing (repeatable)")
    add("--empty-rows", choices=("skip", "score"), help="what to do with rows of nothing but delimiters")


def dialect_of(args: argparse.Namespace) -> "Dialect":
    from filbert.cli.tables.records import Dialect

    return Dialect(args.delimiter, args.decimal, args.encoding, args.skip_rows, args.header, args.na, args.empty_rows)


def run(args: argparse.Namespace) -> int:
    from filbert.cli.tables.columns import Selection
    from filbert.cli.tables.scoring import Extras, score_file
    from filbert.cli.tables.writing import write_table

    if args.output and args.output.resolve() in (args.data.resolve(), args.model.resolve()):
        raise ConfigError(f"the output {args.output} would overwrite an input")
    if args.output and args.data.is_dir() and args.data.resolve() in args.output.resolve().parents:
        raise ConfigError(f"the output {args.output} would become a part of the input {args.data}")
    selection = Selection(tuple(dict.fromkeys(args.keep)), args.drop)
    extras = Extras(args.proba, args.margin, args.shap)
    with closing(score_file(load_forest(args), args.data, selection, dialect_of(args), extras)) as batches:
        write_table(batches, args.output)
    return 0


def _output(text: str) -> Path | None:
    return None if text == "-" else Path(text)


def _delimiter(text: str) -> str:
    text = "\t" if text in ("tab", r"\t") else text
    if len(text) != 1 or not text.isascii() or text in '"\r\n':
        raise argparse.ArgumentTypeError(f"{text!r} is not one ASCII character, or tab")
    return text


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not a text encoding") from None
    return codecs.lookup(name).name
