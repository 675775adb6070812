"""What an engine gives back for one field of a request."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:  # The cache's builder uses this module, and does without torch.
    import torch


@dataclass
class Rendered:
    # The samples that did not fail, in order. A list if they could not be stacked, too.
    # For a GPU they are a PrefetchedTensor.
    images: torch.Tensor | list[torch.Tensor]
    failures: dict[int, Exception] = field(default_factory=dict)
    warning_log: dict[str, str] = field(default_factory=dict)  # By topic, which is mentioned once.
    seconds: dict[str, float] = field(default_factory=dict)  # By stage, over all threads.
    cache_hits: int = 0

    def include(self, part: Rendered, samples: NDArray[np.intp]) -> None:
        """Adds how it went with some of the samples, which were decoded apart."""
        self.failures.update((int(samples[i]), error) for i, error in part.failures.items())
        self.warning_log.update(part.warning_log)
        for stage, seconds in part.seconds.items():
            self.seconds[stage] = self.seconds.get(stage, 0) + seconds
