"""All that a cache held at one moment, ready for looking up."""

import functools
from collections.abc import Sequence

import numpy as np

from fastload import _core
from fastload._cache.format import folder, manifest
from fastload._cache.format.catalog import Catalog
from fastload._cache.format.hints import Hints
from fastload._cache.format.location import Location
from fastload._cache.format.manifest import Manifest
from fastload._cache.format.names import PathIndex
from fastload._cache.format.settings import Settings
from fastload._cache.read.storage_policy import Stored

_STORED = np.dtype(
    [
        (name, np.uint8 if name in ("codec", "may_be_mask", "exif") else np.uint32)
        for name in Stored._fields
    ]
)


class Kind:
    """The records that have the same settings."""

    def __init__(self, index: "CacheIndex", start: int, stop: int) -> None:
        self.start, self.digests = start, index.digests[start:stop]
        self._stored = index.stored[start:stop]

    @functools.cached_property
    def table(self) -> _core.KeyTable:
        return _core.KeyTable(self.digests)

    def columns(self) -> Stored:
        return Stored._make(self._stored[name].astype(np.int64) for name in Stored._fields)


class CacheIndex:
    """It is empty for a cache that does not exist yet."""

    def __init__(self, path: Location, roots: Sequence[str]) -> None:
        """`roots` are the folders of the dataset, if it has any. Raises CacheError."""
        self.path, self._roots = path, roots
        if folder.exists(path):
            manifest.consistently(path, self._open)
        else:
            self._open(Manifest())

    def _open(self, current: Manifest) -> None:
        self.present = present = current.present(self.path)
        self.by_hand = {x.settings for x in present.builds() if not x.automatic}
        self.hints = Hints(self.path, present, self._roots)
        self.paths = PathIndex(self.path, present.names)
        shards = sorted(present.shards, key=lambda shard: repr(shard.settings))
        self.catalog = catalog = Catalog(self.path, shards)
        self.records, self.maps = catalog.map(np.arange(catalog.starts[-1]))
        self.digests, self.stored = catalog.digests(), np.empty(len(self.records), _STORED)
        columns = *catalog.column("original_size").T, *catalog.column("size").T
        rest = (catalog.column(name) for name in Stored._fields[len(columns) :])
        for name, column in zip(Stored._fields, (*columns, *rest), strict=True):
            self.stored[name] = column
        self.kinds: dict[Settings, Kind] = {}
        for shard, start, stop in zip(shards, catalog.starts, catalog.starts[1:], strict=False):
            first = self.kinds[shard.settings].start if shard.settings in self.kinds else int(start)
            self.kinds[shard.settings] = Kind(self, first, int(stop))

    def is_current(self) -> bool:
        """Raises CacheError."""
        now = (
            manifest.read(self.path).present(self.path) if folder.exists(self.path) else Manifest()
        )
        return now == self.present and self.maps.is_intact()
