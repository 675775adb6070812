"""Brings one loader's batches to a GPU, and hands them to the training loop."""

import weakref
from collections import deque

import torch

from fastload._device import forking
from fastload._device.conversion import Conversion, conversion_to
from fastload._device.cuda import Cuda, sleeping_event
from fastload._device.prefetched import prefetched, waiting_batch_of
from fastload._device.waiting import Consumer, WaitingBatch
from fastload._runtime.warning_log import WarningLog

_LONGEST_LEAD = 3  # In steps that the host has queued and the GPU has not finished.
_STEPS_ON_DEVICE = 2  # Lightning and Accelerate take a batch one step before they move it.


class Uploader:
    def __init__(self, cuda: Cuda, warning_log: WarningLog) -> None:
        self.cuda = cuda
        self.consumer = Consumer(cuda, warning_log)
        self._steps: deque[list[torch.cuda.Event]] = deque()
        self._handed_over: deque[tuple[int, weakref.ref[WaitingBatch]]] = deque()
        forking.keep_events_in_children(self)

    def upload(self, host: torch.Tensor) -> torch.Tensor:
        """On the current stream. A subclass keeps its type if its own .to() does."""
        source = self.cuda.pin(host) if type(host) is torch.Tensor else host
        return source.to(self.cuda.device, non_blocking=True)

    def waiting(self, images: torch.Tensor, conversion: Conversion | None = None) -> torch.Tensor:
        """The PrefetchedTensor for images that fill their storage.

        They are on the host, or the side stream is making them. Floats take four times the memory
        of bytes, so those are not uploaded before their hand-over.
        """
        if not images.is_cuda:
            images = self.cuda.pin(images)
        conversion = conversion or conversion_to(images.dtype)
        waiting = WaitingBatch(images.as_subclass(torch.Tensor), conversion, self.consumer)
        if images.is_cuda or images.dtype == torch.uint8:
            waiting.prepare()
        return prefetched(waiting, images)

    def hand_over(self, images: torch.Tensor, is_decided: bool) -> torch.Tensor:
        """Takes what waiting() gave. If the script has named the device, it gets a plain tensor."""
        waiting = waiting_batch_of(images)
        assert waiting
        if is_decided:
            return waiting.on_device(is_last_use=True)
        waiting.prepare()
        self._handed_over.append((self.consumer.step, weakref.ref(waiting)))
        return images

    def begin_step(self) -> None:
        """Call before each batch. Sleeps while the GPU is several steps behind.

        A batch's memory is free only once the GPU has finished its step, so each step by which the
        host runs ahead holds one more batch.
        """
        consumer = self.consumer
        consumer.step += 1
        self._release(consumer.step - _STEPS_ON_DEVICE)
        streams, consumer.streams = consumer.streams, set()
        self._steps.append([sleeping_event(stream) for stream in streams])
        while len(self._steps) > _LONGEST_LEAD:
            for event in self._steps.popleft():
                event.synchronize()

    def _release(self, last_step: int) -> None:
        """Batches that the script keeps must cost host memory only, as torch's do."""
        while self._handed_over and self._handed_over[0][0] <= last_step:
            if waiting := self._handed_over.popleft()[1]():
                waiting.release()
