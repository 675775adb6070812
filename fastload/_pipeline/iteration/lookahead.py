"""How far a known dataset's files are read ahead of the batches that are being decoded."""

from collections.abc import Callable
from dataclasses import dataclass

from fastload._pipeline.compiled.fetcher import CompiledFetcher
from fastload._pipeline.pending import BatchIndices
from fastload._runtime.cores import local_ranks
from fastload._runtime.threads import ThreadPools


@dataclass
class FileLookahead:
    fetcher: CompiledFetcher
    pools: ThreadPools
    may_draw: Callable[[], bool]

    def __post_init__(self) -> None:
        self._memory_budget = self.pools.memory_budget // local_ranks()
        self.files()

    def files(self) -> int:
        """As many wait for a reader as are being read, so that no reader waits for the loop."""
        storage = self.pools.storage
        storage.depth = self.pools.readers.depth
        return min(2 * storage.depth, storage.limit_memory(self._memory_budget))

    def read(self, item: BatchIndices) -> None:
        self.fetcher.read_ahead(item, self.pools)
