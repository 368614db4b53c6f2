"""Write a model as a folder that C, Java and other languages run with no Python.

The folder gets model.filbert, libfilbert.so and filbert.h. They belong to this build of filbert, so keep the model
that they came from, and export it again after an upgrade. A row can be asked for 10 reasons, or for --reasons K.
"""

import argparse
import platform
from pathlib import Path

from filbert.cli.model_flags import add_model_arguments, add_reason_arguments, load_model, reason_choices


def configure(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="made if need be; other files in it are left alone")
    parser.add_argument(
        "--threshold",
        metavar="T",
        type=float,
        help="a binary model's class is the second where its score is above this (default: the model's own rule)",
    )
    add_reason_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from filbert.engines.cpu.native.instruction_sets import OWN_SETS
    from filbert.export.folder import MODEL_FILE, USUAL_REASONS, export_model
    from filbert.export.library import HEADER, LIBRARY, built_sets
    from filbert.runtime.toolchain import glibc_minor_needed

    model = load_model(args)
    needs_reasons, args.reasons = reason_choices(args, model) is not None, args.reasons or USUAL_REASONS
    why_no_reasons = export_model(
        model, args.folder, args.threshold, needs_reasons, **reason_choices(args, model) or {}
    )
    sets, glibc = built_sets(), glibc_minor_needed(LIBRARY)
    processors = f"any {platform.machine()} processor"
    if sets[-1] != [*OWN_SETS][-1]:
        processors += f" that has {sets[-1]}. For older ones, export from a build with FILBERT_BUILD_SETS=all"
    print(f"Wrote {MODEL_FILE}, {LIBRARY.name} and {HEADER.name} to {args.folder}, with kernels for {', '.join(sets)}.")
    print(f"They run on Linux with glibc 2.{glibc} or later, on {processors}.")
    if why_no_reasons:
        print(f"Note: {why_no_reasons}.")
    return 0
