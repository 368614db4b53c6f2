"""The C program and the Java class in `examples` give the trained pipeline's answers."""

import subprocess
from pathlib import Path

import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeRegressor

import filbert
from filbert.export.folder import export_model
from qa.support.loans import trained_pipeline

EXAMPLES = Path(__file__).parents[2] / "examples"
JNA = "/usr/share/java/jna.jar"
JAVAS = sorted({path.resolve() for path in Path("/usr/lib/jvm").glob("*/bin/java")}) or ["java"]
ROW = {"income": 52000, "loan amount": 30000.5, "state": "Québec", "job": "clerk", "term": 60, "owner": False}
ROW |= {"branch": 2**53 + 1, "note": ""}


def expected(**changes):
    """The score and the label, and then each reason's name and value."""
    frame = pd.DataFrame([row := ROW | changes])
    names, values = filbert.load(trained_pipeline()).reasons([row], 3)
    reasons = [(name, value) for name, value in zip(names[0], values[0].tolist(), strict=True) if name]
    assert reasons
    score = pytest.approx(trained_pipeline().predict_proba(frame)[0, 1], abs=1e-6)
    return score, str(trained_pipeline().predict(frame)[0]), reasons


def test_the_c_example(loans_folder, tmp_path):
    flags = ["-Wall", "-Wextra", "-Werror", f"-I{loans_folder}", f"-L{loans_folder}", f"-Wl,-rpath,{loans_folder}"]
    subprocess.run(["cc", EXAMPLES / "score.c", *flags, "-lfilbert", "-o", tmp_path / "score"], check=True)
    for language in "c -std=c99 -pedantic", "c++":
        subprocess.run(
            ["cc", "-fsyntax-only", "-Werror", "-x", *language.split(), loans_folder / "filbert.h"], check=True
        )

    def score(row):
        arguments = [str(part) for pair in row.items() for part in pair]
        command = [tmp_path / "score", loans_folder / "model.filbert", *arguments]
        return subprocess.run(command, env={}, capture_output=True, text=True)

    (_, value), (_, label), *reasons = (line.split(" ", 2) for line in score(ROW | {"owner": 0}).stdout.splitlines())
    assert (float(value), label, [(name, float(value)) for _, value, name in reasons]) == expected()
    refused = score(ROW | {"owner": 0, "state": "TX"})
    assert refused.returncode == 1 and refused.stderr.startswith("column 'state' holds 'TX'")


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    folder, sources = (
        tmp_path_factory.mktemp("classes"),
        [EXAMPLES / "Filbert.java", Path(__file__).with_name("Score.java")],
    )
    subprocess.run(
        ["javac", "--release", "17", "-Xlint:all,-path", "-Werror", "-cp", JNA, "-d", folder, *sources], check=True
    )
    return folder


@pytest.fixture(scope="module")
def dated_folder(tmp_path_factory):
    """Its model gives the hour in UTC, plus 100 for a grade of B."""
    rows = pd.DataFrame({"at": pd.date_range("2024", periods=96, freq="h", tz="UTC"), "grade": ["A"] * 48 + ["B"] * 48})
    step = FunctionTransformer(lambda frame: pd.DataFrame({"sum": frame["at"].dt.hour + 100 * (frame.grade == "B")}))
    pipeline = make_pipeline(step, DecisionTreeRegressor()).fit(rows, step.transform(rows)["sum"])
    export_model(filbert.load(pipeline, sample=rows).model, folder := tmp_path_factory.mktemp("dated"))
    return folder


@pytest.mark.parametrize("java", JAVAS, ids=str)
def test_the_java_class(java, classes, loans_folder, dated_folder):
    options = ["--enable-native-access=ALL-UNNAMED", "-cp", f"{JNA}:{classes}"]
    lines = subprocess.check_output(
        [java, *options, "Score", loans_folder, dated_folder], env={}, text=True, errors="replace"
    ).splitlines()
    changes = {}, {"income": float("nan")}, {"job": None, "branch": 2**53 + 2}
    for line, change in zip(lines, changes, strict=False):
        (value, label, *reasons), (score, own_label, own_reasons) = line.split("\t"), expected(**change)
        assert (float(value), label) == (score, own_label)
        assert list(zip(reasons[::2], map(float, reasons[1::2]), strict=True)) == own_reasons[:2]
    starts = [
        *("column 'state' holds 'TX'", "the model has no column 'incme', and 'income' is left out"),
        *("column 'income' holds a java.util", "column 'job' holds a NUL", "the row has none of the columns"),
        *("123", "123", "123"),
        *("k is 11", f"{loans_folder}/absent/model.filbert: No such file", "1", "the model is closed"),
    ]
    assert [line[: len(start)] for line, start in zip(lines[3:], starts, strict=True)] == starts
