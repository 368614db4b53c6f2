"""The cost model's choices beside the best ones: python -m qa.benchmarks.choices [--threads N] [FOREST ...]

Run it on an idle machine, once for each instruction set (NUMBA_CPU_FEATURES). Times are the least microseconds a call.
"""

import argparse
import itertools
import time
from functools import partial

import numpy as np

from filbert.engines.cpu import CpuEngine
from filbert.engines.cpu.costs import Costs
from filbert.engines.cpu.simd.target import TARGET
from filbert.engines.cpu.sliced.plan import sliced_program
from filbert.engines.cpu.walk.plan import walk_program
from filbert.engines.protocol import VALUE
from qa.support.random_forests import random_ensemble, symmetric_ensemble

USUAL = {"n_features": 28, "n_thresholds": 200}
FORESTS = {
    "small": partial(random_ensemble, 0, 100, (31, 31), **USUAL),
    "depth6": partial(random_ensemble, 0, 500, (50, 64), 6, **USUAL),
    "large": partial(random_ensemble, 0, 100, (900, 1100), 24, n_features=28, n_thresholds=2500),
    "wide": partial(random_ensemble, 0, 300, (60, 80), 7, n_features=500, n_thresholds=60),
    "classes": partial(random_ensemble, 0, 1000, (8, 24), 6, n_outputs=10, **USUAL),
    "vectors": partial(random_ensemble, 0, 30, (200, 300), 16, n_outputs=100, leaf_width=100, **USUAL),
    "symmetric": partial(symmetric_ensemble, 0, 8, n_trees=200, **USUAL),
}
SIZES = (2, 4, 8, 16, 32, 64, 128, 512, 1024, 2048, 8192, 32768)
REPEATS = 7


def least_times(runners, rows, n_rows):
    """Taken in turns, on rows that differ."""
    batches = itertools.cycle(np.split(rows, len(rows) // n_rows))
    best = [np.inf] * len(runners)
    for _, (place, run) in itertools.product(range(REPEATS), enumerate(runners)):
        n_calls, start = max(1, 256 // n_rows), time.perf_counter()
        for batch in itertools.islice(batches, n_calls):
            run(batch)
        best[place] = min(best[place], (time.perf_counter() - start) / n_calls * 1e6)
    return best


def report(name, threads):
    ensemble = FORESTS[name]()
    rows = np.random.default_rng(0).standard_normal((SIZES[-1], ensemble.n_features), np.float32)
    out, costs = np.empty((len(rows), ensemble.n_outputs), np.float32), Costs(ensemble, 1)
    programs = [pack(ensemble, rows.dtype) for pack in (walk_program, sliced_program)]
    kernels = [partial(program.run, form=VALUE, base=None, out=out) for program in programs]
    engines = [partial(CpuEngine(ensemble, n).scores, form=VALUE, base_margin=None) for n in (1, threads)]
    for n_rows in SIZES:
        line = f"{name:10}{n_rows:6} rows"
        if n_rows <= 512:
            times, is_sliced = least_times(kernels, rows, n_rows), costs.choose(n_rows)[0]
            line += f"  walk {times[0]:8.1f}  sliced {times[1]:8.1f}  takes {'sliced' if is_sliced else 'walk':6}"
            line += f" at {times[bool(is_sliced)] / min(times):.2f} times the best"
        if threads > 1 and Costs(ensemble, threads).choose(n_rows)[1].n_threads > 1:
            alone, together = least_times(engines, rows, n_rows)
            line += f"  one thread {alone:.0f}, {threads} are {alone / together:.2f} times as fast"
        if not line.endswith("rows"):
            print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forests", nargs="*", default=list(FORESTS))
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    print(TARGET.name)
    for name in args.forests:
        report(name, args.threads)


if __name__ == "__main__":
    main()
