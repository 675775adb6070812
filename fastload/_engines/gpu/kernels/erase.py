"""Paints a box with a colour, or with the noise that was drawn for it."""

import triton.language as tl

from fastload._engines.gpu.kernels import common as c
from fastload._engines.gpu.kernels import fields as f


@c.kernel
def erase(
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
    image, vertical, horizontal, channel, _, _ = c.image_of(row, source)
    red, green, blue = c.read(image + (y * vertical + x * horizontal), channel)
    top, left = c.pair(row + f.ORIGIN)
    rows, columns = c.pair(row + f.BOX)
    erased = c.within(y - top, rows) & c.within(x - left, columns)
    noise = tl.load(row + f.EXTRAS)
    is_noisy = erased & (noise >= 0)
    own = c.reals(table + tl.where(is_noisy, noise + 3 * ((y - top) * columns + (x - left)), 0))
    fill = c.reals(row + f.FILL)
    red = tl.where(is_noisy, own[0], tl.where(erased, fill[0], red))
    green = tl.where(is_noisy, own[1], tl.where(erased, fill[1], green))
    blue = tl.where(is_noisy, own[2], tl.where(erased, fill[2], blue))
    c.write(table, row, scratch, out, y, x, mask, red, green, blue, CHANNELS)
