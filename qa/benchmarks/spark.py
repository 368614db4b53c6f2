"""A pipeline on a local Spark, by `mapInArrow` and by MLflow's `spark_udf`: python -m qa.benchmarks.spark"""

import os
import sys
import tempfile
from time import perf_counter

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession, functions

import filbert
from qa.support.loans import fit_pipeline, loans

N_ROWS, N_TREES, N_CORES, N_TURNS = 600_000, 500, 2, 3


def ways_to_score(spark, pipeline, folder):
    import mlflow

    shared = spark.sparkContext.broadcast(filbert.load(pipeline, "cpu", threads=1))

    def by_filbert(batches):
        for batch in batches:
            yield pa.record_batch({"score": shared.value.predict_proba(batch)[:, 1]})

    def by_nothing(batches):
        for batch in batches:
            yield pa.record_batch({"score": np.zeros(len(batch))})

    options = {"pyfunc_predict_fn": "predict_proba", "pip_requirements": [], "serialization_format": "cloudpickle"}
    mlflow.sklearn.save_model(pipeline, f"{folder}/model", **options)
    udf = mlflow.pyfunc.spark_udf(spark, f"{folder}/model", "array<double>", env_manager="local")
    return {
        "filbert, by mapInArrow": lambda rows: rows.mapInArrow(by_filbert, "score double"),
        "MLflow's spark_udf": lambda rows: rows.select(udf(functions.struct(*rows.columns))[1].alias("score")),
        "mapInArrow that scores nothing": lambda rows: rows.mapInArrow(by_nothing, "score double"),
    }


def main():
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable, MLFLOW_DISABLE_TELEMETRY="true")
    pipeline, table = fit_pipeline(*loans(8000), N_TREES), loans(N_ROWS, seed=1)[0]
    builder = SparkSession.builder.master(f"local[{N_CORES}]").config("spark.ui.enabled", "false")
    with tempfile.TemporaryDirectory() as folder, builder.config("spark.log.level", "ERROR").getOrCreate() as spark:
        table.to_parquet(f"{folder}/rows", row_group_size=N_ROWS // N_CORES)
        rows = spark.read.parquet(f"{folder}/rows").repartition(N_CORES).cache()
        ways, sums, times = ways_to_score(spark, pipeline, folder), {}, {}
        for _ in range(N_TURNS + 1):
            for name, score in ways.items():
                start = perf_counter()
                sums[name] = score(rows).agg(functions.sum("score")).first()[0]
                times.setdefault(name, []).append(perf_counter() - start)
    ours, theirs, _ = sums.values()
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)
    print(f"| {N_ROWS:,} rows, {N_TREES} trees, {N_CORES} cores | seconds | rows a second |\n| --- | ---: | ---: |")
    for name, own in times.items():
        print(f"| {name} | {np.median(own[1:]):.2f} | {N_ROWS / np.median(own[1:]):,.0f} |")


if __name__ == "__main__":
    main()
