"""Offers a known dataset's cache the files that no batch has asked for yet."""

import contextlib
import multiprocessing.util
import threading
from collections.abc import Iterator

import numpy as np

from fastload._compile.datasets.table import Table
from fastload._ir.request import Request
from fastload._ir.sources import Rows
from fastload._pipeline.compiled.cached_files import CachedFiles
from fastload._pipeline.compiled.reading import Reading
from fastload._runtime import stats
from fastload._runtime.cores import local_rank, local_ranks
from fastload._runtime.storage import Storage
from fastload._runtime.threads import ThreadPools

_AT_A_TIME = 64
_POLL_SECONDS = 0.05


class IdleFilling:
    """Reads them while no training loop waits for a loader. It stops when it is dropped."""

    def __init__(self, cached: CachedFiles, table: Table, storage: Storage) -> None:
        self._stopped = threading.Event()
        work = cached, table, storage, self._stopped
        self._thread = threading.Thread(target=_fill, args=work, name="fastload", daemon=True)
        self._thread.start()
        self.stop = multiprocessing.util.Finalize(
            self, _stop, (self._stopped, self._thread), exitpriority=20
        )


def _stop(stopped: threading.Event, thread: threading.Thread) -> None:
    stopped.set()
    if thread is not threading.current_thread():
        thread.join()


def _fill(cached: CachedFiles, table: Table, storage: Storage, stopped: threading.Event) -> None:
    """A machine's ranks share the files. Any error is left for the batch that meets it."""
    with contextlib.suppress(Exception), contextlib.closing(ThreadPools(1, None, storage)) as pools:
        for rows in _chunks(table, local_rank(), local_ranks()):
            while not (
                cached.is_done[rows].all() or stats.is_idle() or stopped.wait(_POLL_SECONDS)
            ):
                pass
            if stopped.is_set() or cached.lookup.filler.error:
                return
            if len(rows := rows[~cached.is_done[rows]]):
                Reading(Request(table.sources, rows), pools, cached, rows).result()
        if stats.is_idle():
            cached.flush()


def fill_now(cached: CachedFiles, table: Table, pools: ThreadPools) -> None:
    """For resident=True, which needs every record before its first batch."""
    cached.lookup.filler.never_drop()
    for rows in _chunks(table, 0, 1):
        Reading(Request(table.sources, rows), pools, cached, rows).result()
    cached.flush()


def _chunks(table: Table, share: int, shares: int) -> Iterator[Rows]:
    """From the end, since a loader that does not shuffle begins at the start."""
    rows = np.unique(table.indexing.all_rows())[::-1]
    rows = rows[rows >= 0]
    for start in range(share % shares * _AT_A_TIME, len(rows), shares * _AT_A_TIME):
        yield rows[start : start + _AT_A_TIME]
