"""Warps, sampled as torch's grid_sample() does."""

import triton
import triton.language as tl

from fastload._engines.gpu.kernels import common as c
from fastload._engines.gpu.kernels import fields as f


@triton.jit
def _line(terms: tl.tensor, y: tl.tensor, x: tl.tensor) -> tl.tensor:
    a, b, offset = c.reals(terms)
    return a * (x + 0.5) + (b * (y + 0.5) + offset)


@triton.jit
def _bounded(place: tl.tensor) -> tl.tensor:
    """So that it fits an integer. What is not a number lands far outside."""
    return tl.where(place > -1e6, tl.minimum(place, 1e6), -1e6)


@triton.jit
def _first_tap(place: tl.tensor, taps: tl.tensor) -> tuple[tl.tensor, ...]:
    """Also how far the place is past the pixel before it."""
    before = tl.floor(place - 0.5)
    nearest = c.rounded(place - 0.5)
    return tl.where(taps == 1, nearest, before).to(tl.int32), place - 0.5 - before


@triton.jit
def _weight(tap: tl.tensor, taps: tl.tensor, t: tl.tensor) -> tl.tensor:
    return tl.where(taps == 1, 1.0, tl.where(tap == 0, 1 - t, t))


@triton.jit
def _faded(level: tl.tensor, covered: tl.tensor, row: tl.tensor, channel: tl.tensor) -> tl.tensor:
    """torch reads zeros outside the image. torchvision then fades to the fill by a warped mask."""
    level += (1 - covered) * c.real(row + f.ZERO + channel)
    masked = level * covered + (1 - covered) * c.real(row + f.FILL + channel)
    level = tl.where(tl.load(row + f.OPTION) != 0, masked, level)
    return tl.where(tl.load(row + f.BACKEND) == f.ON_BYTES, c.rounded(level), level)


@c.kernel
def warp(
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
    top, left = c.pair(row + f.ORIGIN)
    to_y, to_x, m = top + y, left + x, row + f.MATRIX
    depth = _line(m + 6, to_y, to_x)
    at_x = _bounded(tl.div_rn(_line(m, to_y, to_x), depth))
    at_y = _bounded(tl.div_rn(_line(m + 3, to_y, to_x), depth))

    mode, border = tl.load(row + f.MODE), tl.load(row + f.BORDER)
    taps = tl.where(mode == f.BILINEAR, 2, 1)
    first_y, past_y = _first_tap(at_y, taps)
    first_x, past_x = _first_tap(at_x, taps)
    zero = tl.zeros((BLOCK,), tl.float32)
    red, green, blue, covered = zero, zero, zero, zero
    k = 0
    while k < taps * taps:
        from_y, from_x = first_y + k // taps, first_x + k % taps
        counts = (border != f.CONSTANT) | (c.within(from_y, height) & c.within(from_x, width))
        weight = _weight(k // taps, taps, past_y) * _weight(k % taps, taps, past_x)
        weight = tl.where(counts, weight, 0.0)
        from_y, from_x = c.bordered(from_y, height, border), c.bordered(from_x, width, border)
        r, g, b = c.read(image + (from_y * vertical + from_x * horizontal), channel)
        red += r * weight
        green += g * weight
        blue += b * weight
        covered += weight
        k += 1

    if taps == 1:
        red, green, blue = c.filled(covered == 0, row + f.FILL, red, green, blue)
    else:
        red, green = _faded(red, covered, row, 0), _faded(green, covered, row, 1)
        blue = _faded(blue, covered, row, 2)
    c.write(table, row, scratch, out, y, x, mask, red, green, blue, CHANNELS)
