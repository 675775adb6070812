"""What every engine is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastload._model.operations import Size
from fastload._model.request import Request
from fastload._runtime.threads import ThreadPools

if TYPE_CHECKING:  # The cache's builder uses this module, and does without torch.
    import torch

    from fastload._model.recipe import Recipe
    from fastload._runtime.upload import Uploader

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

    recipes: tuple[Recipe, ...]  # As the request's `parts` number them.
    form: OutputSpec
    size: Size | None  # Of every image. Without one, the request has each image's.


@dataclass
class Rendered:
    # The samples that did not fail, in order. A list if they could not be stacked, too.
    images: torch.Tensor | list[torch.Tensor]
    failures: dict[int, Exception] = field(default_factory=dict)
    notices: dict[str, str] = field(default_factory=dict)  # By topic, which is mentioned once.
    ready: Any = None  # On a GPU, the event after which `images` is complete.
    seconds: dict[str, float] = field(default_factory=dict)  # By stage, over all threads.
    cache_hits: int = 0

    def include(self, part: Rendered, samples: NDArray[np.intp]) -> None:
        """Adds how it went with some of the samples, which were decoded apart."""
        self.failures.update((int(samples[i]), error) for i, error in part.failures.items())
        self.notices.update(part.notices)
        for stage, seconds in part.seconds.items():
            self.seconds[stage] = self.seconds.get(stage, 0) + seconds


class Promise(Protocol[T_co]):
    """The part of a Future that is used."""

    def done(self) -> bool: ...

    def exception(self, timeout: float | None = None) -> BaseException | None: ...

    def result(self, timeout: float | None = None) -> T_co: ...


class Engine(Protocol):
    name: str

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
    """With its `parts` counting the recipes of all fields, of which each has so many."""
    if request.fields is None or len(counts) == 1:
        return request
    starts = np.cumsum([0, *counts], dtype=np.int32)
    return replace(request, parts=request.recipe_numbers() + starts[request.fields])
