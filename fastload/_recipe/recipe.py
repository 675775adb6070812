"""A whole transform: geometry on the 0-255 scale, and then what the levels become."""

from dataclasses import dataclass
from enum import IntEnum

import torch

from fastload._recipe.levels import Levels
from fastload._recipe.operations import (
    Arithmetic,
    CenterCrop,
    Operation,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    Resize,
    Size,
)


class StepKind(IntEnum):
    """The steps that a plan breaks the operations into."""

    CROP = 0
    PAD = 1
    FLIP = 2
    RESIZE = 3


@dataclass(frozen=True)
class Recipe:
    operations: tuple[Operation, ...]
    levels: Levels | None  # None leaves the image as uint8.

    @property
    def dtype(self) -> torch.dtype:
        return self.levels.dtype if self.levels else torch.uint8

    @property
    def size(self) -> Size | None:
        """Of the result, or None where it depends on the file."""
        sizes = [op.size for op in self.operations if not isinstance(op, RandomFlip)]
        return sizes[-1] if sizes else None

    @property
    def fractional(self) -> bool:
        """Whether the geometry gives levels that a byte cannot hold."""
        return any(_gives_floats(op) for op in self.operations)

    def levels_as(self, dtype: torch.dtype) -> Levels | None:
        if dtype == torch.uint8:
            return None
        return self.levels.to(dtype) if self.levels else Levels.unscaled(dtype)


def _gives_floats(op: Operation) -> bool:
    if isinstance(op, Resize | RandomResizedCrop):
        return op.resampler.arithmetic == Arithmetic.FLOATS
    return isinstance(op, CenterCrop | RandomCrop) and op.border.floats
