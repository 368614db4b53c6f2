"""The MODEL argument and the flags that say how to load it, which several commands share."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from filbert.errors import ModelError

if TYPE_CHECKING:
    from filbert.forest import Forest
    from filbert.model import Model


def add_model_arguments(parser: argparse.ArgumentParser, help: str = "a model file, in any supported format") -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help=help)
    group = parser.add_argument_group("reading the model")
    group.add_argument(
        "--iteration-limit",
        metavar="N|best",
        type=_iteration_limit,
        help="use only the first N boosting rounds, or those up to the best that early stopping found",
    )
    group.add_argument("--missing-value", metavar="X", type=float, help="a value that means missing, as NaN does")
    group.add_argument(
        "--pickle",
        action="store_true",
        help="MODEL is a pickle or joblib file; loading one runs the code in it, so use only files that you trust",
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
    """What `filbert.load` should be given: the path or, with --pickle, the estimator in the file."""
    return _unpickle(args.model) if args.pickle else args.model


def load_model(args: argparse.Namespace) -> "Model":
    from filbert.readers import read_model

    return read_model(model_source(args), iteration_limit=args.iteration_limit, missing_value=args.missing_value)


def load_forest(args: argparse.Namespace) -> "Forest":
    from filbert.forest import Forest

    return Forest(load_model(args), args.engine, args.threads)


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _iteration_limit(text: str) -> int | Literal["best"]:
    return "best" if text == "best" else positive_int(text)


def _unpickle(path: Path) -> Any:
    import joblib

    with path.open("rb") as file:
        try:
            estimator = joblib.load(file)
        except ImportError as error:
            raise ModelError(f"{path} needs the library that trained it to be installed: {error}") from error
        except Exception as error:  # A pickle is a program: a damaged one can raise anything.
            raise ModelError(f"{path} is not a readable pickle or joblib file: {error!r}") from error
    return estimator
