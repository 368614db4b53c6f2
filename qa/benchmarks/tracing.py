"""One record through a traced pipeline, beside the pipeline itself: python -m qa.benchmarks.tracing

The exit status is 1 if filbert is under 500 times as fast.
"""

import json
import sys
from operator import itemgetter

import numpy as np

import filbert
from filbert.benchmark.timings import Particular, time_on_batches
from qa.support.traced import applications, traced_loans

N_TREES, LEAST_RATIO = 300, 500


def main():
    (pipeline, sample), rows = traced_loans(N_TREES), applications(8192, seed=1)[0]
    forest = filbert.load(pipeline, "cpu", 1, sample=sample)
    records = json.loads(rows.to_json(orient="records", date_format="iso", double_precision=15))
    np.testing.assert_allclose(forest.predict_proba(records), pipeline.predict_proba(rows), atol=1e-6)
    cases = {
        "one record": [([records[at]], rows[at : at + 1]) for at in range(64)],
        "a frame of 8,192 rows": [(rows, rows)],
    }
    predictors = {
        "filbert": Particular(forest.predict_proba, itemgetter(0)),
        "pipeline": Particular(pipeline.predict_proba, itemgetter(1)),
    }
    ratios = []
    for name, batches in cases.items():
        ours, theirs = (timing.p50 * 1e6 for timing in time_on_batches(predictors, batches, 1).values())
        ratios.append(theirs / ours)
        print(f"{name}: {ours:,.1f} µs, against the pipeline's {theirs:,.0f} µs: {ratios[-1]:,.1f} times as fast")
    return ratios[0] < LEAST_RATIO


if __name__ == "__main__":
    sys.exit(main())
