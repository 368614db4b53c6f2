"""The MODEL argument and the flags that say how to load it, which several commands share."""

import argparse
import json
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filbert.backend.outputs import REASON_PARAMETERS, reason_options
from filbert.cli.csv_flags import add_csv_arguments, dialect_of
from filbert.errors import ConfigError, UnsupportedModelError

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


def add_reason_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reasons").add_argument
    add("--reasons", metavar="K", type=positive_int, help="give the K columns or groups that raise a row's score most")
    add("--reason-direction", choices=("up", "down"), help="with down, those that lower it most")
    add(
        "--reason-class",
        metavar="LABEL",
        help="the class whose score is explained (default: the second of two, or each row's own among more)",
    )
    add("--reason-target", metavar="N", type=int, help="the target that is explained, of several, counted from 0")
    add("--reason-units", choices=("margin", "probability"), help="the scale of their values (default: margin)")
    add(
        "--background",
        metavar="FILE",
        type=Path,
        help="the rows that reasons and SHAP values are measured against, in any file that predict reads "
        "(default: those of training)",
    )
    add(
        "--groups",
        metavar="FILE",
        type=Path,
        help='JSON that sums columns into named reasons, such as {"Income": ["salary", "bonus"]}',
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
    if groups := getattr(args, "groups", None):
        options["groups"] = _read_groups(groups)
    if (background := getattr(args, "background", None)) is None and args.sample is None:
        return options
    from filbert.readers import read_unchecked
    from filbert.tables.columns import Selection
    from filbert.tables.samples import background_rows, sample_as_pandas_reads_it, sample_rows

    # Only the model can say which columns are its own, and which are text. It has its say when it is read in earnest.
    logging.disable(logging.WARNING)
    sample = None
    try:
        model: Model | None = read_unchecked(model_source(args))
    except UnsupportedModelError:
        if args.sample is None or find_spec("pandas") is None:
            raise
        # A pipeline with code of its own is no model until it has been traced on the sample.
        sample = sample_as_pandas_reads_it(args.sample, not_features, dialect_of(args))
        model = read_unchecked(model_source(args), sample) if background else None
    finally:
        logging.disable(logging.NOTSET)
    selection = Selection(drop=not_features, may_lack=True)
    if background and model:
        options["background"] = background_rows(background, model, selection, dialect_of(args))
    if sample is None and model and args.sample:
        sample = sample_rows(args.sample, model, selection, dialect_of(args))
    return options | {"sample": sample}


def reason_choices(args: argparse.Namespace, model: "Model") -> dict[str, Any] | None:
    """The keywords of `Forest.reasons`, if any are asked for: by the flags, and else by the model's Triton config."""
    from filbert.backend.parameters import Parameters
    from filbert.readers.sources import Opened

    given = {name: value for name in REASON_PARAMETERS if (value := getattr(args, name)) is not None}
    if args.reasons is None:
        if given:
            raise ConfigError(f"--{min(given).replace('_', '-')} needs the number of reasons too: --reasons K")
        return None
    configured = source.saved.notes.parameters if isinstance(source := model_source(args), Opened) else None
    return reason_options(model, replace(configured or Parameters(), n_reasons=args.reasons, **given))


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


def _read_groups(path: Path) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if repeated := [name for name, count in Counter(name for name, _ in pairs).items() if count > 1]:
            raise ValueError(f"it has {repeated[0]!r:.60} twice")
        return dict(pairs)

    try:
        groups = json.loads(path.read_bytes(), object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f'{path}: {error}; expected JSON such as {{"Income": ["salary", "bonus"]}}') from None
    if not isinstance(groups, dict):
        raise ConfigError(f'{path} holds no JSON object; expected one such as {{"Income": ["salary", "bonus"]}}')
    return groups


def _iteration_limit(text: str) -> int | str:
    return text if text in ("best", "all") else positive_int(text)
