"""Awkward columns from every kind of file: the model's, and the data's."""

import pickle

import joblib
import pytest
import skops.io
from numpy.testing import assert_allclose

import filbert
from tests.cli.running import run_filbert
from tests.inputs.column_types import MODELS, TARGET, forms_of

CASES = [
    ("one-hot", "truths", "objects with nan"),
    ("ordinal", "truths", "objects with None"),
    ("target", "integers", "objects with nan"),
    ("voters", "integers", "objects with nan"),
    ("any gap, ordinal", "text", "nullable"),
    ("histogram categories", "truths", "objects with None"),
    ("lightgbm", "mixed", "category"),
    ("lightgbm", "text", "ordered"),
    ("lightgbm", "integers", "ordered"),
    ("passed to lightgbm", "text", "ordered"),
    ("native voters", "integers", "ordered"),
]


def saved_every_way(model, folder):
    joblib.dump(model, folder / "model.joblib")
    skops.io.dump(model, folder / "model.skops")
    (folder / "mlflow").mkdir()
    (folder / "mlflow" / "model.pkl").write_bytes(pickle.dumps(model))
    (folder / "mlflow" / "MLmodel").write_text("flavors:\n  sklearn:\n    pickled_model: model.pkl\n")
    return [folder / name for name in ("model.joblib", "model.skops", "mlflow")]


@pytest.mark.parametrize(("name", "family", "form"), CASES)
def test_the_trained_objects_answer_from_any_file(name, family, form, tmp_path, capfd, caplog):
    rows = forms_of(family)[form]
    model = MODELS[name]().fit(rows, TARGET)
    expected, version = model.predict(rows), filbert.add(model, tmp_path / "models", name="m", sample=rows)
    for source in *saved_every_way(model, tmp_path), version:
        if "any gap" in name and source.suffix == ".skops":
            continue  # skops itself cannot restore the imputer's pandas.NA.
        forest = filbert.load(source, "numpy", pickle=source.suffix != ".skops")
        assert_allclose(forest.predict(rows), expected, atol=1e-5, err_msg=str(source))
    rows.to_csv(tmp_path / "rows.csv", index=False)
    # A Parquet column has one type, and no Arrow table mixes text and numbers.
    rows.assign(x=rows.x.map(str, na_action="ignore") if family == "mixed" else rows.x).to_parquet(
        tmp_path / "rows.parquet"
    )
    for data in "rows.csv", "rows.parquet":
        scores = run_filbert(capfd, caplog, "predict", version, tmp_path / data, "--engine", "numpy").table
        assert_allclose(scores.iloc[:, -1], expected, atol=1e-5, err_msg=data)
