"""Reads a request's files, and finds the sizes that its random choices depend on."""

import contextlib
import dataclasses
from collections.abc import Callable
from concurrent.futures import CancelledError

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._cache.format import identity
from fastload._cache.read.fetching import start_fetching
from fastload._ir.request import Request
from fastload._ir.sources import RecordKind, Rows, Sources
from fastload._pipeline.compiled.cached_files import CachedFiles
from fastload._runtime import pillow
from fastload._runtime.threads import ThreadPools

Sizes = NDArray[np.int32]  # The height and the width of each image. 0 for one that does not open.


class Reading:
    """Starts at once. The files stay in memory, so that the engine does not open them again."""

    def __init__(
        self,
        request: Request,
        pools: ThreadPools | None,
        cached: CachedFiles | None = None,
        rows: Rows | None = None,
    ) -> None:
        """Without `pools` it reads only the headers, on this thread.

        With `cached`, `rows` are those of the dataset, if the request has a table of its own.
        """
        self.seconds = 0.0
        self._job: _core.FileJob | None = None
        self._result: tuple[Request, Sizes] | None = None
        self._fetching: Callable[[], Request] | None = None
        self._pools, self._cached, self._rows = (
            pools,
            cached,
            request.rows if rows is None else rows,
        )
        self._moment = cached.moment() if cached else 0
        if cached and cached.are_unchanged(self._rows, self._moment):
            request = Request(cached.sources, self._rows)
        self._request, records = request, request.sources.records
        self._sizes = None if records is None else records["original_size"][request.rows]
        if self._sizes is None or not self._sizes.all():
            self._start()
        elif not (fetching := start_fetching(request, pools)):
            self._result = request, self._sizes
        else:
            self._fetching = fetching

    def _start(self) -> None:
        pools, held = self._pools, self._cached and self._cached.held
        readers, buffers = (pools.readers, pools.storage.buffers) if pools else (None, None)
        self._job = _core.FileJob(readers, self._request, buffers, held)

    @property
    def is_done(self) -> bool:
        return self._result is not None

    def has_seen_a_change(self) -> bool:
        """Whether the kernel has reported one since it began."""
        return bool(self._cached and self._cached.moment() != self._moment)

    def fingerprints(self) -> NDArray[np.int64] | None:
        """Of the files as they were opened, and zeros for the others. It waits."""
        while self._job and not self._job.settles_within(0.05):  # In steps, for Ctrl-C.
            pass
        if not (self._job and self._job.wait()):
            return None
        found = self._job.fingerprints()
        if self._cached:
            found[(self._job.keys() >= 0) | (found[:, identity.SIZE] < 0)] = 0
        return found

    def result(self) -> tuple[Request, Sizes]:
        """The request to submit in the first one's place, and the sizes. It waits."""
        if self._result is None and self._job:
            self._result = self._collected()
        elif self._result is None:
            assert self._fetching and self._sizes is not None
            self._result = self._fetching(), self._sizes
        return self._result

    def _collected(self) -> tuple[Request, Sizes]:
        job, cached, old, rows = self._job, self._cached, self._request.sources, self._request.rows
        if not (job and job.wait()):
            raise CancelledError
        if cached and not cached.is_believed(job, self._request):
            self._start()
            return self._collected()
        self.seconds = job.seconds()
        homes, memories = (
            rows if old.homes is None else old.homes[rows],
            (*old.memories, _Contents(job)),
        )
        if cached:
            records, is_at_home = cached.collect(job, self._rows, self._moment, self._pools)
            homes, memories = (
                np.where(is_at_home, self._rows, -1),
                (*memories, cached.lookup.index.maps),
            )
        else:
            records = job.records()
        files = [*map(old.files.__getitem__, rows.tolist())]
        request = Request(
            Sources(files, old.parts[rows], records, memories, homes, old.folder),
            np.arange(len(rows)),
        )
        if fetching := start_fetching(request, self._pools):
            request = fetching()
        return request, _sizes_of(request.sources)


@dataclasses.dataclass(frozen=True)
class _Contents:
    job: "_core.FileJob"

    def damage(self, address: int) -> None:
        return None


def _sizes_of(sources: Sources) -> Sizes:
    assert sources.records is not None
    records = sources.records
    sizes: Sizes = records["original_size"].copy()
    for image in np.flatnonzero(sizes[:, 0] == 0).tolist():
        sizes[image] = _size_by_pillow(sources, image)
        is_file = records["kind"][image] == RecordKind.ENCODED and not records["checksum"][image]
        if (
            is_file and sources.files[image] and not sizes[image, 0]
        ):  # Pillow's error must name the file.
            records[image] = 0
    return sizes


def _size_by_pillow(sources: Sources, row: int) -> tuple[int, int]:
    """The engine meets the same file later, and reports what is wrong with it."""
    with contextlib.suppress(Exception):
        return pillow.size_of(pillow.opened_file(sources, row))
    return 0, 0
