"""What contrast, autocontrast and equalize need to know of a whole image.

One program reads all of it, so the sums have one order and repeat their bits.
"""

import triton
import triton.language as tl

from fastload._engines.gpu.kernels import common as c
from fastload._engines.gpu.kernels import fields as f


@triton.jit
def grey(red: tl.tensor, green: tl.tensor, blue: tl.tensor, backend: tl.tensor) -> tl.tensor:
    # For Pillow, every sum here is a whole number that a float holds.
    on_pillow = (red * 19595 + green * 38470 + blue * 7471 + 32768) * (1 / 65536)
    level = tl.where(backend == f.ON_PILLOW, on_pillow, red * 0.2989 + green * 0.587 + blue * 0.114)
    return tl.where(backend == f.ON_FLOATS, level, tl.floor(level))


@triton.jit
def bin_of(level: tl.tensor) -> tl.tensor:
    return c.clipped(level * (255.999 / 255)).to(tl.int32)


@triton.jit
def _note(word: tl.tensor, value: tl.tensor) -> None:
    tl.store(word, value.to(tl.float32).to(tl.int32, bitcast=True))


@triton.jit
def _places(
    start: tl.tensor,
    area: tl.tensor,
    width: tl.tensor,
    vertical: tl.tensor,
    horizontal: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Spare lanes repeat the last pixel."""
    pixel = tl.minimum(start + tl.arange(0, BLOCK), area - 1)
    return pixel // width * vertical + pixel % width * horizontal


@triton.jit
def _mean_grey(
    found: tl.tensor,
    image: tl.tensor,
    area: tl.tensor,
    width: tl.tensor,
    vertical: tl.tensor,
    horizontal: tl.tensor,
    channel: tl.tensor,
    backend: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    sums = tl.zeros((BLOCK,), tl.float64)
    start = 0
    while start < area:
        red, green, blue = c.read(
            image + _places(start, area, width, vertical, horizontal, BLOCK), channel
        )
        is_own = start + tl.arange(0, BLOCK) < area
        sums += tl.where(is_own, grey(red, green, blue, backend), 0.0).to(tl.float64)
        start += BLOCK
    mean = tl.sum(sums) / area.to(tl.float64)
    _note(found, tl.where(backend == f.ON_PILLOW, tl.floor(mean + 0.5), mean))


@triton.jit
def _extremes(
    found: tl.tensor,
    plane: tl.tensor,
    area: tl.tensor,
    width: tl.tensor,
    vertical: tl.tensor,
    horizontal: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    low, high = tl.full((BLOCK,), 1e30, tl.float32), tl.full((BLOCK,), -1e30, tl.float32)
    start = 0
    while start < area:
        level = tl.load(plane + _places(start, area, width, vertical, horizontal, BLOCK)).to(
            tl.float32
        )
        low, high = tl.minimum(low, level), tl.maximum(high, level)
        start += BLOCK
    _note(found, tl.min(low))
    _note(found + 3, tl.max(high))


@triton.jit
def _equalizing(
    found: tl.tensor,
    plane: tl.tensor,
    area: tl.tensor,
    width: tl.tensor,
    vertical: tl.tensor,
    horizontal: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    levels, counts = tl.arange(0, 256), tl.zeros((256,), tl.int32)
    start = 0
    while start < area:
        level = tl.load(plane + _places(start, area, width, vertical, horizontal, BLOCK)).to(
            tl.float32
        )
        # Older Tritons have no mask here, so spare lanes count as zeros and are taken off below.
        counts += tl.histogram(tl.where(start + tl.arange(0, BLOCK) < area, bin_of(level), 0), 256)
        start += BLOCK
    counts -= tl.where(levels == 0, start - area, 0)
    brightest = tl.max(tl.where(counts > 0, levels, 0))
    step = (area - tl.sum(tl.where(levels == brightest, counts, 0))) // 255
    below = tl.cumsum(counts, 0) - counts + step // 2
    _note(found + levels, tl.where(step > 0, tl.minimum(below // tl.maximum(step, 1), 255), levels))


@c.kernel
def survey(
    table: tl.tensor,
    source: tl.tensor,
    scratch: tl.tensor,
    out: tl.tensor,
    first: tl.tensor,
    tiles: tl.tensor,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = table + first + tl.program_id(0) * f.WORDS
    image, vertical, horizontal, channel, height, width = c.image_of(row, source)
    mode, found, area = tl.load(row + f.MODE), table + tl.load(row + f.EXTRAS), height * width
    if mode == f.CONTRAST:
        backend = tl.load(row + f.BACKEND)
        _mean_grey(found, image, area, width, vertical, horizontal, channel, backend, BLOCK)
    else:
        for k in range(3):
            if mode == f.AUTOCONTRAST:
                _extremes(found + k, image + k * channel, area, width, vertical, horizontal, BLOCK)
            else:
                _equalizing(
                    found + 256 * k, image + k * channel, area, width, vertical, horizontal, BLOCK
                )
