"""The lookup of a dataset whose images are known only as it opens them."""

import functools
import time
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from fastload import _core
from fastload._cache.build import originals
from fastload._cache.build.filler import Offer
from fastload._cache.format import identity, shards
from fastload._cache.format.identity import Fingerprint
from fastload._cache.format.settings import FILES, Settings
from fastload._cache.read.lookup import CacheLookup, Flags, original_of
from fastload._cache.read.storage_policy import Image, Stored
from fastload._cache.read.uses import together, use_of
from fastload._cache.virtual_files import KnownFile, VirtualFile, VirtualFiles
from fastload._ir.compiled_transform import CompiledTransform
from fastload._ir.operations import Operation, reads_indices
from fastload._ir.sources import Memory, Records, Rows, Sources

_SLOW_STATS = 3  # So many in a row mean that the storage is far away.
_READ_BY_LIBRARIES = (".exr", ".npy")


class Traced(Protocol):
    """A traced image's source."""

    size: tuple[int, int]  # Width, height.
    mode: str
    is_jpeg: bool
    may_lose: bool
    role: int
    contents: bytes | None
    pixels: bytes | None
    virtual_file: VirtualFile | None
    known: KnownFile | None


class Output(Protocol):
    @property
    def steps(self) -> tuple[Operation, ...]: ...

    @property
    def compiled(self) -> CompiledTransform: ...


class TracedLookup(CacheLookup):
    def _open(self) -> None:
        super()._open()
        self.virtual_files = VirtualFiles(self.path)
        self._offers: list[Offer] = []
        self._slow_stats = self._last_batch = 0
        self._used: set[bytes] = vars(self).get("_used", set())  # For resident=True.
        self._by_files = sorted(self.index.kinds.items(), key=lambda x: x[0] != FILES)
        for kind in self.index.kinds.values():
            _ = kind.table  # Before workers fork, so that they share it.

    @property
    def is_far(self) -> bool:
        return bool(self.flags[Flags.IS_FAR])

    def begin_batch_in_worker(self, number: int) -> None:
        """A persistent worker knows a new epoch by the batch's number."""
        if number <= self._last_batch:
            self.refresh()
        self._last_batch = number

    def known(self, path: str) -> KnownFile | None:
        """What the cache has of the file as it is now. None if there is no such file."""
        if not len(self.index.hints.digests):
            return KnownFile(path)
        start = time.perf_counter()
        fingerprint = Fingerprint._make(_core.fingerprint(path))
        is_slow = time.perf_counter() - start > _core.Latency.SLOW_SECONDS
        self._slow_stats = self._slow_stats + 1 if is_slow else 0
        if self._slow_stats == _SLOW_STATS:
            self.flags[Flags.IS_FAR] = 1
        if fingerprint.size < 0:
            return None
        known = KnownFile(path, fingerprint)
        for each in fingerprint.key, fingerprint.by_path, fingerprint.by_date:
            key = self.index.hints.table.get(each)
            if (
                key >= 0
                and self.trusts(path, key, fingerprint.is_coarse)
                and self._recall(known, self.index.hints.digest(key))
            ):
                break
        return known

    def _recall(self, known: KnownFile, digest: bytes) -> bool:
        for settings, kind in self._by_files:
            if (row := kind.table.get(digest)) >= 0:
                record, known.digest = (
                    Stored._make(self.index.stored[row + kind.start].item()),
                    digest,
                )
                if record.exif and not known.jpeg:
                    sides = record.original_width, record.original_height
                    known.jpeg = record.channels, *sides, record.exif - shards.EXIF_OFFSET
                if shards.record_settings(settings, record.codec) == FILES:
                    known.contents = functools.partial(_contents, self.index, row + kind.start)
                    break
        return known.digest is not None

    def unknown_among(self, files: list[str], pool: _core.Pool) -> list[str]:
        """Those that will have to be opened. It asks about all of them at once."""
        found, table = _core.fingerprints(pool, files, 1), self.index.hints.table
        keys = [table.find(found[:, x].view(np.uint64)) for x in identity.KEY_COLUMNS]
        return [files[i] for i in np.flatnonzero(np.max(keys, axis=0) < 0).tolist()]

    def row(self, source: Traced, outputs: Sequence[Output]) -> int:
        """Of the best record, or -1 if the original must be read."""
        known, virtual_file = source.known, source.virtual_file
        if source.pixels is not None or not (known or virtual_file or source.contents):
            return -1
        size, is_plain = source.size[::-1], source.mode in ("RGB", "L")
        use = together([use_of(x.steps, x.compiled, size) for x in outputs])
        if reads_indices(outputs[0].steps):  # Only the file has a palette's indices.
            use, is_plain = type(use)(), False
        length = (
            known.fingerprint.size if known and known.fingerprint else len(source.contents or b"")
        )
        image = Image(*size, 1 if source.mode == "L" else 3, length, source.may_lose, is_plain)
        if virtual_file:
            return self._row_of_gone(virtual_file, use, image)
        digest = (known and known.digest) or identity.digest_of(source.contents or b"")
        row, is_final = self.find(digest, use, image)
        if self.policy.only_raw:
            self._used.add(digest)
        if known:
            known.is_requested = True
        lacks_name = known is not None and known.digest is None
        if source.role >= 0 and (lacks_name or not is_final or self.policy.stands_alone):
            self._offer_source(source, digest, use, image, is_final)
        return row

    def _row_of_gone(self, virtual_file: VirtualFile, use: Any, image: Image) -> int:
        """Where a smaller copy is all that is left of an image, nothing better can be read."""
        row, _ = self.find(virtual_file.digest, use, image)
        kind = self.index.kinds.get(virtual_file.settings)
        is_enough = use.side and virtual_file.size[0] >= use.least_scale * image.height
        if row < 0 and kind and is_enough and virtual_file.header():
            found = kind.table.get(virtual_file.digest)
            return found + kind.start if found >= 0 else -1
        return row

    def _offer_source(
        self, source: Traced, digest: bytes, use: Any, image: Image, is_final: bool
    ) -> None:
        known = source.known
        if known and (source.contents is None or known.digest):
            original = identity.Original(known.path, None, digest)
        else:
            path, fingerprint = (known.path, known.fingerprint) if known else (None, None)
            # A worker's batch arrives in shared memory, which its next batch overwrites.
            contents = None if source.contents is None else bytes(source.contents)
            original = original_of(path, contents, digest, fingerprint)
        offer = self.offer(original, use, image, is_final, role=source.role)
        is_copy = self.is_copy(self.wanted(use, image))
        # Pillow reads the header of any other file, and a library may need all of one that is gone.
        if known and not is_copy and (self.policy.stands_alone or not source.is_jpeg):
            offer = offer._replace(kinds=(*dict.fromkeys((*offer.kinds, FILES)),))
        self._offers.append(offer)

    def offer_files(self, opened: Iterable[KnownFile]) -> None:
        """Those that a batch has opened, if it has read them in some way of its own."""
        suffixes = originals.suffixes() + _READ_BY_LIBRARIES * self.policy.stands_alone
        for known in opened:
            is_read = known.is_read and not self.policy.lossy
            is_wanted = is_read or not (
                known.is_requested or (known.is_traced and self.policy.lossy)
            )
            if (
                is_wanted
                and not known.contents
                and (known.is_traced or known.path.lower().endswith(suffixes))
            ):
                self._offers.append(
                    Offer(identity.Original(known.path, None, identity.NO_KEY), (FILES,))
                )
        self.send_offers()

    def send_offers(self) -> None:
        if self._offers:
            offers, self._offers = self._offers, []
            self.filler.offer(offers)

    def flush(self) -> None:
        self.send_offers()
        super().flush()

    def fill(self, records: Records, rows: Rows) -> tuple[Memory, ...]:
        """Copies in the records of these rows, and gives what keeps their addresses valid."""
        if len(self.index.records):
            np.copyto(records, self.index.records.take(rows), where=rows >= 0)
        return (self.index.maps,)

    def used_so_far(self) -> tuple[Sources, Rows]:
        """All records, and the uncompressed ones of the images that earlier epochs have used."""
        records, digests = self.index.records, identity.keys_of(self._used)
        kinds = [x for settings, x in self.index.kinds.items() if settings.codec == "raw"]
        rows = [(found := x.table.find(digests))[found >= 0] + x.start for x in kinds]
        sources = Sources(
            [None] * len(records), np.zeros(len(records), np.int32), records, (self.index.maps,)
        )
        return sources, np.concatenate([np.arange(0), *rows])

    def descriptions(self) -> list[str]:
        def is_lossy(kind: Settings) -> bool | None:
            is_chosen = kind in self.index.by_hand or self.policy.is_asked_for(kind)
            if kind.codec == "jpeg" and not is_chosen:
                return None
            return bool(kind.size) and (is_chosen or kind.codec == "photo")

        return self.describe(is_lossy)


def _contents(index: Any, row: int) -> bytes:
    """Raises CacheError."""
    return shards.file_in(*index.catalog.read(row)[1:])
