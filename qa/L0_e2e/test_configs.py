"""Configs as people write them, sound and unsound, side by side in one server."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from tritonclient.utils import InferenceServerException

from filbert.process.cores import usable_cores
from filbert.readers import export_model
from qa.L0_e2e.client import PROTOCOLS, as_inputs, connect
from qa.L0_e2e.server import Server, wait_until
from qa.support.models import ROWS, THREE_CLASSES, save, tensors, trained, write_model

pytestmark = [pytest.mark.filterwarnings("ignore:X does not have valid feature names"), pytest.mark.sanitized]
both_protocols = pytest.mark.parametrize("protocol", PROTOCOLS)

NAMES = np.array(["bas", "élevé", 'so "so"'])
NAMER = RandomForestClassifier(5, max_depth=4, random_state=0).fit(ROWS[:, :4], NAMES[THREE_CLASSES])
DOUBLES = np.random.default_rng(0).standard_normal(ROWS.shape)
OF_DOUBLES = clone(trained("lightgbm")).fit(DOUBLES, DOUBLES.sum(axis=1))
EXTRAS = ["treeshap_output", "margin_output", "leaf_output", "per_tree_output", "label_output"]
CONFIGS = {
    "extras": 'input {name: "base_margin"}' + "".join(f'output {{name: "{name}"}}' for name in EXTRAS),
    "renamed": """
        max_batch_size: 512
        default_model_filename: "arbres-été.txt"
        input [{name: "features" data_type: TYPE_FP64 dims: [1, 5] reshape {shape: [5]}}]
        output [{name: "score" data_type: TYPE_FP64 dims: [1] reshape {shape: []}}]
        instance_group [{kind: KIND_CPU count: 2}]
    """,
    "any_width": tensors([-1], [1]).replace("dims: [-1]", "dims: [-1] allow_ragged_batch: true")
    + "dynamic_batching {max_queue_delay_microseconds: 20000} instance_group [{kind: KIND_AUTO}]",
    "counted": tensors([-1], [1]) + 'output {name: "margin_output"}',
    "warmed": tensors([5], [1])
    + """
        output {name: "treeshap_output"}
        model_warmup {name: "zeros" batch_size: 3 inputs {key: "input__0" value {
            data_type: TYPE_FP32 dims: [5] zero_data: true}}}
    """,
    "sequenced": tensors([5], [1], 4)
    + 'sequence_batching {control_input {name: "GO" control {kind: CONTROL_SEQUENCE_START fp32_false_true: [0, 1]}}}',
    "unbatched": tensors([-1, 5], [-1, 3], max_batch_size=0) + 'output {name: "treeshap_output"}',
}
ENSEMBLE = """
    platform: "ensemble"
    max_batch_size: 1024
    input {name: "rows" data_type: TYPE_FP32 dims: [5]}
    output {name: "margins" data_type: TYPE_FP32 dims: [3]}
    ensemble_scheduling {step {model_name: "extras" model_version: -1
        input_map {key: "input__0" value: "rows"} output_map {key: "margin_output" value: "margins"}}}
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Started from a folder with a model.py of the user's, on a relative path that a shell would split."""
    home = tmp_path_factory.mktemp("home")
    (home / "model.py").write_text("raise SystemExit('the wrong model.py')")
    root = home / "mes modèles"
    write_model(root / "extras", "multiclass", CONFIGS["extras"])
    write_model(root / "any_width", "regressor", CONFIGS["any_width"], missing_value=0, iteration_limit=3)
    write_model(root / "unbatched", "multiclass", CONFIGS["unbatched"])
    save(OF_DOUBLES, write_model(root / "renamed", None, CONFIGS["renamed"]) / "1", "arbres-été.txt")
    for name in "counted", "warmed", "sequenced":
        write_model(root / name, "regressor", CONFIGS[name])
    (root / "ensemble" / "1").mkdir(parents=True)
    (root / "ensemble" / "config.pbtxt").write_text(ENSEMBLE)
    save(trained("binary"), root / "bare.fil" / "1")
    versions = write_model(root / "versions", "multiclass", 'version_policy {all {}} output {name: "label_output"}')
    (versions / "2").mkdir()
    export_model(NAMER, versions / "2")
    for name, text in ("fils", tensors([5], [1], 512)), ("completed", ""):
        write_model(root / name, "forest", text, model_type="treelite_checkpoint", is_classifier="true", threshold=0.8)
    write_model(root / "too_narrow", "binary", tensors([4], [1]))
    cut = write_model(root / "cut_short", "lightgbm") / "1" / "model.txt"
    cut.write_bytes(cut.read_bytes()[:1500])
    with Server(root.name, cwd=home) as server:
        yield server


def contributions():
    return trained("multiclass").get_booster().predict(xgboost.DMatrix(ROWS), pred_contribs=True)


def test_unsound_models_are_refused_by_name_and_the_rest_serve(server):
    reasons = {
        model["name"]: model["reason"] for model in server.call("/v2/repository/index", {})[1] if "reason" in model
    }
    assert reasons.keys() == {"too_narrow", "cut_short"}
    assert "input__0 has dims [4]; expected [5]" in reasons["too_narrow"]
    assert "model.txt" in reasons["cut_short"]
    # Triton's Python backend appends a stack of its own making.
    assert server.isolate or not any("\n" in reason or ".py" in reason for reason in reasons.values())


def test_a_folder_named_for_the_backend_needs_no_config(server):
    config = server.call("/v2/models/bare.fil/config")[1]
    assert (config["max_batch_size"], "dynamic_batching" in config) == (65536, True)
    with connect(server) as client:
        assert_allclose(client.predict("bare.fil", ROWS), trained("binary").predict_proba(ROWS)[:, 1:], atol=1e-6)


@both_protocols
def test_only_a_config_that_fil_would_load_as_written_is_answered_as_fil_does(server, protocol):
    with connect(server, protocol) as client:
        fils, completed = client.predict("fils", ROWS), client.predict("completed", ROWS)
    assert (fils.shape, completed.shape) == ((len(ROWS),), (len(ROWS), 1))
    assert_array_equal(fils, trained("forest").predict(ROWS))
    assert_array_equal(completed, trained("forest").predict_proba(ROWS)[:, 1:] > 0.8)


@both_protocols
def test_a_client_that_names_no_output_gets_them_all(server, protocol):
    with connect(server, protocol) as client:
        answers = client.infer("extras", ROWS)
        assert client.infer("extras", ROWS, ["leaf_output"]).keys() == {"leaf_output"}
    model = trained("multiclass")
    margins = model.predict(ROWS, output_margin=True)
    assert answers.keys() == {"output__0", *EXTRAS}
    assert_allclose(answers["output__0"], model.predict_proba(ROWS), atol=1e-6)
    assert_allclose(answers["treeshap_output"], contributions(), atol=1e-5)
    assert_allclose(answers["margin_output"], margins, atol=1e-5)
    assert_array_equal(answers["leaf_output"], model.apply(ROWS))
    assert_array_equal(answers["label_output"][:, 0].astype(int), model.predict(ROWS))
    from_trees = model.predict(ROWS, output_margin=True, base_margin=np.zeros_like(margins))
    assert_allclose(answers["per_tree_output"].reshape(len(ROWS), -1, 3).sum(axis=1), from_trees, atol=1e-5)


@both_protocols
def test_base_margin(server, protocol):
    base = ROWS[:, 2:].copy()
    with connect(server, protocol) as client:
        answers = client.infer("extras", ROWS, base_margin=base)
    assert_allclose(answers["output__0"], trained("multiclass").predict_proba(ROWS, base_margin=base), atol=1e-6)
    assert_allclose(answers["treeshap_output"].sum(axis=2), answers["margin_output"], atol=1e-5)


@both_protocols
def test_fp64_under_other_names_and_shapes(server, protocol):
    # Just beside the thresholds, where rounding to float32 would change the leaf.
    splits = OF_DOUBLES.booster_.trees_to_dataframe()["threshold"].dropna().to_numpy(float)
    rows = np.random.default_rng(0).choice(np.concatenate([splits, splits + 1e-12]), (300, 5))
    with connect(server, protocol) as client:
        answers = client.infer("renamed", rows[:, None], name="features")
    assert_allclose(answers["score"], OF_DOUBLES.predict(rows)[:, None], rtol=0, atol=1e-14)


def test_two_instances_share_the_cores(server):
    lines = [line for line in server.log.splitlines() if "filbert: renamed" in line and "thread(s)" in line]
    assert len(lines) == 2
    assert all(f"on cpu>, using {max(1, usable_cores() // 2)} thread(s)" in line for line in lines)


@both_protocols
def test_versions_differ_in_format_and_shape_and_labels_stay_text(server, protocol):
    with connect(server, protocol) as client:
        first, second = client.infer("versions", ROWS, version="1"), client.infer("versions", ROWS[:, :4].copy())
    assert_allclose(first["output__0"], trained("multiclass").predict_proba(ROWS), atol=1e-6)
    assert_allclose(second["output__0"], NAMER.predict_proba(ROWS[:, :4]), atol=1e-6)
    assert [label.decode() for label in second["label_output"][:, 0]] == list(NAMER.predict(ROWS[:, :4]))


@both_protocols
def test_without_batching(server, protocol):
    with connect(server, protocol) as client:
        answers = client.infer("unbatched", ROWS)
        assert client.predict("unbatched", ROWS[:0]).shape == (0, 3)
    assert_allclose(answers["output__0"], trained("multiclass").predict_proba(ROWS), atol=1e-6)
    assert_allclose(answers["treeshap_output"], contributions(), atol=1e-5)


def test_a_request_past_the_size_limit_is_refused(server):
    with connect(server) as client:
        with pytest.raises(InferenceServerException, match="the limit for one request is 1073741824"):
            client.infer("unbatched", np.zeros((10_400_000, 5), np.float32))
        assert client.predict("unbatched", ROWS).shape == (len(ROWS), 3)


def test_bad_requests_fail_alone_in_their_batch(server):
    """This model also has `missing_value` and `iteration_limit`."""
    rows = np.where(ROWS[:64] > 0.5, 0, ROWS[:64])
    matrix = xgboost.DMatrix(rows, missing=0)
    expected = trained("regressor").get_booster().predict(matrix, iteration_range=(0, 3))

    def send(index):
        if index % 4 == 0:
            with pytest.raises(InferenceServerException, match=r"INVALID_ARGUMENT.*\[1, 4\]; expected \[rows, 5\]"):
                client.predict("any_width", rows[[index], :4])
        else:
            assert_allclose(client.predict("any_width", rows[[index]]), [[expected[index]]], atol=1e-6)

    with connect(server) as client, ThreadPoolExecutor(16) as pool:
        list(pool.map(send, range(len(rows))))
    (statistics,) = server.call("/v2/models/any_width/stats")[1]["model_stats"]
    assert max(batch["batch_size"] for batch in statistics["batch_stats"]) > 1


@pytest.mark.in_process
def test_metrics_count_refused_requests_as_failures(server):
    def counts():
        names = "request_success", "request_failure", "count", "exec_count"
        return [server.metric(f"nv_inference_{name}", "counted") for name in names]

    with connect(server) as client:
        client.predict("counted", ROWS[:7])
        client.infer("counted", ROWS[:3], ["margin_output"])
        with pytest.raises(InferenceServerException, match="expected"):
            client.predict("counted", ROWS[:2, :4].copy())
    # They are reported just after each response.
    wait_until(lambda: sum(counts()[:2]) == 3, "the statistics")
    assert counts() == [2, 1, 10, 2]


def test_warm_up_requests_from_the_config_are_answered(server):
    assert server.is_ready("warmed")


@both_protocols
def test_in_an_ensemble_and_behind_the_sequence_batcher(server, protocol):
    margins = trained("multiclass").predict(ROWS, output_margin=True)
    with connect(server, protocol) as client:
        assert_allclose(client.infer("ensemble", ROWS, name="rows")["margins"], margins, atol=1e-5)
        inputs = as_inputs(client.api, {"input__0": ROWS[:1]})
        result = client.triton.infer("sequenced", inputs, sequence_id=1, sequence_start=True, sequence_end=True)
    assert_allclose(result.as_numpy("output__0")[0], trained("regressor").predict(ROWS[:1]), atol=1e-6)
