"""Crop, resize, flip and layout in one pass, with the weights that the CPU would have used.

A pixel sums each of its rows, rounds those sums as the library's first pass would, and then sums
them. That repeats some work, but needs no image in between.
"""

import triton
import triton.language as tl

from fastload._engines.gpu.kernels import common as c
from fastload._engines.gpu.kernels import fields as f


@triton.jit
def _row_sums(
    line: tl.tensor,
    taps: tl.tensor,
    count: tl.tensor,
    horizontal: tl.tensor,
    channel: tl.tensor,
    width: tl.tensor,
    TYPE: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    left = tl.load(taps)
    zero = tl.zeros(left.shape, TYPE)
    red, green, blue = zero, zero, zero
    i = 0
    while i < count:
        pixels = line + tl.minimum(tl.maximum(left + i, 0), width - 1) * horizontal
        weight = tl.load(taps + 1 + i).to(TYPE, bitcast=True)
        red += weight * tl.load(pixels).to(TYPE)
        green += weight * tl.load(pixels + channel).to(TYPE)
        blue += weight * tl.load(pixels + 2 * channel).to(TYPE)
        i += 1
    return red, green, blue


@triton.jit
def _to_byte(total: tl.tensor, precision: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum((total + (1 << (precision - 1))) >> precision, 0), 255)


@triton.jit
def _weighted(total: tl.tensor, weight: tl.tensor, opencv_taps: tl.tensor) -> tl.tensor:
    """A row's part of the result. Pillow and torch round its sum to a byte, and OpenCV less."""
    part = total * weight
    if total.dtype.is_int():
        if opencv_taps == 0:
            part = _to_byte(total, 22) * weight
        elif opencv_taps == 2:
            part = ((total >> 4) * weight) >> 16
        else:
            part = ((total + 32) >> 6) * weight
    return part


@triton.jit
def _sums(
    table: tl.tensor,
    row: tl.tensor,
    source: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    opencv_taps: tl.tensor,
    TYPE: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    image, vertical, horizontal, channel, height, width = c.image_of(row, source)
    rows, columns = c.pair(row + f.BOX)
    of_rows, of_columns = c.pair(row + f.ORIGIN)
    y_taps, x_taps = table + of_rows + y * (rows + 1), table + of_columns + x * (columns + 1)
    top = tl.load(y_taps)
    zero = tl.zeros(top.shape, TYPE)
    red, green, blue = zero, zero, zero
    j = 0
    while j < rows:
        line = image + tl.minimum(tl.maximum(top + j, 0), height - 1) * vertical
        r, g, b = _row_sums(line, x_taps, columns, horizontal, channel, width, TYPE)
        weight = tl.load(y_taps + 1 + j).to(TYPE, bitcast=True)
        red += _weighted(r, weight, opencv_taps)
        green += _weighted(g, weight, opencv_taps)
        blue += _weighted(b, weight, opencv_taps)
        j += 1
    return red, green, blue


@c.kernel
def resize(
    table: tl.tensor,
    source: tl.tensor,
    scratch: tl.tensor,
    out: tl.tensor,
    first: tl.tensor,
    tiles: tl.tensor,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row, idle, y, x, mask = c.find(table, first, tiles, BLOCK)
    if idle:
        return
    arithmetic, transposed = tl.load(row + f.BACKEND), tl.load(row + f.OPTION) != 0
    at_y, at_x = tl.where(transposed, x, y), tl.where(transposed, y, x)
    opencv_taps = tl.where(arithmetic == f.AS_OPENCV, tl.load(row + f.BOX), 0)
    if (arithmetic == f.IN_BYTES) | (arithmetic == f.AS_OPENCV):
        r, g, b = _sums(table, row, source, at_y, at_x, opencv_taps, tl.int32)
        precision = tl.where(opencv_taps == 0, 22, tl.where(opencv_taps == 2, 2, 16))
        red, green = _to_byte(r, precision).to(tl.float32), _to_byte(g, precision).to(tl.float32)
        blue = _to_byte(b, precision).to(tl.float32)
    else:
        red, green, blue = _sums(table, row, source, at_y, at_x, opencv_taps, tl.float32)
    if arithmetic == f.ROUNDED_FLOATS:
        red, green = c.clipped(c.rounded(red)), c.clipped(c.rounded(green))
        blue = c.clipped(c.rounded(blue))
    c.write(table, row, scratch, out, y, x, mask, red, green, blue, CHANNELS)
