"""What every engine is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastload._ir.operations import Size
from fastload._ir.rendered import Rendered
from fastload._ir.request import Request
from fastload._runtime.threads import ThreadPools

if TYPE_CHECKING:  # The cache's builder uses this module, and does without torch.
    import torch

    from fastload._device.upload import Uploader
    from fastload._ir.compiled_transform import CompiledTransform

T_co = TypeVar("T_co", covariant=True)


class CannotServe(Exception):
    """An engine has no way to run this loader. The message says why."""


class Unusable(CannotServe):
    """An engine cannot run on this machine for a cause that its user would not expect."""


class SizeMismatch(Exception):
    """Stands in for the error that the user's transform raises for an image of this size."""


@dataclass(frozen=True)
class OutputSpec:
    """How the images of a batch are wanted."""

    dtype: torch.dtype
    stacked: bool  # One tensor. Otherwise a list of them, on the host, for a collate_fn.
    channels_last: bool = False
    pinned: bool = False
    uploader: Uploader | None = None  # Where they are wanted on a GPU.


@dataclass(frozen=True)
class FieldSpec:
    """One tensor of a batch, such as the first image of each sample."""

    transforms: tuple[CompiledTransform, ...]  # As the request's `parts` number them.
    output_spec: OutputSpec
    size: Size | None  # Of every image. Without one, the request has each image's.

    @property
    def waits_as_bytes(self) -> bool:
        """Whether one lookup table turns the bytes of all its images into their values."""
        transforms = self.transforms
        return len({x.levels for x in transforms}) == 1 and not any(
            x.fractional for x in transforms
        )


class Promise(Protocol[T_co]):
    """The part of a Future that is used."""

    def done(self) -> bool: ...

    def exception(self, timeout: float | None = None) -> BaseException | None: ...

    def result(self, timeout: float | None = None) -> T_co: ...


class Engine(Protocol):
    @property
    def name(self) -> str: ...

    def submit(
        self,
        request: Request,
        specs: Sequence[FieldSpec],
        pools: ThreadPools,
        is_awaited: bool = False,
    ) -> Promise[list[Rendered]]:
        """Starts on one tensor for each field.

        Args:
            is_awaited: Whether the caller will wait at once, and so can do the finishing itself.
        """

    def describe(self, spec: FieldSpec) -> str: ...


def members_of(request: Request, count: int) -> list[NDArray[np.intp]]:
    """The images of each of its `count` fields."""
    if request.fields is None:
        return [np.arange(len(request.rows))]
    return [np.flatnonzero(request.fields == number) for number in range(count)]


def numbered_across(request: Request, counts: Sequence[int]) -> Request:
    """With its `parts` counting the transforms of all fields, of which each has so many."""
    if request.fields is None or len(counts) == 1:
        return request
    starts = np.cumsum([0, *counts], dtype=np.int32)
    return replace(request, parts=request.transform_numbers() + starts[request.fields])
