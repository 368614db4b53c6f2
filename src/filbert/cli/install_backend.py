"""Add filbert to an existing Triton server's backends, as `fil`.

The server needs its Python backend, built for the same Python version that filbert is installed in.
"""

import argparse
import logging
from pathlib import Path

from filbert.cli.model_flags import add_like_fil_argument


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIRECTORY", type=Path, help="such as /opt/tritonserver/backends")
    parser.add_argument("--replace", action="store_true", help="set NVIDIA's FIL library aside if it is there")
    add_like_fil_argument(parser)


def run(args: argparse.Namespace) -> int:
    from filbert.serving.backends import PYTHON_LIBRARY, install_backend

    print(f"installed {install_backend(args.directory, args.replace, args.like_fil)}")
    if not (args.directory / "python" / PYTHON_LIBRARY).is_file():
        logging.getLogger("filbert").warning("%s has no Python backend yet, and filbert needs it", args.directory)
    return 0
