"""on_error="skip": reports what was dropped, and keeps the number of batches."""

from collections import deque
from collections.abc import Callable
from typing import Any

from fastload._pipeline.collate import Collated
from fastload._runtime.warning_log import WarningLog

# An endless sampler over a broken dataset must not be searched for ever.
_MOST_EMPTY_BATCHES = 10_000


class Skipper:
    """Fills a wholly bad batch with a sample that the sampler chose too.

    Any other sample of the dataset might belong to the validation split.
    """

    def __init__(self, warning_log: WarningLog) -> None:
        self._warning_log = warning_log
        self._spare: Callable[[], Any] | None = None
        self._early: deque[Collated] = deque()

    def next(self, collate_next: Callable[[], Collated], batch_of: Callable[[Any], Any]) -> Any:
        """`batch_of` makes a batch of one sample."""
        collated = self._early.popleft() if self._early else collate_next()
        self._warning_log.report_skipped(collated.skipped)
        if collated.spare:
            self._spare = collated.spare
            return collated.batch
        while self._spare is None:
            try:
                if len(self._early) >= _MOST_EMPTY_BATCHES:
                    raise StopIteration
                self._early.append(collate_next())
            except StopIteration:
                self._early.clear()
                first = "".join(f"{name} ({why})" for name, why in [*collated.skipped.items()][:1])
                raise RuntimeError(
                    f"on_error='skip' found no sample that loads. The first to fail: {first}"
                ) from None
            self._spare = self._early[-1].spare
        return batch_of(self._spare())
