"""The cache of a dataset whose images are known only as it opens them."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._cache.format import identity, legacy, manifest, names
from fastload._cache.format.catalog import Catalog
from fastload._cache.format.location import Location
from fastload._cache.format.manifest import Manifest
from fastload._cache.format.maps import Maps
from fastload._cache.format.settings import FILES, PIXELS, Settings
from fastload._cache.read.required_copies import RequiredCopy, required_copy_of
from fastload._cache.read.storage_policy import Role, StoragePolicy
from fastload._cache.virtual_files import VirtualFile, VirtualFiles
from fastload._ir import operations as ops
from fastload._ir.compiled_transform import CompiledTransform
from fastload._ir.operations import Operation
from fastload._ir.sources import Memory, Records, Rows, Sources

# RandomResizedCrop(224) keeps a third of a 256-pixel copy's resolution at worst, as is usual.
_LEAST_OF_A_CROP = 1 / 4
_LEAST_OF_A_WHOLE = 3 / 4
_NONE = np.zeros(0, _core.RECORD)


class Traced(Protocol):
    """A traced image's source."""

    size: tuple[int, int]  # Width, height.
    mode: str
    is_jpeg: bool
    path: str | None
    contents: bytes | None
    pixels: bytes | None
    virtual_file: VirtualFile | None
    fingerprint: bytes | None


class Use(Protocol):
    @property
    def steps(self) -> tuple[Operation, ...]: ...

    @property
    def compiled(self) -> CompiledTransform: ...


@dataclass(frozen=True)
class _Copies:
    settings: Settings
    table: _core.KeyTable
    start: int  # Of its rows among the records.
    is_lossy: bool
    by_hand: bool
    are_photos: NDArray[np.bool_]  # By row.


class CacheIndex:
    """Finds the record that can serve all that a sample does with an image."""

    def __init__(self, path: Location, plan: StoragePolicy) -> None:
        """Raises CacheError."""
        self.path, self.plan = path, plan
        self.virtual_files = VirtualFiles(path)
        self.warning_log: dict[str, str] = {}  # By topic.
        self.has_missed = False
        self.trusts_fingerprints = True
        self._allows_loss = functools.cache(plan.allows_loss)
        self._cached_roles = {role for x in plan.slots if {*x.copies} - {FILES} for role in x.roles}
        manifest.consistently(path, self._open)
        if plan.lacks_originals:
            self.virtual_files.load()  # Before workers fork, so that they share it.

    def _open(self, current: Manifest) -> None:
        present = current.present(self.path)
        self._copies: list[_Copies] = []
        self._maps: list[Maps] = []
        self._has_format_1 = any(shard.root for shard in present.shards)
        tables, start = [], 0
        wanted = [x for x in self.plan.copies() if x != FILES]
        for settings in sorted(wanted, key=lambda x: (x in self.plan.lossy, x == PIXELS, x.size)):
            catalog = Catalog.of(self.path, present, settings)
            records, maps = catalog.map(np.arange(catalog.starts[-1]))
            by_hand = settings in {x.settings for x in present.builds() if not x.automatic}
            is_lossy = settings in self.plan.lossy
            photos = catalog.column("may_be_mask") == 0
            if self.plan.goes_by_records:
                photos &= catalog.column("is_photo") != 0
            self._copies.append(_Copies(settings, catalog.table, start, is_lossy, by_hand, photos))
            self._maps.append(maps)
            tables.append(records)
            start += len(records)
            del catalog
        self._records = tables[0] if len(tables) == 1 else np.concatenate([_NONE, *tables])
        self._sizes, self._originals = self._records["size"], self._records["original_size"]
        self._fingerprints, self._digests = names.read_hints(self.path, present.names)

    def __reduce__(self) -> tuple[Any, ...]:
        # The records are addresses in this process.
        return CacheIndex, (self.path, self.plan), {"trusts_fingerprints": self.trusts_fingerprints}

    def is_intact(self) -> bool:
        return all(maps.is_intact() for maps in self._maps)

    def hint(self, fingerprint: bytes) -> bytes | None:
        """The digest of the file that has this fingerprint, if the cache has met it."""
        row = self._fingerprints.get(fingerprint)
        return self._digests[row].tobytes() if row >= 0 else None

    def fingerprint_if_held(self, file: str) -> bytes | None:
        """The file's fingerprint, if that alone leads to a record, so that it need not be read."""
        fingerprint = _core.fingerprint(file)[0]
        digest = self.hint(fingerprint) if self.trusts_fingerprints else None
        return fingerprint if self.holds(digest) or self.digest_in_format_1(file) else None

    def holds(self, digest: bytes | None) -> bool:
        return digest is not None and any(x.table.get(digest) >= 0 for x in self._copies)

    def digest_in_format_1(self, file: str) -> bytes | None:
        with contextlib.suppress(OSError):
            if self._has_format_1 and self.holds(digest := legacy.digest_now(file)):
                return digest
        return None

    def rows_of(self, digests: identity.Keys) -> Rows:
        """Of all their records, in whole()."""
        found = [(copies, copies.table.find(digests)) for copies in self._copies]
        return np.concatenate([rows[rows >= 0] + copies.start for copies, rows in found])

    def row(self, source: Traced, uses: Sequence[Use]) -> int:
        """Of the best record in whole(), or -1 if the original must be read."""
        if source.pixels is not None or not self._copies:
            return -1
        role, size = Role(source.is_jpeg, source.mode), source.size[::-1]
        if role not in self._cached_roles and not (self.plan.lossy and self._allows_loss(role)):
            return -1
        required_copies = [required_copy_of(use.steps, use.compiled, size) for use in uses]
        digest, is_held, best = self._digest_of(source), False, -1
        for copies in self._copies:
            if (row := copies.table.get(digest)) < 0:
                continue
            row, is_held = row + copies.start, True
            height, width = self._sizes[row].tolist()
            if self._originals[row].tolist() != [*size]:
                continue
            if not copies.settings.size:
                if source.mode in ("RGB", "L"):  # A record has no palette, and no alpha.
                    return row
            elif all(
                x and x.resize and _holds(copies.settings, x.resize, height, width)
                for x in required_copies
            ):
                return row
            # Where a lossy copy is all that is left of an image, nothing better can be read.
            is_only_copy = source.virtual_file is not None and bool(source.virtual_file.header())
            is_photo = is_only_copy or copies.are_photos[row - copies.start]
            if copies.is_lossy and is_photo and self._allows_loss(role):
                scale = height / size[0]
                if all(x and _is_enough(x, scale, copies.by_hand) for x in required_copies):
                    best = row
                    if all(x and x.side <= copies.settings.size[0] for x in required_copies):
                        break
        if not is_held and not self.has_missed and (role.is_jpeg or not self.plan.goes_by_records):
            self.has_missed = True
            self.warning_log["not cached"] = (
                f"Some images are new, changed or unreadable since the cache {self.path} was "
                f"built, such as {source.path or 'one in memory'}. They are read from their "
                "source, which is slower. To add them: "
                f"fastload.build_cache(dataset, {str(self.path)!r})"
            )
        return best

    def _digest_of(self, source: Traced) -> bytes:
        if source.virtual_file:
            return source.virtual_file.digest
        if source.fingerprint is None:
            return identity.digest_of(source.contents or b"")
        digest = self.hint(source.fingerprint) if self.trusts_fingerprints else None
        held = digest if self.holds(digest) else self.digest_in_format_1(source.path or "")
        return held or identity.NO_KEY

    def fill(self, records: Records, rows: Rows) -> tuple[Memory, ...]:
        """Copies in the records of these rows, and gives what keeps their addresses valid."""
        if len(self._records):
            np.copyto(records, self._records.take(rows), where=rows >= 0)
        return tuple(self._maps)

    def whole(self) -> Sources:
        count = len(self._records)
        return Sources([None] * count, np.zeros(count, np.int32), self._records, tuple(self._maps))

    def describe(self) -> list[str]:
        counts = np.diff([*(copies.start for copies in self._copies), len(self._records)])
        return [
            f"{self.path} ({copies.settings}; {'lossy' if copies.is_lossy else 'without loss'}) "
            f"has {count:,} images"
            for copies, count in zip(self._copies, counts.tolist(), strict=True)
        ] or [f"{self.path} stands in for the originals"]


def _holds(settings: Settings, resize: ops.Resize, height: int, width: int) -> bool:
    """Whether a record of this size is the result of this resize."""
    held = _holding(resize)
    if resize.size:
        return resize.size == (height, width) and held.method == settings.method
    is_bounded = max(height, width) == settings.max_side != resize.max_side  # A panorama.
    return held == settings and not is_bounded


_holding = functools.lru_cache(maxsize=1024)(Settings.holding)


def _is_enough(required_copy: RequiredCopy, scale: float, by_hand: bool) -> bool:
    """What a person built is used even if it is small."""
    least = _LEAST_OF_A_CROP if required_copy.is_cropped else 0 if by_hand else _LEAST_OF_A_WHOLE
    return not required_copy.is_nearest and scale >= least * min(required_copy.scale, 1)
