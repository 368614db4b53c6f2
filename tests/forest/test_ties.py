"""Classes are the training library's on every row, however large the rounding, in forests of hundreds of trees."""

import dataclasses
import itertools
from functools import cache

import catboost
import lightgbm
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_array_equal
from sklearn import ensemble

import filbert
from filbert.engines.cpu import costs
from filbert.engines.interpreter import interpret
from filbert.engines.protocol import MARGIN
from filbert.execution.error_bounds import RoundingBound
from filbert.execution.lowering import _Forest
from filbert.ir import program as ir
from filbert.ir.values import Value
from filbert.model import Decision, Model, Task
from filbert.model.links import Link
from qa.support.random_forests import probing_rows, random_ensemble
from tests.gpu.fake import fake_cupy

rng = np.random.default_rng(0)
X = rng.normal(size=(500, 4))
NOISE = rng.integers(0, 3, 500)
SIGNAL = 2 * X[:, 0] + X[:, 1] * X[:, 2]
ROWS = rng.normal(size=(3000, 4)).astype(np.float32)
XGBOOST = {"n_estimators": 200, "max_depth": 3, "n_jobs": 1}
LIGHTGBM = {"n_estimators": 200, "num_leaves": 6, "n_jobs": 1, "verbose": -1}


@pytest.fixture(params=["numpy", "cpu", "gpu", "gpu rows"])
def ask(request):
    """Calls a method of the source's forest, with rows on the host or the device."""
    engine, _, on_device = request.param.partition(" ")
    with fake_cupy() as cupy:
        load = cache(lambda source: (filbert.Forest if isinstance(source, Model) else filbert.load)(source, engine))

        def ask(source, method, rows, **options):
            forest = load(source) if source.__hash__ else filbert.load(source, engine)
            return cupy.asnumpy(getattr(forest, method)(cupy.asarray(rows) if on_device else rows, **options))

        yield ask


@cache
def xgboost_classifier(objective):
    target = NOISE if objective.startswith("multi") else NOISE > 0
    return xgb.XGBClassifier(objective=objective, **XGBOOST).fit(X, target)


@pytest.mark.parametrize("objective", ["multi:softmax", "multi:softprob"])
@pytest.mark.parametrize("size", [1e3, -1e5, 3e7])
def test_many_classes_under_a_large_base_margin(ask, objective, size):
    model, rows = xgboost_classifier(objective), ROWS[:1000]
    base = np.full((len(rows), 3), size, np.float32)
    # Only some rows are large, so the width must be each row's own.
    base[::3] = 0
    assert_array_equal(ask(model, "predict", rows, base_margin=base), model.predict(rows, base_margin=base))


@pytest.mark.parametrize("objective", ["binary:logistic", "binary:logitraw", "binary:hinge"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_two_classes_where_the_base_margin_cancels_the_trees(ask, objective, dtype):
    model, rows = xgboost_classifier(objective), ROWS[:500].astype(dtype)
    trees = model.predict(rows, output_margin=True, base_margin=np.zeros(len(rows)))
    base = (0.5 * (objective == "binary:logitraw") - trees).astype(np.float32)
    expected = model.predict(rows, base_margin=base)
    assert 0.1 < expected.mean() < 0.9
    assert_array_equal(ask(model, "predict", rows, base_margin=base), expected)


@cache
def regressor(name):
    return {
        "huge": lambda: xgb.XGBRegressor(**XGBOOST).fit(X, 1e7 + 1e3 * SIGNAL),
        "tiny": lambda: xgb.XGBRegressor(**XGBOOST, reg_lambda=0, base_score=0).fit(X, 1e-3 * SIGNAL),
        "poisson": lambda: xgb.XGBRegressor(objective="count:poisson", **XGBOOST).fit(X, np.exp(9 + SIGNAL / 3)),
        "logistic": lambda: xgb.XGBRegressor(objective="reg:logistic", **XGBOOST).fit(X, SIGNAL > 0),
        "lightgbm": lambda: lightgbm.LGBMRegressor(**LIGHTGBM).fit(X, 1e9 + SIGNAL * 1e3),
        "linear": lambda: lightgbm.LGBMRegressor(**LIGHTGBM, linear_tree=True).fit(X, 1e4 * SIGNAL),
        "sqrt": lambda: lightgbm.LGBMRegressor(**LIGHTGBM, reg_sqrt=True).fit(X, 1e4 * SIGNAL),
        "catboost": lambda: catboost.CatBoostRegressor(200, depth=3, verbose=0, allow_writing_files=False).fit(
            X, 3 + SIGNAL
        ),
        "forest": lambda: ensemble.RandomForestRegressor(200, max_depth=4, random_state=0).fit(X, 1e6 + SIGNAL),
        "boosted": lambda: ensemble.GradientBoostingRegressor(n_estimators=200, random_state=0).fit(X, 1e6 * SIGNAL),
    }[name]()


@pytest.mark.parametrize(
    "name", ["huge", "tiny", "poisson", "logistic", "lightgbm", "linear", "sqrt", "catboost", "forest", "boosted"]
)
def test_a_threshold_on_each_of_a_regressors_own_values(ask, name):
    model, rows = regressor(name), ROWS[:100]
    values = model.predict(rows)
    for threshold in [*values[:8], *np.nextafter(values[:8], values.dtype.type(-np.inf))]:
        got = ask(model, "predict_class_index", rows, threshold=float(threshold))
        assert_array_equal(got[:, 0], values > threshold)


def test_a_threshold_beside_the_values_of_linear_leaves_far_from_their_training_rows(ask):
    model, rows = regressor("linear"), ROWS[:100] * np.float32(1e5)
    values = model.predict(rows)
    for threshold in np.outer(values[:8], [1 - 1e-12, 1 + 1e-12]).flat:
        assert_array_equal(ask(model, "predict_class_index", rows, threshold=threshold)[:, 0], values > threshold)


def test_a_threshold_on_the_second_of_two_softmax_classes(ask):
    model = xgb.XGBClassifier(objective="multi:softprob", num_class=2, **XGBOOST).fit(X, NOISE > 0)
    rows = ROWS[:100]
    second = model.predict_proba(rows)[:, 1]
    for threshold in second[:8]:
        assert_array_equal(
            ask(model, "predict_class_index", rows, threshold=float(threshold))[:, 0], second > threshold
        )


def library_scores(forest, rows, base, decision):
    """What the exact Program takes its classes from."""
    inputs = [rows] if base is None else [rows, base]
    given = [Value.of(ir.INPUT, each.shape[1], each.dtype, number=at) for at, each in enumerate(inputs)]
    own = _Forest(0, forest.model, RoundingBound(forest.model), *(*given, None)[:2], is_exact=True)
    with np.errstate(all="ignore"):
        program = ir.Program(own._library_scores(decision.on_margin), is_exact=True)
    return interpret(program, inputs, [forest._runner.engine], None)[0]


@pytest.mark.parametrize("objective", ["reg:logistic", "count:poisson", "multi:softprob"])
def test_near_ties_get_xgboosts_own_values_to_the_last_bit(objective):
    shape = {"num_class": 3} if objective.startswith("multi") else {}
    booster = xgb.train({"objective": objective, "nthread": 1, **shape}, xgb.DMatrix(X, NOISE > 0), 2)
    forest, rows = filbert.load(booster, "numpy"), np.tile(ROWS, (10, 1))
    base = np.random.default_rng(0).normal(0, 4, (len(rows), forest.n_outputs)).astype(np.float32)
    expected = booster.predict(xgb.DMatrix(rows, base_margin=base), strict_shape=True)
    assert_array_equal(library_scores(forest, rows, base.astype(float), Decision()), expected)


def test_sigmoids_that_all_round_to_one_go_to_the_first(ask):
    model = lightgbm.LGBMClassifier(objective="multiclassova", **LIGHTGBM).fit(X, NOISE)
    rows = ROWS[:300]
    base = np.repeat(np.linspace(0, 50, len(rows)), 3).reshape(-1, 3)
    values = 1 / (1 + np.exp(-(model.predict(rows, raw_score=True) + base)))
    plain = (values.min(axis=1) == 1) | (np.diff(np.sort(values))[:, -1] > 1e-15)
    assert (values[plain] == 1).any()
    assert_array_equal(ask(model, "predict", rows, base_margin=base)[plain], values.argmax(axis=1)[plain])


@pytest.mark.parametrize(
    "train",
    [
        lambda: xgboost_classifier("multi:softprob"),
        lambda: regressor("huge"),
        lambda: regressor("linear"),
        lambda: regressor("forest"),
        lambda: catboost.CatBoostRegressor(iterations=300, depth=3, verbose=0, allow_writing_files=False).fit(
            X, SIGNAL
        ),
    ],
)
@pytest.mark.parametrize("engine", ["numpy", "cpu"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_bound_holds_against_the_librarys_margins(train, engine, dtype):
    source, rows = train(), ROWS.astype(dtype)
    forest = filbert.load(source, engine)
    own = source.predict(rows, output_margin=True) if isinstance(source, xgb.XGBModel) else source.predict(rows)
    rule = RoundingBound(forest.model).class_rule(forest.model.answers.decision, rows.dtype)
    bound = rule.error + (0 if rule.error_per_cell is None else abs(rows) @ rule.error_per_cell)
    assert (abs(forest.predict_margin(rows).astype(float) - own) <= bound).all()


def test_few_rows_are_near_ties():
    forest = filbert.load(xgboost_classifier("binary:logistic"), "numpy")
    rule = RoundingBound(forest.model).class_rule(forest.model.answers.decision, ROWS.dtype)
    assert len(rule.classes(forest.predict_margin(ROWS)[:, None], ROWS, None).near_ties) < len(ROWS) / 500


@pytest.mark.parametrize("link", Link)
@pytest.mark.parametrize("n_outputs", [1, 2, 3])
@pytest.mark.parametrize("in_float32", [False, True])
def test_every_link_decides_as_if_every_row_were_added_again(ask, link, n_outputs, in_float32):
    trees = random_ensemble(1, n_trees=12, n_outputs=n_outputs, link=link, link_scale=[1.0, -0.7, 1.0][n_outputs - 1])
    trees = dataclasses.replace(trees, response=dataclasses.replace(trees.response, sums_in_float32=in_float32))
    model = (
        Model.around(trees, task=Task.MULTICLASS, classes=(np.arange(n_outputs),))
        if n_outputs > 1
        else Model.around(trees)
    )
    rows, reference = probing_rows(trees, 60), filbert.Forest(model, "numpy")
    # Margins that are all but equal, at sizes where links flatten out and overflow.
    sizes = np.resize([0, 0, 1e-9, 0.3, -0.3, 9, 17, 40, -110, 100, -800, 800], len(rows))[:, None]
    base = sizes + np.random.default_rng(0).choice([0, 1e-15, 1e-7, 1e-3], (len(rows), n_outputs))
    base -= reference._runner.engine.scores(rows.astype(float), MARGIN, np.zeros_like(base))
    base[-3:, 0] = np.nan, np.inf, -np.inf
    for threshold in (None, 0.0, 0.3, 1.0):
        decision = model.answers.decision_for(threshold)
        scores = library_scores(reference, rows, base, decision)
        got = ask(model, "predict_class_index", rows, threshold=threshold, base_margin=base)
        assert_array_equal(got, model.answers.class_indexes(scores, decision))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_runtime_settles_a_forests_tied_votes_by_itself(n_classes, dtype, monkeypatch):
    model = ensemble.RandomForestClassifier(6, min_samples_leaf=2, random_state=0).fit(X, NOISE % n_classes)
    forest, rows = filbert.load(model, "cpu"), ROWS.astype(dtype)
    rule = RoundingBound(forest.model).class_rule(forest.model.answers.decision, rows.dtype)
    assert len(rule.classes(forest.predict_margin(rows).reshape(len(rows), -1), rows, None).near_ties) > 10
    monkeypatch.delattr("filbert.execution.executions.interpret")
    for batches in ([rows], np.split(rows, 1000)):
        assert_array_equal(np.concatenate(list(map(forest.predict, batches))), model.predict(rows))


@pytest.mark.parametrize("seed", range(42))
def test_the_runtime_decides_as_if_every_row_were_added_again(seed, monkeypatch):
    """Leaves of a few tenths make sums that are equal but for the order and precision of their additions."""
    rng, link = np.random.default_rng(seed), list(Link)[seed % len(Link)]
    n_targets, n_classes = (1, 3) if link is Link.SOFTMAX else rng.integers(1, (3, 4))
    n_outputs, scale = n_targets * n_classes, rng.choice([1, 1, -1, 0.7])
    shape = {"n_outputs": n_outputs, "leaf_width": rng.choice([1, n_classes]), "averaged": seed % 3 == 0}
    trees = random_ensemble(seed, n_trees=rng.integers(6, 90), link=link, link_scale=scale, n_categorical=1, **shape)
    tenths = dataclasses.replace(trees.leaves, value=rng.integers(-1, 2, trees.leaves.value.shape) / 10)
    response = dataclasses.replace(trees.response, base=np.zeros(n_outputs), sums_in_float32=rng.random() < 0.5)
    trees = dataclasses.replace(trees, leaves=tenths, response=response)
    task, decision = Task.BINARY if n_classes == 1 else Task.MULTICLASS, Decision(seed % 4 == 0, 0.5, seed % 5 == 0)
    model = Model.around(trees, task=task, classes=(np.arange(max(2, n_classes)),) * n_targets, decision=decision)

    monkeypatch.setattr(costs, "WORK_PER_THREAD", 1)
    forest, reference = filbert.Forest(model, "cpu", 1 + seed % 2), filbert.Forest(model, "numpy")
    rows = probing_rows(trees, 1100, rng.choice([np.float32, np.float64]), seed)
    for threshold, base in itertools.product((None, 0.1), (None, rng.integers(-1, 2, (len(rows), n_outputs)) / 10)):
        decision = model.answers.decision_for(threshold)
        expected = model.answers.class_indexes(library_scores(reference, rows, base, decision), decision)
        for part in (slice(None), slice(3), slice(5, 45)):
            own_base = None if base is None else base[part]
            got = forest.predict_class_index(rows[part], threshold=threshold, base_margin=own_base)
            assert_array_equal(got, expected[part])
