"""The real kernels, under the host shim, against the NumPy engine."""

import dataclasses

import numpy as np
import pytest

from filbert.engines.gpu import GpuEngine
from filbert.engines.gpu.launch_configs import SCORE_KERNELS
from filbert.engines.numpy import NumpyEngine
from filbert.engines.protocol import MARGIN, VALUE
from filbert.model.ensemble import CategorySets
from filbert.model.links import Link
from qa.gpu.checks import KINDS, assert_close, check_forest, check_variants
from qa.support.random_forests import probing_rows, random_ensemble

pytestmark = pytest.mark.usefixtures("cupy")


def with_leaves(ensemble, values):
    return dataclasses.replace(ensemble, leaves=dataclasses.replace(ensemble.leaves, value=values))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", KINDS)
def test_every_variant_agrees_with_the_numpy_engine(kind, dtype):
    ran = check_forest(random_ensemble(0, **KINDS[kind]), dtype, [1, 70] if dtype == np.float32 else [37])
    assert set(ran) >= {"tiled", "deep", "direct", "classes", "each_tree"}


@pytest.mark.parametrize("kind", ["binary", "multiclass", "vector_leaves"])
def test_tall_tiles(kind):
    assert set(check_forest(random_ensemble(1, **KINDS[kind]), np.float32, [4100])) >= {*SCORE_KERNELS, "shap"}


def test_symmetric_trees_of_any_depth_are_staged():
    ensemble = random_ensemble(0, n_trees=5, symmetric_depths=[13, 12], n_features=20)
    assert "staged" in check_forest(ensemble, np.float32, [600])


def test_rows_too_wide_for_any_tile():
    ensemble = random_ensemble(0, n_trees=40, n_leaves=(500, 500), n_features=60_000)
    assert set(check_forest(ensemble, np.float64, [3])) == {"direct", "each_tree", "shap"}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("float32", [False, True])
def test_subnormal_cells_and_thresholds_split_exactly(dtype, float32):
    ensemble = random_ensemble(0, n_trees=30, float32=float32, missing_value=3 * 2.0**-149)
    rng = np.random.default_rng(0)
    tiny = rng.integers(-12, 12, ensemble.n_nodes) * rng.choice([2.0**-150, 2.0**-129, 2.0**-1074], ensemble.n_nodes)
    ensemble = dataclasses.replace(ensemble, nodes=dataclasses.replace(ensemble.nodes, threshold=tiny))
    rows, reference = probing_rows(ensemble, 300, dtype), NumpyEngine(ensemble)
    assert (reference.leaves(rows) != reference.leaves(np.where(abs(rows) < 2.0**-126, 0, rows))).any()
    engine = GpuEngine(ensemble)
    np.testing.assert_array_equal(engine.leaves(rows), reference.leaves(rows))
    assert_close(engine.scores(rows, VALUE, None), reference.scores(rows, VALUE, None), 2e-6, "scores")


@pytest.mark.parametrize("spacing", [1, 2, 33, 578_524])
def test_sets_as_masks_bitsets_and_sorted_members(spacing):
    ensemble = random_ensemble(0, n_trees=20, n_categorical=4, n_categories=30)
    sets = CategorySets(ensemble.category_sets.start, ensemble.category_sets.members * spacing)
    ensemble = dataclasses.replace(ensemble, category_sets=sets)
    rng = np.random.default_rng(0)
    rows = (rng.integers(-1, 34, (400, 6)) * spacing + rng.choice([0, 0, 0, 1, -1, np.nan], (400, 6))).astype(
        np.float32
    )
    np.testing.assert_array_equal(GpuEngine(ensemble).leaves(rows), NumpyEngine(ensemble).leaves(rows))


def test_thousands_of_large_leaves_that_cancel():
    ensemble = random_ensemble(0, n_trees=3000, n_leaves=(2, 3))
    sign = np.repeat((-1.0) ** np.arange(3000), np.diff(ensemble.leaf_start))[:, None]
    ensemble = with_leaves(ensemble, ensemble.leaves.value + 1e5 * sign)
    rows, engine, reference = probing_rows(ensemble, 5), GpuEngine(ensemble), NumpyEngine(ensemble)
    want = reference.scores(rows, VALUE, None)
    assert abs(want).max() < 10
    check_variants(engine, rows, want, 2e-6)
    assert_close(engine.shap(rows[:1]), reference.shap(rows[:1]), 2e-6, "shap")


@pytest.mark.parametrize("outlier", [1e30, np.inf, np.nan])
def test_an_extreme_leaf_costs_other_rows_no_precision(outlier):
    ensemble = random_ensemble(0, n_leaves=(20, 20))
    rows = probing_rows(ensemble, 50)
    values = ensemble.leaves.value.copy()
    values[values == NumpyEngine(ensemble).per_tree(rows.astype(float))[0, 0]] = outlier
    ensemble = with_leaves(ensemble, values)
    want = NumpyEngine(ensemble).scores(rows, MARGIN, None)
    assert 0 < (abs(want) < 100).sum() < len(rows)
    assert_close(GpuEngine(ensemble).scores(rows, MARGIN, None), want, 2e-6, "margins")


@pytest.mark.parametrize("link", Link)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_links_at_extreme_margins(link, dtype):
    ensemble = random_ensemble(0, n_outputs=2, link=link, link_scale=1.5)
    margins = np.array([-np.inf, -800, -50, 0, 50, 800, np.inf, np.nan])
    base = np.stack(np.meshgrid(margins, margins), axis=2).reshape(-1, 2)
    rows = probing_rows(ensemble, len(base), dtype)
    want = NumpyEngine(ensemble).scores(rows, VALUE, base)
    assert_close(GpuEngine(ensemble).scores(rows, VALUE, base), want, 1e-5, link.name)


def test_float32_scores_do_not_depend_on_variant_or_batch():
    ensemble = random_ensemble(0, n_trees=200)
    engine, rows = GpuEngine(ensemble), probing_rows(ensemble, 40)
    check_variants(engine, rows, np.vstack([engine.scores(row[None], VALUE, None) for row in rows]), 0)
