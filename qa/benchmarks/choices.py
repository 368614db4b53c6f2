"""The cost model's choices beside the best ones: python -m qa.benchmarks.choices [--fit] [--threads N]

Run it on an idle machine, once for each instruction set (FILBERT_INSTRUCTION_SET).
Kernels take turns, on rows that differ.
"""

import argparse
import itertools
import time
from collections import defaultdict
from functools import partial
from statistics import geometric_mean

import numpy as np
from scipy.optimize import nnls

import filbert
from filbert.engines.cpu import CpuEngine, work
from filbert.engines.cpu.abreast.plan import bind_abreast
from filbert.engines.cpu.costs import Costs
from filbert.engines.cpu.simd.shapes import LANES, NARROW_ROWS
from filbert.engines.cpu.simd.target import TARGET
from filbert.engines.cpu.sliced.plan import bind_sliced
from filbert.engines.cpu.sliced.tree_order import count_conditions
from filbert.engines.cpu.walk.plan import bind_walk
from filbert.engines.protocol import VALUE
from filbert.model.links import Link
from qa.benchmarks.models import MODELS, trained
from qa.support.random_forests import random_ensemble, symmetric_ensemble

USUAL = {"n_features": 28, "n_thresholds": 100}
RANDOM_FORESTS = {
    "one tree": partial(random_ensemble, 0, 1, (31, 31), **USUAL),
    "ten trees": partial(random_ensemble, 0, 10, (50, 64), 6, **USUAL),
    "stumps": partial(random_ensemble, 0, 500, (2, 2), **USUAL),
    "chains": partial(random_ensemble, 0, 100, (100, 100), 100, chain=0.9, **USUAL),
    "60 columns": partial(random_ensemble, 0, 400, (50, 64), 6, n_features=60, n_thresholds=100),
    "100 columns": partial(random_ensemble, 0, 100, (31, 31), n_features=100),
    "few trees, 500 columns": partial(random_ensemble, 0, 30, (50, 64), 6, n_features=500),
    "large trees": partial(random_ensemble, 0, 20, (900, 1100), 24, n_features=8, n_thresholds=500),
    "huge trees": partial(random_ensemble, 0, 20, (5000, 6000), 30, n_features=20, n_thresholds=5000),
    "leaves of 3": partial(random_ensemble, 0, 100, (100, 200), n_outputs=3, leaf_width=3, **USUAL),
    "leaves of 100": partial(random_ensemble, 0, 30, (200, 300), 16, n_outputs=100, leaf_width=100, **USUAL),
    "symmetric, leaves of 10": partial(symmetric_ensemble, 0, 6, n_trees=100, n_outputs=10, leaf_width=10, **USUAL),
    "200 classes": partial(random_ensemble, 0, 1000, (4, 8), 3, n_outputs=200, link=Link.SOFTMAX, **USUAL),
    "200 categories": partial(random_ensemble, 0, 200, (31, 31), n_categorical=3, n_categories=200, **USUAL),
}
SIZES, THREADED_SIZES, N_ROWS = (2, 8, 16, 32, 64, 128, 512), (128, 512, 1024, 2048, 4096, 16384), 16384
ROUNDS = 7


def forests():
    for name in MODELS:
        estimator, rows = trained(name)
        yield name, filbert.load(estimator, "numpy").model.ensemble, rows
    for name, make in RANDOM_FORESTS.items():
        ensemble, rng = make(), np.random.default_rng(0)
        rows = rng.standard_normal((N_ROWS, ensemble.n_features), np.float32)
        coded = ensemble.columns.feature[ensemble.columns.categorical]
        rows[:, coded] = rng.integers(200, size=(N_ROWS, len(coded)))
        yield name, ensemble, rows


def least_times(jobs):
    """Nanoseconds a call. Each job is a function, rows and a batch size."""
    best, rng = defaultdict(lambda: np.inf), np.random.default_rng(0)
    for _, (key, (run, rows, size)) in itertools.product(range(ROUNDS), jobs.items()):
        times = []
        for start in rng.integers(len(rows) - size + 1, size=4 + 64 // max(1, size)):
            began = time.perf_counter_ns()
            run(rows[start : start + size])
            times.append(time.perf_counter_ns() - began)
        best[key] = min(best[key], np.median(times[len(times) // 2 :]))
    return best


def counts_of(ensemble):
    abreast, sliced = work.count_abreast(ensemble), work.count_sliced(ensemble, count_conditions(ensemble))
    return {"walk": work.count_walked(ensemble), "abreast": abreast, "sliced": sliced}


def kernel_times(cases):
    jobs = {}
    for name, ensemble, rows in cases:
        counts, out = counts_of(ensemble), np.empty((SIZES[-1], ensemble.n_outputs), np.float32)
        for kernel, pack in {"walk": bind_walk, "abreast": bind_abreast, "sliced": bind_sliced}.items():
            if counts[kernel]:
                run = partial(pack(ensemble, rows.dtype).run, form=VALUE, base=None, out=out)
                jobs |= {(name, kernel, size): (run, rows, size) for size in SIZES}
    times = least_times(jobs | {"call": (run, rows[:0], 0)})
    call = times.pop("call")
    return {key: taken - call for key, taken in times.items()}


def report_kernels(cases, times):
    losses = {}
    for (name, ensemble, _), size in itertools.product(cases, SIZES):
        costs = Costs(ensemble, 1)
        chosen = "sliced" if costs.choose(size)[0] else "abreast" if costs.goes_abreast else "walk"
        best = min(("walk", "abreast", "sliced"), key=lambda kernel: times.get((name, kernel, size), np.inf))
        losses[f"{name}, {size} rows: {chosen} for {best}"] = times[name, chosen, size] / times[name, best, size]
    print(f"{TARGET.name}: {len(losses)} choices take {geometric_mean(losses.values()):.3f} times as long as the best")
    for case in sorted(losses, key=losses.get, reverse=True)[:5]:
        print(f"  {losses[case]:.2f}  {case}")


def report_threads(cases, threads):
    print(f"{threads} threads over one, at {THREADED_SIZES} rows; a dash where only one is used")
    for name, ensemble, rows in cases:
        engines = {n: partial(CpuEngine(ensemble, n).scores, form=VALUE, base_margin=None) for n in (1, threads)}
        sizes = [size for size in THREADED_SIZES if Costs(ensemble, threads).choose(size)[1].n_threads > 1]
        times = least_times({(size, n): (run, rows, size) for size in sizes for n, run in engines.items()})
        gains = (f"{times[size, 1] / times[size, threads]:.2f}" if size in sizes else "   -" for size in THREADED_SIZES)
        print(f"  {name:40}", *gains)


def fit(cases, times):
    """By least relative error."""
    terms, counts = defaultdict(list), {name: counts_of(ensemble) for name, ensemble, _ in cases}
    for (name, kernel, size), taken in times.items():
        if kernel == "sliced":
            row, block = map(np.array, counts[name][kernel])
            own = [(size + -size % LANES) * row, block * (size <= NARROW_ROWS), block * (size > NARROW_ROWS)]
        else:
            own = [size * np.array(counts[name][kernel])]
        if kernel == "sliced" or size <= NARROW_ROWS:
            terms[kernel].append(np.concatenate(own) / taken)
    for kernel, matrix in terms.items():
        prices = nnls(np.array(matrix), np.ones(len(matrix)))[0]
        print(kernel, ", ".join(f"{float(f'{price:.2g}'):g}" for price in prices))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fit", action="store_true", help="also print prices that fit this machine")
    parser.add_argument("--threads", type=int, default=2)
    args, cases = parser.parse_args(), list(forests())
    times = kernel_times(cases)
    if args.fit:
        fit(cases, times)
    report_kernels(cases, times)
    if args.threads > 1:
        report_threads(cases, args.threads)


if __name__ == "__main__":
    main()
