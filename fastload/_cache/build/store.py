"""Adds records of one kind to a cache, each original only once."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

from fastload import _core
from fastload._cache.build.codec import Encoder
from fastload._cache.format import container, folder, identity, shards
from fastload._cache.format.identity import Original
from fastload._cache.format.location import Location
from fastload._cache.format.manifest import Entry, Manifest, Shard
from fastload._cache.format.settings import Settings
from fastload._runtime.cores import usable_cores
from fastload._runtime.threads import ThreadPools


class Store:
    """The records of one setting.

    Attributes:
        held: Finds the digests that have a record.
        shards: Those that hold them.
        added: The records that this process has made.
    """

    def __init__(
        self, path: Location, settings: Settings, are_photos: bool, by_hand: bool = False
    ) -> None:
        self.by_hand = by_hand
        self.path = path
        self.settings = settings
        self.shards: list[Shard] = []
        self.added = 0
        self.warning_log: dict[str, str] = {}
        self._are_photos = are_photos
        self._digests = identity.no_keys(0)
        self.held = _core.KeyTable(self._digests)

    def refresh(self, present: Manifest) -> None:
        """Raises CacheError."""
        ours = [shard for shard in present.shards if shard.settings == self.settings]
        if ours[: len(self.shards)] != self.shards:  # One has been compacted, or taken away.
            self.shards, self._digests = [], identity.no_keys(0)
            self.held = _core.KeyTable(self._digests)
        if new := ours[len(self.shards) :]:
            digests = (shards.read_index(self.path, shard)["digest"].copy() for shard in new)
            self._digests = identity.joined([self._digests, *digests])
            self.shards, self.held = ours, _core.KeyTable(self._digests)

    @contextlib.contextmanager
    def draft(
        self,
        lock: str,
        originals: Iterable[Original],
        on_error: Callable[[Original, Exception], None],
    ) -> Iterator[list[tuple[Entry, container.Writer]]]:
        """A shard of those that have no record, if there are any, for `commit`."""
        threads, from_memory = usable_cores(), False
        with contextlib.ExitStack() as stack:
            pools = stack.enter_context(contextlib.closing(ThreadPools(threads)))
            encoder = Encoder(self.settings, self._are_photos, pools, threads)
            writer = stack.enter_context(folder.draft(self.path, lock, "shard"))
            shard, errors, twins = shards.ShardWriter(writer), {}, list[Original]()
            for original, result in encoder.encode(self._new(originals, twins)):
                if isinstance(result, Exception):
                    errors[original.digest] = result
                    on_error(original, result)
                else:
                    shard.add(original.digest, result)
                    from_memory |= original.path is None
            for twin in twins:
                if twin.digest in errors:
                    on_error(twin, errors[twin.digest])
            self.warning_log = encoder.warning_log | self.warning_log
            count = len(shard)
            about = self.settings, count, from_memory, not self.by_hand
            yield [(Shard(shard.finish(), *about), writer)] if count else []
            self.added += count

    def _new(self, originals: Iterable[Original], twins: list[Original]) -> Iterator[Original]:
        met = set()
        for original in originals:
            if original.digest in met:
                twins.append(Original(original.path, None, original.digest))
            elif self.held.get(original.digest) < 0:
                met.add(original.digest)
                yield original


def commit(path: Location, drafts: Sequence[tuple[Entry, container.Writer]]) -> None:
    """Adds them all, or none."""

    def added(current: Manifest) -> Manifest:
        return functools.reduce(Manifest.plus, (entry for entry, _ in drafts), current)

    if drafts:
        folder.update(path, added, [writer for _, writer in drafts])
