"""The colour changes, rounded as Pillow or torch does."""

import triton
import triton.language as tl

from fastload._engines.gpu.kernels import common as c
from fastload._engines.gpu.kernels import fields as f
from fastload._engines.gpu.kernels import hue, statistics


@triton.jit
def _blended(base: tl.tensor, level: tl.tensor, factor: tl.tensor) -> tl.tensor:
    return c.clipped(base + (level - base) * factor)


@triton.jit
def _stretched(level: tl.tensor, low: tl.tensor, high: tl.tensor, backend: tl.tensor) -> tl.tensor:
    scale = 255.0 / tl.where(high > low, high - low, 255.0).to(tl.float64)
    low = tl.where(high > low, low, 0.0)
    on_pillow = tl.floor(level.to(tl.float64) * scale - low.to(tl.float64) * scale).to(tl.float32)
    on_torch = (level - low) * scale.to(tl.float32)
    return c.clipped(tl.where(backend == f.ON_PILLOW, on_pillow, on_torch))


@triton.jit
def _curve(
    level: tl.tensor,
    channel: tl.tensor,
    mode: tl.tensor,
    amount: tl.tensor,
    backend: tl.tensor,
    found: tl.tensor,
) -> tl.tensor:
    """The changes that take each level alone. `found` is the image's survey."""
    if mode == f.BRIGHTNESS:
        level = _blended(0.0, level, amount)
    elif mode == f.CONTRAST:
        level = _blended(c.real(found), level, amount)
    elif mode == f.INVERT:
        level = 255 - level
    elif mode == f.POSTERIZE:
        bands = (1 << tl.minimum(tl.maximum(amount, 0.0), 8.0).to(tl.int32)).to(tl.float32)
        band = tl.div_rn(tl.where(backend == f.ON_FLOATS, 255.0, 256.0), bands)
        level = tl.minimum(tl.maximum(tl.floor(tl.div_rn(level, band)), 0.0), bands - 1) * band
    elif mode == f.SOLARIZE:
        level = tl.where(level < amount, level, 255 - level)
    elif mode == f.LIFT_SHADOWS:
        level = tl.where(level < 128, c.clipped(level + amount), level)
    elif mode == f.AUTOCONTRAST:
        level = _stretched(level, c.real(found + channel), c.real(found + 3 + channel), backend)
    else:
        level = c.real(found + 256 * channel + statistics.bin_of(level))
    return level


@triton.jit
def _sharpened(
    pixels: tl.tensor,
    vertical: tl.tensor,
    horizontal: tl.tensor,
    is_inner: tl.tensor,
    factor: tl.tensor,
    backend: tl.tensor,
) -> tl.tensor:
    """A blend with a 3 x 3 mean whose centre counts five times. The outermost pixels stay."""
    level = tl.load(pixels).to(tl.float32)
    total = tl.zeros(level.shape, tl.float32)
    for k in tl.static_range(9):
        step = (k // 3 - 1) * vertical + (k % 3 - 1) * horizontal
        total += tl.load(pixels + step, is_inner, 0).to(tl.float32)
    mean = (total + 4 * level) * (1 / 13)
    mean = tl.where(backend == f.ON_FLOATS, mean, c.rounded(mean))
    return tl.where(is_inner, _blended(mean, level, factor), level)


@triton.jit
def _looked_up(
    pixels: tl.tensor, channel: tl.tensor, look_up: tl.tensor, which: tl.tensor
) -> tl.tensor:
    level = tl.load(pixels + channel * tl.load(look_up + which)).to(tl.int32)
    return tl.load(look_up + 3 + 256 * which + level).to(tl.float32)


@c.kernel
def adjust(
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
    pixels = image + ((top + y) * vertical + (left + x) * horizontal)
    red, green, blue = c.read(pixels, channel)
    mode, backend = tl.load(row + f.MODE), tl.load(row + f.BACKEND)
    amount = c.real(row + f.AMOUNT)
    if mode == f.SATURATION:
        grey = statistics.grey(red, green, blue, backend)
        red, green = _blended(grey, red, amount), _blended(grey, green, amount)
        blue = _blended(grey, blue, amount)
    elif (mode == f.HUE) & (backend == f.ON_PILLOW):
        red, green, blue = hue.turned_by_pillow(red, green, blue, amount)
    elif mode == f.HUE:
        red, green, blue = hue.turned_by_torch(red, green, blue, amount, backend)
    elif mode == f.SHIFT_HSV:
        red, green, blue = hue.shifted(red, green, blue, row + f.FILL)
    elif mode == f.LOOK_UP:
        look_up = table + tl.load(row + f.EXTRAS)
        red = _looked_up(pixels, channel, look_up, 0)
        green = _looked_up(pixels, channel, look_up, 1)
        blue = _looked_up(pixels, channel, look_up, 2)
    elif mode == f.SHARPNESS:
        is_inner = c.within(top + y - 1, height - 2) & c.within(left + x - 1, width - 2)
        red = _sharpened(pixels, vertical, horizontal, is_inner, amount, backend)
        green = _sharpened(pixels + channel, vertical, horizontal, is_inner, amount, backend)
        blue = _sharpened(pixels + 2 * channel, vertical, horizontal, is_inner, amount, backend)
    else:
        found = table + tl.load(row + f.EXTRAS)
        red = _curve(red, 0, mode, amount, backend, found)
        green = _curve(green, 1, mode, amount, backend, found)
        blue = _curve(blue, 2, mode, amount, backend, found)
    c.write(table, row, scratch, out, y, x, mask, red, green, blue, CHANNELS)


@triton.jit
def _relit(value: tl.tensor, factor: tl.tensor, shift: tl.tensor) -> tl.tensor:
    value = tl.minimum(tl.maximum(value, 1e-7), 1 - 1e-7)
    logit = tl.log(value / (1 - value)) * factor + shift
    return 1 / (1 + tl.exp(-tl.maximum(logit, -80.0)))


@c.kernel
def relight(
    table: tl.tensor,
    source: tl.tensor,
    scratch: tl.tensor,
    out: tl.tensor,
    first: tl.tensor,
    tiles: tl.tensor,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """fastai's lighting: a line over the logits of values from 0 to 1."""
    row, idle, y, x, mask = c.find(table, first, tiles, BLOCK)
    if idle:
        return
    image, vertical, horizontal, channel, _, _ = c.image_of(row, source)
    red, green, blue = c.read(image + (y * vertical + x * horizontal), channel)
    factor, shift = c.real(row + f.AMOUNT), c.real(row + f.FILL)
    red, green = _relit(red, factor, shift), _relit(green, factor, shift)
    blue = _relit(blue, factor, shift)
    c.write(table, row, scratch, out, y, x, mask, red, green, blue, CHANNELS)
