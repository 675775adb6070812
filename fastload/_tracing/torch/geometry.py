"""torch's flips, borders and resizes as operations. Each gives None for what is left to torch."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch.nn import functional

from fastload._ir import operations as ops
from fastload._ir.operations import MIRROR, SWAP, UPSIDE_DOWN, Size
from fastload._tracing import self_check
from fastload._tracing.pillow.steps import size_of
from fastload._tracing.self_check import Check
from fastload._tracing.torch import levels
from fastload._tracing.torch.layout import SMALL_SIDE

# Operations, the height and width that they leave, and whether levels may then have fractions.
Done = tuple[Sequence[ops.Operation], Size, bool]

_BORDERS = {"replicate": ops.BorderMode.EDGE, "reflect": ops.BorderMode.REFLECT}
_NEAREST = {"nearest": ops.Filter.NEAREST_FLOOR, "nearest-exact": ops.Filter.NEAREST_EXACT}
_SMOOTH = {"bilinear": ops.Filter.BILINEAR, "bicubic": ops.Filter.BICUBIC}


def described(function: Any, pixels: Any, arguments: Sequence[Any], options: Any) -> Done | None:
    """`pixels` are the contents of the function's first argument."""
    describe, check = FUNCTIONS[function]
    if "wh" in pixels.view.axes.replace("1", "") or not check.passes():
        return None
    try:
        return describe(pixels, *arguments, **options)
    except (TypeError, IndexError, ValueError):  # torch has its own words for wrong arguments.
        return None


def in_small(
    function: Any, arguments: Sequence[Any], options: Any
) -> tuple[Hashable, Callable[[torch.Tensor], torch.Tensor]]:
    """Returns a key and a call for `layout.strides_after`, from a call that has been described."""
    if function in _SIZED:
        name, shrink = _SIZED[function]
        options = {**options}
        arguments = shrink(arguments[0] if arguments else options.pop(name)), *arguments[1:]
    return (function, repr((arguments, options))), lambda x: function(x, *arguments, **options)


def channel_order(value: Any) -> tuple[int, int, int] | None:
    order = value.tolist() if type(value) is torch.Tensor else value
    is_order = type(order) is list and [*map(type, order)] == [int] * 3 and {*order} <= {0, 1, 2}
    return (order[0], order[1], order[2]) if is_order else None


def _size(pixels: Any) -> Size:
    axes, shape = pixels.view.axes, pixels.view.shape
    return shape[axes.index("h")], shape[axes.index("w")]


def _flip(pixels: Any, *numbers: Any, dims: Any = None) -> Done | None:
    numbers = numbers or (dims,)
    axes = [pixels.view.axes[x] for x in (numbers if type(numbers[0]) is int else numbers[0])]
    if "c" in axes or len(set(axes)) < len(axes):
        return None
    return [MIRROR if x == "w" else UPSIDE_DOWN for x in axes if x != "1"], _size(pixels), False


def _rot90(pixels: Any, k: int = 1, dims: Sequence[int] = (0, 1)) -> Done | None:
    turns = {"hw": k, "wh": -k}.get("".join(pixels.view.axes[x] for x in dims))
    if type(turns) is not int:
        return None
    steps: Any = ([], [SWAP, UPSIDE_DOWN], [MIRROR, UPSIDE_DOWN], [SWAP, MIRROR])[turns % 4]
    return steps, _size(pixels)[::-1] if turns % 2 else _size(pixels), False


def _pad(pixels: Any, pad: Sequence[int], mode: str = "constant", value: Any = None) -> Done | None:
    (height, width), axes = _size(pixels), pixels.view.axes
    left, right, top, bottom = pad
    if not axes.endswith("hw") or not all(type(x) is int and x >= 0 for x in pad):
        return None
    size = size_of((top + height + bottom, left + width + right))
    if mode == "constant":
        border = _constant(pixels.values(), value or 0)
    else:
        fits = mode == "replicate" or (max(left, right) < width and max(top, bottom) < height)
        takes = len(axes) in (3, 4) and not value and pixels.values().is_floating_point()
        border = ops.Border(_BORDERS[mode]) if mode in _BORDERS and fits and takes else None
    if border is None or size is None:
        return None
    return [ops.Pad((left, top, right, bottom), border)], size, border.floats


@functools.lru_cache(maxsize=64)
def _constant(values: torch.Tensor, value: float) -> ops.Border | None:
    """The border of the levels that have this value.

    Of the values between two levels, only zero comes back from an engine without rounding.
    """
    found, fill = (values.double() == value).max(dim=1)
    if not found.all():
        if (
            value
            or not levels.are_smooth(values)
            or not (slopes := (values[:, -1] - values[:, 0]).double()).all()
        ):
            return None
        fill = (value - values[:, 0].double()) * 255 / slopes
    red, green, blue = fill.expand(3).tolist()
    return ops.Border(fill=(red, green, blue))


def _interpolate(
    pixels: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: Any = None,
    recompute_scale_factor: Any = None,
    antialias: bool = False,
) -> Done | None:
    size, values = size_of((size, size) if type(size) is int else size), pixels.values()
    if (
        not size
        or scale_factor
        or recompute_scale_factor
        or pixels.view.axes not in ("1chw", "11hw")
    ):
        return None
    if mode in _NEAREST and align_corners is None and not antialias:
        is_taken = values.dtype in (torch.uint8, torch.float32, torch.float64)
        return (
            ([ops.Resize(size, ops.Resampler(_NEAREST[mode]))], size, False) if is_taken else None
        )
    if mode not in _SMOOTH or align_corners:
        return None
    if values.dtype == torch.uint8:
        # One channel may be a mask, and the engine's bytes can be a level from torch's.
        if len(values) == 1 or levels.table_of(values):
            return None
        return [ops.Resize(size, ops.Resampler(_SMOOTH[mode], bool(antialias)))], size, False
    resampler = ops.Resampler(_SMOOTH[mode], bool(antialias), ops.Arithmetic.FLOATS)
    return ([ops.Resize(size, resampler)], size, True) if levels.are_smooth(values) else None


def resize_bytes(pixels: Any, size: Any, interpolation: Any, antialias: Any = True) -> Done | None:
    """torchvision's, which converts to floats, resizes, clamps and rounds."""
    values, size = pixels.values(), size_of(size)
    if not size or interpolation not in _SMOOTH or pixels.view.axes != "chw":
        return None
    if values.dtype != torch.uint8 or levels.table_of(values):
        return None
    resampler = ops.Resampler(
        _SMOOTH[interpolation], bool(antialias), ops.Arithmetic.ROUNDED_FLOATS
    )
    return [ops.Resize(size, resampler)], size, False


def _padded_in_turn() -> torch.Tensor:
    image: torch.Tensor = self_check.tensor().float()
    for mode in "reflect", "replicate", "constant":
        image = functional.pad(image, (1, 2, 3, 4), mode)
    return image


def _resized_in_turn() -> Any:
    image = functional.interpolate(self_check.tensor()[None], (80, 110), mode="nearest")
    image = functional.interpolate(image, (90, 70), mode="nearest-exact").float()
    image = functional.interpolate(image, (61, 75), mode="bicubic", antialias=True)
    return functional.interpolate(image, (40, 33), mode="bilinear")


# The first argument of the functions that take sizes, and its like for a small tensor.
_SIZED: dict[Any, tuple[str, Callable[[Any], list[int]]]] = {
    functional.pad: ("pad", lambda sides: [min(x, 1) for x in sides]),
    functional.interpolate: ("size", lambda size: [SMALL_SIDE - 1] * 2),
}
_TURNS = Check(lambda: self_check.tensor().flip(2).rot90(1, (1, 2)).flip(1)[:, 3:, :50])
FUNCTIONS: dict[Any, tuple[Callable[..., Done | None], Check]] = {
    **dict.fromkeys((torch.flip, torch.Tensor.flip), (_flip, _TURNS)),
    **dict.fromkeys((torch.rot90, torch.Tensor.rot90), (_rot90, _TURNS)),
    functional.pad: (_pad, Check(_padded_in_turn)),
    functional.interpolate: (_interpolate, Check(_resized_in_turn, 1)),
}
