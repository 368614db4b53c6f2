"""Whatever the native host's C reads, Python reads to the same rows, answers and counts.

FILBERT_FUZZ_BATCHES makes the run longer.
"""

import os
import re

import lightgbm
import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, TargetEncoder

import filbert
from filbert.execution.runner import Runner
from qa.support.loans import loans, trained_catboost, trained_pipeline
from tests.backend.fake_triton import Served
from tests.backend.record_fuzz import Fuzzer

N_BATCHES = int(os.environ.get("FILBERT_FUZZ_BATCHES", 30))
TABLE, LABELS = loans(300)
BARE = TABLE.drop(columns="note")
CATEGORIES = BARE.drop(columns="branch").astype(dict.fromkeys(["state", "job", "term"], "category"))
RETYPED = {"income": "FP32", "loan amount": "INT32", "loan_amount": "INT32", "term": "INT64"}


def boosted():
    return lightgbm.LGBMClassifier(n_estimators=5, min_data_per_group=5, n_jobs=1, verbose=-1).fit(CATEGORIES, LABELS)


def encoded():
    """Its categories are fractions, truths, and text with gaps."""
    table = BARE.assign(term=TABLE.term / 24, job=TABLE.job.mask(TABLE.job == "nurse", None).astype(object))
    ordinal = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    steps = make_column_transformer(
        (ordinal, ["term", "owner", "branch"]), (TargetEncoder(), ["job"]), ("passthrough", ["income"])
    )
    return make_pipeline(steps, RandomForestClassifier(3, max_depth=5, random_state=0)).fit(table, LABELS), table


def folds():
    """Each has seen a job that the other has not."""
    table = TABLE.assign(job=["poet", *TABLE.job[1:-1], "pilot"])
    return CalibratedClassifierCV(trained_pipeline(), cv=2).fit(table, LABELS), table


MODELS = {
    "pipeline": lambda: (trained_pipeline(), TABLE),
    "encoders": encoded,
    "folds": folds,
    "catboost": lambda: (trained_catboost(), BARE),
    "lightgbm": lambda: (boosted(), CATEGORIES),
    "booster": lambda: (boosted().booster_, CATEGORIES.rename(columns={"loan amount": "loan_amount"})),
    "xgboost": lambda: (
        xgboost.XGBClassifier(n_estimators=5, n_jobs=1, enable_categorical=True).fit(CATEGORIES, LABELS),
        CATEGORIES,
    ),
    "histograms": lambda: (HistGradientBoostingClassifier(max_iter=5).fit(CATEGORIES, LABELS), CATEGORIES),
}
CASES = [(name, {"ignored_columns": ["trace"] if at % 2 else "*"}, {}) for at, name in enumerate(MODELS)]
CASES += [
    ("pipeline", {"ignored_columns": ["trace"], "required_columns": ["income", "job"]}, RETYPED),
    ("pipeline", {"sample": TABLE}, {"term": "STRING", "income": "BOOL"}),
    ("catboost", {"ignored_columns": "*", "sample": BARE}, {"term": "INT32"}),
    ("booster", {"ignored_columns": "*", "missing_value": -0.1}, RETYPED),
]


def assert_same_response(ours, theirs):
    assert (ours.error, ours.outputs.keys()) == (theirs.error, theirs.outputs.keys())
    for name, values in ours.outputs.items():
        if values.dtype == object:
            assert_array_equal(values, theirs.outputs[name])
        else:
            assert_allclose(values, theirs.outputs[name], rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("seed", range(len(CASES)), ids=[f"{case[0]}{at}" for at, case in enumerate(CASES)])
def test_c_and_python_agree(tmp_path, monkeypatch, seed):
    name, options, types = CASES[seed]
    model, table = MODELS[name]()
    options = options | ({"sample": CATEGORIES} if name in ("lightgbm", "booster") else {})
    config = filbert.add(model, tmp_path, name="m", records=True, reasons=2, **options).with_name("config.pbtxt")
    for column, data_type in types.items():
        config.write_text(re.sub(rf'("{column}"\s+data_type: TYPE_)\w+', rf"\g<1>{data_type}", config.read_text()))

    def note_rows(runner, question, sources, inputs, is_narrow, original=Runner._run):
        read.append((sources, inputs))
        return original(runner, question, sources, inputs, is_narrow)

    # Python's own shortcut for dicts shares the tables that are on trial.
    monkeypatch.setattr(Runner, "_offer_shortcut", lambda *_: None)
    native, python, read, planned = Served(config.parent), Served(config.parent), [], []
    monkeypatch.setattr(Runner, "_run", note_rows)
    python.state.most_rows = 0
    if seed % 2:
        native.state.questions[0].most_rows = 3  # Python then runs the Program on the rows that C has joined.
    native.watch_plans(lambda _, matrices, n_rows: planned.append(matrices))

    fuzzer, n_read = Fuzzer(seed, native.config, table), 0
    for _ in range(N_BATCHES):
        requests, responses = [fuzzer.request() for _ in range(5)], []
        for request in requests:
            planned.clear()
            (ours,) = native.execute(request)
            read.clear()
            responses += python.execute(request)
            try:
                assert_same_response(ours, responses[-1])
                if planned and not ours.error:
                    n_read += 1
                    for source, rows, matrix in zip(*read[0], planned[0], strict=True):
                        needed = list(source.features.needed_inputs)
                        assert_array_equal(np.frombuffer(matrix).reshape(rows.shape)[:, needed], rows[:, needed])
            except AssertionError as error:
                raise AssertionError(f"for {request.inputs} with {request.parameters}") from error
        for ours, theirs in zip(native.execute(*requests), responses, strict=True):
            assert_same_response(ours, theirs)

    assert 0.15 < n_read / (5 * N_BATCHES) < 0.85
    # The native host was sent everything twice, which only the baseline's gauges do not show.
    doubled = {key: n if "baseline" in key[0] else 2 * n for key, n in python.final_metrics().items()}
    assert native.final_metrics() == pytest.approx(doubled)
