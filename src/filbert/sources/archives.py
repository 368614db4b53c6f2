"""tar and zip archives, read into memory within the limits."""

import gzip
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

from filbert.errors import ModelError, UnsupportedModelError
from filbert.model import limits
from filbert.model.assembly import require
from filbert.readers.sources import check_size

MAX_FILES = 10_000
MAX_GROWTH = 200
"""Far more than models shrink by, and far less than the 1,000 times that a run of one byte does."""
SMALL_BYTES = 64 << 20
"""Up to this size, an archive may have grown by any factor."""
MAX_ZIP_DIRECTORY_BYTES = 8 << 20
"""Enough for the 100,000 files of a skops file, which has several for each tree."""

_GZIP, _ZIP, _TAR, _TAR_OFFSET = b"\x1f\x8b", b"PK\x03\x04", b"ustar", 257
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, NotImplementedError)


def is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            return _starts_with(file, _ZIP) or _unzipped(file).read(tarfile.BLOCKSIZE).startswith(_TAR, _TAR_OFFSET)
        except _DAMAGE as error:
            raise _damaged(error) from error


def read_archive(path: Path) -> dict[str, bytes]:
    """Its regular files by name. Links are not followed."""
    check_size(path, "it")
    limit = min(limits.MAX_MODEL_BYTES, max(SMALL_BYTES, MAX_GROWTH * path.stat().st_size))
    with path.open("rb") as file:
        try:
            return _read_zip(file, limit) if _starts_with(file, _ZIP) else _read_tar(_unzipped(file), limit)
        except _DAMAGE as error:
            raise _damaged(error) from error


def check_unpacked(size: int, limit: int) -> None:
    require(size <= limit, f"it unpacks to over {limit:,} bytes, which is the limit for an archive of its size")


def check_count(n_files: int) -> None:
    require(n_files <= MAX_FILES, f"it holds over {MAX_FILES:,} files and folders, which is the limit")


def _starts_with(file: IO[bytes], signature: bytes) -> bool:
    head = file.read(len(signature))
    file.seek(0)
    return head == signature


def _unzipped(file: IO[bytes]) -> Any:
    return gzip.GzipFile(fileobj=file) if _starts_with(file, _GZIP) else file


def _damaged(error: Exception) -> ModelError:
    return ModelError(f"it is cut short or damaged ({error!s:.200})")


class _Bounded:
    """Refuses a read past the limit before making it. `tarfile` reads whatever size a header claims for itself."""

    def __init__(self, file: IO[bytes], limit: int) -> None:
        self._file, self._limit = file, limit
        self.tell = file.tell

    def read(self, size: int) -> bytes:
        require(size >= 0, "it is damaged: a size in it is negative")
        check_unpacked(self.tell() + size, self._limit)
        return self._file.read(size)

    def seek(self, position: int) -> int:
        check_unpacked(position, self._limit)
        return self._file.seek(position)


def _read_tar(file: IO[bytes], limit: int) -> dict[str, bytes]:
    stream: Any = _Bounded(file, limit)
    files, total = {}, 0
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        for count, member in enumerate(archive, 1):
            check_count(count)
            check_unpacked(total := total + member.size, limit)
            if member.isreg() and (content := archive.extractfile(member)):
                files[member.name] = content.read(member.size)
    # `tarfile` takes a damaged header for the end, and gzip's checksum comes only after the zeros that truly end it.
    n_zeros = 0
    while padding := stream.read(tarfile.RECORDSIZE):
        n_zeros += padding.count(0)
        require(not padding.strip(b"\0"), "it is damaged: not all of its files can be listed")
    require(n_zeros > 0, "it is cut short")
    return files


class _Listed:
    """`zipfile` takes in a whole directory with one read, before its files can be counted."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.is_listed = file, False
        self.seek, self.seekable, self.tell = file.seek, file.seekable, file.tell

    def read(self, size: int = -1) -> bytes:
        fits = self.is_listed or size <= MAX_ZIP_DIRECTORY_BYTES
        require(fits, f"its list of files takes over {MAX_ZIP_DIRECTORY_BYTES:,} bytes, which is the limit")
        return self._file.read(size)


def _read_zip(file: IO[bytes], limit: int) -> dict[str, bytes]:
    with zipfile.ZipFile(stream := _Listed(file)) as archive:
        members, stream.is_listed = archive.infolist(), True
        check_unpacked(sum(member.file_size for member in members), limit)
        files = {}
        for member in (member for member in members if not member.is_dir()):
            # With any other method, `zipfile` unpacks past the size that it is asked for.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
                raise UnsupportedModelError("it is encrypted, or compressed by a method other than deflate")
            with archive.open(member) as content:
                files[member.filename] = content.read(member.file_size + 1)
    return files
