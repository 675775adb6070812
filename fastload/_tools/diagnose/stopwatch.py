"""Shares out the time of each step among named sections, on the host's clock or a GPU's."""

import contextlib
import itertools
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

import torch

_RECENT = 40


class HostClock:
    def now(self) -> Any:
        return time.perf_counter()

    def has_passed(self, moment: Any, waits: bool) -> bool:
        return True

    def between(self, earlier: Any, later: Any) -> float:
        return float(later - earlier)


class GpuClock(HostClock):
    """Marks time in the GPU's queue, so nothing need synchronise.

    A section has the time of its kernels, and any in which the GPU ran dry waiting for it. On the
    host's clock, whichever section first fetched a value would get the time of all before it.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def now(self) -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self._device))
        return event

    def has_passed(self, moment: Any, waits: bool) -> bool:
        if waits:
            moment.synchronize()
        return bool(moment.query())

    def between(self, earlier: Any, later: Any) -> float:
        return float(earlier.elapsed_time(later)) / 1e3


class Stopwatch:
    """Every moment of a step belongs to exactly one section."""

    def __init__(self, clock: HostClock) -> None:
        self._clock = clock
        self._thread = threading.get_ident()
        self._changes: list[tuple[str, Any]] = []  # In this step: each section, and its start.
        self._unread: deque[list[tuple[str, Any]]] = deque()
        self._first: dict[str, float] | None = None
        self._totals: dict[str, float] = defaultdict(float)
        self._recent: deque[dict[str, float]] = deque(maxlen=_RECENT)
        self._steps = 0

    def start(self, name: str) -> None:
        """Drops whatever has been timed since the last step ended."""
        self._thread, self._changes = threading.get_ident(), [(name, self._clock.now())]

    def switch(self, name: str) -> None:
        if name != self._changes[-1][0]:
            self._changes.append((name, self._clock.now()))

    @contextlib.contextmanager
    def section(self, name: str) -> Iterator[None]:
        """It does nothing on other threads, such as those of nn.DataParallel."""
        if threading.get_ident() != self._thread:
            yield
            return
        outer = self._changes[-1][0]
        self.switch(name)
        try:
            yield
        finally:
            self.switch(outer)

    def lap(self, name: str) -> None:
        """Ends a step. The next begins with the section `name`."""
        boundary = name, self._clock.now()
        self._unread.append([*self._changes, boundary])
        self._changes = [boundary]
        self._read(waits=False)

    def results(self) -> tuple[int, dict[str, float], list[dict[str, float]]]:
        """The number of steps, the mean seconds of each section, and the latest steps.

        The first step, which compiles, tunes and starts workers, counts only while it is alone.
        """
        self._read(waits=True)
        if not self._steps:
            return (0, {}, []) if self._first is None else (1, dict(self._first), [self._first])
        means = {name: total / self._steps for name, total in self._totals.items()}
        return self._steps, means, [*self._recent]

    def _read(self, waits: bool) -> None:
        while self._unread and self._clock.has_passed(self._unread[0][-1][1], waits):
            step: dict[str, float] = defaultdict(float)
            for (name, start), (_, end) in itertools.pairwise(self._unread.popleft()):
                step[name] += self._clock.between(start, end)
            if self._first is None:
                self._first = step
                continue
            self._steps += 1
            self._recent.append(step)
            for name, seconds in step.items():
                self._totals[name] += seconds
