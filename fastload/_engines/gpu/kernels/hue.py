"""Turns the hue. Pillow and OpenCV go through images of HSV bytes, and torch through floats."""

import triton
import triton.language as tl

from fastload._engines.gpu.kernels import common as c
from fastload._engines.gpu.kernels import fields as f


@triton.jit
def _as_byte(share: tl.tensor) -> tl.tensor:
    """share * 255 rounded down, where the product in floats might round up."""
    guess = tl.floor(share * 255)
    return tl.where(share * 256 - guess < share, guess - 1, guess)


@triton.jit
def _channel(place: tl.tensor, saturation: tl.tensor, value: tl.tensor) -> tl.tensor:
    place = tl.where(place >= 6, place - 6, place)
    fall = tl.minimum(tl.maximum(tl.minimum(place, 4 - place), 0.0), 1.0)
    return value * (1 - saturation * fall)


@triton.jit
def _parts(red: tl.tensor, green: tl.tensor, blue: tl.tensor) -> tuple[tl.tensor, ...]:
    """The highest level, its distance from the lowest, the two others, and its hue in sixths."""
    value = tl.maximum(red, tl.maximum(green, blue))
    spread = value - tl.minimum(red, tl.minimum(green, blue))
    first = tl.where(red == value, blue, tl.where(green == value, red, green))
    second = tl.where(red == value, green, tl.where(green == value, blue, red))
    start = tl.where(red == value, 0.0, tl.where(green == value, 2.0, 4.0))
    return value, spread, first, second, start


@triton.jit
def turned_by_torch(
    red: tl.tensor, green: tl.tensor, blue: tl.tensor, shift: tl.tensor, backend: tl.tensor
) -> tuple[tl.tensor, ...]:
    """`shift` is in sixths of a turn."""
    value, spread, first, second, start = _parts(red, green, blue)
    divisor = tl.where(spread > 0, spread, 1.0)
    sixths = start + (tl.div_rn(value - first, divisor) - tl.div_rn(value - second, divisor))
    saturation = tl.div_rn(spread, tl.where(value > 0, value, 1.0))
    sixths += shift
    sixths -= 6 * tl.floor(tl.div_rn(sixths, 6.0))
    value *= tl.where(backend == f.ON_BYTES, 255.999 / 255, 1.0)
    return (
        _channel(sixths + 5, saturation, value),
        _channel(sixths + 3, saturation, value),
        _channel(sixths + 1, saturation, value),
    )


@triton.jit
def _by_sector(
    past: tl.tensor, within: tl.tensor, middle: tl.tensor, opposite: tl.tensor
) -> tl.tensor:
    """A channel has one level in two neighbouring sectors, and the middle one beside them."""
    beside = tl.where((past == -1) | (past == 2), middle, opposite)
    return tl.where((past == 0) | (past == 1), within, beside)


@triton.jit
def turned_by_pillow(
    red: tl.tensor, green: tl.tensor, blue: tl.tensor, shift: tl.tensor
) -> tuple[tl.tensor, ...]:
    """`shift` is in 255ths of a turn. Floats and doubles are where Pillow has them."""
    high, spread, first, second, start = _parts(red, green, blue)
    share = tl.div_rn(high - tl.maximum(first, second), tl.maximum(spread, 1.0))
    sixths = tl.where(first <= second, (start + 1) - share, (start - 1) + share)
    turn = sixths.to(tl.float64) * tl.full((), 1 / 6, tl.float64) + (sixths < 0).to(tl.float64)
    hue = (_as_byte(turn.to(tl.float32)) + shift).to(tl.int32) & 255
    saturation = tl.div_rn(_as_byte(tl.div_rn(spread, tl.maximum(high, 1.0))), 255.0)

    sector = hue * 6 // 255
    along, falls = tl.div_rn((hue * 6 - sector * 255).to(tl.float32), 255.0), sector % 2 == 1
    loss = tl.where(falls, saturation * along, saturation).to(tl.float64)
    loss *= 1 - tl.where(falls, 0.0, along).to(tl.float64)
    middle = tl.floor(high.to(tl.float64) * (1 - loss) + 0.5).to(tl.float32)
    low = high * (1 - saturation) + 0.5
    return (
        _by_sector(sector - 2, low, middle, high),
        _by_sector(sector - 1, high, middle, low),
        _by_sector(sector - 3, high, middle, low),
    )


@triton.jit
def _scaled(level: tl.tensor, whole: tl.tensor, divisor: tl.tensor) -> tl.tensor:
    """level * whole / divisor, in OpenCV's fixed point."""
    factor = c.rounded(tl.div_rn(tl.zeros_like(level) + whole * 4096, tl.maximum(divisor, 1.0)))
    return tl.floor((level * factor + 2048) * (1 / 4096))


@triton.jit
def shifted(
    red: tl.tensor, green: tl.tensor, blue: tl.tensor, shifts: tl.tensor
) -> tuple[tl.tensor, ...]:
    """As OpenCV, whose hue counts 180 to a turn. Grey stays grey."""
    hue_shift, saturation_shift, value_shift = c.reals(shifts)
    value = tl.maximum(red, tl.maximum(green, blue))
    spread = value - tl.minimum(red, tl.minimum(green, blue))
    unless_red = tl.where(green == value, blue - red + 2 * spread, red - green + 4 * spread)
    hue = _scaled(tl.where(red == value, green - blue, unless_red), 30.0, spread) + hue_shift
    sixths = ((hue.to(tl.int32) + 180) % 180) * (1 / 30)
    saturation = _scaled(spread, 255.0, value)
    saturation = tl.where(saturation > 0, c.clipped(saturation + saturation_shift), 0.0) * (1 / 255)
    value = c.clipped(value + value_shift)
    return (
        _channel(sixths + 5, saturation, value) + 1e-4,
        _channel(sixths + 3, saturation, value) + 1e-4,
        _channel(sixths + 1, saturation, value) + 1e-4,
    )
