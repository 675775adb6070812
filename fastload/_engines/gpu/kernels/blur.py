"""A blur along one axis."""

import triton.language as tl

from fastload._engines.gpu.kernels import common as c
from fastload._engines.gpu.kernels import fields as f


@c.kernel
def blur(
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
    rows, columns = c.pair(row + f.BOX)
    border, weights = tl.load(row + f.BORDER), table + tl.load(row + f.EXTRAS)
    zero = tl.zeros((BLOCK,), tl.float32)
    red, green, blue = zero, zero, zero
    k = 0
    while k < rows * columns:
        from_y = c.bordered(top + y + k // columns, height, border)
        from_x = c.bordered(left + x + k % columns, width, border)
        r, g, b = c.read(image + (from_y * vertical + from_x * horizontal), channel)
        weight = c.real(weights + k)
        red += r * weight
        green += g * weight
        blue += b * weight
        k += 1
    if tl.load(row + f.FLOATS) == 0:
        red, green, blue = red + 0.5, green + 0.5, blue + 0.5
    c.write(table, row, scratch, out, y, x, mask, red, green, blue, CHANNELS)
