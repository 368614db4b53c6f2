"""Giving a server the backend."""

import ctypes
import os
import subprocess
import sys

import pytest

from filbert import EngineError
from filbert.backend.native import structs
from filbert.cli import main
from filbert.runtime.native_library import SOURCES
from filbert.serving import backends
from filbert.serving.backends import lay_out_backends
from filbert.serving.installation import Installation, find_libpython

ISOLATED = {"model.py"}
NATIVE = ISOLATED | {"libtriton_fil.so", "python.paths", "start.py"}


def touch(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return path


def names(folder):
    return {path.name for path in folder.iterdir()}


@pytest.mark.parametrize(("isolate", "ours"), [(False, NATIVE), (True, ISOLATED)])
def test_a_servers_other_backends_are_kept_and_its_fil_is_not(tmp_path, isolate, ours):
    for name in "fil", "python", "onnxruntime":
        touch(tmp_path / f"opt/backends/{name}/libtriton_{name}.so")
    touch(tmp_path / "mine/custom/model.py")
    lay_out_backends(Installation(tmp_path / "opt/bin/tritonserver"), tmp_path / "mine", tmp_path / "run", isolate)
    assert {folder.name: names(folder) for folder in (tmp_path / "run").iterdir()} == {
        "fil": ours,
        "python": {"libtriton_python.so"},
        "onnxruntime": {"libtriton_onnxruntime.so"},
        "custom": {"model.py"},
    }


def test_only_isolated_models_need_a_python_backend(tmp_path):
    server = Installation(tmp_path / "opt/bin/tritonserver")
    assert lay_out_backends(server, None, tmp_path / "run", isolate=False)
    with pytest.raises(EngineError, match="need Triton's Python backend"):
        lay_out_backends(server, None, tmp_path / "run", isolate=True)


def test_install_backend_sets_nvidias_aside_only_when_asked_and_replaces_its_own_freely(tmp_path, capsys):
    folder = touch(tmp_path / "fil/libtriton_fil.so").parent
    assert main(["install-backend", str(tmp_path)]) == 1
    assert "pass --replace" in capsys.readouterr().err
    assert names(folder) == {"libtriton_fil.so"}
    for flags, ours in (["--replace"], NATIVE), ([], NATIVE), (["--replace"], NATIVE), (["--isolate"], ISOLATED):
        assert main(["install-backend", str(tmp_path), *flags]) == 0
        assert names(folder) == ours | {"libtriton_fil.so.replaced"}
        assert (folder / "libtriton_fil.so.replaced").read_bytes() == b""


def test_the_library_is_told_of_this_python(tmp_path):
    assert main(["install-backend", str(tmp_path)]) == 0
    paths = os.fsdecode((tmp_path / "fil/python.paths").read_bytes()).split("\0")
    assert paths == [str(find_libpython()), sys.executable, ""]


def test_a_python_that_cannot_be_hosted_gets_the_isolated_host_and_a_warning(tmp_path, monkeypatch, caplog):
    def refuse():
        raise EngineError("there is no libpython")

    monkeypatch.setattr(backends, "find_libpython", refuse)
    assert not backends.install_backend(tmp_path)
    assert names(tmp_path / "fil") == ISOLATED
    assert "as with --isolate, since there is no libpython" in caplog.text


def test_the_installed_backend_finds_filbert_from_a_python_that_has_no_packages(tmp_path):
    assert main(["install-backend", str(tmp_path)]) == 0
    touch(tmp_path / "fil/triton_python_backend_utils.py")
    script = "import sys; sys.path.append(sys.argv[1]); import model; print(model.TritonPythonModel.__module__)"
    printed = subprocess.check_output([sys.executable, "-I", "-S", "-c", script, tmp_path / "fil"], text=True)
    assert printed == "filbert.backend.isolated.model\n"


def test_python_and_c_lay_out_each_struct_alike():
    lines = ['#include "batch.c"', "#include <stddef.h>"]
    for struct in structs.Tensor, structs.Request, structs.Tally, structs.Instance:
        name = struct.__name__
        lines.append(f'_Static_assert(sizeof({name}) == {ctypes.sizeof(struct)}, "{name}");')
        for field, kind in struct._fields_:
            lines.append(f'_Static_assert(offsetof({name}, {field}) == {getattr(struct, field).offset}, "{field}");')
            lines.append(f'_Static_assert(sizeof((({name} *)0)->{field}) == {ctypes.sizeof(kind)}, "{field}");')
    command = ["gcc", "-fsyntax-only", "-I", SOURCES, "-xc", "-"]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
