"""Holds every kernel variant to the NumPy engine, on whatever `import cupy` gives: a GPU or the host shim."""

import argparse
import dataclasses
import importlib
import os
from collections import Counter

import numpy as np

from filbert import Forest
from filbert.engines.gpu import GpuEngine
from filbert.engines.numpy import NumpyEngine
from filbert.engines.protocol import MARGIN, PAIR, VALUE
from filbert.model import Decision, Model, Task
from filbert.model.links import Link
from qa.support import random_forests
from qa.support.random_forests import probing_rows, random_ensemble

KINDS = {
    **random_forests.KINDS,
    "small_categories": {"n_categorical": 3, "n_categories": 30, "zero_is_missing": True},
    "many_trees": {"n_trees": 1100, "n_leaves": (1, 6), "n_outputs": 2, "link": Link.SOFTMAX},
    "many_columns": {"n_trees": 12, "n_leaves": (500, 600), "n_features": 30_000},
    "hundreds_of_classes": {"n_trees": 450, "n_leaves": (1, 3), "n_outputs": 300, "link": Link.SOFTMAX},
    "many_wide_leaves": {"n_trees": 30, "n_leaves": (1, 5), "n_outputs": 120, "leaf_width": 40, "averaged": True},
}
TOLERANCE = {np.float32: 2e-6, np.float64: 1e-12}
SHAP_TOLERANCE = {np.float32: 1e-5, np.float64: 1e-11}
_MOST_CELLS = 1 << 21
_MOST_SHAP_CELLS = 1 << 24
_MOST_CLASS_ROWS = 3001


def _variant_step():
    """The shim is slow, so for classes and SHAP it takes only some of the variants."""
    return 7 if importlib.import_module("cupy").__version__ == "host shim" else 1


def assert_close(got, want, tolerance, what):
    assert got.dtype == want.dtype, f"{what}: {got.dtype} for {want.dtype}"
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, err_msg=what)


def check_variants(engine, rows, want, tolerance):
    """Scores device rows by every variant. Returns the kernels that ran."""
    variants, on_device = engine.scorer(rows.dtype).scores, engine.to_device(rows)
    launches = variants.at(len(rows))
    for name in launches:
        variants.prefer({1: name})
        assert_close(engine.scores(on_device, VALUE, None).get(), want, tolerance, f"{name} at {len(rows)} rows")
    variants.prefer({})
    return Counter(launch.config.kernel for launch in launches.values())


def check_classes(ensemble, rows):
    """By every variant, where base margins put a third of the rows within rounding of a tie."""
    n_outputs, response = ensemble.n_outputs, dataclasses.replace(ensemble.response, sums_in_float32=len(rows) % 2 == 1)
    task, labels = (Task.MULTICLASS, np.arange(n_outputs)) if n_outputs > 1 else (Task.BINARY, np.arange(2))
    trees = dataclasses.replace(ensemble, response=response)
    model = Model.around(
        trees, task=task, classes=((3 * labels).astype(np.int16),), decision=Decision(len(rows) % 4 < 2, 0.5)
    )
    forest, reference = Forest(model, "gpu"), Forest(model, "numpy")
    base = np.random.default_rng(0).standard_normal((len(rows), n_outputs))
    sums = reference.predict_margin(rows.astype(np.float64), base_margin=0 * base).reshape(base.shape)
    base[::3] = 0.5 + 1e-8 * base[::3] - sums[::3]
    want, engine = reference.predict(rows, base_margin=base), forest._runner.engine
    variants, on_device = engine.scorer(rows.dtype).scores, engine.to_device(rows)
    np.testing.assert_array_equal(forest.predict(rows, base_margin=base), want)
    for name in list(variants.at(len(rows)))[:: _variant_step()]:
        variants.prefer({1: name})
        # A Program keeps the launches that it was made with.
        forest._runner._start([engine])
        got = forest.predict(on_device, base_margin=base).get()
        np.testing.assert_array_equal(got, want, f"classes by {name} at {len(rows)} rows", strict=True)


def check_shap_variants(engine, rows, want, tolerance):
    variants, on_device = engine.explainer(rows.dtype).shap, engine.to_device(rows)
    for name in list(variants.at(len(rows)))[:: _variant_step()]:
        variants.prefer({1: name})
        assert_close(engine.shap(on_device).get(), want, tolerance, f"{name} at {len(rows)} rows")
    variants.prefer({})


def check_forest(ensemble, dtype, batch_sizes):
    """Every answer and every variant, for rows on and beside the thresholds. Returns the kernels that ran."""
    engine, reference, tolerance = GpuEngine(ensemble), NumpyEngine(ensemble), TOLERANCE[dtype]
    ran = Counter()
    most_rows = _MOST_CELLS // max(ensemble.n_features, ensemble.n_trees * ensemble.leaf_width)
    for n_rows in sorted({min(n, most_rows) for n in batch_sizes}):
        rows = probing_rows(ensemble, n_rows, dtype, seed=n_rows)
        ran += check_variants(engine, rows, reference.scores(rows, VALUE, None), tolerance)

        base = np.random.default_rng(n_rows).standard_normal((n_rows, ensemble.n_outputs))
        for form in (MARGIN, VALUE, PAIR) if ensemble.n_outputs == 1 else (MARGIN, VALUE):
            want = reference.scores(rows, form, base)
            assert_close(engine.scores(rows, form, base), want, tolerance, f"form {form} at {n_rows} host rows")
        np.testing.assert_array_equal(engine.leaves(rows), reference.leaves(rows))
        assert_close(engine.per_tree(rows), reference.per_tree(rows), tolerance, f"per_tree at {n_rows} rows")
        ran["each_tree"] += 1
        check_classes(ensemble, rows[:_MOST_CLASS_ROWS])
        if ensemble.leaves.linear is None:
            some = rows[: max(1, _MOST_SHAP_CELLS // (ensemble.n_nodes * ensemble.leaf_width * 50 + 1))]
            check_shap_variants(engine, some, reference.shap(some), SHAP_TOLERANCE[dtype])
            ran["shap"] += 1
    return ran


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=KINDS, help="KIND, or KIND:DTYPE for one dtype alone")
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 37, 1000, 40_000])
    parser.add_argument("--shard", type=int, nargs=2, default=[0, 1], metavar=("I", "N"), help="every Nth kind, from I")
    args = parser.parse_args()
    # Without the memory pool, a sanitizer sees where each array ends.
    importlib.import_module("cupy").cuda.set_allocator(None)
    # Every variant is run here, so there is nothing to choose.
    os.environ["FILBERT_GPU_TUNE"] = "0"
    ran = Counter()
    for case in list(args.kinds)[args.shard[0] :: args.shard[1]]:
        kind, _, only = case.partition(":")
        for dtype in [getattr(np, only)] if only else TOLERANCE:
            print(f"checking {kind} with {dtype.__name__} rows", flush=True)
            ran += check_forest(random_ensemble(0, **KINDS[kind]), dtype, args.rows)
    print("agreed with the NumPy engine:", ", ".join(f"{kernel} {count} times" for kernel, count in ran.items()))


if __name__ == "__main__":
    main()
