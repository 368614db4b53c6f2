"""What Programs keep and take stays bounded, however the questions and the rows vary."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import BaggingRegressor, GradientBoostingClassifier, GradientBoostingRegressor, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import filbert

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
def test_a_threshold_is_packed_only_once_it_comes_again(is_wrapped):
    source = (voters(boosted(), boosted()) if is_wrapped else boosted()).fit(ROWS, TARGET > 0)
    forest, second = filbert.load(source, "cpu"), source.predict_proba(ROWS)[:, 1]
    for threshold in np.linspace(0.3, 0.7, 70):
        assert_array_equal(forest.predict_class_index(ROWS, threshold=threshold)[:, 0], second > threshold)
        assert not forest._runner._shortcuts
    for _ in range(2):
        assert_array_equal(forest.predict_class_index(ROWS[:9], threshold=threshold)[:, 0], second[:9] > threshold)
        assert forest._runner._shortcuts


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
    assert len(np.unique(gaps, axis=0)) > 100 and len(forest._runner._executions) <= 4
    for row in range(0, len(frame), 5):
        own = pd.DataFrame([records[row]]).astype(dict(zip(frame, np.where(gaps[row], "f8", "i2"), strict=True)))
        assert_allclose(got[[row]], source.predict_proba(own), atol=1e-9)
        assert_allclose(got[[row]], forest.predict_proba([records[row]]), atol=1e-12)


def test_threads_get_their_own_answers_while_programs_are_dropped():
    source = voters(boosted(), make_pipeline(StandardScaler(), boosted())).fit(ROWS, TARGET > 0)
    forest, second = filbert.load(source, "cpu"), source.predict_proba(ROWS)[:, 1]

    def ask(seed):
        rng = np.random.default_rng(seed)
        for threshold, count in zip(rng.random(40), rng.integers(1, len(ROWS), 40), strict=True):
            for _ in range(3):
                chosen = forest.predict_class_index(ROWS[-count:], threshold=threshold)
                assert_array_equal(chosen[:, 0], second[-count:] > threshold)
                assert_allclose(forest.predict_proba(ROWS[-count:])[:, 1], second[-count:], atol=1e-9)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ask, range(4)))
