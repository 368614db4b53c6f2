"""Train the example models and write their repositories. Run it through qa/generate_example_models.sh."""

import argparse
from pathlib import Path

from qa.examples.repositories import generate

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("directory", type=Path)
parser.add_argument("--retrain", action="store_true")
arguments = parser.parse_args()
generate(arguments.directory, arguments.retrain)
