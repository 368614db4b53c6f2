"""Completing and checking configs, with no server."""

import copy

import pytest

from filbert import ConfigError, FilbertError, UnsupportedModelError
from filbert.backend.config import check_config, complete_config, is_whole
from filbert.backend.contract import MAX_REQUEST_BYTES
from filbert.backend.files import find_model_file
from filbert.backend.parameters import Parameters, read_parameters
from filbert.model import Model
from filbert.readers import read_model
from qa.support.models import N_ROUNDS, config_text, tensors, trained
from qa.support.random_forests import random_ensemble
from tests.backend.fake_triton import parse_config

CLASSES = {"is_classifier": "true"}
PROBABILITIES = {"is_classifier": "true", "predict_proba": "true"}


def config(text="", **parameters):
    return parse_config(config_text(text, **parameters))


def complete(kind, text="", **parameters):
    return complete_config(config(text, **parameters), read_model(trained(kind)))


def test_the_backend_name_alone_is_a_whole_config():
    assert complete("binary") == {
        "backend": "fil",
        "max_batch_size": 65536,
        "dynamic_batching": {},
        "input": [{"name": "input__0", "data_type": "TYPE_FP32", "dims": [5]}],
        "output": [{"name": "output__0", "data_type": "TYPE_FP32", "dims": [1]}],
    }


@pytest.mark.parametrize(
    ("kind", "parameters", "width"),
    [
        ("binary", CLASSES, 1),
        ("binary", PROBABILITIES, 2),
        ("binary", {"predict_proba": "true"}, 2),
        ("multiclass", {}, 3),
        ("multiclass", CLASSES, 1),
        ("multiclass", PROBABILITIES, 3),
        ("multilabel", CLASSES, 2),
        ("multilabel", PROBABILITIES, 2),
        ("regressor", {"predict_proba": "true"}, 1),
        ("regressor", PROBABILITIES, 2),
        ("two_targets", {}, 2),
        ("forest", PROBABILITIES, 2),
    ],
)
def test_the_width_of_the_main_output(kind, parameters, width):
    assert complete(kind, **parameters)["output"][0]["dims"] == [width]


def test_extras_need_only_their_names_and_follow_the_inputs_precision():
    names = ["treeshap_output", "margin_output", "leaf_output", "per_tree_output", "label_output"]
    text = 'input [{name: "input__0" data_type: TYPE_FP64}, {name: "base_margin"}]'
    completed = complete("multiclass", text + "".join(f'output {{name: "{name}"}}' for name in names))
    assert completed["input"][1] == {"name": "base_margin", "data_type": "TYPE_FP64", "dims": [3], "optional": True}
    assert [tuple(declared[key] for key in ("name", "data_type", "dims")) for declared in completed["output"]] == [
        ("output__0", "TYPE_FP64", [3]),
        ("treeshap_output", "TYPE_FP64", [3, 6]),
        ("margin_output", "TYPE_FP64", [3]),
        ("leaf_output", "TYPE_INT32", [3 * N_ROUNDS]),
        ("per_tree_output", "TYPE_FP64", [3 * N_ROUNDS]),
        ("label_output", "TYPE_STRING", [1]),
    ]


def test_what_is_stated_stays_and_completing_again_changes_nothing():
    model = read_model(trained("binary"))
    given = config(tensors([-1], [-1], 7) + "dynamic_batching { max_queue_delay_microseconds: 50 }")
    before = copy.deepcopy(given)
    completed = complete_config(given, model)
    assert given == before
    assert (completed["max_batch_size"], completed["dynamic_batching"]) == (7, given["dynamic_batching"])
    assert completed["input"][0]["dims"] == completed["output"][0]["dims"] == [-1]
    assert complete_config(completed, model) == completed
    assert is_whole(given)
    assert not is_whole(config("max_batch_size: 7"))


def test_a_row_axis_in_the_dims_turns_batching_off():
    completed = complete("multiclass", 'input {name: "input__0" dims: [-1, 5]}')
    assert not {"max_batch_size", "dynamic_batching"} & completed.keys()
    assert completed["output"][0]["dims"] == [-1, 3]


def test_a_sequence_scheduler_is_left_alone():
    assert "dynamic_batching" not in complete("binary", "sequence_batching {}")


def test_the_default_batch_of_a_very_wide_model_stays_within_the_request_limit():
    completed = complete_config({}, Model.around(random_ensemble(0, n_features=100_000)))
    assert completed["max_batch_size"] == MAX_REQUEST_BYTES // (8 * 100_001)


@pytest.mark.parametrize(
    ("kind", "text", "parameters", "message"),
    [
        ("binary", tensors([4], [1]), {}, r"input__0 has dims \[4\]; expected \[5\]"),
        ("binary", tensors([5], [2]), CLASSES, r"output__0 has dims \[2\]; expected \[1\].*predict_proba is false"),
        ("binary", tensors([5], [3]), PROBABILITIES, r"has dims \[3\]; expected \[2\] or \[1\]"),
        ("softmax", tensors([5], [1]), {}, r"has dims \[1\]; expected \[3\], since is_classifier is false"),
        ("multiclass", tensors([5], [1]), PROBABILITIES, r"has dims \[1\]; expected \[3\]"),
        ("multiclass", 'output {name: "treeshap_output" dims: [6, 3]}', {}, r"\[6, 3\]; expected \[3, 6\]"),
        ("binary", 'output {name: "treeshap_output" dims: [5]}', {}, r"\[5\]; expected \[6\]"),
        ("binary", 'input {name: "input__0" dims: [-1, 4]}', {}, r"\[-1, 4\]; expected \[-1, 5\]"),
        ("binary", tensors([5], [1], data_type="FP16"), {}, "TYPE_FP16; expected TYPE_FP32 or TYPE_FP64"),
        ("binary", 'output {name: "output__0" data_type: TYPE_INT32}', {}, "TYPE_INT32; expected TYPE_FP32"),
        ("binary", 'output {name: "shap_output"}', {}, "'shap_output'; expected only output__0, treeshap_output"),
        ("binary", tensors([5], [1]) + 'input {name: "weights" dims: 1}', {}, "'weights'; expected only input__0"),
        ("binary", 'output [{name: "leaf_output"}, {name: "leaf_output"}]', {}, "'leaf_output' twice"),
        ("binary", 'input {name: "input__0" optional: true}', {}, "input__0 is optional"),
        ("binary", "model_transaction_policy {decoupled: true}", {}, "decoupled"),
        ("regressor", 'output {name: "label_output"}', {}, "label_output needs a classifier"),
    ],
)
def test_a_config_that_disagrees_with_its_model_is_refused(kind, text, parameters, message):
    with pytest.raises(ConfigError, match=message):
        complete(kind, text, **parameters)


def test_shap_is_refused_for_a_model_that_cannot_be_explained():
    with pytest.raises(UnsupportedModelError, match="linear leaves"):
        complete("linear", 'output {name: "treeshap_output"}')


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        ({"is_classifier": " True", "predict_proba": "1"}, {"is_classifier": True, "predict_proba": True}),
        ({"output_class": "false", "is_classifier": "true"}, {"is_classifier": False}),
        ({"is_classifier": "NO", "output_class": "true"}, {"is_classifier": True}),
        ({"output_class": "", "is_classifier": "true", "threshold": ""}, {"is_classifier": True}),
        ({"iteration_limit": "best", "missing_value": "-999"}, {"iteration_limit": "best", "missing_value": -999}),
        ({"iteration_limit": "3", "threshold": "3e-1"}, {"iteration_limit": 3, "threshold": 0.3}),
        ({"cpu_nthread": "2", "transfer_threshold": "4"}, {"cpu_nthread": 2, "transfer_threshold": 4}),
    ],
)
def test_parameters(texts, values):
    assert read_parameters(config(**texts)) == Parameters(**values)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("model_type", "onnx"),
        ("is_classifier", "maybe"),
        ("threshold", "0,5"),
        ("threshold", "nan"),
        ("cpu_nthread", "1.5"),
        ("transfer_threshold", "-1"),
        ("iteration_limit", "0"),
        ("missing_value", "none"),
    ],
)
def test_a_bad_parameter_is_named(name, text):
    with pytest.raises(ConfigError, match=f"parameter {name} is '{text}'; expected"):
        read_parameters(config(**{name: text}))


def test_fils_hints_pass_quietly_and_unknown_parameters_get_a_warning(caplog):
    hints = {
        "layout": "layered",
        "chunk_size": 8,
        "algo": "BATCH_TREE_REORG",
        "storage_type": "SPARSE8",
        "threads_per_tree": 4,
        "blocks_per_sm": 0,
        "use_experimental_optimizations": "true",
        "xgboost_allow_unknown_field": "true",
    }
    check_config(config(**hints, like_fil="true", treshold=0.2), read_model(trained("binary")))
    assert caplog.messages == ["ignoring the unknown parameter 'treshold'; did you mean threshold?"]


@pytest.mark.parametrize("name", ["treshold", "Threshold", "missing-value", "predict_probas"])
def test_outside_fils_configs_a_misspelt_parameter_is_refused_but_not_a_note(name):
    model = read_model(trained("binary"))
    with pytest.raises(ConfigError, match=f"there is no parameter '{name}'; did you mean"):
        check_config(config(**{name: 1}), model)
    assert check_config(config(threshold_source="risk team", owner="me"), model).parameters == Parameters()


@pytest.mark.parametrize(
    ("kind", "warns"), [("binary", False), ("multilabel", False), ("forest", False), ("multiclass", True)]
)
def test_a_threshold_that_cannot_apply_gets_a_warning(caplog, kind, warns):
    check_config(config(**CLASSES, threshold=0.2), read_model(trained(kind)))
    assert ("threshold has no effect" in caplog.text) == warns


@pytest.mark.parametrize(
    ("files", "text", "parameters", "outcome"),
    [
        ("xgboost.json xgboost.model", "", {}, "xgboost.model"),
        ("xgboost.json xgboost.model", "", {"model_type": "xgboost_json"}, "xgboost.json"),
        ("xgboost.ubj", "", {"model_type": "xgboost_ubj"}, "xgboost.ubj"),
        ("checkpoint.tl", "", {"model_type": "treelite_checkpoint"}, "checkpoint.tl"),
        ("catboost.json", "", {"model_type": "catboost_json"}, "catboost.json"),
        ("model.txt README.md", "", {}, "model.txt"),
        ("fraud.json fraud.json.filbert.json .DS_Store", "", {}, "fraud.json"),
        ("a.txt model.txt", 'default_model_filename: "a.txt"', {"model_type": "lightgbm"}, "a.txt"),
        ("xgboost.json model.txt", "", {}, "holds model.txt, xgboost.json; set model_type"),
        ("xgboost.json", "", {"model_type": "lightgbm"}, "'lightgbm', whose file is model.txt, but .* xgboost.json"),
        ("model.txt", 'default_model_filename: "a.txt"', {}, "is 'a.txt', but .* holds model.txt"),
        ("", "", {}, "holds no files"),
    ],
)
def test_finding_the_model_file(tmp_path, files, text, parameters, outcome):
    for name in files.split():
        (tmp_path / name).touch()
    if outcome in files.split():
        assert find_model_file(config(text, **parameters), tmp_path) == tmp_path / outcome
    else:
        with pytest.raises(FilbertError, match=outcome):
            find_model_file(config(text, **parameters), tmp_path)
