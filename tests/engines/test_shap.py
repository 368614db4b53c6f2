import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import xgboost

import filbert
from filbert.engines.cpu import CpuEngine
from filbert.engines.cpu.shap import plan as shap_plan
from filbert.engines.numpy import NumpyEngine
from filbert.engines.numpy.splits import Splits
from filbert.engines.protocol import MARGIN
from qa.support.random_forests import ensemble_of_kind, probing_rows, random_ensemble
from tests.engines.kernels import PLAIN_KINDS, assert_close

ENGINES = {"numpy": NumpyEngine, "cpu": lambda ensemble: CpuEngine(ensemble, 2)}
each_engine = pytest.mark.parametrize("engine", ENGINES)


def expected_margin(ensemble, row, known):
    """The margin when only the known features are seen, and the other splits go by training weight."""
    nodes, splits = ensemble.nodes, Splits(ensemble)
    values = splits.read_columns(row[None])[0]

    def visit(node):
        column, left = nodes.column[node], nodes.child[node]
        if column < 0:
            return ensemble.leaves.value[left]
        if ensemble.columns.feature[column] in known:
            return visit(left + splits.goes_right(np.array([node]), values[[column]])[0])
        share = nodes.weight[left] / nodes.weight[node] if nodes.weight[node] else 0.5
        return share * visit(left) + (1 - share) * visit(left + 1)

    total = np.zeros(ensemble.n_outputs)
    for root, output in zip(ensemble.trees.start, ensemble.trees.output, strict=False):
        total[output : output + ensemble.leaf_width] += visit(root)
    return ensemble.response.base + total / ensemble.response.divisor


def by_definition(ensemble, row):
    """Shapley values and pair interactions, summed over every subset of features."""
    n = ensemble.n_features
    subsets = [frozenset(chosen) for size in range(n + 1) for chosen in itertools.combinations(range(n), size)]
    worth = {known: expected_margin(ensemble, row, known) for known in subsets}
    values, pairs = np.zeros((ensemble.n_outputs, n + 1)), np.zeros((ensemble.n_outputs, n + 1, n + 1))
    values[:, n] = worth[frozenset()]
    for known in subsets:
        for i in set(range(n)) - known:
            gain = worth[known | {i}] - worth[known]
            values[:, i] += gain / (n * math.comb(n - 1, len(known)))
            for j in set(range(n)) - known - {i}:
                further = worth[known | {i, j}] - worth[known | {j}] - gain
                pairs[:, i, j] += further / (2 * (n - 1) * math.comb(n - 2, len(known)))
    pairs[:, range(n + 1), range(n + 1)] = values - pairs.sum(axis=2)
    return values, pairs


@each_engine
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_categorical": 2, "zero_is_missing": True},
        {"n_outputs": 2, "leaf_width": 2, "averaged": True},
        {"n_outputs": 3, "chain": 0.9},
    ],
)
def test_values_and_interactions_match_their_definition(engine, options):
    ensemble = random_ensemble(3, n_trees=4, n_leaves=(2, 14), n_features=5, **options)
    rows, explainer = probing_rows(ensemble, 5, np.float64), ENGINES[engine](ensemble)
    values, pairs = zip(*(by_definition(ensemble, row) for row in rows), strict=True)
    assert_close(explainer.shap(rows), np.array(values))
    assert_close(explainer.interactions(rows), np.array(pairs))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", PLAIN_KINDS)
def test_the_cpu_kernel_agrees_with_numpy(kind, dtype):
    ensemble = ensemble_of_kind(kind)
    engine, reference = CpuEngine(ensemble, 2), NumpyEngine(ensemble)
    rows = probing_rows(ensemble, 83, dtype)
    want = reference.shap(rows)
    for n_rows in (0, 1, shap_plan.FEW_ROWS, shap_plan.FEW_ROWS + 1, 66, 83):
        assert_close(engine.shap(rows[:n_rows]), want[:n_rows])
    assert_close(engine.interactions(rows[:2]), reference.interactions(rows[:2]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", [kind for kind in PLAIN_KINDS if kind != "wide_rows"])
def test_interactions_of_whole_blocks_are_those_of_single_rows(kind, dtype, monkeypatch):
    ensemble = ensemble_of_kind(kind)
    engine, rows = CpuEngine(ensemble, 2), probing_rows(ensemble, 195, dtype)
    monkeypatch.setattr("filbert.engines.cpu.engine.interaction_lanes", lambda *_: 1)
    want = engine.interactions(rows)
    monkeypatch.setattr("filbert.engines.cpu.engine.interaction_lanes", lambda *_: 64)
    assert_close(engine.interactions(rows), want)
    monkeypatch.setattr("filbert.engines.cpu.costs.WORK_BETWEEN_SIGNALS", 1)
    assert_close(engine.interactions(rows), want)
    monkeypatch.setattr("filbert.engines.cpu.engine.BLOCK_CELLS", 1)
    assert_close(engine.interactions(rows[:83]), want[:83])


def test_only_many_narrow_rows_get_their_interactions_in_blocks():
    narrow, wide = ensemble_of_kind("binary"), ensemble_of_kind("wide_rows")
    assert [shap_plan.interaction_lanes(*case) for case in ((narrow, 99), (narrow, 2), (wide, 99))] == [64, 1, 1]


@each_engine
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_features", [3, 500])
def test_values_sum_to_the_margin_at_depth_60_and_far_beyond(engine, dtype, n_features):
    for depth in (60, 250):
        ensemble = random_ensemble(1, 2, (depth + 1, depth + 1), max_depth=depth, chain=1, n_features=n_features)
        assert ensemble.max_depth == depth
        rows, explainer = probing_rows(ensemble, 20, dtype), ENGINES[engine](ensemble)
        for batch in (rows, rows[: shap_plan.FEW_ROWS]):
            assert_close(explainer.shap(batch).sum(axis=2), explainer.scores(batch, MARGIN, None))


@each_engine
def test_a_row_that_follows_sixty_features_shares_its_leaf_equally(engine):
    chain = random_ensemble(0, 1, (61, 61), max_depth=60, chain=1, n_features=60)
    nodes, inner = chain.nodes, chain.nodes.column >= 0
    on_path = inner | (np.arange(chain.n_nodes) == chain.n_nodes - 1)
    chain = replace(
        chain,
        columns=type(chain.columns)(np.arange(60, dtype=np.int32), np.zeros(60, bool), np.zeros(60, bool)),
        nodes=replace(
            nodes,
            column=np.where(inner, nodes.depth, -1),
            threshold=np.zeros(chain.n_nodes),
            weight=np.where(on_path, 0.25**nodes.depth, 3 * 0.25**nodes.depth),
        ),
        leaves=replace(chain.leaves, value=on_path[~inner, None].astype(float)),
    )
    row = np.where(on_path[nodes.child[inner] + 1], 1, -1).astype(np.float32)
    for n_rows in (1, shap_plan.FEW_ROWS + 1):
        values = ENGINES[engine](chain).shap(np.tile(row, (n_rows, 1)))
        np.testing.assert_allclose(values[:, 0, :-1], 1 / 60, rtol=2e-5)


def test_a_forest_too_deep_for_blocks_is_explained_row_by_row(monkeypatch):
    monkeypatch.setattr(shap_plan, "MOST_BLOCK_BYTES", 0)
    ensemble = ensemble_of_kind("deep")
    rows = probing_rows(ensemble, 9)
    assert_close(CpuEngine(ensemble, 1).shap(rows), NumpyEngine(ensemble).shap(rows))


@each_engine
def test_refusals_name_their_cause(engine):
    plain = ensemble_of_kind("plain")
    for ensemble, cause in (
        (ensemble_of_kind("linear"), "linear leaves"),
        (replace(plain, nodes=replace(plain.nodes, weight=None)), "this model has none"),
        (replace(plain, nodes=replace(plain.nodes, weight=plain.nodes.weight * 0)), "positive at every root"),
    ):
        with pytest.raises(filbert.UnsupportedModelError, match=cause):
            ENGINES[engine](ensemble).shap(probing_rows(ensemble, 2))


@each_engine
@pytest.mark.parametrize(
    "parameters",
    [
        {"objective": "binary:logistic"},
        {"objective": "multi:softprob", "num_class": 3},
        {"rate_drop": 0.3},
    ],
)
def test_interactions_equal_xgboosts(engine, parameters):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((400, 6)).astype(np.float32)
    labels = (rows[:, 0] * rows[:, 1] + rows[:, 2] * 4).astype(int) % parameters.get("num_class", 2)
    rows[rng.random(rows.shape) < 0.1] = np.nan
    booster = xgboost.train({"max_depth": 6, **parameters}, xgboost.DMatrix(rows, labels), 8)
    got = filbert.load(booster, engine=engine).shap_interaction_values(rows[:30])
    want = booster.predict(xgboost.DMatrix(rows[:30]), pred_interactions=True)
    np.testing.assert_allclose(got, want.reshape(got.shape), rtol=2e-5, atol=2e-5)
