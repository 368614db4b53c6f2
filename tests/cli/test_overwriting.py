"""No output takes the place of a part of the data or of a model."""

import shutil
from pathlib import Path

import pytest
from sklearn.ensemble import RandomForestRegressor

import filbert as library
from tests.sources.test_folders import ROWS, SAVED


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "m", "m", "other":
        library.add(RandomForestRegressor(2, random_state=0).fit(ROWS, ROWS.age), "models", name=name)
    shutil.copytree(SAVED / "mlflow_xgboost_booster", "mlflow")
    shutil.copytree(SAVED / "spark_stopped", "spark")
    shutil.copy("mlflow/model.ubj", "model.ubj")
    ROWS.to_csv("rows.csv", index=False)
    ROWS.to_parquet("sample.parquet")
    ROWS.assign(day=ROWS.index % 2).to_parquet("rows", partition_cols=["day"], basename_template="part{i}.parquet")
    Path("rows/day=1").symlink_to(Path("rows/day=1").rename("elsewhere").resolve())
    Path("latest").symlink_to("models/m/2")


PARTS = [
    ("models/m/2", "rows.csv", "models/m/2/checkpoint.tl"),
    ("models/m/2", "rows.csv", "models/m/2/checkpoint.tl.filbert.json"),
    ("models/m/2", "rows.csv", "models/m/config.pbtxt"),
    ("models/m/2", "rows.csv", "models/m/1/checkpoint.tl"),
    ("models/m/2", "rows.csv", "models/m/2/scores.csv"),
    ("models/m", "rows.csv", "models/m/2/checkpoint.tl"),
    ("latest", "rows.csv", "models/m/config.pbtxt"),
    ("latest/checkpoint.tl", "rows.csv", "models/m/config.pbtxt"),
    ("model.ubj", "rows.csv", "model.ubj"),
    ("model.ubj", "rows.csv", "model.ubj.filbert.json"),
    ("model.ubj", "rows.csv", "models/other/config.pbtxt"),
    ("model.ubj", "rows.csv", "models/other/1/checkpoint.tl"),
    ("mlflow", "rows.csv", "mlflow/MLmodel"),
    ("mlflow/model.ubj", "rows.csv", "mlflow/conda.yaml"),
    ("spark", "rows.csv", "spark/model/part-00001"),
    ("model.ubj", "rows.csv", "rows.csv"),
    ("model.ubj", "rows.csv", "sample.parquet"),
    ("model.ubj", "rows", "rows/day=0/part0.parquet"),
    ("model.ubj", "rows", "elsewhere/part0.parquet"),
    ("model.ubj", "rows", "elsewhere/scores.parquet"),
]


@pytest.mark.parametrize(("model", "data", "part"), PARTS)
def test_a_part_is_spared_under_any_name(filbert, model, data, part):
    Path("link.png").symlink_to(part)
    before, flags = contents(), ["--sample", "sample.parquet", "--engine", "numpy"]
    for output in part, "link.png", f"rows/../{part}":
        assert filbert("predict", model, data, "-o", output, *flags).fails_with(f"the output {output} would")
    for models in (model, "model.ubj"), ("model.ubj", model):
        assert filbert("compare", *models, data, "--chart", "link.png", *flags).fails_with("the output link.png would")
    assert contents() == before


@pytest.mark.parametrize("part", ["rows/day=0/part0.parquet", "models/m/config.pbtxt"])
def test_a_hard_link_is_the_same_file(filbert, part):
    Path("scores.csv").hardlink_to(part)
    assert filbert("predict", "models/m/2", "rows", "-o", "scores.csv").fails_with("would overwrite an input")


@pytest.mark.parametrize("output", ["scores.csv", "scores.parquet", "models/scores.csv"])
def test_an_earlier_output_is_replaced(filbert, output):
    for model in "model.ubj", "models/m/2":
        assert filbert("predict", model, "rows.csv", "-o", output, "--engine", "numpy").status == 0


def test_a_failed_comparison_leaves_the_earlier_chart(filbert):
    Path("chart.png").write_text("earlier")
    Path("rows.csv").write_text(Path("rows.csv").read_text() + "1,2\n")
    before = contents()
    assert filbert("compare", "latest", "latest", "rows.csv", "--chart", "chart.png", "--engine", "numpy").status == 1
    assert contents() == before
