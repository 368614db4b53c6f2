"""The MODEL argument and the flags that say how to load it, which several commands share."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from filbert.forest import Forest
    from filbert.model import Model

ANY_MODEL = "a model or skops file; an MLflow, Spark XGBoost or version folder; or an archive, such as model.tar.gz"


def add_model_arguments(parser: argparse.ArgumentParser, help: str = ANY_MODEL) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help=help)
    add_reading_arguments(parser)


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading the model")
    group.add_argument(
        "--iteration-limit",
        metavar="N|best",
        type=_iteration_limit,
        help="use only the first N boosting rounds, or those up to the best that early stopping found",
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
        help="answer as NVIDIA's FIL does where the two differ: in shapes, in the threshold of a model with two "
        "output columns, and in reading output_class (default: FILBERT_LIKE_FIL, else no, with a warning)",
    )


def model_source(args: argparse.Namespace) -> Any:
    from filbert.sources import open_source

    return open_source(args.model, pickle=args.pickle)


def reading_options(args: argparse.Namespace) -> dict[str, Any]:
    return {"iteration_limit": args.iteration_limit, "missing_value": args.missing_value, "unseen": args.unseen}


def load_model(args: argparse.Namespace) -> "Model":
    from filbert.readers import read_model

    return read_model(model_source(args), **reading_options(args))


def load_forest(args: argparse.Namespace) -> "Forest":
    from filbert.forest import Forest

    return Forest(load_model(args), args.engine, args.threads)


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _iteration_limit(text: str) -> int | Literal["best"]:
    return "best" if text == "best" else positive_int(text)
