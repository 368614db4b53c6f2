"""Archives are read in memory, within the limits."""

import gzip
import io
import pickle
import tarfile
import zipfile

import joblib
import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

import filbert
from filbert.sources import archives
from tests.sources.test_folders import LABELS, ROWS, SAVED, check

MODEL = (SAVED / "mlflow_xgboost_booster" / "model.ubj").read_bytes()


def member(name, content=b"", **fields):
    header = tarfile.TarInfo(name)
    for field, value in ({"size": len(content)} | fields).items():
        setattr(header, field, value)
    return header.tobuf(tarfile.GNU_FORMAT) + content + bytes(-len(content) % tarfile.BLOCKSIZE)


def tar(*members):
    return b"".join(members) + bytes(2 * tarfile.BLOCKSIZE)


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(stored := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stored.getvalue()


@pytest.fixture
def write(tmp_path, monkeypatch):
    (folder := tmp_path / "here").mkdir()
    monkeypatch.chdir(folder)
    return lambda content: (folder / "model.tar.gz").write_bytes(content) and folder / "model.tar.gz"


@pytest.mark.parametrize("pack", [gzip.compress, bytes])
@pytest.mark.parametrize("name", ["xgboost-model", "./xgboost-model", "/opt/ml/model/xgboost-model"])
def test_sagemakers_archive(write, name, pack):
    path = write(pack(tar(member("./", type=tarfile.DIRTYPE), member(name, MODEL), member("report.txt", b"fine"))))
    check(path, "mlflow_xgboost_booster")
    check(path.parent, "mlflow_xgboost_booster")


def test_nothing_is_unpacked_and_no_link_is_followed(write, tmp_path):
    (tmp_path / "other").write_bytes(MODEL)
    strays = member("../escaped", b"x"), member(str(tmp_path / "absolute"), b"x")
    link = member("link", type=tarfile.SYMTYPE, linkname=str(tmp_path / "other"))
    with pytest.raises(filbert.ModelError, match="holds no model file"):
        filbert.load(write(tar(*strays, link)))
    check(write(tar(*strays, link, member("model", MODEL))), "mlflow_xgboost_booster")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["here", "model.tar.gz", "other"]


@pytest.mark.parametrize("compress", [0, "gzip", "zlib"])
def test_a_pickle_in_an_archive_needs_the_option(write, compress):
    model = DecisionTreeClassifier(max_depth=2).fit(ROWS, LABELS)
    joblib.dump(model, stored := io.BytesIO(), compress)
    for content in (gzip.compress(tar(member("model.joblib", stored.getvalue()))), stored.getvalue()):
        with pytest.raises(filbert.UnsupportedModelError, match="--pickle"):
            filbert.load(write(content))
        np.testing.assert_array_equal(filbert.load(write(content), "numpy", pickle=True).predict(ROWS), LABELS)
    with pytest.raises(filbert.ConfigError, match="expected True or False"):
        filbert.load(write(pickle.dumps(model)), pickle="no")


BOMB = bytes(1 << 20)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        # These headers have nothing after them, so they are refused before anything is read.
        (lambda: member("model", size=1 << 40), "unpacks to over 524,288 bytes"),
        (lambda: member("header", size=1 << 32, type=tarfile.XHDTYPE), "unpacks to over"),
        (lambda: member("name", size=1 << 32, type=tarfile.GNUTYPE_LONGNAME), "unpacks to over"),
        (lambda: gzip.compress(tar(*[member(f"{n}", BOMB[:100_000]) for n in range(9)])), "unpacks to over"),
        (lambda: gzip.compress(tar(member("model", MODEL)) + BOMB), "unpacks to over"),
        (lambda: zipped({"model": BOMB}), "unpacks to over"),
        (lambda: tar(*[member(f"{n}") for n in range(51)]), "over 50 files"),
        (lambda: zipped(dict.fromkeys(map(str, range(51)), b"")), "over 50 files"),
        (lambda: zipped(dict.fromkeys(map(str, range(200)), b"")), "list of files takes over 5,000 bytes"),
        (lambda: tar(member("a/" * 99 + "model", MODEL)), "over 32 folders deep"),
        (lambda: tar(member("a"), member("a/model", MODEL)), "both a file and a folder"),
        (lambda: zipped({"model": MODEL}, zipfile.ZIP_BZIP2), "other than deflate"),
        (lambda: tar(member("inner.tar.gz", gzip.compress(tar(member("model", MODEL))))), "within another"),
        (lambda: tar(member("a", MODEL), member("b", MODEL)), "'a', 'b'; unpack it and name the one"),
        (lambda: member("a", MODEL) + b"?" + tar(member("b", MODEL))[1:], "not all of its files can be listed"),
        (lambda: member("a", MODEL), "cut short"),
    ],
)
def test_archives_that_are_refused(write, monkeypatch, make, message):
    monkeypatch.setattr(archives, "SMALL_BYTES", 1 << 19)
    monkeypatch.setattr(archives, "MAX_GROWTH", 20)
    monkeypatch.setattr(archives, "MAX_FILES", 50)
    monkeypatch.setattr(archives, "MAX_ZIP_DIRECTORY_BYTES", 5000)
    with pytest.raises(filbert.ModelError, match=f"model.tar.gz: .*{message}"):
        filbert.load(write(make()))


@pytest.mark.parametrize(
    "whole", [gzip.compress(tar(member("model", MODEL))), zipped({"m": MODEL})], ids=["tar", "zip"]
)
def test_damage_is_refused_or_changes_nothing(write, whole):
    rng, n_refused = np.random.default_rng(0), 0
    for place in [*rng.integers(1, len(whole), size=60), *range(len(whole) - 80, len(whole))]:
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 0x41]) + whole[place + 1 :]):
            try:
                check(write(damaged), "mlflow_xgboost_booster")
            except filbert.ModelError:
                n_refused += 1
    assert n_refused > 200
