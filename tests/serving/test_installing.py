"""`filbert install-server`, on a small stand-in for NVIDIA's wheel, and with the real pip and uv on a local index."""

import os
import platform
import shutil
import signal
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import pytest

from filbert import EngineError
from filbert.cli import main
from filbert.serving import server_wheel
from filbert.serving.installation import find_installation, server_folder
from filbert.serving.installer import install_server

ROOT = Path(__file__).parents[2]
INFO = "nvidia_pytriton-0.7.0.dist-info"
KEPT = {
    "pytriton/tritonserver/bin/tritonserver": "#!/bin/sh\necho '  --model-repository'\n",
    "pytriton/tritonserver/backends/python/libtriton_python.so": "",
    "pytriton/tritonserver/backends/python/triton_python_backend_utils.py": "import numpy as np\n",
    "pytriton/tritonserver/caches/local/libtritoncache_local.so": "",
    "nvidia_pytriton.libs/libtritonserver.so": "the server",
    **{f"pytriton/tritonserver/python_backend_stubs/3.{n}/triton_python_backend_stub": "" for n in (11, 12, 13)},
}
LEFT_OUT = {
    "pytriton/__init__.py": "",
    "pytriton/tritonserver/python_backend_stubs/3.8/triton_python_backend_stub": "",
    f"{INFO}/licenses/LICENSE": "",
    f"{INFO}/METADATA": "Metadata-Version: 2.1\nName: nvidia-pytriton\nVersion: 0.7.0\nRequires-Dist: absent\n",
    f"{INFO}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n",
    f"{INFO}/RECORD": "",
}
UV = shutil.which(ROOT / ".venv-uv/bin/uv") or shutil.which("uv")
PIP = shutil.which("pip3", path=Path(sys.base_prefix, "bin")) or shutil.which("pip3")


@pytest.fixture
def wheel(tmp_path, monkeypatch):
    path = tmp_path / "index" / "nvidia-pytriton" / server_wheel.file_name()
    path.parent.mkdir(parents=True)
    (path.parent / "index.html").write_text(f'<!DOCTYPE html><a href="{path.name}">{path.name}</a>')
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in (KEPT | LEFT_OUT).items():
            archive.writestr(name, text)
    monkeypatch.setitem(server_wheel.SHA256, platform.machine(), server_wheel.sha256(path))
    monkeypatch.setenv("FILBERT_SERVER_DIR", str(tmp_path / "a place"))
    return path


@pytest.fixture(params=["pip", "uv"])
def installer(request, wheel, tmp_path, monkeypatch):
    """The only one on the machine. Its configuration names the folder that holds the wheel as its index."""
    uv, pip = (UV, None) if request.param == "uv" else (None, PIP and [PIP])
    if not (uv or pip):
        pytest.skip(f"needs {request.param}")
    monkeypatch.setattr(server_wheel, "_find_uv", lambda: uv)
    monkeypatch.setattr(server_wheel, "_find_pip", lambda: pip)
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    index = wheel.parent.parent.as_uri()
    (tmp_path / "uv.toml").write_text(f'index-url = "{index}"\nno-cache = true\n')
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    for name, value in ("CONFIG_FILE", os.devnull), ("INDEX_URL", index), ("DISABLE_PIP_VERSION_CHECK", "1"):
        monkeypatch.setenv(f"PIP_{name}", value)
    return request.param


def contents():
    folder = server_folder()
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def visible_and_partial():
    return sorted(path.name for path in server_folder().parent.glob("*") if path.suffix != ".lock")


def error_of(capsys, *flags):
    assert main(["install-server", *map(str, flags)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    return line


def test_the_server_alone_comes_from_the_users_index(installer):
    assert main(["install-server"]) == 0
    assert set(contents()) == {*KEPT, "LICENSE", "checksums.json"}
    found = find_installation()
    assert found.flag_names() == ["model-repository"] and os.access(found.stub, os.X_OK)
    assert (found.library_folders[0] / "libtritonserver.so").read_text() == "the server"


def test_an_index_that_has_another_wheel_is_refused(installer, wheel, capfd):
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("pytriton/more.py", "")
    assert main(["install-server"]) == 1
    assert server_wheel.sha256(wheel) in capfd.readouterr().err
    assert visible_and_partial() == []


def test_an_index_without_the_wheel_gets_the_way_to_install_offline(installer, wheel, capsys):
    shutil.rmtree(wheel.parent)
    line = error_of(capsys)
    assert f"{installer} could not fetch" in line and wheel.name in line and "--wheel" in line


@pytest.mark.parametrize(("by_uv", "expected"), [(True, "uv"), (False, "pip")])
def test_of_two_installers_the_one_that_installed_filbert_fetches(wheel, monkeypatch, capsys, by_uv, expected):
    monkeypatch.setattr(server_wheel, "_find_uv", lambda: "false")
    monkeypatch.setattr(server_wheel, "_find_pip", lambda: ["false"])
    monkeypatch.setattr(server_wheel, "_was_installed_by_uv", lambda: by_uv)
    assert f"{expected} could not fetch" in error_of(capsys)


def test_a_local_wheel_needs_no_installer(wheel, monkeypatch, capsys):
    monkeypatch.setattr(server_wheel, "find_spec", lambda _: None)
    monkeypatch.setattr(server_wheel.shutil, "which", lambda _: None)
    assert "neither pip nor uv" in error_of(capsys)
    assert main(["install-server", "--wheel", str(wheel)]) == 0
    assert main(["install-server"]) == 0
    assert capsys.readouterr().out == f"installed {server_folder()}\nalready installed: {server_folder()}\n"


def test_a_wrong_or_absent_local_wheel_is_refused(wheel, capsys):
    wheel.write_bytes(wheel.read_bytes()[:-1])
    assert f"has the SHA-256 {server_wheel.sha256(wheel)}" in error_of(capsys, "--wheel", wheel)
    assert "absent.whl: No such file" in error_of(capsys, "--wheel", "absent.whl")
    assert visible_and_partial() == []


def test_a_server_in_a_named_place_is_found_by_the_variable_or_by_its_program(wheel, tmp_path, monkeypatch, capsys):
    assert main(["install-server", "--wheel", str(wheel), "--directory", str(tmp_path / "named")]) == 0
    assert f"set FILBERT_SERVER_DIR to {tmp_path / 'named'}\n" in capsys.readouterr().out
    with pytest.raises(EngineError, match=r"a place/.* is missing; run: filbert install-server"):
        find_installation()
    monkeypatch.setenv("FILBERT_SERVER_DIR", str(tmp_path / "named"))
    found = find_installation()
    monkeypatch.delenv("FILBERT_SERVER_DIR")
    assert found.program.is_relative_to(tmp_path / "named") and find_installation(found.program) == found
    assert server_folder().is_relative_to(sys.prefix)


def test_a_place_that_cannot_be_written_gets_one_line(wheel, capsys):
    line = error_of(capsys, "--wheel", wheel, "--directory", wheel / "below a file")
    assert "cannot write to" in line and "FILBERT_SERVER_DIR" in line


@pytest.mark.parametrize(
    ("module", "name", "value", "message"),
    [
        (sys, "platform", "darwin", "only on 64-bit Linux"),
        (platform, "machine", lambda: "ppc64le", "Linux on ppc64le;"),
        (platform, "libc_ver", lambda: ("", ""), "without glibc"),
        (platform, "libc_ver", lambda: ("glibc", "2.9"), "this machine has 2.9"),
        (platform, "libc_ver", lambda: ("glibc", "2.34"), "needs glibc 2.35"),
    ],
)
def test_a_machine_that_cannot_run_it_gets_one_line(wheel, monkeypatch, capsys, module, name, value, message):
    monkeypatch.setattr(module, name, value)
    assert message in error_of(capsys, "--wheel", wheel)


@pytest.mark.parametrize("name", ["nvidia_pytriton.libs/libtritonserver.so", "checksums.json"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("the sErver")], ids=["gone", "changed"])
def test_a_damaged_server_is_replaced(wheel, name, damage):
    install_server(wheel=wheel)
    whole = contents()
    damage(server_folder() / name)
    assert install_server(wheel=wheel) and contents() == whole
    assert visible_and_partial() == [server_folder().name]


def test_of_several_at_once_one_installs(wheel):
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: install_server(wheel=wheel), range(4))) == [False, False, False, True]
    assert set(KEPT) < set(contents())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_install_is_not_found_and_the_next_one_finishes(wheel, tmp_path, number):
    script = f"""
import os, sys
from filbert.cli import main
from filbert.serving import server_wheel
server_wheel.SHA256.update({server_wheel.SHA256})
os.fsync = lambda _: os.kill(os.getpid(), {number})
main(["install-server", "--wheel", sys.argv[1]])"""
    done = subprocess.run([sys.executable, "-c", script, wheel], env=os.environ | {"TMPDIR": str(tmp_path)})
    assert done.returncode in (-number, 128 + number) and not server_folder().exists()
    assert bool(visible_and_partial()) == (number == signal.SIGKILL)
    assert install_server(wheel=wheel) and visible_and_partial() == [server_folder().name]


@pytest.mark.parametrize(
    ("version", "is_filbert", "is_refused"), [("1.26.4", False, False), ("2.0.0", False, True), ("2.0.0", True, False)]
)
def test_python_models_are_refused_where_tensors_would_be_garbled(wheel, monkeypatch, version, is_filbert, is_refused):
    monkeypatch.setitem(sys.modules, "filbert.backend.isolated", import_module("filbert.backend.isolated"))
    if not is_filbert:
        monkeypatch.delitem(sys.modules, "filbert.backend.isolated")
    install_server(wheel=wheel)
    module = (find_installation().backends / "python" / "triton_python_backend_utils.py").read_text()
    monkeypatch.setattr("numpy.__version__", version)
    if is_refused:
        with pytest.raises(ImportError, match=f"garbles tensors under NumPy {version}"):
            exec(module, {})
    else:
        exec(module, {})
