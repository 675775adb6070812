"""Keeps what a known dataset has found in its cache, from epoch to epoch."""

import contextlib
from collections.abc import Sequence
from typing import Any

from fastload._cache.read.lookup import CacheLookup
from fastload._compile.datasets.leaves import Leaf
from fastload._compile.datasets.table import Table
from fastload._pipeline.caching import lookup_for
from fastload._pipeline.compiled.cached_files import CachedFiles
from fastload._pipeline.compiled.prefilling import IdleFilling, fill_now
from fastload._pipeline.pipeline import Pipeline
from fastload._runtime.storage import Storage
from fastload._runtime.threads import ThreadPools


class KnownCache:
    def __init__(self) -> None:
        self.descriptions: list[str] = []
        self._cached: CachedFiles | None = None
        self._key: Any = None
        self._idle: IdleFilling | None = None

    def open(self, pipeline: Pipeline, table: Table, leaves: Sequence[Leaf]) -> CachedFiles:
        """Raises CacheError."""
        if self._idle:
            self._idle.stop()
        self._idle, self._table = None, table
        cached = self._current(pipeline, table, leaves)
        for _ in range(2 if pipeline.config.options.resident else 0):
            pools = ThreadPools(pipeline.threads, pipeline.memory_budget, pipeline.storage)
            with contextlib.closing(pools):
                fill_now(cached, table, pools)
            if cached is (cached := self._current(pipeline, table, leaves)):
                break
        return cached

    def _current(self, pipeline: Pipeline, table: Table, leaves: Sequence[Leaf]) -> CachedFiles:
        config, last, sources = pipeline.config, self._cached, table.sources
        before = last.lookup if last else None
        lookup = lookup_for(CacheLookup, before, config.options, config.dataset)
        transforms = [part.transform.compiled for part in table.parts]
        parts = sources.parts.tobytes() if table.parts[1:] else None
        key = lookup, lookup.filler.error, transforms, parts, sources.folder, sources.files
        if last is None or key != self._key or sources.records is not None:  # Those may have moved.
            self._cached = last = None  # Its tables are freed first.
            self._key, self._cached = key, CachedFiles(lookup, table, leaves)
            self.descriptions = self._cached.descriptions()
        assert self._cached
        self._cached.begin_epoch(table, leaves)
        return self._cached

    def note_batch(self, storage: Storage) -> None:
        """Once a batch has lacked a record, idle time fetches the rest."""
        if self._cached and self._cached.has_missed and not self._idle:
            self._idle = IdleFilling(self._cached, self._table, storage)
