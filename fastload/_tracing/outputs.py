"""The images that a traced batch still lacks, as a request to an engine."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from fastload import _core
from fastload._cache.read.index import CacheIndex
from fastload._engines.cpu import CpuField
from fastload._engines.engine import FieldSpec, OutputSpec, Rendered
from fastload._model import holes
from fastload._model.operations import Operation, Size, reads_indices
from fastload._model.recipe import Recipe
from fastload._model.request import Request
from fastload._model.sources import RecordKind, Sources
from fastload._tracing import absent
from fastload._tracing.source import ImageSource


class Output(NamedTuple):
    """All that is needed to make one image."""

    source: ImageSource
    steps: tuple[Operation, ...]  # What the user's code has done to it, before the recipe.
    recipe: Recipe
    size: Size
    kind: type[Any]  # A class of tensors, NumPy's array, or Pillow's image.
    axes: str = "chw"  # h comes before w, and c before or after both. A 1 is an axis of its own.
    stack: tuple[int, ...] = ()  # The further axes of a tensor that it makes with its neighbours.

    @property
    def shape(self) -> tuple[int, ...]:
        sides = {"c": self.recipe.channels, "h": self.size[0], "w": self.size[1], "1": 1}
        return tuple(sides[axis] for axis in self.axes)

    @property
    def is_packed(self) -> bool:
        return self.axes.find("c") > self.axes.find("w")

    @property
    def nbytes(self) -> int:
        return self.size[0] * self.size[1] * self.recipe.channels * self.recipe.dtype.itemsize

    def then(self, steps: tuple[Operation, ...], size: Size, floats: bool = False) -> "Output":
        """With more steps, which follow the recipe's operations. `floats` is as for a Recipe."""
        recipe, steps = self.recipe, self.steps + self.recipe.operations + steps
        if recipe.operations or floats:
            recipe = only_converting(recipe, floats)
        return Output(self.source, steps, recipe, size, *self[4:])


@functools.lru_cache(maxsize=64)
def only_converting(recipe: Recipe, floats: bool) -> Recipe:
    return dataclasses.replace(recipe, operations=(), floats=floats or recipe.fractional)


def by_value(outputs: Sequence[Output]) -> Iterator[slice]:
    """The outputs that make up each tensor or array."""
    start = 0
    while start < len(outputs):
        yield slice(start, start := start + math.prod(outputs[start].stack))


def value_of(images: Sequence[torch.Tensor], outputs: Sequence[Output]) -> Any:
    """What the user's code would have had, from the images of one value."""
    first = outputs[0]
    each = [shaped(image, x) for image, x in zip(images, outputs, strict=True)]
    value = torch.stack(each).view(*first.stack, *first.shape) if first.stack else each[0]
    return as_kind(value.to(first.recipe.dtype), first.kind)


def shaped(images: torch.Tensor, output: Output, lead: Sequence[int] = ()) -> torch.Tensor:
    """An engine's image, or batch of images, with the output's own axes after `lead`."""
    if output.axes == "chw" and len(lead) == images.ndim - 3:
        return images
    return (images.movedim(-3, -1) if output.is_packed else images).reshape(*lead, *output.shape)


class _Held(list[bytes]):
    def damage(self, address: int) -> None:
        return None


def request_for(outputs: Sequence[Output], cache: CacheIndex | None) -> Request:
    """Each output is still to be given its recipe's number."""
    numbers: dict[Any, int] = {}
    each = [numbers.setdefault((x.source, reads_indices(x.steps)), len(numbers)) for x in outputs]
    groups: list[list[Output]] = [[] for _ in numbers]
    for row, output in zip(each, outputs, strict=True):
        groups[row].append(output)
    firsts, rows = [group[0] for group in groups], np.array(each, np.int64)
    records, held, homes = np.zeros(len(firsts), _core.RECORD), _Held(), None
    memories: tuple[Any, ...] = (held,)
    if cache:
        # A cache holds a palette image's colours, and not its indices.
        homes = np.array([-1 if x[1] else cache.row(x[0], groups[i]) for x, i in numbers.items()])
        memories += cache.fill(records, homes)
    for row, (source, *_) in enumerate(firsts):
        if homes is not None and homes[row] >= 0:
            continue
        if source.stand_in and source.contents is None:
            source.contents = absent.contents_of(source.stand_in)
            if cache:
                cache.notices.update(source.stand_in.notices(is_read=True))
        held.append(contents := source.pixels or source.read())
        records[row] = _record(source, contents)
    files, parts = [x.source.path for x in firsts], np.zeros(len(firsts), np.int32)
    steps = [output.steps for output in outputs]
    return Request(
        Sources(files, parts, records, memories, homes),
        rows,
        steps=steps if any(steps) else None,
    )


def _record(source: ImageSource, contents: bytes) -> tuple[Any, ...]:
    width, height = source.size
    if source.pixels is None:
        kind, strides = RecordKind.ENCODED, (0, 0, 0)
    else:
        channels = len(contents) // (width * height)
        kind, strides = RecordKind.ARRAY, (channels * width, channels, channels // 3)
    size = height, width
    return _core.address_of(contents), len(contents), 0, size, size, strides, kind


@functools.lru_cache(maxsize=64)
def _field(recipe: Recipe, is_packed: bool, approximate_decode: bool) -> CpuField:
    form = OutputSpec(recipe.dtype, stacked=False, channels_last=is_packed)
    return CpuField(FieldSpec((recipe,), form, None), approximate_decode)


def render_alone(
    output: Output, cache: CacheIndex | None, approximate_decode: bool
) -> tuple[Any, Rendered]:
    """Renders a tensor or an array on this thread. For a PIL image, it is an array of its bytes."""
    is_pillows, recipe = issubclass(output.kind, Image.Image), output.recipe
    field = _field(recipe, is_pillows or output.is_packed, approximate_decode)
    request, written = request_for([output], cache), field.written
    if is_pillows or output.kind is np.ndarray:
        dtype = torch.empty(0, dtype=written, device="cpu").numpy().dtype
        array = np.empty(output.shape, dtype)
        return array, field.render_here(request, array)
    pixels = torch.empty(output.shape, dtype=written, device="cpu")
    result = field.render_here(request, pixels.view(-1).view(torch.uint8).numpy())
    return as_kind(pixels.to(recipe.dtype), output.kind), result


def finished(sample: Any, outputs: Sequence[Output], cache: CacheIndex | None) -> Any:
    """The sample with its holes filled, on this thread."""
    images = []
    for output in outputs:
        image, result = render_alone(output._replace(kind=torch.Tensor, axes="chw"), cache, False)
        if result.failures:
            raise result.failures.pop(0)
        images.append(image)
    return holes.fill(sample, [value_of(images[x], outputs[x]) for x in by_value(outputs)])


def as_kind(pixels: torch.Tensor, kind: type[Any]) -> Any:
    if kind is torch.Tensor:
        return pixels
    return pixels.numpy() if kind is np.ndarray else pixels.as_subclass(kind)
