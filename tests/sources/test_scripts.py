"""Serving code beside a model is never run, so a source is refused unless that code only loads the model."""

import shutil

import pytest

import filbert
from tests.sources.test_folders import SAVED, check

NAME = "mlflow_xgboost_booster"
LOADING = '''"""Loads the model."""
import os
import xgboost as xgb

def model_fn(model_dir):
    booster = xgb.Booster()
    booster.load_model(os.path.join(model_dir, "xgboost-model"))
    return booster
'''
HARMLESS = [
    ("code/inference.py", ""),
    ("code/inference.py", LOADING),
    ("inference.py", "import pickle\ndef model_fn(at):\n with open(f'{at}/m', 'rb') as f:\n  return pickle.load(f)"),
    ("train.py", "import pandas\nrows = pandas.read_csv('rows.csv') / 100"),
    ("train.py", "from tuning import best_input_fn_name\n\ndef run(settings):\n    input_fn = open"),
]
CHANGING = [
    *(
        ("code/inference.py", f"{LOADING}\ndef {hook}(rows, other):\n    return rows")
        for hook in ("input_fn", "predict_fn", "transform_fn", "output_fn", "handler")
    ),
    ("code/inference.py", "from preparing import input_fn"),
    ("code/inference.py", "from preparing import *"),
    ("code/inference.py", f"{LOADING}\npredict_fn = print"),
    ("code/inference.py", LOADING.replace("return booster", "return Scaled(booster)")),
    ("code/inference.py", LOADING.replace("return booster", "return booster[:3]")),
    ("code/inference.py", LOADING.replace("return booster", "booster.missing = 0\n    return booster")),
    ("code/inference.py", LOADING.replace("Booster()", "XGBRegressor(missing=0)")),
    ("inference.py", "def model_fn(:"),
    ("code/serve.py", "def input_fn(body, kind):\n    return body / 100"),
    ("score.py", "def init():\n    pass\n\ndef run(raw_data):\n    pass"),
    ("predictor.py", "class Scaling(XgboostPredictor):\n    pass"),
    ("predictor.py", "class Scaling(XgboostPredictor, Logging):\n    pass"),
    ("code/entry.py", "from preparing import input_fn"),
    ("code/entry.py", "from preparing import (\n    load,\n    scale as input_fn,\n)"),
    ("code/entry.py", "input_fn = lambda body, kind: body / 100"),
    ("Inference.py", "import preparing"),
    ("score.py", "def init():\n    pass\n\ndef run(payload):\n    pass"),
    ("model.py", "from kserve import Model\n\nclass Scaling(Model):\n    pass"),
    ("model.py", "class TritonPythonModel:\n    pass"),
]


@pytest.fixture(params=["file", "MLflow", "nested"])
def sources_with(request, tmp_path):
    def sources_with(name, code):
        folder = tmp_path / "model"
        if request.param == "file":
            folder.mkdir()
            shutil.copy(SAVED / NAME / "model.ubj", folder / "xgboost-model")
        else:
            shutil.copytree(SAVED / NAME, folder / "inner" if request.param == "nested" else folder)
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(code)
        return [folder, *(shutil.make_archive(tmp_path / "model", kind, folder) for kind in ("gztar", "zip"))]

    return sources_with


@pytest.mark.parametrize(("name", "code"), HARMLESS, ids=range(len(HARMLESS)))
def test_code_that_changes_nothing(sources_with, name, code, caplog):
    for source in sources_with(name, code):
        check(source, NAME)
    assert caplog.text == ""


@pytest.mark.parametrize(("name", "code"), CHANGING, ids=range(len(CHANGING)))
def test_code_that_may_change_the_rows_or_the_answers(sources_with, name, code):
    sources = sources_with(name, code)
    for source in sources:
        with pytest.raises(
            filbert.UnsupportedModelError, match=f"its {name} may change the rows.*name the model's own"
        ):
            filbert.load(source)
    check(next(path for path in sources[0].rglob("*") if path.name in ("model.ubj", "xgboost-model")), NAME)
