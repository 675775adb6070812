"""A whole transform: geometry on the 0-255 scale, and then what the levels become."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import torch
from numpy.typing import NDArray

from fastload import _core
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

Plans = NDArray[np.void]  # A row for each image and a column for each step; see _core.draw.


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
    channels: int = 3  # Of the result. A grey image is worked on as three equal channels.

    @property
    def dtype(self) -> torch.dtype:
        return self.levels.dtype if self.levels else torch.uint8

    @property
    def size(self) -> Size | None:
        """Of the result, or None where it depends on the file."""
        for number, op in reversed(list(enumerate(self.operations))):
            if not isinstance(op, RandomFlip) and op.size:
                return _size_after(self.operations[number + 1 :], op.size)
        return None

    def size_for(self, source: Size) -> Size | None:
        """None if the recipe does not fit such an image."""
        return _size_after(self.operations, source)

    @property
    def fractional(self) -> bool:
        """Whether the geometry gives levels that a byte cannot hold."""
        return any(_gives_floats(op) for op in self.operations)

    def levels_as(self, dtype: torch.dtype) -> Levels | None:
        if dtype == torch.uint8:
            return None
        return self.levels.to(dtype) if self.levels else Levels.unscaled(dtype)


def plan_for(operations: Sequence[Operation], size: Size) -> Plans:
    """The plan, as a batch of one, for some image of this size. Empty if it does not fit."""
    sizes = np.array([size])
    return _core.draw(operations, 0, np.zeros(1, np.uint64), sizes, sizes)[0]


def _size_after(operations: Sequence[Operation], size: Size) -> Size | None:
    if not operations:
        return size
    plan = plan_for(operations, size)
    return tuple(plan["out_size"][0, -1].tolist()) if len(plan) else None


def roomy_side(operations: Sequence[Operation]) -> int:
    """The side of a square image that none of the crops is too large for."""
    crops = [op for op in operations if isinstance(op, RandomCrop)]
    return max([256, *(max(op.size) + max(op.padding) for op in crops)])


def _gives_floats(op: Operation) -> bool:
    if isinstance(op, Resize | RandomResizedCrop):
        return op.resampler.arithmetic == Arithmetic.FLOATS
    return isinstance(op, CenterCrop | RandomCrop) and op.border.floats
