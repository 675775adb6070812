"""Remembers which files each index has opened, so that later epochs can open them ahead."""

from collections.abc import Sequence
from typing import Any

from fastload._runtime.storage import Storage
from fastload._tracing.opening import Reads

_MOST_WHEN_FAST = 1 << 15  # In indices. Slow storage may seem fast while its files are cached.
_MOST = 1 << 23


class FileHints:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._files: dict[int, str] = {}  # Joined, since a tuple would double the memory.

    def add(self, reads: Reads) -> None:
        if len(self._files) < (_MOST if self._storage.latency.is_slow else _MOST_WHEN_FAST):
            self._files.update((x, "\0".join(y)) for x, y in reads.files.items())

    def of(self, indices: Sequence[Any]) -> list[list[str]]:
        """For each index. Empty if none is known."""
        if not self._files or not all(type(x) is int for x in indices):
            return []
        return [files.split("\0") if (files := self._files.get(x)) else [] for x in indices]
