"""Put a model in a repository as its next version.

The first version gets a config. Later ones must fit the config that is there, which is never changed, and must
take the same features and category codes and give the same labels as the version before.
"""

import argparse
from pathlib import Path

from filbert.backend.outputs import FURTHER_OUTPUTS
from filbert.cli.model_flags import add_model_arguments, model_source, reading_options


def configure(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("repository", metavar="REPOSITORY", type=Path, help="created if it does not exist")
    parser.add_argument("--name", required=True, help="the name that clients call the model by")
    parser.add_argument(
        "--force", action="store_true", help="add it even if the features, category codes or labels have changed"
    )
    group = parser.add_argument_group("the config")
    group.add_argument(
        "--answer",
        choices=("proba", "class", "value"),
        help="what output__0 holds: probabilities (a classifier's default), the class index, or the model's value",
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
        "--fp64", action="store_true", help="take and give FP64 tensors, not FP32, as a pipeline does anyway"
    )
    group.add_argument("--kind", choices=("cpu", "gpu"), help="where instances run (default: Triton chooses)")


def run(args: argparse.Namespace) -> int:
    from filbert.repository.adding import add_model
    from filbert.repository.interface import Interface

    interface = Interface(
        answer=args.answer,
        extra_outputs=tuple(dict.fromkeys(args.extra_outputs or ())),
        base_margin=args.base_margin,
        fp64=args.fp64,
        instance_kind=args.kind and f"KIND_{args.kind.upper()}",
    )
    source = model_source(args)
    version = add_model(source, args.repository, args.name, interface, force=args.force, **reading_options(args))
    print(f"added {version}")
    return 0
