"""A TensorDataset is a table without images: a batch is one gather from each tensor."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from fastload._compile.datasets.table import Tensors
from fastload._device.buffers import BufferPool
from fastload._device.placement import Placement
from fastload._device.resident import ResidentTensors
from fastload._engines import jobs
from fastload._ir.rendered import Rendered
from fastload._ir.sources import Rows
from fastload._pipeline.config import Config
from fastload._pipeline.pending import BatchIndices, Failure, PendingBatch
from fastload._runtime.threads import ThreadPools

_WORTH_POOLING = 1 << 16


class TensorFetcher:
    def __init__(
        self,
        config: Config,
        table: Tensors,
        placement: Placement,
        buffers: BufferPool,
        resident: ResidentTensors | None,
    ) -> None:
        self.dataset = config.dataset
        self.skips_errors = config.options.skips_errors
        # Without workers a batch must have the values of the moment at which it is asked for, and
        # checking those of an earlier gather would cost as much as gathering.
        self._works_ahead = config.workers.num_workers > 0
        self.resident = resident
        self._table = table
        self.placement = placement
        self._buffers = buffers
        self._sample_bytes = sum(tensor[:1].nbytes for tensor in table.tensors)

    def fetch(self, batch_indices: BatchIndices, pools: ThreadPools) -> PendingBatch:
        rows = self._table.indexing.resolve(batch_indices.indices)
        batch = _TensorBatch(batch_indices, self, rows if len(rows) and rows.min() >= 0 else None)
        batch.nbytes = 0 if self.resident else len(rows) * self._sample_bytes
        jobs.require_memory(len(rows), batch.nbytes, pools)
        if batch.rows is not None and self._works_ahead and not self.resident:
            batch.result = pools.finishers.submit(self.gather, rows)
        return batch

    def gather(self, rows: Rows) -> list[torch.Tensor]:
        return [self._rows_of(tensor, rows) for tensor in self._table.tensors]

    def _rows_of(self, tensor: torch.Tensor, rows: Rows) -> torch.Tensor:
        shape, size = (len(rows), *tensor.shape[1:]), len(rows) * tensor[0].nbytes
        is_plain = tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()
        if size < _WORTH_POOLING or not is_plain:
            return tensor.index_select(0, torch.from_numpy(rows)).contiguous()
        memory = self._buffers.allocate(size, self.placement.uploader, self.placement.pins)
        table, out = tensor.view(len(tensor), -1).view(torch.uint8), memory.view(len(rows), -1)
        if self._works_ahead:  # On this thread alone, where torch would start a team of its own.
            np.take(table.numpy(), rows, axis=0, out=out.numpy(), mode="clip")
        else:
            torch.index_select(table, 0, torch.from_numpy(rows), out=out)
        batch = torch.empty(0, dtype=tensor.dtype, device="cpu")
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        return batch.set_(memory.untyped_storage(), 0, shape, strides)


class _TensorBatch(PendingBatch):
    """Without `rows` an index is unusual, so the dataset takes it or raises its own error."""

    is_placed = False

    def __init__(
        self, batch_indices: BatchIndices, fetcher: TensorFetcher, rows: Rows | None
    ) -> None:
        super().__init__(batch_indices)
        self.rows = rows
        self._fetcher = fetcher
        self._samples: dict[int, Any] = {}

    def rendered(self) -> list[Rendered]:
        return []

    def prepare(self) -> None:
        for offset, index in enumerate(self.batch_indices.indices if self.rows is None else ()):
            try:
                self._samples[offset] = self.spare(offset)()
            except Exception as error:
                self.failures[offset] = Failure.of(index, None, error)
                if not self._fetcher.skips_errors:
                    break

    def columns(self, offsets: Rows) -> Any | None:
        if self.rows is None:
            return None
        if self._fetcher.resident:
            batch = self._fetcher.resident.gather(torch.from_numpy(self.rows))
            return [*map(self._fetcher.placement.receive, batch)]
        return self.result.result() if self.result else self._fetcher.gather(self.rows)

    def sample(self, offset: int, images: dict[int, list[torch.Tensor]]) -> Any:
        return self._samples[offset]

    def spare(self, offset: int) -> Callable[[], Any]:
        return functools.partial(
            self._fetcher.dataset.__getitem__, self.batch_indices.indices[offset]
        )
