"""The MODEL argument and the flags that say how to load it, which several commands share."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filbert.cli.csv_flags import add_csv_arguments, dialect_of

if TYPE_CHECKING:
    from filbert.forest import Forest
    from filbert.model import Model

ANY_MODEL = "a model or skops file; an MLflow, Spark XGBoost or version folder; or an archive, such as model.tar.gz"
ANY_DATA = ".parquet or a folder of them, .npy, or else CSV (which may be .gz)"


def add_model_arguments(parser: argparse.ArgumentParser, help: str = ANY_MODEL) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help=help)
    add_reading_arguments(parser)


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading the model")
    group.add_argument(
        "--sample",
        metavar="FILE",
        type=Path,
        help="rows as training saw them, in any file that predict reads. The model is checked on them, and a Parquet "
        "or .npy file gives each column's dtype",
    )
    group.add_argument(
        "--iteration-limit",
        metavar="N|best|all",
        type=_iteration_limit,
        help="use only the first N boosting rounds, those up to the best that early stopping found, or all",
    )
    group.add_argument("--missing-value", metavar="X", type=float, help="a value that means missing, as NaN does")
    group.add_argument(
        "--unseen",
        choices=("error", "missing"),
        help="what a category that training never saw is (default: whatever the trained model makes of it)",
    )
    group.add_argument(
        "--pickle",
        action="store_true",
        help="a model is or holds a pickle or joblib file; loading one runs its code, so use only files you trust",
    )
    add_csv_arguments(parser)


def add_engine_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("running the model")
    group.add_argument(
        "--engine",
        choices=("auto", "gpu", "cpu", "numpy"),
        default="auto",
        help="default: auto, the first of the others that starts on this machine",
    )
    group.add_argument("--threads", metavar="N", type=positive_int, help="CPU threads (default: one per usable core)")


def add_like_fil_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--like-fil",
        action=argparse.BooleanOptionalAction,
        help="answer every model as NVIDIA's FIL would, or none "
        "(default: FILBERT_LIKE_FIL, else those whose config FIL would load)",
    )


def model_source(args: argparse.Namespace) -> Any:
    """Opened once, since a pickle runs its code each time."""
    from filbert.sources import open_source

    if "source" not in args:
        args.source = open_source(args.model, pickle=args.pickle)
    return args.source


def reading_options(args: argparse.Namespace, not_features: Sequence[str] = ()) -> dict[str, Any]:
    options = {"iteration_limit": args.iteration_limit, "missing_value": args.missing_value, "unseen": args.unseen}
    if args.sample is None:
        return options
    from filbert.readers import read_unchecked
    from filbert.tables.columns import Selection
    from filbert.tables.samples import sample_rows

    # Only the model can say which columns are its own, and which are text. It has its say when it is read in earnest.
    logging.disable(logging.WARNING)
    try:
        model = read_unchecked(model_source(args))
    finally:
        logging.disable(logging.NOTSET)
    selection = Selection(drop=not_features, may_lack=True)
    return options | {"sample": sample_rows(args.sample, model, selection, dialect_of(args))}


def load_model(args: argparse.Namespace, not_features: Sequence[str] = ()) -> "Model":
    from filbert.readers import read_model

    return read_model(model_source(args), **reading_options(args, not_features))


def load_forest(args: argparse.Namespace) -> "Forest":
    from filbert.forest import Forest

    return Forest(load_model(args), args.engine, args.threads)


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _iteration_limit(text: str) -> int | str:
    return text if text in ("best", "all") else positive_int(text)
