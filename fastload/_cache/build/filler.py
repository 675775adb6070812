"""Stores, on a thread of its own, the images that a loader's cache lacks."""

import contextlib
import errno
import functools
import itertools
import multiprocessing.util
import os
import shutil
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fastload._cache.build.writer import CacheWriter
from fastload._cache.format import folder, identity, names
from fastload._cache.format.identity import Original
from fastload._cache.format.location import Location
from fastload._cache.format.manifest import Names
from fastload._cache.format.settings import FILES, Settings
from fastload._runtime.cores import default_threads

_QUEUED_BYTES, _LEAST_BYTES = 128 << 20, 16 << 10  # The second is counted for any image.
_SHARD_BYTES = 256 << 20
# A kill loses what has come since the last commit. The intervals grow, so that shards are few.
_FIRST_COMMIT_SECONDS, _LONGEST_COMMIT_SECONDS = 2.0, 300.0
_SLOWEST_DISK = 100e6  # In bytes a second. The loop does not wait for a slower one.
_SPARED_SHARE, _MOST_SPARED = 0.02, 4e9  # Of the disk, which checkpoints need more.


class Offer(NamedTuple):
    """An image, and the records to make of it. Its name is stored in any case."""

    original: Original  # It is read from its path if it lacks its contents or its fingerprint.
    kinds: tuple[Settings, ...]
    is_lossy: bool = False
    role: int = 0  # Its place in its sample.
    root: str | None = None


class Filler:
    """It commits what is left when it is dropped, or its process ends."""

    def __init__(self, path: Location, by_hand: Settings | None = None) -> None:
        data = sys.modules.get("torch.utils.data")
        worker = data and data.get_worker_info()
        self._work = work = _Work(path, by_hand, worker.num_workers if worker else 1)
        self.warning_log, self.skipped, self.writer = work.warning_log, work.skipped, work.writer
        self.digests = work.digests
        # Unlike atexit, this also runs at the end of a worker, and never in a forked child.
        multiprocessing.util.Finalize(self, work.flush, exitpriority=10)

    @property
    def error(self) -> Exception | None:
        """What has stopped it."""
        return self._work.error

    def offer(self, offers: Sequence[Offer]) -> bool:
        """It waits while too much is queued. False if they are turned away."""
        size = sum(max(len(x.original.contents or b""), _LEAST_BYTES) for x in offers)
        # A record that is left out may only cost time, and never decide the pixels.
        may_drop = all(x.kinds == (FILES,) for x in offers) and not self._work.is_awaited
        patience = size / _SLOWEST_DISK if may_drop else None
        return self._work.put(functools.partial(self._work.store, offers), size, patience)

    def never_drop(self) -> None:
        self._work.is_awaited = True

    def refresh(self) -> None:
        """Takes in what others have committed."""
        self._work.put(self.writer.refresh)

    def forget_fingerprints(self, entries: Sequence[Names]) -> None:
        self._work.put(functools.partial(names.forget_fingerprints, self.writer.path, entries))

    def flush(self, then: Callable[[], Any] | None = None) -> None:
        """Waits until all that has been offered is committed, and `then` has run on its thread."""
        self._work.flush(then)


class _Work:
    def __init__(self, path: Location, by_hand: Settings | None, processes: int) -> None:
        self.writer = CacheWriter(path, max(default_threads() // processes, 1), by_hand)
        self.warning_log: dict[str, str] = {}
        self.skipped: dict[str, str] = {}
        self.error: Exception | None = None
        self.is_awaited = False
        self.digests: set[bytes] = set()  # Of all that it was offered, if it is awaited.
        self._most_bytes = _QUEUED_BYTES // processes
        self._changed = threading.Condition()
        self._tasks: deque[tuple[Callable[[], Any], int]] = deque()
        self._bytes = self._put = self._done = 0
        self._thread: threading.Thread | None = None
        self._is_prepared = False
        self._interval = _FIRST_COMMIT_SECONDS
        self._due: float | None = None  # Of the next commit.

    def put(self, task: Callable[[], Any], size: int = 0, patience: float | None = None) -> bool:
        with self._changed:
            has_room = not size or self._changed.wait_for(
                lambda: self._bytes < self._most_bytes, patience
            )
            if self.error or not has_room:
                return False
            if not self._thread:
                thread = threading.Thread(target=self._serve, name="fastload", daemon=True)
                thread.start()
                self._thread = thread
            self._tasks.append((task, size))
            self._bytes, self._put = self._bytes + size, self._put + 1
            self._changed.notify_all()
        return True

    def flush(self, then: Callable[[], Any] | None = None) -> None:
        with self._changed:
            thread = self._thread
            if not (thread or self.writer.roots or then):
                return
            self.put(functools.partial(self._finish, then))
            thread, last = self._thread, self._put
            if thread and thread is not threading.current_thread():
                self._changed.wait_for(lambda: self._done >= last)
            has_ended = thread is not self._thread
        if thread and has_ended:
            thread.join()

    def _serve(self) -> None:
        """It ends once nothing is queued, and nothing waits to be committed."""
        while True:
            with self._changed:
                wait = self._due and self._due - time.monotonic()
                is_task = self._changed.wait_for(lambda: bool(self._tasks), wait)
                task, size = self._tasks.popleft() if is_task else (self._commit, 0)
            self._run(task)
            with self._changed:
                self._bytes, self._done = self._bytes - size, self._done + is_task
                self._changed.notify_all()
                if not (self._tasks or self._due):
                    self._thread = None
                    return

    def _run(self, task: Callable[[], Any]) -> None:
        try:
            with folder.writing(self.writer.path):
                if not (self.error or self._is_prepared):
                    folder.prepare(self.writer.path)
                    self._is_prepared = True
                if not self.error:
                    task()
        except Exception as error:
            self.error, self._due = error.with_traceback(None), None
            with contextlib.suppress(OSError):
                self.writer.close()
            self.warning_log["filling"] = (
                f"{str(error).rstrip('.')}. Training goes on, and reads the originals of what "
                "the cache lacks."
            )

    def store(self, offers: Sequence[Offer]) -> None:
        self._require_room()
        offers = [x._replace(original=y) for x in offers if (y := self._whole(x.original))]
        if self.is_awaited:
            self.digests.update(x.original.digest for x in offers)
        for offer in offers:
            if offer.original.path:
                self.writer.name(offer.original, offer.root)
        wanted = [
            (kind, x.role if x.is_lossy else None, x.original) for x in offers for kind in x.kinds
        ]
        for (kind, role), group in itertools.groupby(
            sorted(wanted, key=lambda x: repr(x[:2])), lambda x: x[:2]
        ):
            originals = [original for *_, original in group]
            doubtful = self.writer.add(kind, originals, self._skip, role is not None, role)
            if role is not None:  # No loader takes a mask from a lossy record.
                exact = [x for x in originals if x.digest in doubtful]
                self.writer.add(FILES, exact, self._skip)
        self.warning_log.update(self.writer.warning_log)
        self._due = self._due or time.monotonic() + self._interval
        if self.writer.pending_bytes >= _SHARD_BYTES or time.monotonic() >= self._due:
            self._commit()

    def _whole(self, original: Original) -> Original | None:
        """None for a file that has not lasted, such as a dataset's temporary one."""
        if not original.path or (original.contents and original.fingerprint != identity.NO_KEY):
            return original
        try:
            return Original.read(original.path)
        except OSError as error:
            self._skip(original, error)
            return None

    def _skip(self, original: Original, error: Exception) -> None:
        """In silence, since a broken file raises, or is skipped, at its batch."""
        self.skipped[original.path or "an image in memory"] = f"{type(error).__name__}: {error}"

    def _require_room(self) -> None:
        if isinstance(path := self.writer.path, Path):
            disk = shutil.disk_usage(path)
            if disk.free < min(_SPARED_SHARE * disk.total, _MOST_SPARED):
                self.writer.commit(has_rivals=True)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _commit(self) -> None:
        self._due, self._interval = None, min(2 * self._interval, _LONGEST_COMMIT_SECONDS)
        self.writer.commit(has_rivals=True)

    def _finish(self, then: Callable[[], Any] | None) -> None:
        self._due = None
        self.writer.commit(has_rivals=True)
        while self.writer.roots:
            names.merge(self.writer.path, self.writer.roots.pop(), if_worth_it=True)
        if then:
            then()
