"""Moves one loader's batches to a GPU on the side stream, and hands them to the training stream."""

from collections import deque
from typing import Any

import torch

from fastload._device import forking
from fastload._device.cuda import Cuda, sleeping_event
from fastload._device.prefetched import prefetched
from fastload._device.stream_state import Consumer
from fastload._ir.lookup_table import LookupTable
from fastload._runtime.warning_log import WarningLog

_LONGEST_LEAD = 3  # In steps that the host has queued and the GPU has not finished.


class Uploader:
    def __init__(self, cuda: Cuda, warning_log: WarningLog) -> None:
        self.cuda = cuda
        self.consumer = Consumer(warning_log)
        self._default_stream = torch.cuda.default_stream(cuda.device)
        self._lines: dict[LookupTable, torch.Tensor] = {}
        self._tables: dict[LookupTable, torch.Tensor] = {}
        self._steps: deque[list[torch.cuda.Event]] = deque()

    def upload(self, host: torch.Tensor) -> torch.Tensor:
        """On the current stream. A subclass keeps its type if its own .to() does."""
        source = self.cuda.pin(host) if type(host) is torch.Tensor else host
        return source.to(self.cuda.device, non_blocking=True)

    def upload_bytes(self, host: torch.Tensor, levels: LookupTable) -> torch.Tensor:
        """Sends uint8 over the bus and converts it in one kernel. Call under the side stream."""
        if host.shape[1] == 1 or not (levels.is_line and levels.dtype.is_floating_point):
            return self.convert(self.upload(host), levels)
        if levels not in self._lines:
            precision = torch.promote_types(levels.dtype, torch.float32)
            line = torch.tensor([levels.scale, levels.bias], dtype=precision, device="cpu")
            self._lines[levels] = self.upload(line.view(2, 3, 1, 1))
        scale, bias = self._lines[levels][:, : host.shape[1]]
        images = self.upload(host)
        return torch.addcmul(bias, images, scale, out=torch.empty_like(images, dtype=levels.dtype))

    def convert(self, images: torch.Tensor, levels: LookupTable) -> torch.Tensor:
        """Bytes on the GPU to their exact values, which may be labels."""
        if levels.is_line and not levels.dtype.is_floating_point:
            return images.to(levels.dtype)
        if levels not in self._tables:
            self._tables[levels] = self.upload(levels.values())
        return levels.of_bytes(images, self._tables[levels])

    def hand_over(self, tensor: torch.Tensor, ready: Any, is_decided: bool = True) -> torch.Tensor:
        """Lets the caller's stream use a tensor that a side stream will have filled by `ready`."""
        current = torch.cuda.current_stream(self.cuda.device)
        current.wait_event(ready)
        # A prefetcher takes batches on a stream of its own, and trains on the default one. With
        # torch's loader their memory would be its own stream's, so it may never record that.
        for stream in {current, self._default_stream}:
            self.consumer.streams.add(stream)
            tensor.record_stream(stream)
        forking.keep_in_children(tensor)
        return tensor if is_decided else prefetched(tensor, self.consumer, ready)

    def limit_lead(self) -> None:
        """Call before each batch. Sleeps while the GPU is several steps behind.

        A batch's memory is free only once the GPU has finished its step, so each step by which the
        host runs ahead holds one more batch.
        """
        streams, self.consumer.streams = self.consumer.streams, set()
        self._steps.append([sleeping_event(stream) for stream in streams])
        while len(self._steps) > _LONGEST_LEAD:
            for event in self._steps.popleft():
                event.synchronize()
