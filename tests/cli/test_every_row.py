"""`predict` and `compare` score every row of their data, or fail."""

import csv
import io
import os
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import filbert as library
from filbert.tables import text

ROWS = pd.DataFrame({"a": np.arange(30.0), "day": np.arange(30) % 3})
ANSWERS = (ROWS.a + 100 * ROWS.day).tolist()


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    return library.add(DecisionTreeRegressor().fit(ROWS, ANSWERS), tmp_path_factory.mktemp("models"), name="m")


@pytest.fixture(params=["predict", "compare"])
def run(request, filbert, version, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(text, "BLOCK_BYTES", 32)
    monkeypatch.setattr(text, "FEWEST_ROWS", 4)
    models = [version] * (1 if request.param == "predict" else 2)
    return lambda *arguments: filbert(request.param, *models, *arguments, "--engine", "numpy")


def check_all_scored(outcome):
    assert outcome.status == 0, outcome.err
    if outcome.out.startswith("old"):
        assert "\nrows        30\n" in outcome.out
    else:
        assert sorted(outcome.table.prediction) == sorted(ANSWERS)


def write_notes(notes, layout="{a},{day},{note}", end="\n"):
    rows = [{"a": "a", "day": "day", "note": "note"}]
    rows += [row | {"note": notes.get(place, "ok")} for place, row in enumerate(ROWS.to_dict("records"))]
    Path("rows.csv").write_text("\n".join(layout.format(**row) for row in rows) + end)
    return "rows.csv"


@pytest.mark.parametrize("layout", ["{a},{day},{note}", "{a};{note};{day}", "{note}\t{a}\t{day}"])
@pytest.mark.parametrize(
    ("notes", "end"),
    [
        ({10: '"urgent'}, ""),
        ({10: '"urgent'}, "\n"),
        ({29: '"urgent'}, ""),
        ({10: '"urgent', 20: '"late"'}, "\n"),
        ({10: '"urgent', 20: '"late'}, "\n"),
        ({10: '"urgent', 20: '5"'}, "\n"),
        ({10: '"urgent', 29: 'very"'}, ""),
        ({10: '"', 11: '"'}, "\n"),
    ],
    ids=str,
)
def test_a_stray_quote_swallows_no_row(run, layout, notes, end):
    data = write_notes(notes, layout, end)
    assert run(data).fails_with(f"row {min(notes) + 2} opens a quote", "--quotes plain")
    check_all_scored(run(data, "--quotes", "plain"))


@pytest.mark.parametrize(
    "note", ['5" disk', '"Bob" Smith', '"a, b"', '"a\n\nb"', '"a ""b""\r\nc"', '"1 High St,\nTown, County, UK\n"']
)
def test_quotes_that_lose_no_row_need_no_flag(run, note):
    check_all_scored(run(write_notes({3: note, 29: note})))


def test_a_cell_may_hold_what_looks_like_rows_if_a_flag_says_so(run):
    data = write_notes({3: '"pasted:\n1,2,3\n4,5,6"'})
    assert run(data).fails_with("row 5", "row 7", "--quotes multiline")
    check_all_scored(run(data, "--quotes", "multiline"))


@pytest.mark.parametrize("line", ["1", "1,2,3,4", "total"])
def test_a_ragged_line_is_not_passed_over(run, line):
    assert run(write_notes({10: f"ok\n{line}"})).fails_with("Row #13", "Expected 3 columns")


def test_in_a_file_of_one_column_a_blank_line_may_be_a_row(filbert, tmp_path):
    rows = pd.DataFrame({"a": [1.0, np.nan, 3.0, np.nan]})
    joblib.dump(DecisionTreeRegressor().fit(rows, [1, 2, 3, 2]), tmp_path / "model.pkl")
    (tmp_path / "rows.csv").write_text('a\n1\n\n3\n""\n')
    command = "predict", tmp_path / "model.pkl", tmp_path / "rows.csv", "--pickle", "--engine", "numpy"
    assert filbert(*command).fails_with("row 3 holds no values", "--empty-rows")
    assert filbert(*command, "--empty-rows", "score").table.prediction.tolist() == [1, 2, 3, 2]
    assert filbert(*command, "--empty-rows", "skip").table.prediction.tolist() == [1, 3]


@pytest.mark.parametrize(("name", "codec"), [("ROWS.CSV.GZ", "gzip"), ("rows.csv.bz2", "bz2"), ("rows.zst", "zstd")])
def test_a_compressed_file_is_read_to_its_end_and_must_have_one(run, name, codec):
    parts = []
    for rows in ROWS[:10].to_csv(index=False), ROWS[10:].to_csv(index=False, header=False):
        with pa.output_stream("part", codec) as file:
            file.write(rows.encode())
        parts.append(Path("part").read_bytes())
    Path(name).write_bytes(whole := b"".join(parts))
    check_all_scored(run(name))
    for length in len(parts[0]) + 5, len(whole) - 9, len(whole) - 1:
        Path(name).write_bytes(whole[:length])
        assert run(name).fails_with(name)


def test_a_second_array_in_a_file_is_not_passed_over(run):
    with Path("rows.npy").open("wb") as file:
        np.save(file, ROWS[:10].to_numpy())
        np.save(file, ROWS[10:].to_numpy())
    assert run("rows.npy").fails_with("more than its first array")


@pytest.fixture
def folder(run):
    ROWS.to_parquet("rows", partition_cols=["day"], basename_template="part{i}.parquet")
    return Path("rows")


def test_links_in_a_folder_are_followed(run, folder):
    for name in "day=2", "day=1/part0.parquet":
        (folder / name).symlink_to((folder / name).rename(f"{len(name)}").resolve())
    for name in "_SUCCESS", "day=0/.part0.parquet.crc", "_committed_1":
        (folder / name).write_text("no rows")
    (folder / "_metadata").write_bytes((folder / "day=0" / "part0.parquet").read_bytes())
    Path("link").symlink_to(folder)
    check_all_scored(run("link"))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "day=3").symlink_to("unmounted"), "day=3 is a broken link"),
        (lambda folder: (folder / "day=0/b.parquet").symlink_to("b.parquet"), "b.parquet is a broken link"),
        (lambda folder: (folder / "day=0/up").symlink_to(".."), "up is a link to a folder that holds it"),
        (lambda folder: os.mkfifo(folder / "day=0/b.parquet"), "neither a file nor a folder"),
        (lambda folder: (folder / "day=0/b.parquet").touch(), "b.parquet is none"),
        (lambda folder: os.truncate(folder / "day=2/part0.parquet", 200), "part0.parquet is none"),
        (lambda folder: ROWS.to_csv(folder / "late.csv"), "late.csv is none"),
        (lambda folder: ROWS.to_parquet(folder / "_late.parquet"), "_late.parquet holds rows"),
        (lambda folder: ROWS.to_parquet(folder / "_temporary", partition_cols=["day"]), "holds rows"),
        (lambda folder: (folder / "day=0/_delta_log").mkdir(), "Delta table"),
    ],
)
def test_nothing_in_a_folder_is_passed_over(run, folder, spoil, message):
    spoil(folder)
    assert run(folder).fails_with(message)


def test_one_partition_of_a_table_is_refused_as_the_table_is(run, folder):
    (folder / "_delta_log").mkdir()
    assert run(folder / "day=0").fails_with("rows is a Delta table")


def test_a_first_row_of_text_is_not_taken_for_a_header(filbert, tmp_path):
    rows = np.array([["a", "x"], ["b", "y"]], object)
    encoder = OneHotEncoder(handle_unknown="ignore")
    joblib.dump(make_pipeline(encoder, DecisionTreeRegressor()).fit(rows, [1, 2]), tmp_path / "model.pkl")
    (tmp_path / "rows.csv").write_text("new,newer\na,x\nb,y\n")
    command = "predict", tmp_path / "model.pkl", tmp_path / "rows.csv", "--pickle", "--engine", "numpy"
    assert filbert(*command).fails_with("--header or --no-header")
    assert filbert(*command, "--header").table.prediction.tolist() == [1, 2]
    assert len(filbert(*command, "--no-header").table) == 3


def test_a_partition_that_cannot_be_listed(run, folder, monkeypatch):
    """Permissions do not bind root, which tests may run as."""
    iterdir = Path.iterdir

    def refusing(path):
        if path.name == "day=1":
            raise PermissionError(13, "Permission denied", str(path))
        return iterdir(path)

    monkeypatch.setattr(Path, "iterdir", refusing)
    assert run(folder).fails_with("Permission denied", "day=1")


def test_random_quoting_gives_the_rows_that_the_csv_module_reads(filbert, version, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 16)
    monkeypatch.setattr(text, "FEWEST_ROWS", 1)
    monkeypatch.chdir(tmp_path)
    random, n_read = np.random.default_rng(0), 0
    for _ in range(150):
        notes = ["".join(random.choice([*'xxxx"" ,', "\n", "\r"], random.integers(4))) for _ in range(6)]
        notes = ['"{}"'.format(note.replace('"', '""')) if random.random() < 0.8 else note for note in notes]
        end = str(random.choice(["\n", "\r\n", "\r"]))
        content = end.join(["a,day,note", *(f"{a},0,{note}" for a, note in enumerate(notes))])
        Path("rows.csv").write_bytes(content.encode())
        flags = "--keep", "a", "--keep", "note", "-o", "out.parquet", "--engine", "numpy"
        if filbert("predict", version, "rows.csv", *flags).status == 0:
            expected = [cells for cells in csv.reader(io.StringIO(content, newline="")) if len(cells) == 3][1:]
            assert pd.read_parquet("out.parquet")[["a", "note"]].to_numpy().tolist() == [row[::2] for row in expected]
            assert len(expected) == 6
            n_read += 1
    assert n_read > 90
