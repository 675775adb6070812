"""Every call into CUDA. It holds no logic, so that a test double can stand in for all of it."""

import os
from contextlib import AbstractContextManager
from typing import Any

import torch


def available() -> bool:
    return torch.cuda.is_available()


def resolve(device: torch.device) -> torch.device:
    """The GPU that "cuda" means: the current one, or LOCAL_RANK's if the script has set none."""
    count = torch.cuda.device_count()
    if device.index is not None:
        if device.index >= count:
            raise RuntimeError(f"device={str(device)!r} was asked for, but there are {count} GPUs.")
        return device
    index = torch.cuda.current_device()
    rank = os.environ.get("LOCAL_RANK", "")
    # Setting GPU 0 looks the same as setting none, except that the model is then found there.
    if index == 0 and rank.isdigit() and int(rank) < count:
        chose_first = torch.cuda.memory_allocated(0) and not torch.cuda.memory_allocated(int(rank))
        index = 0 if chose_first else int(rank)
    return torch.device("cuda", index)


class Cuda:
    """One GPU and a side stream on it. Reserved memory grows with each new stream, so keep it."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._side = torch.cuda.Stream(device)

    def pinned(self, size: int) -> torch.Tensor:
        """torch's allocator reuses these bytes only after the copies from them have run."""
        with torch.cuda.device(self.device):
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)

    def pin(self, tensor: torch.Tensor) -> torch.Tensor:
        with torch.cuda.device(self.device):
            return tensor.pin_memory()

    def side_stream(self) -> AbstractContextManager[Any]:
        return torch.cuda.stream(self._side)

    def empty_like(self, tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        return torch.empty_like(tensor, dtype=dtype, device=self.device)

    def record_event(self) -> Any:
        return self._side.record_event()

    def wait_event(self, event: Any) -> None:
        """Makes the caller's stream wait. The host does not."""
        torch.cuda.current_stream(self.device).wait_event(event)

    def record_stream(self, tensor: torch.Tensor) -> None:
        """Keeps the side stream off this memory until the caller's queued work is done with it."""
        tensor.record_stream(torch.cuda.current_stream(self.device))
