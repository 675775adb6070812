"""How the libraries draw their random choices. csrc/draw repeats them, call for call."""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np


class Library(IntEnum):
    TORCHVISION_V1 = 0
    TORCHVISION_V2 = 1
    TIMM = 2
    FASTAI = 3


@dataclass(frozen=True)
class Coin:
    """Whether random.random() or torch.rand(1) is below the threshold."""

    is_pythons: bool
    threshold: float
    inclusive: bool = False

    @classmethod
    def of_tensor(cls, probability: float, inclusive: bool = False) -> "Coin":
        """For a comparison with torch.rand(1) itself, which rounds the other side to float32."""
        return cls(False, float(np.float32(probability)), inclusive)


class Selection(IntEnum):
    """How a Choice picks its branches."""

    COIN = 0  # The first of two if its coin says so, and otherwise the second.
    TORCH_RANDINT = 1  # One, `count` times over. Each runs before the next is picked.
    TORCH_RANDPERM = 2
    TORCH_MULTINOMIAL = 3
    PYTHON_CHOICE = 4
    PYTHON_CHOICES = 5
    PYTHON_SHUFFLE = 6
    NUMPY_CHOICE = 7  # `count` of them at once. With weights, none is picked twice.
    COLOR_JITTER = 8  # For these two, see csrc/draw/torchvision.cpp.
    AUTO_AUGMENT = 9


@dataclass(frozen=True)
class Uniform:
    """torch.empty(1).uniform_(low, high)."""

    low: float
    high: float


@dataclass(frozen=True)
class UniformShift:
    """RandomAffine's whole pixels, up to this share of the image's side in either direction."""

    share: float


@dataclass(frozen=True)
class BinShift:
    """A policy's whole pixels: one of `bins` even steps from 0 to this share of the side."""

    share: float
    bin: int
    bins: int
    sign: int


class MagnitudeUse(IntEnum):
    AS_IT_IS = 0
    TIMES_SIDE = 1
    COMPLEMENT = 2  # One minus it, from 0 to 1.
    BLUR_RADIUS = 3  # Uniform, from 0.1 to twice it.


@dataclass(frozen=True)
class Magnitude:
    """The argument of one of timm's operations. The fields apply in their order."""

    mean: float
    deviation: float  # Of Gaussian noise. If it is infinite, the level is uniform up to `mean`.
    ceiling: float
    scale: float = 1  # Of a tenth of the level.
    truncates: bool = False
    negates: bool = False  # Half of the time.
    offset: float = 0
    low: float = -math.inf
    high: float = math.inf
    use: MagnitudeUse = MagnitudeUse.AS_IT_IS


Amount = float | Uniform | UniformShift | BinShift | Magnitude
