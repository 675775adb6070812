"""The records of some shards, by number and by digest."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._cache.format import container, location, shards
from fastload._cache.format.identity import Keys
from fastload._cache.format.location import Location
from fastload._cache.format.manifest import Extent, Manifest, Shard
from fastload._cache.format.maps import Maps, StagedMaps
from fastload._cache.format.settings import Settings
from fastload._ir.sources import RecordKind, Records, Rows


class Catalog:
    """Of several records with one digest, it finds the last."""

    def __init__(self, folder: Location, entries: Iterable[Shard]) -> None:
        """Raises CacheError."""
        self.folder = folder
        self.shards = list(entries)
        self.starts = np.cumsum([0, *(shard.records for shard in self.shards)], dtype=np.int64)
        if isinstance(folder, Path):
            for shard in self.shards:
                container.check_size(folder, shard.file)
        # In one piece, which the system gets back. The heap would keep one for each shard.
        self._index = np.empty(self.starts[-1], shards.INDEX)
        indexes = shards.read_indexes(folder, self.shards)
        for index, start in zip(indexes, self.starts.tolist(), strict=False):
            self._index[start : start + len(index)].view(np.uint8)[:] = index.view(np.uint8)

    @classmethod
    def of(cls, folder: Location, current: Manifest, settings: Settings) -> "Catalog":
        """The shards with these settings that are there now. Raises CacheError."""
        present = current.present(folder)
        return cls(folder, (shard for shard in present.shards if shard.settings == settings))

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name != "table"}

    @functools.cached_property
    def table(self) -> _core.KeyTable:
        return _core.KeyTable(self.digests())

    def digests(self) -> Keys:
        return self._index["digest"].copy()

    def column(self, name: str) -> NDArray[Any]:
        return self._index[name]

    def may_be_masks(self, numbers: Rows) -> NDArray[np.bool_]:
        """Of each of these records. False where a number is -1."""
        return np.append(self._index["may_be_mask"] != 0, False)[numbers]

    def row(self, number: int) -> tuple[Shard, Any]:
        which = int(self.starts.searchsorted(number, "right")) - 1
        return self.shards[which], self._index[number]

    def read(self, number: int) -> tuple[Shard, Any, bytes]:
        """One record, without a map. Raises CacheError."""
        shard, row = self.row(number)
        extent = Extent(int(row["offset"]), int(row["length"]), int(row["checksum"]))
        return shard, row, container.read(self.folder, shard.file, extent)

    def map(self, numbers: Rows) -> tuple[Records, Maps]:
        """The table that the engines read, with no record where a number is -1."""
        records, order = np.zeros(len(numbers), _core.RECORD), np.argsort(numbers, kind="stable")
        bounds = np.searchsorted(numbers, self.starts, sorter=order)
        used = np.flatnonzero(np.diff(bounds)).tolist()
        kind = StagedMaps if used and location.is_remote(self.folder) else Maps
        maps = kind(self.folder, [self.shards[which] for which in used])
        for which, address in zip(used, maps.addresses, strict=True):
            places = order[bounds[which] : bounds[which + 1]]
            rows = self._index.take(numbers[places])
            records.put(places, _records(rows, address, self.shards[which].settings))
        if isinstance(maps, StagedMaps):
            maps.expect(records)
        return records, maps


def _records(rows: NDArray[np.void], address: np.uint64, settings: Settings) -> Records:
    records = np.zeros(len(rows), _core.RECORD)
    are_raw = shards.are_raw(rows, settings)
    records["kind"] = np.where(are_raw, RecordKind.RAW, RecordKind.TILES)
    are_files = (rows["codec"] == shards.Codec.FILE) | (settings.codec in ("file", "photo"))
    records["kind"][are_files] = RecordKind.ENCODED
    records["address"] = address + rows["offset"]
    for name in ("length", "checksum", "original_size", "size"):
        records[name] = rows[name]
    channels = np.where((rows["channels"] == 1) & are_raw, 1, 3)
    strides = records["strides"]
    strides[:, 0], strides[:, 1] = channels * rows["size"][:, 1], channels
    strides[:, 2] = channels // 3
    strides[are_files, 0] = rows["entry_points"][are_files].astype(np.int32) * shards.POINT_BYTES
    return records
