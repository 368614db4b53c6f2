"""A batch in Arrow's C data interface gets the answers of its rows. `test_library.py` has these under sanitizers."""

from dataclasses import replace
from decimal import Decimal

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import filbert
from filbert.model import Model
from filbert.model.ensemble import LinearTerms
from qa.support import loans
from tests.export.calling import RefusedError, exported

TABLE = loans.loans(1300, seed=2, jobs=("nurse", "astronaut", "chef de cuisine"))[0]
BATCH = pa.RecordBatch.from_pandas(TABLE, preserve_index=False)


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    return exported(filbert.load(loans.trained_pipeline()), tmp_path_factory.mktemp("pipeline"))


def straight_line():
    """Its value is its cell's, or 7 for a missing one."""
    model = filbert.load(lightgbm.train({"verbose": -1}, lightgbm.Dataset(np.ones((9, 1)), np.zeros(9)), 1)).model
    line = LinearTerms(np.zeros(1), np.arange(2), np.zeros(1, np.int32), np.ones(1))
    leaves = replace(model.ensemble.leaves, value=np.full((1, 1), 7.0), linear=line)
    return filbert.Forest(Model.around(replace(model.ensemble, leaves=leaves)))


def with_column(name, cells, batch=BATCH):
    return batch.set_column(batch.schema.get_field_index(name), name, cells)


@pytest.mark.parametrize("train", [loans.trained_pipeline, loans.trained_catboost])
def test_scores_labels_and_reasons(train, tmp_path):
    forest = filbert.load(train())
    model = exported(forest, tmp_path)
    rows = TABLE[list(model.names)]
    batch = BATCH.select(BATCH.column_names[::-1]).append_column("tags", pa.array([[1]] * len(BATCH)))
    for part in slice(None), slice(5, 6), slice(3, 700), slice(0):
        assert_allclose(model.values(batch[part])[:, 0], train().predict_proba(rows)[part, 1], atol=1e-6)
        assert_array_equal(model.classes(batch[part])[:, 0], train().predict_proba(rows)[part, 1] > 0.5)
    (names, values), expected = model.reasons(batch, 3), forest.reasons(rows, 3)
    assert_array_equal(names, expected.names)
    assert_allclose(values, expected.values, atol=1e-6)


TEXT_TYPES = [pa.string(), pa.large_string(), pa.string_view()]
INDEX_TYPES = [pa.int8(), pa.uint8(), pa.int16(), pa.uint32(), pa.int64()]


LAYOUTS = [*TEXT_TYPES, *map(pa.dictionary, INDEX_TYPES, TEXT_TYPES * 2)]


def with_jobs_as(kind):
    jobs = [None if row % 7 == 0 else "" if row % 11 == 0 else job for row, job in enumerate(TABLE.job)]
    if pa.types.is_dictionary(kind):
        coded = pa.array(jobs).dictionary_encode(null_encoding="encode" if kind.index_type == pa.int8() else "mask")
        words = pa.array(["unused", *coded.dictionary.to_pylist()], kind.value_type)[1:]
        cells = pa.DictionaryArray.from_arrays(coded.indices.cast(kind.index_type), words)
    else:
        cells = pa.array(jobs, kind)
    return with_column("job", cells)[3:90]


@pytest.mark.parametrize("batch", list(map(with_jobs_as, LAYOUTS)), ids=list(map(str, LAYOUTS)))
def test_every_layout_of_text(batch, pipeline):
    assert_allclose(pipeline.values(batch), list(map(pipeline.values, batch.to_pylist())), rtol=1e-12)


INTEGERS = [np.iinfo(f"{sign}{size}") for sign in "iu" for size in (1, 2, 4, 8)]
DECIMALS = ["0.1", "-12345.678", "0", "-0.001", "999999.999"]
NUMBERS = [
    *(pa.array([each.min, each.max, 1, None], pa.from_numpy_dtype(each.dtype)) for each in INTEGERS),
    *(pa.array(np.array([0.1, -0.0, 6e-8, 65504, -3.5], dtype)) for dtype in ("f2", "f4", "f8")),
    *(pa.array([*map(Decimal, DECIMALS), None], pa.decimal128(9, 3)), pa.array([Decimal(-1200)], pa.decimal128(5, -2))),
    pa.array(map(Decimal, [*DECIMALS, "-123456789012.345678901234567891", "9007199254.740993"]), pa.decimal128(38, 18)),
    pa.array(map(Decimal, [*DECIMALS, "-1" + "3" * 27]), pa.decimal256(76, 30)),
    *(pa.array([True, None, False] * 5), pa.nulls(3), pa.array([2.5, None, 2.5, 4]).dictionary_encode()),
]


def test_every_type_of_number_is_read_as_the_nearest_double(tmp_path):
    model = exported(straight_line(), tmp_path)
    for cells in NUMBERS:
        expected = [7 if cell is None else float(cell) for cell in cells.to_pylist()]
        for start in 0, 1:
            assert_array_equal(
                model.values(pa.record_batch([cells], ["any"])[start:])[:, 0], expected[start:], cells.type
            )
    rows = pa.StructArray.from_arrays([pa.array([1.0, 2, 3, 4])[1:]], ["any"], mask=pa.array([False, True, False]))
    assert_array_equal(model.values(rows[1:])[:, 0], [7, 4])


def test_a_value_for_missing_is_found_in_a_float32_column(tmp_path):
    rows = TABLE[["income"]]
    forest = filbert.load(lightgbm.LGBMRegressor(verbose=-1).fit(rows, ~(rows.income < 5e4)), missing_value=-999.1)
    batch = pa.record_batch({"income": np.array([-999.1, -999], "f4")})
    assert_allclose(exported(forest, tmp_path).values(batch)[:, 0], [1, 0], atol=1e-3)


def test_names_are_matched_as_in_python(tmp_path):
    rows = TABLE[["loan amount", "income"]]
    for named in True, False:
        source = lightgbm.LGBMRegressor(n_estimators=3, verbose=-1).fit(
            rows if named else rows.values, rows.sum(axis=1)
        )
        model, expected = exported(filbert.load(source), tmp_path), source.booster_.predict(rows.values)
        batch = BATCH.select(["income", "loan amount"])
        for given in [batch] if named else [batch.rename_columns(["Column_1", "Column_0"]), batch.select([1, 0])]:
            assert_allclose(model.values(given)[:, 0], expected)
    with pytest.raises(RefusedError, match="the batch has 8 columns; expected 2"):
        model.values(BATCH)


def test_text_spells_the_numbers_among_mixed_categories(tmp_path):
    rows = pd.DataFrame({"grade": pd.Categorical(["A", 1, 2.5, "B"] * 30)})
    forest = filbert.load(lightgbm.LGBMRegressor(min_data_per_group=1, verbose=-1).fit(rows, [0, 1, 2, 3] * 30))
    batch = pa.record_batch({"grade": ["A", "1", "1.0", "2.5", "B"]})
    assert_allclose(exported(forest, tmp_path).values(batch)[:, 0], [0, 1, 1, 2, 3], atol=1e-3)


BAD_BATCHES = [
    (BATCH.drop_columns("job"), "the batch lacks the column 'job'"),
    (BATCH.append_column("job", BATCH["job"]), "more than one column for 'job'"),
    (BATCH["job"], "expected a record batch"),
    (with_column("income", BATCH["job"]), "row 0: column 'income' holds '.*'; expected a number"),
    (with_column("income", BATCH["term"].cast("timestamp[s]")), "column 'income' has the Arrow format 'tss:'"),
    (with_column("job", pa.array([[1]] * len(BATCH))), r"column 'job' has the Arrow format '\+l'"),
    (
        with_column("state", pa.array(TABLE.state.mask(TABLE.index == 777, "TX"))),
        "row 777: column 'state' holds 'TX'",
    ),
    (
        with_column("income", pa.array(TABLE.income.mask(TABLE.index == 999, np.inf))),
        "row 999: column 'income' gives",
    ),
    (
        with_column(
            "job",
            pa.DictionaryArray.from_buffers(
                pa.dictionary(pa.int64(), pa.string()), len(BATCH), BATCH["term"].buffers(), pa.array(["nurse"])
            ),
        ),
        "row 0: column 'job' points outside its dictionary",
    ),
]


@pytest.mark.parametrize(("batch", "message"), BAD_BATCHES, ids=[message for _, message in BAD_BATCHES])
def test_a_bad_batch_is_refused_and_spoils_no_other(batch, message, pipeline):
    before = pipeline.values(BATCH)
    with pytest.raises(RefusedError, match=message):
        pipeline.values(batch)
    assert_array_equal(pipeline.values(BATCH), before)
