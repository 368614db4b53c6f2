"""Writes the two example repositories, and gives tests the estimators behind them."""

import hashlib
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

from qa.examples import catalogue
from qa.examples.catalogue import EXAMPLES, save_model

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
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


def load_example(name: str, directory: Path = ROOT) -> Example:
    recipe = EXAMPLES[name]
    cached = _cache(directory) / name / "estimator.pickle"
    if not cached.exists():
        raise FileNotFoundError(f"the example {name} is missing or out of date: run qa/generate_example_models.sh")
    batch = re.search(r"^max_batch_size: (\d+)", _config(name).template, re.MULTILINE)
    return Example(
        name=name,
        estimator=pickle.loads(cached.read_bytes()),
        rows=recipe.dataset()[0],
        categorical=recipe.categorical,
        outputs=tuple(recipe.answers),
        max_batch_size=int(batch[1]) if batch else None,
    )


def generate(directory: Path, retrain: bool) -> None:
    for name, recipe in EXAMPLES.items():
        cache = _cache(directory) / name
        fresh = retrain or not cache.exists()
        if fresh:
            _train(name, cache)
        for repository, kind in ((GPU_REPOSITORY, "KIND_GPU"), (CPU_REPOSITORY, "KIND_CPU")):
            version = directory / repository / name / "1"
            version.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(cache / recipe.file_name, version / recipe.file_name)
            (version.parent / "config.pbtxt").write_text(_config(name).substitute(kind=kind))
        print(f"{name}: {'trained' if fresh else 'cached'}")


def _train(name: str, cache: Path) -> None:
    """Fill a scratch folder first, so that an interrupted run caches nothing."""
    recipe = EXAMPLES[name]
    estimator = recipe.train()
    scratch = cache.with_suffix(".partial")
    scratch.mkdir(parents=True, exist_ok=True)
    save_model(estimator, scratch / recipe.file_name)
    (scratch / "estimator.pickle").write_bytes(pickle.dumps(estimator))
    shutil.rmtree(cache, ignore_errors=True)
    scratch.rename(cache)


def _cache(directory: Path) -> Path:
    """A folder for these recipes and library versions: a pickle opens reliably only where it was made."""
    versions = [import_module(name).__version__ for name in ("lightgbm", "numpy", "sklearn", "treelite", "xgboost")]
    key = hashlib.sha256(Path(catalogue.__file__).read_bytes() + " ".join(versions).encode())
    return directory / CACHE / key.hexdigest()[:12]


def _config(name: str) -> Template:
    return Template((HERE / "configs" / f"{name}.pbtxt").read_text())
