from dataclasses import replace

import numpy as np
import pytest

import filbert
from filbert.engines.numpy import NumpyEngine
from filbert.model import limits
from filbert.model.assembly import NodeTable, assemble
from filbert.model.ensemble import CategorySets, Reading, Response, float32_thresholds, thresholds_above

RESPONSE = Response(np.zeros(1), np.ones(1))
# The root's left child is entry 3; entry 2 is an orphan, as pruning leaves them.
TABLE = NodeTable(
    tree_size=np.array([6]),
    tree_output=np.array([0]),
    left=np.array([3, -1, 99, 5, -1, -1]),
    right=np.array([1, -1, 99, 4, -1, -1]),
    feature=np.array([0, 0, 99, 1, 0, 0]),
    threshold=np.array([1.0, 0, 0, 0, 0, 0]),
    missing_right=np.array([False, False, False, True, False, False]),
    value=np.arange(6.0)[:, None] * 10,
    category_set=np.array([-1, -1, -1, 0, -1, -1]),
    category_sets=CategorySets(np.array([0, 2]), np.array([3, 0])),
)


@pytest.mark.parametrize(
    ("row", "leaf"),
    [([1, 9], 1), ([0.99, 0], 4), ([0, 3.9], 4), ([0, 4], 5), ([0, -0.5], 5), ([np.nan, 1], 5), ([0, np.nan], 4)],
)
def test_the_split_rule(row, leaf):
    engine = NumpyEngine(assemble(TABLE, 2, Reading(), RESPONSE))
    assert engine.leaves(np.array([row], float)).tolist() == [[leaf]]
    assert engine.per_tree(np.array([row], float)).tolist() == [[[10 * leaf]]]


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"left": np.array([3, -1, -1, 6, -1, -1])}, "child, 6, is not in it"),
        ({"left": np.array([3, -1, -1, 0, -1, -1])}, "child, 0, is not in it"),
        ({"left": np.array([3, -1, -1, 3, -1, -1])}, "cycle"),
        ({"left": np.array([3, -1, -1, 1, -1, -1])}, "two parents"),
        ({"feature": np.array([2, 0, 0, 1, 0, 0])}, "feature 2 lies outside 0 to 1"),
        ({"tree_output": np.array([1])}, "output 1 lies outside"),
        ({"tree_size": np.array([5])}, "do not add up"),
        ({"threshold": np.zeros(5)}, "'threshold' has 5 entries for 6 nodes"),
        ({"category_sets": CategorySets(np.array([0, 1]), np.array([-1]))}, "category -1"),
    ],
)
def test_unsound_tables_are_refused(change, fault):
    with pytest.raises(filbert.ModelError, match=fault):
        assemble(replace(TABLE, **change), 2, Reading(), RESPONSE)


def test_depth_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_DEPTH", 1)
    with pytest.raises(filbert.ModelError, match="deeper than the limit of 1"):
        assemble(TABLE, 2, Reading(), RESPONSE)


def test_derived_thresholds_send_every_float32_the_same_way():
    doubles = np.append(np.random.default_rng(0).standard_normal(500), [0, 1e-50, -1e-50, 1e300, -1e300, np.inf])
    with np.errstate(over="ignore"):
        nearest = doubles.astype(np.float32)
        beside = [np.nextafter(nearest, np.float32(side)) for side in (-np.inf, np.inf)]
    for cells in (nearest, *beside):
        np.testing.assert_array_equal(cells >= float32_thresholds(thresholds_above(doubles)), cells > doubles)
