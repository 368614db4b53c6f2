"""Go back to an earlier version of a model.

This pins the version in the model's config, where it lasts across restarts. No version is removed.
"""

import argparse
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("repository", metavar="REPOSITORY", type=Path, help="or, with no --name, the model's folder")
    parser.add_argument("--name", default="", help="the name that clients call the model by")
    parser.add_argument(
        "--to",
        metavar="VERSION|latest",
        type=_version,
        help="default: the last one before the served one that was not itself rolled back; latest ends the pin",
    )
    parser.add_argument(
        "--force", action="store_true", help="go there even if the features, category codes or labels differ"
    )


def run(args: argparse.Namespace) -> int:
    from filbert.serving.rollback import LATEST, roll_back

    folder = args.repository / args.name
    before, after = roll_back(folder, args.to, args.force)
    print(f"{folder} now serves version {after}" + f" in place of {before}" * (before != after))
    if args.to != LATEST:
        print(f"versions that you add stay unloaded until you run this with --to {LATEST}")
    print(f"unless the server polls, load the model again: POST /v2/repository/models/{folder.resolve().name}/load")
    return 0


def _version(text: str) -> int | str:
    if text != "latest" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a version's number, or latest")
    return text if text == "latest" else int(text)
