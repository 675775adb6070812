"""resident=True: the pixels are uploaded once, and a batch is a table of their addresses."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import torch

from fastload import _core
from fastload._device.cuda import Cuda
from fastload._device.resident import CHUNK_BYTES, require_memory
from fastload._engines.gpu.decoders.cpu import CpuDecoder, window_programs
from fastload._engines.gpu.decoders.decoder import DecodedBatch
from fastload._engines.gpu.resident import ResidentRows
from fastload._ir.request import Request
from fastload._ir.sources import RecordKind, Records, Rows, Sources
from fastload._runtime.threads import ThreadPools


class ResidentDecoder:
    decodes_on_gpu = False

    def __init__(self, held: ResidentRows, cuda: Cuda, pools: ThreadPools) -> None:
        """Uploads the rows. Raises DoesNotFit."""
        assert held.sources.records is not None
        records = held.sources.records[held.rows]
        channels = 3 if records["strides"][:, 2].any() else 1
        ends = np.cumsum(records["size"].prod(axis=1, dtype=np.int64) * channels)
        require_memory(cuda, int(ends[-1]))
        self._cuda = cuda
        self._count = len(records)
        # The last row stays empty, for the -1 of a sample that has no home.
        self._pixels = np.zeros(len(held.sources.records) + 1, _core.PIXELS)
        self._is_cached = np.append(held.sources.records["kind"] == RecordKind.RAW, False)
        with cuda.side_stream():
            self._memory = cuda.empty((int(ends[-1]),), torch.uint8)
            self._upload(held, records, ends, window_programs([()], channels=channels), pools)

    def _upload(
        self,
        held: ResidentRows,
        records: Records,
        ends: Rows,
        programs: Sequence[_core.Program],
        pools: ThreadPools,
    ) -> None:
        whole = records.copy()
        whole["original_size"] = whole[
            "size"
        ]  # So that an empty compiled transform copies it as it is.
        sources = Sources(
            [None] * len(whole), np.zeros(len(whole), np.int32), whole, held.sources.memories
        )
        start, offset, copier = 0, 0, CpuDecoder(self._cuda)
        while start < len(whole):
            end = max(int(np.searchsorted(ends, offset + CHUNK_BYTES, "right")), start + 1)
            chunk = np.arange(start, end)
            request = Request(sources, chunk)
            pixels = copier.start(request, programs, pools, self._memory[offset:])().pixels
            pixels["original_size"] = records["original_size"][chunk]
            self._pixels[held.rows[chunk]] = pixels
            self._cuda.drain()
            start, offset = end, int(ends[end - 1])

    def describe(self) -> str:
        return f"{self._count:,} images stay on the device, in {len(self._memory) / 1e6:,.1f} MB."

    def start(
        self, request: Request, programs: Sequence[_core.Program], pools: ThreadPools
    ) -> Callable[[], DecodedBatch]:
        return functools.partial(self._look_up, request)

    def _look_up(self, request: Request) -> DecodedBatch:
        homes = request.sources.homes
        rows = request.rows if homes is None else homes[request.rows]
        batch = DecodedBatch(self._pixels.take(rows), [self._memory])
        batch.result.cache_hits = int(self._is_cached[rows].sum())
        return batch
