"""Tells which batch torch's iterator has just given, which under in_order=False may be any."""

from typing import Any


class Arrivals(dict[int, tuple[Any, ...]]):
    """Replaces the iterator's table of tasks, from which it pops a task as it gives the result."""

    _last: tuple[int, int] | None = None

    @classmethod
    def of(cls, iterator: Any) -> "Arrivals":
        """For torch's iterator with workers, until its next _reset()."""
        iterator._task_info = arrivals = cls(iterator._task_info)
        return arrivals

    def pop(self, task: int, /) -> tuple[Any, ...]:  # type: ignore[override]
        entry = super().pop(task)
        self._last = task, entry[0]
        return entry

    def take(self) -> tuple[int, int] | None:
        """The task, counted from 0, and its worker. None if none has come since the last call."""
        last, self._last = self._last, None
        return last
