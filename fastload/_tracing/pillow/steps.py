"""Pillow's methods as operations. Each gives None for arguments that are left to Pillow."""

import functools
import math
from numbers import Integral, Real
from typing import Any

from PIL import Image, ImageFilter

from fastload._ir import operations as ops
from fastload._runtime import pillow_resize

# Operations, and the width and height that they leave.
Steps = tuple[tuple[ops.Operation, ...], tuple[int, int]]

_NUMBERS = int, float, Real  # The first two spare most calls the slow test of the third.
_LARGEST_AREA = 1 << 26
_FILTERS = {
    Image.Resampling.NEAREST: ops.Filter.NEAREST_PILLOW,
    Image.Resampling.BILINEAR: ops.Filter.BILINEAR,
    Image.Resampling.BICUBIC: ops.Filter.BICUBIC,
    Image.Resampling.LANCZOS: ops.Filter.LANCZOS,
}
_MATRIX_TERMS: dict[int, int] = {Image.Transform.AFFINE: 6, Image.Transform.PERSPECTIVE: 8}


def size_of(value: Any) -> tuple[int, int] | None:
    if not isinstance(value, tuple | list) or len(value) != 2:
        return None
    if not all(type(side) is int or isinstance(side, Integral) for side in value):
        return None
    width, height = int(value[0]), int(value[1])
    return (width, height) if width > 0 and 0 < width * height <= _LARGEST_AREA else None


def _is_number(value: Any) -> bool:
    return isinstance(value, _NUMBERS) and abs(float(value)) < 2**24


def _are_numbers(values: Any, count: int) -> bool:
    return (
        isinstance(values, (tuple, list)) and len(values) == count and all(map(_is_number, values))
    )


def _filter(resample: Any) -> ops.Filter | None:
    return _FILTERS.get(resample) if isinstance(resample, int) else None  # type: ignore[call-overload]


def _colour(fill: Any, mode: str) -> ops.Triple | None:
    levels = fill if isinstance(fill, tuple) else (fill or 0,) * (1 if fill else len(mode))
    if len(levels) != len(mode) or not all(type(x) is int and 0 <= x < 256 for x in levels):
        return None
    red, green, blue = levels * (3 // len(mode))
    return red, green, blue


@functools.cache
def _resampler(kind: ops.Filter) -> ops.Resampler:
    return ops.Resampler(kind, down_first=pillow_resize.down_first(), on_pillow=True)


def crop(image: Image.Image, box: Any = None) -> Steps | None:
    if box is None:
        return (), image.size
    if not _are_numbers(box, 4):
        return None
    left, top, right, bottom = (int(round(side)) for side in box)  # noqa: RUF046
    size = size_of((right - left, bottom - top))
    return size and ((ops.Crop(left, top, size[::-1]),), size)


def resize(
    image: Image.Image, size: Any, resample: Any = None, box: Any = None, reducing_gap: Any = None
) -> Steps | None:
    size, kind = size_of(size), ops.Filter.BICUBIC if resample is None else _filter(resample)
    if size is None or kind is None or box is not None or reducing_gap is not None:
        return None
    kind = ops.Filter.NEAREST_PILLOW if image.mode == "P" else kind
    return (ops.Resize(size[::-1], _resampler(kind)),), size


def transpose(image: Image.Image, method: Any) -> Steps | None:
    steps = ops.TRANSPOSITIONS.get(method) if isinstance(method, int) else None
    return (steps, image.size[::-1] if steps[0] is ops.SWAP else image.size) if steps else None


def transform(
    image: Image.Image,
    size: Any,
    method: Any,
    data: Any = None,
    resample: Any = Image.Resampling.NEAREST,
    fill: Any = 1,
    fillcolor: Any = None,
) -> Steps | None:
    size, kind, colour = size_of(size), _filter(resample), _colour(fillcolor, image.mode)
    if size is None or kind is None or kind == ops.Filter.LANCZOS or colour is None:
        return None
    terms = _MATRIX_TERMS.get(method) if isinstance(method, int) else None
    if not terms or not _are_numbers(data, terms) or not fill:
        return None
    kind = ops.Filter.NEAREST_PILLOW if image.mode == "P" else kind
    sampling = ops.Sampling(kind, ops.Backend.PILLOW, colour, (0, 0, 0), masks=True)
    return (ops.Warp(tuple(map(float, data)), size[::-1], sampling),), size


def filter(image: Image.Image, filter: Any) -> Steps | None:
    radius = filter.radius if type(filter) is ImageFilter.GaussianBlur else None
    if not isinstance(radius, int | float) or not 0 < radius < min(image.size) / 4:
        return None
    if image.mode == "P":  # Pillow raises.
        return None
    return (ops.Blur(None, float(radius)),), image.size


def point(image: Image.Image, lut: Any, mode: Any = None) -> Steps | None:
    """For a whole table of levels. A function is the user's code, which Pillow must call."""
    if image.mode == "P" or mode not in (None, image.mode) or type(lut) not in (list, tuple):
        return None
    try:
        table = bytes(lut)
    except ValueError:  # Pillow clips what is not a level.
        return None
    if len(table) != 256 * len(image.mode):
        return None
    return (ops.LookUp((0, 1, 2), table * (3 // len(image.mode))),), image.size


def expand(image: Image.Image, border: Any = 0, fill: Any = 0) -> Steps | None:
    sides = border if isinstance(border, tuple) else (border,)
    colour = _colour(fill, image.mode)
    if len(sides) not in (1, 2, 4) or not all(type(x) is int and x >= 0 for x in sides):
        return None
    left, top, right, bottom = sides * (4 // len(sides))
    size = size_of((left + image.width + right, top + image.height + bottom))
    return (
        colour and size and ((ops.Pad((left, top, right, bottom), ops.Border(fill=colour)),), size)
    )


def pad(
    image: Image.Image, padding: Any, fill: Any = 0, padding_mode: Any = "constant"
) -> Steps | None:
    """torchvision's, which goes by way of NumPy for all but a constant border."""
    sides = tuple(padding) if isinstance(padding, tuple | list) else (padding,)
    levels = tuple(fill) if isinstance(fill, tuple | list) else (fill or 0,)
    if not _are_numbers(levels, len(levels)) or not all(isinstance(x, Integral) for x in sides):
        return None
    levels = tuple(map(int, levels * len(image.mode) if len(levels) == 1 else levels))
    done = expand(image, tuple(map(int, sides)), levels)
    if not done or padding_mode == "constant":
        return done
    if padding_mode not in ("edge", "reflect", "symmetric"):
        return None
    left, top, right, bottom = map(int, sides * (4 // len(sides)))
    border = ops.Border(ops.BorderMode[padding_mode.upper()])
    return (ops.Pad((left, top, right, bottom), border),), done[1]


def gaussian_blur(size: tuple[int, int], kernel_size: Any, sigma: Any, floats: bool) -> Any:
    """torchvision's, as an operation on an image of this width and height."""
    sides = size_of((kernel_size,) * 2 if type(kernel_size) is int else kernel_size)
    sigmas = {*sigma} if isinstance(sigma, tuple | list) and len(sigma) < 3 else {sigma}
    if not sides or len(sigmas) != 1 or not _are_numbers([*sigmas], 1) or min(sigmas) <= 0:
        return None
    if not all(side % 2 and side // 2 < most for side, most in zip(sides, size, strict=True)):
        return None
    return ops.Blur(sides[::-1], float(min(sigmas)), floats)


def adjust(
    image: Image.Image,
    kind: ops.Adjustment,
    amount: Any = 0,
    least: float = 0,
    most: float = math.inf,
) -> Steps | None:
    if not _is_number(amount) or not least <= amount <= most:
        return None
    return (ops.Adjust(kind, ops.Backend.PILLOW, float(amount)),), image.size
