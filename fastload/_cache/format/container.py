"""The immutable LMDB files: writing them, and reading their values by position.

LMDB trusts its pages, so a damaged file kills a process that reads through it. Readers therefore
go straight to the positions that the writer noted, and check what they find there.
"""

import contextlib
import mmap
import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._cache.format import location
from fastload._cache.format.location import Location
from fastload._cache.format.manifest import Extent, File
from fastload._cache.remote import staging
from fastload._ir.errors import CacheError

# Shorter values live inside the tree's pages, which move. Longer ones have pages of their own.
_SHORTEST_FIXED = 4096
_FIRST_KEY = "fastload"
_ATTEMPTS = 3
_PIECE_BYTES = 16 << 20


class Writer:
    """Raises OSError."""

    def __init__(self, path: Path, name: str) -> None:
        """`name` is the one that the file will have in the cache."""
        import lmdb

        self.path, self.name = path, name
        self._values: dict[str, Extent] = {}
        with self._true_errors():
            self._database: Any = lmdb.open(
                str(path), subdir=False, lock=False, sync=False, mode=0o666, map_size=1 << 20
            )
        try:
            self._shortest = max(_SHORTEST_FIXED, self._database.stat()["psize"] // 2)
            # LMDB gives addresses, not positions. Finding one value in the file relates the two.
            landmark = os.urandom(16)
            self._store(_FIRST_KEY, landmark)
            with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as view:
                self._landmark = view.find(landmark)
        except BaseException:
            self.close()
            raise

    def put_block(self, key: str, value: bytes | bytearray) -> int:
        """Returns the value's position in the file."""
        self._store(key, value)
        with self._database.begin(buffers=True) as transaction:
            first, this = (
                np.frombuffer(transaction.get(name.encode()), np.uint8).ctypes.data
                for name in (_FIRST_KEY, key)
            )
        return self._landmark + this - first

    def put(self, key: str, value: bytes | bytearray) -> None:
        self._values[key] = Extent(self.put_block(key, value), len(value), zlib.crc32(value))

    def _store(self, key: str, value: bytes | bytearray) -> None:
        padded = value.ljust(self._shortest, b"\0") if len(value) < self._shortest else value
        needed = self.path.stat().st_size + len(padded) + (4 << 20)
        with self._true_errors():
            self._database.set_mapsize(needed - needed % (1 << 20))
            with self._database.begin(write=True) as transaction:
                transaction.put(key.encode(), padded)

    @contextlib.contextmanager
    def _true_errors(self) -> Iterator[None]:
        """LMDB calls a write that a full disk cuts short an I/O error. One more gets the cause."""
        import lmdb

        try:
            yield
        except lmdb.Error as error:
            with open(self.path, "ab") as file:
                file.write(bytes(1 << 20))
                file.flush()
                os.fsync(file.fileno())
            raise OSError(str(error)) from error

    def finish(self) -> File:
        """Makes the file durable."""
        with self._true_errors():
            self._database.sync(True)
        self.close()
        return File(self.name, self.path.stat().st_size, checksum(self.path), self._values)

    def close(self) -> None:
        self._database.close()


def checksum(path: Path) -> int:
    total = 0
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            total = _core.crc32(chunk, total)
    return total


class Missing(CacheError):
    """A file that the manifest names is not there now."""

    @classmethod
    def of(cls, folder: Location, files: list[str]) -> "Missing":
        others = f" and {len(files) - 1:,} more files are" if files[1:] else " is"
        return cls(
            f"In the cache {folder}, {files[0]}{others} missing. If the cache is being copied, "
            "wait for that. Otherwise build it again, with `fastload cache build` or a loader's "
            "cache=. Only what was lost is made again."
        )


def damage(folder: Location, name: str, what: str) -> CacheError:
    return CacheError(
        f"The cache {folder} is damaged: {name} {what}. If the cache is being copied, wait for "
        "that. Otherwise delete that file, and build the cache again, with `fastload cache build` "
        "or a loader's cache=. Only what was lost is made again."
    )


def check_size(folder: Location, file: File) -> None:
    """Raises CacheError."""
    try:
        size = location.size_of(folder, file.name)
    except FileNotFoundError:
        raise Missing.of(folder, [file.name]) from None
    if size != file.bytes:
        raise damage(folder, file.name, f"has {size:,} bytes and should have {file.bytes:,}")


def staged_copy(file: File) -> Path | None:
    return staging.copy_of(f"{file.name}-{file.crc32:08x}", file.bytes)


def download(
    folder: Location, file: File, offset: int, length: int, is_sound: Callable[[Any], bool]
) -> bytes:
    """Part of a file. What fails its check may have been damaged on the way. Raises CacheError."""
    for _ in range(_ATTEMPTS):
        try:
            contents = location.read_range(folder, file.name, offset, length)
        except FileNotFoundError:
            raise Missing.of(folder, [file.name]) from None
        except OSError as error:
            raise CacheError(f"{folder}/{file.name} could not be read ({error}).") from None
        if is_sound(contents):
            return contents
    check_size(folder, file)
    raise damage(folder, file.name, "fails its checksum")


def read(folder: Location, file: File, extent: Extent) -> bytes:
    """Raises CacheError."""

    def is_sound(contents: Any) -> bool:
        return len(contents) == extent.bytes and _core.crc32(contents) == extent.crc32

    if not location.is_remote(folder):
        check_size(folder, file)
        return download(folder, file, extent.offset, extent.bytes, is_sound)
    copy = staged_copy(file)
    if not is_sound(contents := staging.read(copy, extent.offset, extent.bytes)):
        contents = download(folder, file, extent.offset, extent.bytes, is_sound)
        staging.write(copy, [(extent.offset, contents)])
    return contents


def pieces(folder: Location, file: File) -> Iterator[bytes]:
    """All of the file itself, and not of a staged copy. Raises CacheError."""
    check_size(folder, file)
    for start in range(0, file.bytes, _PIECE_BYTES):
        yield download(folder, file, start, min(_PIECE_BYTES, file.bytes - start), lambda _: True)


def value(folder: Location, file: File, key: str) -> bytes:
    """Raises CacheError."""
    if key not in file.values:
        raise damage(folder, file.name, f"has no {key}")
    return read(folder, file, file.values[key])


def table(
    folder: Location, file: File, key: str, row: np.dtype[np.void], rows: int
) -> NDArray[Any]:
    """Raises CacheError."""
    contents = value(folder, file, key)
    if len(contents) != rows * row.itemsize:
        raise damage(folder, file.name, f"has the wrong length of {key}")
    return np.frombuffer(contents, row)


def paths(folder: Location, file: File, count: int) -> Iterator[list[str]]:
    """Its paths, some at a time, since a list of them is large. Raises CacheError."""
    contents, start = value(folder, file, "paths"), 0
    if contents.count(b"\0") + 1 != count:
        raise damage(folder, file.name, "has the wrong number of paths")
    while start <= len(contents):
        end = contents.find(b"\0", start + (1 << 14))
        end = len(contents) if end < 0 else end
        yield os.fsdecode(contents[start:end]).split("\0")
        start = end + 1
