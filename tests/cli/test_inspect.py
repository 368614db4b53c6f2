import shutil

import pytest


def test_describes_a_model(filbert, named):
    outcome = filbert("inspect", named.path, "--iteration-limit", 7, "--missing-value", -1, "--engine", "numpy")
    facts = {line[:15].strip(): line[15:] for line in outcome.out.splitlines()}
    nodes = named.estimator.booster_.trees_to_dataframe().query("tree_index < 7")
    assert "compares doubles, so rounding to float32 can change" in facts.pop("precision")
    assert facts == {
        "library": "LightGBM (model_type lightgbm)",
        "task": "binary classification",
        "trees": f"7 ({len(nodes)} nodes)",
        "rounds": "7",
        "depth": str(nodes["node_depth"].max() - 1),
        "features": "5: 'amount', 'account_age', 'country', 'online', 'delta'",
        "categorical": "'country'",
        "codes": "'country': 0 '01', 1 'Côte', 2 'DE', 3 'NA'",
        "missing value": "-1.0",
        "outputs": "1",
        "labels": "0, 1",
        "SHAP": "yes",
        "engine": "numpy",
    }


def test_prints_the_program(filbert, named):
    lines = filbert("inspect", named.path, "--program").out.splitlines()
    assert lines[0] == "%0: float64[5] = input(number=0)"
    assert lines[-1].endswith("forest=0, form=1)") and " = scores(" in lines[-1]


@pytest.fixture
def repository(tmp_path, nameless):
    def add(name, config, versions=(1,), file="xgboost.json"):
        (tmp_path / name).mkdir()
        for number in versions:
            (tmp_path / name / str(number)).mkdir()
            shutil.copy(nameless.path, tmp_path / name / str(number) / file)
        if config is not None:
            (tmp_path / name / "config.pbtxt").write_text(config)

    return add


FIL = 'backend: "fil"\n'


@pytest.mark.parametrize(
    ("name", "config", "fragments"),
    [
        ("bad", FIL + 'input { name: "input__0" dims: 4 }', ["[4]", "[3]"]),
        ("bad", FIL + 'parameters { key: "model_type" value { string_value: "lightgbm" } }', ["model.txt"]),
        ("bad", FIL + "max_batch_sise: 1", ["config.pbtxt:2", "max_batch_sise"]),
        ("bad", FIL + 'name: "other"', ["'other'", "'bad'"]),
        ("bad", FIL + "version_policy { specific { versions: 2 } }", ["bad/2"]),
        ("bad", FIL + 'default_model_filename: "a b"', ["'a b'"]),
        ("bad", FIL + "max_batch_size: -1", ["max_batch_size is -1"]),
        ("bad", FIL + "max_batch_size: 8 dynamic_batching { preferred_batch_size: [4, 9] }", ["is 9", "8"]),
        ("bad", FIL + "dynamic_batching { preferred_batch_size: 4 }", ["max_batch_size, which the config must"]),
        ("bad", FIL + "instance_group { kind: KIND_CPU gpus: 0 }", ["KIND_CPU lists gpus"]),
        ("bad", FIL + 'output { name: "output__0" label_filename: "labels.txt" }', ["'labels.txt'"]),
        ("bad", None, ['backend: "fil"']),
        (".ipynb_checkpoints", None, ["hidden folder"]),
        ("bad name", FIL, ["cannot name a model"]),
    ],
)
def test_a_faulty_model_is_reported_and_the_others_are_still_checked(
    filbert, repository, tmp_path, name, config, fragments
):
    repository(name, config)
    repository("good", FIL)
    outcome = filbert("inspect", tmp_path)
    faulty, good = outcome.out.splitlines()
    assert outcome.status == 1 and faulty.startswith("FAULTY") and all(fragment in faulty for fragment in fragments)
    assert good == "ok       good/1: 20 trees, 3 features -> output__0 [1]"


def test_checks_what_triton_would_load_with_this_backend(filbert, repository, tmp_path):
    repository("all", FIL + "version_policy { all {} }", versions=(2, 10))
    repository("latest", FIL, versions=(2, 10, "011"))
    repository("net", 'platform: "onnxruntime_onnx"')
    repository("script", None, file="model.py")
    repository("suffix.fil", None)
    (tmp_path / "latest" / "2" / "xgboost.json").write_text("{")
    outcome = filbert("inspect", tmp_path)
    assert outcome.status == 0
    assert [" ".join(line.partition(":")[0].split()) for line in outcome.out.splitlines()] == [
        *("ok all/2", "ok all/10", "ok latest/10"),
        *("skipped net", "skipped script", "ok suffix.fil/1"),
    ]
    assert filbert("inspect", tmp_path / "latest").out.startswith("ok       latest/10")
    assert filbert("inspect", tmp_path / "suffix.fil").out.startswith("ok       suffix.fil/1")


def test_a_warning_names_its_model(filbert, repository, tmp_path):
    repository("noted", FIL + 'parameters { key: "owner" value { string_value: "risk" } }')
    assert "noted/1: ignoring the unknown parameter 'owner'" in filbert("inspect", tmp_path).warnings


def test_folders_that_cannot_be_checked(filbert, repository, tmp_path):
    assert filbert("inspect", tmp_path).fails_with("holds no model folders")
    repository("empty", FIL, versions=())
    assert "no version folder" in filbert("inspect", tmp_path).out
    assert filbert("inspect", tmp_path, "--iteration-limit", 2).fails_with("its configs say")


def test_a_repository_that_lacks_its_configs_does_not_pass_for_a_model(filbert, repository, tmp_path):
    repository("lone", None)
    assert [filbert("inspect", path).status for path in (tmp_path, tmp_path / "lone")] == [1, 1]
    assert "trees" in filbert("inspect", tmp_path / "lone" / "1", "--engine", "numpy").out
