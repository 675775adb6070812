"""What a fetcher asks of an engine."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastload._ir.operations import Operation
from fastload._ir.sources import Rows, Sources


@dataclass(frozen=True)
class Request:
    """The images of one batch, in columns. Every random choice has been made: no engine draws.

    A sample may have several images, or none. With `fields`, a row is decoded only once.
    """

    sources: Sources
    rows: Rows
    params: list[bytes] | None = None  # What was drawn for each image's compiled transform.
    parts: NDArray[np.int32] | None = (
        None  # Each image's compiled transform, in place of its source's.
    )
    steps: list[tuple[Operation, ...]] | None = (
        None  # What is done to each before its compiled transform.
    )
    fields: NDArray[np.int32] | None = None  # Which of the batch's tensors each goes into.
    sizes: NDArray[Any] | None = None  # The height and width of each result, unless its field says.

    def select(self, images: NDArray[np.intp]) -> "Request":
        return Request(
            self.sources,
            self.rows[images],
            None if self.params is None else [self.params[i] for i in images],
            None if self.parts is None else self.parts[images],
            None if self.steps is None else [self.steps[i] for i in images],
            None if self.fields is None else self.fields[images],
            None if self.sizes is None else self.sizes[images],
        )

    def file(self, image: int) -> Any:
        return self.sources.files[self.rows[image]]

    def steps_of(self, image: int) -> tuple[Operation, ...]:
        return self.steps[image] if self.steps else ()

    def transform_numbers(self) -> NDArray[np.int32]:
        return self.sources.parts[self.rows] if self.parts is None else self.parts
