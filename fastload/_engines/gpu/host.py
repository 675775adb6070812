"""Replaces the GPU while the kernels run in Triton's interpreter, where nothing is queued."""

import contextlib
import sys
import threading
from collections.abc import Iterator

import torch

from fastload._device.cuda import Cuda


class Host(Cuda):
    def __init__(self) -> None:
        self.device = torch.device("cpu")
        self.lock = threading.Lock()

    def free_bytes(self) -> int:
        return sys.maxsize

    def pinned(self, size: int) -> torch.Tensor:
        return torch.empty(size, dtype=torch.uint8, device="cpu")

    def pin(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor

    @contextlib.contextmanager
    def side_stream(self) -> Iterator[None]:
        yield

    def record_event(self) -> None:
        return None

    def drain(self) -> None:
        pass
