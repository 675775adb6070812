"""OpenCV's functions on a lazy array. Each gives None for what is left to OpenCV.

An array of one channel may be a mask, so only what has OpenCV's exact bits is deferred for it.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from fastload._ir import operations as ops
from fastload._ir.exactness import ON_BYTES, ON_FLOATS
from fastload._ir.operations import MIRROR, SWAP, UPSIDE_DOWN, Size, Triple
from fastload._tracing import self_check
from fastload._tracing.numpy.array import lazy_array, pending
from fastload._tracing.numpy.expression import BGR, BYTE, ArrayExpression
from fastload._tracing.numpy.views import View
from fastload._tracing.pillow.steps import size_of
from fastload._tracing.self_check import Check

# OpenCV's constants.
_NEAREST, _LINEAR, _CUBIC, _AREA, _INVERSE_MAP = 0, 1, 2, 3, 16
_SWAP_RED_AND_BLUE, _GREY_TO_COLOUR = 4, 8
_BORDERS = {
    0: ops.BorderMode.CONSTANT,
    1: ops.BorderMode.EDGE,
    2: ops.BorderMode.SYMMETRIC,
    4: ops.BorderMode.REFLECT,
}
_RESAMPLERS = {
    _NEAREST: ops.Resampler(ops.Filter.NEAREST_OPENCV),
    _LINEAR: ops.Resampler(ops.Filter.BILINEAR, False, ops.Arithmetic.OPENCV),
    _CUBIC: ops.Resampler(ops.Filter.BICUBIC, False, ops.Arithmetic.OPENCV),
    _AREA: ops.Resampler(ops.Filter.AREA),
}
_TURNS: dict[int, tuple[ops.Operation, ...]] = {
    0: (SWAP, MIRROR),
    1: (MIRROR, UPSIDE_DOWN),
    2: (SWAP, UPSIDE_DOWN),
}
_TYPES = (BYTE, np.dtype(np.float32), np.dtype(np.float64))


def _are_integers(*values: Any) -> bool:
    return all(type(x) is int or isinstance(x, np.integer) for x in values)


def _size(dsize: Any) -> Size | None:
    size = size_of(dsize) if type(dsize) in (tuple, list) else None
    return size and size[::-1]


def _fill(expression: ArrayExpression, value: Any) -> Triple | None:
    """The whole levels of a border's value."""
    count = len(expression.lanes)
    if value is None or (isinstance(value, Real) and (count == 1 or not value)):
        value = (value or 0,) * count
    if type(value) not in (tuple, list) or not count <= len(value) <= 4:
        return None
    if not all(type(x) in (int, float) or isinstance(x, Real) for x in value):
        return None
    if not expression.values and not any(value):
        return 0.0, 0.0, 0.0
    colour = np.array(value[:count], np.float64)
    if not expression.values:
        colour = np.rint(colour).clip(0, 255)
    fill = (
        expression.fill_for(colour.astype(expression.dtype)) if np.isfinite(colour).all() else None
    )
    return None if fill is None or ops.Border(fill=fill).floats else fill


def _cvt_color(expression: ArrayExpression, code: Any) -> ArrayExpression | None:
    if expression.dtype == np.float64 or not _are_integers(code):
        return None
    if len(expression.lanes) == 3:
        return expression.with_channels(BGR) if code == _SWAP_RED_AND_BLUE else None
    return expression.with_channels((0, 0, 0)) if code == _GREY_TO_COLOUR else None


def _resize(
    expression: ArrayExpression,
    dsize: Any,
    dst: Any = None,
    fx: Any = 0,
    fy: Any = 0,
    interpolation: Any = _LINEAR,
) -> ArrayExpression | None:
    (height, width), size = expression.size, _size(dsize)
    if dsize is None or (type(dsize) is tuple and dsize == (0, 0)):
        # OpenCV samples by the factors, so they must be the ratios of the sizes.
        size = _size((round(width * fx), round(height * fy)))
        size = size if size and (size[0] / height, size[1] / width) == (fy, fx) else None
    # Many scripts pass the interpolation in the place of `dst`, where OpenCV ignores it.
    if not size or type(dst) not in (int, type(None)) or not _are_integers(interpolation):
        return None
    if interpolation not in _RESAMPLERS or size == expression.size:
        return expression if interpolation in _RESAMPLERS else None
    is_exact = interpolation == _NEAREST or (interpolation == _LINEAR and not expression.values)
    if not is_exact and not (len(expression.lanes) == 3 and expression.mixes):
        return None
    if interpolation == _AREA and (size[0] > height or size[1] > width):
        return None
    resampler = _RESAMPLERS[interpolation]
    if expression.values and not is_exact:
        if not _RESIZING_FLOATS.passes():
            return None
        expression = expression.with_fractions()
        resampler = replace(resampler, arithmetic=ops.Arithmetic.FLOATS)
    return expression.then((ops.Resize(size, resampler),), size)


def _flip(expression: ArrayExpression, flipCode: Any) -> ArrayExpression | None:
    if not _are_integers(flipCode):
        return None
    return expression.then((MIRROR,) * int(flipCode != 0) + (UPSIDE_DOWN,) * int(flipCode <= 0))


def _rotate(expression: ArrayExpression, rotateCode: Any) -> ArrayExpression | None:
    steps = _TURNS.get(rotateCode) if _are_integers(rotateCode) else None
    return (
        expression.then(steps, expression.size[::-1] if SWAP in steps else None) if steps else None
    )


def _transpose(expression: ArrayExpression) -> ArrayExpression:
    return expression.then((SWAP,), expression.size[::-1])


def _copy_make_border(
    expression: ArrayExpression,
    top: Any,
    bottom: Any,
    left: Any,
    right: Any,
    borderType: Any,
    dst: None = None,
    value: Any = None,
) -> ArrayExpression | None:
    if not _are_integers(top, bottom, left, right, borderType) or borderType not in _BORDERS:
        return None
    left, top, right, bottom = sides = int(left), int(top), int(right), int(bottom)
    size = size_of((top + expression.size[0] + bottom, left + expression.size[1] + right))
    fill = (0.0, 0.0, 0.0) if borderType else _fill(expression, value)
    if dst is not None or min(sides) < 0 or not size or not fill:
        return None
    return expression.then((ops.Pad(sides, ops.Border(_BORDERS[borderType], fill)),), size)


def _inverse(matrix: list[float]) -> list[float] | None:
    a, b, x, c, d, y = matrix
    if not (det := a * d - b * c):
        return None
    a, b, c, d = d / det, -b / det, -c / det, a / det
    return [a, b, -a * x - b * y, c, d, -c * x - d * y]


def _reach(row: list[float], size: Size) -> range:
    """The pixels along one axis that a warp to this size reads."""
    horizontal, vertical = row[0] * (size[1] - 1), row[1] * (size[0] - 1)
    low, high = (
        row[2] + min(horizontal, 0) + min(vertical, 0),
        row[2] + max(horizontal, 0) + max(vertical, 0),
    )
    return range(math.floor(low) - 1, math.floor(high) + 3)


def _warp_affine(
    expression: ArrayExpression,
    M: Any,
    dsize: Any,
    dst: None = None,
    flags: Any = _LINEAR,
    borderMode: Any = 0,
    borderValue: Any = None,
) -> ArrayExpression | None:
    size, (height, width) = _size(dsize), expression.size
    if not (size and dst is None and len(expression.lanes) == 3 and expression.mixes):
        return None
    if type(M) is not np.ndarray or M.shape != (2, 3) or M.dtype not in _TYPES[1:]:
        return None
    if not _are_integers(flags, borderMode) or flags & ~_INVERSE_MAP != _LINEAR:
        return None
    if expression.values:
        if not _WARPING_FLOATS.passes():
            return None
        expression = expression.with_fractions()
    matrix = M.ravel().tolist() if flags & _INVERSE_MAP else _inverse(M.ravel().tolist())
    fill = (0.0, 0.0, 0.0) if borderMode else _fill(expression, borderValue)
    if not (matrix and fill and borderMode in _BORDERS and all(abs(x) < 2**15 for x in matrix)):
        return None

    # A warp takes all of its input, so that is cut or extended to what it reads.
    xs, ys = _reach(matrix[:3], size), _reach(matrix[3:], size)
    steps: list[ops.Operation] = []
    left = top = 0
    if borderMode:
        left, top = max(-xs.start, 0), max(-ys.start, 0)
        sides = left, top, max(xs.stop - width, 0), max(ys.stop - height, 0)
        if max(sides) > 2 * max(height, width):
            return None
        steps.append(ops.Pad(sides, ops.Border(_BORDERS[borderMode])))
    else:
        xs = range(max(xs.start, 0), min(xs.stop, width))
        ys = range(max(ys.start, 0), min(ys.stop, height))
    if not (xs and ys):
        return None
    if steps or (len(ys), len(xs)) != expression.size:
        steps.append(ops.Crop(left + xs.start, top + ys.start, (len(ys), len(xs))))
    # For the engines, a pixel's centre is at the halves.
    a, b, x, c, d, y = matrix
    moved = a, b, x - xs.start + (1 - a - b) / 2, c, d, y - ys.start + (1 - c - d) / 2
    backend = ops.Backend.FLOATS if expression.values else ops.Backend.BYTES
    sampling = ops.Sampling(ops.Filter.BILINEAR, backend, fill, fill, masks=False)
    return expression.then((*steps, ops.Warp(moved, size, sampling)), size)


def _lut(expression: ArrayExpression, lut: Any) -> ArrayExpression | None:
    if expression.values or type(lut) is not np.ndarray or lut.dtype not in _TYPES:
        return None
    if lut.shape not in ((256,), (1, 256), (256, 1)):
        return None
    return expression.with_rows(np.tile(lut.ravel(), (len(expression.lanes), 1)))


def _expression(array: Any) -> ArrayExpression | None:
    view = pending(array)
    is_image = view and view.axes in ("hwc", "hw", "hw1") and view.expression.dtype in _TYPES
    return view.expression if view and is_image else None


def _lazily(describe: Callable[..., ArrayExpression | None]) -> Callable[..., Any]:
    def function(src: Any = None, *arguments: Any, **options: Any) -> Any:
        expression = _expression(src)
        try:
            result = expression and describe(expression, *arguments, **options)
        except TypeError:  # OpenCV has its own words for the wrong arguments, and takes others.
            return None
        return result and lazy_array(View.of(result))

    return function


def _split(m: Any = None, *others: Any, **options: Any) -> Any:
    expression = None if others or options else _expression(m)
    each = (
        [expression.with_channels([x]) for x in range(len(expression.lanes))]
        if expression
        else [None]
    )
    return None if None in each else tuple(lazy_array(View.of(x)) for x in each if x)


def _merge(mv: Any = None, *others: Any, **options: Any) -> Any:
    """For the channels of one image."""
    if others or options or type(mv) not in (list, tuple) or len(mv) != 3:
        return None
    each = [x for x in map(_expression, mv) if x and len(x.lanes) == 1 and not x.values]
    if len(each) != 3 or any(x[:3] != each[0][:3] for x in each):
        return None
    return lazy_array(View.of(each[0]._replace(lanes=tuple(x.lanes[0] for x in each))))


def takes_proxy(arguments: tuple[Any, ...]) -> bool:
    first = arguments[0] if arguments else None
    return bool(pending(first[0] if type(first) in (list, tuple) and first else first))


def _check(*calls: Callable[[Any, Any], Any], levels: float = 0) -> Check:
    """Each call takes OpenCV's module, and the result of the call before."""

    def program() -> Any:
        array = self_check.array()
        for call in calls:
            array = call(sys.modules["cv2"], array)
        return array

    return Check(program, levels)


def _warp_example(cv2: Any, array: Any) -> Any:
    matrix = np.array([[0.9, 0.2, -3.3], [-0.1, 1.1, 4.6]])
    return cv2.warpAffine(array, matrix, (90, 80), borderMode=4)


_CHANNELS = _check(
    lambda cv2, x: cv2.merge(cv2.split(cv2.cvtColor(x, _SWAP_RED_AND_BLUE))[::-1]),
    lambda cv2, x: cv2.LUT(x, np.arange(256, dtype=np.uint8) // 2),
    lambda cv2, x: cv2.cvtColor(x[..., 1], _GREY_TO_COLOUR),
)
_TURNING = _check(lambda cv2, x: cv2.rotate(cv2.transpose(cv2.flip(x, 1))[1:], 0))
_RESIZING = _check(
    lambda cv2, x: cv2.resize(cv2.resize(x, (110, 80), interpolation=_NEAREST), (71, 93)),
    lambda cv2, x: cv2.resize(x, (50, 40), interpolation=_AREA),
    lambda cv2, x: cv2.resize(x, (61, 33), interpolation=_CUBIC),
    levels=2 * ON_BYTES,
)
_RESIZING_FLOATS = _check(
    lambda cv2, x: cv2.resize(x.astype(np.float32) / 255, (71, 110)),
    lambda cv2, x: cv2.resize(x, (50, 40), interpolation=_AREA),
    lambda cv2, x: cv2.resize(x, (61, 33), interpolation=_CUBIC),
    levels=ON_FLOATS,
)
_PADDING = _check(
    *(
        lambda cv2, x, mode=mode: cv2.copyMakeBorder(x, 1, 2, 3, 4, mode, value=(9, 90, 200))
        for mode in _BORDERS
    )
)
_WARPING = _check(_warp_example, levels=ON_BYTES)
_WARPING_FLOATS = _check(lambda cv2, x: x.astype(np.float32) / 255, _warp_example, levels=ON_FLOATS)

FUNCTIONS: dict[str, tuple[Callable[..., Any], Check]] = {
    "cvtColor": (_lazily(_cvt_color), _CHANNELS),
    "LUT": (_lazily(_lut), _CHANNELS),
    "split": (_split, _CHANNELS),
    "merge": (_merge, _CHANNELS),
    "flip": (_lazily(_flip), _TURNING),
    "rotate": (_lazily(_rotate), _TURNING),
    "transpose": (_lazily(_transpose), _TURNING),
    "resize": (_lazily(_resize), _RESIZING),
    "copyMakeBorder": (_lazily(_copy_make_border), _PADDING),
    "warpAffine": (_lazily(_warp_affine), _WARPING),
}
