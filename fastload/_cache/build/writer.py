"""The one builder: it encodes originals, and adds their records and names to a cache."""

import contextlib
import functools
import os
import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fastload import _core
from fastload._cache.build import masks
from fastload._cache.build.codec import Encoder, as_a_mask
from fastload._cache.format import container, folder, identity, manifest, names, shards
from fastload._cache.format.identity import Original
from fastload._cache.format.location import Location
from fastload._cache.format.manifest import Entry, Manifest, Shard
from fastload._cache.format.settings import Settings
from fastload._runtime.threads import ThreadPools

OnError = Callable[[Original, Exception], None]

_MOST_DUPLICATED = 1 / 16  # Of a large shard. Leaving fewer out is not worth writing it again.
_LARGE_BYTES = 32 << 20


class Held:
    """The records of one kind that the cache has. `table` finds their digests."""

    def __init__(self, path: Location, settings: Settings) -> None:
        self._path, self.settings = path, settings
        self.shards: list[Shard] = []
        self._digests = identity.no_keys(0)
        self.table = _core.KeyTable(self._digests)

    def refresh(self, present: Manifest) -> None:
        """Raises CacheError."""
        ours = [shard for shard in present.shards if shard.settings == self.settings]
        if ours != self.shards:
            if ours[: len(self.shards)] != self.shards:  # One has been compacted, or taken away.
                self.shards, self._digests = [], identity.no_keys(0)
            new = shards.read_indexes(self._path, ours[len(self.shards) :])
            self._digests = identity.joined([self._digests, *(x["digest"].copy() for x in new)])
            self.shards, self.table = ours, _core.KeyTable(self._digests)


@dataclass
class _Draft:
    file: container.Writer
    shard: shards.ShardWriter
    from_memory: bool = False


class CacheWriter:
    """Nothing counts until it is committed. Its methods raise OSError or CacheError.

    Attributes:
        added: The records that it has committed.
        pending_bytes: Of those that it has not.
        roots: The folders of the files that it has named.
    """

    def __init__(self, path: Location, threads: int, by_hand: Settings | None = None) -> None:
        """`by_hand` are the settings that a person has chosen for a dataset of their own."""
        self.path, self._threads, self._by_hand = path, threads, by_hand
        self.added = self.pending_bytes = 0
        self.roots: set[str] = set()
        self.warning_log: dict[str, str] = {}
        self._held: dict[Settings, Held] = {}
        self._doubts = Counter[tuple[int, bool]]()  # By role, and by the verdict.
        self._stack = contextlib.ExitStack()
        self._reset()

    def _reset(self) -> None:
        self._drafts: dict[Settings, _Draft] = {}
        self._met: set[tuple[Settings, bytes]] = set()
        self._names: dict[str | None, dict[str, bytes]] = {}  # By root, and by path.
        self._lock = ""
        self._pools: ThreadPools | None = None
        self.pending_bytes = 0

    def held(self, settings: Settings) -> Held:
        if settings not in self._held:
            self._held[settings] = Held(self.path, settings)
            self.refresh()
        return self._held[settings]

    def refresh(self) -> Manifest:
        """Takes in what others have committed. Returns the part of the manifest that is there."""

        def take_in(current: Manifest) -> Manifest:
            present = current.present(self.path)
            for held in self._held.values():
                held.refresh(present)
            return present

        return manifest.consistently(self.path, take_in) if folder.exists(self.path) else Manifest()

    def add(
        self,
        settings: Settings,
        originals: Iterable[Original],
        on_error: OnError,
        are_photos: bool = False,
        role: int | None = None,
    ) -> set[bytes]:
        """Encodes those that have no such record. Returns the digests of any that may be masks.

        Unless `are_photos`, only a JPEG is taken for one. With a `role`, all images that have it
        count as masks while many of them may be.
        """
        if not self._pools:
            self._pools = self._stack.enter_context(contextlib.closing(ThreadPools(self._threads)))
        encoder = Encoder(settings, are_photos, self._pools, self._threads)
        errors, twins = {}, list[Original]()
        results, doubtful = encoder.encode(self._new(settings, originals, twins)), set()
        if role is not None:
            results = iter(found := list(results))
            self._doubts.update(
                (role, x.traits.may_be_mask) for _, x in found if isinstance(x, shards.Record)
            )
            if masks.are_many(self._doubts[role, True], self._doubts[role, False]):
                results = ((x, as_a_mask(x, settings, result)) for x, result in found)
        for original, result in results:
            if isinstance(result, Exception):
                errors[original.digest] = result
                on_error(original, result)
                continue
            if result.traits.may_be_mask and result.codec != shards.Codec.FILE:
                doubtful.add(original.digest)
            draft = self._draft(settings)
            draft.shard.add(original.digest, result)
            draft.from_memory |= original.path is None
            self.pending_bytes += len(result.contents)
        for twin in twins:
            if twin.digest in errors:
                on_error(twin, errors[twin.digest])
        self.warning_log = encoder.warning_log | self.warning_log
        return doubtful

    def _new(
        self, settings: Settings, originals: Iterable[Original], twins: list[Original]
    ) -> Iterator[Original]:
        held = self.held(settings)
        for original in originals:
            if (settings, original.digest) in self._met:
                twins.append(Original(original.path, None, original.digest))
            elif held.table.get(original.digest) < 0:
                self._met.add((settings, original.digest))
                yield original

    def name(self, original: Original, root: str | None) -> None:
        """Makes its path and its fingerprint lead to its digest. `root` may be left to choose."""
        assert original.path
        keys = original.fingerprint + original.digest + original.by_path
        self._names.setdefault(root, {})[original.path] = keys
        self.pending_bytes += len(keys) + len(original.path)

    def _new_file(self, kind: str) -> container.Writer:
        if not self._lock:
            self._lock = secrets.token_hex(8)
            if isinstance(self.path, Path):  # Or another builder would clear the drafts away.
                self._stack.enter_context(folder.lock(self.path, self._lock, wait=True))
        return self._stack.enter_context(folder.draft(self.path, self._lock, kind))

    def _draft(self, settings: Settings) -> _Draft:
        if settings not in self._drafts:
            file = self._new_file("shard")
            self._drafts[settings] = _Draft(file, shards.ShardWriter(file))
        return self._drafts[settings]

    def commit(self, has_rivals: bool = False) -> None:
        """Adds it all, or nothing. If it `has_rivals`, it leaves out what they have added."""
        with contextlib.closing(self):
            if not (self._drafts or self._names):
                return
            drafts = [*map(self._finished, self._drafts)]
            if has_rivals:
                self._stack.enter_context(folder.lock(self.path, "filling", wait=True))
            present = self.refresh()
            if has_rivals:
                drafts = [*filter(None, map(self._without_duplicates, drafts))]
            entries: list[tuple[Entry, container.Writer]] = [*drafts]
            entries += [self._finished_names(*x, present) for x in self._names.items()]
            new = [entry for entry, _ in entries]
            if entries:
                folder.update(
                    self.path,
                    lambda x: functools.reduce(Manifest.plus, new, x),
                    [x for _, x in entries],
                )
            digests = [self._drafts[x.settings].shard.index()["digest"] for x, _ in drafts]
            self.added += len(np.unique(identity.joined(digests), axis=0))  # An image may have two.
            self.refresh()

    def close(self) -> None:
        """Drops what has not been committed."""
        self._reset()
        self._stack.close()

    def _finished(self, settings: Settings) -> tuple[Shard, container.Writer]:
        draft = self._drafts[settings]
        about = settings, len(draft.shard), draft.from_memory, settings != self._by_hand
        return Shard(draft.shard.finish(), *about), draft.file

    def _without_duplicates(
        self, draft: tuple[Shard, container.Writer]
    ) -> tuple[Shard, container.Writer] | None:
        shard, file = draft
        index = self._drafts[shard.settings].shard.index()
        is_new = self._held[shard.settings].table.find(index["digest"]) < 0
        if is_new.all() or (
            shard.file.bytes > _LARGE_BYTES and is_new.mean() > 1 - _MOST_DUPLICATED
        ):
            return draft
        if not is_new.any():
            return None
        del self._drafts[shard.settings]
        again = self._draft(shard.settings)
        again.from_memory = shard.from_memory
        with open(file.path, "rb") as stream:
            for row in index[is_new]:
                again.shard.copy(
                    row, os.pread(stream.fileno(), int(row["length"]), int(row["offset"]))
                )
        return self._finished(shard.settings)

    def _finished_names(
        self, root: str | None, files: dict[str, bytes], present: Manifest
    ) -> tuple[Entry, container.Writer]:
        if root is None:
            root = os.path.commonpath([*{os.path.dirname(file) for file in files}])
            above = [
                x.root for x in present.names if f"{root}/".startswith(os.path.join(x.root, ""))
            ]
            root = max(above, key=len, default=root)
        keys, file = (
            np.frombuffer(b"".join(files.values()), np.uint64).reshape(-1, 3, 2),
            self._new_file("names"),
        )
        self.roots.add(root)
        return names.write(file, root, [*files], *keys.transpose(1, 0, 2)), file
