"""Finding a server and giving it the backend."""

import subprocess
import sys
import sysconfig
from types import SimpleNamespace

import pytest

from filbert import EngineError
from filbert.cli import main
from filbert.serving import installation
from filbert.serving.backends import lay_out_backends
from filbert.serving.installation import Installation, find_installation


def touch(path, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode)
    return path


@pytest.fixture
def bare_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(installation, "find_spec", lambda name: None)
    monkeypatch.setattr(installation, "NVIDIA_SERVER", tmp_path / "opt/bin/tritonserver")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "no Triton server is installed; run: pip install 'filbert[serve]'"),
        ({"platform": "darwin"}, "Triton runs only on Linux"),
        ({"version_info": (3, 13, 0)}, "needs Python 3.11 or 3.12"),
    ],
)
def test_what_is_missing_gets_one_line(bare_machine, tmp_path, monkeypatch, capsys, changes, message):
    system = {"platform": "linux", "version_info": (3, 12, 0)} | changes
    monkeypatch.setattr(installation, "sys", SimpleNamespace(**system))
    assert main(["serve", str(tmp_path)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_python_without_its_shared_library_gets_one_line(tmp_path, monkeypatch):
    root = tmp_path / "pytriton/tritonserver"
    touch(root / "bin/tritonserver")
    touch(root / f"python_backend_stubs/{sysconfig.get_python_version()}/triton_python_backend_stub")
    monkeypatch.setattr(installation, "find_spec", lambda _: SimpleNamespace(submodule_search_locations=[root.parent]))
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path))
    monkeypatch.setitem(sysconfig.get_config_vars(), "LIBDIR", str(tmp_path))
    with pytest.raises(EngineError, match=r"Triton needs libpython3\.\d+\.so\.1\.0"):
        find_installation()


def test_nvidias_server_comes_before_one_on_the_path(bare_machine, tmp_path):
    on_path = touch(tmp_path / "bin/tritonserver", 0o755)
    assert find_installation().program == on_path
    nvidias = touch(tmp_path / "opt/bin/tritonserver", 0o755)
    assert find_installation().program == nvidias
    assert find_installation(on_path).program == on_path
    with pytest.raises(EngineError, match="absent is not a program"):
        find_installation(tmp_path / "absent")


def test_a_servers_other_backends_are_kept_and_its_fil_is_not(tmp_path):
    for name in "fil", "python", "onnxruntime":
        touch(tmp_path / f"opt/backends/{name}/libtriton_{name}.so")
    touch(tmp_path / "mine/custom/model.py")
    lay_out_backends(Installation(tmp_path / "opt/bin/tritonserver"), tmp_path / "mine", tmp_path / "run")
    assert {folder.name: [path.name for path in folder.iterdir()] for folder in (tmp_path / "run").iterdir()} == {
        "fil": ["model.py"],
        "python": ["libtriton_python.so"],
        "onnxruntime": ["libtriton_onnxruntime.so"],
        "custom": ["model.py"],
    }


def test_a_server_without_a_python_backend_is_refused(tmp_path):
    with pytest.raises(EngineError, match="needs Triton's Python backend"):
        lay_out_backends(Installation(tmp_path / "opt/bin/tritonserver"), None, tmp_path / "run")


def test_install_backend_sets_nvidias_aside_only_when_asked(tmp_path, capsys):
    native = touch(tmp_path / "fil/libtriton_fil.so")
    assert main(["install-backend", str(tmp_path)]) == 1
    assert "pass --replace" in capsys.readouterr().err
    assert list(native.parent.iterdir()) == [native]
    assert main(["install-backend", str(tmp_path), "--replace"]) == 0
    assert {path.name for path in native.parent.iterdir()} == {"model.py", "libtriton_fil.so.replaced"}


def test_the_installed_backend_finds_filbert_from_a_python_that_has_no_packages(tmp_path):
    assert main(["install-backend", str(tmp_path)]) == 0
    touch(tmp_path / "fil/triton_python_backend_utils.py")
    script = "import sys; sys.path.append(sys.argv[1]); import model; print(model.TritonPythonModel.__module__)"
    printed = subprocess.check_output([sys.executable, "-I", "-S", "-c", script, tmp_path / "fil"], text=True)
    assert printed == "filbert.backend.isolated.model\n"
