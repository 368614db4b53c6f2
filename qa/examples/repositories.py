"""Writes the two example repositories, and gives tests the estimators behind them."""

import hashlib
import os
import pickle
import re
import shutil
import warnings
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

import filbert
from qa.examples import catalogue, raw_columns
from qa.examples.catalogue import EXAMPLES, save_model
from qa.examples.raw_columns import N_REASONS, RECORD_EXAMPLES

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
DIRECTORY = Path(os.environ.get("EXAMPLES_DIR", ROOT))
"""Where the tests find the repositories. Each environment needs its own, since each has its own libraries."""
GPU_REPOSITORY = "model_repository"
CPU_REPOSITORY = "cpu_model_repository"
CACHE = ".example_cache"


@dataclass(frozen=True)
class Example:
    name: str
    estimator: Any
    rows: np.ndarray
    categorical: tuple[int, ...]
    outputs: tuple[str, ...]
    max_batch_size: int | None

    def expected(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """The training library's answer for each output tensor, shaped as the config declares it."""
        with warnings.catch_warnings():
            # LightGBM makes up feature names in training, then misses them in a plain array.
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            answers = EXAMPLES[self.name].answers.items()
            return {output: answer(self.estimator, rows).astype(np.float64) for output, answer in answers}


def load_estimator(name: str, directory: Path = DIRECTORY) -> Any:
    cached = _cache(directory) / name / "estimator.pickle"
    if not cached.exists():
        raise FileNotFoundError(f"the example {name} is missing or out of date: run qa/generate_example_models.sh")
    return pickle.loads(cached.read_bytes())


def load_example(name: str, directory: Path = DIRECTORY) -> Example:
    recipe = EXAMPLES[name]
    batch = re.search(r"^max_batch_size: (\d+)", _config(name).template, re.MULTILINE)
    return Example(
        name=name,
        estimator=load_estimator(name, directory),
        rows=recipe.dataset()[0],
        categorical=recipe.categorical,
        outputs=tuple(recipe.answers),
        max_batch_size=int(batch[1]) if batch else None,
    )


def generate(directory: Path, retrain: bool) -> None:
    for name in (*EXAMPLES, *RECORD_EXAMPLES):
        cache = _cache(directory) / name
        fresh = retrain or not cache.exists()
        if fresh:
            _train(name, cache)
        for repository, kind in ((GPU_REPOSITORY, "gpu"), (CPU_REPOSITORY, "cpu")):
            shutil.copytree(cache / kind / name, directory / repository / name, dirs_exist_ok=True)
        print(f"{name}: {'trained' if fresh else 'cached'}")


def _train(name: str, cache: Path) -> None:
    """Fill a scratch folder first, so that an interrupted run caches nothing."""
    estimator = EXAMPLES[name].train() if name in EXAMPLES else RECORD_EXAMPLES[name]()
    scratch = cache.with_suffix(".partial")
    shutil.rmtree(scratch, ignore_errors=True)
    for kind in "cpu", "gpu":
        if name in RECORD_EXAMPLES:
            filbert.add(estimator, scratch / kind, name=name, kind=kind, reasons=N_REASONS)
        else:
            (version := scratch / kind / name / "1").mkdir(parents=True)
            save_model(estimator, version / EXAMPLES[name].file_name)
            version.with_name("config.pbtxt").write_text(_config(name).substitute(kind=f"KIND_{kind.upper()}"))
    (scratch / "estimator.pickle").write_bytes(pickle.dumps(estimator))
    shutil.rmtree(cache, ignore_errors=True)
    scratch.rename(cache)


def _cache(directory: Path) -> Path:
    """A folder for these recipes and library versions: a pickle opens reliably only where it was made."""
    libraries = "catboost", "filbert", "lightgbm", "numpy", "pandas", "sklearn", "treelite", "xgboost"
    versions = " ".join(import_module(name).__version__ for name in libraries)
    sources = [Path(catalogue.__file__), Path(raw_columns.__file__), *sorted((HERE / "configs").iterdir())]
    key = hashlib.sha256(b"".join(map(Path.read_bytes, sources)) + versions.encode())
    return directory / CACHE / key.hexdigest()[:12]


def _config(name: str) -> Template:
    return Template((HERE / "configs" / f"{name}.pbtxt").read_text())
