"""What a fetcher is asked for, and the batch on its way that it gives back."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from fastload._engines.engine import Promise
from fastload._ir.errors import naming_its_file, without_frames
from fastload._ir.rendered import Rendered
from fastload._ir.sources import Rows


class BatchIndices(NamedTuple):
    """One batch of an epoch."""

    indices: list[Any]
    number: int = 1  # The batches of the epoch up to it, from 1.
    files: Sequence[Sequence[str]] = ()  # That each index has opened in earlier epochs, if known.
    is_last: bool = False  # For its worker, in this epoch.


@dataclass
class Failure:
    name: str  # Of the file, or else of the sample.
    text: str
    error: Exception | None  # None if it is only to be skipped.

    @classmethod
    def of(cls, index: Any, file: Any, error: Exception) -> "Failure":
        name = f"sample {index!r}" if file is None else str(file)
        text = f"{type(error).__name__}: {error}"
        return cls(name, text, naming_its_file(without_frames(error), file))


class Field(NamedTuple):
    """What an engine makes for one tensor of the batch, such as the first image of each sample."""

    owners: Rows  # The offset of each image.
    number: int = 0  # Of its placeholder in a sample.
    each: int = 1  # The images that a sample stacks there.
    files: Sequence[Any] = ()  # Of each image, where a sample may have several.


class PendingBatch:
    """A batch whose images an engine is making. An *offset* is a sample's position in it."""

    is_placed = True  # Whether it has one field, which holds the images as the user wants them.

    def __init__(self, batch_indices: BatchIndices) -> None:
        self.batch_indices = batch_indices
        self.count = len(batch_indices.indices)  # Of its samples.
        self.report: Rendered | None = None  # Of any images that were made already.
        self.result: Promise[Any] | None = None
        self.fields: list[Field] = []
        self.failures: dict[int, Failure] = {}  # By offset.
        self.nbytes: int | None = None  # Of its images, if that is known before they are made.

    def rendered(self) -> list[Rendered]:
        """One for each field. It waits for the engine."""
        return self.result.result() if self.result else []

    def is_stale(self) -> bool:
        """Whether what it is made from has been overwritten since it was started."""
        return False

    def begin_turn(self) -> None:
        """It has been asked for, and is about to be waited for."""

    def turn(self) -> contextlib.AbstractContextManager[None]:
        """Surrounds its collation, in which the user's code may draw."""
        return contextlib.nullcontext()

    def prepare(self) -> None:
        """Runs what must wait for the batch's turn."""

    def fail(self, offset: int, error: Exception, file: Any = None) -> None:
        """For an image that the engine could not make. The sample may still recover."""
        raise NotImplementedError

    def columns(self, offsets: Rows) -> Any | None:
        """What default_collate gives, with a placeholder for each field, if that can be."""
        raise NotImplementedError

    def column(self, field: int, images: torch.Tensor) -> torch.Tensor:
        """A field's images as default_collate would have given them."""
        return images

    def sample(self, offset: int, images: dict[int, list[torch.Tensor]]) -> Any:
        """`images` are by their placeholder's number."""
        raise NotImplementedError

    def spare(self, offset: int) -> Callable[[], Any]:
        """What makes the sample once more, to stand in for a later batch that is wholly bad."""
        raise NotImplementedError
