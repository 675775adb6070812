"""The answer to DataLoader.stats(), and the counters behind it."""

import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_BUSY_SHARE, _LEAST_BUSY_SECONDS = 0.2, 0.1
NOTABLE_LATENCY = 2e-4  # In seconds for each file.
_busy_until = [0.0]


def is_idle() -> bool:
    """Whether no loop in this process has lately spent much of its time waiting for a loader."""
    return time.perf_counter() > _busy_until[0]


@dataclass(frozen=True)
class JpegIndexStats:
    """The entry points that are kept of JPEG files, so that they decode faster the next time.

    A job has one index on each machine, which its ranks, loaders and workers share.

    Attributes:
        files: Those that it holds.
        bytes: The memory that they take.
        budget: The most that they may take.
        refused: The reads that it had no room for. Those files stay as fast as a first read.
    """

    files: int = 0
    bytes: int = 0
    budget: int = 0
    refused: int = 0

    def __str__(self) -> str:
        text = (
            f"JPEG index: {self.files:,} files in {self.bytes / 1e6:,.1f} of "
            f"{self.budget / 1e6:,.0f} MB."
        )
        if self.refused:
            text += f" It had no room for {self.refused:,} reads: raise FASTLOAD_JPEG_INDEX_MB."
        return text


@dataclass(frozen=True)
class Stats:
    """The latest pass over a loader, so far.

    Attributes:
        batches: Those delivered.
        images: The samples in them. A ready-made batch counts as the images that it holds.
        seconds: From `iter()` to the last batch.
        wait_fraction: The share of that time which the loop spent waiting for a batch.
        images_per_second: As the loop took them, so a slow loop lowers it.
        stage_seconds: The time in each stage, summed over threads. Empty where workers do the work.
        queue_depth: The finished batches that a request found waiting, on average. None where
            workers hold the queue.
        cache_hits: The images that came from a cache.
        skipped: The error of each file that `on_error="skip"` has dropped, in any pass.
        jpeg_index: The state of the machine's index.
        read_latency: The seconds for which the storage has lately kept a file waiting.
        reads_under_way: The files that were being read at once, on average.
    """

    batches: int
    images: int
    seconds: float
    wait_fraction: float
    images_per_second: float
    stage_seconds: dict[str, float]
    queue_depth: float | None
    cache_hits: int
    skipped: dict[str, str]
    jpeg_index: JpegIndexStats = JpegIndexStats()
    read_latency: float = 0
    reads_under_way: float = 0

    def __str__(self) -> str:
        lines = [
            f"{self.images:,} images in {self.batches:,} batches and {self.seconds:.2f} s, "
            f"{self.images_per_second:,.0f} images/s. The loop waited {self.wait_fraction:.0%} of "
            "the time."
        ]
        if self.stage_seconds:
            stages = ", ".join(f"{name} {x:.2f} s" for name, x in self.stage_seconds.items())
            lines.append(f"Stages, over all threads: {stages}.")
        if self.queue_depth is not None:
            lines.append(f"Batches ready at each request: {self.queue_depth:.1f}.")
        if self.read_latency >= NOTABLE_LATENCY:
            lines.append(
                f"Storage: {1000 * self.read_latency:.1f} ms for each file, with "
                f"{self.reads_under_way:.1f} reads under way on average."
            )
        if self.jpeg_index.files or self.jpeg_index.refused:
            lines.append(str(self.jpeg_index))
        lines.append(f"From a cache: {self.cache_hits:,}. Skipped: {len(self.skipped):,}.")
        return "\n".join(lines)


def images_in(batch: Any, default: int = 1) -> int:
    """Counts by the first field that is a stack of images. A sample of one image has none."""
    return _stack_length(batch, depth=2) or default


def _stack_length(value: Any, depth: int) -> int:
    if isinstance(value, Mapping | list | tuple):
        fields = value.values() if isinstance(value, Mapping) else value
        return next(filter(None, (_stack_length(x, depth - 1) for x in fields if depth)), 0)
    is_array = hasattr(type(value), "shape") and not getattr(value, "is_nested", False)
    return int(value.shape[0]) if is_array and len(value.shape) >= 4 else 0


class Meter:
    """Only the thread that reads the loader writes to it."""

    def __init__(self) -> None:
        self._start = self._end = time.perf_counter()
        self._waited = 0.0
        self._batches = self._images = 0
        self.ready: int | None = None
        self.cache_hits = 0
        self.read_latency = self.read_seconds = 0.0
        self.stages: dict[str, float] = defaultdict(float)

    def restart(self) -> None:
        """Leaves the time so far out of the counts."""
        self._start = self._end = time.perf_counter()

    def waited(self, since: float, images: int | None = None) -> None:
        """`images` is given if the wait ended with a batch."""
        before, self._end, since = self._end, time.perf_counter(), max(since, self._start)
        if (seconds := self._end - since) > _BUSY_SHARE * (self._end - before):
            _busy_until[0] = self._end + max(2 * seconds, _LEAST_BUSY_SECONDS)
        self._waited += self._end - since
        if images is not None:
            self._batches += 1
            self._images += images

    def stats(self, skipped: dict[str, str], jpeg_index: JpegIndexStats | None = None) -> Stats:
        seconds = self._end - self._start
        return Stats(
            self._batches,
            self._images,
            seconds,
            min(self._waited / seconds, 1) if seconds else 0.0,
            self._images / seconds if seconds else 0.0,
            dict(self.stages),
            None if self.ready is None else self.ready / max(self._batches, 1),
            self.cache_hits,
            dict(skipped),
            jpeg_index or JpegIndexStats(),
            self.read_latency,
            self.read_seconds / seconds if seconds else 0.0,
        )
