"""The bit-sliced kernel adds small trees' leaves as whole numbers, where that costs no precision."""

from dataclasses import replace

import lightgbm
import numpy as np
import pytest
import xgboost

import filbert
from filbert.engines.cpu.sliced.digits import leaf_steps
from filbert.engines.cpu.sliced.layout import BUNDLE, MOST_STEPS, MOST_TALLIED_BUNDLES
from filbert.engines.cpu.sliced.plan import bind_sliced
from filbert.engines.numpy import NumpyEngine
from filbert.engines.protocol import MARGIN
from qa.support.random_forests import probing_rows, random_ensemble
from tests.engines.kernels import check_kernel

FLOAT32 = np.dtype(np.float32)


def with_leaves(ensemble, values, **response):
    response = replace(ensemble.response, base=0 * ensemble.response.base, **response)
    return replace(ensemble, leaves=replace(ensemble.leaves, value=np.reshape(values, (-1, 1))), response=response)


def margins(ensemble):
    """The kernel's, the exact ones, and each row's leaves."""
    rows, out = probing_rows(ensemble, 300), np.empty((300, ensemble.n_outputs), np.float32)
    bind_sliced(ensemble, FLOAT32).run(rows, MARGIN, None, out)
    reference, wide = NumpyEngine(ensemble), rows.astype(np.float64)
    return out, reference.scores(wide, MARGIN, None), reference.per_tree(wide)[..., 0]


@pytest.mark.parametrize("n_outputs", [1, 3])
@pytest.mark.parametrize("most_leaves", [16, 33, 64, 100, 256])
def test_odd_bundles_of_every_size_agree_with_numpy(most_leaves, n_outputs):
    ensemble = random_ensemble(0, n_trees=57, n_leaves=(1, most_leaves), max_depth=30, n_outputs=n_outputs)
    assert leaf_steps(ensemble, FLOAT32).all()
    check_kernel("sliced", ensemble, np.float32, (9, 577))


@pytest.mark.parametrize("sign", [-1, 1])
def test_the_largest_digits_overflow_no_tally(sign):
    ensemble = random_ensemble(0, n_trees=2 * BUNDLE * MOST_TALLIED_BUNDLES + 3, n_leaves=(40, 40), max_depth=30)
    weights = np.where(ensemble.nodes.child % 40 == 0, 1e9, 1.0)
    ensemble = replace(ensemble, nodes=replace(ensemble.nodes, weight=weights))
    values = np.where(np.arange(40 * ensemble.n_trees) % 40 == 0, 1.5, sign * (64 - 2.0**-20))
    ensemble = with_leaves(ensemble, values, sums_in_float32=True)
    assert (leaf_steps(ensemble, FLOAT32) == 64 / MOST_STEPS).all()
    got, want, _ = margins(ensemble)
    np.testing.assert_array_equal(got, want.astype(np.float32))


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
@pytest.mark.parametrize("spread", [0, 1, 3, 10])
@pytest.mark.parametrize(("n_trees", "divisor"), [(1, 1), (60, 1), (60, 60)])
def test_errors_are_those_of_float32_however_leaves_differ_in_size(n_trees, divisor, spread, scale):
    ensemble, rng = random_ensemble(0, n_trees=n_trees, n_leaves=(30, 60)), np.random.default_rng(0)
    values = scale * rng.lognormal(0, spread + 0.1, len(ensemble.leaves.value)).clip(max=1e10)
    ensemble = with_leaves(ensemble, values, sums_in_float32=True, divisor=np.array([float(divisor)]))
    got, want, _ = margins(ensemble)
    np.testing.assert_allclose(got, want, rtol=2.0**-21)


def test_trees_with_outlying_leaves_are_added_as_floats_beside_the_others():
    ensemble = random_ensemble(0, n_trees=40, n_leaves=(40, 40))
    values = ensemble.leaves.value.ravel().copy()
    values[::400] = 1e4
    ensemble = with_leaves(ensemble, values, sums_in_float32=True)
    assert np.flatnonzero(leaf_steps(ensemble, FLOAT32) == 0).tolist() == [0, 10, 20, 30]
    got, want, leaves = margins(ensemble)
    assert (abs(got - want)[:, 0] <= 2.0**-22 * abs(leaves).sum(axis=1)).all()


def test_whole_numbers_and_zeros_stay_exact():
    ensemble = random_ensemble(0, n_trees=40, n_leaves=(40, 40))
    ensemble = with_leaves(ensemble, np.random.default_rng(0).integers(-1, 2, 1600).astype(float))
    assert leaf_steps(ensemble, FLOAT32).all()
    np.testing.assert_array_equal(*margins(ensemble)[:2])


def test_float64_rows_get_no_rounding():
    assert not leaf_steps(random_ensemble(0, n_trees=40), np.dtype(np.float64)).any()


@pytest.mark.parametrize("scales", [(1, 1e6), (1e-6, 1), (1, 1e4)])
@pytest.mark.parametrize("start", ["base score", "base margin", "LightGBM"])
def test_rows_that_reach_only_small_leaves_keep_their_digits(start, scales):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(4000, 5)).astype(np.float32)
    rows[:, 0] = is_small = rng.random(4000) < 0.1
    target, base = np.where(is_small, *scales) * np.exp(0.3 * rows[:, 1]), {}
    if start == "LightGBM":
        model = lightgbm.LGBMRegressor(learning_rate=0.03, boost_from_average=False, verbose=-1).fit(rows, target)
    elif start == "base score":
        model = xgboost.XGBRegressor(max_depth=4, learning_rate=0.03, base_score=0).fit(rows, target)
    else:
        model = xgboost.XGBRegressor(max_depth=4, learning_rate=0.03).fit(rows, target, base_margin=np.zeros(4000))
        base = {"base_margin": np.zeros(is_small.sum())}
    got = filbert.load(model, "cpu").predict(rows[is_small], **base)
    np.testing.assert_allclose(got, model.predict(rows[is_small], **base), rtol=2e-6)
