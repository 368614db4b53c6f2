"""One row on one core, beside compilers of single models: python -m qa.benchmarks.compilers OUTPUT.json

It leaves out the largest models, which would take the compilers far longer than the rest of the benchmarks.
"""

import json
import os
import sys
import tempfile
import warnings
from dataclasses import asdict
from functools import partial
from pathlib import Path
from time import perf_counter

import lightgbm
import lleaves
import numpy as np
import tl2cgen
import treelite
from tqdm import tqdm

import filbert
from filbert.benchmark.peers import own_predictor
from filbert.benchmark.timings import Particular, time_in_turns
from qa.benchmarks.models import TYPICAL, trained

MODELS = ("LightGBM 100 x 31 leaves", TYPICAL, "LightGBM regressor, 5 features", "LightGBM 1,000 x 31, categories")
as_doubles = partial(np.asarray, dtype=np.float64)


def by_tl2cgen(estimator, folder):
    is_lightgbm = isinstance(estimator, lightgbm.LGBMModel)
    frontend = treelite.frontend
    model = (
        frontend.from_lightgbm(estimator.booster_) if is_lightgbm else frontend.from_xgboost(estimator.get_booster())
    )
    tl2cgen.export_lib(model, "gcc", folder / "model.so", params={"parallel_comp": 16}, nthread=1)
    predictor = tl2cgen.Predictor(folder / "model.so", nthread=1)
    return Particular(lambda rows: predictor.predict(tl2cgen.DMatrix(rows)), as_doubles if is_lightgbm else np.asarray)


def by_lleaves(estimator, folder):
    estimator.booster_.save_model(folder / "model.txt")
    model = lleaves.Model(str(folder / "model.txt"))
    model.compile()
    return Particular(partial(model.predict, n_jobs=1), as_doubles)


def contest(name, folder):
    estimator, rows = trained(name)
    predictors, remarks = {"filbert": own_predictor(filbert.load(estimator, "cpu", threads=1), shap=False)}, {}
    ours = predictors["filbert"](rows)[:, -1]
    compilers = {"TL2cgen": by_tl2cgen} | ({"lleaves": by_lleaves} if isinstance(estimator, lightgbm.LGBMModel) else {})
    for peer, compile_model in compilers.items():
        began = perf_counter()
        predictors[peer] = compile_model(estimator, folder)
        remarks[peer] = f"compiles it in {perf_counter() - began:.0f} s"
        np.testing.assert_allclose(
            predictors[peer](rows).ravel(), ours, rtol=1e-4, atol=1e-4, err_msg=f"{name}, {peer}"
        )
    timings = {runner: asdict(timing) for runner, timing in time_in_turns(predictors, rows, 1, 0.5).items()}
    return {"model": name, "kind": "One row, beside compilers", "rows": 1, "timings": timings, "remarks": remarks}


def main(output):
    warnings.simplefilter("ignore")
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    cells = []
    for name in tqdm(MODELS, "compilers", disable=None):
        with tempfile.TemporaryDirectory() as folder:
            cells.append(contest(name, Path(folder)))
        Path(output).write_text(json.dumps(cells, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
