"""Serve a model repository with Triton, until Ctrl-C or SIGTERM.

Every other flag goes to tritonserver as it is, such as --http-port, --grpc-port, --metrics-port
and --model-control-mode. REPOSITORY is short for Triton's --model-repository.
"""

import argparse
from pathlib import Path

from filbert.cli.model_flags import add_like_fil_argument


def configure(parser: argparse.ArgumentParser) -> None:
    # The repository is picked out of Triton's flags later: argparse would take some flag's value for it.
    parser.usage = "%(prog)s REPOSITORY [options] [Triton's own flags]"
    add_like_fil_argument(parser)
    add_isolate_argument(parser)
    parser.add_argument(
        "--host",
        metavar="ADDRESS",
        default="127.0.0.1",
        help="where every endpoint listens (default: %(default)s; 0.0.0.0 is every interface)",
    )
    parser.add_argument(
        "--tritonserver",
        metavar="PROGRAM",
        type=Path,
        help="the server to run (default: the newest of install-server's, /opt/tritonserver's and those on PATH)",
    )
    parser.add_argument(
        "--accept-server-faults",
        action="store_true",
        help="listen beyond loopback even on an old Triton, such as install-server's, that a request can crash "
        "or take over",
    )


def add_isolate_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--isolate",
        action="store_true",
        help="give each model instance a process of its own, through Triton's Python backend; "
        "slower and larger than the default, which runs them all inside Triton",
    )


def run(args: argparse.Namespace) -> int:
    from filbert.backend.like_fil import choose_for_server
    from filbert.serving.endpoints import check_exposure, find_endpoints, with_addresses
    from filbert.serving.flags import parse_flags
    from filbert.serving.installation import find_installation
    from filbert.serving.supervisor import serve

    choose_for_server(args.like_fil)
    installation = find_installation(args.tritonserver)
    known = installation.flag_names()
    flags = parse_flags(args.triton_flags, known)
    endpoints = find_endpoints(flags, args.host)
    if not args.accept_server_faults:
        check_exposure(endpoints, installation)
    return serve(installation, with_addresses(flags, endpoints, known), endpoints, args.isolate)
