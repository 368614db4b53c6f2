"""Put a model in a repository as its next version.

The first version gets a config. Later ones must fit the config that is there, which is never changed, and must
give the same labels as the version before. A matrix must keep its features and category codes; records need only
hold no new column. The options and guards of the version before carry over.
"""

import argparse
from pathlib import Path

from filbert.backend.outputs import FURTHER_OUTPUTS, REASON_PARAMETERS
from filbert.cli.model_flags import add_model_arguments, add_reason_arguments, model_source, reading_options


def configure(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("repository", metavar="REPOSITORY", type=Path, help="created if it does not exist")
    parser.add_argument("--name", required=True, help="the name that clients call the model by")
    parser.add_argument(
        "--force",
        action="store_true",
        help="add it even if the features, category codes or labels have changed, or the background is tiny",
    )
    parser.add_argument(
        "--require",
        dest="required_columns",
        metavar="COLUMN",
        action="append",
        default=[],
        help="take records, and refuse one that has no value in this column; may be repeated",
    )
    parser.add_argument(
        "--no-carry-over",
        dest="carry_over",
        action="store_false",
        help="do not take over --unseen, --require, --missing-value, --iteration-limit and --groups from the version "
        "before, nor insist on a --background if that had one",
    )
    group = parser.add_argument_group("the config")
    group.add_argument(
        "--answer",
        choices=("proba", "class", "value"),
        help="what output__0 holds: probabilities (a classifier's default), the class index, or the model's value",
    )
    group.add_argument(
        "--records",
        action=argparse.BooleanOptionalAction,
        help="take raw columns by name, or JSON objects, in place of a matrix "
        "(default: for pipelines, wrappers and CatBoost models that read categories which no number stands for)",
    )
    group.add_argument(
        "--ignore-column",
        metavar="NAME",
        action="append",
        default=[],
        help="let records hold this column, which the model does not read; * allows any; may be repeated",
    )
    for name, output in FURTHER_OUTPUTS.items():
        group.add_argument(
            output.flag,
            dest="extra_outputs",
            action="append_const",
            const=name,
            help=f"declare {name}: {output.meaning}",
        )
    group.add_argument("--base-margin", action="store_true", help="declare the optional input base_margin")
    group.add_argument(
        "--fp64", action="store_true", help="take and give FP64 tensors, even if the model rounds its rows to float32"
    )
    group.add_argument("--kind", choices=("cpu", "gpu"), help="where instances run (default: Triton chooses)")
    add_reason_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from filbert.repository.addition import add_model
    from filbert.repository.example import example_request
    from filbert.repository.interface import Interface

    interface = Interface(
        answer=args.answer,
        extra_outputs=tuple(dict.fromkeys(args.extra_outputs or ())),
        base_margin=args.base_margin,
        fp64=args.fp64,
        records=args.records,
        ignored_columns=tuple(args.ignore_column),
        n_reasons=args.reasons,
        **{name: getattr(args, name) for name in REASON_PARAMETERS},
        instance_kind=args.kind and f"KIND_{args.kind.upper()}",
    )
    source = model_source(args)
    choices = {"required_columns": args.required_columns, "carry_over": args.carry_over, "force": args.force}
    version = add_model(source, args.repository, args.name, interface, **choices, **reading_options(args))
    print(f"added {version}")
    if command := example_request(version):
        print(f"once it is served, try:\n{command}")
    return 0
