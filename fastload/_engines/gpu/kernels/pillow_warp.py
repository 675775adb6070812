"""Pillow's transform(). It truncates, so each sum is in its precision and in its order."""

import triton
import triton.language as tl

from fastload._engines.gpu.kernels import common as c
from fastload._engines.gpu.kernels import fields as f


@triton.jit
def _line(terms: tl.tensor, y: tl.tensor, x: tl.tensor) -> tl.tensor:
    a, b, offset = tl.load(terms), tl.load(terms + 1), tl.load(terms + 2)
    return a * (x.to(tl.float64) + 0.5) + b * (y.to(tl.float64) + 0.5) + offset


@triton.jit
def _fixed_point(terms: tl.tensor, y: tl.tensor, x: tl.tensor) -> tl.tensor:
    place = (x * tl.load(terms) + y * tl.load(terms + 1) + tl.load(terms + 2)) >> 16
    return place.to(tl.float64)


@triton.jit
def _between(
    v0: tl.tensor, v1: tl.tensor, v2: tl.tensor, v3: tl.tensor, t: tl.tensor, taps: tl.tensor
) -> tl.tensor:
    """The value that is `t` past the middle of the last `taps` values."""
    value = v3
    if taps == 2:
        value = v2 + (v3 - v2) * t
    if taps == 4:  # The cubic with a = -1, which is not the one that Pillow resizes with.
        fall = v0 - v1
        square, cube = fall + fall + v2 - v3, v3 - (fall + v2)
        value = v1 + t * ((v2 - v0) + t * (square + t * cube))
    return value


@triton.jit
def _sampled(
    row: tl.tensor, plane: tl.tensor, at_y: tl.tensor, at_x: tl.tensor, taps: tl.tensor
) -> tl.tensor:
    _, vertical, horizontal, _, height, width = c.image_of(row, plane)
    top, left = tl.floor(at_y), tl.floor(at_x)
    first_y, first_x = top.to(tl.int32) - taps // 4, left.to(tl.int32) - taps // 4
    zero = tl.zeros_like(at_x)
    r0, r1, r2, r3 = zero, zero, zero, zero
    j = 0
    while j < taps:
        line = plane + tl.minimum(tl.maximum(first_y + j, 0), height - 1) * vertical
        v0, v1, v2, v3 = zero, zero, zero, zero
        i = 0
        while i < taps:
            level = tl.load(line + tl.minimum(tl.maximum(first_x + i, 0), width - 1) * horizontal)
            v0, v1, v2, v3 = v1, v2, v3, level.to(tl.float64)
            i += 1
        r0, r1, r2, r3 = r1, r2, r3, _between(v0, v1, v2, v3, at_x - left, taps)
        j += 1
    return c.clipped(tl.floor(_between(r0, r1, r2, r3, at_y - top, taps)).to(tl.float32))


@c.kernel
def pillow_warp(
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
    image, _, _, channel, height, width = c.image_of(row, source)
    top, left = c.pair(row + f.ORIGIN)
    to_y, to_x, terms = top + y, left + x, table + tl.load(row + f.EXTRAS)
    if tl.load(row + f.OPTION) != 0:
        at_x, at_y = _fixed_point(terms, to_y, to_x), _fixed_point(terms + 3, to_y, to_x)
    else:
        m = terms.to(tl.pointer_type(tl.float64))
        depth = _line(m + 6, to_y, to_x)
        at_x, at_y = _line(m, to_y, to_x) / depth, _line(m + 3, to_y, to_x) / depth
    mode = tl.load(row + f.MODE)
    taps = tl.where(mode == f.BICUBIC, 4, tl.where(mode == f.BILINEAR, 2, 1))
    is_inside, centre = c.within(at_y, height) & c.within(at_x, width), (taps > 1) * 0.5
    at_y, at_x = tl.where(is_inside, at_y - centre, 0.0), tl.where(is_inside, at_x - centre, 0.0)
    red = _sampled(row, image, at_y, at_x, taps)
    green = _sampled(row, image + channel, at_y, at_x, taps)
    blue = _sampled(row, image + 2 * channel, at_y, at_x, taps)
    red, green, blue = c.filled(~is_inside, row + f.FILL, red, green, blue)
    c.write(table, row, scratch, out, y, x, mask, red, green, blue, CHANNELS)
