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
    in_boxes = tl.load(row + f.OPTION) != 0
    # A double holds Pillow's sums of 32 bits, too.
    zero = tl.zeros((BLOCK,), tl.float64)
    red, green, blue = zero, zero, zero
    k = 0
    while k < rows * columns:
        from_y = c.bordered(top + y + k // columns, height, border)
        from_x = c.bordered(left + x + k % columns, width, border)
        r, g, b = c.read(image + (from_y * vertical + from_x * horizontal), channel)
        fixed = tl.load(weights + k).to(tl.float64) * (1 / (1 << 24))
        weight = tl.where(in_boxes, fixed, c.real(weights + k).to(tl.float64))
        red += r * weight
        green += g * weight
        blue += b * weight
        k += 1
    if tl.load(row + f.FLOATS) == 0:
        red, green, blue = tl.floor(red + 0.5), tl.floor(green + 0.5), tl.floor(blue + 0.5)
    red, green, blue = red.to(tl.float32), green.to(tl.float32), blue.to(tl.float32)
    c.write(table, row, scratch, out, y, x, mask, red, green, blue, CHANNELS)
