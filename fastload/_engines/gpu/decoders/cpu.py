"""Decodes the window of each sample on the CPU, and uploads it as it is. It takes any sample."""

from collections.abc import Callable, Sequence

import torch

from fastload import _core
from fastload._device.cuda import Cuda, size_class
from fastload._engines import jobs
from fastload._engines.gpu.decoders.decoder import DecodedBatch
from fastload._ir.operations import Operation
from fastload._ir.request import Request
from fastload._runtime import pillow
from fastload._runtime.threads import ThreadPools


def window_programs(
    transforms: Sequence[Sequence[Operation]], approximate_decode: bool = False, channels: int = 3
) -> list[_core.Program]:
    """Programs that write plain bytes, as the kernels read them."""
    return [
        _core.Program(
            operations,
            None,
            channels=channels,
            channels_last=True,
            reduction_margin=1 if approximate_decode else 0,
        )
        for operations in transforms
    ]


class CpuDecoder:
    decodes_on_gpu = False

    def __init__(self, cuda: Cuda) -> None:
        self._cuda = cuda
        self._sample_bytes = 0  # The most that a batch has had for each.

    def describe(self) -> str:
        return "The CPU decodes each crop's window, which is uploaded as uint8."

    def start(
        self,
        request: Request,
        programs: Sequence[_core.Program],
        pools: ThreadPools,
        place: torch.Tensor | None = None,
    ) -> Callable[[], DecodedBatch]:
        """`place` is where on the GPU the windows go, if not into new memory."""
        arena = self._cuda.pinned(size_class(self._sample_bytes * len(request.rows)))
        job = _core.WindowJob(
            pools.pool, request, programs, pillow.max_pixels(pools.memory_budget), arena.numpy()
        )

        def finish() -> DecodedBatch:
            result, host = jobs.complete(job, request, pools), arena
            size, pixels = job.bytes(), job.pixels()
            self._sample_bytes = max(self._sample_bytes, -(-size // len(request.rows)))
            if size > len(arena):
                host = self._cuda.pinned(size)
                job.copy_to(host.numpy())
            there = self._cuda.empty((size_class(size),), torch.uint8) if place is None else place
            there[:size].copy_(host[:size], non_blocking=True)
            pixels["address"] += there.data_ptr()
            return DecodedBatch(pixels, [there], result)

        return finish
