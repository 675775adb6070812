"""Where the samples of a dataset are: in files, in a cache's records, or in memory."""

import operator
import os
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._ir.errors import CacheError

Rows = NDArray[np.int64]
# Rows of _core.RECORD: `kind`, `address`, `length`, `checksum`, `original_size` and `size` as
# (height, width), and the `strides` between rows, pixels and channels.
Records = NDArray[np.void]


class RecordKind(IntEnum):
    FILE = 0  # No record: the sample is read from its file.
    ARRAY = 1
    RAW = 2
    TILES = 3
    ENCODED = 4  # The contents of an image file.


def have_pixels(records: Any) -> Any:
    """Whether each is an array or a cache's copy, whose size is known, and not an image file."""
    return (records["kind"] != RecordKind.FILE) & (records["kind"] != RecordKind.ENCODED)


class Memory(Protocol):
    """Keeps the addresses in a table of records valid."""

    def damage(self, address: int) -> CacheError | None:
        """The error for a damaged record, if it is one of this memory's."""


@dataclass(frozen=True)
class Sources:
    """What the engines read. It has a row for every sample of every underlying dataset."""

    files: list[Any]  # None where there never was one.
    parts: NDArray[np.int32]  # Which compiled transform applies.
    records: Records | None = None
    memories: tuple[Memory, ...] = ()
    homes: Rows | None = None  # If it is made for one batch, its rows in a lasting store, or -1.
    folder: str | None = None  # Where relative paths start, whatever the process does later.

    def path(self, row: int) -> Any:
        file = self.files[row]
        is_relative = isinstance(file, str | os.PathLike) and not os.path.isabs(file)
        return os.path.join(self.folder, file) if self.folder and is_relative else file

    def damage(self, row: int) -> CacheError:
        assert self.records is not None
        errors = (memory.damage(int(self.records["address"][row])) for memory in self.memories)
        return next(error for error in errors if error)


@dataclass(frozen=True)
class Indexing:
    """Takes the indices of the user's dataset through its Subsets and concatenations to rows."""

    length: int
    rows: Rows | None = None  # None where they are the same. -1 for an index that leads nowhere.

    def all_rows(self) -> Rows:
        return np.arange(self.length) if self.rows is None else self.rows

    def resolve(self, indices: Any) -> Rows:
        """-1 for each index that the dataset itself would reject."""
        found = as_integers(indices)
        if len(found) and found.view(np.uint64).max() >= self.length:  # A negative one is huge.
            valid = (found >= -self.length) & (found < self.length)
            rows = np.full(len(found), -1)
            rows[valid] = self.all_rows()[found[valid]]
            return rows
        return found if self.rows is None else self.rows[found]


_INVALID = np.iinfo(np.int64).max


def as_integers(indices: Any) -> Rows:
    """With a number that is out of any range for each index that is no integer."""
    if type(indices) is list and (integers := _core.integers(indices)) is not None:
        return integers
    try:
        array = np.asarray(indices)
        if array.ndim == 1 and array.dtype.kind == "i":
            return array.astype(np.int64, copy=False)
    except (ValueError, TypeError, RuntimeError):
        pass
    return np.array([_integer(index) for index in indices], dtype=np.int64)


def _integer(index: Any) -> int:
    try:
        if getattr(index, "ndim", 0):  # A tensor of one element keeps its axis when it indexes.
            return _INVALID
        return operator.index(index) if abs(operator.index(index)) < _INVALID else _INVALID
    except TypeError:
        return _INVALID
