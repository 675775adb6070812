"""Has the kernel read a cache's records while the batches before them are decoded."""

import resource
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastload import _core
from fastload._cache.read.sampler import BlockShuffleSampler
from fastload._ir.sources import Indexing, Rows, Sources
from fastload._runtime.threads import ThreadPools

# Asking costs a system call for each record, which is a third of the work on a small image. So it
# stops after this many batches without any reading from disk, and starts again after some.
_QUIET_BATCHES = 4


class Blocks:
    """The rest of a BlockShuffleSampler's block is wanted soon, and is cheap in the same run."""

    def __init__(self, size: int, indexing: Indexing) -> None:
        self._size = size
        self._indexing = indexing
        self._seen = np.zeros(indexing.length // size + 1, bool)

    @classmethod
    def of(cls, sampler: Any, indexing: Indexing) -> "Blocks | None":
        return (
            cls(sampler.block_size, indexing) if isinstance(sampler, BlockShuffleSampler) else None
        )

    def new_rows(self, indices: Sequence[Any]) -> Rows:
        blocks = np.unique(np.array(indices) // self._size)
        blocks = blocks[(blocks >= 0) & (blocks < len(self._seen))]
        blocks = blocks[~self._seen[blocks]]
        self._seen[blocks] = True
        members = (blocks[:, None] * self._size + np.arange(self._size)).ravel()
        rows = self._indexing.resolve(members[members < self._indexing.length])
        return rows[rows >= 0]


class ReadAhead:
    def __init__(self, blocks: Blocks | None = None) -> None:
        self._blocks = blocks
        self._reads, self._quiet = 0, 0

    def request(
        self, store: Sources, rows: Rows, pools: ThreadPools, indices: Sequence[Any] = ()
    ) -> None:
        self._quiet += 1
        if self._quiet % _QUIET_BATCHES == 0:
            usage = resource.getrusage(resource.RUSAGE_SELF)
            if usage.ru_inblock + usage.ru_majflt != self._reads:
                self._reads, self._quiet = usage.ru_inblock + usage.ru_majflt, 0
        if store.records is None or self._quiet >= _QUIET_BATCHES:
            return
        if self._blocks:
            rows = np.union1d(rows, self._blocks.new_rows(indices))
        _core.read_ahead(pools.read_ahead_pool(), store.records[rows])
