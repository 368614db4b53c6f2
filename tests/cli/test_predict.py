import io
import os
import pickle
import stat
from contextlib import redirect_stderr

import joblib
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.datasets import load_wine
from sklearn.ensemble import IsolationForest, RandomForestClassifier

import filbert as library
from filbert.tables import scorer
from filbert.tables.columns import Selection
from filbert.tables.records import Dialect

ROWS, CLASSES = load_wine(return_X_y=True)


@pytest.fixture
def predict(filbert, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Small batches, so that every test crosses their boundaries.
    monkeypatch.setattr(scorer, "BATCH_CELLS", 600)
    monkeypatch.setattr(scorer, "FEWEST_ROWS", 1)
    np.save("wine.npy", ROWS)
    return lambda *arguments: filbert("predict", *arguments, "--engine", "numpy")


def test_parquet_in_and_out_with_probabilities_and_shap(predict, named, payments):
    rows = payments[0].iloc[::-2].copy()
    rows.assign(id=np.arange(300) + 2**60).iloc[:, ::-1].to_parquet("rows.parquet", row_group_size=128)
    assert predict(named.path, "rows.parquet", "-o", "out.parquet", "--keep", "id", "--proba", "--shap").status == 0
    table = pd.read_parquet("out.parquet")
    shap = [f"shap_{name}" for name in named.estimator.feature_name_] + ["bias"]
    assert list(table) == ["id", "prediction", "proba_0", "proba_1", *shap]
    np.testing.assert_array_equal(table["id"], np.arange(300) + 2**60)
    np.testing.assert_array_equal(table["prediction"], named.estimator.predict(rows))
    np.testing.assert_allclose(table[["proba_0", "proba_1"]], named.estimator.predict_proba(rows))
    np.testing.assert_allclose(table[shap], named.estimator.predict(rows, pred_contrib=True), atol=1e-9)


def test_parquet_with_a_stored_index_or_no_rows(predict, nameless):
    nameless.rows.iloc[[5, 1, 2]].to_parquet("some.parquet")
    truth = nameless.estimator.predict(nameless.rows.to_numpy()[[5, 1, 2]])
    np.testing.assert_allclose(predict(nameless.path, "some.parquet").table["prediction"], truth, rtol=1e-5)
    nameless.rows[:0].to_parquet("none.parquet")
    assert predict(nameless.path, "none.parquet").out == '"prediction"\n'


@pytest.mark.parametrize("rows", [ROWS, np.asfortranarray(ROWS, ">f4"), ROWS.astype(np.int16)], ids=["f8", "f4", "i2"])
def test_npy_with_several_classes(predict, rows):
    estimator = xgboost.XGBClassifier(n_estimators=5).fit(ROWS, CLASSES)
    estimator.save_model("model.ubj")
    np.save("rows.npy", rows)
    table, rows = predict("model.ubj", "rows.npy", "--shap", "--margin").table, rows.astype(np.float32)
    truth = estimator.get_booster().predict(xgboost.DMatrix(rows), pred_contribs=True)
    np.testing.assert_array_equal(table["prediction"], estimator.predict(rows))
    np.testing.assert_allclose(table.filter(like="margin_"), estimator.predict(rows, output_margin=True), atol=1e-5)
    np.testing.assert_allclose(table[["shap_2_6", "bias_1"]], truth[:, [2, 1], [6, -1]], atol=1e-5)


def test_default_engine(filbert, named, tmp_path):
    named.rows.to_csv(tmp_path / "rows.csv")
    table = filbert("predict", named.path, tmp_path / "rows.csv", "--proba").table
    np.testing.assert_allclose(table["proba_1"], named.estimator.predict_proba(named.rows)[:, 1])


def test_progress_shows_on_a_terminal_only(predict, nameless, monkeypatch):
    monkeypatch.setattr(scorer, "QUIET_SECONDS", 0)
    nameless.rows.to_csv("rows.csv")
    assert predict(nameless.path, "rows.csv").err == ""
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    with redirect_stderr(terminal):
        assert len(predict(nameless.path, "rows.csv").table) == 40
    assert "/40.0 " in terminal.getvalue()


def test_pickles_need_the_flag_and_keep_their_labels(predict):
    estimator = RandomForestClassifier(5, random_state=0).fit(
        ROWS, np.array(["red", 'a "b", c', "rosé"], object)[CLASSES]
    )
    joblib.dump(estimator, "model.joblib", compress=3)
    assert predict("model.joblib", "wine.npy").fails_with("--pickle")
    table = predict("model.joblib", "wine.npy", "--pickle", "--proba").table
    assert table["prediction"].tolist() == estimator.predict(ROWS).tolist()
    np.testing.assert_allclose(table[[f"proba_{label}" for label in estimator.classes_]], estimator.predict_proba(ROWS))


def test_a_versions_threshold_decides_its_labels(predict):
    estimator = RandomForestClassifier(9, max_depth=1, random_state=0).fit(ROWS, np.where(CLASSES == 1, "yes", "no"))
    version = library.add(estimator, "models", name="m")
    with (version.parent / "config.pbtxt").open("a") as config:
        config.write('parameters { key: "threshold" value { string_value: "0.7" } }')
    expected = np.where(estimator.predict_proba(ROWS)[:, 1] > 0.7, "yes", "no")
    assert predict(version, "wine.npy").table["prediction"].tolist() == expected.tolist()
    assert (expected != estimator.predict(ROWS)).any()


def test_several_targets(predict):
    estimator = RandomForestClassifier(5, random_state=0).fit(ROWS, np.column_stack([CLASSES, CLASSES > 0]))
    joblib.dump(estimator, "model.joblib")
    table = predict("model.joblib", "wine.npy", "--pickle", "--proba").table
    np.testing.assert_array_equal(table[["prediction_0", "prediction_1"]], estimator.predict(ROWS))
    np.testing.assert_allclose(table.filter(like="proba_"), np.hstack(estimator.predict_proba(ROWS)))


def test_anomaly_scores(predict, tmp_path):
    estimator = IsolationForest(n_estimators=10, random_state=0).fit(ROWS)
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(estimator))
    table = predict("model.pkl", "wine.npy", "--pickle").table
    np.testing.assert_array_equal(table["prediction"], estimator.predict(ROWS))
    np.testing.assert_allclose(table["score"], estimator.score_samples(ROWS))


def test_iteration_limit_and_missing_value(predict, nameless):
    rows = nameless.rows.to_numpy()
    np.save("rows.npy", np.nan_to_num(rows, nan=-999))
    table = predict(nameless.path, "rows.npy", "--iteration-limit", 3, "--missing-value", -999).table
    np.testing.assert_allclose(table["prediction"], nameless.estimator.predict(rows, iteration_range=(0, 3)), rtol=1e-5)


def test_text_is_no_formula_in_csv_and_is_untouched_in_parquet(predict, nameless):
    ids = ["=1+1", "@SUM(A1)", "-2+3", "+A1", "-5", "-", "a=b"]
    nameless.rows[:7].assign(id=ids).to_csv("rows.csv", index=False)
    table = predict(nameless.path, "rows.csv", "--keep", "id").table
    assert table["id"].tolist() == ["'=1+1", "'@SUM(A1)", "'-2+3", "'+A1", "-5", "-", "a=b"]
    predict(nameless.path, "rows.csv", "--keep", "id", "-o", "out.parquet")
    assert pd.read_parquet("out.parquet")["id"].tolist() == ids


@pytest.mark.parametrize("cell", [[1], {"a": 1}, b"\xff"], ids=["list", "struct", "bytes"])
def test_a_kept_column_that_only_parquet_can_hold(predict, nameless, cell):
    nameless.rows[:1].assign(id=[cell]).to_parquet("rows.parquet")
    assert predict(nameless.path, "rows.parquet", "--keep", "id").fails_with("column 'id'", ".parquet")
    predict(nameless.path, "rows.parquet", "--keep", "id", "-o", "out.parquet")
    assert pd.read_parquet("out.parquet")["id"].equals(pd.read_parquet("rows.parquet")["id"])


def test_tsv_has_tabs_and_a_dash_is_standard_output(predict, nameless, tmp_path):
    nameless.rows.to_csv("rows.csv", index=False)
    predict(nameless.path, "rows.csv", "--margin", "-o", "out.tsv")
    with_commas = predict(nameless.path, "rows.csv", "--margin", "-o", "-").out
    assert with_commas.count(",") == 41 and (tmp_path / "out.tsv").read_text() == with_commas.replace(",", "\t")


def test_a_late_fault_leaves_no_output_and_spares_the_old_one(predict, nameless, tmp_path, monkeypatch):
    monkeypatch.setattr("filbert.tables.text.BLOCK_BYTES", 256)
    (tmp_path / "rows.csv").write_text("a,b,c\n" + "1,2,3\n" * 1000 + "1,2,x\n")
    (tmp_path / "old.csv").write_text("old")
    for flags in [], ["-o", "old.csv"], ["-o", "new.parquet"]:
        assert predict(nameless.path, "rows.csv", *flags).fails_with("row 1002")
    assert (
        sorted(path.name for path in tmp_path.iterdir()) == ["old.csv", "rows.csv", "wine.npy"]
        and (tmp_path / "old.csv").read_text() == "old"
    )


def test_output_goes_through_links_and_pipes_and_keeps_its_mode(predict, nameless, tmp_path):
    np.save("rows.npy", nameless.rows.to_numpy())
    expected = predict(nameless.path, "rows.npy").out
    (tmp_path / "private.csv").touch(0o600)
    (tmp_path / "link.csv").symlink_to("private.csv")
    predict(nameless.path, "rows.npy", "-o", "link.csv")
    assert (tmp_path / "private.csv").read_text() == expected
    assert stat.S_IMODE((tmp_path / "private.csv").stat().st_mode) == 0o600
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        predict(nameless.path, "rows.npy", "-o", "pipe")
        assert pipe.read() == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv"], "absent.csv: there is no such file"),
        (["."], "a folder must hold only Parquet files, and cut.csv.gz is none"),
        (["wine.npy"], "expected (rows, 3)"),
        (["flat.npy"], "shape (3,)"),
        (["objects.npy"], "not a whole .npy file of numbers"),
        (["cut.npy"], "not a whole .npy file"),
        (["cut.parquet"], "cut.parquet: "),
        (["cut.xlsx"], "save the rows as CSV"),
        (["cut.csv.gz"], "cut.csv.gz: "),
        (["good.npy", "--keep", "id"], "no column names"),
        (["good.npy", "--proba"], "needs a classifier"),
        (["good.npy", "-o", "good.npy"], "would overwrite an input"),
        (["good.npy", "-o", "out.npy"], ".csv or .parquet"),
        (["good.npy", "-o", "out.jsonl"], ".csv or .parquet"),
        (["good.npy", "-o", "."], "is a folder"),
        (["good.npy", "-o", "absent/out.csv"], "cannot write absent/out.csv"),
    ],
)
def test_faults_are_named(predict, nameless, tmp_path, arguments, message):
    np.save("good.npy", np.zeros((9, 3)))
    np.save("flat.npy", np.zeros(3))
    np.save("objects.npy", np.zeros((9, 3), object))
    for name in "cut.npy", "cut.parquet", "cut.xlsx", "cut.csv.gz":
        (tmp_path / name).write_bytes((tmp_path / "good.npy").read_bytes()[:-8])
    assert predict(nameless.path, *arguments).fails_with(message)


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_a_wider_file_comes_in_no_more_batches(tmp_path, monkeypatch, name):
    """Each batch costs time for every column, so their product would grow as the square of the width."""
    monkeypatch.setattr(scorer, "BATCH_CELLS", 20_000)
    monkeypatch.setattr("filbert.tables.text.BLOCK_BYTES", 20_000)
    for width in 40, 400:
        rows = pd.DataFrame(np.random.default_rng(0).integers(10, size=(1000, width))).add_prefix("c")
        getattr(rows, "to" + name[4:].replace(".", "_"))(tmp_path / name, index=False)
        forest = library.load(RandomForestClassifier(1, max_depth=1).fit(rows, rows.c0), "numpy")
        extras = scorer.Extras(proba=False, margin=False, shap=False)
        batches = list(scorer.score_file(forest, tmp_path / name, Selection(), Dialect(), extras))
        assert sum(map(len, batches)) == 1000 and len(batches) <= 3
