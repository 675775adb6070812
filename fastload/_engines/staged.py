"""The engines whose augmentation is Triton's. They differ in how the pixels reach the GPU."""

from collections.abc import Callable
from concurrent.futures import Future

import numpy as np
from numpy.typing import NDArray

from fastload._delivery.crew import Crew
from fastload._engines.engine import Rendered, Work
from fastload._engines.selfcheck import Reference, with_finding
from fastload._engines.stage import Stage
from fastload._engines.windows import Supply


class StagedEngine:
    name: str
    _decoding: str  # The start of its description.

    def __init__(self, stage: Stage, reference: Reference, stacks: bool) -> None:
        self._stage = stage
        self._reference = reference
        self._stacks = stacks
        self.difference: float | None = None  # From the cpu engine, once it has been checked.

    def start(self, work: Work, crew: Crew) -> Future[Rendered]:
        raise NotImplementedError

    def describe(self) -> str:
        on_gpu = self._stage.cuda.device.type == "cuda"
        text = (
            f"{self._decoding} Triton's {'kernels do' if on_gpu else 'interpreter does'} the rest."
        )
        return with_finding(text, self.difference)

    def _render(
        self, work: Work, supply: Supply, crew: Crew, own: NDArray[np.bool_] | None = None
    ) -> Rendered:
        """Call under the side stream. `own` are the samples that a GPU decoder has supplied."""
        result = self._stage.render(work, supply, crew)
        if self.difference is None and len(result.images) and (own is None or own.any()):
            self._stage.cuda.wait_on_host(result.ready)
            self.difference = self._reference.check(result, work, crew, own)
        if not self._stacks:
            result.images = list(result.images)
        return result


class HybridEngine(StagedEngine):
    name = "hybrid"
    _decoding = "The CPU decodes each crop's window, which is uploaded as uint8."

    def start(self, work: Work, crew: Crew) -> Future[Rendered]:
        decoded = self._stage.windows.start(work, crew)
        return crew.finishers.submit(self._finish, decoded, work, crew)

    def _finish(self, decoded: Callable[[], Supply], work: Work, crew: Crew) -> Rendered:
        supply = decoded()
        with self._stage.cuda.side_stream():
            return self._render(work, self._stage.windows.upload(supply), crew)
