"""Asks slow storage about the files of coming batches, before a traced dataset's cache does.

The kernel then has the answers at hand. They are never used here, so a wrong guess only costs time.
"""

import contextlib
from collections import deque
from collections.abc import Iterator
from typing import Any

from fastload import _core
from fastload._pipeline.config import Config
from fastload._pipeline.pending import BatchIndices
from fastload._pipeline.traced.fetcher import TracingFetcher
from fastload._tracing.opening import Reads

_FILES_AHEAD = 256  # Without workers. With them, the sampler is read ahead anyway.


class CheckingAhead(Iterator[BatchIndices]):
    """It also marks each worker's last batch, after which that commits what it has stored."""

    def __init__(
        self,
        batches: Iterator[BatchIndices],
        fetcher: TracingFetcher,
        config: Config,
        sampling: Any,
    ) -> None:
        self._batches, self._fetcher, self._sampling = batches, fetcher, sampling
        self._workers = config.workers.num_workers
        self._depth = 0 if self._workers else _FILES_AHEAD // config.batch_size + 1
        self._ahead: deque[BatchIndices | Exception] = deque()
        self._length = float("inf")
        if config.workers.persistent_workers:
            with contextlib.suppress(TypeError, NotImplementedError):
                self._length = len(sampling)

    @property
    def _is_far(self) -> bool:
        return bool(self._fetcher.cache and self._fetcher.cache.is_far)

    def learn(self, reads: Reads) -> None:
        """Learns how the dataset's paths follow from its lists, as each worker has done."""
        if self._workers and self._is_far:
            for index, files in [*reads.files.items()][:1]:
                self._fetcher.opener.names.explain(self._fetcher.dataset, index, files)

    def __next__(self) -> BatchIndices:
        if not self._ahead:
            self._ahead.append(self._read())
        while len(self._ahead) <= self._depth and self._may_read_ahead():
            try:
                self._ahead.append(self._read())
            except Exception as error:  # It waits for its turn.
                self._ahead.append(error)
        if isinstance(first := self._ahead.popleft(), Exception):
            raise first
        return first

    def _may_read_ahead(self) -> bool:
        is_open = self._is_far and not isinstance(self._ahead[-1], Exception)
        return is_open and (self._sampling is None or self._sampling.may_read_far_ahead())

    def _read(self) -> BatchIndices:
        batch, fetcher = next(self._batches), self._fetcher
        if self._is_far:
            hints = batch.files or [()] * len(batch.indices)
            each = zip(batch.indices, hints, strict=True)
            files = [
                x
                for index, known in each
                for x in known or fetcher.opener.names.of(fetcher.dataset, index)
            ]
            _core.stat_ahead(fetcher.opener.pool()[0], files)
        return batch._replace(is_last=batch.number > self._length - self._workers)
