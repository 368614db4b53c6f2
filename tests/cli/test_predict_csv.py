"""CSV files as people save them: each gives the training library's answer, or names the flag that will."""

import csv
import gzip

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest

from filbert.tables import records, text
from tests.cli.conftest import Trained


def saved(rows, **options):
    return rows.to_csv(**{"index": False} | options)


@pytest.fixture
def predict(filbert, tmp_path):
    def predict(model, content, *flags, name="rows.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return filbert("predict", model.path, tmp_path / name, "--engine", "numpy", "--margin", *flags)

    return predict


def assert_right(outcome, model):
    is_named = hasattr(model.estimator, "booster_")
    truth = (
        model.estimator.predict(model.rows, raw_score=True) if is_named else model.estimator.predict(model.rows.values)
    )
    np.testing.assert_allclose(outcome.table["margin"], truth, rtol=1e-5)
    assert outcome.warnings == ""


HARMLESS = {
    "plain": saved,
    "semicolons": lambda rows: saved(rows, sep=";"),
    "tabs": lambda rows: saved(rows, sep="\t"),
    "bars": lambda rows: saved(rows, sep="|"),
    "BOM and CRLF": lambda rows: "\ufeff" + saved(rows, lineterminator="\r\n"),
    "BOM, quotes, semicolons": lambda rows: "\ufeff" + saved(rows, sep=";", quoting=csv.QUOTE_ALL),
    "CR": lambda rows: saved(rows, lineterminator="\r"),
    "blank lines": lambda rows: "\n" + saved(rows, sep=";").replace("\n", "\n\n") + "  \n",
    "no last newline": lambda rows: saved(rows).rstrip("\n"),
    "spaces": lambda rows: saved(rows).replace(",", ", "),
    "trailing delimiter": lambda rows: saved(rows).replace("\n", ",\n"),
    "pandas index": lambda rows: saved(rows, index=True),
    "pandas index saved twice": lambda rows: saved(rows.rename_axis("Unnamed: 0").reset_index(), index=True),
    "spaces before quotes": lambda rows: saved(rows).replace(",DE", ', "DE"'),
    "NULL": lambda rows: saved(rows, na_rep="NULL"),
    "nan": lambda rows: saved(rows, na_rep="nan"),
    "decomposed accents": lambda rows: saved(rows).replace("ô", "o\u0302"),
    "capitals": lambda rows: saved(rows.rename(columns=str.upper)),
}
NEEDS_A_FLAG = {
    "decimal comma": (lambda rows: saved(rows, sep=";", decimal=","), ["--decimal", ","]),
    "UTF-16": (lambda rows: saved(rows, sep="\t").encode("utf-16"), ["--encoding", "utf-16"]),
    "cp1252": (lambda rows: saved(rows.assign(**{"": "é"})).encode("cp1252"), ["--encoding", "cp1252"]),
    "title": (lambda rows: "Payments\n\n" + saved(rows), ["--skip-rows", "2"]),
    "sep line": (lambda rows: "sep=;\n" + saved(rows, sep=";"), ["--skip-rows", "1"]),
    "colons": (lambda rows: saved(rows, sep=":"), ["--delimiter", ":"]),
    "no header": (lambda rows: saved(rows, header=False), ["--no-header"]),
    "own missing text": (lambda rows: saved(rows, na_rep="?"), ["--na", "?"]),
    "spreadsheet's empty rows": (lambda rows: saved(rows) + "," * (rows.shape[1] - 1) + "\n", ["--empty-rows", "skip"]),
}


@pytest.fixture(params=["named", "nameless"])
def model(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("form", HARMLESS)
def test_harmless_form(predict, model, form):
    assert_right(predict(model, HARMLESS[form](model.rows)), model)


@pytest.mark.parametrize("form", NEEDS_A_FLAG)
def test_form_that_needs_a_flag(predict, model, form):
    save, flags = NEEDS_A_FLAG[form]
    assert predict(model, save(model.rows)).fails_with("rows.csv", flags[0])
    assert_right(predict(model, save(model.rows), *flags), model)


def test_gzip(predict, named):
    assert_right(predict(named, gzip.compress(saved(named.rows, sep=";").encode()), name="rows.csv.gz"), named)


def test_columns_are_matched_by_name_and_ids_stay_text(predict, named):
    rows = named.rows.iloc[:, ::-1].assign(note='a "long",\nnote', id=[f"{n:03}" for n in range(40)])
    outcome = predict(named, saved(rows), "--keep", "id")
    assert_right(outcome, named)
    assert outcome.table["id"].tolist() == rows["id"].tolist()


def test_without_names_every_other_column_must_be_accounted_for(predict, nameless):
    content = saved(nameless.rows.assign(id=range(40), label=1)[["id", *nameless.rows, "label"]])
    assert predict(nameless, content).fails_with("5 columns", "3 features", "--keep or --drop")
    assert_right(predict(nameless, content, "--keep", "id", "--drop", "label"), nameless)


def test_numbers_as_names(predict, nameless):
    content = saved(nameless.rows.set_axis(range(3), axis=1))
    assert predict(nameless, content).fails_with("--header or --no-header")
    assert_right(predict(nameless, content, "--header"), nameless)


@pytest.mark.parametrize("first", ["1,?,3", "?,?,?", "1,2,3 kg"])
def test_a_first_row_with_text_in_it_is_not_taken_for_a_header(predict, nameless, first):
    assert predict(nameless, f"{first}\n1,2,3\n", "--na", "?").fails_with("--header or --no-header")


def test_an_index_does_not_stand_in_for_a_feature(predict, nameless):
    assert predict(nameless, "Unnamed: 0,a,b\n0,1,2\n").fails_with("2 columns", "3 features")


@pytest.mark.parametrize("n_rows", [5000, 200_000], ids=["first block", "later block"])
def test_a_ragged_row_is_named_and_so_is_one_that_is_not_text(predict, nameless, n_rows):
    content = b"a,b,c\n\n" + b"1,2,3\n" * n_rows
    assert predict(nameless, content + b"1,2\n").fails_with(f"Row #{n_rows + 3}", "Expected 3 columns, got 2")
    assert predict(nameless, content + b"1,\xe9\n").fails_with("0xe9", "--encoding")


def test_empty_rows_can_be_scored(predict, nameless):
    assert predict(nameless, "a,b,c\n1,2,3\n,,\n").fails_with("row 3 holds no values")
    table = predict(nameless, "a,b,c\n1,2,3\n,,\n", "--empty-rows", "score").table
    np.testing.assert_allclose(table["margin"], nameless.estimator.predict([[1, 2, 3], [np.nan] * 3]), rtol=1e-5)


def test_later_blocks_can_differ_from_the_first(predict, nameless, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 64)
    monkeypatch.setattr(text, "FEWEST_ROWS", 4)
    monkeypatch.setattr(records, "MAX_ROW_CHARACTERS", 64)
    table = predict(nameless, "a,b,c\n" + "1,2,\n" * 50 + "700.5,2,0.25\n").table
    truth = nameless.estimator.predict([[1, 2, np.nan]] * 50 + [[700.5, 2, 0.25]])
    np.testing.assert_allclose(table["margin"], truth, rtol=1e-5)
    assert predict(nameless, "a,b,c\n" + "1,2,\n" * 50 + "1,x,3\n").fails_with("row 52, column 'b'", "'x'")
    assert predict(nameless, "a,b,c\n1,2,3\n" + "1" * 200 + ",2,3\n").fails_with("longer than 64 characters")


def test_an_unseen_category_is_missing_with_a_warning(predict, named):
    rows = named.rows.assign(country="de")
    outcome = predict(named, saved(rows))
    truth = named.estimator.predict(rows.astype({"country": "category"}), raw_score=True)
    np.testing.assert_allclose(outcome.table["margin"], truth)
    assert "'country'" in outcome.warnings and "'de'" in outcome.warnings


@pytest.mark.parametrize("name", ["rows.csv", "rows.tsv"])
@pytest.mark.parametrize("other", ["amount, EUR", "a, b, c, d, e, f, g, h", "this|that", "it's"])
def test_a_name_may_hold_another_delimiter(predict, model, name, other):
    content = saved(model.rows.assign(**{other: 1}), sep="\t" if name.endswith("tsv") else ";")
    assert_right(predict(model, content, "--drop", other, name=name), model)


def test_booleans_may_start_late_and_mix_with_numbers(predict, named, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 64)
    monkeypatch.setattr(text, "FEWEST_ROWS", 4)
    written = named.rows.assign(online=[""] * 28 + ["True", "false", "1.0", "0", " TRUE", "NA"] * 2)
    meant = named.rows.assign(online=[np.nan] * 28 + [1, 0, 1, 0, 1, np.nan] * 2)
    assert_right(predict(named, saved(written)), Trained(named.path, named.estimator, meant))


def test_no_rows_give_just_the_header(predict, named):
    assert predict(named, saved(named.rows[:0]), "--proba").out == '"prediction","proba_0","proba_1","margin"\n'


@pytest.mark.parametrize(
    ("spoil", "flags", "fragments"),
    [
        (lambda rows: "", [], ["no rows"]),
        (lambda rows: saved(rows.drop(columns="delta")), [], ["lacks 1", "'delta'"]),
        (lambda rows: saved(rows.iloc[:, [0, 0, 1, 2, 3, 4]]), [], ["'amount' stands for more than one"]),
        (lambda rows: saved(rows) + "1,2\n", [], ["Row #42", "Expected 5 columns, got 2"]),
        (lambda rows: saved(rows.assign(amount="1,054.3")), [], ["row 2, column 'amount'", "1,054.3"]),
        (lambda rows: saved(rows, sep=";"), ["--decimal", ","], ["column 'amount'", "-1234,5"]),
        (saved, ["--drop", "delta"], ["'delta', which the model needs"]),
        (saved, ["--keep", "key"], ["no column 'key'"]),
        (lambda rows: saved(rows.assign(margin=1)), ["--keep", "margin"], ["2 columns named 'margin'"]),
        (lambda rows: saved(rows.iloc[[1] * 999]).encode() + b"1,2,\xe9,0,3\n", [], ["0xe9", "--encoding"]),
    ],
)
def test_faults_are_named(predict, named, spoil, flags, fragments):
    assert predict(named, spoil(named.rows), *flags).fails_with(*fragments)


def test_a_line_of_spaces_is_skipped_between_rows_and_kept_within_a_cell(predict, nameless):
    table = predict(nameless, ' \nid,a,b,c\n"x\n  \ny",1,2,3\n \t\nz,4,5,6\n  ', "--keep", "id").table
    assert table["id"].tolist() == ["x\n  \ny", "z"]
    np.testing.assert_allclose(table["margin"], nameless.estimator.predict([[1, 2, 3], [4, 5, 6]]), rtol=1e-5)


def test_a_kept_column_is_found_whatever_its_case(predict, named):
    rows = named.rows.assign(ID=[f"{n:03}" for n in range(40)])
    outcome = predict(named, saved(rows), "--keep", "id")
    assert_right(outcome, named)
    assert outcome.table.iloc[:, 0].astype(int).tolist() == list(range(40))


def test_categories_that_mix_numbers_and_text(predict, tmp_path):
    rows = pd.DataFrame({"a": np.arange(90.0), "c": pd.Series([1, 2.5, "other"] * 30, dtype="category")})
    estimator = lightgbm.LGBMRegressor(n_estimators=5, min_data_per_group=5, verbose=-1).fit(rows, rows.c.cat.codes)
    estimator.booster_.save_model(tmp_path / "model.txt")
    model = Trained(tmp_path / "model.txt", estimator, rows)
    assert len(set(estimator.predict(rows))) == 3
    assert_right(predict(model, saved(rows)), model)


def test_a_column_that_catboost_never_reads_may_be_absent(predict, tmp_path):
    rows = pd.DataFrame({"unused": 0.0, "a": np.arange(40.0)})
    estimator = catboost.CatBoostRegressor(3, verbose=0, allow_writing_files=False).fit(rows, rows.a)
    estimator.save_model(str(tmp_path / "model.json"), format="json")
    model = Trained(tmp_path / "model.json", estimator, rows)
    assert_right(predict(model, saved(rows[["a"]])), model)
