"""What a loader has learned of the storage that its files are on."""

from typing import Any

from fastload import _core

MOST_READS = 512  # Under way at once, for one rank.
_HELD_WHEN_FAST = 256 << 20  # In bytes, of files that wait for a decoder.
_SHARE_OF_MEMORY, _MOST_HELD = 1 / 8, 4 << 30


class Storage:
    """It lasts from epoch to epoch. A forked worker goes on from a copy."""

    def __init__(self) -> None:
        self.latency = _core.Latency()
        self.buffers = _core.FileBuffers()
        self.depth = 0  # The reads that may be under way, as last used.

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, ()

    def limit_memory(self, memory_budget: int) -> int:
        """Sets how much the files that are read ahead may take. Returns how many fit."""
        most = min(int(memory_budget * _SHARE_OF_MEMORY), _MOST_HELD)
        budget = most if self.latency.is_slow else min(most, _HELD_WHEN_FAST)
        self.buffers.set_budget(budget)
        return budget // max(2 * self.buffers.mean_size(), 1)

    def describe(self) -> str | None:
        """For explain(). None for storage that keeps nobody waiting."""
        if not self.latency.is_slow:
            return None
        reads = f"up to {self.depth} reads are" if self.depth else "each worker has one read"
        milliseconds = 1000 * self.latency.seconds
        return f"a file takes {milliseconds:.1f} ms to open and read, so {reads} under way"
