"""What some files hold now, as far as a cache can tell without reading them all."""

import contextlib
from collections.abc import Sequence

import numpy as np

from fastload import _core
from fastload._cache.format import container, folder, identity, legacy, manifest, names
from fastload._cache.format.identity import Keys
from fastload._cache.format.location import Location
from fastload._cache.format.manifest import Manifest, Shard
from fastload._cache.remote.originals import RemoteOriginals
from fastload._ir.sources import Rows

_PROBES = 4


class Inventory:
    """The digests of files.

    Attributes:
        fingerprints, sizes: As `identity.fingerprints` gives them.
        digests: Of each file as it is now, or as it last was if it is gone. Zeros if unknown.
        is_assumed: Whether the fingerprints are the cache's, and are still to be compared. Then the
            sizes are 0.
        probes: The digests of a few of the files, which have been read.
    """

    def __init__(
        self,
        path: Location,
        paths: Sequence[str],
        may_assume: bool = False,
        remote: RemoteOriginals | None = None,
    ) -> None:
        """Raises CacheError."""
        self.paths = paths
        self.folder = path
        self.digests = identity.no_keys(len(paths))
        self._learned: set[str] = set()
        self.is_assumed = (
            may_assume and folder.exists(path) and manifest.consistently(path, self._assume)
        )
        if not self.is_assumed:
            self.digests[:] = 0
            self.fingerprints, self.sizes = (
                (remote.fingerprints.copy(), remote.sizes)
                if remote
                else identity.fingerprints(paths)
            )
            self.refresh()
        self.probes = identity.no_keys(0) if remote else self._probe()
        gone = np.flatnonzero(self.sizes < 0)
        if len(gone) and folder.exists(path):
            manifest.consistently(path, lambda current: self._recall(current, gone))

    def _assume(self, current: Manifest) -> bool:
        """Takes each file to be as the cache last saw it, if all are known and a sample agrees."""
        entries, self.fingerprints = (
            current.present(self.folder).names,
            identity.no_keys(len(self.paths)),
        )
        index = names.PathIndex(self.folder, entries)
        for some, files in identity.in_pieces(self.paths):
            rows = index.rows(files)
            self.fingerprints[some], self.digests[some] = rows["stamp"], rows["digest"]
            if not identity.is_set(self.fingerprints[some]).all():
                return False
        if not identity.seem_unchanged(self.paths, self.fingerprints):
            return False
        self.sizes = np.broadcast_to(np.int64(0), len(self.paths))
        self._learned = {entry.file.name for entry in entries}
        return True

    def refresh(self) -> Manifest:
        """Takes in what builders have written since, and gives the part that is there now."""
        if not folder.exists(self.folder):
            return Manifest()
        return manifest.consistently(self.folder, self._learn)

    def _learn(self, current: Manifest) -> Manifest:
        missing = current.missing(self.folder)
        if missing and manifest.read(self.folder) != current:
            raise container.Missing.of(self.folder, missing)
        present = current.without(missing)
        new = [entry for entry in present.names if entry.file.name not in self._learned]
        if new:
            table, digests = names.read_hints(self.folder, new)
            for start in range(
                0, len(self.fingerprints) if len(digests) else 0, identity.AT_A_TIME
            ):
                some = slice(start, start + identity.AT_A_TIME)
                rows = table.find(self.fingerprints[some])
                np.copyto(self.digests[some], digests.take(rows, 0), where=(rows >= 0)[:, None])
            self._learned.update(entry.file.name for entry in new)
        return present

    def _probe(self) -> Keys:
        """A file system that makes up its times may give new files the old fingerprints."""
        present, found = np.flatnonzero(self.sizes >= 0), []
        for number in present[:: -(-len(present) // _PROBES) or 1].tolist():
            with contextlib.suppress(OSError):
                file = self.paths[number]
                _, digest = identity.contents_and_digest(file, _core.fingerprint(file)[1])
                found.append(digest)
                if self.digests[number].tobytes() not in (digest, identity.NO_KEY):
                    self.digests[:] = 0
        return identity.keys_of(found)

    def _recall(self, current: Manifest, gone: Rows) -> None:
        index = names.PathIndex(self.folder, current.present(self.folder).names)
        for start in range(0, len(gone), identity.AT_A_TIME):
            some = gone[start : start + identity.AT_A_TIME]
            self.digests[some] = index.find([self.paths[i] for i in some.tolist()])

    def patch_loader(
        self, shards: Sequence[Shard], roots: Sequence[str], held: _core.KeyTable
    ) -> None:
        """A file that has a record only in a shard of format 1 takes that record's digest."""
        if any(shard.root for shard in shards) and (lacking := held.find(self.digests) < 0).any():
            moves = [legacy.moved_roots(shards, root) for root in roots]
            for moved in [{}, *({old: new} for x in moves for old, new in x.items())]:
                digests = legacy.digests_now(self.paths, moved)
                found = lacking & (held.find(digests) >= 0)
                self.digests[found] = digests[found]
