"""What every kernel does: find its pass and its pixels, read, and write."""

import triton
import triton.language as tl

from fastload._engines.gpu.kernels import fields as f

# These change with each batch, and Triton would compile again for a 1 or a multiple of 16.
kernel = triton.jit(do_not_specialize=["source", "first", "tiles"])


@triton.jit
def real(word: tl.tensor) -> tl.tensor:
    return tl.load(word).to(tl.float32, bitcast=True)


@triton.jit
def reals(words: tl.tensor) -> tuple[tl.tensor, ...]:
    return real(words), real(words + 1), real(words + 2)


@triton.jit
def pair(words: tl.tensor) -> tuple[tl.tensor, ...]:
    return tl.load(words), tl.load(words + 1)


@triton.jit
def wide(words: tl.tensor) -> tl.tensor:
    return tl.load(words.to(tl.pointer_type(tl.int64)))


@triton.jit
def clipped(level: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(level, 0.0), 255.0)


@triton.jit
def rounded(value: tl.tensor) -> tl.tensor:
    """A half goes to the even side."""
    up = tl.floor(value + 0.5)
    return tl.where((up - value == 0.5) & (tl.floor(up * 0.5) * 2 != up), up - 1, up)


@triton.jit
def find(
    table: tl.tensor, first: tl.tensor, tiles: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """The program's pass, whether its tile is past a small target's end, and the tile's pixels.

    Spare lanes repeat the last pixel, so only writing needs a mask.
    """
    row = table + first + tl.program_id(0) // tiles * f.WORDS
    height, width = pair(row + f.TARGET_SIZE)
    start = tl.program_id(0) % tiles * BLOCK
    index = start + tl.arange(0, BLOCK)
    pixel = tl.minimum(index, height * width - 1)
    return row, start >= height * width, pixel // width, pixel % width, index == pixel


@triton.jit
def image_of(row: tl.tensor, source: tl.tensor) -> tuple[tl.tensor, ...]:
    """The source's first pixel, its three strides, and its size."""
    vertical, horizontal = pair(row + f.SOURCE_STRIDES)
    height, width = pair(row + f.SOURCE_SIZE)
    channel = tl.load(row + f.SOURCE_STRIDES + 2)
    return source + wide(row + f.SOURCE), vertical, horizontal, channel, height, width


@triton.jit
def read(pixels: tl.tensor, channel: tl.tensor) -> tuple[tl.tensor, ...]:
    red, green = tl.load(pixels), tl.load(pixels + channel)
    return red.to(tl.float32), green.to(tl.float32), tl.load(pixels + 2 * channel).to(tl.float32)


@triton.jit
def filled(
    is_fill: tl.tensor, fill: tl.tensor, red: tl.tensor, green: tl.tensor, blue: tl.tensor
) -> tuple[tl.tensor, ...]:
    r, g, b = reals(fill)
    return tl.where(is_fill, r, red), tl.where(is_fill, g, green), tl.where(is_fill, b, blue)


@triton.jit
def within(index: tl.tensor, length: tl.tensor) -> tl.tensor:
    return (index >= 0) & (index < length)


@triton.jit
def bordered(index: tl.tensor, length: tl.tensor, border: tl.tensor) -> tl.tensor:
    """The pixel that a border repeats at this index. A constant border gives the nearest."""
    if border >= f.REFLECT:
        repeats_edge = border - f.REFLECT
        period = tl.maximum(2 * (length + repeats_edge) - 2, 1)
        phase = tl.where(index < 0, -index - repeats_edge, index) % period
        index = tl.where(phase < length, phase, period - phase - repeats_edge)
    return tl.minimum(tl.maximum(index, 0), length - 1)


@triton.jit
def _deliver(
    pixels: tl.tensor,
    level: tl.tensor,
    line: tl.tensor,
    channel: tl.tensor,
    conversion: tl.tensor,
    mask: tl.tensor,
) -> None:
    """`line` has three scales, three biases, and then a table of 256 values for each channel."""
    if pixels.dtype.element_ty.is_floating():
        bias = real(line + 3 + channel)
        value = level * real(line + channel) + bias
        # The level that stands for zero is rounded, and a border must be zero all the same.
        value = tl.where(tl.abs(value) < 5e-7 * tl.abs(bias), 0.0, value)
        if conversion == f.BY_TABLE:
            whole = clipped(level).to(tl.int32)
            value = tl.where(whole == level, real(line + 6 + 256 * channel + whole), value)
        level = tl.where(conversion == f.UNCONVERTED, level, value)
    tl.store(pixels, level.to(pixels.dtype.element_ty), mask)


@triton.jit
def write(
    table: tl.tensor,
    row: tl.tensor,
    scratch: tl.tensor,
    out: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    mask: tl.tensor,
    red: tl.tensor,
    green: tl.tensor,
    blue: tl.tensor,
    CHANNELS: tl.constexpr,
) -> None:
    """Into the scratch memory, or in an image's last pass, into the batch."""
    if tl.load(row + f.FLOATS) == 0:
        red, green, blue = tl.floor(red), tl.floor(green), tl.floor(blue)
    vertical, horizontal = pair(row + f.TARGET_STRIDES)
    channel, line = tl.load(row + f.TARGET_STRIDES + 2), tl.load(row + f.LINE)
    place = wide(row + f.TARGET) + (y * vertical + x * horizontal)
    if line < 0:
        tl.store(scratch + place, red.to(scratch.dtype.element_ty), mask)
        tl.store(scratch + place + channel, green.to(scratch.dtype.element_ty), mask)
        tl.store(scratch + place + 2 * channel, blue.to(scratch.dtype.element_ty), mask)
    else:
        conversion = tl.load(row + f.CONVERSION)
        _deliver(out + place, red, table + line, 0, conversion, mask)
        if CHANNELS == 3:
            _deliver(out + place + channel, green, table + line, 1, conversion, mask)
            _deliver(out + place + 2 * channel, blue, table + line, 2, conversion, mask)
