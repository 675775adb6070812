"""What a PrefetchedTensor stands for: a view of a waiting batch, until it has a real tensor."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from fastload._device.waiting import Consumer, WaitingBatch

HOST = torch.device("cpu")


@dataclass(eq=False)
class Memory:
    """What the views of one batch share. It settles on the host or the GPU at the first need."""

    waiting: WaitingBatch
    # Changes of type or layout that have been deferred. They give the same bits on any device.
    casts: tuple[Callable[[torch.Tensor], torch.Tensor], ...] = ()
    real: torch.Tensor | None = None

    def made_on(self, device: torch.device) -> torch.Tensor:
        images = self.waiting.on_host() if device == HOST else self.waiting.on_device()
        for cast in self.casts:
            images = cast(images)
        return images.to(device)


@dataclass(eq=False)
class Contents:
    consumer: Consumer
    kind: type[torch.Tensor] = torch.Tensor
    memory: Memory | None = None
    layout: Any = None  # A tensor without memory, which lies in its storage as this does.
    own: torch.Tensor | None = None
    attributes: dict[str, Any] = field(default_factory=dict)  # Of a subclass's object.

    @property
    def real(self) -> torch.Tensor | None:
        """None while it can still be made from the waiting batch, on either side."""
        if self.own is None and self.memory and self.memory.real is not None:
            self.own = self.view_of(self.memory.real.detach())
        return self.own

    def view_of(self, whole: torch.Tensor) -> torch.Tensor:
        view = in_layout(self.layout, whole)
        if self.kind is not torch.Tensor:
            view = view.as_subclass(self.kind)
        vars(view).update(self.attributes)
        return view

    def settle_on(self, device: torch.device) -> torch.Tensor:
        """Its real tensor, which is there from now on."""
        with torch.inference_mode(False), torch.no_grad():  # Its changes must be counted.
            if self.real is None:
                assert self.memory
                self.memory.real = self.memory.made_on(device)
                self.memory.waiting.release(may_download=False)
            real = self.real
            assert real is not None
            if real.device != device:
                real = self.own = real.to(device).requires_grad_(real.requires_grad)
        return real

    def share_of_batch(self) -> float:
        layout = self.layout
        return float(layout.nbytes / max(layout.untyped_storage().nbytes(), 1))


def in_layout(layout: torch.Tensor, whole: torch.Tensor) -> torch.Tensor:
    geometry = layout.shape, layout.stride(), layout.storage_offset()
    if geometry == (whole.shape, whole.stride(), whole.storage_offset()):
        return whole
    return whole.as_strided(*geometry)


def shares_memory(first: torch.Tensor, second: torch.Tensor) -> bool:
    are_dense = first.layout == second.layout == torch.strided
    return are_dense and bool(torch._C._is_alias_of(first, second))  # type: ignore[attr-defined]
