"""Whatever the gathering kernels read must give the very answer that it gives when NumPy reads it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import filbert
from filbert.engines.cpu.gather import gatherer
from filbert.forest import Forest
from filbert.inputs import blocks, layouts, pandas_blocks
from filbert.model import Model
from qa.support.random_forests import probing_rows, random_ensemble

WIDTH, N_ROWS = 21, 1603
MODELS = {
    "doubles": {},
    "rounded": {"float32": True, "missing_value": 2.0},
    "missing": {"missing_value": 0.1},
    "linear": {"linear": True, "n_trees": 2, "n_leaves": (2, 4)},
    "one split": {"n_trees": 1, "n_leaves": (2, 2)},
}
DTYPES = ["f4", "f8", "i8", "i4", "u8", "u4", "i2", "u1", "?", "f2", ">f8", ">f4", ">i8", "g"]
# Each rounds otherwise if it goes to float32 by way of float64, or does not go.
LARGE = [2**24 + 1, 2**31 - 1, 2**53 + 2**29 + 1, 2**62 + 2**38 + 1]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for name in "FEWEST_CELLS", "CACHED_BYTES", "CELLS_PER_THREAD":
        monkeypatch.setattr(gatherer, name, 1)


@pytest.fixture(params=MODELS)
def pair(request):
    return pair_of(**MODELS[request.param])


def pair_of(threads=1, **options):
    ensemble = random_ensemble(0, **{"n_trees": 40, "n_features": WIDTH} | options)
    rng, threshold = np.random.default_rng(0), ensemble.nodes.threshold
    large = np.where(rng.random(len(threshold)) < 0.3, rng.choice(LARGE, len(threshold)), threshold)
    model = Model.around(replace(ensemble, nodes=replace(ensemble.nodes, threshold=large)))
    forest, plain = Forest(model, "cpu", threads), Forest(model, "cpu", threads)
    plain._runner.cpu.gatherer = None
    return forest, plain


def cells(dtype, shape=(N_ROWS, WIDTH), seed=0):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "f":
        return rng.choice([*rng.standard_normal(50), 0.1, 2, np.nan, np.inf], shape).astype(dtype)
    return rng.choice([-2, -1, 0, 1, 2, *LARGE], shape).astype(dtype)


def assert_same(pair, rows):
    with np.errstate(invalid="ignore"):
        for method in "predict_margin", "apply":
            assert_array_equal(*(getattr(forest, method)(rows) for forest in pair), strict=True)


def unaligned(matrix):
    copy = np.empty(matrix.nbytes + 1, np.uint8)[1:].view(matrix.dtype).reshape(matrix.shape[::-1]).T
    copy[:] = matrix
    return copy


@pytest.mark.parametrize("dtype", DTYPES)
def test_matrices(pair, dtype):
    matrix = cells(dtype)
    views = matrix[::-1, ::-1], matrix.repeat(2, 1)[::3, ::2], np.broadcast_to(matrix[0], matrix.shape)
    masked = np.ma.masked_equal(np.asfortranarray(matrix), 1)
    for rows in matrix, np.asfortranarray(matrix), unaligned(matrix), masked, *views, matrix[:1], matrix[:0]:
        assert_same(pair, rows)


@pytest.mark.parametrize("dtypes", [["f4"], ["f8"], ["i8"], DTYPES], ids=str)
def test_pandas(pair, dtypes, monkeypatch):
    columns = {place: cells(dtypes[place % len(dtypes)], N_ROWS, place) for place in range(WIDTH)}
    frame = pd.DataFrame(columns, copy=False)
    by_row = pd.DataFrame(cells(dtypes[0]), copy=False)
    for rows in frame, frame.copy(), frame[::-2], frame[:1], frame[:0], by_row, by_row.astype({3: object}):
        assert_same(pair, rows)
    expected = pair[1].apply(frame[:9])
    monkeypatch.setattr(pandas_blocks, "_FEW_ROWS", 0)
    assert_array_equal(pair[1].apply(frame[:9]), expected)


@pytest.mark.parametrize("holder", ["table", "batch", "polars"])
@pytest.mark.parametrize("dtypes", [["f4"], ["i8"], ["f4", "f8", "i8", "i4", "u8", "i2", "?"]], ids=str)
@pytest.mark.parametrize("gap", [0, 0.1])
def test_arrow_and_polars_as_column_by_column(pair, holder, dtypes, gap, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 1100)
    # Polars could take these labels for patterns.
    rng, names = np.random.default_rng(0), ["*", "^.*$", *map(str, range(2, WIDTH))]
    columns = [
        pa.array(cells(dtypes[place % len(dtypes)], N_ROWS, place), mask=rng.random(N_ROWS) < gap * (place % 2))
        for place in range(WIDTH)
    ]
    batch = pa.record_batch(columns, names)
    table = pa.Table.from_batches([batch[3:700], batch[:0], batch[700:]])
    rows = {"table": table, "batch": batch[5:], "polars": pl.from_arrow(table, rechunk=False)}[holder]
    assert_same(pair, rows)
    leaves = [pair[0].apply(part) for part in (rows, rows[:2])]
    monkeypatch.setattr(layouts, "_MANY_COLUMNS", WIDTH + 1)
    for part, found in zip((rows, rows[:2]), leaves, strict=True):
        assert_array_equal(found, pair[1].apply(part))


@pytest.mark.parametrize("dtype", ["f8", "i1", "i8"])
@pytest.mark.parametrize("odd", [1.5, None, 3, True, 2**53 + 2**29 + 1, 2**63, 2**70, Decimal(1), np.float32(0.1)])
def test_lists(dtype, odd):
    rows = cells(dtype, (40, WIDTH)).tolist()
    rows[-1] = (odd,) * WIDTH
    for pair in pair_of(), pair_of(float32=True):
        for held in rows, tuple(rows), list(np.array(rows[:-1], np.float32)), []:
            assert_same(pair, held)


@pytest.mark.parametrize("last", [[1.0], [1.0] * (WIDTH + 1), ["a"] * WIDTH, [1j] * WIDTH, [[1.0]] * WIDTH, 1.0, None])
def test_lists_that_are_refused(last):
    rows, errors = [*cells("f8", (3, WIDTH)).tolist(), last], set()
    for forest in pair_of():
        with pytest.raises(filbert.InputError) as caught:
            forest.predict(rows)
        errors.add(str(caught.value))
    assert len(errors) == 1


def test_lists_of_numbers_are_not_declined():
    reader = pair_of()[0]._runner.cpu.gatherer
    assert_array_equal(reader.listed([(0.5, None, -3) * 7] * 2), [[0.5, np.nan, -3] * 7] * 2)


def test_threads_callers_base_margins_and_explanations():
    forest, plain = pair_of(threads=2)
    rows = np.asfortranarray(probing_rows(forest._runner.model.ensemble, 3100))
    base = np.random.default_rng(0).standard_normal(len(rows))
    assert len(list(forest._runner._read(rows)[0].blocks)) == 3
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(lambda _: forest.predict_margin(rows, base_margin=base), range(6)):
            assert_array_equal(found, plain.predict_margin(rows, base_margin=base))
    assert_array_equal(forest.shap_values(rows), plain.shap_values(rows))
