"""Show what a new model would change: decisions, scores, and how the inputs are read.

Each model reads the raw rows for itself, as in `filbert predict`. The exit status is 3 if a limit is exceeded. With
no limit, it is 0 however much changes.
"""

import argparse
import logging
import math
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

from filbert.cli.chart_flag import CHART_HELP, chart_file, charting
from filbert.cli.csv_flags import dialect_of
from filbert.cli.model_flags import (
    ANY_DATA,
    ANY_MODEL,
    add_engine_arguments,
    add_reading_arguments,
    load_model,
    positive_int,
)
from filbert.errors import ConfigError

if TYPE_CHECKING:
    from filbert.comparisons.alignment import Alignment
    from filbert.comparisons.contender import Contender
    from filbert.comparisons.gate import Limits
    from filbert.tables.columns import Selection

logger = logging.getLogger("filbert")

PAST_A_LIMIT = 3
_SIDES = ("old", "new")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", type=Path, help=ANY_MODEL)
    parser.add_argument("new", metavar="NEW", type=Path, help="the same, for the model that is to replace it")
    parser.add_argument("data", metavar="DATA", type=Path, help=ANY_DATA)

    add = parser.add_argument_group("the report").add_argument
    add("--id", metavar="COLUMN", help="the column that names a row")
    add("--top", metavar="N", type=positive_int, default=10, help="rows to list as moving most (default: %(default)s)")
    add("--json", action="store_true", help="print JSON, with every column, category and pair of classes")
    add("--chart", metavar="FILE", type=chart_file, help=CHART_HELP)

    add = parser.add_argument_group("limits, for a gate", "A SHARE is written as 0.01 or 1%.").add_argument
    add("--max-changed", metavar="SHARE", type=_share, help="the share of rows whose decision may change")
    add("--max-shift", metavar="X", type=_size, help="how far a row's score may move, up or down")
    add(
        "--max-shifted", metavar="SHARE", type=_share, help="the share of rows that may exceed --max-shift (default: 0)"
    )
    add("--max-mean-shift", metavar="X", type=_size, help="how far scores may move on average")
    add("--max-uncompared", metavar="SHARE", type=_share, help="the share of rows that OLD may refuse (default: 0)")

    add = parser.add_argument_group("matching the models").add_argument
    add("--threshold", metavar="X", type=_number, help="decide for the second class above X, whatever a config says")
    for side in _SIDES:
        add(f"--{side}-threshold", metavar="X", type=_number, help=f"the same, for {side.upper()} alone")
    add("--match-classes", choices=("label", "index"), default="label", help="by label (the default) or by place")
    add("--drop", metavar="COLUMN", action="append", default=[], help="a column that is not a feature (repeatable)")
    for side in _SIDES:
        add(f"--{side}-drop", metavar="COLUMN", action="append", default=[], help=f"the same, for {side.upper()} alone")
    for side in _SIDES:
        add(f"--{side}-sample", metavar="FILE", type=Path, help=f"as --sample, for {side.upper()} alone")

    add_reading_arguments(parser)
    add_engine_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from filbert.cli.description import as_json
    from filbert.cli.output_guard import check_spares
    from filbert.comparisons.comparison import Comparison
    from filbert.comparisons.paired_batches import compare_on_file
    from filbert.comparisons.report import as_lines

    limits = _limits(args)
    check_spares(args.chart, [args.old, args.new], [args.data, args.sample, args.old_sample, args.new_sample])
    with charting(args.chart) as save:
        alignment = _aligned(args)
        limits.check_fit(alignment)
        comparison = Comparison(alignment, args.top, limits.shift)
        compare_on_file(comparison, args.data, [_selection(args, side) for side in _SIDES], dialect_of(args))
        facts = comparison.facts() | {"gate": limits.verdict(comparison)}
        if save:
            from filbert.comparisons.chart import draw

            save(draw(facts, comparison.shifts))
    print(as_json(facts) if args.json else "\n".join(as_lines(facts)))
    return PAST_A_LIMIT if facts["gate"] and not facts["gate"]["passed"] else 0


def _limits(args: argparse.Namespace) -> "Limits":
    from filbert.comparisons.gate import Limits

    if args.max_shifted is not None and args.max_shift is None:
        raise ConfigError("--max-shifted is the share of rows that may exceed --max-shift, which is not given")
    if args.max_uncompared is not None and {args.max_changed, args.max_shift, args.max_mean_shift} == {None}:
        raise ConfigError("--max-uncompared eases a gate; pass --max-changed, --max-shift or --max-mean-shift too")
    shifted, uncompared = (share or Fraction(0) for share in (args.max_shifted, args.max_uncompared))
    return Limits(args.max_changed, args.max_shift, shifted, args.max_mean_shift, uncompared)


def _aligned(args: argparse.Namespace) -> "Alignment":
    from filbert.comparisons.alignment import Alignment

    old, new = (_contender(args, side) for side in _SIDES)
    alignment = Alignment(old, new, args.match_classes == "index")
    is_shared = args.threshold is not None and args.old_threshold is None and args.new_threshold is None
    if is_shared and any(classes[1].new != 1 for classes in alignment.classes):
        raise ConfigError(
            "--threshold is for the second class, which is not the same one in OLD and NEW; "
            "pass --old-threshold and --new-threshold"
        )
    for one, other in ((old, new), (new, old)):
        if one.is_configured and one.threshold != 0.5 and other.threshold is None:
            message = (
                "%s decides by its config's threshold, and %s by its own rule; for both alike, pass --threshold %s"
            )
            logger.warning(message, one.side, other.side, one.threshold)
    return alignment


def _contender(args: argparse.Namespace, side: str) -> "Contender":
    from filbert.comparisons.contender import Contender
    from filbert.forest import Forest
    from filbert.tables.scorer import reading

    path, threshold, sample = (getattr(args, side + flag) for flag in ("", "_threshold", "_sample"))
    own = argparse.Namespace(**vars(args) | {"model": path, "sample": sample or args.sample})
    selection = _selection(args, side)
    forest = Forest(reading(args.data, load_model(own, [*selection.keep, *selection.drop])), args.engine, args.threads)
    return Contender(side.upper(), str(path), forest, args.threshold if threshold is None else threshold)


def _selection(args: argparse.Namespace, side: str) -> "Selection":
    from filbert.tables.columns import Selection

    return Selection(() if args.id is None else (args.id,), [*args.drop, *getattr(args, f"{side}_drop")])


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number")
    return number


def _size(text: str) -> float:
    if (number := _number(text)) < 0:
        raise argparse.ArgumentTypeError(f"{text!r} is negative; a limit is on shifts both up and down")
    return number


def _share(text: str) -> Fraction:
    """Exact, so that 7 rows in 100 are within 7%. A bare 1 is refused: meant as 1% or one row, it would pass all."""
    share = Fraction(repr(_number(text.removesuffix("%")))) / (100 if text.endswith("%") else 1)
    if not 0 <= share < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share below 100%, such as 0.01 or 1%")
    return share
