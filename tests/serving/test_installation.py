"""Finding a server."""

import shutil
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import pytest

from filbert import EngineError
from filbert.cli import main
from filbert.serving import installation
from filbert.serving.installation import Installation, find_installation, find_libpython, server_folder


def touch(path, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode)
    return path


@pytest.fixture
def bare_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(installation, "NVIDIA_SERVER", tmp_path / "opt/bin/tritonserver")
    monkeypatch.setattr(sysconfig, "get_path", lambda _: str(tmp_path / "environment"))
    monkeypatch.delenv("FILBERT_SERVER_DIR", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))


@pytest.mark.parametrize(
    ("system", "message"),
    [("linux", "no Triton server is installed; run: filbert install-server"), ("darwin", "Triton runs only on Linux")],
)
def test_what_is_missing_gets_one_line(bare_machine, tmp_path, monkeypatch, capsys, system, message):
    monkeypatch.setattr(installation, "sys", SimpleNamespace(platform=system))
    assert main(["serve", str(tmp_path)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def server_at(folder, version):
    """It logs its version as Triton does."""
    program = touch(folder / "bin/tritonserver", 0o755)
    program.write_text(f"#!/bin/sh\necho '| server_version   | {version}   |' >&2\nexit 1\n")
    return program


def test_the_newest_server_is_taken(bare_machine, tmp_path, monkeypatch):
    root = server_folder() / "pytriton/tritonserver"
    installed = touch(root / "bin/tritonserver")
    touch(root / f"python_backend_stubs/{sysconfig.get_python_version()}/triton_python_backend_stub")
    server_at(tmp_path, "2.9.0")
    assert find_installation().program == installed
    nvidias = touch(tmp_path / "opt/bin/tritonserver", 0o755)
    (tmp_path / "opt/TRITON_VERSION").write_text("2.70.0dev\n")
    assert (find_installation().program, find_installation().version()) == (nvidias, (2, 70, 0))
    later_on_the_path = server_at(tmp_path / "later", "2.100.1")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{tmp_path}/later/bin")
    assert find_installation().program == later_on_the_path
    monkeypatch.setattr(sysconfig, "get_python_version", lambda: "3.14")
    assert find_installation().program == later_on_the_path


def test_the_images_wrapper_is_not_taken_for_a_server(bare_machine, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(__file__).parents[2] / "ops"))
    with pytest.raises(EngineError, match="no Triton server is installed"):
        find_installation()


def test_the_real_server_says_its_version_from_anywhere(tmp_path):
    ours = find_installation()
    copy = Path(shutil.copy(ours.program, tmp_path))
    libraries = [*ours.library_folders, ours.program.parent.parent / "lib"]
    assert Installation(copy, None, libraries).version() == ours.version() >= (2, 51, 0)


@pytest.mark.parametrize(
    ("pythons", "is_searched", "preloaded"),
    [("29", True, "system"), ("34", True, None), ("29", False, None), ("34", False, "conda/lib"), (None, True, None)],
)
def test_the_server_gets_the_newest_cpp_runtime(tmp_path, monkeypatch, pythons, is_searched, preloaded):
    for folder, version in ("system", "30"), ("conda/lib", pythons):
        if version:
            library = touch(tmp_path / folder / f"libstdc++.so.6.0.{version}")
            library.with_name("libstdc++.so.6").symlink_to(library)
            touch(library.with_name("libgcc_s.so.1"))
    monkeypatch.setattr(installation, "SYSTEM_LIBRARIES", [tmp_path / "system"])
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path / "conda"))
    monkeypatch.setenv("LD_PRELOAD", "mine.so")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "conda/lib") * is_searched)
    expected = [str(tmp_path / preloaded / name) for name in ("libgcc_s.so.1", "libstdc++.so.6")] if preloaded else []
    assert Installation(tmp_path).environment()["LD_PRELOAD"].split(":") == ["mine.so", *expected]


def test_the_wheels_server_needs_a_python_that_it_has_a_stub_for(bare_machine, monkeypatch):
    server_folder().mkdir(parents=True)
    monkeypatch.setattr(sysconfig, "get_python_version", lambda: "3.14")
    with pytest.raises(EngineError, match=r"needs Python 3\.11 to 3\.13, not 3\.14"):
        find_installation()


@pytest.mark.parametrize(
    ("folder", "built_for"),
    [("moved/lib", "install/lib"), ("usr/lib/arch", "usr/lib"), ("usr/lib/arch", "usr/lib/arch"), (None, "usr/lib")],
    ids=["uv and conda", "Debian 11", "Debian 12", "static"],
)
def test_pythons_shared_library(tmp_path, monkeypatch, folder, built_for):
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path / "moved"))
    monkeypatch.setattr(sys, "platlibdir", "lib")
    for name, value in {"LIBDIR": str(tmp_path / built_for), "MULTIARCH": "arch", "LDVERSION": "3.12"}.items():
        monkeypatch.setitem(sysconfig.get_config_vars(), name, value)
    if folder is None:
        with pytest.raises(EngineError, match=r"Triton needs libpython3\.12\.so\.1\.0.*apt-get install libpython3\.12"):
            find_libpython()
    else:
        library = touch(tmp_path / folder / "libpython3.12.so.1.0")
        assert find_libpython() == library


def test_a_named_server_is_taken_whatever_its_age(bare_machine, tmp_path):
    on_path, nvidias = server_at(tmp_path, "2.60.0"), server_at(tmp_path / "opt", "2.70.0")
    assert find_installation().program == nvidias
    assert find_installation(on_path).program == on_path
    with pytest.raises(EngineError, match="absent is not a program"):
        find_installation(tmp_path / "absent")
