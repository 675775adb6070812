"""Crop, antialiased resize, flip, normalisation, type and layout in one pass.

A pixel sums each of its rows, rounds those sums as Pillow's first pass would, and then sums them.
That repeats some work, but needs no image in between.
"""

import triton
import triton.language as tl

from fastload._engines.gpu.kernels import common as c
from fastload._engines.gpu.kernels import fields as f


@triton.jit
def _axis(
    output: tl.tensor, scale: tl.tensor, start: tl.tensor, antialias: tl.tensor, cubic: tl.tensor
) -> tuple[tl.tensor, ...]:
    """The first input, its distance from the centre and that between inputs, and their number."""
    stretch = tl.where(antialias, tl.maximum(scale, 1.0), 1.0)
    radius = tl.where(cubic, 2.0, 1.0) * stretch
    centre = start + (output + 0.5) * scale
    lowest = tl.floor(centre - radius + 0.5)
    count = tl.ceil(2 * radius).to(tl.int32)
    return lowest.to(tl.int32), (lowest + 0.5 - centre) / stretch, 1 / stretch, count


@triton.jit
def _tap(
    index: tl.tensor,
    distance: tl.tensor,
    step: tl.tensor,
    length: tl.tensor,
    antialias: tl.tensor,
    mode: tl.tensor,
) -> tuple[tl.tensor, ...]:
    """Pillow leaves out taps beyond the border. Without antialiasing, torch repeats the edge."""
    d = tl.abs(distance)
    weight = tl.maximum(1 - d, 0.0)
    if mode == f.AREA:
        weight = tl.minimum(tl.maximum((0.5 - d) / step + 0.5, 0.0), 1.0)
    if mode == f.BICUBIC:
        a = tl.where(antialias, -0.5, -0.75)
        outer = tl.where(d < 2, a * (d - 1) * (d - 2) * (d - 2), 0.0)
        weight = tl.where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, outer)
    nearest = tl.minimum(tl.maximum(index, 0), length - 1)
    return nearest, tl.where(antialias & (nearest != index), 0.0, weight)


@triton.jit
def _mean(total: tl.tensor, weight: tl.tensor, in_bytes: tl.tensor) -> tl.tensor:
    level = total / weight
    return tl.where(in_bytes, c.clipped(tl.floor(level + 0.5)), level)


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
    image, vertical, horizontal, channel, height, width = c.image_of(row, source)
    antialias, mode = tl.load(row + f.BORDER) == f.CONSTANT, tl.load(row + f.MODE)
    cubic = mode == f.BICUBIC
    arithmetic, transposed = tl.load(row + f.BACKEND), tl.load(row + f.OPTION) != 0
    in_bytes = (arithmetic != f.ROUNDED_FLOATS) & (arithmetic != f.UNROUNDED)
    m = row + f.MATRIX
    left, x_start, x_step, columns = _axis(
        tl.where(transposed, y, x), c.real(m), c.real(m + 2), antialias, cubic
    )
    top, y_start, y_step, rows = _axis(
        tl.where(transposed, x, y), c.real(m + 4), c.real(m + 5), antialias, cubic
    )
    zero = tl.zeros((BLOCK,), tl.float32)
    red, green, blue, total = zero, zero, zero, zero
    j = 0
    while j < rows:
        from_y, y_weight = _tap(top + j, y_start + j * y_step, y_step, height, antialias, mode)
        row_red, row_green, row_blue, row_total = zero, zero, zero, zero
        i = 0
        while i < columns:
            from_x, weight = _tap(left + i, x_start + i * x_step, x_step, width, antialias, mode)
            r, g, b = c.read(image + (from_y * vertical + from_x * horizontal), channel)
            row_red += r * weight
            row_green += g * weight
            row_blue += b * weight
            row_total += weight
            i += 1
        red += _mean(row_red, row_total, in_bytes) * y_weight
        green += _mean(row_green, row_total, in_bytes) * y_weight
        blue += _mean(row_blue, row_total, in_bytes) * y_weight
        total += y_weight
        j += 1
    red, green = _mean(red, total, in_bytes), _mean(green, total, in_bytes)
    blue = _mean(blue, total, in_bytes)
    if arithmetic == f.ROUNDED_FLOATS:
        red, green = c.clipped(c.rounded(red)), c.clipped(c.rounded(green))
        blue = c.clipped(c.rounded(blue))
    c.write(table, row, scratch, out, y, x, mask, red, green, blue, CHANNELS)
