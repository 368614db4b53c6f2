"""An archive's files, held in memory and reached like paths, so that the same code reads archives and folders."""

import errno
import io
import os
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import IO, Any, cast

from filbert.model.assembly import require

MAX_DEPTH = 32

Tree = dict[str, Any]
"""From each name in a folder to the bytes of a file, or to another Tree."""


def as_folder(files: Mapping[str, bytes]) -> Path:
    """No name is ever used on disk, so one that points outside the archive does no harm."""
    tree: Tree = {}
    for name, content in files.items():
        parts = PurePosixPath(name.lstrip("/")).parts
        require(
            0 < len(parts) <= MAX_DEPTH, f"it holds {name!r:.80}, which is nameless or over {MAX_DEPTH} folders deep"
        )
        folder = tree
        for part in parts[:-1]:
            folder = folder.setdefault(part, {})
            require(isinstance(folder, dict), f"it holds both a file and a folder named {part!r:.80}")
        folder[parts[-1]] = content
    return cast(Path, _Member(tree, PurePosixPath()))


@dataclass(frozen=True, eq=False)
class _Member:
    """The part of `Path` that reading a model takes. It has no `__fspath__`, so nothing can take it to the disk."""

    tree: Tree
    path: PurePosixPath

    def __str__(self) -> str:
        return str(self.path) if self.path.parts else "the archive"

    def __truediv__(self, name: str) -> "_Member":
        return _Member(self.tree, self.path / name)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def suffix(self) -> str:
        return self.path.suffix

    def with_name(self, name: str) -> "_Member":
        return _Member(self.tree, self.path.with_name(name))

    def relative_to(self, other: "_Member") -> PurePosixPath:
        return self.path.relative_to(other.path)

    def exists(self) -> bool:
        return self._content is not None

    def is_dir(self) -> bool:
        return isinstance(self._content, dict)

    def is_file(self) -> bool:
        return isinstance(self._content, bytes)

    def resolve(self) -> "_Member":
        return self

    def iterdir(self) -> Iterator["_Member"]:
        return (self / name for name in (self._content if self.is_dir() else ()))

    def glob(self, pattern: str) -> Iterator["_Member"]:
        """Within this folder alone. As for a Path, a final slash asks for folders."""
        named = (member for member in self.iterdir() if fnmatchcase(member.name, pattern.rstrip("/")))
        return (member for member in named if member.is_dir() or not pattern.endswith("/"))

    def stat(self) -> SimpleNamespace:
        return SimpleNamespace(st_mode=stat.S_IFREG, st_size=len(self.read_bytes()))

    def read_bytes(self) -> bytes:
        if not self.is_file():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        return self._content

    def read_text(self, encoding: str, errors: str = "strict") -> str:
        return self.read_bytes().decode(encoding, errors)

    def open(self, mode: str, buffering: int = -1) -> IO[bytes]:
        return io.BytesIO(self.read_bytes())

    @property
    def _content(self) -> Any:
        content: Any = self.tree
        for part in self.path.parts:
            content = content.get(part) if isinstance(content, dict) else None
        return content
