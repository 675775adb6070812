"""What every decoder of the GpuEngine is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._engines.gpu.passes import Pixels
from fastload._ir.rendered import Rendered
from fastload._ir.request import Request
from fastload._runtime.threads import ThreadPools


@dataclass
class DecodedBatch:
    """Where the pixels of a batch are. The row of a sample that has none yet holds zeros."""

    pixels: Pixels
    memory: list[Any]  # Keeps the addresses valid.
    result: Rendered = field(default_factory=lambda: Rendered([]))

    @classmethod
    def empty(cls, request: Request) -> "DecodedBatch":
        return cls(np.zeros(len(request.rows), _core.PIXELS), [])

    def claimed(self) -> NDArray[np.bool_]:
        return self.pixels["size"][:, 0] > 0

    def unclaimed(self) -> NDArray[np.intp]:
        """The samples that are left for the next decoder."""
        is_left = ~self.claimed()
        is_left[[*self.result.failures]] = False
        return np.flatnonzero(is_left)

    def select(self, samples: NDArray[np.intp]) -> "DecodedBatch":
        known = self.result.failures
        failures = {i: known[x] for i, x in enumerate(samples.tolist()) if x in known}
        return DecodedBatch(self.pixels[samples], self.memory, Rendered([], failures))

    def include(self, part: "DecodedBatch", samples: NDArray[np.intp]) -> None:
        self.pixels[samples] = part.pixels
        self.memory += part.memory
        self.result.include(part.result, samples)


class Decoder(Protocol):
    decodes_on_gpu: bool  # Then it rounds in its own way, and has a stream of its own.

    def describe(self) -> str: ...

    def start(
        self, request: Request, programs: Sequence[_core.Program], pools: ThreadPools
    ) -> Callable[[], DecodedBatch]:
        """Begins the host's part. Call the result under the side stream, to get the pixels."""
