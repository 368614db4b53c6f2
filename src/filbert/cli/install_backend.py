"""Add filbert to an existing Triton server's backends, as `fil`.

The server will run this Python environment, which must stay where it is. With --isolate it needs its Python backend,
built for the same Python version.
"""

import argparse
import logging
from pathlib import Path

from filbert.cli.model_flags import add_like_fil_argument
from filbert.cli.serve import add_isolate_argument


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIRECTORY", type=Path, help="such as /opt/tritonserver/backends")
    parser.add_argument("--replace", action="store_true", help="set NVIDIA's FIL library aside if it is there")
    add_like_fil_argument(parser)
    add_isolate_argument(parser)


def run(args: argparse.Namespace) -> int:
    from filbert.serving.backends import PYTHON_LIBRARY, install_backend

    is_native = install_backend(args.directory, args.replace, args.like_fil, args.isolate)
    print(f"installed {args.directory / 'fil'}")
    if not is_native and not (args.directory / "python" / PYTHON_LIBRARY).is_file():
        logging.getLogger("filbert").warning("%s has no Python backend yet, and filbert needs it", args.directory)
    return 0
