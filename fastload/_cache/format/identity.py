"""Identifies an original by the digest of its contents. Its fingerprint is a shortcut to that."""

import contextlib
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._cache.remote import urls
from fastload._runtime.threads import ThreadPools

Keys = NDArray[np.uint64]  # Two columns. A row of zeros stands for none.
KEY = ("<u8", 2)
NO_KEY = bytes(16)
# In a row of `_core.fingerprints`. The keys are those of Fingerprint, in order.
KEY_COLUMNS, SIZE, UNSETTLED, IS_COARSE = (slice(0, 2), slice(5, 7), slice(7, 9)), 2, 4, 9

AT_A_TIME = 2048  # Of paths. A list of them all would be large, and Ctrl-C would not be heard.
_LARGEST_HELD = 64 << 20


def no_keys(count: int) -> Keys:
    return np.zeros((count, 2), np.uint64)


def keys_of(keys: Iterable[bytes]) -> Keys:
    return np.frombuffer(b"".join(keys), np.uint64).reshape(-1, 2)


def is_set(keys: Keys) -> NDArray[np.bool_]:
    return (keys[:, 0] | keys[:, 1]) != 0  # type: ignore[no-any-return]


def differ(first: Keys, second: Keys) -> NDArray[np.bool_]:
    return (first[:, 0] != second[:, 0]) | (first[:, 1] != second[:, 1])  # type: ignore[no-any-return]


def joined(pieces: Iterable[Keys]) -> Keys:
    return np.concatenate([no_keys(0), *pieces])


def in_pieces(paths: Sequence[str]) -> Iterator[tuple[slice, list[str]]]:
    for start in range(0, len(paths), AT_A_TIME):
        some = slice(start, start + AT_A_TIME)
        yield some, list(paths[some])


def digest_of(contents: bytes) -> bytes:
    import xxhash

    return xxhash.xxh3_128_digest(contents)


class Fingerprint(NamedTuple):
    """The state of a file. See csrc/source/fingerprint.h."""

    key: bytes
    size: int
    unsettled: float
    by_path: bytes
    by_date: bytes
    is_coarse: bool

    @classmethod
    def of_row(cls, row: NDArray[np.int64]) -> "Fingerprint":
        key, by_path, by_date = (row[columns].tobytes() for columns in KEY_COLUMNS)
        return cls(
            key, int(row[SIZE]), row[UNSETTLED] / 1e9, by_path, by_date, bool(row[IS_COARSE])
        )


@dataclass(frozen=True)
class Original:
    path: str | None
    contents: bytes | None  # None if the file is too large to hold.
    digest: bytes
    fingerprint: bytes = NO_KEY  # Only if the file cannot change without changing it.
    by_path: bytes = NO_KEY

    @classmethod
    def read(cls, path: str) -> "Original":
        """Raises OSError."""
        before = Fingerprint._make(_core.fingerprint(path))
        if before.unsettled:
            time.sleep(before.unsettled)
        if before.size < 0 and os.path.exists(path):  # Opening a pipe would never return.
            raise OSError(f"{path} is not a regular file")
        contents, digest = contents_and_digest(path, before.size)
        if _core.fingerprint(path)[0] != before.key:
            return cls(path, contents, digest)
        return cls(path, contents, digest, before.key, before.by_path)


def contents_and_digest(path: str, size: int) -> tuple[bytes | None, bytes]:
    """Raises OSError."""
    import xxhash

    with open(path, "rb", buffering=0) as file:
        if size <= _LARGEST_HELD:
            contents = file.readall()
            return contents, xxhash.xxh3_128_digest(contents)
        digest = xxhash.xxh3_128()
        while piece := file.read(1 << 20):
            digest.update(piece)
        return None, digest.digest()


def states(paths: Sequence[str]) -> Iterator[tuple[slice, NDArray[np.int64]]]:
    """Rows of `_core.fingerprints`, for some of the files at a time."""
    with contextlib.closing(ThreadPools(1)) as pools:
        for some, files in in_pieces(paths):
            pools.fingerprints(files[:1])  # This shows whether the storage is slow.
            yield some, pools.fingerprints(files)


def fingerprints(paths: Sequence[str]) -> tuple[Keys, NDArray[np.int64]]:
    """Returns each file's fingerprint and size. A missing one has none, and -1 bytes."""
    keys, sizes = no_keys(len(paths)), np.empty(len(paths), np.int64)
    for some, found in states(paths):
        keys[some], sizes[some] = found[:, :2].view(np.uint64), found[:, 2]
    return keys, sizes


def overlap(first: str, second: str) -> bool:
    """Whether one folder is the other, or is inside it."""
    first, second = os.path.join(first, ""), os.path.join(second, "")
    return first.startswith(second) or second.startswith(first)


def is_there(root: str) -> bool:
    """A store is not asked, since this machine may have no access to it."""
    return urls.is_url(root) or os.path.exists(root)


def relative(paths: list[str], root: str) -> list[str]:
    """A path outside the root stays absolute."""
    prefix = os.path.join(root, "")
    return [path.removeprefix(prefix) for path in paths]


def absolute(paths: list[str], root: str) -> list[str]:
    prefix = os.path.join(root, "")
    return [path if path.startswith(os.sep) else prefix + path for path in paths]
