"""Writes the folders that MLflow and Spark save, with the answers of the models that they load from them.

pip install mlflow pyspark skops xgboost-cpu lightgbm catboost
python tests/data/make_saved_models.py tests/data/saved_models
"""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.ml import Pipeline
from pyspark.ml.feature import StandardScaler, VectorAssembler
from pyspark.sql import SparkSession

ROOT = Path(sys.argv[1])
rng = np.random.default_rng(0)
TABLE = pd.DataFrame(rng.integers(-2, 4, (300, 3)) / 2, columns=["income", "age", "debt"])
VALUE = TABLE.income + 2 * (TABLE.age == 0) - (TABLE.debt == -1) + rng.normal(size=300)
BINARY, CLASS = (VALUE > 0.5).astype(int), np.digitize(VALUE, [0, 1])
ROWS = TABLE[:24]


def keep(name, **answers):
    for path in (ROOT / name).rglob("*.crc"):
        path.unlink()
    answers = {method: np.array(list(values)).tolist() for method, values in answers.items()}
    (ROOT / f"{name}.json").write_text(json.dumps(answers) + "\n")


def mlflow_case(name, flavour, model, **options):
    flavour.save_model(model, ROOT / name, pip_requirements=[], **options)
    loaded = flavour.load_model(ROOT / name)
    methods = [method for method in ("predict", "predict_proba") if hasattr(loaded, method)]
    rows = sys.modules["xgboost"].DMatrix(ROWS) if hasattr(loaded, "inplace_predict") else ROWS
    keep(name, **{method: getattr(loaded, method)(rows) for method in methods})


def from_mlflow():
    import catboost
    import lightgbm
    import mlflow
    import xgboost

    stopping = {"n_estimators": 20, "max_depth": 2, "learning_rate": 1.5, "early_stopping_rounds": 2}
    stopped = xgboost.XGBClassifier(**stopping).fit(TABLE[:150], BINARY[:150], eval_set=[(TABLE[150:], BINARY[150:])])
    mlflow_case("mlflow_xgboost_stopped", mlflow.xgboost, stopped)
    mlflow_case(
        "mlflow_xgboost_booster", mlflow.xgboost, xgboost.train({"max_depth": 2}, xgboost.DMatrix(TABLE, VALUE), 2)
    )
    scorer = xgboost.XGBRegressor(n_estimators=2, max_depth=2, objective="binary:logistic").fit(TABLE, BINARY)
    mlflow_case("mlflow_xgboost_regressor", mlflow.xgboost, scorer, model_format="json")
    booster = lightgbm.train({"num_leaves": 3, "verbose": -1}, lightgbm.Dataset(TABLE, VALUE), 2)
    mlflow_case("mlflow_lightgbm_booster", mlflow.lightgbm, booster)
    estimator = lightgbm.LGBMClassifier(n_estimators=2, num_leaves=3, learning_rate=1, verbose=-1)
    mlflow_case("mlflow_lightgbm_skops", mlflow.lightgbm, estimator.fit(TABLE, np.where(BINARY, "bad", "good")))
    small = {"iterations": 2, "depth": 2, "verbose": 0, "allow_writing_files": False}
    mlflow_case("mlflow_catboost", mlflow.catboost, catboost.CatBoostClassifier(**small).fit(TABLE, BINARY))
    plain = catboost.CatBoost({**small, "loss_function": "Logloss"}).fit(TABLE, BINARY)
    mlflow_case("mlflow_catboost_plain", mlflow.catboost, plain)


def from_scikit_learn():
    """Just the descriptions: a pickle suits one release, so the tests write their own beside these."""
    import mlflow
    from sklearn.tree import DecisionTreeRegressor

    for kind in ("skops", "cloudpickle"):
        folder, tree = ROOT / f"mlflow_sklearn_{kind}", DecisionTreeRegressor(max_depth=2).fit(TABLE, VALUE)
        options = {"serialization_format": kind, "skops_trusted_types": ["sklearn.tree._tree.Tree"]}
        mlflow.sklearn.save_model(tree, folder, pip_requirements=[], **options)
        next(folder.glob("model.*")).unlink()


def spark_case(name, estimator, training, rows, save=lambda model, path: model.save(str(path))):
    model = estimator.fit(training)
    save(model, ROOT / name)
    scored = model.transform(rows).toPandas()
    keep(name, predict=scored.prediction, **({"predict_proba": scored.probability} if "probability" in scored else {}))


def from_spark(spark):
    import mlflow
    from xgboost.spark import SparkXGBClassifier, SparkXGBRegressor

    frame = spark.createDataFrame(TABLE.assign(label=BINARY, grade=CLASS, value=VALUE, held=TABLE.index >= 150))
    rows, small = spark.createDataFrame(ROWS), {"n_estimators": 3, "max_depth": 2}
    assembler = VectorAssembler(inputCols=list(TABLE), outputCol="features")
    vectors = assembler.transform(frame), assembler.transform(rows)
    spark_case("spark_missing_zero", SparkXGBClassifier(missing=0.0, **small), *vectors)
    spark_case("spark_two_rounds", SparkXGBClassifier(label_col="grade", iteration_range=(0, 2), **small), *vectors)
    stopping = {"max_depth": 2, "learning_rate": 1.5, "early_stopping_rounds": 2, "validation_indicator_col": "held"}
    spark_case("spark_stopped", SparkXGBRegressor(features_col=list(TABLE), label_col="value", **stopping), frame, rows)

    def to_mlflow(model, path):
        mlflow.spark.save_model(model, str(path), pip_requirements=[])

    stages = [assembler, SparkXGBClassifier(missing=-1.0, **small)]
    spark_case("mlflow_spark", Pipeline(stages=stages), frame, rows, to_mlflow)
    stages[1:] = (
        StandardScaler(inputCol="features", outputCol="scaled"),
        SparkXGBClassifier(features_col="scaled", **small),
    )
    Pipeline(stages=stages).fit(frame).save(str(ROOT / "spark_scaled"))
    for path in (ROOT / "spark_scaled").rglob("*.crc"):
        path.unlink()


os.environ["PYSPARK_PYTHON"] = sys.executable
shutil.rmtree(ROOT, ignore_errors=True)
ROOT.mkdir()
ROWS.to_csv(ROOT / "rows.csv", index=False)
from_mlflow()
from_scikit_learn()
from_spark(SparkSession.builder.master("local[2]").config("spark.ui.enabled", False).getOrCreate())
