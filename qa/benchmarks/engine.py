"""The CPU engine beside its peers, on one core: python -m qa.benchmarks.engine OUTPUT.json"""

import json
import os
import sys
import warnings
from dataclasses import asdict
from pathlib import Path

import numpy as np
from tqdm import tqdm

import filbert
from filbert.benchmark.peers import TRAINING_LIBRARY, Peers, own_predictor
from filbert.benchmark.timings import time_in_turns
from qa.benchmarks.models import MODELS, trained


def with_gaps(rows):
    return np.where(np.random.default_rng(0).random(rows.shape) < 0.2, np.float32("nan"), rows)


CONTESTS = {
    "float32": (np.asarray, (1, 64, 1024, 8192)),
    "20% NaN": (with_gaps, (1, 1024)),
    "float64": (lambda rows: rows.astype(np.float64), (1, 1024)),
    "SHAP": (np.asarray, (1, 128)),
}


def contest(name, all_peers, forest, rows, kind, batch_sizes):
    shap = kind == "SHAP"
    peers = all_peers.check(rows[: 16 if shap else 2048], shap)
    remarks = {peer.name: peer.remark for peer in peers if peer.remark}
    if "differs" in remarks.get(TRAINING_LIBRARY, "") or any("needs" in remark for remark in remarks.values()):
        raise SystemExit(f"{name}, {kind}: {remarks}")
    predictors = {"filbert": own_predictor(forest, shap)} | {peer.name: peer.predict for peer in peers if peer.predict}
    for size in batch_sizes if len(predictors) > 1 else ():
        timings = {runner: asdict(timing) for runner, timing in time_in_turns(predictors, rows, size, 0.25).items()}
        yield {"model": name, "kind": kind, "rows": size, "timings": timings, "remarks": remarks}


def main(output):
    warnings.simplefilter("ignore")
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    cells = []
    for name in tqdm(MODELS, "engine", disable=None):
        estimator, rows = trained(name)
        forest = filbert.load(estimator, "cpu", threads=1)
        all_peers = Peers(estimator, forest, threads=1)
        for kind, (convert, batch_sizes) in CONTESTS.items():
            cells += contest(name, all_peers, forest, convert(rows), kind, batch_sizes)
    Path(output).write_text(json.dumps(cells, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
