"""A batch before its conversion: pinned on the host, and uploaded ahead of its use."""

from dataclasses import dataclass, field
from typing import Any

import torch

from fastload._device import forking
from fastload._device.conversion import Conversion
from fastload._device.cuda import Cuda, side_of
from fastload._runtime.warning_log import WarningLog

_RECENT_STEPS = 2


@dataclass
class Consumer:
    """The script that takes a loader's batches, and what it has been seen to do with them."""

    cuda: Cuda
    warning_log: WarningLog
    streams: set[torch.cuda.Stream] = field(default_factory=set)  # That it has lately used them on.
    step: int = 0  # The batches that it has asked for.
    last_host_step: int = -_RECENT_STEPS - 1  # When it last needed a batch on the host.
    never_moves: bool = False  # Whether it counts on the images being on the GPU.

    @classmethod
    def unknown(cls, device: torch.device) -> "Consumer":
        return cls(side_of(device), WarningLog(), never_moves=True)

    @property
    def uses_host(self) -> bool:
        return self.step - self.last_host_step <= _RECENT_STEPS

    def receive(self, tensors: list[torch.Tensor], ready: Any) -> None:
        """Lets the current stream use tensors that a side stream will have filled by `ready`."""
        device = self.cuda.device
        current = torch.cuda.current_stream(device)
        current.wait_event(ready)
        # A prefetcher takes batches on a stream of its own, and trains on the default one. With
        # torch's loader their memory would be its own stream's, so it may never record that.
        for stream in {current, torch.cuda.default_stream(device)}:
            self.streams.add(stream)
            for tensor in tensors:
                tensor.record_stream(stream)
        for tensor in tensors:
            forking.keep_in_children(tensor)


class WaitingBatch:
    """Each of its conversions is a tensor of its own."""

    def __init__(self, images: torch.Tensor, conversion: Conversion, consumer: Consumer) -> None:
        """`images` are pinned, or the side stream is filling them on the GPU."""
        self.conversion, self.consumer = conversion, consumer
        self.is_shared = False  # Whether it may still be needed after a conversion on the host.
        self._host = None if images.is_cuda else images
        self._device = images if images.is_cuda else None
        self._converted: torch.Tensor | None = None
        self._constants: torch.Tensor | None = None
        self._ready: Any = None
        forking.keep_events_in_children(self)

    def prepare(self) -> None:
        """Does ahead of time what the script's recent uses have needed."""
        if not self.consumer.uses_host or self._host is None:
            self._upload()
        elif self._converted is None and self._device is None:
            self._converted = self.conversion.on_host(self._host, pinned=True)

    def on_device(self, is_last_use: bool = False) -> torch.Tensor:
        """Made on the current stream."""
        self._upload()
        assert self._device is not None
        images, constants = self._device, self._constants
        self.consumer.receive([x for x in (images, constants) if x is not None], self._ready)
        if (converted := self.conversion.apply(images, constants)) is not images:
            return converted
        if self._host is None and not is_last_use:
            return images.clone()
        self._device = None
        return images

    def on_host(self) -> torch.Tensor:
        self.consumer.last_host_step = self.consumer.step
        converted, self._converted = self._converted, None
        self.release()
        assert self._host is not None
        if converted is None:
            converted = self.conversion.on_host(self._host, pinned=True)
        if converted is not self._host:
            return converted
        if self._ready:  # The script may write to it, so no upload may still be reading it.
            self._ready.synchronize()
        return converted.clone() if self.is_shared else converted

    def release(self, may_download: bool = True) -> None:
        """Gives up its device memory."""
        if self._host is None and may_download:
            assert self._device is not None
            self.consumer.last_host_step, images = self.consumer.step, self._device
            with self.consumer.cuda.side_stream():
                self._host = torch.empty_like(images, device="cpu", pin_memory=True).copy_(images)
        if self._host is not None:
            self._device = self._constants = None

    def _upload(self) -> None:
        if self._device is not None and self._ready:
            return
        cuda, constants = self.consumer.cuda, self.conversion.constants
        with cuda.side_stream():
            if self._device is None:
                assert self._host is not None
                self._device = self._host.to(cuda.device, non_blocking=True)
            if constants is not None:
                self._constants = cuda.pin(constants).to(cuda.device, non_blocking=True)
            self._ready = cuda.record_event()
