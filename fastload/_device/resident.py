"""Data that stays on the GPU from epoch to epoch."""

from collections.abc import Sequence

import torch

from fastload._device.cuda import Cuda
from fastload._device.upload import Uploader

CHUNK_BYTES = 32 << 20  # Uploaded at a time, since torch keeps pinned memory for ever.


class DoesNotFit(RuntimeError):
    pass


def require_memory(cuda: Cuda, size: int) -> None:
    free = cuda.free_bytes()
    if size > free:
        raise DoesNotFit(
            f"resident=True needs {size / 1e6:,.1f} MB on {cuda.device}, which has "
            f"{free / 1e6:,.1f} MB free. Store smaller images, or leave resident off."
        )


class ResidentTensors:
    """The tensors of a TensorDataset."""

    def __init__(self, tensors: Sequence[torch.Tensor], uploader: Uploader) -> None:
        require_memory(uploader.cuda, sum(tensor.nbytes for tensor in tensors))
        self._originals = [(tensor, tensor._version) for tensor in tensors]
        self._uploader = uploader
        with uploader.cuda.side_stream():
            self._copies = [self._upload(tensor) for tensor in tensors]

    def holds(self, tensors: Sequence[torch.Tensor], uploader: Uploader) -> bool:
        then = [(id(tensor), version) for tensor, version in self._originals]
        return uploader is self._uploader and then == [(id(x), x._version) for x in tensors]

    def gather(self, rows: torch.Tensor) -> list[torch.Tensor]:
        """As Uploader.waiting() gives them."""
        cuda = self._uploader.cuda
        with cuda.side_stream():
            rows = self._uploader.upload(rows)
            batch = [
                torch.index_select(x, 0, rows, out=cuda.empty((len(rows), *x.shape[1:]), x.dtype))
                for x in self._copies
            ]
        return [*map(self._uploader.waiting, batch)]

    def _upload(self, tensor: torch.Tensor) -> torch.Tensor:
        cuda = self._uploader.cuda
        copy = cuda.empty(tensor.shape, tensor.dtype)
        step = max(CHUNK_BYTES * len(tensor) // max(tensor.nbytes, 1), 1)
        for start in range(0, len(tensor), step):
            chunk = cuda.pin(tensor[start : start + step].contiguous())
            copy[start : start + step].copy_(chunk, non_blocking=True)
            cuda.drain()
        return copy
