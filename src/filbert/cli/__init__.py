"""The `filbert` command.

Each subcommand is a module here with `configure(parser)` and `run(args)`. Its docstring is its help,
and it imports NumPy and the like inside `run`, so that `--help` is instant.
"""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

import filbert
from filbert.errors import FilbertError

COMMANDS = (
    "serve",
    "install_server",
    "install_backend",
    "add",
    "rollback",
    "predict",
    "export",
    "compare",
    "drift",
    "inspect",
    "bench",
)
_ADVISING = ("add", "inspect")
"""These also print what the server would log of a model short of a warning."""

_KILLED_BY = 128
"""Shells report death by a signal as this plus the signal's number."""


def main(argv: Sequence[str] | None = None) -> int:
    args = parse_arguments(argv)
    logging.basicConfig(format="filbert: %(message)s", level=logging.WARNING)
    logging.getLogger("filbert").setLevel(logging.INFO if args.command in _ADVISING else logging.NOTSET)
    # Unwinding, as on Ctrl-C, removes half-written files.
    on_sigterm = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(_KILLED_BY + number))
    try:
        status: int = args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # Otherwise Python flushes the closed pipe again on its way out, and complains.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _KILLED_BY + signal.SIGPIPE
    except KeyboardInterrupt:
        return _KILLED_BY + signal.SIGINT
    except FilbertError as error:
        return _fail(str(error))
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        return _fail("out of memory")
    finally:
        signal.signal(signal.SIGTERM, on_sigterm)
    return status


def _fail(message: str) -> int:
    print("filbert: error:", " ".join(message.splitlines()), file=sys.stderr)
    return 1


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


class _ShowVersion(argparse.Action):
    """Looks the version up only when asked: reading package metadata takes longer than all of `--help`."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        print("filbert", filbert.__version__)
        parser.exit()


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    # With abbreviations on, a new flag could break a script, or swallow one of Triton's.
    parser = _Parser(prog="filbert", description=filbert.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f"filbert.cli.{name}")
        manual = module.__doc__ or ""
        command = commands.add_parser(
            name.replace("_", "-"), help=manual.partition("\n")[0], description=manual, allow_abbrev=False
        )
        command.set_defaults(run=module.run)
        module.configure(command)
    args, unknown = parser.parse_known_args(argv)
    if args.command == "serve":
        args.triton_flags = unknown
    elif unknown:
        commands.choices[args.command].error(f"unrecognized arguments: {' '.join(unknown)}")
    return args
