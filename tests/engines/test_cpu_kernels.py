import ctypes
import mmap
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from filbert.engines.cpu import CpuEngine
from filbert.engines.cpu.abreast import plan as abreast
from filbert.engines.cpu.keys import set_edges
from filbert.engines.cpu.response.layout import LEAVES
from filbert.engines.cpu.response.plan import float32_suffices
from filbert.engines.cpu.simd.shapes import MOST_ENTRIES
from filbert.engines.cpu.sliced.layout import MOST_LEAVES
from filbert.engines.cpu.sliced.tree_order import group_trees
from filbert.engines.cpu.walk import layout as walk
from filbert.engines.cpu.walk.plan import pack_nodes
from filbert.engines.cpu.work import count_abreast
from filbert.engines.numpy import NumpyEngine
from filbert.engines.protocol import MARGIN, PAIR, VALUE
from filbert.model.links import Link
from qa.support.random_forests import KINDS, ensemble_of_kind, probing_rows, random_ensemble
from tests.engines.kernels import KERNELS, PLAIN_KINDS, assert_close, check_kernel, kernels_for

each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])
each_kernel = pytest.mark.parametrize("kernel", KERNELS)


@each_dtype
@pytest.mark.parametrize("kind", PLAIN_KINDS)
def test_each_kernel_agrees_with_numpy(kind, dtype):
    ensemble = ensemble_of_kind(kind)
    assert kernels_for(ensemble) == list(KERNELS) or kind in ("wide_rows", "deep")
    for kernel in kernels_for(ensemble):
        check_kernel(kernel, ensemble, dtype)


@each_dtype
@pytest.mark.parametrize("number", [0.0, -0.7, 1e30])
@pytest.mark.parametrize("n_thresholds", [8, 900])
def test_missing_cells_that_go_as_a_number_would_share_its_lists(n_thresholds, number, dtype):
    mixed = random_ensemble(0, n_trees=150, n_features=3, n_thresholds=n_thresholds)
    ensemble = replace(mixed, nodes=replace(mixed.nodes, missing_right=mixed.nodes.threshold <= number))
    assert count_abreast(ensemble).cut_lists <= count_abreast(mixed).cut_lists
    check_kernel("abreast", ensemble, dtype)


@settings(max_examples=120, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**20),
    dtype=st.sampled_from([np.float32, np.float64]),
    n_rows=st.integers(1, 600),
    options=st.fixed_dictionaries(
        {
            "n_trees": st.integers(1, 30),
            "n_leaves": st.sampled_from(
                [(1, 3), (7, 9), (15, 18), (31, 34), (63, 66), (95, 98), (127, 130), (255, 258)]
            ),
            "n_features": st.integers(1, 19),
            "n_outputs": st.sampled_from([2, 4]),
            "leaf_width": st.integers(1, 2),
            "n_categorical": st.integers(0, 2),
            "n_categories": st.sampled_from([1, 5, 29, 30, 31, 300]),
            "n_thresholds": st.sampled_from([1, 8, 64, 400]),
            "zero_is_missing": st.booleans(),
            "float32": st.booleans(),
            "missing_value": st.sampled_from([np.nan, 0.0, 1.0, 0.1, np.inf]),
            "category_floor": st.sampled_from([0.0, np.nextafter(-1, 0)]),
        }
    ),
)
def test_kernels_agree_with_numpy_on_random_forests(seed, dtype, n_rows, options):
    ensemble = random_ensemble(seed, **options)
    for kernel in KERNELS:
        check_kernel(kernel, ensemble, dtype, [n_rows], seed)


@pytest.mark.parametrize(
    ("options", "dtype", "layout"),
    [
        ({}, np.float32, walk.COMPACT),
        ({"n_categorical": 2, "n_categories": 20}, np.float32, walk.COMPACT_MASKS),
        ({}, np.float64, walk.WIDE),
        ({"n_categorical": 2, "n_categories": 200}, np.float32, walk.COMPACT_MASKS),
        ({"n_categorical": 2, "n_categories": 200}, np.float64, walk.WIDE_TABLES),
        ({"n_features": 60_000, "n_trees": 50, "n_leaves": (1000, 1000), "n_thresholds": 1}, np.float32, walk.WIDE),
    ],
)
def test_every_node_layout_is_exact(options, dtype, layout):
    ensemble = random_ensemble(0, **options)
    assert pack_nodes(ensemble, np.dtype(dtype))[1].layout == layout
    rows = np.random.default_rng(0).normal(2, 4, (9, ensemble.n_features)).astype(dtype)
    np.testing.assert_array_equal(CpuEngine(ensemble, 1).leaves(rows), NumpyEngine(ensemble).leaves(rows))


@each_dtype
@pytest.mark.parametrize("kind", PLAIN_KINDS)
def test_groups_of_walks_that_take_turns_agree_with_numpy(kind, dtype, monkeypatch):
    monkeypatch.setattr("filbert.engines.cpu.walk.plan.takes_turns", lambda *_: True)
    check_kernel("walk", ensemble_of_kind(kind), dtype, (1, 2, 7, 65))


@each_dtype
@pytest.mark.parametrize("kind", PLAIN_KINDS)
def test_trees_that_end_in_sprigs_agree_with_numpy(kind, dtype, monkeypatch):
    monkeypatch.setattr("filbert.engines.cpu.abreast.sprigs.STEPS_A_SPRIG", 0)
    ensemble = ensemble_of_kind(kind)
    check_kernel(kernels_for(ensemble)[1], ensemble, dtype, (1, 130))


@pytest.mark.parametrize("chain", [0, 0.5, 1])
@pytest.mark.parametrize("n_categorical", [0, 1])
def test_large_trees_of_any_shape_take_fewer_steps_in_sprigs(chain, n_categorical):
    ensemble = random_ensemble(0, 7, (200, 260), 40, n_features=30, n_categorical=n_categorical, chain=chain)
    groups = abreast.group_trees(ensemble)
    assert groups.in_sprig.any()
    assert groups.n_slots.sum() < len(ensemble.leaves.value) / 2
    check_kernel("abreast", ensemble, np.float32)


@each_dtype
@pytest.mark.parametrize("n_lists", [1, 16, 17, 32, 33, 64, 65, 128, 129, 256])
def test_trees_abreast_take_as_many_lists_of_cuts_as_a_look_up_has_entries(n_lists, dtype):
    ensemble = random_ensemble(0, n_trees=150, n_features=n_lists)
    ensemble = replace(ensemble, nodes=replace(ensemble.nodes, missing_right=np.ones(ensemble.n_nodes, bool)))
    assert ("abreast" in kernels_for(ensemble)) == (n_lists <= MOST_ENTRIES)
    for kernel in kernels_for(ensemble):
        check_kernel(kernel, ensemble, dtype, [70])


@each_dtype
@pytest.mark.parametrize("n_cuts", [15, 16, 17, 30, 31, 46, 47, 64, 127, 128, 143, *range(253, 258), 510, 511])
def test_every_cut_of_a_full_list_is_found(n_cuts, dtype):
    ensemble = random_ensemble(0, n_trees=n_cuts, n_leaves=(2, 2), n_features=1)
    thresholds = ensemble.node_trees() - 100.0
    nodes = replace(ensemble.nodes, threshold=thresholds, missing_right=np.zeros(ensemble.n_nodes, bool))
    ensemble, rows = replace(ensemble, nodes=nodes), np.append(np.arange(-101, n_cuts - 99, 0.5), np.nan)[:, None]
    for pack in KERNELS.values():
        leaves = np.empty((len(rows), n_cuts), np.int32)
        pack(ensemble, np.dtype(dtype)).run(rows.astype(dtype), LEAVES, None, leaves)
        np.testing.assert_array_equal(leaves % 2, rows >= np.arange(n_cuts) - 100)


@each_dtype
@pytest.mark.parametrize("n_features", [3, 9])
def test_a_block_of_any_size_keeps_its_rows_apart(n_features, dtype):
    ensemble = random_ensemble(0, n_trees=9, n_features=n_features, zero_is_missing=True)
    check_kernel("sliced", ensemble, dtype, range(1, 131))


@each_kernel
@each_dtype
@pytest.mark.parametrize("most_leaves", [8, 16, 32, 48, 64, 128, 192, 256, 512, 2048])
def test_trees_on_both_sides_of_a_change_of_method(kernel, most_leaves, dtype):
    ensemble = random_ensemble(0, n_trees=19, n_leaves=(most_leaves - 1, most_leaves + 2), max_depth=40, n_features=9)
    check_kernel(kernel, ensemble, dtype, (9, 130))


@each_dtype
@pytest.mark.parametrize("leaf_width", [1, 3])
def test_splits_that_share_no_conditions_are_sliced_in_parts(leaf_width, dtype):
    options = {"n_outputs": 3, "leaf_width": leaf_width, "n_categorical": 1, "n_thresholds": 10_000}
    ensemble = random_ensemble(0, n_trees=70, n_leaves=(1, 700), max_depth=30, **options)
    assert len(group_trees(ensemble, np.zeros(ensemble.n_trees)).part_start) > 3
    check_kernel("sliced", ensemble, dtype, (9, 577))


def test_category_sets_are_read_once_for_all_parts(monkeypatch):
    ensemble = random_ensemble(0, n_trees=50, n_leaves=(600, 600), n_categorical=1, n_thresholds=10_000)
    monkeypatch.setattr("filbert.engines.cpu.conditions.plan.set_edges", counted := Mock(wraps=set_edges))
    KERNELS["sliced"](ensemble, np.dtype(np.float32))
    assert len(group_trees(ensemble, np.zeros(ensemble.n_trees)).part_start) > 3
    assert counted.call_count == 1


def test_the_largest_tree_that_is_sliced():
    ensemble = random_ensemble(0, n_trees=2, n_leaves=(MOST_LEAVES, MOST_LEAVES), max_depth=40, n_features=40)
    check_kernel("sliced", ensemble, np.float32, [64, 2000])


def test_a_larger_tree_is_walked():
    ensemble = random_ensemble(0, n_trees=1, n_leaves=(MOST_LEAVES + 1, MOST_LEAVES + 1), max_depth=40)
    rows = probing_rows(ensemble, 3000)
    np.testing.assert_array_equal(CpuEngine(ensemble, 2).leaves(rows), NumpyEngine(ensemble).leaves(rows))


@each_dtype
@pytest.mark.parametrize("kind", KINDS)
def test_the_engine_answers_every_question_as_numpy_does(kind, dtype):
    ensemble = ensemble_of_kind(kind, seed=1)
    engine, reference = CpuEngine(ensemble, 2), NumpyEngine(ensemble)
    for n_rows in (0, 1, 300):
        rows = probing_rows(ensemble, n_rows, dtype)
        rows.flags.writeable = False
        base = np.random.default_rng(0).standard_normal((n_rows, ensemble.n_outputs))
        for form in (MARGIN, VALUE, PAIR) if ensemble.n_outputs == 1 else (MARGIN, VALUE):
            for base_margin in (None, base):
                assert_close(engine.scores(rows, form, base_margin), reference.scores(rows, form, base_margin))
        np.testing.assert_array_equal(engine.leaves(rows), reference.leaves(rows))
        assert_close(engine.per_tree(rows), reference.per_tree(rows))


@pytest.mark.parametrize("link", Link)
def test_links_keep_full_precision_over_the_whole_range(link):
    ensemble = random_ensemble(0, n_trees=0, n_outputs=3, link=link)
    margins = np.random.default_rng(0).choice([-1, 1], (3000, 3)) * np.geomspace(1e-20, 800, 9000).reshape(-1, 3)
    margins[:4] = [[-np.inf, 0, 1], [-1e300, 0, 1e30], [-745, 709.7, -708], [np.nan, np.nan, np.nan]]
    rows = np.zeros((len(margins), ensemble.n_features))
    got, want = (engine.scores(rows, VALUE, margins) for engine in (CpuEngine(ensemble, 1), NumpyEngine(ensemble)))
    np.testing.assert_allclose(got, want, rtol=2e-15, atol=1e-307)


@each_kernel
def test_large_leaves_that_cancel_are_summed_in_float64(kernel):
    ensemble = random_ensemble(0, n_trees=2)
    offsets = np.repeat([1e8, -1e8], np.diff(ensemble.leaf_start))[:, None]
    ensemble = replace(ensemble, leaves=replace(ensemble.leaves, value=ensemble.leaves.value + offsets))
    assert not float32_suffices(ensemble, np.dtype(np.float32))
    check_kernel(kernel, ensemble, np.float32)


@each_kernel
@each_dtype
@pytest.mark.parametrize("n_features", [1, 3, 5, 8, 13])
def test_kernels_read_nothing_past_the_last_row(kernel, dtype, n_features):
    ensemble = random_ensemble(0, n_features=n_features)
    program, size = KERNELS[kernel](ensemble, np.dtype(dtype)), 4 * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    for n_rows in (1, 8, 63, 72):
        rows = memory[:size].view(dtype)[-n_rows * n_features :].reshape(n_rows, n_features)
        rows[:], out = probing_rows(ensemble, n_rows, dtype), np.empty((n_rows, 1), dtype)
        program.run(rows, MARGIN, None, out)
        assert_close(out, NumpyEngine(ensemble).scores(rows, MARGIN, None))
