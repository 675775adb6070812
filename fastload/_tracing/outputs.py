"""What a lazy value is to become: its source, its steps and its shape."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from fastload._ir.compiled_transform import CompiledTransform, has_final_values
from fastload._ir.operations import Operation, Size
from fastload._tracing.source import ImageSource


class Output(NamedTuple):
    """All that is needed to make one image."""

    source: ImageSource
    steps: tuple[
        Operation, ...
    ]  # What the user's code has done to it, before the compiled transform.
    compiled: CompiledTransform
    size: Size
    kind: type[Any]  # A class of tensors, NumPy's array, or Pillow's image.
    axes: str = "chw"  # h comes before w, and c before or after both. A 1 is an axis of its own.
    stack: tuple[int, ...] = ()  # The further axes of a tensor that it makes with its neighbours.

    @property
    def shape(self) -> tuple[int, ...]:
        sides = {"c": self.compiled.channels, "h": self.size[0], "w": self.size[1], "1": 1}
        return tuple(sides[axis] for axis in self.axes)

    @property
    def is_packed(self) -> bool:
        return self.axes.find("c") > self.axes.find("w")

    @property
    def nbytes(self) -> int:
        return self.size[0] * self.size[1] * self.compiled.channels * self.compiled.dtype.itemsize

    @property
    def has_final_values(self) -> bool:
        return self.compiled.has_final_values or has_final_values(self.steps)

    def then(self, steps: tuple[Operation, ...], size: Size, floats: bool = False) -> "Output":
        """With more steps, after the compiled ones. `floats` is as for a CompiledTransform."""
        compiled, steps = self.compiled, self.steps + self.compiled.operations + steps
        if compiled.operations or floats:
            compiled = only_converting(compiled, floats)
        return Output(self.source, steps, compiled, size, *self[4:])


@functools.lru_cache(maxsize=64)
def only_converting(compiled: CompiledTransform, floats: bool) -> CompiledTransform:
    return dataclasses.replace(compiled, operations=(), floats=floats or compiled.fractional)


def by_value(outputs: Sequence[Output]) -> Iterator[slice]:
    """The outputs that make up each tensor or array."""
    start = 0
    while start < len(outputs):
        yield slice(start, start := start + math.prod(outputs[start].stack))


def value_of(images: Sequence[torch.Tensor], outputs: Sequence[Output]) -> Any:
    """What the user's code would have had, from the images of one value."""
    first = outputs[0]
    each = [shaped(image, x) for image, x in zip(images, outputs, strict=True)]
    value = _stacked(each).view(*first.stack, *first.shape) if first.stack else each[0]
    return as_kind(value.to(first.compiled.dtype), first.kind)


def _stacked(images: list[torch.Tensor]) -> torch.Tensor:
    """Neighbours in an engine's batch need no copy."""
    first, length = images[0], images[0].numel()
    is_a_run = type(first._base) is torch.Tensor and all(
        x._base is first._base
        and x.is_contiguous()
        and x.storage_offset() == first.storage_offset() + place * length
        for place, x in enumerate(images)
    )
    if not is_a_run:
        return torch.stack(images)
    return first.as_strided((len(images), *first.shape), (length, *first.stride()))


def shaped(images: torch.Tensor, output: Output, lead: Sequence[int] = ()) -> torch.Tensor:
    """An engine's image, or batch of images, with the output's own axes after `lead`."""
    if output.axes == "chw" and len(lead) == images.ndim - 3:
        return images
    return (images.movedim(-3, -1) if output.is_packed else images).reshape(*lead, *output.shape)


def as_kind(pixels: torch.Tensor, kind: type[Any]) -> Any:
    if kind is torch.Tensor:
        return pixels
    return pixels.numpy() if kind is np.ndarray else pixels.as_subclass(kind)
