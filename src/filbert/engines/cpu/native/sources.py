"""What the library is built from, and the digests that tell when any of it has changed."""

import hashlib
import re
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from filbert.engines.cpu import codes
from filbert.engines.cpu.native.kernels import KERNELS

PACKAGE = Path(__file__).parents[3]
RUNTIME = PACKAGE / "runtime"
LIBRARY = RUNTIME / "libruntime.so"

_ENGINE = PACKAGE / "engines" / "cpu"
_KEYED_BY_VALUE = (_ENGINE / "codes.py", _ENGINE / "simd" / "target.py")
_IMPORT = re.compile(r"^ *from filbert\.engines\.cpu\.?([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def is_checkout() -> bool:
    """One that has the tools to build with."""
    return (PACKAGE.parents[1] / "hatch_build.py").exists() and find_spec("numba") is not None


def files_of(kernels: Iterable[str]) -> list[Path]:
    """The compiler, the kernels' modules, and all that they import from this engine."""
    found, waiting = set(), ["compiler", *(kernel.rpartition(".")[0] for kernel in kernels)]
    seen = set(waiting)
    while waiting:
        module = waiting.pop()
        if (path := _ENGINE.joinpath(*module.split(".")).with_suffix(".py")) in _KEYED_BY_VALUE:
            continue
        found.add(path)
        for source, names in _IMPORT.findall(path.read_text(encoding="utf-8")):
            is_package = (_ENGINE / source.replace(".", "/")).is_dir()
            named = re.findall(r"(\w+)(?: as \w+)?", names) if is_package else []
            imported = {f"{source}.{name}".lstrip(".") for name in named} or {source}
            waiting += imported - seen
            seen |= imported
    return sorted(found)


def kernel_digest(kernel: str) -> str:
    return _digest(files_of([kernel])).hex()


def library_digest() -> bytes:
    """The library holds it as its build ID, since files' times say little after a copy or a checkout."""
    return _digest([*files_of(KERNELS), _ENGINE / "native" / "kernels.py", *sorted(RUNTIME.glob("[!.]*.[ch]"))])


def _digest(files: list[Path]) -> bytes:
    numbers = repr([_spelled_out(getattr(codes, name)) for name in codes.__all__])
    return hashlib.sha256(numbers.encode() + b"".join(map(Path.read_bytes, files))).digest()[:20]


def _spelled_out(code: Any) -> Any:
    return {name: int(member) for name, member in code.__members__.items()} if hasattr(code, "__members__") else code
