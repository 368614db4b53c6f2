"""Finding a server."""

import sys
import sysconfig
from types import SimpleNamespace

import pytest

from filbert import EngineError
from filbert.cli import main
from filbert.serving import installation
from filbert.serving.installation import find_installation, find_libpython, server_folder


def touch(path, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode)
    return path


@pytest.fixture
def bare_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(installation, "find_spec", lambda name: None)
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


def test_install_servers_comes_before_the_extras_and_that_before_nvidias(bare_machine, tmp_path, monkeypatch):
    touch(tmp_path / "opt/bin/tritonserver", 0o755)
    package = SimpleNamespace(submodule_search_locations=[tmp_path / "packages/pytriton"])
    monkeypatch.setattr(installation, "find_spec", lambda _: package)
    for folder in tmp_path / "packages", server_folder():
        root = folder / "pytriton/tritonserver"
        program = touch(root / "bin/tritonserver")
        touch(root / f"python_backend_stubs/{sysconfig.get_python_version()}/triton_python_backend_stub")
        assert find_installation().program == program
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


def test_nvidias_server_comes_before_one_on_the_path(bare_machine, tmp_path):
    on_path = touch(tmp_path / "bin/tritonserver", 0o755)
    assert find_installation().program == on_path
    nvidias = touch(tmp_path / "opt/bin/tritonserver", 0o755)
    assert find_installation().program == nvidias
    assert find_installation(on_path).program == on_path
    with pytest.raises(EngineError, match="absent is not a program"):
        find_installation(tmp_path / "absent")
