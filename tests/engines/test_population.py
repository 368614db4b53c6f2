"""SHAP values against a population, on random forests."""

import math
from dataclasses import replace

import numpy as np
import pytest

from filbert.engines.cpu import CpuEngine
from filbert.engines.cpu.population import layout, plan
from filbert.engines.numpy import NumpyEngine, population
from filbert.engines.numpy.splits import Splits
from filbert.engines.protocol import MARGIN
from filbert.model.population import WORD_BITS, LeafPaths, with_population
from qa.support.random_forests import KINDS, ensemble_of_kind, probing_rows, random_ensemble
from qa.support.shapley import by_definition
from tests.engines.kernels import assert_close

UNSUITED = ("linear", "big_trees", "symmetric", "binary", "wide_rows")
"""The first has no SHAP values, and the others only take longer."""
SMALL = ["plain", "multiclass", "vector_leaves_per_target", "categories", "rounded_categories", "zero_is_missing"]


def against(ensemble, background):
    values = Splits(ensemble).read_columns(background).T
    return with_population(ensemble, population.count_patterns(ensemble, values, math.nan, lambda *_: None), math.nan)


@pytest.fixture(params=["tables", "lists"])
def method(request, monkeypatch):
    if request.param == "lists":
        monkeypatch.setattr(plan, "SMALL_TABLE_BYTES", 0)
        monkeypatch.setattr(plan, "MOST_TABLE_BYTES", 0)


@pytest.mark.parametrize("kind", SMALL)
def test_the_statement_follows_shapleys_definition(kind, monkeypatch):
    monkeypatch.setattr(population, "BLOCK_CELLS", 64)
    ensemble = ensemble_of_kind(kind)
    rows, background = np.split(probing_rows(ensemble, 24, np.float64), [4])
    engine = NumpyEngine(against(ensemble, background))
    assert_close(engine.shap(rows), by_definition(lambda X: engine.scores(X, MARGIN, None), rows, background))


def test_features_of_one_player_are_taken_from_one_row():
    ensemble = replace(random_ensemble(0), players=np.array([0, 1, 0, 2, 1, 0], np.int32))
    rows, background = np.split(probing_rows(ensemble, 24, np.float64), [4])
    engine, players = CpuEngine(against(ensemble, background), 1), [[0, 2, 5], [1, 4], [3]]
    got = np.stack([engine.shap(rows)[..., own].sum(axis=-1) for own in [*players, [6]]], axis=-1)
    assert_close(got, by_definition(lambda X: engine.scores(X, MARGIN, None), rows, background, players))


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in UNSUITED])
def test_the_kernel_agrees_with_the_statement(kind, method):
    ensemble = ensemble_of_kind(kind)
    ensemble = against(ensemble, probing_rows(ensemble, 300, seed=1))
    engine, statement = CpuEngine(ensemble, 1), NumpyEngine(ensemble)
    for dtype in np.float32, np.float64:
        rows = probing_rows(ensemble, 87, dtype)
        got = engine.shap(rows)
        assert got.dtype == dtype
        assert_close(got, statement.shap(rows))
        np.testing.assert_array_equal(engine.shap(rows[5:6]), got[5:6])
    assert_close(got.sum(axis=-1), statement.scores(rows, MARGIN, None))


@pytest.mark.parametrize("depth", [17, 70])
def test_paths_of_several_words(depth):
    """Rows that differ in few cells get far down the same paths, and have few enough players for the definition."""
    ensemble = random_ensemble(1, 2, (depth + 1, depth + 1), depth, chain=1.0, n_features=3000)
    paths, rng = LeafPaths(ensemble), np.random.default_rng(0)
    assert paths.most_players > WORD_BITS * (depth // WORD_BITS) and layout.WORD_BITS == WORD_BITS
    nodes, usual = ensemble.nodes, np.zeros(ensemble.n_features)
    below = np.flatnonzero((nodes.column >= 0) & (paths.routes.parent >= 0))[::-1]
    split = paths.routes.parent[below]
    usual[ensemble.columns.feature[nodes.column[split]]] = np.where(below > nodes.child[split], np.inf, -np.inf)
    nodes = replace(nodes, threshold=np.zeros(ensemble.n_nodes))
    varied = ensemble.columns.feature[nodes.column[split[:: len(split) // 6][:7]]]
    rows = np.tile(usual, (16, 1))
    rows[:, varied] *= rng.choice([1, 1, -1], (16, len(varied)))
    ensemble = against(replace(ensemble, nodes=nodes), rows[4:])
    engine = CpuEngine(ensemble, 1)
    expected = by_definition(lambda X: engine.scores(X, MARGIN, None), rows[:4], rows[4:], varied[:, None])
    assert np.count_nonzero(expected) > 12
    for each in engine, NumpyEngine(ensemble):
        assert_close(each.shap(rows[:4])[..., [*varied, -1]], expected)


def test_threads_short_blocks_and_some_tables_change_nothing(monkeypatch):
    ensemble = random_ensemble(2, 40, n_features=14, n_outputs=2)
    rows = probing_rows(ensemble, 700, np.float64)
    expected = CpuEngine(against(ensemble, rows), 1).shap(rows)
    for name, limit in ("MOST_BLOCK_BYTES", 30_000), ("SMALL_TABLE_BYTES", 0), ("MOST_TABLE_BYTES", 50_000):
        monkeypatch.setattr(plan, name, limit)
    ensemble = against(ensemble, rows)
    assert_close(CpuEngine(ensemble, 3).shap(rows), expected)
    assert 20_000 < plan._BULKS[ensemble.population].tables.nbytes <= 50_000


def test_the_size_of_the_counts_is_foreseen_after_a_few_trees(monkeypatch):
    monkeypatch.setattr(population, "BLOCK_CELLS", 2000)
    ensemble, told = random_ensemble(3, 100, n_leaves=(20, 30), n_features=14), []
    values = Splits(ensemble).read_columns(probing_rows(ensemble, 500)).T
    counted = population.count_patterns(ensemble, values, math.nan, lambda *both: told.append(both))
    sizes, foreseen = np.array(told[1:]).T
    first, n_bytes = np.flatnonzero(foreseen)[0], counted.words.nbytes + counted.counts.nbytes
    assert sizes.sum() == n_bytes and sizes[:first].sum() < n_bytes / 10
    assert n_bytes / 3 < foreseen[first] < n_bytes * 3
