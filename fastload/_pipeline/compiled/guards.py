"""Notices files and arrays that are overwritten while a batch that was made from them waits.

Without workers, torch reads them only when the batch is asked for.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._compile.datasets.leaves import PixelArray, array_records
from fastload._compile.datasets.table import Table
from fastload._ir.request import Request
from fastload._ir.sources import RecordKind, Rows, Sources
from fastload._pipeline.compiled.cached_files import CachedFiles
from fastload._pipeline.compiled.reading import Reading
from fastload._runtime.threads import ThreadPools

Guard = Callable[[], bool]  # Whether what it guards is unchanged.

_KEY, _UNSETTLED = slice(2), 4  # Columns of _core.fingerprints().


class SourceGuards:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._arrays = [_Array(start, array) for start, array in table.arrays]
        records = table.sources.records
        self._has_files = records is None or bool((records["kind"] == RecordKind.FILE).any())

    def start(
        self, request: Request, pools: ThreadPools, cached: CachedFiles | None
    ) -> tuple[Reading, list[Guard]]:
        """The reading of the request's sources, and the guards for its delivery."""
        sources, rows, guards = request.sources, request.rows, list[Guard]()
        images = np.arange(len(rows) * self._has_files)
        if self._has_files and sources.records is not None:
            images = np.flatnonzero(sources.records["kind"][rows] == RecordKind.FILE)
        reading = Reading(
            self._from_copies(request, guards) if self._arrays else request, pools, cached, rows
        )
        if cached:
            guards.append(lambda: not reading.has_seen_a_change())
        if len(images) and not reading.is_done:
            files = [*map(sources.files.__getitem__, rows[images].tolist())]
            guards.append(functools.partial(_are_unchanged, files, reading, images, pools))
        return reading, guards

    def _from_copies(self, request: Request, guards: list[Guard]) -> Request:
        """The engine reads copies, or it might meet a write that is undone before the check."""
        sources, rows = request.sources, request.rows
        assert sources.records is not None
        records, memories = sources.records.take(rows), sources.memories
        for array in self._arrays:
            inside: Any = slice(None)
            if len(array.pixels) < len(sources.records):
                inside = (rows >= array.start) & (rows < array.start + len(array.pixels))
            if len(own := rows[inside] - array.start):
                copy = _Copy(array.pixels, own)
                records["address"][inside] = copy.addresses()
                records["strides"][inside] = array.strides
                memories += (copy,)
                guards.append(copy.is_current)
        files = [*map(sources.files.__getitem__, rows.tolist())]
        batch = Sources(files, sources.parts[rows], records, memories, folder=sources.folder)
        return Request(batch, np.arange(len(rows)))


def _are_unchanged(files: list[Any], reading: Reading, images: Rows, pools: ThreadPools) -> bool:
    if (before := reading.fingerprints()) is None:
        return True
    is_read: Any = before[images].any(axis=1)
    if not is_read.all():  # The cache has served the others.
        files, images = [*itertools.compress(files, is_read)], images[is_read]
    if not files:
        return True
    if before[images, _UNSETTLED].any():  # So new that another write might get the same times.
        return False
    try:
        return np.array_equal(before[images, _KEY], pools.fingerprints(files)[:, _KEY])
    except (TypeError, ValueError):  # One is no path, and its sample will say so.
        return True


class _Array:
    """An array of images, with its axes in the order of memory, in which it is quickest to copy."""

    def __init__(self, start: int, array: PixelArray) -> None:
        axes = np.argsort([-abs(x) for x in array.pixels.strides[1:]]).tolist()
        self.start = start  # Its first row.
        self.pixels = array.pixels.transpose(0, *(1 + axis for axis in axes))
        layout = "".join(array.layout[axis] for axis in axes)
        self.strides = array_records(self.pixels[:1].copy(), layout)[0]["strides"][0]  # Of a copy.


class _Copy:
    """Some images of an array, as they were."""

    def __init__(self, pixels: NDArray[np.uint8], rows: Rows) -> None:
        self._pixels, self._rows = pixels, rows
        self._contents = pixels[rows].tobytes()

    def addresses(self) -> Rows:
        first, size = _core.address_of(self._contents), len(self._contents)
        return np.arange(first, first + size, size // len(self._rows))

    def is_current(self) -> bool:
        return self._pixels[self._rows].tobytes() == self._contents

    def damage(self, address: int) -> None:
        return None
