"""Serve a model repository with Triton, until Ctrl-C or SIGTERM.

Every other flag goes to tritonserver as it is, such as --http-port, --grpc-port, --metrics-port
and --model-control-mode. REPOSITORY is short for Triton's --model-repository.
"""

import argparse
from pathlib import Path

from filbert.cli.model_flags import add_like_fil_argument, positive_int
from filbert.errors import ConfigError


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
        "--json-port",
        metavar="PORT",
        type=positive_int,
        help="also answer POST /score/NAME on this port, such as 8003, for rows in ordinary JSON",
    )
    parser.add_argument(
        "--json-workers",
        metavar="N",
        type=positive_int,
        help="the processes that answer on that port (default: one for every two cores, up to 8)",
    )
    parser.add_argument(
        "--shadow",
        metavar=("NAME", "CANDIDATE", "FILE"),
        nargs=3,
        action="append",
        default=[],
        help="send the JSON port's rows for NAME to the model CANDIDATE too, and append both answers to FILE",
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
    from filbert.serving.json_port.process import JsonPortOptions
    from filbert.serving.supervisor import serve

    if args.json_port is None and (args.shadow or args.json_workers):
        raise ConfigError("--shadow and --json-workers are for the JSON port; pass --json-port too")
    choose_for_server(args.like_fil)
    installation = find_installation(args.tritonserver)
    known = installation.flag_names()
    flags = parse_flags(args.triton_flags, known)
    endpoints = find_endpoints(flags, args.host, args.json_port)
    if not args.accept_server_faults:
        check_exposure(endpoints, installation)
    json_options = JsonPortOptions(args.json_workers, _shadows(args))
    return serve(installation, with_addresses(flags, endpoints, known), endpoints, args.isolate, json_options)


def _shadows(args: argparse.Namespace) -> list[tuple[str, str, str]]:
    for name, candidate, file in args.shadow:
        if name == candidate:
            raise ConfigError(f"{name!r} cannot be its own shadow; add the candidate under another name")
        # A file that cannot be written stops the start.
        Path(file).open("a").close()
    return [(name, candidate, str(Path(file).absolute())) for name, candidate, file in args.shadow]
