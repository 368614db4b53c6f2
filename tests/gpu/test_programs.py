"""Whole Programs on the card: launched by the native runtime, with no row visiting the host, and checked first."""

import ctypes
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor, StackingClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, KBinsDiscretizer, OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

import filbert
from filbert import Forest, InputError
from filbert.engines.gpu import card_plans, native_check
from filbert.engines.gpu.card_programs import CardProgram
from filbert.engines.gpu.card_table import CardTable
from filbert.engines.gpu.cuda import open_card
from filbert.engines.interpreter import interpret
from filbert.ir import operations as ops
from filbert.ir.program import INPUT, Program
from filbert.ir.values import Value
from filbert.model import Model
from filbert.model.categories import counting_unseen
from qa.support.random_forests import probing_rows, random_ensemble

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names", "ignore::FutureWarning")

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.normal(size=(300, 3)), RNG.choice([2, 7, 11], 300)]).astype(np.float32)
SIGNAL = X[:, 0] + X[:, 1] * X[:, 2] + (X[:, 3] == 7) + RNG.normal(size=300) / 2
TWO, THREE = SIGNAL > 0, np.digitize(SIGNAL, [-0.5, 1]).astype(np.int8)
ROWS = np.column_stack([RNG.normal(size=(40, 3)), RNG.choice([2, 7, 11], 40)]).astype(np.float32)
MODEL = Model.around(random_ensemble(0, n_trees=40, n_outputs=2))
LIGHTGBM = {"n_estimators": 6, "num_leaves": 5, "n_jobs": 1, "verbose": -1}


def boosted():
    return XGBClassifier(n_estimators=6, max_depth=3, n_jobs=1)


def ratios(rows):
    return np.column_stack([rows[:, 0] / (np.abs(rows[:, 1]) + 1), np.where(rows[:, 2] > 0, rows[:, 3], 0)])


def waves(rows):
    return np.column_stack([np.exp(rows[:, 0].astype(float)) + rows[:, 1], rows[:, 2]])


def encoded(**options):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    steps = (numbers, [0, 1]), (KBinsDiscretizer(4, encode="ordinal"), [2]), (OneHotEncoder(**options), [3])
    return make_pipeline(make_column_transformer(*steps), boosted()).fit(X, TWO)


def members():
    return [("a", LGBMClassifier(**LIGHTGBM)), ("b", RandomForestClassifier(3, max_depth=3, random_state=0))]


ESTIMATORS = {
    "encoded": encoded,
    "traced": lambda: make_pipeline(FunctionTransformer(ratios), boosted()).fit(X, THREE),
    "sigmoid": lambda: CalibratedClassifierCV(make_pipeline(StandardScaler(), boosted()), cv=2).fit(X, TWO),
    "isotonic": lambda: CalibratedClassifierCV(boosted(), method="isotonic", cv=2).fit(X, THREE),
    "voters": lambda: VotingClassifier(members(), voting="soft").fit(X, TWO),
    "stack": lambda: StackingClassifier(members(), cv=2).fit(X, TWO),
}


@contextmanager
def only_on_the_card(cupy):
    """Within this nothing comes to the host, CuPy launches nothing, and the driver refuses nothing."""
    cupy.driver.failures.clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(cupy.ndarray, "get")
        patch.delattr(cupy.kernels.RawKernel, "__call__")
        yield
    assert not cupy.driver.failures


def twice_on_the_card(cupy, call, rows):
    """The first call prepares, and must agree with the second."""
    rows = cupy.asarray(rows)
    first = call(rows)
    with only_on_the_card(cupy):
        second = call(rows)
    assert_array_equal(first.get(), second.get(), strict=True)
    return second.get()


@pytest.mark.parametrize("name", ESTIMATORS)
def test_pipelines_and_wrappers_never_visit_the_host(cupy, name, caplog, monkeypatch):
    estimator = ESTIMATORS[name]()
    forest, on_cpu = (filbert.load(estimator, engine, sample=X) for engine in ("gpu", "cpu"))
    want = estimator.predict_proba(ROWS)
    assert_allclose(twice_on_the_card(cupy, forest.predict_proba, ROWS), want, atol=2e-6)
    assert_allclose(forest.predict_proba(ROWS), want, atol=2e-6)
    assert_array_equal(forest.predict(cupy.asarray(ROWS)).get(), estimator.predict(ROWS))
    clear = ROWS[np.diff(np.sort(want))[:, -1] > 0.01]
    assert_array_equal(twice_on_the_card(cupy, forest.predict, clear), on_cpu.predict(clear), strict=True)
    if name not in ("voters", "stack"):
        copied, get = [], cupy.ndarray.get
        for units in "margin", "probability":
            expected, rows = on_cpu.reasons(clear, 1, units=units), cupy.asarray(clear)
            forest.reasons(rows, 1, units=units)
            with monkeypatch.context() as patch:
                patch.setattr(cupy.ndarray, "get", lambda array: copied.append(array.shape) or get(array))
                got = forest.reasons(rows, 1, units=units)
            assert_array_equal(got.names, expected.names)
            assert_allclose(got.values, expected.values, atol=1e-5)
        assert copied == [(len(clear), 2)] * 2
    assert not caplog.text


@pytest.mark.parametrize("linear", [False, True])
def test_leaves_are_added_in_the_librarys_order_on_the_card(cupy, linear):
    regressor = LGBMRegressor(linear_tree=True, **LIGHTGBM) if linear else RandomForestRegressor(5, random_state=0)
    targets = np.exp(SIGNAL) if linear else np.exp(np.column_stack([SIGNAL, X[:, 0]]))
    estimator = TransformedTargetRegressor(regressor, func=np.log1p, inverse_func=np.expm1).fit(X, targets)
    rows = ROWS.astype(np.float64)
    got = twice_on_the_card(cupy, filbert.load(estimator, "gpu").predict, rows)
    assert_allclose(got, estimator.predict(rows), rtol=1e-14)


def test_a_function_whose_last_bit_a_split_could_tell(cupy, checked_afresh, monkeypatch):
    """Here the card's functions are a bit low."""
    source = native_check.steps_source()
    monkeypatch.setattr(
        native_check,
        "steps_source",
        lambda: source.replace("return function(x);", "return function(x) * (1 - 0x1p-52);"),
    )
    cells = np.column_stack([X[:, 0].round(), np.zeros(len(X)), X[:, 2]])
    estimator = make_pipeline(FunctionTransformer(waves), RandomForestRegressor(3, random_state=0)).fit(cells, SIGNAL)
    forest = filbert.load(estimator, "gpu", sample=cells)
    assert_allclose(twice_on_the_card(cupy, forest.predict, cells), estimator.predict(cells), rtol=1e-12)
    engine, given = forest._runner.engine, Value.of(INPUT, 1, np.float64, number=0)
    powers = ops.in_c(given, name="exp")
    for jump in powers >= np.e, ops.search(powers, lists=ops.Lists([[np.e]]), side="right"), np.floor(powers / np.e):
        answer, doubts = CardProgram(Program(jump), [engine]).run([np.array([[0.5], [1.0], [1.5]])])
        assert doubts.tolist() == [1] and answer[[0, 2], 0].tolist() == [0, 1]


def test_the_exponential_of_a_float_has_the_c_librarys_last_bit(cupy):
    engine, cells = Forest(MODEL, "gpu")._runner.engine, RNG.uniform(-110, 88, (1000, 100)).astype(np.float32)
    got, doubts = CardProgram(Program(ops.in_c(Value.of(INPUT, 100, np.float32, number=0), name="exp")), [engine]).run(
        [cells]
    )
    with np.errstate(over="ignore"):
        want, nearest = ops.in_c(cells, name="exp"), np.exp(cells.astype(np.float64)).astype(np.float32)
    assert (want != nearest).any() and len(doubts) < 5
    assert_array_equal(np.delete(got, doubts, 0), np.delete(want, doubts, 0))


def test_unusual_cells_get_the_hosts_answers_and_errors(cupy):
    lenient, rows = encoded(handle_unknown="ignore"), ROWS.copy()
    forest, strict = filbert.load(lenient, "gpu"), filbert.load(encoded(), "gpu")
    for each in forest, strict:
        each.predict_proba(cupy.asarray(rows))
    rows[3, 3], rows[5, 0] = 8, np.nan
    with counting_unseen() as counts:
        assert_allclose(forest.predict_proba(cupy.asarray(rows)).get(), lenient.predict_proba(rows), atol=1e-6)
    assert counts == {3: 1}
    refused = ROWS.copy()
    refused[17, 1] = np.inf
    for each, cells in (strict, rows), (forest, refused):
        with pytest.raises(InputError) as on_the_host:
            Forest(each.model, "cpu").predict_proba(cells)
        for given in cells, cupy.asarray(cells):
            with pytest.raises(InputError) as on_the_card:
                each.predict_proba(given)
            assert str(on_the_card.value) == str(on_the_host.value)


@pytest.mark.parametrize("name", ["encoded", "sigmoid"])
def test_a_threshold_at_a_rows_own_score(cupy, name, monkeypatch):
    monkeypatch.setattr(card_plans, "MOST_VALUE_BYTES", 10_000)
    estimator = ESTIMATORS[name]()
    forest, scores = filbert.load(estimator, "gpu"), estimator.predict_proba(ROWS)[:, 1]
    for threshold in 0.31, scores[7], np.nextafter(scores[31], scores.dtype.type(0)):
        for rows in ROWS, cupy.asarray(ROWS):
            got = forest.predict_class_index(rows, threshold=float(threshold))
            assert_array_equal(cupy.asnumpy(got)[:, 0], scores > threshold)


def test_blocks_never_share_the_bytes_of_a_slot(cupy):
    """Floats that lie row by row, and doubles that lie column by column, can take the same room."""
    forest, rows = Forest(MODEL, "gpu"), probing_rows(MODEL.ensemble, 600)
    engine, given = forest._runner.engine, Value.of(INPUT, 6, np.float32, number=0)
    scores = Value.of("scores", 2, np.float32, given, forest=0, form=0)
    cells = ops.join(scores, -scores)
    for _ in range(3):
        cells = ops.join(ops.total(cells) / 4, cells[:, 1:] + ops.largest(cells))
    program = Program(cells)
    got = CardTable(program, [engine]).plan(engine.runtime).run([rows])[0]
    assert_array_equal(got, interpret(program, [rows], [engine], None)[0], strict=True)


@pytest.mark.parametrize("method", ["predict_value", "apply", "shap_values"])
@pytest.mark.parametrize("on_device", [False, True])
def test_a_small_call_is_one_launch_and_one_wait_behind_few_frames(cupy, method, on_device):
    run, frames = getattr(Forest(MODEL, "gpu"), method), []
    rows = (cupy.asarray if on_device else np.asarray)(probing_rows(MODEL.ensemble, 2))
    run(rows), run(rows)
    cupy.driver.calls.clear()
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code.co_filename))
    run(rows)
    sys.setprofile(None)
    assert (cupy.driver.calls["cuLaunchKernel"], cupy.driver.calls["cuStreamSynchronize"]) == (1, 1)
    assert sum("/src/filbert/" in name for name in frames) <= 12


@pytest.fixture
def checked_afresh(cupy):
    native_check.checked_runtime.cache_clear()
    yield
    native_check.checked_runtime.cache_clear()


def assert_slower_and_right(cupy):
    estimator = ESTIMATORS["sigmoid"]()
    forest = filbert.load(estimator, "gpu")
    for rows in ROWS, cupy.asarray(ROWS):
        assert_allclose(cupy.asnumpy(forest.predict_proba(rows)), estimator.predict_proba(ROWS), atol=1e-6)
        assert_array_equal(cupy.asnumpy(forest.predict(rows)), estimator.predict(ROWS))
    return forest._runner.engine


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        ("cuLaunchKernel", "refuses"),
        ("cuLaunchKernel", "skips"),
        ("cuMemcpyAsync", "skips"),
        ("cuCtxGetCurrent", "skips"),
    ],
)
def test_a_driver_that_fails_leaves_the_launches_to_cupy(cupy, checked_afresh, monkeypatch, caplog, function, fault):
    monkeypatch.setattr(cupy.driver, function, lambda *_: fault == "skips" or 1 / 0)
    assert_slower_and_right(cupy)
    assert "failed a check of filbert's runtime" in caplog.text
    rows = np.tile(probing_rows(MODEL.ensemble, 100), (30, 1))
    assert_allclose(Forest(MODEL, "gpu").predict_value(rows), Forest(MODEL, "numpy").predict_value(rows), atol=1e-5)


def test_without_the_driver_or_with_the_runtime_turned_off(cupy, checked_afresh, monkeypatch, caplog):
    def without_libcuda(name, *options, real=ctypes.CDLL):
        return real(name.replace("libcuda", "libabsent"), *options)

    with monkeypatch.context() as patch:
        patch.setenv("FILBERT_GPU_NATIVE", "0")
        assert assert_slower_and_right(cupy).runtime is None and not caplog.text
    monkeypatch.setattr(ctypes, "CDLL", without_libcuda)
    assert assert_slower_and_right(cupy).runtime is None and "libabsent.so.1" in caplog.text


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("+= numbers[entry] * AT(", "+= (long double)numbers[entry] * AT("),
        ("return float(x);", "return fabs(x) < 1e-38 ? 0 : float(x);"),
        ("batch.flags[0] = batch", "batch"),
    ],
    ids=["fused", "flushed", "no doubts"],
)
def test_a_kernel_that_takes_steps_wrongly_leaves_them_to_the_host(
    cupy, checked_afresh, monkeypatch, caplog, right, wrong
):
    source = native_check.steps_source()
    assert right in source
    monkeypatch.setattr(native_check, "steps_source", lambda: source.replace(right, wrong))
    engine = assert_slower_and_right(cupy)
    assert engine.runtime.steps is None and engine.scorer(X.dtype).scores.is_native
    assert "the kernel 'steps' gave other answers than NumPy" in caplog.text


def test_a_driver_that_first_fails_after_the_start(cupy, monkeypatch):
    forest, rows = Forest(MODEL, "gpu"), probing_rows(MODEL.ensemble, 5)
    want = forest.predict_value(rows)
    monkeypatch.setattr(cupy.driver, "cuLaunchKernel", None)
    for given in rows, cupy.asarray(rows):
        assert_array_equal(cupy.asnumpy(forest.predict_value(given)), want)


def test_a_call_leaves_the_threads_context_as_it_was(cupy):
    forest, rows = Forest(MODEL, "gpu", device=1), probing_rows(MODEL.ensemble, 5)
    forest.predict_value(rows)
    with cupy.cuda.Device(0), only_on_the_card(cupy):
        forest.predict_value(rows)
        assert open_card(0).is_current()
