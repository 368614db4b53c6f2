"""Looks for calls that are slow beside the training library's, on one core: python -m qa.benchmarks.sweep OUTPUT.json

From one ordinary forest of each library, it changes one thing at a time: the forest's shape, what holds the rows, or
the method. Each is timed at several batch sizes, and must give the library's answer.
"""

import argparse
import json
import os
import re
import warnings
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pandas as pd
import polars
import pyarrow
import scipy.sparse
import xgboost
from sklearn import ensemble
from tqdm import tqdm

import filbert
from filbert.benchmark.peers import TRAINING_LIBRARY
from filbert.benchmark.timings import time_on_batches
from qa.benchmarks.models import fitted

TIMED_ROWS, WORDS_IN_A_ROW = 4096, 60
BATCHES = {"shap_values": (1, 64), "shap_interaction_values": (1, 16)}
USUAL_BATCHES, MOST_BATCHES = (1, 64, TIMED_ROWS), 8


@dataclass(frozen=True)
class Shape:
    rounds: int = 100
    depth: int = 6
    classes: int = 2
    """0 for a regressor."""
    width: int = 28
    levels: int = 0
    """Of each of the first three columns, if they are categories."""
    is_text: bool = False
    training_rows: int = 2000


SHAPES = {
    "ordinary": Shape(),
    "regressor": Shape(classes=0),
    "one tree": Shape(rounds=1),
    "three trees on 40,000 rows": Shape(rounds=3, classes=0, training_rows=40_000),
    "1,000 trees": Shape(rounds=1000),
    "depth 1": Shape(depth=1),
    "depth 12": Shape(rounds=30, depth=12),
    "10 classes": Shape(rounds=20, classes=10),
    "100 classes": Shape(rounds=5, classes=100),
    "2 columns": Shape(width=2),
    "500 columns": Shape(rounds=30, width=500),
    "200 categories": Shape(levels=200),
    "20,000 words": Shape(width=20_000, is_text=True),
}
HOLDERS = {
    "float32": np.asarray,
    "float64": partial(np.asarray, dtype=np.float64),
    "int64": lambda rows: (2 * rows).astype(np.int64),
    "Fortran order": np.asfortranarray,
    "lists": np.ndarray.tolist,
    "pandas": lambda rows: pd.DataFrame(rows.astype(np.float64)),
    "Polars": partial(polars.DataFrame, orient="row"),
    "Arrow": lambda rows: pyarrow.table({str(place): column for place, column in enumerate(rows.T)}),
    "CSR": scipy.sparse.csr_matrix,
    "CSC": scipy.sparse.csc_matrix,
    "COO": scipy.sparse.coo_matrix,
}


def _kind(module, name, shape):
    return getattr(module, name + ("Classifier" if shape.classes else "Regressor"))


LIBRARIES = {
    "XGBoost": lambda s: _kind(xgboost, "XGB", s)(
        n_estimators=s.rounds, max_depth=s.depth, learning_rate=0.05, max_bin=64, enable_categorical=True, n_jobs=1
    ),
    "LightGBM": lambda s: _kind(lightgbm, "LGBM", s)(
        n_estimators=s.rounds, num_leaves=2 ** min(s.depth, 8), min_child_samples=5, max_bin=63, n_jobs=1, verbose=-1
    ),
    "CatBoost": lambda s: _kind(catboost, "CatBoost", s)(
        s.rounds,
        depth=s.depth,
        border_count=32,
        cat_features=[0, 1, 2] if s.levels else None,
        thread_count=1,
        verbose=0,
        allow_writing_files=False,
    ),
    # The usual depth of a random forest is unlimited.
    "RandomForest": lambda s: _kind(ensemble, "RandomForest", s)(
        min(s.rounds, 300), max_depth=None if s.depth == Shape.depth else s.depth, max_features="sqrt", random_state=0
    ),
    "HistGradientBoosting": lambda s: _kind(ensemble, "HistGradientBoosting", s)(
        max_iter=s.rounds, max_depth=s.depth, max_leaf_nodes=255, max_bins=255 if s.levels else 63, early_stopping=False
    ),
}


def data(shape):
    """Rows to train on, their target, and other rows."""
    rng, n_rows = np.random.default_rng(0), shape.training_rows + TIMED_ROWS
    if shape.is_text:
        words = rng.zipf(1.2, n_rows * WORDS_IN_A_ROW) % shape.width
        places = np.arange(n_rows).repeat(WORDS_IN_A_ROW), words
        rows = scipy.sparse.csr_matrix((rng.random(len(words), np.float32), places), (n_rows, shape.width))
    else:
        rows = rng.standard_normal((n_rows, shape.width), np.float32)
    target = rows @ rng.standard_normal(shape.width)
    target = target / target.std() + rng.normal(0, 0.5, n_rows)
    if shape.levels:
        rows = pd.DataFrame(rows).add_prefix("x")
        for name in rows.columns[:3]:
            codes = rng.permutation(shape.training_rows)[np.arange(n_rows) % shape.training_rows] % shape.levels
            rows[name], target = pd.Categorical(codes), target + np.sin(codes)
    if shape.classes:
        target = target.argsort().argsort() * shape.classes // n_rows
    return rows[: shape.training_rows], target[: shape.training_rows], rows[shape.training_rows :]


def library_calls(library, model):
    """By the name of filbert's method."""
    calls = {name: getattr(model, name) for name in ("predict", "predict_proba", "apply") if hasattr(model, name)}
    if library == "XGBoost":
        matrix, predict = partial(xgboost.DMatrix, enable_categorical=True, nthread=1), model.get_booster().predict
        calls["predict_margin"] = partial(model.predict, output_margin=True)
        calls["shap_values"] = lambda rows: predict(matrix(rows), pred_contribs=True)
        calls["shap_interaction_values"] = lambda rows: predict(matrix(rows), pred_interactions=True)
    elif library == "LightGBM":
        calls["predict_margin"] = partial(model.predict, raw_score=True)
        calls["apply"] = partial(model.predict, pred_leaf=True)
        calls["shap_values"] = partial(model.predict, pred_contrib=True)
    elif library == "CatBoost":
        pool = partial(catboost.Pool, cat_features=model.get_cat_feature_indices(), thread_count=1)
        calls["predict_margin"] = partial(model.predict, prediction_type="RawFormulaVal")
        calls["apply"] = model.calc_leaf_indexes
        calls["shap_values"] = lambda rows, **options: model.get_feature_importance(pool(rows), "ShapValues", **options)
        calls = {name: partial(call, thread_count=1) for name, call in calls.items()}
    return calls


def questions(name, shape):
    """The holders and methods to try. None leaves the rows as training had them."""
    main = "predict_proba" if shape.classes else "predict"
    methods = [main, "predict", "shap_values"]
    holders = ["CSC", "COO"] if shape.is_text else []
    if name in ("ordinary", "500 columns"):
        holders = [holder for holder in HOLDERS if holder != "float32"]
    if name in ("ordinary", "10 classes", "20,000 words"):
        methods += ["predict_margin", "apply"] + ["shap_interaction_values"] * (not shape.is_text)
    return [(None, method) for method in dict.fromkeys(methods)] + [(holder, main) for holder in holders]


def agree(ours, theirs):
    theirs = scipy.sparse.hstack(theirs) if isinstance(theirs, list) else theirs
    theirs = theirs.toarray() if scipy.sparse.issparse(theirs) else theirs
    return np.allclose(np.ravel(ours), np.ravel(theirs), rtol=1e-4, atol=1e-4)


def cells_of(library, name):
    shape = SHAPES[name]
    if shape.is_text and library == "HistGradientBoosting":
        return
    training_rows, target, rows = data(shape)
    model = fitted(LIBRARIES[library](shape), training_rows, target, {})
    forest, calls = filbert.load(model, "cpu", 1), library_calls(library, model)
    for holder, method in questions(name, shape):
        if method not in calls or not takes(calls[method], hold(holder, rows[:1])):
            continue
        predictors = {"filbert": getattr(forest, method), TRAINING_LIBRARY: calls[method]}
        for size in BATCHES.get(method, USUAL_BATCHES):
            batches = [hold(holder, rows[start : start + size]) for start in range(0, TIMED_ROWS, size)[:MOST_BATCHES]]
            held = holder or ("CSR" if shape.is_text else "pandas" if shape.levels else "float32")
            cell = {"library": library, "shape": name, "holder": held, "method": method, "rows": size}
            cell["agrees"] = agree(*(predict(batches[0]) for predict in predictors.values()))
            timings = time_on_batches(predictors, batches, seconds=0.02, fewest_turns=3)
            yield cell | {"timings": {runner: asdict(timing) for runner, timing in timings.items()}}


def hold(holder, rows):
    return HOLDERS[holder](rows) if holder else rows


def takes(call, rows):
    try:
        call(rows)
    except (TypeError, ValueError, catboost.CatBoostError):
        return False
    return True


def ratio(cell):
    return cell["timings"][TRAINING_LIBRARY]["p50"] / cell["timings"]["filbert"]["p50"]


def line(cell):
    times = " / ".join(f"{timing['p50'] * 1e6:,.0f}" for timing in cell["timings"].values())
    return "{:6.1f}x  {library}, {shape}, {method} of {rows:,} as {holder}: {} µs".format(ratio(cell), times, **cell)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--only", default="", metavar="REGEX", help="of 'library, shape'")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    forests = [
        (library, name) for library in LIBRARIES for name in SHAPES if re.search(args.only, f"{library}, {name}")
    ]
    cells = []
    for forest in tqdm(forests, "sweep", disable=None):
        cells += cells_of(*forest)
        args.output.write_text(json.dumps(cells, indent=1))
    print(f"The weakest of {len(cells)} calls:", *map(line, sorted(cells, key=ratio)[:30]), sep="\n")
    if wrong := [line(cell) for cell in cells if not cell["agrees"]]:
        raise SystemExit("\n".join(["These differ from the training library's answer:", *wrong]))


if __name__ == "__main__":
    main()
