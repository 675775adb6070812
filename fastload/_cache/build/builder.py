"""Builds what a cache lacks of some files, alone or beside other processes."""

import contextlib
import time
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastload._cache.build import sharing
from fastload._cache.build.inventory import Inventory
from fastload._cache.build.originals import Originals
from fastload._cache.build.progress import progress_bar
from fastload._cache.build.writer import CacheWriter
from fastload._cache.format import folder, identity, names, shards
from fastload._cache.format.catalog import Catalog
from fastload._cache.format.identity import Original
from fastload._cache.format.location import Location
from fastload._cache.format.settings import Settings
from fastload._ir.sources import Rows
from fastload._runtime.cores import usable_cores

_FILES_IN_A_READ, _BYTES_IN_A_READ = 16, 1 << 20
_SLOW_SECONDS, _SLOWEST_DISK = 1e-3, 1e9  # For a file, and in bytes a second.
_READS_WHEN_SLOW, _BYTES_UNDER_WAY = 64, 128 << 20


class Builder:
    """`skipped` has the error of each file that could not be read, by its path."""

    def __init__(self, path: Location, source: Originals, settings: Settings) -> None:
        """Raises CacheError."""
        self.path, self.source, self.settings = path, source, settings
        self.inventory = Inventory(path, source)
        self.writer = CacheWriter(path, usable_cores())
        self.held = self.writer.held(settings)
        self.skipped = dict(source.unreadable)
        self._chunks = sharing.chunks_of(len(source.paths))
        self._strict = False
        self._bar: Any = None
        self.inventory.follow_shards(self.inventory.refresh(), self.held.table)

    def stored(self, files: slice = slice(None)) -> NDArray[np.bool_]:
        """Which of the files have a record. Raises CacheError."""
        self.held.refresh(self.inventory.refresh())
        return self.held.table.find(self.inventory.digests[files]) >= 0

    def masks(self) -> tuple[int, list[str]]:
        """How many of the files may be masks, and those of them whose record is not the file."""
        self.stored(slice(0))
        catalog = Catalog(self.path, self.held.shards)
        numbers = catalog.table.find(self.inventory.digests)
        places = np.flatnonzero(catalog.may_be_masks(numbers))
        resized = places[catalog.column("codec")[numbers[places]] != shards.Codec.FILE]
        return len(places), [self.source.paths[place] for place in resized.tolist()]

    def build(self, *, progress: bool, strict: bool = False, patience: float = 0) -> None:
        """Raises Unwritable."""
        if strict and self.skipped:
            raise broken(*next(iter(self.skipped.items())))
        self._strict = strict
        chunks, lacking = self._chunks, ~self.stored()
        todo = {i: count for i, chunk in enumerate(chunks) if (count := int(lacking[chunk].sum()))}
        with folder.writing(self.path), contextlib.closing(self.writer):
            folder.prepare(self.path)
            title = f"Caching in {self.path}"
            with progress_bar(title, sum(todo.values()), " images", progress) as self._bar:
                for number, _ in sharing.claim(
                    self.path,
                    [*todo],
                    lambda i: sharing.lock_name(self.settings, self.source.paths[chunks[i]]),
                    lambda i: bool((self.stored(chunks[i]) & lacking[chunks[i]]).any()),
                    patience,
                ):
                    before, chunk = self._bar.n, chunks[number]
                    self._write(chunk, np.flatnonzero(~self.stored(chunk)))
                    self._bar.update(max(before + todo[number] - self._bar.n, 0))  # By others.
            for root in self.source.roots:
                names.merge(self.path, root)

    def name_all(self) -> None:
        """Makes each file's path lead to its record, also one that another path has found."""
        inventory = self.inventory
        with folder.writing(self.path), contextlib.closing(self.writer):
            with folder.lock(self.path, "names", wait=True):
                index = names.PathIndex(self.path, inventory.refresh().names)
                for chunk in self._chunks:
                    paths, digests = list(self.source.paths[chunk]), inventory.digests[chunk]
                    is_new = identity.differ(index.find(paths), digests) & identity.is_set(digests)
                    for place in np.flatnonzero(is_new).tolist():
                        keys = (
                            digests[place].tobytes(),
                            inventory.fingerprints[chunk][place].tobytes(),
                        )
                        self._name(Original(paths[place], None, *keys))
                    self.writer.commit()
            del index
            for root in self.source.roots:
                names.merge(self.path, root)

    def _name(self, original: Original) -> None:
        self.writer.name(original, self.source.root_of(original.path or ""))

    def _write(self, chunk: slice, places: Rows) -> None:
        if len(places):
            with contextlib.closing(self._read(chunk, places)) as originals:
                self.writer.add(
                    self.settings, originals, self._skip_original, self.source.are_photos
                )
            self.writer.commit()

    def _read(self, chunk: slice, places: Rows) -> Generator[Original, None, None]:
        """Yields those that can be read, and names any that is new."""
        paths, inventory = self.source.paths[chunk], self.inventory
        fingerprints, digests = inventory.fingerprints[chunk], inventory.digests[chunk]
        files = [paths[place] for place in places.tolist()]
        results: Iterator[Original | OSError]
        if remote := self.source.remote:
            results = remote.read(files, (places + chunk.start).tolist())
        else:
            results = _read_ahead(files, inventory.sizes[chunk][places].tolist())
        for place, result in zip(places.tolist(), results, strict=True):
            self._bar.update()
            if isinstance(result, OSError):
                self._skip(paths[place], result)
                continue
            keys = result.fingerprint, result.digest
            if (fingerprints[place].tobytes(), digests[place].tobytes()) != keys:
                fingerprints[place], digests[place] = identity.keys_of(keys)
                self._name(result)
            yield result

    def _skip_original(self, original: Original, error: Exception) -> None:
        self._skip(original.path or "", error)

    def _skip(self, file: str, error: Exception) -> None:
        self.skipped[file] = f"{type(error).__name__}: {error}"
        if self._strict:
            raise broken(file, self.skipped[file]) from error


def _read_ahead(files: list[str], sizes: list[int]) -> Iterator[Original | OSError]:
    """In order, on several threads, with only a few in memory at a time."""
    began, first = time.perf_counter(), _read_some(files[:1])
    is_slow = time.perf_counter() - began > _SLOW_SECONDS + sizes[0] / _SLOWEST_DISK
    yield from first
    threads, most = (_READS_WHEN_SLOW, 1) if is_slow else (max(usable_cores(), 4), _FILES_IN_A_READ)
    running, start, size = deque[tuple[Future[list[Original | OSError]], int]](), 1, 0
    with ThreadPoolExecutor(threads, "fastload") as pool:
        for end, more in enumerate(sizes[1:], 2):
            size += more
            if end - start == most or size > _BYTES_IN_A_READ or end == len(files):
                running.append((pool.submit(_read_some, files[start:end]), size))
                start, size = end, 0
                while len(running) > threads or sum(x for _, x in running) > _BYTES_UNDER_WAY:
                    yield from running.popleft()[0].result()
        while running:
            yield from running.popleft()[0].result()


def _read_some(files: list[str]) -> list[Original | OSError]:
    results: list[Original | OSError] = []
    for file in files:
        try:
            results.append(Original.read(file))
        except OSError as error:
            results.append(error.with_traceback(None))
    return results


def broken(file: str, error: str) -> ValueError:
    return ValueError(f"{file} cannot be read ({error}). Remove it, or build without strict.")
