"""SHAP values against a background, beside shap and Woodelf, on one core: python -m qa.benchmarks.background"""

import os
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
import shap
from woodelf import WoodelfExplainer

import filbert
from filbert.benchmark.timings import time_in_turns
from qa.benchmarks.models import trained

POPULATION, GROWTH, BATCH = 100, 100, 1024
SHALLOW = ("LightGBM 100 x 31 leaves", "XGBoost 500 x depth 6")
DEEP = ("Random forest, 100 full trees",)
"""Woodelf's tables cannot hold their paths."""


def timed(call, *arguments):
    """In the processor's time, since a difference of two long calls would magnify any wait."""
    start = time.process_time()
    return call(*arguments), time.process_time() - start


def woodelf_row(estimator, background, rows):
    """What each further row adds to a call, which leaves out the seconds that it prepares in."""
    model = estimator.booster_ if hasattr(estimator, "booster_") else estimator.get_booster()
    names = model.feature_name() if hasattr(model, "feature_name") else [f"f{at}" for at in range(rows.shape[1])]
    explainer = WoodelfExplainer(model, pd.DataFrame(background, columns=names), feature_perturbation="interventional")
    explain = partial(explainer.shap_values, verbose=False)
    # The first call also warms it up.
    _, one, many = (timed(explain, pd.DataFrame(own, columns=names))[1] for own in (rows[:1], rows[:1], rows))
    return (many - one) / (len(rows) - 1)


def ready(estimator, background):
    forest = filbert.load(estimator, "cpu", 1, background=background)
    forest.warm_up(shap=True)
    return forest.shap_values


def contest(name):
    estimator, rows = trained(name)
    ours, loading = timed(ready, estimator, background := rows[-POPULATION:])
    theirs = shap.TreeExplainer(estimator, background, feature_perturbation="interventional")
    expected, seconds = timed(partial(theirs.shap_values, check_additivity=False), rows[:8])
    np.testing.assert_allclose(ours(rows[:8])[:, -1, :-1], expected[..., -1] if name in DEEP else expected, atol=2e-4)
    by_shap, by_woodelf = seconds / 8, woodelf_row(estimator, background, rows) if name in SHALLOW else np.inf
    one, batch = (
        time_in_turns({"": ours}, rows, size, 0.25)[""].p50 / size for size in (1, BATCH if name in SHALLOW else 64)
    )
    growth = ""
    if name in SHALLOW:
        larger = ready(estimator, rows[-POPULATION * GROWTH :])
        small, large = time_in_turns({"small": ours, "large": larger}, rows, 64, 0.25).values()
        growth = f"{large.p50 / small.p50:.1f}x"
    peer = min(by_shap, by_woodelf)
    cells = f"{one * 1e6:,.0f} ({by_shap / one:.0f}x)", f"{batch * 1e6:,.0f} ({peer / batch:.0f}x)", growth
    print(f"| {name} | {' | '.join(cells)} | {loading:.1f} |", flush=True)


def main():
    warnings.simplefilter("ignore")
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    print(f"| Model | One row, µs | A row of a batch, µs | With {GROWTH} times the background | Loading, s |")
    print("|---|---|---|---|---|")
    for name in (*SHALLOW, *DEEP):
        contest(name)


if __name__ == "__main__":
    main()
