"""Makes a traced dataset's batches, in whichever process runs its code."""

import dataclasses
import weakref
from typing import Any

from torch.utils.data import get_worker_info

from fastload._pipeline.collate import Collated, Collator
from fastload._pipeline.pending import BatchIndices
from fastload._pipeline.traced.batch import TracedBatch
from fastload._pipeline.traced.fetcher import TracingFetcher, When
from fastload._pipeline.traced.renderer import Renderer
from fastload._runtime.threads import ThreadPools


class BatchMaker:
    """The fetcher, the engine and the collation. It is also their Retry."""

    def __init__(
        self, fetcher: TracingFetcher, renderer: Renderer, collator: Collator, threads: int
    ) -> None:
        """`threads` are those of all workers together."""
        self.fetcher = fetcher
        self.collator = collator
        self._renderer = renderer
        self._threads = threads
        self._pools: ThreadPools | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pools": None}

    def make(self, batch_indices: BatchIndices, pools: ThreadPools | None = None) -> Collated:
        return self.finish(self.fetcher.fetch(batch_indices, self.collator.collate_fn), pools)

    def finish(self, batch: TracedBatch, pools: ThreadPools | None = None) -> Collated:
        pools = pools or (self._own_pools() if batch.outputs else None)
        try:
            collated = self.collator.collate(self._renderer.submit(batch, self, pools, True))
        finally:
            self.fetcher.profile.add(batch.stats)
        collated.stats = batch.stats
        return collated

    def sample(self, batch_indices: BatchIndices, offset: int) -> Any:
        return self.fetcher.fetch_eagerly(batch_indices.indices[offset])

    def batch(self, batch_indices: BatchIndices) -> Collated:
        eager = dataclasses.replace(self.fetcher, when=When.NEVER)
        return self.finish(eager.fetch(batch_indices, self.collator.collate_fn))

    def _own_pools(self) -> ThreadPools:
        if self._pools is None or self._pools.inherited:
            worker = get_worker_info()
            count = worker.num_workers if worker else 1
            self._pools = ThreadPools(max(self._threads // count, 1))
            weakref.finalize(self, self._pools.close)
        return self._pools
