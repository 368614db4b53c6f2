"""The shapes of forest and of call that have a way of their own: symmetric trees, many classes or sets."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.ensemble import RandomForestClassifier

import filbert
from filbert.engines.cpu import CpuEngine
from filbert.engines.cpu.conditions.plan import plan_conditions
from filbert.engines.cpu.costs import Costs
from filbert.engines.numpy import NumpyEngine
from filbert.engines.symmetry import symmetric_trees
from filbert.execution.error_bounds import RoundingBound
from filbert.model import Decision, Model, Task
from filbert.model.ensemble import CategorySets, starts_of
from filbert.model.links import Link
from qa.support.random_forests import SPLIT_FIELDS, probing_rows, random_ensemble, symmetric_ensemble
from tests.engines.kernels import KERNELS, check_kernel
from tests.forest.test_ties import library_scores
from tests.gpu.fake import fake_cupy

each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@each_dtype
@pytest.mark.parametrize("leaf_width", [1, 3])
@pytest.mark.parametrize("depth", [1, 2, 5, 6, 7, 8, 9])
def test_symmetric_trees_among_others(depth, leaf_width, dtype):
    ensemble = symmetric_ensemble(depth, depth, 4, n_trees=13, n_outputs=3, leaf_width=leaf_width, n_categorical=2)
    assert symmetric_trees(ensemble).sum() >= 9
    for kernel in KERNELS:
        check_kernel(kernel, ensemble, dtype, (7, 577))


def test_the_deepest_symmetric_tree_that_is_sliced():
    ensemble = symmetric_ensemble(0, 16, n_trees=1, n_features=40)
    assert Costs(ensemble, 1).choose(10_000)[0]
    for kernel in KERNELS:
        check_kernel(kernel, ensemble, np.float32, (7, 577))


@pytest.mark.parametrize("field", SPLIT_FIELDS)
def test_one_split_that_differs_makes_a_tree_asymmetric(field):
    ensemble = symmetric_ensemble(0, 4, n_trees=3)
    values, last_split = getattr(ensemble.nodes, field).copy(), ensemble.trees.start[1] + 14
    values[last_split] = not values[last_split]
    changed = replace(ensemble, nodes=replace(ensemble.nodes, **{field: values}))
    assert symmetric_trees(changed).tolist() == [True, False, True]


@each_dtype
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("n_targets", [1, 3])
@pytest.mark.parametrize("width", [2, 3, 8, 9, 16, 17, 40])
def test_vector_leaves_of_every_width(width, n_targets, kernel, dtype):
    options = {"n_outputs": n_targets * width, "leaf_width": width, "link": Link.SOFTMAX, "link_scale": -0.7}
    check_kernel(kernel, random_ensemble(width, n_trees=29, n_leaves=(1, 300), **options), dtype, (1, 70))


@each_dtype
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("share", [0.5, 1])
@pytest.mark.parametrize("width", [2, 3, 20])
def test_leaves_that_vote_for_one_class_among_others(width, share, kernel, dtype):
    ensemble, rng = random_ensemble(0, n_trees=29, n_outputs=2 * width, leaf_width=width), np.random.default_rng(0)
    n_leaves = len(ensemble.leaves.value)
    votes = np.eye(width)[rng.integers(1, width, size=n_leaves)]
    near_votes = votes * rng.choice([0, 0.5, -1, 1], (n_leaves, 1)) - (rng.random(votes.shape) < 0.05)
    values = np.where(rng.random((n_leaves, 1)) < share, votes, near_votes)
    check_kernel(kernel, replace(ensemble, leaves=replace(ensemble.leaves, value=values)), dtype, (1, 70))


@each_dtype
@pytest.mark.parametrize("n_categories", [60, 253, 254, 900])
def test_many_sets_of_many_categories(n_categories, dtype):
    ensemble, rng = random_ensemble(0, n_trees=90, n_categorical=3), np.random.default_rng(n_categories)
    nodes, n_sets = ensemble.nodes, 300
    # The last ten have one member, and the third feature's sets are among those.
    sets = [np.flatnonzero(rng.random(n_categories) < 0.5) for _ in range(n_sets - 10)] + [[k] for k in range(10)]
    lowest = np.where(ensemble.columns.feature[nodes.column] == 2, n_sets - 10, 0)
    chosen = np.where(nodes.category_set < 0, -1, rng.integers(lowest, n_sets)).astype(np.int32)
    category_sets = CategorySets(starts_of(list(map(len, sets))), np.concatenate(sets).astype(np.int32))
    ensemble = replace(ensemble, nodes=replace(nodes, category_set=chosen), category_sets=category_sets)
    [(plan, _)] = plan_conditions(ensemble, np.dtype(dtype), [np.flatnonzero(ensemble.nodes.column >= 0)])
    assert plan.tabled.n_columns == 2
    assert plan.n_listed_sets
    for kernel in KERNELS:
        check_kernel(kernel, ensemble, dtype)
    rows = probing_rows(ensemble, 20, dtype)
    np.testing.assert_allclose(CpuEngine(ensemble, 1).shap(rows), NumpyEngine(ensemble).shap(rows), atol=1e-5)


@pytest.mark.parametrize("engine", ["cpu", "gpu"])
@pytest.mark.parametrize("seed", range(8))
def test_many_close_classes_are_decided_as_if_every_row_were_added_again(seed, engine):
    rng, n_targets, n_classes = np.random.default_rng(seed), 1 + seed // 4, [8, 21, 50, 13][seed % 4]
    n_outputs, width = n_targets * n_classes, n_classes if seed % 2 else 1
    trees = random_ensemble(
        seed, n_trees=7 * n_outputs // width, n_leaves=(2, 6), n_outputs=n_outputs, leaf_width=width
    )
    # Whole numbers are counted as votes. Tenths add up differently in each order.
    values = rng.integers(-1, 2, trees.leaves.value.shape) / (10 if seed % 3 else 1)
    response = replace(trees.response, base=np.zeros(n_outputs), sums_in_float32=seed % 4 < 2)
    trees = replace(trees, leaves=replace(trees.leaves, value=values), response=response)
    model = Model.around(trees, task=Task.MULTICLASS, classes=(np.arange(n_classes),) * n_targets)
    rows, reference = probing_rows(trees, 600 if engine == "cpu" else 24), filbert.Forest(model, "numpy")
    rule = RoundingBound(model).class_rule(model.answers.decision, rows.dtype)
    assert rule.counts_votes == (seed % 3 == 0)
    near_ties = replace(rule, counts_votes=False).classes(reference.predict_margin(rows), rows, None).near_ties
    assert len(near_ties) > len(rows) / 10
    exact = model.answers.class_indexes(library_scores(reference, rows, None, Decision()), Decision())
    with fake_cupy():
        forest = filbert.Forest(model, engine)
        for batch in (rows, rows[:3]):
            assert_array_equal(forest.predict_class_index(batch), exact[: len(batch)])


@each_dtype
def test_pure_leaves_give_scikit_learns_labels(dtype):
    rng = np.random.default_rng(0)
    model = RandomForestClassifier(6, random_state=0).fit(rng.random((300, 4)), rng.integers(30, size=300).astype(str))
    forest, rows = filbert.load(model, "cpu"), rng.random((700, 4)).astype(dtype)
    assert RoundingBound(forest.model).class_rule(forest.model.answers.decision, rows.dtype).counts_votes
    assert_array_equal(forest.predict(rows), model.predict(rows))
    assert_array_equal(np.concatenate([forest.predict(row[None]) for row in rows]), model.predict(rows), strict=True)
