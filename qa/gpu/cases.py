"""Trains the models that `qa.gpu.serving` serves, and stores requests with the trained objects' own answers.

The folder that it fills holds no pickle, so the machine with the card needs no training library.
"""

import argparse
import json
import tempfile
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import xgboost
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

import filbert
from qa.examples.raw_columns import TEXTS, make_loans
from qa.support.loans import records_of
from qa.support.models import config_text, save, tensors

N_FEATURES, N_REASONS, MOST_ROWS = 32, 2, 65_536


def store(folder, inputs, answers):
    arrays = {f"in/{name}": cells for name, cells in inputs.items()}
    np.savez_compressed(folder / "requests.npz", **arrays, **{f"out/{name}": cells for name, cells in answers.items()})


def add(root, name, model, **options):
    with tempfile.TemporaryDirectory(dir=root) as scratch:
        filbert.add(model, scratch, name=name, label=True, **options)
        Path(scratch, name).rename(root / name)


def fil_models(root, n_rows, n_trees):
    """As FIL's users write them. `retrained` is a later version of `xgboost`."""
    rows = np.random.default_rng(0).standard_normal((n_rows, N_FEATURES)).round(2).astype(np.float32)
    signal = rows[:, 0] + rows[:, 1] * rows[:, 2] + np.sin(rows[:, 3:9]).sum(axis=1)
    whole, rows[::7, 1] = rows.copy(), np.nan

    def write(name, model, model_type, width, answers, further="", given=rows, **parameters):
        save(model, root / name / "1")
        text = tensors([N_FEATURES], [width], MOST_ROWS) + further + "dynamic_batching {}"
        (root / name / "config.pbtxt").write_text(config_text(text, model_type=model_type, **parameters))
        store(root / name, {"input__0": given}, answers)

    shap = f'output {{name: "treeshap_output" data_type: TYPE_FP32 dims: [3, {N_FEATURES + 1}]}}\n'
    for name, bounds in ("xgboost", [-1, 1]), ("retrained", [-2, 0]):
        model = xgboost.XGBClassifier(n_estimators=n_trees // 3, n_jobs=1).fit(rows, np.digitize(signal, bounds))
        contributions = model.get_booster().predict(xgboost.DMatrix(rows[:256]), pred_contribs=True)
        answers = {"output__0": model.predict_proba(rows), "treeshap_output": contributions}
        write(name, model, "xgboost_json", 3, answers, shap, is_classifier="true", predict_proba="true")
    model = lightgbm.LGBMClassifier(n_estimators=n_trees, n_jobs=1, verbose=-1).fit(rows, (signal > 0).astype(int))
    write("lightgbm", model, "lightgbm", 1, {"output__0": model.predict(rows).astype("f4")}, is_classifier="true")
    model = RandomForestRegressor(n_trees // 3, max_depth=10, max_features=4, random_state=0).fit(whole, signal)
    answers = {"output__0": model.predict(whole).astype("f4")}
    write("forest", model, "treelite_checkpoint", 1, answers, given=whole, is_classifier="false")


def calibrated_model(root, n_rows, n_trees):
    """It takes a matrix, so in CUDA shared memory its steps, its calibration and its classes all stay on the card."""
    rows = np.random.default_rng(0).standard_normal((n_rows, N_FEATURES))
    fold = make_pipeline(StandardScaler(), xgboost.XGBClassifier(n_estimators=n_trees // 3, n_jobs=1))
    model = CalibratedClassifierCV(fold, method="isotonic", cv=2).fit(rows, rows[:, 0] + rows[:, 1] * rows[:, 2] > 0)
    add(root, "calibrated", model, records=False, sample=rows[:100])
    answers = {"output__0": model.predict_proba(rows).astype("f8"), "label_output": model.predict(rows).astype("S")}
    store(root / "calibrated", {"input__0": rows}, answers)


def record_models(root, n_rows, n_trees):
    table, went_bad = make_loans(n_rows)
    table["owner"] = np.where(table.income.fillna(0) % 3 + went_bad > 1, "yes", "no")
    inputs = {name: cells.to_numpy("f8" if name == "income" else "S")[:, None] for name, cells in table.items()}
    inputs["records"] = np.array([[json.dumps(record)] for record in records_of(table)], "S")

    def write(name, model, answers, **options):
        add(root, name, model, records=True, **options)
        scores, labels = model.predict_proba(table).astype("f8"), np.ravel(model.predict(table)).astype("S")
        store(root / name, inputs, {"output__0": scores, "label_output": labels} | answers)

    # Each column makes one feature, so its SHAP value is XGBoost's own for that feature.
    steps = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), ["income"]),
        (OrdinalEncoder(), TEXTS),
        (OneHotEncoder(drop="if_binary"), ["owner"]),
    )
    pipeline = make_pipeline(steps, xgboost.XGBClassifier(n_estimators=n_trees, n_jobs=1)).fit(table, went_bad)
    values = pipeline[-1].get_booster().predict(xgboost.DMatrix(steps.transform(table)), pred_contribs=True)[:, :-1]
    order = np.argsort(-values, axis=1)
    ranked = np.take_along_axis(values.astype("f8"), order, axis=1)[:, : N_REASONS + 1]
    names = np.where(ranked > 0, np.array(table.columns, "S")[order[:, : N_REASONS + 1]], b"")
    # XGBoost works in float32, so it cannot rank values that lie closer than that.
    is_clear = (-np.diff(ranked) > 1e-4).all(axis=1) & (np.abs(ranked) > 1e-4).all(axis=1)
    assert is_clear.mean() > 0.9
    reasons = {"reason_names": names[is_clear, :N_REASONS], "reason_values": ranked[is_clear, :N_REASONS].clip(0)}
    trained_on, table = table, table[is_clear]
    inputs = {name: cells[is_clear] for name, cells in inputs.items()}
    write("pipeline", pipeline, reasons, reasons=N_REASONS)

    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    model = catboost.CatBoostClassifier(n_trees, cat_features=[*TEXTS, "owner"], **quiet)
    write("catboost", model.fit(trained_on, went_bad), {})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rehearsal", action="store_true", help="tiny models")
    args = parser.parse_args()
    args.folder.mkdir(parents=True)
    for write in fil_models, calibrated_model, record_models:
        write(args.folder, *((400, 9) if args.rehearsal else (8192, 300)))


if __name__ == "__main__":
    main()
