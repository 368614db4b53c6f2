"""Building the library, from small sources of the test's own."""

import ctypes
import platform
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from filbert import EngineError
from filbert.engines.cpu.native import builder
from filbert.engines.cpu.native import sources as runtime_sources
from filbert.export import library as exported
from filbert.runtime import native_library
from filbert.runtime.toolchain import find_compiler

HOOK = Path(__file__).parents[2] / "hatch_build.py"


@pytest.fixture
def sources(tmp_path, monkeypatch):
    (folder := tmp_path / "filbert/backend/native").mkdir(parents=True)
    (folder / "answer.h").write_text("#define ANSWER 1\n")
    (folder / "answer.c").write_text(
        '#include "answer.h"\n__attribute__((visibility("default"))) int answer(void) { return ANSWER; }\n'
    )
    listeners = shutil.copytree(folder, tmp_path / "filbert/serving/listeners")
    monkeypatch.setattr(native_library, "LISTENERS_LIBRARY", listeners / "liblisteners.so")
    monkeypatch.setattr(native_library, "LIBRARY", folder / "libtriton_fil.so")
    (tmp_path / "filbert/runtime").mkdir()
    monkeypatch.setattr(runtime_sources, "LIBRARY", tmp_path / "filbert/runtime/libruntime.so")
    monkeypatch.setattr(builder, "build_runtime", lambda _, library, __: library.write_bytes(b"kernels"))
    (tmp_path / "filbert/export/native").mkdir(parents=True)
    monkeypatch.setattr(exported, "LIBRARY", tmp_path / "filbert/export/native/libfilbert.so")
    monkeypatch.setattr(exported, "build_library", lambda _, library, *__: library.write_bytes(b"kernels"))
    return folder


def find_library():
    return native_library.find_library(native_library.LIBRARY)


def answer_of(library, copy):
    return ctypes.CDLL(shutil.copy(library, copy)).answer()


def test_it_is_built_again_when_a_source_changes_and_only_then(sources, tmp_path):
    first = find_library().stat().st_ino
    (sources / "answer.c").touch()
    assert (find_library().stat().st_ino, answer_of(find_library(), tmp_path / "1.so")) == (first, 1)
    (sources / "answer.h").write_text("#define ANSWER 2\n")
    assert answer_of(find_library(), tmp_path / "2.so") == 2


def test_it_is_built_again_when_a_header_of_the_runtime_changes(sources, tmp_path, monkeypatch):
    monkeypatch.setattr(native_library, "_RUNTIME", tmp_path)
    first = find_library().read_bytes()
    (tmp_path / "records.h").write_text("// A change\n")
    assert find_library().read_bytes() != first


def test_a_stale_library_is_never_handed_out(sources, monkeypatch):
    find_library()
    (sources / "answer.h").write_text("#error a fault in the C\n")
    with pytest.raises(EngineError, match="a fault in the C"):
        find_library()
    monkeypatch.setenv("PATH", str(sources))
    monkeypatch.delenv("CC", raising=False)
    with pytest.raises(EngineError, match="install filbert again"):
        find_library()
    assert sorted(path.name for path in sources.iterdir()) == ["answer.c", "answer.h", "libtriton_fil.so"]


@pytest.mark.parametrize(("named", "found"), [("cc -g", ["cc", "-g"]), ("absent", ["cc"]), ("cc -nostdinc", ["cc"])])
def test_the_named_compiler_is_used_if_it_works(monkeypatch, named, found):
    monkeypatch.setenv("CC", named)
    assert find_compiler() == found


def build(folder, version="standard"):
    """What the hook adds to the build's requirements, and to the wheel."""
    hook = runpy.run_path(HOOK)["NativeLibraryHook"](str(folder), {}, None, None, str(folder), "wheel")
    data = {"force_include": {}}
    hook.initialize(version, data)
    assert all(Path(path).is_file() for path in data["force_include"])
    hook.finalize(version, data, "")
    return hook.dependencies(), data


@pytest.fixture(autouse=True)
def search_path(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())


def test_a_wheel_gets_the_library_and_the_checkout_does_not(sources):
    dependencies, data = build(sources)
    assert [Requirement(text).name for text in dependencies] == ["numba", "numpy"]
    assert data["tag"] == f"cp311-abi3-manylinux_2_28_{platform.machine()}"
    assert list(data["force_include"].values()) == [
        "filbert/backend/native/libtriton_fil.so",
        "filbert/serving/listeners/liblisteners.so",
        "filbert/runtime/libruntime.so",
        "filbert/export/native/libfilbert.so",
    ]
    assert not native_library.LIBRARY.exists() and not runtime_sources.LIBRARY.exists()
    assert build(sources, "editable")[1]["force_include"] == {}
    assert native_library.LIBRARY.exists() and runtime_sources.LIBRARY.exists()


def test_the_tag_names_the_newest_glibc_that_the_library_needs(tmp_path):
    (tmp_path / "library").write_bytes(b"\0GLIBC_2.2.5\0GLIBC_2.34\0GLIBC_2.4\0")
    assert runpy.run_path(HOOK)["platform_tag"](tmp_path / "library") == f"manylinux_2_34_{platform.machine()}"


@pytest.mark.parametrize(
    ("module", "name", "value"),
    [
        (sys, "platform", "darwin"),
        (sys, "maxsize", 2**31 - 1),
        (platform, "machine", lambda: "s390x"),
        (platform, "libc_ver", lambda: ("musl", "1.2")),
        (platform, "libc_ver", lambda: ("glibc", "2.17")),
    ],
)
def test_where_triton_cannot_run_the_wheel_is_plain_python(sources, monkeypatch, module, name, value):
    monkeypatch.setenv("PATH", str(sources))
    monkeypatch.setattr(module, name, value)
    assert build(sources) == ([], {"force_include": {}})
