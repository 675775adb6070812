"""Has a library decode ordinary JPEGs on the GPU."""

import functools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from fastload import _core
from fastload._device.cuda import Cuda
from fastload._engines import jobs, selfcheck
from fastload._engines.gpu.decoders.decoder import DecodedBatch
from fastload._ir.request import Request
from fastload._runtime import pillow
from fastload._runtime.threads import ThreadPools

Pairs = NDArray[np.int32]  # A (y, x) for each file.

# For one batch, which is 800 MB. The CPU takes its largest images beyond that, and shrinks them.
MOST_PIXELS = 1 << 28


def affordable(sizes: Pairs) -> NDArray[np.intp]:
    """A batch's JPEGs, which are those with a size, but for the largest if they are too much."""
    jpegs = np.flatnonzero(sizes[:, 0])
    areas = sizes[jpegs].prod(axis=1, dtype=np.int64)
    order = np.argsort(areas, kind="stable")
    return np.sort(jpegs[order[np.cumsum(areas[order]) <= MOST_PIXELS]])


@dataclass(frozen=True)
class Decoded:
    """The image of each file."""

    addresses: NDArray[np.int64]
    strides: NDArray[Any]  # Between rows, pixels and channels.
    sizes: Pairs
    memory: Any


class JpegLibrary(Protocol):
    name: str  # Of the engine.
    ignores_streams: bool  # nvJPEG's hardware writes without waiting for the stream.

    @property
    def title(self) -> str:
        """For the user."""

    def decode(self, files: list[NDArray[np.uint8]]) -> Decoded:
        """Each whole, as a cache's are cut to their tiles. One bad file may fail them all."""


class JpegDecoder:
    decodes_on_gpu = True

    def __init__(self, library: JpegLibrary, cuda: Cuda) -> None:
        """`cuda` has the decoders' stream. Hold the pixels until the kernels have read them."""
        self._library = library
        self._cuda = cuda
        self._has_worked = False

    def describe(self) -> str:
        return f"{self._library.title} decodes JPEGs, and the CPU other files."

    def start(
        self, request: Request, programs: Sequence[_core.Program], pools: ThreadPools
    ) -> Callable[[], DecodedBatch]:
        job = _core.ReadJob(pools.pool, request, programs, pillow.max_pixels(pools.memory_budget))
        return functools.partial(self._finish, job, request)

    def _finish(self, job: _core.ReadJob, request: Request) -> DecodedBatch:
        if not job.wait():
            raise CancelledError
        start, batch, geometry = time.perf_counter(), DecodedBatch.empty(request), job.geometry()
        jobs.account(job, batch.result)
        batch.result.seconds = {"read": batch.result.seconds["read"]}
        mine = affordable(geometry[1])
        if not len(mine):
            return batch
        originals, stored, origins, corners, sizes = geometry[:, mine]
        corners = corners - origins
        try:
            decoded = self._decode([job.take(i) for i in mine.tolist()])
        except (RuntimeError, ValueError) as error:
            if not (self._has_worked or isinstance(error, torch.cuda.OutOfMemoryError)):
                # If it cannot decode a sound file either, the fault is its own.
                self._decode([selfcheck.sound_file(16)])
            batch.result.warning_log.update(jobs.failed_batch(self._library.name, request, error))
            return batch
        pixels = batch.pixels[mine]
        first = origins.astype(np.int64)
        pixels["address"] = decoded.addresses - (first * decoded.strides[:, :2]).sum(axis=1)
        pixels["strides"] = decoded.strides
        pixels["original_size"], pixels["size"] = originals, stored
        # The kernels trust these sizes, so an image that came out too small goes to the CPU.
        whole = (decoded.sizes >= corners + sizes).all(axis=1)
        batch.pixels[mine[whole]], batch.memory = pixels[whole], [decoded.memory]
        batch.result.seconds[self._library.name] = time.perf_counter() - start
        return batch

    def _decode(self, files: list[NDArray[np.uint8]]) -> Decoded:
        with self._cuda.side_stream():
            if self._library.ignores_streams:
                # Nothing may be queued there that still uses the memory which it is given.
                with self._cuda.lock:
                    self._cuda.drain()
                    decoded = self._library.decode(files)
                    self._cuda.drain()
            else:
                decoded = self._library.decode(files)
        self._has_worked = True
        return decoded
