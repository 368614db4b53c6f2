"""One model of each family and format, on and beside its thresholds, against the library that trained it."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from filbert.readers import export_model
from qa.examples import ROOT
from qa.L0_e2e.client import connect
from qa.L0_e2e.server import Server
from qa.support.cases import trained
from qa.support.models import write_model

OLD_MODELS = ROOT / "tests" / "data" / "old_models"

pytestmark = pytest.mark.filterwarnings("ignore")

FAMILIES = {
    "xgb_dart_multiclass": np.float32,
    "xgb_vector_leaves": np.float32,
    "xgb_early_stopping": np.float32,
    "xgb_missing_tenth": np.float64,
    "lgb_categorical_zero_as_missing": np.float64,
    "lgb_linear": np.float64,
    "sk_forest_words": np.float32,
    "sk_boosted_zero_margin": np.float32,
    "sk_histogram_odd_categories": np.float64,
    "sk_isolation": np.float32,
    "cat_binary_words": np.float32,
    "cat_multiclass": np.float64,
}
LEGACY = OLD_MODELS / "xgb17_legacy_binary"
OUTPUT_OF = {"predict_margin": "margin_output", "apply": "leaf_output"}


def is_classifier(expected):
    return "predict_proba" in expected or "score_samples" in expected


def write_case(folder, case, dtype):
    """Declares an output for each answer that the library has."""
    expected = case.expected(dtype)
    outputs = [OUTPUT_OF[method] for method in expected if method in OUTPUT_OF]
    outputs += ["label_output"] * is_classifier(expected) + ["treeshap_output"] * bool(case.shap)
    text = f'input {{name: "input__0" data_type: TYPE_FP{np.finfo(dtype).bits}}}'
    text += "".join(f'output {{name: "{name}"}}' for name in outputs)
    exported = export_model(case.source, folder / "1")
    return write_model(folder, None, text, model_type=exported.model_type, predict_proba="predict_proba" in expected)


def check_case(case, dtype, infer):
    """`infer` goes from rows and an output's name to that output."""
    rows, expected = case.rows(dtype), case.expected(dtype)

    def assert_close(output, values, tolerance=1e-5, rows=rows):
        answer = infer(rows, output)
        assert_allclose(answer, values.astype(answer.dtype).reshape(answer.shape), tolerance, tolerance)

    if "score_samples" in expected:
        assert_close("output__0", -expected["score_samples"])
    else:
        assert_close("output__0", expected.get("predict_proba", expected["predict"]))
    if is_classifier(expected):
        labels = [label.decode() for label in infer(rows, "label_output").ravel()]
        assert labels == [str(label) for label in expected["predict"].ravel()]
    if "predict_margin" in expected:
        assert_close("margin_output", expected["predict_margin"])
    if "apply" in expected:
        assert_array_equal(infer(rows, "leaf_output"), expected["apply"])
    if case.shap:
        sample, contributions = case.expected_shap
        assert_close("treeshap_output", contributions, 1e-4, sample.astype(dtype))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("families")
    for name, dtype in FAMILIES.items():
        write_case(root / name, trained(name), dtype)
    shutil.copytree(LEGACY, write_model(root / "legacy", None, output_class="true", predict_proba="true") / "1")
    with Server(root, "--exit-on-error=true") as server:
        yield server


@pytest.mark.parametrize("name", FAMILIES)
def test_answers(server, name):
    with connect(server) as client:
        check_case(trained(name), FAMILIES[name], lambda rows, output: client.infer(name, rows, [output])[output])


def test_fils_default_file_in_xgboosts_legacy_format(server):
    stored = np.load(LEGACY / "data.npz")
    with connect(server) as client:
        assert_allclose(client.predict("legacy", stored["X"].astype(np.float32)), stored["value"], atol=1e-5)
