"""Install a Triton server for `filbert serve` to run on a laptop or in tests.

It is Triton 2.51, whose known faults make it unfit to be reached from other machines.
It comes from NVIDIA's wheel nvidia-pytriton, which pip or uv fetches from your package index. Only the server
is unpacked: no Python package is installed or changed.
"""

import argparse
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--wheel", metavar="FILE", type=Path, help="a copy of the wheel, instead of fetching it")
    parser.add_argument(
        "--directory",
        metavar="DIRECTORY",
        type=Path,
        help="where the server goes (default: $FILBERT_SERVER_DIR, else share/filbert in this Python environment)",
    )


def run(args: argparse.Namespace) -> int:
    from filbert.serving.server_wheel import check_machine

    check_machine()

    from filbert.serving.installation import DIRECTORY_VARIABLE, find_in_wheel, find_libpython, server_folder
    from filbert.serving.installer import install_server

    # Before the download, since no server would be of use without it.
    find_libpython()
    is_new = install_server(args.directory, args.wheel)
    folder = server_folder(args.directory)
    # Running it shows a missing system library, or a place that may not run programs.
    find_in_wheel(folder).flag_names()
    print(f"{'installed' if is_new else 'already installed:'} {folder}")
    if folder != server_folder():
        print(f"for filbert serve to find it, set {DIRECTORY_VARIABLE} to {folder.parent}")
    return 0
