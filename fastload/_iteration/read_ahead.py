"""Has the kernel read a cache's records while the batches before them are decoded."""

import resource
from typing import Any

import numpy as np

from fastload import _core
from fastload._cache.sampler import BlockShuffleSampler
from fastload._capture.source import Source
from fastload._delivery.crew import Crew
from fastload._source import Rows

# Asking costs a system call for each record, which is a third of the work on a small image. So it
# stops after this many batches without any reading from disk, and starts again after some.
_QUIET_BATCHES = 4


class ReadAhead:
    def __init__(self, source: Source, sampler: Any) -> None:
        self._source = source
        self._reads, self._quiet = 0, 0
        self._block_size = sampler.block_size if isinstance(sampler, BlockShuffleSampler) else 0
        self._seen = np.zeros(source.indexing.length // (self._block_size or 1 << 62) + 1, bool)

    def request(self, indices: list[Any], rows: Rows, crew: Crew) -> None:
        records = self._source.store.records
        self._quiet += 1
        if self._quiet % _QUIET_BATCHES == 0:
            usage = resource.getrusage(resource.RUSAGE_SELF)
            if usage.ru_inblock + usage.ru_majflt != self._reads:
                self._reads, self._quiet = usage.ru_inblock + usage.ru_majflt, 0
        if records is None or self._quiet >= _QUIET_BATCHES:
            return
        if self._block_size:
            rows = np.union1d(rows, self._new_blocks(indices))
        _core.read_ahead(crew.read_ahead_pool(), records[rows])

    def _new_blocks(self, indices: list[Any]) -> Rows:
        """The rest of a block is wanted soon, and reading it in one run costs little more."""
        blocks = np.unique(np.array(indices) // self._block_size)
        blocks = blocks[(blocks >= 0) & (blocks < len(self._seen))]
        blocks = blocks[~self._seen[blocks]]
        self._seen[blocks] = True
        members = (blocks[:, None] * self._block_size + np.arange(self._block_size)).ravel()
        rows = self._source.indexing.resolve(members[members < self._source.indexing.length])
        return rows[rows >= 0]
