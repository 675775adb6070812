"""A whole transform: operations on the 0-255 scale, and then what the levels become."""

import functools
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastload import _core
from fastload._ir import draws
from fastload._ir import operations as ops
from fastload._ir.chance import Amount, Library, Magnitude, Selection
from fastload._ir.lookup_table import LookupTable
from fastload._ir.operations import Operation, Size

Plans = NDArray[np.void]  # A row for each image and a column for each step; see _core.plans.


class StepKind(IntEnum):
    """The steps that a plan breaks the operations into."""

    CROP = 0
    PAD = 1
    FLIP = 2
    RESIZE = 3
    TRANSPOSE = 4
    WARP = 5
    ADJUST = 6
    BLUR = 7
    ERASE = 8


@dataclass(frozen=True)
class CompiledTransform:
    operations: tuple[Operation, ...]
    levels: LookupTable | None  # None leaves the image as uint8.
    channels: int = 3  # Of the result. A grey image is worked on as three equal channels.
    floats: bool = False  # Whether the steps that come before it may leave fractional levels.

    # A policy such as RandAugment has thousands of numbers, and each traced batch names it.
    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._pickled,)

    @functools.cached_property
    def _hash(self) -> int:
        return hash((self.operations, self.levels, self.channels, self.floats))

    @functools.cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps((self.operations, self.levels, self.channels, self.floats))

    @property
    def dtype(self) -> torch.dtype:
        return self.levels.dtype if self.levels else torch.uint8

    @functools.cached_property
    def size(self) -> Size | None:
        """Of the result, or None where it depends on the file or on chance."""
        return _size_after(self.operations, None)

    def size_for(self, source: Size) -> Size | None:
        """None if it does not fit such an image, or the size is left to chance."""
        return _size_after(self.operations, source)

    @functools.cached_property
    def fractional(self) -> bool:
        """Whether the operations give levels that a byte cannot hold."""
        return self.floats or any(map(_gives_floats, every_operation(self.operations)))

    @functools.cached_property
    def has_final_values(self) -> bool:
        return has_final_values(self.operations)

    @functools.cached_property
    def erases_last(self) -> bool:
        return erases_last(self.operations)

    @functools.cached_property
    def generators(self) -> tuple[bool, bool, bool]:
        """Whether it draws from torch's generator, from Python's and from NumPy's."""
        used = {*_generators_of(self.operations)}
        return _TORCH in used, _PYTHON in used, _NUMPY in used

    @property
    def is_random(self) -> bool:
        return any(self.generators)

    @functools.cached_property
    def program(self) -> "_core.Program":
        """To draw with."""
        return _program(self.operations)

    def levels_as(self, dtype: torch.dtype) -> LookupTable | None:
        if dtype == torch.uint8 and not self.levels:
            return None
        return self.levels.to(dtype) if self.levels else LookupTable.unscaled(dtype)


@functools.lru_cache(maxsize=64)
def _unpickled(contents: bytes) -> CompiledTransform:
    return CompiledTransform(*pickle.loads(contents))


def plan_for(operations: Sequence[Operation], size: Size) -> Plans:
    """The plan, as a batch of one, for some image of this size. Empty if it does not fit."""
    program, sizes = _program(operations), np.array([size])
    params = draws.draw_one(program, size, draws.seeded_states(0))[0]
    return _core.plans(program, [params], sizes, sizes)[0]


def _program(operations: Sequence[Operation]) -> "_core.Program":
    return _core.Program(operations, None, channels=3, channels_last=False, reduction_margin=0)


_TORCH, _PYTHON, _NUMPY = range(3)
_OF_PYTHON = Selection.PYTHON_CHOICE, Selection.PYTHON_CHOICES, Selection.PYTHON_SHUFFLE


def _generators_of(operations: Sequence[Operation]) -> Iterator[int]:
    for op in operations:
        if coin := getattr(op, "coin", None):
            yield _PYTHON if coin.is_pythons else _TORCH
        if isinstance(op, ops.Choice):
            if op.selection == Selection.NUMPY_CHOICE:
                yield _NUMPY
            elif not op.coin:
                yield _PYTHON if op.selection in _OF_PYTHON else _TORCH
            for branch in op.branches:
                yield from _generators_of(branch)
        elif isinstance(op, ops.Affine | ops.Adjust | ops.Blur):
            for amount in vars(op).values():
                if isinstance(amount, Amount) and not isinstance(amount, float):
                    yield _PYTHON if isinstance(amount, Magnitude) else _TORCH
        if (library := getattr(op, "library", None)) is not None:
            yield _PYTHON if library >= Library.TIMM else _TORCH
        if isinstance(op, ops.Perspective) or (isinstance(op, ops.Erase) and op.paint.noise):
            yield _TORCH
        is_zoomed = isinstance(op, ops.KeepRatio) and _has_a_random_size(op)
        if is_zoomed or getattr(op, "random", False) or getattr(op, "filters", ()):
            yield _PYTHON


def every_operation(operations: Sequence[Operation]) -> Iterator[Operation]:
    """With each Choice replaced by all that it may choose."""
    for op in operations:
        if isinstance(op, ops.Choice):
            for branch in op.branches:
                yield from every_operation(branch)
        else:
            yield op


def has_final_values(operations: Sequence[Operation]) -> bool:
    """Whether a border or a box has values that no level stands for.

    Those are exact as they are written, but a change of the lookup table would round them.
    """
    fills = (getattr(x, "border", getattr(x, "paint", None)) for x in every_operation(operations))
    return any(fill and fill.floats for fill in fills)


def erases_last(operations: Sequence[Operation]) -> bool:
    """Whether it erases with floats, which are exact only if they go straight into the result."""
    return any(type(x) is ops.Erase and x.paint.floats for x in every_operation(operations))


def _size_after(operations: Sequence[Operation], size: Size | None) -> Size | None:
    for op in operations:
        if isinstance(op, ops.Choice):
            for _ in range(op.count):
                sizes = {_size_after(branch, size) for branch in op.branches}
                size = sizes.pop() if len(sizes) == 1 else None
        elif fixed := getattr(op, "size", None):
            size = fixed
        elif _has_a_random_size(op):
            size = None
        elif size and isinstance(op, ops.Resize | ops.KeepRatio | ops.Pad | ops.Transpose):
            size = draws.draw_one(_program([op]), size, draws.seeded_states(0))[2]
    return size


def _has_a_random_size(op: Operation) -> bool:
    if isinstance(op, ops.KeepRatio):
        return op.zoom_probability > 0 or op.stretch_probability > 0
    return isinstance(op, ops.Affine) and op.expands


def roomy_side(operations: Sequence[Operation]) -> int:
    """The side of a square image that none of the crops is too large for."""
    crops = [op for op in operations if isinstance(op, ops.RandomCrop | ops.Pad)]
    return max([256, *(max(getattr(op, "size", (1,))) + max(op.padding) for op in crops)])


def _gives_floats(op: Operation) -> bool:
    if isinstance(op, ops.Resize | ops.RandomResizedCrop | ops.Fit | ops.KeepRatio):
        return op.resampler.arithmetic == ops.Arithmetic.FLOATS
    if isinstance(op, ops.CenterCrop | ops.RandomCrop | ops.Pad | ops.Frame):
        return op.border.floats
    if isinstance(op, ops.Affine | ops.Perspective):
        return op.sampling.backend == ops.Backend.FLOATS
    if isinstance(op, ops.Adjust):
        return op.backend == ops.Backend.FLOATS
    if isinstance(op, ops.Erase | ops.Fill):
        return op.paint.floats
    return isinstance(op, ops.Blur) and op.floats
