import json
import os
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.datasets import load_wine
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import filbert
from filbert import Forest
from filbert.backend.files import read_version
from filbert.readers import export_model
from filbert.repository import addition, publication
from filbert.repository.interface import Interface
from filbert.serving.model_folders import read_config
from tests.backend.fake_triton import Served, TritonModelException
from tests.cli.running import run_filbert

ROWS, CLASSES = load_wine(return_X_y=True)
FRAME = load_wine(as_frame=True).data


@pytest.fixture
def add(capfd, caplog, tmp_path, monkeypatch):
    """Adds an estimator, by way of a pickle, or a file, to ./models."""
    monkeypatch.chdir(tmp_path)

    def add(model, *flags, name="wine"):
        if not isinstance(model, str):
            joblib.dump(model, "model.joblib")
            model, flags = "model.joblib", (*flags, "--pickle")
        return run_filbert(capfd, caplog, "add", model, "models", f"--name={name}", *flags)

    return add


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "models" / "wine"


def boosted(rounds=3, rows=ROWS, classes=CLASSES, **options):
    return xgboost.XGBClassifier(n_estimators=rounds, **options).fit(rows, classes)


def served(folder, version):
    return Forest(read_version(read_config(folder), folder / str(version)), "numpy")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def configure(folder, text):
    folder.mkdir(parents=True)
    (folder / "config.pbtxt").write_text(text)


def parameter(key, text):
    return f'backend: "fil"\nparameters {{ key: "{key}" value {{ string_value: "{text}" }} }}\n'


def test_each_library_becomes_the_next_version_under_one_config(add, folder):
    estimators = [
        boosted(),
        lightgbm.LGBMClassifier(n_estimators=4, verbose=-1).fit(ROWS, CLASSES),
        RandomForestClassifier(5, random_state=0).fit(ROWS, CLASSES),
        catboost.CatBoostClassifier(iterations=6, verbose=False, allow_writing_files=False).fit(ROWS, CLASSES),
    ]
    for version, estimator in enumerate(estimators, 1):
        outcome = add(estimator, "--leaf", "--shap")
        assert (outcome.out, outcome.warnings) == (f"added models/wine/{version}\n", "")
        np.testing.assert_allclose(
            served(folder, version).predict_proba(ROWS), estimator.predict_proba(ROWS), atol=1e-6
        )
    assert [path.name for path in folder.parent.iterdir()] == ["wine"]


def test_flags_declare_tensors(add, folder):
    add(boosted(), "--shap", "--margin", "--leaf", "--per-tree", "--label", "--base-margin", "--fp64", "--kind", "gpu")
    config = read_config(folder)
    tensors = {t["name"]: (t["data_type"], list(map(int, t["dims"]))) for t in config["input"] + config["output"]}
    assert tensors == {
        "input__0": ("TYPE_FP64", [13]),
        "base_margin": ("TYPE_FP64", [3]),
        "output__0": ("TYPE_FP64", [3]),
        "treeshap_output": ("TYPE_FP64", [3, 14]),
        "margin_output": ("TYPE_FP64", [3]),
        "leaf_output": ("TYPE_INT32", [-1]),
        "per_tree_output": ("TYPE_FP64", [-1]),
        "label_output": ("TYPE_STRING", [1]),
    }
    assert config["input"][1]["optional"] and config["instance_group"] == [{"kind": "KIND_GPU"}]
    assert config["dynamic_batching"] == {} and config["max_batch_size"] > 0


def test_keeps_the_best_iteration_and_the_missing_value(add, folder):
    noise = np.random.default_rng(0).permutation(CLASSES)
    estimator = xgboost.XGBClassifier(n_estimators=30, early_stopping_rounds=5, missing=2.0)
    rows = ROWS.round()
    estimator.fit(rows, CLASSES, eval_set=[(rows, noise)], verbose=False)
    add(estimator)
    assert served(folder, 1).n_trees == 3 * (estimator.best_iteration + 1)
    np.testing.assert_allclose(served(folder, 1).predict_proba(rows), estimator.predict_proba(rows), atol=1e-6)


def test_a_file_is_copied_as_it_is_and_anyone_who_may_read_the_repository_can_read_it(add, folder, tmp_path):
    boosted().save_model("model.json")
    (tmp_path / "model.json").chmod(0o600)
    before = os.umask(0o022)
    add("model.json"), add("model.json")
    os.umask(before)
    assert (folder / "2" / "xgboost.json").read_bytes() == (tmp_path / "model.json").read_bytes()
    assert all(path.stat().st_mode & 0o004 for path in (folder, *folder.rglob("*")))


@pytest.mark.parametrize(
    ("config", "file"),
    [
        ('# Mine.\nbackend: "fil"\ndefault_model_filename: "forest.bin"\n', "forest.bin"),
        (parameter("model_type", "xgboost_json"), "xgboost.json"),
    ],
)
def test_an_existing_config_is_respected(add, folder, config, file):
    configure(folder, config)
    (folder / "9").mkdir()
    assert add(boosted(5), "--iteration-limit", 2).out == "added models/wine/10\n"
    assert (folder / "config.pbtxt").read_text() == config and (folder / "10" / file).is_file()
    assert served(folder, 10).n_trees == 6


@pytest.mark.parametrize(
    ("config", "flags", "fragments"),
    [
        ('backend: "fil"\ninput { name: "input__0" dims: 4 }', [], ["[4]", "[13]"]),
        (parameter("model_type", "lightgbm"), [], ["'lightgbm'", "'xgboost"]),
        (parameter("iteration_limit", 1), ["--iteration-limit", 2], ["iteration_limit to 1, not 2"]),
        ('backend: "onnxruntime"', [], ["'onnxruntime'"]),
        ('backend: "fil', [], ["config.pbtxt:1"]),
        ('backend: "fil"\ndefault_model_filename: "../../x"', [], ["no folder"]),
        ('backend: "fil"', ["--shap", "--base-margin"], ["does not declare treeshap_output, base_margin"]),
        ('backend: "fil"', ["--answer", "class"], ["value, not class"]),
        ('backend: "fil"', ["--fp64"], ["TYPE_FP32"]),
        ('backend: "fil"', ["--kind", "gpu"], ["KIND_AUTO"]),
    ],
)
def test_a_model_that_does_not_fit_changes_nothing(add, folder, config, flags, fragments):
    configure(folder, config)
    before = contents(folder.parent)
    outcome = add(boosted(), *flags)
    assert outcome.fails_with("config.pbtxt", *fragments)
    assert contents(folder.parent) == before


def by_country(countries, kind=lightgbm.LGBMClassifier):
    rows = pd.DataFrame({"home country": pd.Series(countries * 30, dtype="category")})
    return kind(n_estimators=2, verbose=-1).fit(rows, np.arange(len(rows)) % 2)


def forest(rows=FRAME, classes=CLASSES):
    return RandomForestClassifier(2, random_state=0).fit(rows, classes)


def by_number():
    rows = pd.DataFrame({"home country": [10, 20] * 30})
    return lightgbm.LGBMClassifier(n_estimators=2, verbose=-1).fit(rows, np.arange(60) % 2)


@pytest.mark.parametrize(
    ("before", "after", "fragment"),
    [
        (forest, lambda: forest(FRAME.iloc[:, ::-1]), "feature 0 is 'proline', not 'alcohol'"),
        (
            lambda: boosted(rows=pd.DataFrame(ROWS).iloc[:, ::-1]),
            lambda: boosted(rows=pd.DataFrame(ROWS)),
            "feature 0 is '0', not '12'",
        ),
        (forest, lambda: forest(FRAME.iloc[:, 1:]), "12 features, not 13"),
        (forest, lambda: forest(classes=CLASSES + 1), "they are 1, 2, 3, not 0, 1, 2"),
        (boosted, lambda: boosted(missing=-1), "means missing is -1.0, not nan"),
        (lambda: by_country(["DE", "FR"]), lambda: by_country(["AT", "DE", "FR"]), "0 means 'AT', not 'DE'"),
        (lambda: by_country(["DE", "FR"]), lambda: by_country(["DE"]), "1 means nothing, not 'FR'"),
        (by_number, lambda: by_country([10, 20]), "0 means 10, not 0"),
        (lambda: by_country([10, 20]), by_number, "0 means 0, not 10"),
        (by_number, lambda: by_country([0, 1], lightgbm.LGBMRegressor), "for regression, not binary classification"),
    ],
)
def test_a_change_that_clients_could_not_notice_is_refused_unless_forced(add, folder, before, after, fragment):
    configure(folder, 'backend: "fil"')
    add(before())
    stored = contents(folder.parent)
    assert add(after()).fails_with("clients of version 1 would be answered wrongly", fragment, "--force")
    assert contents(folder.parent) == stored
    forced = add(after(), "--force")
    assert (forced.out, fragment in forced.warnings) == ("added models/wine/2\n", True)


@pytest.mark.parametrize("dropped_first", [True, False])
def test_catboost_dropping_unused_features_changes_no_order(add, dropped_first):
    models = [catboost.CatBoostClassifier(2, depth=2, verbose=0, allow_writing_files=False) for _ in range(2)]
    for model in models:
        model.fit(FRAME, CLASSES)
    models[not dropped_first].drop_unused_features()
    assert [add(model).status for model in models] == [0, 0]


def test_a_category_after_the_others_changes_no_code(add):
    add(by_country(["DE", "FR"]))
    outcome = add(by_country(["DE", "FR", "US"]))
    assert (outcome.status, outcome.warnings) == (0, "")


def test_a_model_is_compared_with_the_version_that_answers(add, folder):
    add(forest()), add(forest())
    (folder / "2" / "checkpoint.tl").write_text("damaged")
    assert add(forest(classes=CLASSES + 1)).fails_with("clients of version 1")
    add(forest(classes=CLASSES + 1), "--force")
    (folder / "config.pbtxt").write_text(parameter("missing_value", 0) + "version_policy { specific { versions: 1 } }")
    assert add(forest(classes=CLASSES + 1)).fails_with("clients of version 1")
    warnings = add(boosted()).warnings
    assert "sets missing_value to 0.0" in warnings and "does not list version 4" in warnings
    assert "their order is unchecked" in warnings


@pytest.mark.parametrize("kind", [lightgbm.LGBMClassifier, HistGradientBoostingClassifier])
@pytest.mark.parametrize(("offset", "spread"), [(1.7e9, 600), (52.52, 1e-3)], ids=["epoch time", "latitude"])
def test_a_model_that_compares_doubles_gets_them(add, folder, capfd, caplog, kind, offset, spread):
    frame = FRAME.assign(hue=offset + spread * np.random.default_rng(0).random(len(FRAME)))
    estimator = kind(max_depth=2).fit(frame, np.random.default_rng(1).permutation(CLASSES))
    assert (estimator.predict_proba(frame) != estimator.predict_proba(frame.astype(np.float32))).any()
    outcome = add(estimator)
    assert outcome.warnings + outcome.notes == ""
    for config in (folder / "config.pbtxt").read_text(), parameter("predict_proba", "true"):
        (folder / "config.pbtxt").write_text(config)
        served = Served(folder)
        assert served.config["input"][0]["data_type"] == "TYPE_FP64"
        np.testing.assert_allclose(
            served.infer(np.ascontiguousarray(frame)), estimator.predict_proba(frame), atol=1e-12
        )

    add(boosted(rows=frame), name="single")
    assert add(estimator, name="single").fails_with("too coarse for this model's feature(s) 'hue',", "TYPE_FP64")
    assert add(estimator, "--force", name="single").status == 0
    assert "too coarse" in run_filbert(capfd, caplog, "inspect", "models").warnings


def test_an_fp32_config_takes_a_model_that_rounding_seldom_changes(add):
    outcome = add(boosted(rows=ROWS * 1e9))
    assert outcome.warnings + outcome.notes == ""
    outcome = add(lightgbm.LGBMClassifier(n_estimators=4, verbose=-1).fit(ROWS, CLASSES))
    assert (outcome.status, outcome.warnings, "compares doubles" in outcome.notes) == (0, "", True)


def test_a_version_may_not_change_the_type_that_a_config_is_completed_with(add, folder):
    configure(folder, 'backend: "fil"')
    add(boosted())
    doubles = lightgbm.LGBMClassifier(n_estimators=4, verbose=-1).fit(ROWS, CLASSES)
    assert add(doubles).fails_with("its input is TYPE_FP64, not TYPE_FP32")


@pytest.mark.parametrize("exists", [False, True])
def test_what_a_killed_add_left_goes_with_the_next_one_but_not_what_a_live_one_has(folder, monkeypatch, exists):
    if exists:
        filbert.add(boosted(), folder.parent, name="wine")
    with monkeypatch.context() as killed:
        killed.setattr(shutil, "rmtree", lambda *_, **__: None)
        killed.setattr(publication, "_claim", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            filbert.add(boosted(), folder.parent, name="wine")
    (left,) = folder.parent.rglob(".adding-*")
    filbert.add(boosted(), folder.parent, name="other")
    assert not left.exists()
    with publication.publishing_in(folder.parent):
        left.mkdir()
        filbert.add(boosted(), folder.parent, name="other")
        assert left.exists()


def test_dtypes_that_matter_and_are_unknown_take_a_sample(add, folder):
    rows = pd.DataFrame({"age": np.random.default_rng(0).integers(18, 80, 300, np.int8)})
    model = make_pipeline(FunctionTransformer(np.log1p), ExtraTreesRegressor(9, random_state=0)).fit(rows, rows.age % 7)
    rows.to_parquet("sample.parquet")
    for version in "12":
        assert add(model).fails_with("'age'", "--sample") and not (folder / version).exists()
        assert add(model, "--sample", "sample.parquet").out == f"added models/wine/{version}\n"
    np.testing.assert_allclose(Served(folder).infer(rows.to_numpy(float))[:, 0], model.predict(rows))

    export_model(model, folder.with_name("exported") / "1")
    (folder.with_name("exported") / "config.pbtxt").write_text('backend: "fil"')
    with pytest.raises(TritonModelException, match="Give a sample"):
        Served(folder.with_name("exported"))


def test_a_version_folder_is_no_repository(add, capfd, caplog, folder):
    add(boosted())
    outcome = run_filbert(capfd, caplog, "add", "model.joblib", folder / "2", "--name=wine", "--pickle")
    assert outcome.fails_with("is a version of one model")


@pytest.mark.parametrize("name", ["", "..", ".hidden", "a/b", "a b", 'a"\nbackend: "python', "$(a)", "a;b", "a" * 300])
def test_names_that_could_be_taken_for_something_else_are_refused(add, tmp_path, name):
    assert add(boosted(1), name=name).fails_with("name")
    assert not (tmp_path / "models").exists()


def test_refusals_create_nothing(add, tmp_path):
    regressor = xgboost.XGBRegressor(n_estimators=2).fit(ROWS, CLASSES)
    assert add(regressor, "--answer", "proba").fails_with("needs a classifier")
    assert add(regressor, "--label").fails_with("needs a classifier")
    assert add({"not": "a model"}).fails_with("dict")
    assert add("model.joblib").fails_with("--pickle")
    (tmp_path / "cut.json").write_text(json.dumps({"learner": {}}))
    assert add("cut.json").fails_with("cut.json")
    assert not (tmp_path / "models").exists()


def test_a_pickle_is_not_opened_without_the_flag(add, tmp_path):
    class Tells:
        def __reduce__(self):
            return os.mkdir, ("opened",)

    joblib.dump(Tells(), "model.pkl")
    assert add("model.pkl").fails_with("--pickle") and not (tmp_path / "opened").exists()


@pytest.mark.parametrize("exists", [False, True])
def test_concurrent_adds_each_get_a_whole_version(folder, monkeypatch, exists):
    estimators = [boosted(rounds) for rounds in (1, 2, 3, 4)]
    if exists:
        configure(folder, 'backend: "fil"')
    # Every writer has chosen its name before any of them publishes.
    all_chosen, publish, seen = threading.Barrier(4, timeout=60), publication._claim, threading.local()

    def publish_together(staged, target):
        if not vars(seen):
            seen.waited = all_chosen.wait()
        return publish(staged, target)

    monkeypatch.setattr(publication, "_claim", publish_together)
    with ThreadPoolExecutor(4) as pool:
        added = list(pool.map(lambda model: addition.add_model(model, folder.parent, "wine", Interface()), estimators))
    assert sorted(path.name for path in added) == ["1", "2", "3", "4"]
    assert [served(folder, path.name).n_trees for path in added] == [3, 6, 9, 12]
