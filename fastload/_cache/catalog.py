"""The records of some shards, by number and by their sources' paths."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._cache import container, shards
from fastload._cache.manifest import Extent, Manifest, Shard
from fastload._source import CacheError, RecordKind, Records, Rows


class Catalog:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.shards: list[Shard] = []
        self.starts = [0]  # The number of each shard's first record.
        self.paths: list[str] = []
        self._numbers: dict[str, int] = {}
        self._indexes: list[NDArray[np.void]] = []

    def add(self, entries: Iterable[Shard], moved: dict[str, str] | None = None) -> None:
        """Skips those that it has. A later record of a file hides an earlier one."""
        known = {shard.file.name for shard in self.shards}
        for shard in entries:
            if shard.file.name in known:
                continue
            paths = shards.read_paths(self.folder, shard, (moved or {}).get(shard.root, shard.root))
            self._indexes.append(shards.read_index(self.folder, shard))
            self._numbers.update(zip(paths, range(len(self.paths), 1 << 62), strict=False))
            self.paths += paths
            self.shards.append(shard)
            self.starts.append(len(self.paths))

    def locate(self, numbers: Rows) -> tuple[Rows, Rows]:
        """The shard of each record, and its row there."""
        which = np.searchsorted(self.starts, numbers, side="right") - 1
        return which, numbers - np.array(self.starts)[which]

    def rows(self, numbers: Rows) -> NDArray[np.void]:
        """The records' rows of the index."""
        which, within = self.locate(numbers)
        result = np.empty(len(numbers), shards.INDEX)
        order = np.argsort(which, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(which[order])) + 1):
            if len(group):
                result[group] = self._indexes[which[group[0]]][within[group]]
        return result

    def find(self, paths: Sequence[str], stamps: NDArray[np.int64]) -> Rows:
        """The record of each file as it is now, or -1."""
        numbers = np.array([self._numbers.get(path, -1) for path in paths], dtype=np.int64)
        known = np.flatnonzero(numbers >= 0)
        changed = (self.rows(numbers[known])["stamp"] != stamps[known]).any(axis=1)
        numbers[known[changed]] = -1
        return numbers

    def read(self, number: int) -> tuple[Shard, Any, bytes]:
        """One record, without a map. Raises CacheError."""
        (which,), (within,) = self.locate(np.array([number]))
        shard, row = self.shards[which], self._indexes[which][within]
        extent = Extent(int(row["offset"]), int(row["length"]), int(row["checksum"]))
        return shard, row, container.read(self.folder, shard.file, extent)

    def map(self, numbers: Rows) -> tuple[Records, "Maps"]:
        """The table that the engines read, with no record where a number is -1."""
        found = np.flatnonzero(numbers >= 0)
        rows, which = self.rows(numbers[found]), self.locate(numbers[found])[0]
        used, which = np.unique(which, return_inverse=True)
        maps = Maps(self.folder, [self.shards[i] for i in used])
        raw = np.array([shard.settings.codec == "raw" for shard in maps.shards], dtype=bool)
        records = np.zeros(len(numbers), _core.RECORD)
        records["kind"][found] = np.where(raw[which], RecordKind.RAW, RecordKind.TILES)
        records["address"][found] = maps.addresses[which] + rows["offset"]
        for name in ("length", "checksum", "original_size", "size"):
            records[name][found] = rows[name]
        records["strides"] = 0, 3, 1
        records["strides"][:, 0] = 3 * records["size"][:, 1]
        return records, maps


class Maps:
    """Shards in memory. Each user has maps of its own, which also serve a forked child."""

    def __init__(self, folder: Path, entries: list[Shard]) -> None:
        self.folder = folder
        self.shards = entries
        self.check()
        self._maps = [_core.Mapping(folder / shard.file.name) for shard in entries]
        self.addresses = np.array([mapping.address for mapping in self._maps], dtype=np.uint64)

    def check(self) -> None:
        """Raises CacheError if a shard has been cut short or deleted."""
        for shard in self.shards:
            container.check_size(self.folder, shard.file)

    def damage(self, address: int) -> CacheError | None:
        for shard, mapping in zip(self.shards, self._maps, strict=True):
            if 0 <= address - mapping.address < mapping.size:
                return container.damage(self.folder, shard.file.name, "has a damaged record")
        return None


def overlap(first: str, second: str) -> bool:
    """Whether one folder is the other, or is inside it."""
    return os.path.commonpath([first, second]) in (first, second)


def digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def moved_roots(manifest: Manifest, root: str) -> dict[str, str]:
    """The folders that the cache knows, which are gone, and whose files are now under `root`.

    Names, sizes and times are not enough: train/ and val/ may agree in all three.
    """
    verdicts: dict[str, list[bool]] = {}
    for shard in manifest.shards:
        if shard.root != root and not os.path.exists(shard.root):
            path, expected = shard.witness
            try:
                same = digest(os.path.join(root, path)) == expected
            except OSError:
                continue
            verdicts.setdefault(shard.root, []).append(same)
    return {old: root for old, same in verdicts.items() if all(same)}
