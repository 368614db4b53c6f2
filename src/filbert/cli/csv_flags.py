"""The flags that say how to read a CSV file, be it the data or a sample."""

import argparse
import codecs
from dataclasses import fields
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from filbert.tables.records import Dialect


def add_csv_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading CSV").add_argument
    add("--delimiter", metavar="CHARACTER", type=_delimiter, help="default: , ; | or tab, as in the first line")
    add("--decimal", metavar="MARK", choices=(".", ","), default=".", help="the decimal mark: . (the default) or ,")
    add("--encoding", metavar="NAME", type=_encoding, default="utf-8", help="default: %(default)s")
    add("--skip-rows", metavar="N", type=_count, default=0, help="lines to pass over first, such as a title")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first line holds the columns' names")
    add("--na", metavar="TEXT", action="append", default=[], help="another text that means missing (repeatable)")
    add("--empty-rows", choices=("skip", "score"), help="what to do with rows of nothing but delimiters")
    add(
        "--quotes",
        choices=("plain", "multiline"),
        help="plain: a quote is an ordinary character; multiline: a quoted cell may hold lines that look like rows",
    )


def dialect_of(args: argparse.Namespace) -> "Dialect":
    from filbert.tables.records import Dialect

    return Dialect(**{field.name: getattr(args, field.name) for field in fields(Dialect)})


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)


def _delimiter(text: str) -> str:
    text = "\t" if text in ("tab", r"\t") else text
    if len(text) != 1 or not text.isascii() or text in '"\r\n':
        raise argparse.ArgumentTypeError(f"{text!r} is not one ASCII character, or tab")
    return text


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not a text encoding") from None
    return codecs.lookup(name).name
