"""Finds the digest of a file by its fingerprint, so that the file need not be read."""

from collections.abc import Sequence

from fastload import _core
from fastload._cache.format import identity, legacy, names
from fastload._cache.format.location import Location
from fastload._cache.format.manifest import Manifest


class Hints:
    """Key number i of `table` is of the digest i % len(digests)."""

    def __init__(self, path: Location, present: Manifest, roots: Sequence[str] = ()) -> None:
        """`roots` are the folders that will be asked about. Raises CacheError."""
        tables = [names.read_table(path, entry) for entry in present.names]
        old_keys, old_digests = legacy.hints(path, present.shards, roots)
        self.digests = identity.joined([*(x["digest"] for x in tables), old_digests])
        by_path = (names.read_fingerprints_by_path(path, entry) for entry in present.names)
        keys = identity.joined([*(x["stamp"] for x in tables), old_keys, *by_path])
        self.table = _core.KeyTable(keys)
        self._not_of_contents = _core.KeyTable(old_digests)

    def digest(self, key: int) -> bytes:
        return bytes(self.digests[key % len(self.digests)].data)

    def is_doubtful(self, key: int, is_coarse: bool) -> bool:
        """Whether the file may have changed all the same, and reading it would show that."""
        is_by_path = key >= len(self.digests)
        return (is_coarse or is_by_path) and self._not_of_contents.get(self.digest(key)) < 0
