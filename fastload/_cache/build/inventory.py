"""What some files hold now, as far as a cache can tell without reading them all."""

import contextlib

import numpy as np

from fastload import _core
from fastload._cache.build.originals import Originals
from fastload._cache.format import container, folder, identity, manifest, names
from fastload._cache.format.hints import Hints
from fastload._cache.format.location import Location
from fastload._cache.format.manifest import Manifest
from fastload._ir.sources import Rows

_PROBES = 4


class Inventory:
    """The digests of files.

    Attributes:
        fingerprints, sizes: As `identity.fingerprints` gives them.
        digests: Of each file as it is now, or as it last was if it is gone. Zeros if unknown.
    """

    def __init__(self, path: Location, source: Originals) -> None:
        """Raises CacheError."""
        self._folder, self._source, remote = path, source, source.remote
        self.digests = identity.no_keys(len(source.paths))
        self._learned: set[str] = set()
        self.fingerprints, self.sizes = (
            (remote.fingerprints.copy(), remote.sizes)
            if remote
            else identity.fingerprints(source.paths)
        )
        self.refresh()
        if not remote:
            self._probe()
        gone = np.flatnonzero(self.sizes < 0)
        if len(gone) and folder.exists(path):
            manifest.consistently(path, lambda current: self._recall(current, gone))

    def refresh(self) -> Manifest:
        """Takes in what builders have written since, and gives the part that is there now."""
        if not folder.exists(self._folder):
            return Manifest()
        return manifest.consistently(self._folder, self._learn)

    def _learn(self, current: Manifest) -> Manifest:
        missing = current.missing(self._folder)
        if missing and manifest.read(self._folder) != current:
            raise container.Missing.of(self._folder, missing)
        present = current.without(missing)
        if new := tuple(entry for entry in present.names if entry.file.name not in self._learned):
            hints = Hints(self._folder, Manifest(names=new))
            for start in range(
                0, len(self.fingerprints) if len(hints.digests) else 0, identity.AT_A_TIME
            ):
                some = slice(start, start + identity.AT_A_TIME)
                rows = hints.table.find(self.fingerprints[some])
                digests = hints.digests.take(rows, 0, mode="wrap")
                np.copyto(self.digests[some], digests, where=(rows >= 0)[:, None])
            self._learned.update(entry.file.name for entry in new)
        return present

    def _probe(self) -> None:
        """A file system that makes up its times may give new files the old fingerprints."""
        present = np.flatnonzero(self.sizes >= 0)
        for number in present[:: -(-len(present) // _PROBES) or 1].tolist():
            with contextlib.suppress(OSError):
                file = self._source.paths[number]
                _, digest = identity.contents_and_digest(file, int(self.sizes[number]))
                if self.digests[number].tobytes() not in (digest, identity.NO_KEY):
                    self.digests[:] = 0

    def _recall(self, current: Manifest, gone: Rows) -> None:
        index = names.PathIndex(self._folder, current.present(self._folder).names)
        for start in range(0, len(gone), identity.AT_A_TIME):
            some = gone[start : start + identity.AT_A_TIME]
            self.digests[some] = index.find([self._source.paths[i] for i in some.tolist()])

    def follow_shards(self, present: Manifest, held: _core.KeyTable) -> None:
        """A file without a record takes the digest of one that a shard itself knows it by."""
        hints = Hints(self._folder, Manifest(present.shards), self._source.roots)
        for some, found in identity.states(self._source.paths) if len(hints.digests) else ():
            rows = hints.table.find(found[:, identity.KEY_COLUMNS[-1]].view(np.uint64))
            digests, own = hints.digests[rows], self.digests[some]
            is_better = (rows >= 0) & (held.find(own) < 0) & (held.find(digests) >= 0)
            own[is_better] = digests[is_better]
