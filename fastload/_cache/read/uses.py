"""What a sample does with an image, as far as that decides which records can stand in for it."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from fastload._cache.format.settings import LARGEST_SIZE, Settings
from fastload._cache.read import policy
from fastload._ir import operations as ops
from fastload._ir.compiled_transform import CompiledTransform
from fastload._ir.operations import Operation, Size

# RandomResizedCrop(224) keeps a third of a 256-pixel copy's resolution at worst, as is usual.
_LEAST_OF_A_CROP = 1 / 4
# As a share of the area. A copy is never smaller than this needs, since a copy's JPEG error stays
# under one level only where most crops are shrunk.
_USUAL_SMALLEST_CROP = 0.08


class Use(NamedTuple):
    """The default is one that needs every pixel.

    Attributes:
        resize: The fixed resize that comes first, if a record can hold exactly its result.
        side: The short side below which a copy is enlarged. 0 if no smaller copy will do.
        least_scale: Of such a copy, where the user's code has cut out a part first.
        area: The pixels of a copy in which even the smallest random crop is not enlarged.
        draws: Whether a compiled transform makes random choices.
    """

    resize: ops.Resize | None = None
    side: int = 0
    least_scale: float = 0
    area: int = 0
    draws: bool = False


def use_of(steps: Sequence[Operation], compiled: CompiledTransform, original: Size) -> Use:
    """`steps` come before the compiled transform."""
    (height, width), is_cropped, is_changed, is_rescaled = original, False, False, False
    for step in steps:
        if type(step) is ops.Resize and step.size:
            scale = min(max(step.size[0] / height, step.size[1] / width), 1)
            side = 0 if step.resampler.nearest else min(step.size)
            resize = None if is_changed else _exact(step)
            return Use(resize, side, is_cropped * _LEAST_OF_A_CROP * scale, 0, compiled.is_random)
        if type(step) is ops.Crop or type(step) is ops.Warp:
            is_cropped |= type(step) is ops.Crop and step.size != (height, width)
            height, width = step.size
            is_rescaled = True
        elif type(step) is ops.Pad:
            left, top, right, bottom = step.padding
            height, width, is_rescaled = top + height + bottom, left + width + right, True
        elif type(step) is ops.Transpose:
            height, width = width, height
        elif not policy.ignores_scale(step):
            return Use()
        is_changed |= not policy.only_reorders(step)
    use = _of_compiled(compiled)
    if not is_changed:
        return use
    least = is_cropped * _LEAST_OF_A_CROP * min(use.side / min(height, width), 1)
    return use._replace(resize=None, least_scale=least, area=0 if is_rescaled else use.area)


def together(uses: Sequence[Use]) -> Use:
    """Of one image."""
    if len(uses) == 1:
        return uses[0]
    resizes, sides, scales, areas, draws = zip(*uses, strict=True)
    resize = resizes[0] if len({*resizes}) == 1 else None
    return Use(resize, max(sides) * all(sides), max(scales), max(areas) * all(areas), any(draws))


@functools.lru_cache(maxsize=256)
def _of_compiled(compiled: CompiledTransform) -> Use:
    try:
        side = policy.required_side(compiled.operations)
    except policy.Unsuitable:
        return Use(draws=compiled.is_random)
    first = next(op for op in compiled.operations if not policy.ignores_scale(op))
    before = compiled.operations[: compiled.operations.index(first)]
    is_first = isinstance(first, ops.Resize) and all(map(policy.only_reorders, before))
    choices = [x for (x,) in first.branches] if isinstance(first, ops.Choice) else [first]
    is_nearest = any(hasattr(x, "resampler") and x.resampler.nearest for x in choices)
    areas = [0 if is_nearest else _area_for(op) for op in choices]
    resize = _exact(first) if is_first else None
    return Use(resize, 0 if is_nearest else side, 0, max(areas) * all(areas), compiled.is_random)


def _area_for(op: Operation) -> int:
    if not isinstance(op, ops.RandomResizedCrop) or min(*op.scale, *op.ratio) <= 0:
        return 0
    height, width = op.size
    least = max(width**2 / min(op.ratio), height**2 * max(op.ratio))  # Of the smallest crop.
    area = math.ceil(least / min(*op.scale, _USUAL_SMALLEST_CROP))
    return area if area < LARGEST_SIZE**2 else 0


@functools.lru_cache(maxsize=1024)
def _exact(resize: ops.Resize) -> ops.Resize | None:
    """Floats would be rounded in a record."""
    if not (resize.size or (resize.short_side and resize.enlarges)):
        return None
    settings = Settings.holding(resize)
    if not settings.is_valid():
        return None
    return (
        resize
        if resize.resampler.nearest or settings.resize().resampler == resize.resampler
        else None
    )


def by_short_side(resize: ops.Resize, original: Size) -> ops.Resize:
    """A traced `Resize(64)` has a size for each shape of image. This gives them all one form."""
    if not resize.size or original[0] == original[1]:
        return resize
    side, (short, long) = min(resize.size), sorted(original)
    size = (side, int(side * long / short))[:: 1 if original[0] < original[1] else -1]
    return (
        dataclasses.replace(resize, size=None, short_side=side, max_side=0)
        if size == resize.size
        else resize
    )
