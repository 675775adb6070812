"""A loader's batches without end, epoch after epoch."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from fastload._tools.diagnose.machine import ThreadMeter
from fastload._tools.diagnose.subject import Subject

_END = object()


class Feed:
    """One iterator serves all phases, so that none finds another's files in the page cache."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._iterator: Iterator[Any] = iter(())
        self._earlier_stages: Counter[str] = Counter()
        self._given = 0  # In this epoch.
        self.epoch_length: int | None = None  # Known once one has ended.
        self.openings = ThreadMeter()  # From asking for an epoch until its first batch.

    @property
    def has_just_opened(self) -> bool:
        return self._given == 1

    def next(self) -> Any:
        """Raises ValueError if there are no batches."""
        batch = next(self._iterator, _END)
        if batch is _END:
            if self._given:
                self._earlier_stages, self.epoch_length = self.stages(), self._given
            with self.openings.timing():
                self._iterator, self._given = iter(self._subject.loader), 0
                batch = next(self._iterator, _END)
        if batch is _END:
            raise ValueError(
                "loader gives no batches after its first epoch. Give one that can be read again."
                if self.epoch_length
                else "loader gives no batches. Check its dataset, batch_size and drop_last."
            )
        self._given += 1
        return batch

    def drain(self) -> None:
        """Takes the batches that were made ahead of time, which would seem to cost nothing."""
        for _ in range(self._subject.backlog):
            self.next()
            if self.has_just_opened:
                return

    def stages(self) -> Counter[str]:
        """The seconds in each of fastload's stages so far."""
        total, stats = self._earlier_stages.copy(), self._subject.stats()
        total.update(stats.stage_seconds if stats else {})
        return total

    def close(self) -> None:
        self._iterator = iter(())
        self._subject.stop_workers()
