"""The geometric operations. csrc/operations.h mirrors them, and csrc/plan.cpp draws them."""

from dataclasses import dataclass
from enum import IntEnum

Size = tuple[int, int]  # Height, width.
Triple = tuple[float, float, float]  # One value for each channel.


class Filter(IntEnum):
    NEAREST_PILLOW = 0
    NEAREST_FLOOR = 1  # torch's "nearest", which is half a pixel off.
    NEAREST_EXACT = 2
    BILINEAR = 3
    BICUBIC = 4


class Arithmetic(IntEnum):
    BYTES = 0  # Rounded and clipped after each pass.
    ROUNDED_FLOATS = 1  # Rounded and clipped at the end.
    FLOATS = 2  # Neither.
    EXACT_BYTES = 3  # As BYTES, with weights as precise as Pillow's: its very bits, more slowly.


class DownFirst(IntEnum):
    """When the vertical pass comes before the horizontal one. Pillow's versions differ."""

    NEVER = 0
    FOR_SLIVERS = 1  # Images over 100 times as tall as they are wide.
    WHEN_HEIGHT_SHRINKS_MOST = 2  # Over twice as many rows go as columns.


@dataclass(frozen=True)
class Resampler:
    """The resize that the user's own pipeline would have run."""

    filter: Filter
    antialias: bool = True
    arithmetic: Arithmetic = Arithmetic.BYTES
    down_first: DownFirst = DownFirst.NEVER
    on_pillow: bool = False

    @property
    def nearest(self) -> bool:
        return self.filter < Filter.BILINEAR


class BorderMode(IntEnum):
    CONSTANT = 0
    EDGE = 1
    REFLECT = 2
    SYMMETRIC = 3


@dataclass(frozen=True)
class Border:
    mode: BorderMode = BorderMode.CONSTANT
    fill: Triple = (0.0, 0.0, 0.0)  # In levels, whatever the image's type at that point.
    repeats: bool = True  # NumPy reflects again when it runs out of pixels. torch raises.

    @property
    def floats(self) -> bool:
        return any(level not in range(256) for level in self.fill)


@dataclass(frozen=True)
class Resize:
    """To `size`. Without one, the short side to `short_side` and the long to at most `max_side`."""

    size: Size | None
    resampler: Resampler
    short_side: int = 0
    max_side: int = 0
    enlarges: bool = True
    keeps_a_pixel: bool = False  # Where `max_side` leaves none, torchvision raises.


@dataclass(frozen=True)
class CenterCrop:
    size: Size
    border: Border


@dataclass(frozen=True)
class RandomCrop:
    size: Size
    border: Border
    padding: tuple[int, int, int, int]  # Left, top, right, bottom.
    pad_if_needed: bool
    pads_twice: bool  # A reflection of a reflection differs from one wide reflection.


@dataclass(frozen=True)
class RandomResizedCrop:
    size: Size
    resampler: Resampler
    scale: tuple[float, float]
    ratio: tuple[float, float]


@dataclass(frozen=True)
class RandomFlip:
    horizontal: bool
    probability: float


Operation = Resize | CenterCrop | RandomCrop | RandomResizedCrop | RandomFlip
