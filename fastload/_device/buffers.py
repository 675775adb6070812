"""Reusable host memory for batches. The page faults of a fresh batch cost more than its resize."""

import contextlib
import mmap
import weakref
from collections import deque

import numpy as np
import torch
from numpy.typing import NDArray

from fastload._device.upload import Uploader

Shape = tuple[int, int, int, int]  # Images, channels, height, width.

# A loop lets go of one batch as it takes the next, so few need to wait here.
_IDLE_BLOCKS = 4


class BufferPool:
    """Lends memory, and takes it back when the last tensor or array that uses it is gone.

    It has no lock, because the garbage collector may return a block on any thread at any moment.
    """

    def __init__(self) -> None:
        self._idle: deque[mmap.mmap] = deque(maxlen=_IDLE_BLOCKS)

    def allocate(self, size: int, uploader: Uploader | None, pinned: bool) -> torch.Tensor:
        """Bytes for a batch. Pinned ones come from torch's allocator, which waits for copies."""
        if uploader:
            return uploader.cuda.pinned(size)
        if pinned:
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
        return torch.from_numpy(self.lend(size))

    def lend(self, size: int) -> NDArray[np.uint8]:
        block = self._take(size)
        loan = np.frombuffer(block, np.uint8, count=size)
        weakref.finalize(loan, self._idle.append, block).atexit = False
        return loan

    def _take(self, size: int) -> mmap.mmap:
        capacity = size
        with contextlib.suppress(IndexError):
            while True:
                block = self._idle.pop()
                if len(block) >= size:
                    return block
                capacity = 2 * size  # Batches vary in size. Pages that are never used cost nothing.
        # Private, or a forked child would write into its parent's batches.
        block = mmap.mmap(-1, capacity, flags=mmap.MAP_PRIVATE)
        with contextlib.suppress(AttributeError, OSError):
            block.madvise(mmap.MADV_HUGEPAGE)
        return block


def as_images(
    memory: torch.Tensor, shape: Shape, dtype: torch.dtype, channels_last: bool
) -> torch.Tensor:
    """A batch over the first bytes of `memory`. It is no view, so it behaves as a stock batch."""
    _, channels, height, width = shape
    inner = (1, width * channels, channels) if channels_last else (height * width, width, 1)
    images = torch.empty(0, dtype=dtype, device=memory.device)
    strides = (channels * height * width, *inner)
    return images.set_(memory.untyped_storage(), 0, shape, strides)
