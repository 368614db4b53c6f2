"""Describe a model, or check every config in a repository against its model.

No server is started. For a repository, the exit status is 1 if anything is faulty.
"""

import argparse
import json
from pathlib import Path

from filbert.backend.like_fil import choose_for_server
from filbert.cli.model_flags import (
    add_engine_arguments,
    add_like_fil_argument,
    add_model_arguments,
    load_forest,
    reading_options,
)
from filbert.errors import ConfigError


def configure(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, help="a model, a model repository, or one model's folder in a repository")
    parser.add_argument("--json", action="store_true", help="print JSON, with every feature, category and label")
    parser.add_argument("--program", action="store_true", help="print the operations from a row to its values")
    parser.add_argument("--formulas", action="store_true", help="print how a pipeline makes each feature, in full")
    add_engine_arguments(parser)
    add_like_fil_argument(parser)


def run(args: argparse.Namespace) -> int:
    from filbert.cli.description import as_json, as_lines, facts_of, program_of

    if not _is_repository(args.model):
        forest = load_forest(args)
        if args.program:
            print(program_of(forest))
            return 0
        facts = facts_of(forest)
        print(as_json(facts) if args.json else "\n".join(facts["formulas"] if args.formulas else as_lines(facts)))
        return 0
    if args.pickle or args.sample or any(option is not None for option in reading_options(args).values()):
        raise ConfigError(f"{args.model} is in a repository's form, so its configs say how to read it, not flags")
    if args.program or args.formulas:
        what = "Program" if args.program else "formulas"
        raise ConfigError(f"{args.model} is in a repository's form; name one version's folder to print its {what}")
    choose_for_server(args.like_fil)
    return _report(args.model, args.json)


def _is_repository(path: Path) -> bool:
    """Or one model's folder in one. A folder that could be either is checked as a repository, since that can fail."""
    from filbert.serving.model_folders import is_model_folder
    from filbert.sources import triton
    from filbert.sources.folders import shows_a_model

    if not path.is_dir() or triton.is_version(path):
        return False
    return any(map(is_model_folder, [path, *path.glob("*/")])) or not shows_a_model(path)


def _report(repository: Path, is_json: bool) -> int:
    from filbert.repository.findings import Verdict, check_repository

    findings = []
    for finding in check_repository(repository):
        findings.append(finding)
        if not is_json:
            print(f"{finding.verdict.value:<9}{finding.subject}: {finding.detail}", flush=True)
    if is_json:
        print(
            json.dumps([vars(finding) | {"verdict": finding.verdict.value.lower()} for finding in findings], indent=1)
        )
    return int(any(finding.verdict is Verdict.FAULTY for finding in findings))
