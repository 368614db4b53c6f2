"""Small trained models, and model folders around them. The end-to-end tests use these too."""

import io
from functools import cache

import lightgbm
import numpy as np
import treelite
import xgboost
from sklearn.ensemble import RandomForestClassifier

from filbert.backend.native import handover

N_FEATURES = 5
N_ROUNDS = 6
ROWS = np.random.default_rng(0).standard_normal((300, N_FEATURES)).astype(np.float32)
_SIGNAL = ROWS[:, 0] + ROWS[:, 1] * ROWS[:, 2] + 0.5 * ROWS[:, 3]
TWO_CLASSES = (_SIGNAL > 0).astype(int)
THREE_CLASSES = np.digitize(_SIGNAL, [-0.5, 0.5])

_SMALL = {"n_estimators": N_ROUNDS, "max_depth": 3, "n_jobs": 1, "random_state": 0}
_RECIPES = {
    "binary": (xgboost.XGBClassifier(**_SMALL), TWO_CLASSES),
    "multiclass": (xgboost.XGBClassifier(**_SMALL), THREE_CLASSES),
    "softmax": (xgboost.XGBClassifier(objective="multi:softmax", **_SMALL), THREE_CLASSES),
    "multilabel": (xgboost.XGBClassifier(**_SMALL), np.column_stack([TWO_CLASSES, ROWS[:, 4] > 0])),
    "regressor": (xgboost.XGBRegressor(**_SMALL), TWO_CLASSES),
    "two_targets": (xgboost.XGBRegressor(**_SMALL), np.column_stack([_SIGNAL, ROWS[:, 4]])),
    "lightgbm": (lightgbm.LGBMRegressor(verbose=-1, **_SMALL), _SIGNAL),
    "linear": (lightgbm.LGBMRegressor(verbose=-1, linear_tree=True, **_SMALL), _SIGNAL),
    "forest": (RandomForestClassifier(**_SMALL), TWO_CLASSES),
}


@cache
def trained(kind):
    estimator, targets = _RECIPES[kind]
    return estimator.fit(ROWS, targets)


def save(estimator, folder, name=None):
    """Writes the estimator as FIL's users do, under FIL's name for the file unless another is given."""
    folder.mkdir(parents=True, exist_ok=True)
    if isinstance(estimator, xgboost.XGBModel):
        (folder / (name or "xgboost.json")).write_bytes(estimator.get_booster().save_raw("json"))
    elif isinstance(estimator, lightgbm.LGBMModel):
        estimator.booster_.save_model(folder / (name or "model.txt"))
    else:
        treelite.sklearn.import_model(estimator).serialize(folder / (name or "checkpoint.tl"))


def handed_over(model):
    """As a server gets it from the process that reads a large model."""
    handover.write(model, file := io.BytesIO())
    file.seek(0)
    return handover.read(file)


def config_text(text="", **parameters):
    lines = [
        f'parameters {{ key: "{name}" value {{ string_value: "{value}" }} }}' for name, value in parameters.items()
    ]
    return "\n".join(['backend: "fil"', text, *lines, ""])


def write_model(folder, kind, text="", **parameters):
    """A model folder with the kind as version 1, or with no version if the kind is None."""
    folder.mkdir(parents=True, exist_ok=True)
    if kind is not None:
        save(trained(kind), folder / "1")
    (folder / "config.pbtxt").write_text(config_text(text, **parameters))
    return folder


def tensors(input_dims, output_dims, max_batch_size=64, data_type="FP32"):
    """The part of a config that FIL makes its users write."""
    return f"""
        max_batch_size: {max_batch_size}
        input [{{ name: "input__0" data_type: TYPE_{data_type} dims: {input_dims} }}]
        output [{{ name: "output__0" data_type: TYPE_{data_type} dims: {output_dims} }}]
    """
