"""The backend's answers and its handling of batches, driven by a stand-in for the server."""

import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal

from filbert.execution.runner import Runner
from qa.support.models import ROWS, save, tensors, trained, write_model
from tests.backend.fake_triton import Request, Served

CLASSES = {"is_classifier": "true"}
PROBABILITIES = {"is_classifier": "true", "predict_proba": "true"}
EXTRAS = """
    input [{name: "base_margin"}]
    output [{name: "treeshap_output"}, {name: "margin_output"}, {name: "leaf_output"}, {name: "label_output"}]
"""

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")


@pytest.fixture
def serve(tmp_path):
    return lambda kind, text="", **parameters: Served(write_model(tmp_path / "model", kind, text, **parameters))


def watch_runs(served, monkeypatch):
    """The rows of each Program that is run, by the library or by Python."""
    calls, original = [], Runner.answer
    served.watch_plans(lambda name, matrices, n_rows: calls.append(n_rows))
    monkeypatch.setattr(Runner, "answer", lambda *given: calls.append(len(given[2])) or original(*given))
    return calls


def probabilities(kind):
    return trained(kind).predict_proba(ROWS)


def values(kind):
    return trained(kind).predict(ROWS).reshape(len(ROWS), -1)


@pytest.mark.parametrize(
    ("kind", "parameters", "width", "expected"),
    [
        ("binary", {}, 1, lambda: probabilities("binary")[:, 1:]),
        ("binary", CLASSES, 1, lambda: values("binary")),
        ("binary", CLASSES | {"threshold": 0.8}, 1, lambda: probabilities("binary")[:, 1:] > 0.8),
        ("binary", PROBABILITIES, 1, lambda: probabilities("binary")[:, 1:]),
        ("binary", PROBABILITIES, 2, lambda: probabilities("binary")),
        ("multiclass", {}, 3, lambda: probabilities("multiclass")),
        ("multiclass", {"output_class": "true"}, 1, lambda: values("multiclass")),
        ("softmax", CLASSES, 1, lambda: values("softmax")),
        ("softmax", PROBABILITIES, 3, lambda: probabilities("softmax")),
        ("multilabel", CLASSES, 2, lambda: values("multilabel")),
        ("multilabel", PROBABILITIES, 2, lambda: probabilities("multilabel")),
        ("forest", CLASSES, 1, lambda: values("forest")),
        ("forest", CLASSES | {"threshold": 0.3}, 1, lambda: probabilities("forest")[:, 1:] > 0.3),
        ("forest", PROBABILITIES, 1, lambda: probabilities("forest")[:, 1:]),
        ("forest", PROBABILITIES, 2, lambda: probabilities("forest")),
        ("regressor", {"predict_proba": "true"}, 1, lambda: values("regressor")),
        ("regressor", CLASSES | {"threshold": 0.3}, 1, lambda: values("regressor") > 0.3),
        ("regressor", PROBABILITIES, 2, lambda: np.hstack([1 - values("regressor"), values("regressor")])),
        ("two_targets", {}, 2, lambda: values("two_targets")),
        ("two_targets", CLASSES, 1, lambda: values("two_targets").argmax(axis=1)[:, None]),
    ],
)
def test_the_main_output(serve, kind, parameters, width, expected):
    answer = serve(kind, tensors([5], [width], 512), **parameters).infer(ROWS)
    assert (answer.dtype, answer.shape) == (np.float32, (len(ROWS), width))
    assert_allclose(answer, expected(), atol=1e-6)


def test_a_probability_equal_to_the_threshold_is_class_zero(serve):
    p = probabilities("binary")[:, 1:]
    threshold = np.sort(p, axis=None)[150]
    assert_array_equal(serve("binary", **CLASSES, threshold=repr(float(threshold))).infer(ROWS), p > threshold)


@pytest.mark.parametrize(("input_type", "dtype"), [("FP32", np.float32), ("FP64", np.float64)])
def test_an_fp64_output_has_all_its_digits_and_the_missing_value_stays_missing(serve, input_type, dtype):
    text = f'input {{name: "input__0" data_type: TYPE_{input_type}}} output {{name: "output__0" data_type: TYPE_FP64}}'
    rows = ROWS.astype(dtype)
    rows[::3, 0] = 1.1
    answer = serve("lightgbm", text, missing_value=1.1).infer(rows)
    rows[::3, 0] = np.nan
    assert_allclose(answer[:, 0], trained("lightgbm").predict(rows), rtol=0, atol=1e-14)


@pytest.mark.parametrize(
    ("text", "sent", "received"),
    [
        (tensors([-1], [-1]), (4, 5), (4, 3)),
        (tensors([1, 5], [1, 3]), (4, 1, 5), (4, 1, 3)),
        (tensors([-1, 5], [-1, 3], 0), (4, 5), (4, 3)),
        (tensors([4, 5], [4, 3], 0), (4, 5), (4, 3)),
        (tensors([-1, 5], [3], 0), (4, 5), (4, 3)),
        (tensors([5], [3], 0), (5,), (3,)),
        ("max_batch_size: 0", (4, 5), (4, 3)),
        ("max_batch_size: 0", (0, 5), (0, 3)),
        ('input {name: "input__0" dims: 5} # max_batch_size is left to the backend', (4, 5), (4, 3)),
        ('max_batch_size: 8 input {name: "input__0" dims: [5, 1] reshape {shape: 5}}', (4, 5), (4, 3)),
    ],
)
def test_shapes(serve, text, sent, received):
    answer = serve("multiclass", text).infer(ROWS.ravel()[: np.prod(sent)].reshape(sent))
    assert answer.shape == received
    assert_allclose(answer.ravel(), probabilities("multiclass").ravel()[: answer.size], atol=1e-6)


def test_a_model_file_in_a_subfolder(tmp_path):
    save(trained("regressor"), tmp_path / "1" / "best", "trees.json")
    served = Served(write_model(tmp_path, None, 'default_model_filename: "best/trees.json"'))
    assert_allclose(served.infer(ROWS), values("regressor"), atol=1e-6)


@pytest.mark.parametrize("text", ["", EXTRAS])
def test_a_batch_is_one_engine_call(serve, monkeypatch, text):
    calls = watch_runs(served := serve("multiclass", text), monkeypatch)
    blocks = np.split(ROWS, [1, 2, 40, 41])
    responses = served.execute(*(Request(block, "output__0") for block in blocks))
    assert calls == [len(ROWS)]
    for response, expected in zip(responses, np.split(probabilities("multiclass"), [1, 2, 40, 41]), strict=True):
        assert_allclose(response.outputs["output__0"], expected, atol=1e-6)


def test_each_output_is_computed_only_for_the_requests_that_ask(serve, monkeypatch):
    served = serve("multiclass", EXTRAS)
    calls = watch_runs(served, monkeypatch)
    plain, shap, both = served.execute(
        Request(ROWS[:100], "output__0"),
        Request(ROWS[100:103], "treeshap_output"),
        Request(ROWS[103:105], "output__0", "treeshap_output"),
    )
    assert sorted(calls) == [2, 2, 3, 100]
    assert [list(response.outputs) for response in (plain, shap)] == [["output__0"], ["treeshap_output"]]
    expected = trained("multiclass").get_booster().predict(xgboost.DMatrix(ROWS), pred_contribs=True)
    assert_allclose(shap.outputs["treeshap_output"], expected[100:103], atol=1e-5)
    assert_allclose(both.outputs["treeshap_output"], expected[103:105], atol=1e-5)
    assert_allclose(both.outputs["output__0"], probabilities("multiclass")[103:105], atol=1e-6)


def test_requests_with_and_without_a_base_margin_share_a_batch(serve):
    base = ROWS[:, 2:].copy()
    first, bare, second, uneven = serve("multiclass", EXTRAS).execute(
        Request(ROWS[:9], base_margin=base[:9]),
        Request(ROWS),
        Request(ROWS[9:], base_margin=base[9:]),
        Request(ROWS[:9], base_margin=base[:8]),
    )
    expected = trained("multiclass").predict_proba(ROWS, base_margin=base)
    assert_allclose(np.vstack([first.outputs["output__0"], second.outputs["output__0"]]), expected, atol=1e-6)
    assert_array_equal(second.outputs["label_output"][:, 0].astype(int), expected[9:].argmax(axis=1))
    assert_allclose(bare.outputs["output__0"], probabilities("multiclass"), atol=1e-6)
    assert uneven.error.message == "base_margin has 8 rows, but input__0 has 9"


@pytest.mark.parametrize("width", [4, 6, 0])
def test_a_request_of_the_wrong_width_fails_alone(serve, width):
    served, wrong = serve("regressor", tensors([-1], [1])), Request(np.zeros((5, width), np.float32))
    before, bad, after = served.execute(Request(ROWS[:2]), wrong, Request(ROWS[2:5]))
    assert bad.error == served.execute(wrong)[0].error
    assert (bad.error.message, bad.error.code) == (
        f"input__0 has shape [5, {width}]; expected [rows, 5]",
        "INVALID_ARG",
    )
    assert_allclose(np.vstack([before.outputs["output__0"], after.outputs["output__0"]]), values("regressor")[:5], 1e-5)


def test_running_out_of_memory_fails_only_the_request_that_is_too_large(serve, monkeypatch):
    def answer(runner, question, rows, base_margin=None, original=Runner.answer):
        if len(rows) > 100:
            raise MemoryError("no room")
        return original(runner, question, rows, base_margin)

    served = serve("regressor")
    served.state.questions[0].most_rows = 0
    monkeypatch.setattr(Runner, "answer", answer)
    small, large = served.execute(Request(ROWS[:3]), Request(ROWS))
    assert (large.error.message, large.error.code) == ("out of memory: no room", "INTERNAL")
    assert_allclose(small.outputs["output__0"], values("regressor")[:3], atol=1e-6)


@pytest.mark.parametrize("text", ["", EXTRAS])
def test_a_request_past_the_size_limit_is_refused_before_any_work(serve, monkeypatch, text):
    calls = watch_runs(served := serve("binary", "max_batch_size: 0" + text), monkeypatch)
    huge = np.zeros((50_000_000, 5), np.float32)
    small, large = served.execute(Request(ROWS[:3], "output__0"), Request(huge))
    assert "the limit for one request is 1073741824" in large.error.message
    assert (small.error, calls) == (None, [3])


def test_everything_is_warmed_up_at_load(serve, monkeypatch):
    warmed = set()
    monkeypatch.setattr(Runner, "warm_up", lambda _, dtype, shap=False: warmed.add((np.dtype(dtype).name, shap)))
    serve("regressor", 'output [{name: "treeshap_output"}, {name: "margin_output" data_type: TYPE_FP64}]')
    assert warmed == {("float32", False), ("float32", True), ("float64", False)}
