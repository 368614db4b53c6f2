"""A config that FIL would load is answered as FIL answers it, in the server and offline. No other config is."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal

import filbert
from filbert import ConfigError
from filbert.backend.answers import DTYPES
from qa.support.models import ROWS, TWO_CLASSES, config_text, save, tensors, trained, write_model
from tests.backend.fake_triton import Served, TritonModelException
from tests.cli.running import run_filbert

XGBOOST = {"model_type": "xgboost_json"}
FOREST = {"model_type": "treelite_checkpoint", "is_classifier": "true", "threshold": 0.8}
WHOLE = tensors([5], [1])
LEGACY = Path(__file__).parents[1] / "data/old_models/xgb17_legacy_binary"
LEGACY_ROWS = np.zeros((4, filbert.load(LEGACY / "xgboost.model", "numpy").n_features), np.float32)


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {name: text for name, text in os.environ.items() if "FILBERT" not in name})


@pytest.fixture
def serve(tmp_path):
    return lambda kind, text=WHOLE, **parameters: Served(write_model(tmp_path / kind, kind, text, **parameters))


@pytest.mark.parametrize(
    ("variable", "text", "parameters", "shape"),
    [
        ("", WHOLE, XGBOOST, (4,)),
        ("", tensors([-1, 5], [1], 0), XGBOOST, (4,)),
        ("", WHOLE, XGBOOST | {"is_classifier": "false", "cpu_nthread": 1, "owner": "risk"}, (4,)),
        ("", WHOLE, {}, (4, 1)),
        ("", "", XGBOOST, (4, 1)),
        ("", 'input {name: "input__0" dims: 5} output {name: "output__0" dims: 1}', XGBOOST, (4, 1)),
        ("", WHOLE + 'output {name: "treeshap_output"}', XGBOOST, (4, 1)),
        ("", WHOLE + 'output {name: "margin_output" data_type: TYPE_FP32 dims: 1}', XGBOOST, (4, 1)),
        ("", WHOLE.replace("FP32 dims: [1]", "FP64 dims: [1]"), XGBOOST, (4, 1)),
        ("", WHOLE, XGBOOST | {"is_classifier": "False"}, (4, 1)),
        ("", WHOLE, XGBOOST | {"like_fil": "false"}, (4, 1)),
        ("", "", {"like_fil": "true"}, (4,)),
        ("0", WHOLE, XGBOOST, (4, 1)),
        ("1", "", {}, (4,)),
        ("true", WHOLE, XGBOOST | {"like_fil": "false"}, (4, 1)),
    ],
)
def test_shapes(serve, variable, text, parameters, shape):
    os.environ["FILBERT_LIKE_FIL"] = variable
    served = serve("regressor", text, **parameters)
    assert served.infer(ROWS[:4]).shape == shape
    assert served.config["output"][0]["dims"] in ([1], ["1"]) and served.config.get("parameters", {}).keys() == {
        *parameters
    }


def test_every_axis_of_one_is_dropped_but_the_rows(serve):
    served = serve("binary", WHOLE + 'output {name: "treeshap_output" data_type: TYPE_FP32 dims: [1, 6]}', **XGBOOST)
    assert (served.infer(ROWS[:1]).shape, served.infer(ROWS[:1], "treeshap_output").shape) == ((1,), (1, 6))


@pytest.mark.parametrize("name", ["xgboost.model", "trees.bin"])
def test_a_file_in_fils_default_format_needs_no_model_type(tmp_path, name):
    text = tensors([LEGACY_ROWS.shape[1]], [1]) + f'default_model_filename: "{name}"' * (name != "xgboost.model")
    folder = write_model(tmp_path / "m", None, text, is_classifier="false", predict_proba="false")
    (folder / "1").mkdir()
    shutil.copy(LEGACY / "xgboost.model", folder / "1" / name)
    assert Served(folder).infer(LEGACY_ROWS).shape == (4,)


def test_what_add_makes_of_such_a_file_keeps_its_shapes(tmp_path):
    version = filbert.add(LEGACY / "xgboost.model", tmp_path, name="m", answer="value")
    assert Served(version.parent).infer(LEGACY_ROWS).shape == (4, 1)
    for path in version.iterdir():
        if path.name != "xgboost.model":
            path.unlink()
    assert Served(version.parent).infer(LEGACY_ROWS).shape == (4, 1)


def test_add_lets_no_version_change_fils_habits(tmp_path):
    folder = write_model(tmp_path / "m", None, tensors([LEGACY_ROWS.shape[1]], [1]))
    filbert.add(LEGACY / "xgboost.model", tmp_path, name="m")
    retrained = xgboost.XGBClassifier(n_estimators=1).fit(LEGACY_ROWS, [0, 1, 0, 1])
    with pytest.raises(ConfigError, match="their shapes differ until the parameter like_fil is set"):
        filbert.add(retrained, tmp_path, name="m")
    assert [path.name for path in folder.glob("*/")] == ["1"]

    write_model(tmp_path / "two", None, WHOLE, like_fil="true", is_classifier="true", threshold=0.8)
    filbert.add(trained("binary"), tmp_path, name="two")
    with pytest.raises(ConfigError, match="FIL ignores threshold for two output columns, which this one has"):
        filbert.add(trained("forest"), tmp_path, name="two")


def test_a_model_with_two_columns_takes_the_larger_whatever_the_threshold(serve, tmp_path):
    second = trained("forest").predict_proba(ROWS)[:, 1]
    assert ((second > 0.5) != (second > 0.8)).any()
    for parameters, expected in ({}, trained("forest").predict(ROWS)), ({"like_fil": "false"}, second > 0.8):
        assert_array_equal(serve("forest", **FOREST, **parameters).infer(ROWS).ravel(), expected)
        assert_array_equal(filbert.load(tmp_path / "forest" / "1", "numpy").predict(ROWS), expected)


@pytest.mark.parametrize("kind", ["binary", "regressor", "lightgbm"])
@pytest.mark.parametrize("text", [WHOLE, ""])
def test_a_version_folder_gives_the_servers_classes_offline(serve, tmp_path, capfd, caplog, kind, text):
    model_type = "lightgbm" if kind == "lightgbm" else "xgboost_json"
    served = serve(kind, text, model_type=model_type, is_classifier="true", threshold=0.7)
    scores = trained(kind).predict_proba(ROWS)[:, 1] if kind == "binary" else trained(kind).predict(ROWS)
    assert ((scores > 0.5) != (scores > 0.7)).any()
    rows = ROWS.astype(DTYPES[served.config["input"][0]["data_type"]])
    assert_array_equal(served.infer(rows).ravel(), scores > 0.7)
    for path in tmp_path / kind, tmp_path / kind / "1", shutil.make_archive(tmp_path / "m", "gztar", tmp_path, kind):
        assert_array_equal(filbert.load(path, "numpy").predict(ROWS), scores > 0.7)
    np.save(tmp_path / "rows.npy", ROWS)
    printed = run_filbert(capfd, caplog, "predict", tmp_path / kind / "1", tmp_path / "rows.npy", "--engine=numpy").out
    assert_array_equal(np.array(printed.split()[1:], float), scores > 0.7)


def test_a_version_takes_its_threshold_to_a_new_config(tmp_path):
    source = write_model(tmp_path / "m", "binary", is_classifier="true", threshold=0.7) / "1"
    served = Served(filbert.add(source, tmp_path, name="other", answer="class").parent)
    assert_array_equal(served.infer(ROWS)[:, 0], trained("binary").predict_proba(ROWS)[:, 1] > 0.7)


@pytest.mark.parametrize(
    ("output_class", "is_classifier", "classifies"),
    [("True", "false", False), ("0", "true", True), ("maybe", "true", True), ("false", "true", False)],
)
def test_output_class_counts_only_if_spelt_exactly(serve, output_class, is_classifier, classifies):
    served = serve("binary", output_class=output_class, is_classifier=is_classifier, **XGBOOST)
    assert np.isin(served.infer(ROWS), [0, 1]).all() == classifies


def test_an_estimators_file_keeps_all_its_trees_for_fil_alone(tmp_path):
    noise = np.random.default_rng(0).permutation(TWO_CLASSES)
    stopped = xgboost.XGBClassifier(early_stopping_rounds=4).fit(ROWS, TWO_CLASSES, eval_set=[(ROWS, noise)], verbose=0)
    best, every = stopped.predict_proba(ROWS)[:, 1], stopped.get_booster().inplace_predict(ROWS)
    assert abs(best - every).max() > 0.1
    folder = filbert.add(trained("binary"), tmp_path, name="m", answer="value").parent
    (folder / "2").mkdir()
    stopped.save_model(folder / "2" / "xgboost.json")
    assert_allclose(filbert.load(folder / "2", "numpy").predict_proba(ROWS)[:, 1], best, atol=1e-6)

    shutil.rmtree(folder / "1")
    (folder / "2").rename(folder / "1")
    for text, expected in (WHOLE, every), ("", best):
        (folder / "config.pbtxt").write_text(config_text(text, **XGBOOST))
        assert_allclose(Served(folder).infer(ROWS).ravel(), expected, atol=1e-6)
        assert_allclose(filbert.load(folder / "1", "numpy").predict_proba(ROWS)[:, 1], expected, atol=1e-6)


def test_a_variable_that_says_neither(serve):
    os.environ["FILBERT_LIKE_FIL"] = "perhaps"
    with pytest.raises(TritonModelException, match="FILBERT_LIKE_FIL is 'perhaps'"):
        serve("regressor")


@pytest.mark.parametrize(("flags", "status"), [([], 0), (["--like-fil"], 0), (["--no-like-fil"], 1)])
def test_inspect_reads_a_config_as_the_server_would(tmp_path, capfd, caplog, flags, status):
    save(trained("regressor"), write_model(tmp_path / "old", None, WHOLE, output_class="maybe", **XGBOOST) / "1")
    outcome = run_filbert(capfd, caplog, "inspect", tmp_path, *flags)
    assert (outcome.status, outcome.warnings) == (status, "")
