"""Which GPU a loader uses, and the side streams that a process keeps on it."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from fastload._device import forking


def available() -> bool:
    return torch.cuda.is_available()


def absence() -> tuple[str, str]:
    """Why there is no GPU, and the fix."""
    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA", "Install a CUDA build of torch"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every GPU", "Unset it"
    return (
        f"no NVIDIA driver for CUDA {torch.version.cuda} answers",
        "Install or update the driver until nvidia-smi lists the GPU (a container also needs "
        "--gpus all)",
    )


def resolve(device: torch.device, may_guess: bool = False) -> torch.device:
    """The GPU that "cuda" means: the current one, or LOCAL_RANK's if the script has set none.

    Failing both, `may_guess` takes the one that holds the model, or else that of the rank.
    """
    count = torch.cuda.device_count()
    if device.index is not None:
        if device.index >= count:
            raise RuntimeError(f"device={str(device)!r} was asked for, but there are {count} GPUs.")
        return device
    index = torch.cuda.current_device()
    if index or count == 1:
        return torch.device("cuda", index)
    # Setting GPU 0 looks the same as setting none, except that the model is then found there.
    used = [x for x in range(count) if torch.cuda.memory_allocated(x)]
    rank = os.environ.get("LOCAL_RANK", "")
    if rank.isdigit() and int(rank) < count:
        index = 0 if 0 in used and int(rank) not in used else int(rank)
    elif may_guess and used:
        index = used[0]
    elif may_guess and torch.distributed.is_available() and torch.distributed.is_initialized():
        index = torch.distributed.get_rank() % count
    return torch.device("cuda", index)


def size_class(size: int) -> int:
    """Up to a quarter more. Sizes that differ with each batch would fragment torch's allocators."""
    unit = 1 << max(size.bit_length() - 3, 8)
    return (size // unit + 1) * unit


def sleeping_event(stream: torch.cuda.Stream) -> torch.cuda.Event:
    """Recorded on `stream`. A thread that waits for an ordinary event spins on its core."""
    event = torch.cuda.Event(blocking=True)
    event.record(stream)
    return event


class Cuda:
    """One GPU and a side stream on it. Get it from side_of() or decoders_of()."""

    def __init__(self, device: torch.device, priority: int) -> None:
        self.device = device
        self.lock = threading.Lock()  # For whoever needs the stream to itself.
        try:
            with torch.cuda.device(device):
                self._stream = torch.cuda.Stream(device, priority)
        except RuntimeError as error:
            raise RuntimeError(
                f"fastload cannot use {device}: {str(error).splitlines()[0]}. It may be full, or "
                "be another process's in exclusive-process mode. Pick a free GPU with "
                "torch.cuda.set_device(), or pass device='cpu'."
            ) from error

    def name(self) -> str:
        return torch.cuda.get_device_name(self.device)

    def free_bytes(self) -> int:
        """With those that torch has reserved and does not use."""
        idle = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + idle

    def pinned(self, size: int) -> torch.Tensor:
        """torch's allocator reuses these bytes only after the copies from them have run."""
        with torch.cuda.device(self.device):
            memory = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
        forking.keep_in_children(memory)
        return memory

    def pin(self, tensor: torch.Tensor) -> torch.Tensor:
        with torch.cuda.device(self.device):
            return tensor.pin_memory()

    @contextlib.contextmanager
    def side_stream(self) -> Iterator[None]:
        # A stream's context alone would end by selecting the thread's earlier device, which for a
        # new thread is GPU 0, and from CUDA 12 on that makes a context there.
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            yield

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def record_event(self) -> Any:
        return sleeping_event(self._stream)

    def drain(self) -> None:
        """Sleeps until the side stream has done what it has been given."""
        self.record_event().synchronize()


# torch reserves memory for each stream apart, so all the loaders of a process share two.
@functools.cache
def side_of(device: torch.device) -> Cuda:
    """For uploads and kernels."""
    return Cuda(device, priority=0)


@functools.cache
def decoders_of(device: torch.device) -> Cuda:
    """For the GPU's decoders. torch deals out 32 streams of each priority in turn, so at the usual
    one, a stream of the script's own could be this very one."""
    return Cuda(device, priority=-1)
