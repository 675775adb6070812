"""Reads a request's files, and finds the sizes that its random choices depend on."""

import contextlib
import dataclasses
from concurrent.futures import CancelledError

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._cache.read.fetching import start_fetching
from fastload._ir.request import Request
from fastload._ir.sources import RecordKind, Sources
from fastload._runtime import pillow
from fastload._runtime.threads import ThreadPools

Sizes = NDArray[np.int32]  # The height and the width of each image. 0 for one that does not open.


class Reading:
    """Starts at once. The files stay in memory, so that the engine does not open them again."""

    def __init__(self, request: Request, pools: ThreadPools | None) -> None:
        """Without `pools` it reads only the headers, on this thread."""
        self.seconds = 0.0
        self._job: _core.FileJob | None = None
        self._result: tuple[Request, Sizes] | None = None
        self._pools = pools
        records = request.sources.records
        own = None if records is None else records.take(request.rows)
        if own is None or not own["original_size"].all():
            self._request = request
            readers, buffers = (pools.readers, pools.storage.buffers) if pools else (None, None)
            self._job = _core.FileJob(readers, request, buffers)
        else:
            self._sizes, self._fetching = own["original_size"], start_fetching(request, pools)
            self._result = None if self._fetching else (request, self._sizes)

    @property
    def is_done(self) -> bool:
        return self._result is not None

    def fingerprints(self) -> NDArray[np.int64] | None:
        """Of the files as they were opened. It waits. None if none was read."""
        while self._job and not self._job.settles_within(0.05):  # In steps, for Ctrl-C.
            pass
        return self._job.fingerprints() if self._job and self._job.wait() else None

    def result(self) -> tuple[Request, Sizes]:
        """The request to submit in the first one's place, and the sizes. It waits."""
        if self._result is None and self._job:
            if not self._job.wait():
                raise CancelledError
            self.seconds = self._job.seconds()
            self._result = _collected(self._job, self._request, self._pools)
        elif self._result is None:
            assert self._fetching
            self._result = self._fetching(), self._sizes
        return self._result


@dataclasses.dataclass(frozen=True)
class _Contents:
    job: "_core.FileJob"

    def damage(self, address: int) -> None:
        return None


def _collected(
    job: "_core.FileJob", request: Request, pools: ThreadPools | None
) -> tuple[Request, Sizes]:
    old, rows, records = request.sources, request.rows, job.records()
    sizes = records["original_size"].copy()
    files, homes = (
        [*map(old.files.__getitem__, rows.tolist())],
        rows if old.homes is None else old.homes[rows],
    )
    sources = Sources(
        files, old.parts[rows], records, (*old.memories, _Contents(job)), homes, old.folder
    )
    if fetching := start_fetching(Request(sources, np.arange(len(rows))), pools):
        sources = fetching().sources
        assert sources.records is not None
        records = sources.records
    for image in np.flatnonzero(sizes[:, 0] == 0).tolist():
        sizes[image] = _size_by_pillow(sources, image)
        is_file = old.records is None or old.records["kind"][rows[image]] == RecordKind.FILE
        if is_file and not sizes[image, 0]:  # Pillow's error must name the file.
            records[image] = 0
    return Request(sources, np.arange(len(rows))), sizes


def _size_by_pillow(sources: Sources, row: int) -> tuple[int, int]:
    """The engine meets the same file later, and reports what is wrong with it."""
    with contextlib.suppress(Exception), pillow.opened_file(sources, row) as stream:
        width, height = pillow.open_unpatched(stream).size
        return height, width
    return 0, 0
