"""Copies pixels: a crop or a flip alone, a border, or the nearest neighbours from a list."""

import triton.language as tl

from fastload._engines.gpu.kernels import common as c
from fastload._engines.gpu.kernels import fields as f


@c.kernel
def gather(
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
    from_y, from_x = top + y, left + x
    inputs = tl.load(row + f.EXTRAS)
    if inputs >= 0:
        rows, columns = c.pair(row + f.TARGET_SIZE)
        by_pixel, pixel = tl.load(row + f.OPTION) != 0, y * columns + x
        from_y = top + tl.load(table + inputs + tl.where(by_pixel, pixel, y))
        from_x = left + tl.load(
            table + inputs + tl.where(by_pixel, rows * columns + pixel, rows + x)
        )
    border = tl.load(row + f.BORDER)
    is_fill = (border == f.CONSTANT) & ~(c.within(from_y, height) & c.within(from_x, width))
    from_y, from_x = c.bordered(from_y, height, border), c.bordered(from_x, width, border)
    red, green, blue = c.read(image + (from_y * vertical + from_x * horizontal), channel)
    red, green, blue = c.filled(is_fill, row + f.FILL, red, green, blue)
    c.write(table, row, scratch, out, y, x, mask, red, green, blue, CHANNELS)
