"""On slow storage, opens a batch's files together, before the dataset's own code asks for each.

That code gets an ordinary file object, around a descriptor that is open already. A hint that is
wrong, or a file that has been replaced since, only costs time.
"""

import builtins
import contextlib
import io
import os
import resource
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

from torch.utils.data import get_worker_info

from fastload import _core
from fastload._runtime import memory, patching
from fastload._runtime.patching import Function, Hook, HookSet
from fastload._runtime.storage import MOST_READS, Storage
from fastload._tracing import guard
from fastload._tracing.file_names import FileNames

_LEAST_WAIT = 400e-6  # In seconds. A sample that sleeps for so long may be waiting for a file.
_WAITING_SAMPLES = 2  # So many in a row have the storage measured.
_FIRST_PAUSE = 256  # In samples, after the storage has turned out not to be the cause.
_THIS_THREAD = getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)


@dataclass
class Reads:
    """What a batch has shown of its files. It may come from a worker."""

    files: dict[Any, tuple[str, ...]] = field(default_factory=dict)  # By index, unless foreseen.
    count: int = 0  # Of the reads that were timed.
    seconds: float = 0
    depth: int = 0


class Cache(Protocol):
    @property
    def is_far(self) -> bool: ...

    def unknown_among(self, files: list[str], pool: _core.Pool) -> list[str]: ...


def _processes() -> int:
    worker = get_worker_info()
    return worker.num_workers if worker else 1


class Opener:
    """Each process has its own threads, and its own verdict on the storage."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.names = FileNames()
        self._pool: tuple[int, _core.Pool, int] | None = None
        self._waiting_samples, self._pause, self._samples_to_skip = 0, _FIRST_PAUSE, 0
        self._last = 0.0, 0.0, 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Opener, (self.storage,)

    def pool(self) -> tuple[_core.Pool, int]:
        """With the most threads that it may have."""
        if self._pool is None or self._pool[0] != os.getpid():
            threads = memory.affordable_threads(max(MOST_READS // _processes(), 8))
            self._pool = os.getpid(), _core.Pool.for_reading(threads), threads
            weakref.finalize(self, self._pool[1].close)
        return self._pool[1:]

    def start(self, files: list[str]) -> tuple["_core.OpenJob", int]:
        """The job for as many of the files as may be open, and their number."""
        pool, threads = self.pool()
        most = min(max(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8, 1), MOST_READS)
        self.storage.depth = min(len(files), most, threads) * _processes()
        return _core.OpenJob(pool, files[:most]), most

    def has_been_waiting(self) -> bool:
        """Call after each sample. True once several in a row have slept."""
        now, (then, used, switches) = time.perf_counter(), self._last
        self._samples_to_skip -= 1
        if self._samples_to_skip > 0 or now - then < _LEAST_WAIT:
            self._last, self._waiting_samples = (now, 0.0, 0), 0
            return False
        self._last = now, time.thread_time(), resource.getrusage(_THIS_THREAD).ru_nvcsw
        # Some sandboxes count no switches at all.
        has_slept = self._last[2] != switches or not switches
        has_waited = used and has_slept and now - then - (self._last[1] - used) >= _LEAST_WAIT
        self._waiting_samples = self._waiting_samples + 1 if has_waited else 0
        return self._waiting_samples >= _WAITING_SAMPLES

    def pause(self) -> None:
        self._samples_to_skip, self._pause = self._pause, 2 * self._pause


class BatchFiles:
    """The files of one batch. Enter it around the samples, and call it after each."""

    def __init__(
        self,
        opener: Opener,
        dataset: Any,
        indices: Sequence[Any],
        hints: Sequence[Sequence[str]],
        cache: Cache | None = None,
    ) -> None:
        """`hints` are the files that each index has opened before, if any are known."""
        self.reads, self._cache = Reads(), cache
        self._opener, self._dataset, self._indices, self._hints = opener, dataset, indices, hints
        self._stack = contextlib.ExitStack()
        self._is_hooked = False
        self._done = self._foreseen = 0  # Samples.
        self._opened: list[str] = []  # By the sample that is running.
        self._job: _core.OpenJob | None = None
        self._places: dict[str, int] = {}  # In the job.

    def __enter__(self) -> "BatchFiles":
        if self._opener.storage.latency.is_slow or (self._cache and self._cache.is_far):
            self._hook()
        return self

    def __exit__(self, *_: Any) -> None:
        self._stack.close()
        self._job = None
        if self._is_hooked and not self._opener.storage.latency.is_slow:
            self._opener.pause()

    @guard.unwatched
    def after_sample(self, traced_files: list[str]) -> None:
        """`traced_files` are the images that the tracer has seen it open."""
        opener, index = self._opener, self._indices[self._done]
        files, self._opened = tuple(dict.fromkeys(self._opened or traced_files)), []
        self._done += 1
        is_new = files and type(index) is int
        if is_new and not (self._is_hooked and opener.names.explain(self._dataset, index, files)):
            self.reads.files[index] = files
        if self._is_hooked:
            if not self._places and self._done >= self._foreseen:
                self._open_ahead()
        elif (is_far := self._cache and self._cache.is_far) or opener.has_been_waiting():
            if files and not is_far and not self._is_slow_to_open(files[0]):
                return opener.pause()
            if is_new:
                opener.names.explain(self._dataset, index, files)
            self._hook()

    def open(self, original: Function, file: Any) -> Any:
        path = _absolute(file)
        if (descriptor := self._take(path)) is not None:
            stream = original(file, "rb", opener=lambda *_: descriptor)
        else:
            start = time.perf_counter()
            stream = original(file, "rb")
            self._note(time.perf_counter() - start)
        self._opened.append(path)
        return stream

    def _is_slow_to_open(self, file: str) -> bool:
        job = self._opener.start([file])[0]
        while not job.has_within(0, 0.05):
            pass
        descriptor, seconds = job.take(0)
        if descriptor >= 0:
            os.close(descriptor)
        if seconds >= _core.Latency.SLOW_SECONDS:
            self._opener.storage.latency.reset()
            self._note(seconds)
        return self._opener.storage.latency.is_slow

    def _hook(self) -> None:
        self._is_hooked = True
        self._stack.callback(_active.reset, _active.set(self))
        self._stack.enter_context(patching.installed(_HOOKS))
        self._open_ahead()

    def _open_ahead(self) -> None:
        files: dict[str, None] = {}
        for offset in range(self._done, len(self._indices)):
            known = self._hints[offset] if self._hints else ()
            files |= dict.fromkeys(
                known or self._opener.names.of(self._dataset, self._indices[offset])
            )
            if len(files) >= MOST_READS:
                break
        if files and self._cache and self._cache.is_far:
            self._foreseen = offset + 1
            files = dict.fromkeys(self._cache.unknown_among([*files], self._opener.pool()[0]))
        if len(files) > 1:
            self._job, most = self._opener.start([*files])
            self._places = {path: place for place, path in enumerate(files) if place < most}
            self.reads.depth = self._opener.storage.depth

    def _take(self, path: str) -> int | None:
        if (place := self._places.pop(path, None)) is None or not self._job:
            return None
        while not self._job.has_within(place, 0.05):  # In steps, so that Ctrl-C is heard.
            pass
        descriptor, seconds = self._job.take(place)
        if descriptor < 0:
            return None
        self._note(seconds)
        with contextlib.suppress(OSError):
            now, held = os.stat(path), os.fstat(descriptor)
            if os.path.samestat(now, held) and now.st_mode == held.st_mode:
                return descriptor
        os.close(descriptor)
        return None

    def _note(self, seconds: float) -> None:
        self._opener.storage.latency.note(seconds)
        self.reads.count += 1
        self.reads.seconds += seconds


_active: ContextVar[BatchFiles | None] = ContextVar("batch_files", default=None)


def _absolute(file: Any) -> str:
    path = os.fsdecode(file)
    return path if path.startswith("/") else os.path.join(os.getcwd(), path)


def _for_open(original: Function) -> Callable[..., Any]:
    def open_file(*arguments: Any, **options: Any) -> Any:
        files, given = _active.get(), (*arguments, *options.values())
        is_path = arguments and isinstance(arguments[0], str | bytes | os.PathLike)
        # pathlib passes the defaults on.
        if files and is_path and given[1:] in (("rb",), ("rb", -1, None, None, None)):
            return files.open(original, arguments[0])
        return guard.call_watched(original, *arguments, **options)

    return guard.unwatched(open_file)


def _find() -> Iterator[Hook]:
    yield Hook(builtins, "open", _for_open, is_global=True)
    yield Hook(io, "open", _for_open)


_HOOKS = HookSet(_find, _active.get)
