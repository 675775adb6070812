"""Builds what a cache lacks of some files, alone or beside other processes."""

import contextlib
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastload._cache.build import sharing
from fastload._cache.build.inventory import Inventory
from fastload._cache.build.originals import Originals
from fastload._cache.build.progress import progress_bar
from fastload._cache.build.store import Store, commit
from fastload._cache.format import container, folder, identity, names, shards
from fastload._cache.format.catalog import Catalog
from fastload._cache.format.identity import Original
from fastload._cache.format.location import Location
from fastload._cache.format.manifest import Entry
from fastload._cache.format.settings import Settings
from fastload._ir.sources import Rows
from fastload._runtime.cores import usable_cores

_FILES_IN_A_READ, _BYTES_IN_A_READ = 16, 1 << 20


class Builder:
    """`skipped` has the error of each file that could not be read, by its path."""

    def __init__(
        self,
        path: Location,
        source: Originals,
        settings: Settings,
        inventory: Inventory | None = None,
    ) -> None:
        """Raises CacheError."""
        self.path = path
        self.source = source
        self.inventory = inventory or Inventory(path, source.paths, remote=source.remote)
        self.store = Store(path, settings, source.are_photos)
        self.skipped = dict(source.unreadable)
        self._strict = False
        self._bar: Any = None
        self._refresh()
        self.inventory.patch_loader(self.store.shards, source.roots, self.store.held)

    def _refresh(self) -> None:
        self.store.refresh(self.inventory.refresh())

    def stored(self, files: slice = slice(None)) -> NDArray[np.bool_]:
        """Which of the files have a record. Raises CacheError."""
        self._refresh()
        return self.store.held.find(self.inventory.digests[files]) >= 0

    def masks(self) -> tuple[int, list[str]]:
        """How many of the files may be masks, and those of them whose record is not the file."""
        self._refresh()
        catalog = Catalog(self.path, self.store.shards)
        numbers = catalog.table.find(self.inventory.digests)
        places = np.flatnonzero(catalog.may_be_masks(numbers))
        resized = places[catalog.column("codec")[numbers[places]] != shards.Codec.FILE]
        return len(places), [self.source.paths[place] for place in resized.tolist()]

    def build(
        self, *, progress: bool, strict: bool = False, encodes: bool = True, patience: float = 0
    ) -> None:
        """Unless it `encodes`, it only learns what each file holds. Raises Unwritable."""
        if strict and self.skipped:
            raise broken(*next(iter(self.skipped.items())))
        self._strict = strict

        def done(files: slice) -> NDArray[np.bool_]:
            stored = self.stored(files)
            return stored if encodes else identity.is_set(self.inventory.digests[files])

        chunks, lacking = self._chunks(), ~done(slice(None))
        todo = {i: count for i, chunk in enumerate(chunks) if (count := int(lacking[chunk].sum()))}
        title = f"Caching in {self.path}" if encodes else f"Comparing with {self.path}"
        with folder.writing(self.path):
            folder.prepare(self.path)
            with progress_bar(title, sum(todo.values()), " images", progress) as self._bar:
                for number, lock in sharing.claim(
                    self.path,
                    [*todo],
                    lambda i: sharing.lock_name(self.store.settings, self.source.paths[chunks[i]]),
                    lambda i: bool((done(chunks[i]) & lacking[chunks[i]]).any()),
                    patience,
                ):
                    before, chunk = self._bar.n, chunks[number]
                    self._write(chunk, np.flatnonzero(~done(chunk)), lock, encodes)
                    self._bar.update(max(before + todo[number] - self._bar.n, 0))  # By others.
            for root in self.source.roots:
                names.merge(self.path, root)

    def identify(self) -> None:
        """Learns what each file holds, and writes nothing."""
        with progress_bar("", 0, "", False) as self._bar:
            for chunk in self._chunks():
                unknown = np.flatnonzero(~identity.is_set(self.inventory.digests[chunk]))
                deque(self._read(chunk, unknown, []), maxlen=0)

    def name_all(self) -> None:
        """Makes each file's path lead to its record, also one that another path has found."""
        inventory = self.inventory
        with folder.writing(self.path):
            folder.prepare(self.path)
            with folder.lock(self.path, "names", wait=True):
                index = names.PathIndex(self.path, inventory.refresh().names)
                for chunk in self._chunks():
                    digests = inventory.digests[chunk]
                    is_new = identity.differ(index.find(list(self.source.paths[chunk])), digests)
                    places = np.flatnonzero(is_new & identity.is_set(digests)).tolist()
                    with contextlib.ExitStack() as stack:
                        commit(self.path, self._draft_names(stack, chunk, places, "names"))
            del index
            for root in self.source.roots:
                names.merge(self.path, root)

    def _chunks(self) -> list[slice]:
        """Enough to share and for a kill to lose little, and few enough to sync cheaply."""
        count = len(self.source.paths)
        size = min(8192, max(-(-count // 64), min(256, -(-count // 4)), 1))
        return [slice(start, start + size) for start in range(0, count, size)]

    def _write(self, chunk: slice, places: Rows, lock: str, encodes: bool) -> None:
        if not len(places):
            return
        changed: list[int] = []
        with contextlib.ExitStack() as stack:
            originals = stack.enter_context(contextlib.closing(self._read(chunk, places, changed)))
            drafts = []
            if encodes:
                drafts = stack.enter_context(self.store.draft(lock, originals, self._skip_original))
            deque(originals, maxlen=0)
            commit(self.path, drafts + self._draft_names(stack, chunk, changed, lock))

    def _read(self, chunk: slice, places: Rows, changed: list[int]) -> Any:
        """Yields those that can be read, and adds to `changed` the places of any news."""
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
            if (fingerprints[place].tobytes(), digests[place].tobytes()) != (
                result.fingerprint,
                result.digest,
            ):
                fingerprints[place], digests[place] = identity.keys_of(
                    [result.fingerprint, result.digest]
                )
                changed.append(place)
            yield result

    def _draft_names(
        self, stack: contextlib.ExitStack, chunk: slice, places: list[int], lock: str
    ) -> list[tuple[Entry, container.Writer]]:
        paths, by_root = self.source.paths[chunk], dict[str, list[int]]()
        for place in places:
            by_root.setdefault(self.source.root_of(paths[place]), []).append(place)
        drafts: list[tuple[Entry, container.Writer]] = []
        for root, some in by_root.items():
            writer = stack.enter_context(folder.draft(self.path, lock, "names"))
            keys = self.inventory.fingerprints[chunk][some], self.inventory.digests[chunk][some]
            drafts.append((names.write(writer, root, [paths[i] for i in some], *keys), writer))
        return drafts

    def _skip_original(self, original: Original, error: Exception) -> None:
        self._skip(original.path or "", error)

    def _skip(self, file: str, error: Exception) -> None:
        self.skipped[file] = f"{type(error).__name__}: {error}"
        if self._strict:
            raise broken(file, self.skipped[file]) from error


def _read_ahead(files: list[str], sizes: list[int]) -> Iterator[Original | OSError]:
    """In order, on several threads, with only a few in memory at a time."""
    threads, start, size = max(usable_cores(), 4), 0, 0
    running = deque[Future[list[Original | OSError]]]()
    with ThreadPoolExecutor(threads, "fastload") as pool:
        for end, more in enumerate(sizes, 1):
            size += more
            if end - start == _FILES_IN_A_READ or size > _BYTES_IN_A_READ or end == len(files):
                running.append(pool.submit(_read_some, files[start:end]))
                start, size = end, 0
                if len(running) > threads:
                    yield from running.popleft().result()
        while running:
            yield from running.popleft().result()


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
