"""Finds the sizes of a request's images, which its random choices depend on."""

import contextlib
import dataclasses
from concurrent.futures import CancelledError

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._ir.request import Request
from fastload._ir.sources import Sources, have_pixels
from fastload._runtime import pillow
from fastload._runtime.threads import ThreadPools

Sizes = NDArray[np.int32]  # The height and the width of each image. 0 for one that does not open.


class Reading:
    """Starts at once. The files stay in memory, so that the engine does not open them again."""

    def __init__(
        self, request: Request, pools: ThreadPools | None, buffers: "_core.FileBuffers | None"
    ) -> None:
        """Without `pools` it reads on this thread, and without `buffers` only the headers."""
        self.seconds = 0.0
        self._job: _core.FileJob | None = None
        self._result: tuple[Request, Sizes] | None = None
        records = request.sources.records
        own = None if records is None else records.take(request.rows)
        if own is None or not have_pixels(own).all():
            self._request = request
            self._job = _core.FileJob(pools.reading_pool() if pools else None, request, buffers)
        else:
            self._result = request, own["original_size"]

    @property
    def is_done(self) -> bool:
        return self._result is not None

    def result(self) -> tuple[Request, Sizes]:
        """The request to submit in the first one's place, and the sizes. It waits."""
        if self._result is None:
            assert self._job
            if not self._job.wait():
                raise CancelledError
            self.seconds, self._result = self._job.seconds(), _collected(self._job, self._request)
        return self._result


@dataclasses.dataclass(frozen=True)
class _Contents:
    job: "_core.FileJob"

    def damage(self, address: int) -> None:
        return None


def _collected(job: "_core.FileJob", request: Request) -> tuple[Request, Sizes]:
    old, rows, records = request.sources, request.rows, job.records()
    sizes = records["original_size"].copy()
    for image in np.flatnonzero(sizes[:, 0] == 0).tolist():
        sizes[image] = _size_by_pillow(old, int(rows[image]))
    files, homes = (
        [*map(old.files.__getitem__, rows.tolist())],
        rows if old.homes is None else old.homes[rows],
    )
    sources = Sources(
        files, old.parts[rows], records, (*old.memories, _Contents(job)), homes, old.folder
    )
    return Request(sources, np.arange(len(rows))), sizes


def _size_by_pillow(sources: Sources, row: int) -> tuple[int, int]:
    """The engine meets the same file later, and reports what is wrong with it."""
    with contextlib.suppress(Exception), pillow.opened_file(sources, row) as stream:
        width, height = pillow.open_unpatched(stream).size
        return height, width
    return 0, 0
