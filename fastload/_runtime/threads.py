"""The threads of one epoch. None of them refers to the iterator, so dropping that ends them."""

import atexit
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._runtime import jpeg_index, memory
from fastload._runtime.storage import MOST_READS, Storage

T = TypeVar("T")
_Task = tuple[Future[Any], Callable[..., Any], tuple[Any, ...]]

GPU_DECODES = 2  # The batches that a GPU's decoder may have at a time.
_DOWNLOADS = 128
_PATIENCE_SECONDS = 2.0
# For a file. A local disk answers in less time than it takes to wake a thread.
_SLOW_STAT_SECONDS, _FAR_STAT_SECONDS = 10e-6, 60e-6

# Once this is set, a daemon thread that still reads a loader is ended by a SystemExit, in silence.
exiting = threading.Event()
atexit.register(exiting.set)


class Threads:
    """Daemon threads, started as they are needed.

    ThreadPoolExecutor would make the interpreter's exit wait for all its work, stuck or not.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._tasks: SimpleQueue[_Task | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._lock = threading.RLock()  # The garbage collector may call stop() inside submit().
        self._stopped = False

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            if self._stopped:
                future.cancel()
                return future
            self._tasks.put((future, function, arguments))
            if len(self._threads) < self._limit:
                thread = threading.Thread(target=self._serve, name="fastload", daemon=True)
                thread.start()
                self._threads.append(thread)
        return future

    def stop(self) -> None:
        """Cancels whatever has not started."""
        with self._lock:
            self._stopped = True
            self._tasks.put(None)

    def join(self, deadline: float) -> None:
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(max(deadline - time.monotonic(), 0))

    def _serve(self) -> None:
        while task := self._tasks.get():
            self._run(*task)
            del task  # Or an idle thread would keep its last batch alive.
        self._tasks.put(None)

    def _run(self, future: Future[T], function: Callable[..., T], arguments: Any) -> None:
        if self._stopped:
            future.cancel()
            return
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)
            del future  # The traceback holds this frame, and a cycle would hold the batch.


class ThreadPools:
    def __init__(
        self,
        threads: int,
        memory_budget: int | None = None,
        storage: Storage | None = None,
        least_reads: int = 0,
    ) -> None:
        """`memory_budget` is in bytes. By default, it is all the memory that is free.

        On slow storage, at least `least_reads` files are read at once.
        """
        if exiting.is_set() and threading.current_thread().daemon:
            raise SystemExit
        jpeg_index.start()
        self.memory_budget = memory_budget or memory.free_bytes()
        threads = memory.affordable_threads(threads)
        self.pool = _core.Pool(threads, self.memory_budget)
        self.storage = storage or Storage()
        most_reads = memory.affordable_threads(max(MOST_READS, least_reads))
        self.readers = _core.Readers(self.pool, self.storage.latency, least_reads, most_reads)
        self._stat_seconds = 0.0  # For each file.
        self.decoders = Threads(threads)  # Pillow, for the files that the pool hands back.
        # These wait for a batch's samples and send it on. With several, batches smaller than
        # the pool still keep the decoders busy.
        self.finishers = Threads(min(threads + 1, 8))
        self.gpu_decoder = Threads(GPU_DECODES)
        self.drawer = Threads(1)  # Draws for one batch after another, as their sizes arrive.
        self.downloads = Threads(memory.affordable_threads(_DOWNLOADS))  # Of remote caches.
        self._read_ahead: _core.Pool | None = None
        self._fingerprints: _core.Pool | None = None
        self._process = os.getpid()

    def read_ahead_pool(self) -> _core.Pool:
        """Apart from the others, because it must run well ahead of them."""
        self._read_ahead = self._read_ahead or _core.Pool(2)
        return self._read_ahead

    def fingerprints(self, files: list[Any]) -> NDArray[np.int64]:
        """Of the files as they are now. The slower the storage has been, the more threads ask."""
        is_far = self._stat_seconds > _FAR_STAT_SECONDS or self.storage.latency.is_slow
        pool = None
        if is_far or self._stat_seconds > _SLOW_STAT_SECONDS:
            most = memory.affordable_threads(MOST_READS)
            pool = self._fingerprints = self._fingerprints or _core.Pool.for_reading(most)
        start = time.perf_counter()
        found = _core.fingerprints(pool, files, 1) if is_far else _core.fingerprints(pool, files)
        self._stat_seconds = (time.perf_counter() - start) / max(len(files), 1)
        return found

    @property
    def inherited(self) -> bool:
        """Whether this is a forked child, where the threads do not exist."""
        return os.getpid() != self._process

    def close(self) -> None:
        if self.inherited:
            return
        groups = (self.downloads, self.drawer, self.gpu_decoder, self.finishers, self.decoders)
        for group in groups:
            group.stop()
        for pool in filter(None, (self.pool, self._read_ahead, self._fingerprints)):
            pool.close()
        self.readers.close()
        deadline = time.monotonic() + _PATIENCE_SECONDS
        for group in groups:
            group.join(deadline)
