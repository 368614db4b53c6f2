"""Time a model on this machine, beside its training library and other installed predictors.

Without --data the rows are made up from what the model knows, and may take other paths than real ones.
"""

import argparse
import os
from pathlib import Path

from filbert.cli.csv_flags import dialect_of
from filbert.cli.model_flags import add_engine_arguments, add_model_arguments, load_model, model_source, positive_int
from filbert.errors import InputError

MOST_CELLS = 1 << 26


def configure(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_engine_arguments(parser)
    add = parser.add_argument_group("what to time").add_argument
    add("--data", metavar="FILE", type=Path, help="real rows, in any file that predict reads")
    add("--rows", metavar="N", type=positive_int, action="append", help="rows a call (repeatable; default: 1 to 8192)")
    add("--shap", action="store_true", help="time SHAP values instead of predictions")
    add("--no-peers", action="store_true", help="time filbert alone")


def run(args: argparse.Namespace) -> int:
    if args.threads:
        # The only way to limit some peers, and read once, as their libraries load.
        os.environ["OMP_NUM_THREADS"] = str(args.threads)

    from filbert.benchmark.peers import Peers, own_predictor
    from filbert.benchmark.timings import time_in_turns
    from filbert.forest import Forest
    from filbert.process.cores import usable_cores
    from filbert.tables.samples import made_up_rows, real_rows

    source, threads = model_source(args), args.threads or usable_cores()
    forest = Forest(load_model(args), args.engine, threads)
    most_rows = max(1, MOST_CELLS // (forest.n_features * (forest.n_outputs if args.shap else 1)))
    sizes = args.rows or [size for size in ([1, 128] if args.shap else [1, 64, 1024, 8192]) if size <= most_rows]
    if max(sizes) > 16 * most_rows:
        raise InputError(f"--rows is {max(sizes):,}; the limit for this model is {16 * most_rows:,}")
    if args.data:
        rows = real_rows(args.data, forest.model, dialect_of(args), most_rows)
    else:
        rows = made_up_rows(forest.model, most_rows)
    predictors = {"filbert": own_predictor(forest, args.shap)}
    sample = rows[: 16 if args.shap else 1024]
    predictors["filbert"](sample)

    print(f"{forest.n_trees} trees, {forest.n_features} features, {forest.engine} engine, {threads} thread(s)")
    for peer in [] if args.no_peers else Peers(source, forest, threads).check(sample, args.shap):
        if peer.predict:
            predictors[peer.name] = peer.predict
        if peer.remark:
            print(f"{peer.name} {peer.remark}{'' if peer.predict else ', so it is not timed'}")
    print(f"\n{'rows':>9}  {'':17}{'p50 us':>13}{'p99 us':>13}{'rows/s':>14}{'time / filbert':>16}")
    for size in sizes:
        timings = time_in_turns(predictors, rows, size, seconds=0.3)
        for name, timing in timings.items():
            figures = f"{timing.p50 * 1e6:13,.1f}{timing.p99 * 1e6:13,.1f}{size / timing.p50:14,.0f}"
            print(f"{size:9,}  {name:17}{figures}{timing.p50 / timings['filbert'].p50:16.1f}", flush=True)
    return 0
