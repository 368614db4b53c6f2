"""Writes model files, and their answers, with old releases that cannot be installed beside the current ones.

pip install "numpy<2" "setuptools<70" scikit-learn==1.3.2 treelite{,_runtime}==3.9.1 xgboost==1.0.2
python tests/data/make_old_models.py tests/data/old_models

The labels need xgboost==1.3.3 and the LightGBM file lightgbm==2.1.0; name `labels` or `lightgbm` after the folder.
The estimators' files come from `estimator`, under xgboost==1.0.2 and 1.7.6.
"""

import json
import sys
from pathlib import Path

import numpy as np
import sklearn
import treelite
import treelite.sklearn
import xgboost as xgb
from sklearn.ensemble import RandomForestClassifier

rng = np.random.default_rng(0)
ROWS = rng.standard_normal((200, 4)).astype(np.float32)
VALUE = ROWS[:, 0] + ROWS[:, 1] * ROWS[:, 2]
BINARY, CLASS = VALUE > 0.5, np.digitize(VALUE, [-0.5, 0.5])
GAPPY = np.where(rng.random(ROWS.shape) < 0.1, np.float32(np.nan), ROWS)
XGBOOST = f"xgboost {xgb.__version__}"


def keep(name, file_name, trained_with, about, task, **arrays):
    folder = Path(sys.argv[1]) / name
    folder.mkdir(parents=True, exist_ok=True)
    case = {"model": file_name, "trained_with": trained_with, "about": about, "task": task}
    (folder / "case.json").write_text(json.dumps(case, indent=1) + "\n")
    np.savez_compressed(folder / "data.npz", **arrays)
    return str(folder / file_name)


def xgboost_case(name, file_name, about, target, **parameters):
    model = xgb.train({"max_depth": 3, "nthread": 1, **parameters}, xgb.DMatrix(GAPPY, target), 2)
    answers = {
        "value": model.predict(xgb.DMatrix(GAPPY)),
        "margin": model.predict(xgb.DMatrix(GAPPY), output_margin=True),
        "leaf": model.predict(xgb.DMatrix(GAPPY), pred_leaf=True),
    }
    model.save_model(keep(name, file_name, XGBOOST, about, "values", X=GAPPY, **answers))


def checkpoint_cases():
    made_with = f", treelite {treelite.__version__}"
    forest = RandomForestClassifier(3, max_depth=3, random_state=0).fit(ROWS, CLASS)
    about, library = "float64, vector leaves", f"scikit-learn {sklearn.__version__}{made_with}"
    path = keep("tl39_forest", "checkpoint.tl", library, about, "values", X=ROWS, value=forest.predict_proba(ROWS))
    treelite.sklearn.import_model(forest).serialize(path)

    booster = xgb.train({"objective": "multi:softprob", "num_class": 3, "max_depth": 3}, xgb.DMatrix(GAPPY, CLASS), 2)
    about, value = "float32, a tree a class", booster.predict(xgb.DMatrix(GAPPY))
    path = keep("tl39_multiclass", "checkpoint.tl", XGBOOST + made_with, about, "values", X=GAPPY, value=value)
    booster.save_model(path)
    treelite.Model.load(path, "xgboost").serialize(path)


def labels_case():
    model = xgb.XGBClassifier(n_estimators=2, max_depth=2, missing=-9).fit(
        ROWS, np.array(["low", "middle", "high"])[CLASS]
    )
    answers = {"value": model.predict_proba(ROWS), "label": model.predict(ROWS)}
    model.save_model(keep("xgb13_labels", "xgboost.json", XGBOOST, "a label encoder", "values", X=ROWS, **answers))


def estimator_cases():
    """Stopped early, with a value for missing and two trees to a round. The answers are the reloaded estimator's."""
    rows, noisy = np.nan_to_num(GAPPY, nan=-9), VALUE + rng.normal(0, 1, len(ROWS)) > 0.5
    model = xgb.XGBClassifier(n_estimators=9, max_depth=2, learning_rate=1, missing=-9, num_parallel_tree=2)
    model.fit(rows[:100], noisy[:100].astype(int), eval_set=[(rows[100:], noisy[100:])], early_stopping_rounds=2)
    release = "".join(xgb.__version__.split(".")[:2])
    for suffix in ("model", "json", "ubj")[: 2 if release == "10" else 3]:
        name, about = f"xgb{release}_estimator_{suffix}", "stopped early, with a value for missing"
        model.save_model(path := keep(name, f"xgboost.{suffix}", XGBOOST, about, "values"))
        reloaded = xgb.XGBClassifier()
        reloaded.load_model(path)
        as_booster = xgb.Booster(model_file=path).predict(xgb.DMatrix(rows))
        answers = {"value": reloaded.predict_proba(rows)[:, 1], "as_booster": as_booster}
        keep(name, f"xgboost.{suffix}", XGBOOST, about, "values", X=rows, **answers)


def lightgbm_case():
    import lightgbm

    parameters = {"objective": "multiclass", "num_class": 3, "num_leaves": 4, "verbose": -1}
    model = lightgbm.train(parameters, lightgbm.Dataset(GAPPY, CLASS), 1)
    answers = {"value": model.predict(GAPPY), "leaf": model.predict(GAPPY, pred_leaf=True)}
    library, about = f"lightgbm {lightgbm.__version__}", "no line ends the trees"
    model.save_model(keep("lgb21_no_end_of_trees", "model.txt", library, about, "values", X=GAPPY, **answers))


def first_cases():
    xgboost_case("xgb10_pruned", "xgboost.json", "deleted nodes are not counted", VALUE, gamma=15, max_depth=5)
    xgboost_case("xgb10_logitraw", "xgboost.json", "a logit intercept", BINARY, objective="binary:logitraw")
    xgboost_case(
        *("xgb10_dart_forest", "xgboost.model", "legacy binary, unstated parallel trees", CLASS),
        **{"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2, "booster": "dart", "one_drop": 1},
    )
    checkpoint_cases()


if __name__ == "__main__":
    cases = {"": first_cases, "labels": labels_case, "estimator": estimator_cases, "lightgbm": lightgbm_case}
    cases["".join(sys.argv[2:])]()
