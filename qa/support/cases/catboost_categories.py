"""Random CatBoost models with categorical features, and rows that probe them."""

import re

import catboost
import numpy as np
import pandas as pd

from qa.support.cases.of_catboost import SMALL

CATEGORICAL = ["town", "flag", "id", "grade", "plan"]
TOWNS = ["", " ", "Zürich", "東京", "a\0b", "None", "nan", "7", "🙂" * 9, *(f"{'x' * 3 * n}{n}" for n in range(31))]
"""Their lengths take every branch of the hash function."""

COUNTERS = [
    ["Borders", "Counter"],
    ["Buckets:TargetBorderCount=3:Prior=0.3/1:Prior=2/1"],
    ["BinarizedTargetMeanValue:TargetBorderCount=5:Prior=-1/1", "Counter:Prior=0.5/1:CtrBorderCount=60"],
    ["Borders:TargetBorderCount=4:CtrBorderCount=3", "Buckets", "BinarizedTargetMeanValue:CtrBorderCount=200"],
]
LOSSES = ["RMSE", "Logloss", "MultiClass", "Quantile", "MultiClassOneVsAll", "CrossEntropy"]


def table(rng, n_rows, unseen=False):
    """Numbers and categories in turn. Each category's effect depends on a number or on another category."""
    spare = 3 * unseen
    codes = {
        name: rng.integers(size + spare, size=n_rows) for name, size in zip(CATEGORICAL, (37, 2, 12, 3, 5), strict=True)
    }
    a, b = np.where(rng.random((2, n_rows)) < 0.1, np.nan, rng.normal(size=(2, n_rows)))
    frame = pd.DataFrame(
        {
            "town": np.array(TOWNS, object)[codes["town"]],
            "a": a,
            "flag": codes["flag"] % 2 == 1,
            "id": (codes["id"] - 4) * (2**59 + 1) // 3,
            "b": b,
            "grade": pd.Categorical(codes["grade"] * 10),
            "plan": pd.Categorical([f"plan {code}" for code in codes["plan"]]),
        }
    )
    effect = np.sin(codes["town"]) + np.cos(codes["id"] * 2) * np.where(a > 0, 1, -0.5) + np.isnan(b)
    effect += np.sin(codes["plan"] * (1 + codes["id"])) + np.cos(codes["plan"] * 3) * (codes["grade"] == 1) * 2
    return frame, effect + codes["flag"] + rng.normal(0, 0.3, n_rows)


def fitted(frame, score, loss="RMSE", **parameters):
    share = score.argsort().argsort() / len(score)
    targets = {"Logloss": share > 0.6, "CrossEntropy": share, "RMSE": score, "Quantile": score}
    kind = catboost.CatBoostRegressor if loss in ("RMSE", "Quantile") else catboost.CatBoostClassifier
    settings = {**SMALL, "iterations": 12, "depth": 5, "max_ctr_complexity": 4, "model_size_reg": 0, **parameters}
    model = kind(loss_function=loss, cat_features=[name for name in CATEGORICAL if name in frame], **settings)
    return model.fit(frame, targets.get(loss, (share * 4).astype(int)))


def random_model(seed):
    rng = np.random.default_rng(seed)

    def pick(options):
        return options[rng.integers(len(options))]

    loss = pick(LOSSES)
    simple, combined = COUNTERS[seed % len(COUNTERS)], pick(COUNTERS)
    if loss not in ("RMSE", "Quantile"):
        # There the classes are the target's borders.
        simple, combined = ([re.sub(r":TargetBorderCount=\d", "", one) for one in each] for each in (simple, combined))
    return fitted(
        *table(rng, 500),
        loss,
        simple_ctr=simple,
        combinations_ctr=combined,
        one_hot_max_size=pick([0, 3, 3, 12]),
        nan_mode=pick(["Min", "Max"]),
        grow_policy=pick(["SymmetricTree"] * 3 + ["Depthwise", "Lossguide"]),
        random_seed=seed,
        **pick([{}, {}, {}, {"ctr_leaf_count_limit": 8}]),
    )


def probes(model, seed, n_rows=300):
    """With values that training never saw, and numbers on and beside every border."""
    rng = np.random.default_rng(seed + 1)
    frame, _ = table(rng, n_rows, unseen=True)
    for place, borders in model.get_borders().items():
        near = np.array(borders, np.float32)
        with np.errstate(over="ignore"):
            odd = [*near, *np.nextafter(near, np.float32(np.inf)), *np.nextafter(near.astype(float), np.inf)]
        cells = rng.choice([*odd, np.nan, np.inf, -np.inf, 1e300], n_rows)
        frame.isetitem(place, np.where(rng.random(n_rows) < 0.5, cells, frame.iloc[:, place]))
    return frame
