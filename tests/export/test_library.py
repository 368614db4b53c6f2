"""The library stands alone, refuses any file but a sound one of its own build, and is clean under sanitizers."""

import os
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import filbert
from filbert.engines.cpu.native import builder
from filbert.engines.cpu.native.instruction_sets import OWN_SETS
from filbert.export import contents, folder, library
from filbert.runtime.toolchain import OLDEST_GLIBC_MINOR, glibc_minor_needed
from qa.L0_e2e.sanitizing import FLAGS
from qa.support import loans
from tests.export import test_batches
from tests.export.calling import Exported, RefusedError, exported

ROOT = Path(__file__).parents[2]
ASK_EACH = """
import contextlib, pickle, sys
from tests.export.calling import Exported, RefusedError
for folder, batches in pickle.load(sys.stdin.buffer):
    for batch in batches:
        with contextlib.suppress(RefusedError):
            print(len(Exported(folder).values(batch)))
"""


def symbols(path, kind):
    listing = subprocess.check_output(["nm", "-D", f"--{kind}-only", "--format=just-symbols", path], text=True)
    return {name.partition("@")[0] for name in listing.split()}


def test_it_gives_just_what_its_header_declares_and_takes_just_the_c_library(loans_folder):
    assert sorted(path.name for path in loans_folder.iterdir()) == ["filbert.h", "libfilbert.so", "model.filbert"]
    path, header = loans_folder / "libfilbert.so", (loans_folder / "filbert.h").read_text()
    given, taken = symbols(path, "defined"), symbols(path, "undefined")
    assert len(given) == 17 and all(name.startswith("filbert_") and f"{name}(" in header for name in given)
    forbidden = {
        "abort",
        "exit",
        "_exit",
        "raise",
        "signal",
        "sigaction",
        "printf",
        "fprintf",
        "puts",
        "write",
        "stderr",
    }
    assert (
        "calloc" in taken and not taken & forbidden and not [name for name in taken if "Py" in name or "assert" in name]
    )


def test_it_needs_no_newer_glibc_than_the_oldest_that_filbert_runs_on(loans_folder):
    assert glibc_minor_needed(loans_folder / "libfilbert.so") == OLDEST_GLIBC_MINOR


def test_a_folder_or_a_pipe_is_refused(loans_folder, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in tmp_path, tmp_path / "pipe":
        with pytest.raises(RefusedError, match="it is no file"):
            Exported(loans_folder, path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "cut short"),
        (lambda data: data[:-64], "cut short"),
        (lambda data: data[:9000] + bytes([data[9000] ^ 1]) + data[9001:], "damaged"),
        (lambda data: b'{"learner": {}}', "not a file that filbert export wrote"),
    ],
)
def test_a_damaged_file_is_refused(damage, message, loans_folder, tmp_path):
    (tmp_path / "bad").write_bytes(damage((loans_folder / "model.filbert").read_bytes()))
    with pytest.raises(RefusedError, match=f"bad: it is {message}"):
        Exported(loans_folder, tmp_path / "bad")


def test_a_file_from_another_build_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "build_id", lambda _: bytes(20))
    with pytest.raises(RefusedError, match="from another build of filbert"):
        exported(filbert.load(loans.trained_pipeline()), tmp_path)


def test_a_processor_that_the_build_does_not_cover_is_told_so(tmp_path, monkeypatch):
    monkeypatch.setattr(contents, "TARGET", replace(contents.TARGET, features=("sve9",)))
    monkeypatch.setattr(folder, "built_sets", lambda: [contents.TARGET.name])
    monkeypatch.setattr(folder, "build_id", lambda _: library.build_id(library.built_sets()))
    with pytest.raises(RefusedError, match="needs sve9, which this processor lacks"):
        exported(filbert.load(loans.trained_pipeline()), tmp_path)


@pytest.mark.skipif(len(OWN_SETS) == 1, reason="this architecture has one instruction set")
def test_plans_for_other_processors_lie_beside_this_ones(loans_folder, tmp_path, monkeypatch):
    """The best set is packed in another process and then passed over, unless this processor has it."""
    sets, forest = library.built_sets(), filbert.load(loans.trained_pipeline())
    monkeypatch.setattr(folder, "built_sets", lambda: [next(iter(OWN_SETS)), *sets])
    monkeypatch.setattr(folder, "build_id", lambda _: library.build_id(sets))
    record = loans.records_of(loans.loans(1)[0])[0]
    np.testing.assert_array_equal(exported(forest, tmp_path).values(record), forest.predict_value([record])[0])
    sizes = [(each / "model.filbert").stat().st_size for each in (loans_folder, tmp_path)]
    assert sizes[0] < sizes[1] < 2 * sizes[0]


def test_a_model_outlives_its_folder_and_a_new_export(tmp_path):
    forest, record = filbert.load(loans.trained_pipeline()), loans.records_of(loans.loans(1)[0])[0]
    model = exported(forest, tmp_path / "folder")
    folder.export_model(filbert.load(loans.trained_catboost()).model, tmp_path / "folder")
    shutil.rmtree(tmp_path / "folder")
    np.testing.assert_array_equal(model.values(record), forest.predict_value([record])[0])


def test_it_is_clean_under_the_sanitizers(tmp_path):
    built, flags = tmp_path / "libfilbert.so", FLAGS
    library.build_library(["gcc"], built, builder.CHECKOUT_CACHE, library.built_sets(), flags)
    linking = [f"-I{library.NATIVE}", built, f"-Wl,-rpath,{tmp_path}", "-pthread", "-lm"]
    subprocess.run(
        ["gcc", *flags, Path(__file__).with_name("stress.c"), *linking, "-o", tmp_path / "stress"], check=True
    )
    forests = {"pipeline": filbert.load(loans.trained_pipeline()), "catboost": filbert.load(loans.trained_catboost())}
    for name, forest in (forests | {"line": test_batches.straight_line()}).items():
        folder.export_model(forest.model, tmp_path / name)
        shutil.copy(built, tmp_path / name)
    for name in forests:
        done = subprocess.run(
            [tmp_path / "stress", f"{name}/model.filbert", "spare"], cwd=tmp_path, capture_output=True
        )
        assert (done.returncode, done.stdout + done.stderr) == (0, b""), done.stderr.decode()

    sound = [test_batches.BATCH, *map(test_batches.with_jobs_as, test_batches.LAYOUTS)]
    numbers = [pa.record_batch([cells], ["any"]) for cells in test_batches.NUMBERS]
    work = (
        (tmp_path / "pipeline", sound + [batch for batch, _ in test_batches.BAD_BATCHES]),
        (tmp_path / "line", numbers),
    )
    names = "libasan.so", "libstdc++.so.6"
    first = [subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip() for name in names]
    variables = os.environ | {"LD_PRELOAD": ":".join(first), "ASAN_OPTIONS": "detect_leaks=0"}
    lengths = subprocess.check_output(
        [sys.executable, "-c", ASK_EACH], input=pickle.dumps(work), cwd=ROOT, env=variables
    )
    assert list(map(int, lengths.split())) == list(map(len, sound + numbers))
