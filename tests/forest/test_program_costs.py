"""What Programs keep and take stays bounded, however the questions and the rows vary."""

import itertools
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingRegressor, GradientBoostingClassifier, GradientBoostingRegressor, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBRegressor

import filbert
from filbert.model.derivation import FOREIGN_FLOAT32
from filbert.model.steps.dtypes import FLOAT64, OBJECT, RULES, Promotion, resolve
from filbert.process.first_use import Cache

ROWS = np.random.default_rng(0).normal(size=(200, 12))
TARGET = ROWS[:, 0] + ROWS[:, 1] * ROWS[:, 2]


def voters(*parts):
    return VotingClassifier([(str(place), part) for place, part in enumerate(parts)], voting="soft")


def boosted():
    return GradientBoostingClassifier(n_estimators=5, random_state=0)


@pytest.mark.parametrize("method", ["shap_values", "shap_interaction_values"])
def test_a_bags_explanations_take_no_memory_for_each_member(method):
    bag = BaggingRegressor(GradientBoostingRegressor(n_estimators=2, max_depth=2), 40, random_state=0)
    forest = filbert.load(bag.fit(ROWS, TARGET), "numpy")
    assert len(forest.model.members) == 40
    getattr(forest, method)(ROWS[:1])
    tracemalloc.start()
    try:
        values = getattr(forest, method)(ROWS)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 25 * values.nbytes
    assert_allclose(values.reshape(len(ROWS), -1).sum(axis=1), bag.predict(ROWS), atol=1e-9)


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_one_program_answers_for_every_threshold(is_wrapped):
    frame = pd.DataFrame(ROWS, columns=list("abcdefghijkl"))
    source = (voters(boosted(), boosted()) if is_wrapped else boosted()).fit(frame, TARGET > 0)
    forest, second = filbert.load(source, "cpu", sample=frame), source.predict_proba(frame)[:, 1]
    records = frame[:30].to_dict("records")
    for threshold, rows in itertools.product([*second[:30], -np.inf, 0, 1, 2], (ROWS, ROWS[:9], records)):
        chosen = forest.predict_class_index(rows, threshold=threshold)
        assert_array_equal(chosen[:, 0], second[: len(rows)] > threshold)
    assert len(forest._runner._executions) <= 2 and len(forest._runner._shortcuts) == 1


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("engine", ["cpu", "numpy"])
def test_gaps_in_integer_columns_need_no_program_for_each_pattern(engine, is_wrapped):
    frame = pd.DataFrame((ROWS * 30).astype(np.int16), columns=list("abcdefghijkl"))
    source = make_pipeline(SimpleImputer(), StandardScaler(), boosted())
    source = voters(source, DecisionTreeClassifier(max_depth=3, random_state=0)) if is_wrapped else source
    forest = filbert.load(source.fit(frame, TARGET > 0), engine, sample=frame)
    gaps = np.random.default_rng(1).random(frame.shape) < 0.2
    records = frame.astype(object).mask(gaps, None).to_dict("records")
    got = forest.predict_proba(records)
    assert len(np.unique(gaps, axis=0)) > 100 and len(forest._runner._executions) == 1
    for row in range(0, len(frame), 5):
        own = pd.DataFrame([records[row]]).astype(dict(zip(frame, np.where(gaps[row], "f8", "i2"), strict=True)))
        assert_allclose(got[[row]], source.predict_proba(own), atol=1e-9)
        assert_allclose(got[[row]], forest.predict_proba([records[row]]), atol=1e-12)


@pytest.mark.parametrize("engine", ["cpu", "numpy"])
def test_a_misfit_widens_only_the_steps_that_read_it(engine):
    rng = np.random.default_rng(0)
    dtypes = {"a": "i1", "b": "f4", "c": "u1", "d": "f4", "e": "f2", "f": "f4", "g": "i2"}
    frame = pd.DataFrame(rng.random((400, 7)) * 100, columns=list(dtypes)).astype(dtypes)
    steps = make_column_transformer(
        (make_pipeline(SimpleImputer(), MinMaxScaler()), ["a", "b"]),
        (FunctionTransformer(np.log1p), ["c"]),
        (OrdinalEncoder(), ["g"]),
        (StandardScaler(), ["d", "e"]),
        (StandardScaler(), ["f"]),
    )
    source = make_pipeline(steps, XGBRegressor(n_estimators=40, n_jobs=1)).fit(frame, rng.random(400))
    forest, rows = filbert.load(source, engine, sample=frame), frame[:20].astype(float)
    misfits = {"a": [None, 300.0, 1.5], "c": [2.5, 1000.0], "e": [1e6]}
    for name, value in [(name, value) for name, values in misfits.items() for value in values]:
        given = rows.copy()
        given.loc[::2, name] = value
        expected = source.predict(rows.astype(dtypes))
        expected[::2] = source.predict(given[::2].astype(dtypes | {name: "f8"}))
        assert_allclose(forest.predict(given.to_dict("records")), expected, atol=1e-5)


def test_one_float64_input_makes_doubles_of_every_dtype_that_follows_from_it():
    """So a step has two ways to compute, however many ways a row has to misfit."""
    rng, kinds = random.Random(0), [*map(np.dtype, "?bBhiqefdO"), FOREIGN_FLOAT32]
    for _ in range(2000):
        inputs, promotions, follows = rng.choices(kinds, k=3), [Promotion("float32")], [True, False, False, False]
        for count in range(4, 9):
            promotions.append(Promotion(rng.choice(list(RULES)), tuple(rng.sample(range(count), rng.randint(1, 3)))))
            follows.append(any(follows[earlier] for earlier in promotions[-1].of))
        own, widened = resolve(promotions, inputs), resolve(promotions, [FLOAT64, *inputs[1:]])
        for is_changed, before, after in zip(follows, own, widened, strict=True):
            assert after in ((FLOAT64, OBJECT) if is_changed else (before,))


def test_threads_get_their_own_answers_while_programs_are_dropped(monkeypatch):
    monkeypatch.setattr(Cache, "MOST", 1)
    source = voters(boosted(), make_pipeline(StandardScaler(), boosted())).fit(ROWS, TARGET > 0)
    forest, second = filbert.load(source, "cpu"), source.predict_proba(ROWS)[:, 1]

    def ask(seed):
        rng = np.random.default_rng(seed)
        for threshold, count in zip(rng.random(20), rng.integers(1, len(ROWS), 20), strict=True):
            for _ in range(3):
                chosen = forest.predict_class_index(ROWS[-count:], threshold=threshold)
                assert_array_equal(chosen[:, 0], second[-count:] > threshold)
                assert_allclose(forest.predict_proba(ROWS[-count:])[:, 1], second[-count:], atol=1e-9)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ask, range(4)))
