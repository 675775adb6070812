"""Where a batch arrives and in what form, whichever path made it."""

import contextlib
import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.data._utils.pin_memory import pin_memory

if TYPE_CHECKING:  # Without the core, it cannot be imported.
    from fastload._device.upload import Uploader

# So few bytes cross the bus in microseconds. On the side stream they would wait behind the batches
# that are being made ahead.
_SMALL = 1 << 16


@dataclass(frozen=True)
class Placement:
    device: torch.device  # Of the images.
    uploader: "Uploader | None"  # Where that is a GPU.
    moves_all: bool  # Whether the other fields go there too.
    pins: bool  # Whether what stays on the host is pinned.
    dtype: torch.dtype | None
    channels_last: bool
    batched: bool
    is_decided: bool = True  # Unless the script has named no device; see PrefetchedTensor.

    @functools.cached_property
    def is_stock(self) -> bool:
        on_host = self.device.type == "cpu" and not self.uploader
        return on_host and self.dtype is None and not self.channels_last

    def on_own_device(self) -> contextlib.AbstractContextManager[Any]:
        """For starting torch's iterator, whose pinning thread opens the current GPU."""
        return torch.cuda.device(self.device) if self.uploader else contextlib.nullcontext()

    def begin_step(self) -> None:
        """Call before each batch. Sleeps while the GPU is several steps behind the host."""
        if self.uploader:
            self.uploader.begin_step()

    def assemble(self, images: torch.Tensor, labels: Any) -> list[Any]:
        """The batch around images that an engine has finished, for the GPU if there is one."""
        if self.is_stock and not self.pins:
            return [images, labels]
        if self.uploader:
            images = self.receive(images)
        else:
            images = self._place(images, set(), self.device.type != "cpu")
        return [images, self._place(labels, set(), self.moves_all)]

    def receive(self, images: torch.Tensor) -> torch.Tensor:
        """A tensor that an engine has made, for the caller to use."""
        if self.uploader and images.is_cuda:
            return self.uploader.hand_over(images, self.is_decided)
        return images

    def place(self, batch: Any, received: Collection[int] = ()) -> Any:
        """`received` has the ids of tensors that an engine may have put on the GPU."""
        if self.is_stock and not self.pins:
            return batch
        return self._place(batch, self._find_images(batch), self.moves_all, received)

    def _place(
        self, batch: Any, images: set[int], moves_all: bool, received: Collection[int] = ()
    ) -> Any:
        leaves_host = self.uploader or self.device.type != "cpu"
        if not (images or received or (moves_all and leaves_host)):
            return pin_memory(batch) if self.pins else batch

        def place(field: Any) -> Any:
            is_image = id(field) in images
            if leaves_host and (is_image or moves_all):
                return self._move(field, is_image)
            field = self._shape(field) if is_image else field
            field = field.cpu() if id(field) in received else field
            return pin_memory(field) if self.pins else field

        return tree_map(place, batch)

    def _move(self, field: Any, is_image: bool) -> Any:
        uploader, is_dense = self.uploader, _is_dense_host_tensor(field)
        if uploader and not self.is_decided:
            if is_dense and not field.requires_grad:
                field = uploader.hand_over(uploader.waiting(_compact(field)), is_decided=False)
        elif uploader and is_dense and (is_image or field.nbytes > _SMALL):
            with uploader.cuda.side_stream():
                field = uploader.upload(field)
            uploader.consumer.receive([field], uploader.cuda.record_event())
        elif uploader and is_dense:
            field = uploader.upload(field)
        elif callable(getattr(field, "to", None)):
            field = field.to(self.device)
        return self._shape(field) if is_image else field

    def _shape(self, images: torch.Tensor) -> torch.Tensor:
        last = self.channels_last and images.ndim == 4
        if not last and self.dtype is None:
            return images
        layout = torch.channels_last if last else torch.preserve_format
        return images.to(self.dtype or images.dtype, memory_format=layout)

    def _find_images(self, batch: Any) -> set[int]:
        return {id(x) for x in self.images_in(batch, lambda x: x.ndim if torch.is_tensor(x) else 0)}

    def images_in(self, batch: Any, axes: Callable[[Any], int]) -> list[Any]:
        """The tensors of the first field that holds a batch of images, or a list of images.

        `axes` counts those of a tensor.
        """
        if isinstance(batch, Mapping):
            fields = list(batch.values())
        else:
            fields = list(batch) if isinstance(batch, list | tuple) else [batch]
        for field in fields:
            least = 4 if self.batched and axes(field) else 3
            if found := [leaf for leaf in tree_leaves(field) if axes(leaf) >= least]:
                return found
        return []


def _compact(tensor: torch.Tensor) -> torch.Tensor:
    """With a storage that holds each of its elements once, and nothing else."""
    is_compact = tensor.untyped_storage().nbytes() == tensor.nbytes and not tensor.storage_offset()
    return tensor if is_compact else tensor.clone()


def _is_dense_host_tensor(field: Any) -> bool:
    return (
        isinstance(field, torch.Tensor)
        and field.device.type == "cpu"
        and field.layout == torch.strided
        and not field.is_nested
        and type(field).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    )
