"""Records the first release's surface, and a repository that its `filbert add` stored, in tests/data/first_release.

The record is never rewritten to make a test pass. To add to it, run this from the project's root with the
first release, and not today's code, as filbert:

    first=$(mktemp -d) && git archive f5d7aaa src | tar -x -C "$first"
    PYTHONPATH="$first/src" python -m tests.compatibility.make_first_release

Models that are already stored are left as they are.
"""

import json
import pickle
import re
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import filbert
from filbert.cli import main
from qa.support.releases import FIRST
from tests.compatibility import surface

EVERY_TENSOR = ("--shap", "--margin", "--leaf", "--per-tree", "--label", "--base-margin")
COLOURS = ["blue", "green", "rouge é"]
PARAMETER_TEXTS = {
    "model_type": ["xgboost", "xgboost_json", "xgboost_ubj", "lightgbm", "treelite_checkpoint", "catboost_json"],
    "is_classifier": ["true", "1", "yes", "on", "True", "false", "0", "no", "off"],
    "output_class": ["true", "false", "True"],
    "predict_proba": ["true", "false"],
    "threshold": ["0.25"],
    "cpu_nthread": ["2", "-1"],
    "transfer_threshold": ["0", "64"],
    "iteration_limit": ["2", "best"],
    "missing_value": ["-999"],
}


def models():
    """By name: a fitted estimator, its training rows, and the flags that it is added with."""
    from catboost import CatBoostClassifier
    from lightgbm import LGBMClassifier
    from sklearn.ensemble import HistGradientBoostingRegressor, IsolationForest, RandomForestClassifier
    from xgboost import XGBClassifier

    random, n = np.random.default_rng(0), 200
    # Eighths are the same numbers in float32, in float64 and in JSON.
    plain = pd.DataFrame(random.integers(-40, 40, (n, 2)) / 8, columns=["width", "height"])
    gappy = plain.assign(height=plain.height.mask(plain.index % 5 == 3))
    mixed = gappy.assign(colour=pd.Categorical.from_codes(np.arange(n) % 3, COLOURS))
    size = plain.width + plain.height
    tinted = size + 8 * (mixed.colour == "green") - 3
    words = np.array(["small", "medium", "très grand"])[np.digitize(size, [-2, 2])]
    small = {"n_estimators": 3, "max_depth": 2, "random_state": 0}
    lightgbm = LGBMClassifier(**small, min_data_per_group=5, cat_smooth=1, verbose=-1)
    histogram = HistGradientBoostingRegressor(max_iter=3, max_depth=2, categorical_features=["colour"])
    catboost = CatBoostClassifier(**small, verbose=False, allow_writing_files=False, thread_count=1)
    return {
        "xgboost": (XGBClassifier(**small).fit(gappy, size > 0), gappy, EVERY_TENSOR),
        "lightgbm": (lightgbm.fit(mixed, np.where(tinted > 0, "yes", "no")), mixed, ("--fp64", "--label")),
        "forest": (RandomForestClassifier(**small).fit(plain, words), plain, ("--answer", "class", "--label")),
        "histogram": (histogram.fit(mixed, tinted), mixed, ("--fp64", "--kind", "cpu")),
        "isolation": (IsolationForest(n_estimators=3, max_samples=8, random_state=0).fit(plain), plain, ("--fp64",)),
        "catboost": (catboost.fit(gappy, np.where(size > 0, "high", "low")), gappy, ("--fp64", "--label")),
    }


def store(name, estimator, rows, flags):
    from filbert.serving.model_folders import read_config

    with TemporaryDirectory() as scratch:
        (file := Path(scratch) / "estimator.pkl").write_bytes(pickle.dumps(estimator))
        assert main(["add", str(file), str(FIRST / "repository"), "--pickle", "--name", name, *flags]) == 0
    rows = rows.head(8)
    methods = ["predict", "predict_proba", "score_samples", "decision_function"][: 4 if name == "isolation" else 2]
    facts = {
        "rows": json.loads(rows.to_json(orient="columns")),
        "categories": {"colour": COLOURS} if "colour" in rows else {},
        "classes": estimator.classes_.tolist() if hasattr(estimator, "classes_") else None,
        "answers": {each: getattr(estimator, each)(rows).tolist() for each in methods if hasattr(estimator, each)},
        "config": read_config(FIRST / "repository" / name),
    }
    facts["rows"] = {column: list(cells.values()) for column, cells in facts["rows"].items()}
    write(FIRST / "answers" / f"{name}.json", facts)


def describe():
    from filbert.backend import parameters, tensors

    assert PARAMETER_TEXTS.keys() == parameters._PARSERS.keys()
    return surface.describe(PARAMETER_TEXTS) | {
        "ignored_parameters": parameters.IGNORED,
        "inputs": [tensors.INPUT, tensors.BASE_MARGIN],
        "outputs": [tensors.OUTPUT, *tensors.EXTRA_OUTPUTS],
    }


def write(path, document):
    """As JSON, with each innermost list or object on one line."""
    text = json.dumps(document, indent=1, ensure_ascii=False)
    for innermost in (r"\[[^\[\]{}]*\]", r"\{[^{}]{0,200}\}"):
        text = re.sub(innermost, lambda found: re.sub(r"\n *", "", found[0].replace(",\n", ", \n")), text)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    assert not Path(filbert.__file__).is_relative_to(Path(__file__).parents[2]), "this is today's filbert"
    write(FIRST / "surface.json", describe())
    for name, model in models().items():
        if not (FIRST / "repository" / name).exists():
            store(name, *model)
