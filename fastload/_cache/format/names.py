"""Names: the path, the fingerprint and the digest of each file that the cache has met.

A fingerprint saves reading an unchanged file. A path finds the record of a file that is gone.
"""

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._cache.format import container, folder, identity, manifest
from fastload._cache.format.identity import KEY, Keys
from fastload._cache.format.location import Location
from fastload._cache.format.manifest import Manifest, Names

FILES = np.dtype([("stamp", *KEY), ("digest", *KEY)])
_BY_PATH = np.dtype([("key", *KEY)])
_MOST_PARTS = 32


def read_table(path: Location, entry: Names) -> NDArray[np.void]:
    """Raises CacheError."""
    return container.table(path, entry.file, "files", FILES, entry.files)


def read_fingerprints_by_path(path: Location, entry: Names) -> Keys:
    """Zeros in format 2. Raises CacheError."""
    if "by_path" not in entry.file.values:
        return identity.no_keys(entry.files)
    return container.table(path, entry.file, "by_path", _BY_PATH, entry.files)["key"]


def read_paths(path: Location, entry: Names) -> Iterator[list[str]]:
    """Relative to its root, and some at a time. Raises CacheError."""
    return container.paths(path, entry.file, entry.files)


def path_keys(path: Location, entry: Names) -> Keys:
    keys, start = identity.no_keys(min(entry.files, entry.file.bytes)), 0
    for some in read_paths(path, entry):
        keys[start : (start := start + len(some))] = _core.path_keys(some)
    return keys


def write(
    writer: container.Writer,
    root: str,
    paths: list[str],
    fingerprints: Keys,
    digests: Keys,
    by_path: Keys,
) -> Names:
    table = np.empty(len(paths), FILES)
    table["stamp"], table["digest"] = fingerprints, digests
    writer.put("files", table.tobytes())
    writer.put("by_path", by_path.tobytes())
    writer.put("paths", os.fsencode("\0".join(identity.relative(paths, root))))
    return Names(writer.finish(), root, len(paths), _working_folder())


def _working_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return os.sep


def forget_fingerprints(path: Location, entries: Sequence[Names]) -> None:
    """For a file system that has given changed files their old ones."""
    with folder.lock(path, "names", wait=True):
        for entry in filter(entries.__contains__, manifest.read(path).present(path).names):
            rewrite(path, [entry], np.ones(entry.files, bool), keeps_fingerprints=False)


def merge(path: Location, root: str, if_worth_it: bool = False) -> None:
    """Leaves one file of names for a folder, which takes the place of those of its former homes."""
    with folder.lock(path, "names", wait=True):
        current = manifest.read(path)
        present = current.present(path).names
        parts = [entry for entry in present if entry.root == root]
        sizes = sorted(entry.files for entry in parts)
        if if_worth_it and 1 < len(parts) < _MOST_PARTS and 16 * sum(sizes[:-1]) < sizes[-1]:
            return
        if len(parts) > 1:
            keys = identity.joined(path_keys(path, part) for part in parts)
            is_latest = _core.KeyTable(keys).find(keys) == np.arange(len(keys))
            del keys
            parts = rewrite(path, parts, is_latest)
        for entry in parts:
            _take_over(path, entry, [x for x in present if not identity.is_there(x.root)])


def rewrite(
    path: Location, parts: Sequence[Names], kept: NDArray[np.bool_], keeps_fingerprints: bool = True
) -> list[Names]:
    """Replaces them by one file with only these rows. The caller holds the lock "names"."""
    old = {part.file.name for part in parts}
    if not kept.any():
        folder.update(path, lambda current: current.without(old))
        return []
    table, by_path, paths, start = bytearray(), bytearray(), bytearray(), 0
    for part in parts:
        rows = read_table(path, part)[own := kept[start : start + part.files]]
        rows["stamp"] *= keeps_fingerprints
        table += rows.data
        by_path += (read_fingerprints_by_path(path, part)[own] * keeps_fingerprints).tobytes()
        for some in read_paths(path, part):
            chosen = np.flatnonzero(kept[start : start + len(some)]).tolist()
            paths += os.fsencode("".join(f"{some[i]}\0" for i in chosen))
            start += len(some)
    del paths[-1:]
    former = tuple(dict.fromkeys(root for part in parts for root in part.former_roots))
    with folder.draft(path, "names", "names") as writer:
        writer.put("files", table)
        writer.put("by_path", by_path)
        writer.put("paths", paths)
        entry = dataclasses.replace(
            parts[-1], file=writer.finish(), files=int(kept.sum()), former_roots=former
        )
        folder.update(path, _replacing(old, entry), [writer])
    return [entry]


def _replacing(old: set[str], entry: Names) -> Callable[[Manifest], Manifest]:
    """In the place of the last of the old ones, since what others have added since is newer."""

    def change(current: Manifest) -> Manifest:
        places = [i for i, x in enumerate(current.names) if x.file.name in old]
        end = places[-1] + 1 if places else 0  # None is left if a lease has been taken over.
        others = [x for x in current.names if x.file.name not in old]
        start = end - len(places)
        names = *others[:start], entry, *others[start:]
        return dataclasses.replace(current, names=names)

    return change


def _take_over(path: Location, entry: Names, homeless: list[Names]) -> None:
    """Otherwise each job that copies the data to a scratch folder of its own would add a file."""
    candidates = [x for x in homeless if x.root != entry.root and x.files <= entry.files]
    if not candidates:
        return

    def pairs(names: Names) -> Keys:
        return path_keys(path, names) ^ read_table(path, names)["digest"]  # type: ignore[no-any-return]

    ours = _core.KeyTable(pairs(entry))
    covered = [x for x in candidates if (ours.find(pairs(x)) >= 0).all()]
    if covered:
        roots = [root for x in covered for root in (*x.former_roots, x.root)]
        former = tuple(dict.fromkeys([*entry.former_roots, *roots]))
        old = {x.file.name for x in (*covered, entry)}
        folder.update(path, _replacing(old, dataclasses.replace(entry, former_roots=former)))


class PathIndex:
    """Finds the digest that a file last had, by its path. It reads nothing until it is asked."""

    def __init__(self, path: Location, entries: Sequence[Names]) -> None:
        self._path = path
        self._entries = entries
        self._tables: dict[str, tuple[_core.KeyTable, NDArray[np.void]]] = {}

    def find(self, files: list[str]) -> Keys:
        """Their digests. `files` are absolute. Raises CacheError."""
        return self.rows(files)["digest"]

    def rows(self, files: list[str]) -> NDArray[np.void]:
        """Their fingerprints and digests. Raises CacheError."""
        result = np.zeros(len(files), FILES)
        # A folder's own names hide those of a copy that has been there, and later ones earlier.
        former = [(x, root) for x in self._entries for root in x.former_roots]
        for entry, root in [*former, *((x, x.root) for x in self._entries)]:
            inside = identity.relative(files, root)
            if inside != files:
                table, known = self._table(entry)
                rows = table.find(_core.path_keys(inside))
                places = np.flatnonzero(rows >= 0)
                result.put(places, known.take(rows[places]))
        return result

    def find_one(self, name: str) -> bytes | None:
        """A relative name is also sought from where the cache was built. Raises CacheError."""
        for resolve in (os.path.abspath, os.path.realpath):
            if (digest := self.find([resolve(name)]).tobytes()) != identity.NO_KEY:
                return digest
        if os.path.isabs(name):
            return None
        files = {os.path.abspath(os.path.join(x.working_folder, name)) for x in self._entries}
        digests = {row.tobytes() for row in self.find([*files])} - {identity.NO_KEY}
        return digests.pop() if len(digests) == 1 else None

    def load(self) -> None:
        """Before workers fork, so that they share the tables."""
        for entry in self._entries:
            self._table(entry)

    def _table(self, entry: Names) -> tuple[_core.KeyTable, NDArray[np.void]]:
        if entry.file.name not in self._tables:
            table = _core.KeyTable(path_keys(self._path, entry))
            self._tables[entry.file.name] = table, read_table(self._path, entry)
        return self._tables[entry.file.name]
