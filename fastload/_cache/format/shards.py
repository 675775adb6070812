"""A shard's contents: blocks of records, and their index."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._cache.format import container, legacy, location
from fastload._cache.format.identity import KEY
from fastload._cache.format.location import Location
from fastload._cache.format.manifest import File, Shard
from fastload._cache.format.settings import FILES, Settings
from fastload._ir.operations import Size

INDEX = np.dtype(
    [
        ("offset", "<u8"),  # In the file.
        ("block", "<u4"),
        ("block_offset", "<u4"),
        ("length", "<u4"),
        ("checksum", "<u4"),
        ("original_size", "<i4", 2),  # Height, width.
        ("size", "<i4", 2),
        ("digest", *KEY),
        ("channels", "u1"),
        ("orientation", "u1"),
        ("is_photo", "u1"),
        ("may_be_mask", "u1"),
        ("codec", "u1"),
        ("exif", "u1"),
        ("entry_points", "<u2"),
    ]
)

# LMDB rounds a value up to whole pages, which would add a third to a 64x64 image stored alone.
_BLOCK_BYTES = 4 << 20
_LARGEST_SIDE = 1 << 28
_READS = 32
EXIF_OFFSET = 2
POINT_BYTES = 8


class Codec(IntEnum):
    """Of one record. A JPEG shard has others where an image may be a mask."""

    OF_SHARD = 0
    RAW = 1
    FILE = 2


def record_settings(settings: Settings, codec: int) -> Settings:
    """What one record is, in a shard with these settings."""
    if codec == Codec.RAW:
        return dataclasses.replace(settings, codec="raw", quality=0)
    return FILES if codec == Codec.FILE else settings


def are_raw(index: NDArray[np.void], settings: Settings) -> NDArray[np.bool_]:
    """Which of these rows, of a shard with these settings, are of raw records."""
    is_raw: NDArray[np.bool_] = index["codec"] == Codec.RAW
    return is_raw | (settings.codec == "raw")


class Traits(NamedTuple):
    """What a record keeps of its original, besides the pixels."""

    channels: int = 0  # 1 for grey and 3 for RGB. 0 for any other mode.
    orientation: int = 1  # EXIF's. The pixels are not turned.
    is_photo: bool = False  # A JPEG, or an image that its dataset resizes as one.
    may_be_mask: bool = False  # By its pixels. Then no loader takes it from a lossy record.
    # The orientation of csrc/jobs/peek.h plus EXIF_OFFSET, for a JPEG that is sure to decode.
    exif: int = 0


class Record(NamedTuple):
    original_size: Size
    size: Size
    traits: Traits
    contents: Any
    codec: int = Codec.OF_SHARD
    entry_points: int = 0  # Those with which the contents end.


def traits_in(row: Any) -> Traits:
    return Traits._make(row[name].item() for name in Traits._fields)


def file_in(row: Any, record: bytes) -> bytes:
    """A record without its entry points."""
    return record[: len(record) - POINT_BYTES * int(row["entry_points"])]


class ShardWriter:
    def __init__(self, writer: container.Writer) -> None:
        self._writer = writer
        self._block = bytearray()
        self._block_offsets: list[int] = []
        self._rows = bytearray()

    def __len__(self) -> int:
        return len(self._rows) // INDEX.itemsize

    def add(self, digest: bytes, record: Record) -> None:
        contents = record.contents
        place = len(self._block_offsets), len(self._block), len(contents), _core.crc32(contents)
        key = np.frombuffer(digest, np.uint64)
        *traits, exif = record.traits
        about = *traits, record.codec, exif, record.entry_points
        row = 0, *place, record.original_size, record.size, key, *about
        self._rows += np.array(row, INDEX).tobytes()
        self._block += memoryview(contents)
        if len(self._block) >= _BLOCK_BYTES:
            self._flush()

    def copy(self, row: Any, contents: bytes) -> None:
        """Adds a record of another shard."""
        about = row["original_size"], row["size"], traits_in(row), contents
        self.add(row["digest"].tobytes(), Record(*about, row["codec"], row["entry_points"]))

    def index(self) -> NDArray[np.void]:
        """Once it is finished."""
        return np.frombuffer(self._rows, INDEX)

    def _flush(self) -> None:
        key = f"block/{len(self._block_offsets)}"
        self._block_offsets.append(self._writer.put_block(key, self._block))
        self._block.clear()

    def finish(self) -> File:
        if self._block:
            self._flush()
        index = self.index()
        index["offset"] = np.array(self._block_offsets)[index["block"]] + index["block_offset"]
        self._writer.put("index", self._rows)
        return self._writer.finish()


def read_indexes(folder: Location, entries: Sequence[Shard]) -> Iterator[NDArray[np.void]]:
    """Several at once, where each takes a round trip. Raises CacheError."""
    read = functools.partial(read_index, folder)
    if len(entries) < 2 or not location.is_remote(folder):
        yield from map(read, entries)
        return
    with ThreadPoolExecutor(_READS, "fastload") as pool:
        yield from pool.map(read, entries)


def read_index(folder: Location, shard: Shard) -> NDArray[np.void]:
    """Every record in it lies inside the file, and has sizes that fit. Raises CacheError."""
    file = shard.file
    if shard.root:
        index = legacy.index(folder, shard, INDEX)
    else:
        index = container.table(folder, file, "index", INDEX, shard.records)
    fits = np.minimum(index["offset"], file.bytes + 1) + index["length"] <= file.bytes
    fits &= index["codec"] <= (max(Codec) if shard.settings.codec == "jpeg" else Codec.OF_SHARD)
    fits &= index["entry_points"].astype(np.int64) * POINT_BYTES <= index["length"]
    if shard.settings.codec != "file":
        sides = [index[name][:, axis] for name in ("size", "original_size") for axis in (0, 1)]
        for side in sides:
            fits &= (side > 0) & (side <= _LARGEST_SIDE)
        levels = sides[0].astype(np.int64) * sides[1] * np.where(index["channels"] == 1, 1, 3)
        fits &= (index["length"] == levels) | ~are_raw(index, shard.settings)
    if not fits.all():
        raise container.damage(folder, file.name, "has an index that does not fit it")
    return index
