"""Holds every kernel variant to the NumPy engine, on whatever `import cupy` gives: a GPU or the host shim."""

import argparse
import importlib
from collections import Counter

import numpy as np

from filbert.engines.gpu import GpuEngine
from filbert.engines.numpy import NumpyEngine
from filbert.engines.protocol import MARGIN, PAIR, VALUE
from filbert.links import Link
from tests import random_forests
from tests.random_forests import probing_rows, random_ensemble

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


def assert_close(got, want, tolerance, what):
    assert got.dtype == want.dtype, f"{what}: {got.dtype} for {want.dtype}"
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, err_msg=what)


def check_variants(engine, rows, want, tolerance):
    """Scores device rows by every variant. Returns the kernels that ran."""
    predictor, on_device = engine.predictor(rows.dtype), engine.to_device(rows)
    variants = predictor.variants(len(rows))
    for recipe in variants:
        predictor.prefer({1: recipe})
        assert_close(engine.scores(on_device, VALUE, None).get(), want, tolerance, f"{recipe} at {len(rows)} rows")
    predictor.prefer({})
    return Counter(recipe.kernel for recipe in variants)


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
        if ensemble.leaves.linear is None:
            some = rows[: max(1, _MOST_SHAP_CELLS // (ensemble.n_nodes * ensemble.leaf_width * 50 + 1))]
            got = engine.shap(engine.to_device(some)).get()
            assert_close(got, reference.shap(some), SHAP_TOLERANCE[dtype], f"shap at {len(some)} rows")
            ran["shap"] += 1
    return ran


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=KINDS, help="KIND, or KIND:DTYPE for one dtype alone")
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 37, 1000, 40_000])
    args = parser.parse_args()
    # Without the memory pool, a sanitizer sees where each array ends.
    importlib.import_module("cupy").cuda.set_allocator(None)
    ran = Counter()
    for case in args.kinds:
        kind, _, only = case.partition(":")
        for dtype in [getattr(np, only)] if only else TOLERANCE:
            print(f"checking {kind} with {dtype.__name__} rows", flush=True)
            ran += check_forest(random_ensemble(0, **KINDS[kind]), dtype, args.rows)
    print("agreed with the NumPy engine:", ", ".join(f"{kernel} {count} times" for kernel, count in ran.items()))


if __name__ == "__main__":
    main()
