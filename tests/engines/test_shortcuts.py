"""A few rows of a matrix, which a built-in function answers with no Python in between."""

import gc
import pickle
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import filbert
from filbert.engines.cpu import costs
from filbert.engines.numpy import NumpyEngine
from filbert.engines.protocol import VALUE
from filbert.model import Model, Task
from qa.support.random_forests import ensemble_of_kind, probing_rows, random_ensemble
from tests.engines.kernels import assert_close

each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def shortcut_for(ensemble, row):
    forest = filbert.Forest(Model.around(ensemble), "cpu", 1)
    forest.predict_value(row)
    (shortcuts,) = forest._runner._shortcuts.values()
    return lambda rows: shortcuts.answer(rows, None)


@each_dtype
@pytest.mark.parametrize("kind", ["binary", "multiclass", "linear"])
def test_a_lone_row_gets_the_same_answer_however_it_lies(kind, dtype):
    trees = ensemble_of_kind(kind)
    task, n_classes = (Task.BINARY, 2) if trees.n_outputs == 1 else (Task.MULTICLASS, trees.n_outputs)
    forest = filbert.Forest(Model.around(trees, task=task, classes=(np.arange(n_classes) * 3,)), "cpu")
    rows = probing_rows(trees, 20, dtype)
    for method in (forest.predict, forest.predict_proba, forest.predict_margin):
        answers = [method(row[None]) for row in rows]
        for row, answer in zip(rows, answers, strict=True):
            unaligned = np.frombuffer(b"\0" + row.tobytes(), dtype, offset=1)
            for other in (np.repeat(row, 2)[::2], unaligned):
                assert_array_equal(method(other[None]), answer, strict=True)
            np.testing.assert_allclose(method(row.astype(row.dtype.newbyteorder())[None]), answer, 1e-5, 1e-6)
        with pytest.raises(filbert.InputError):
            method(rows[:1, :-1])


@each_dtype
def test_it_takes_nothing_but_rows_of_its_dtype(dtype):
    ensemble = random_ensemble(0)
    call = shortcut_for(ensemble, row := probing_rows(ensemble, 1, dtype))
    for same in (row, pickle.loads(pickle.dumps(row)), np.asfortranarray(row)):
        assert_close(call(same), NumpyEngine(ensemble).scores(row, VALUE, None))
    others = [None, 1.0, b"", row.tolist(), row[0], row[0, 0], row[:, 1:], row.T, row[:, ::-1], row[..., None]]
    others += [np.ma.array(row), np.repeat(row, 10**6, 0), np.array(1, dtype)]
    kinds = ["f2", "f4", "f8", ">f4", ">f8", "i4", "i8", "c8", "O", "M8[s]", "U1", [("x", dtype)]]
    others += [np.zeros(row.shape, kind) for kind in kinds if np.dtype(kind) != dtype]
    assert [other for other in others if call(other) is not None] == []


@each_dtype
@pytest.mark.parametrize(("kind", "adds"), [("binary", False), ("binary", True), ("multiclass", False)])
def test_base_margins_in_any_form_are_answered_as_the_first_were(kind, adds, dtype, monkeypatch):
    model = Model.around(trees := ensemble_of_kind(kind))
    model = replace(model, answers=replace(model.answers, adds_base_margin=adds))
    forest, reference = (filbert.Forest(model, engine) for engine in ("cpu", "numpy"))
    rows, base = probing_rows(trees, 3, dtype), np.random.default_rng(0).standard_normal((3, trees.n_outputs))
    plain = [base, base.astype(np.float32), base.squeeze()]
    for given in [*plain, None, base[::-1], base.astype(">f8"), base.astype(int), base.tolist()] * 2:
        assert_close(forest.predict(rows, base_margin=given), reference.predict(rows, base_margin=given))
    for misfit in (base[:2], np.hstack([base, base]), np.zeros(2), base[..., None], np.ma.masked_less(base, 9)):
        with pytest.raises(filbert.InputError, match="base_margin"):
            forest.predict(rows, base_margin=misfit)
    monkeypatch.setattr(forest._runner, "answer", long_way := Mock())
    for given in plain:
        forest.predict(rows, base_margin=given)
    assert long_way.call_count == len(plain) * adds


def test_dtypes_may_alternate_and_each_answer_is_new():
    ensemble = random_ensemble(0)
    forest, reference = (filbert.Forest(Model.around(ensemble), engine) for engine in ("cpu", "numpy"))
    rows = [probing_rows(ensemble, 1, dtype, seed) for seed in range(5) for dtype in ("f4", "f8", "f8")]
    for row, answer in zip(rows, list(map(forest.predict, rows)), strict=True):
        assert_close(answer, reference.predict(row))


def test_it_outlives_its_engine_and_keeps_no_reference():
    ensemble = random_ensemble(0)
    call = shortcut_for(ensemble, row := probing_rows(ensemble, 1))
    gc.collect()
    junk = [np.ones(size) for size in range(1, 2000)]
    assert_close(call(row), NumpyEngine(ensemble).scores(row, VALUE, None))
    watched = (None, row, row.dtype, np.empty)
    before = np.array(list(map(sys.getrefcount, watched)))
    tracemalloc.start()
    for _ in range(10_000):
        call(row), call(junk)
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert grown < 100_000
    assert abs(list(map(sys.getrefcount, watched)) - before).max() < 1000


@pytest.mark.parametrize("work_under_the_gil", [0, 10**9])
@pytest.mark.parametrize("n_features", [6, 400])
def test_threads_never_share_its_scratch(n_features, work_under_the_gil, monkeypatch):
    monkeypatch.setattr(costs, "WORK_UNDER_THE_GIL", work_under_the_gil)
    trees = random_ensemble(0, n_trees=600, n_outputs=3, n_features=n_features)
    forest = filbert.Forest(Model.around(trees, task=Task.MULTICLASS, classes=(np.arange(3),)), "cpu")
    rows = probing_rows(trees, 300)[:, None]

    def answer_all(method):
        return np.concatenate([method(row) for row in rows])

    methods = [forest.predict, forest.predict_margin] * 8
    alone = list(map(answer_all, methods[:2])) * 8
    with ThreadPoolExecutor(8) as pool:
        for got, want in zip(pool.map(answer_all, methods), alone, strict=True):
            assert_array_equal(got, want, strict=True)
