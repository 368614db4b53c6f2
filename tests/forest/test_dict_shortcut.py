"""The runtime reads dicts as Python does, and leaves to Python each one that it refuses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import filbert
from filbert.execution import runner
from filbert.inputs import blocks
from qa.support.loans import loans, records_of, trained_catboost, trained_pipeline

ODD_CELLS = [None, np.nan, np.inf, 0, -0.0, 1, 1.0, True, False, 36, 36.0, 2.5, -1, 2**53 + 1, 2**63, 10**400, 1e300]
ODD_CELLS += [
    "",
    "?",
    "unseen",
    "1",
    "nan",
    "é",
    "\ud800",
    b"bytes",
    np.float64(3),
    np.float32(3),
    np.int64(36),
    [],
    {},
]


def odd_records(record):
    yield from (record | {name: cell} for name in record for cell in ODD_CELLS)
    for name in record:
        rest = {key: cell for key, cell in record.items() if key != name}
        yield from (rest, rest | {name + "s": record[name]}, {name: record[name]})
    yield from ({}, record | {"other": 1}, record | {3: 1})


@pytest.mark.parametrize(
    "options", [{}, {"unseen": "error"}, {"unseen": "missing"}, {"required_columns": ["job"]}], ids=str
)
@pytest.mark.parametrize("train", [trained_pipeline, trained_catboost])
def test_odd_cells_and_keys(train, options, tmp_path):
    version = filbert.add(train(), tmp_path, name="loans", **options)
    forest, reference = (filbert.load(version, engine) for engine in ("cpu", "numpy"))
    record = records_of(loans(40)[0].dropna())[0]
    forest.predict_proba([record])
    (shortcuts,) = forest._runner._shortcuts.values()
    n_answered = 0
    for odd in odd_records(record):
        if (answer := shortcuts.answer([odd], None)) is not None:
            assert_allclose(answer, reference.predict_proba([odd]), atol=1e-6, err_msg=repr(odd))
            n_answered += 1
    assert n_answered > 5 * len(record)


@pytest.mark.parametrize("train", [trained_pipeline, trained_catboost])
def test_later_calls_give_what_the_first_gave(train):
    records, forest = records_of(loans(30, seed=3)[0]), filbert.load(train(), "cpu")
    for method in forest.predict_proba, forest.predict, lambda rows: forest.reasons(rows).values:
        first = method(records)
        assert_array_equal(method(records), first, strict=True)
        assert_allclose(forest.predict_proba(records[:1]), forest.predict_proba(records)[:1], atol=1e-6)
    assert len(forest._runner._shortcuts) == 3


def test_python_reads_only_the_block_that_the_runtime_declines(monkeypatch):
    records, forest = records_of(loans(30, seed=3)[0]), filbert.load(trained_pipeline(), "cpu")
    expected, read_by_python = forest.predict_proba(records), []

    def record_blocks(dicts, model, original=runner.record_blocks):
        read_by_python.append(len(dicts))
        return original(dicts, model)

    monkeypatch.setattr(blocks, "BLOCK_ROWS", 8)
    monkeypatch.setattr(runner, "record_blocks", record_blocks)
    records[20] |= {"job": np.str_(records[20]["job"])}
    assert_allclose(forest.predict_proba(records), expected, atol=1e-6)
    assert set(read_by_python) == {8}
    records[21] |= {"job": []}
    with pytest.raises(filbert.InputError, match=r"^row 21: column 'job' holds the list"):
        forest.predict_proba(records)
