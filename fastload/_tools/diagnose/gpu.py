"""Everything that diagnostics ask of CUDA and NVML."""

import contextlib
import statistics
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch

from fastload._tools.diagnose import stacks
from fastload._tools.diagnose.held import HeldBatch
from fastload._tools.diagnose.measurements import GpuFacts

_REPEATS = 3


def _used_devices() -> list[int]:
    """Found without starting a context on any."""
    count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    return [index for index in range(count) if torch.cuda.memory_allocated(index)]


@contextlib.contextmanager
def keeping_generators() -> Iterator[None]:
    states = {index: torch.cuda.get_rng_state(index) for index in _used_devices()}
    try:
        yield
    finally:
        for index, state in states.items():
            torch.cuda.set_rng_state(state, index)


class Gpu:
    """The GPU that holds the most of this process's tensors."""

    def __init__(self, index: int) -> None:
        self._index = index
        self._nvml_error: str | None = None

    @classmethod
    def in_use(cls) -> "Gpu | None":
        index = max(_used_devices(), key=torch.cuda.memory_allocated, default=None)
        return None if index is None else cls(index)

    def synchronize(self) -> None:
        torch.cuda.synchronize(self._index)

    def use(self) -> float | None:
        """The share of the time in which a kernel ran. torch maps its index to NVML's."""
        if self._nvml_error is None:
            try:
                return torch.cuda.utilization(self._index) / 100
            except ImportError:
                self._nvml_error = "NVML is not installed (pip install nvidia-ml-py)"
            except Exception as error:  # NVML's own types, as for a MIG instance.
                self._nvml_error = f"NVML gave an error ({error})"
        return None

    def examine(self, step: Callable[[Any], object], held: HeldBatch) -> GpuFacts:
        free, total = torch.cuda.mem_get_info(self._index)
        lone_steps = [self._timed(step, held.get()) for _ in range(_REPEATS)]
        payload = self._payload(held)
        uploads = [self._timed(self._upload, payload) for _ in range(_REPEATS)]
        return GpuFacts(
            torch.cuda.get_device_name(self._index),
            upload=min(whole for _, whole in uploads),
            backlog=statistics.median(1 - host / whole for host, whole in lone_steps),
            memory=1 - free / total,
            synchronisations=_synchronisations(step, held.get()),
            nvml_error=self._nvml_error,
        )

    def _timed(self, function: Callable[[Any], object], argument: Any) -> tuple[float, float]:
        """The seconds until it returns, and until the GPU has done its work."""
        self.synchronize()
        start = time.perf_counter()
        function(argument)
        returned = time.perf_counter()
        self.synchronize()
        return returned - start, time.perf_counter() - start

    def _payload(self, held: HeldBatch) -> list[torch.Tensor]:
        if not held.describe().is_on_gpu:
            return held.tensors
        values = sum(tensor.numel() for tensor in held.tensors)
        return [torch.empty(values, dtype=torch.uint8, device="cpu", pin_memory=True)]

    def _upload(self, tensors: list[torch.Tensor]) -> None:
        for tensor in tensors:
            tensor.to(torch.device("cuda", self._index), non_blocking=True)


def _synchronisations(step: Callable[[Any], object], batch: Any) -> dict[str, int]:
    """The calls that make the host wait for the GPU, by the user's line that led to each."""
    lines: Counter[str] = Counter()

    def note(message: Any, *_: Any, **__: Any) -> None:
        if "called a synchronizing" in str(message):
            lines[stacks.users_line(sys._getframe()) or "a library"] += 1

    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = note
        torch.cuda.set_sync_debug_mode("warn")
        try:
            step(batch)
        finally:
            torch.cuda.set_sync_debug_mode(before)
    return dict(lines.most_common())
