"""The one lookup: from a file's fingerprint or contents to its digest, and then to a record."""

import contextlib
import enum
import functools
import mmap
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._cache.build.filler import Filler, Offer
from fastload._cache.build.report import warnings_about
from fastload._cache.format import identity
from fastload._cache.format.identity import Keys, Original
from fastload._cache.format.location import Location
from fastload._cache.format.settings import FILES, Settings
from fastload._cache.format.shards import Codec
from fastload._cache.read import policy
from fastload._cache.read.index import CacheIndex
from fastload._cache.read.storage_policy import Image, StoragePolicy, Stored, serves
from fastload._cache.read.uses import Use, by_short_side

CONFIRMED_FILES = 4  # They are read although their fingerprints match, if those are doubtful.
_MOST_RESIZES = 8  # With more sizes than this, a dataset probably draws them.
_UNKNOWN_LENGTH = 1 << 40


class Flags(enum.IntEnum):
    """The bytes in which a loader's forked processes share what they learn of the storage."""

    CONFIRMED, IS_DISTRUSTED, IS_FAR = 0, 1, 2


class Ranking(NamedTuple):
    """The best record of each digest, for one use."""

    table: _core.KeyTable
    rows: NDArray[np.int32]  # With a last of -1, for the digests that the table lacks.
    is_final: NDArray[np.bool_]  # Whether no better record is worth making.
    is_lossy: NDArray[np.bool_]

    def find(self, digests: Keys) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
        places = self.table.find(digests)
        return self.rows[places], self.is_final[places]


class CacheLookup:
    """What one epoch takes from a cache. What it lacks goes to the filler, for later epochs."""

    def __init__(
        self,
        path: Location,
        storage_policy: StoragePolicy,
        roots: Sequence[str] = (),
        by_hand: bool = False,
    ) -> None:
        """`by_hand` is for build_cache. Raises CacheError."""
        self.path, self.policy, self.roots = path, storage_policy, roots
        self.flags = mmap.mmap(-1, len(Flags))
        self.warning_log: dict[str, str] = {}  # By topic.
        self._by_hand = storage_policy.lossy if by_hand else None
        self._fillers: dict[int, Filler] = {}  # By process.
        self._open()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.policy, self.roots)

    def _open(self) -> None:
        self.index = index = CacheIndex(self.path, self.roots)
        self.ranked = functools.lru_cache(maxsize=256)(
            functools.partial(self.policy.ranked, kinds=index.kinds, by_hand=index.by_hand)
        )
        self._resizes = {x for x in index.kinds if x.codec == "raw" and x.size}
        self.warnings = warnings_about(self.path, [*map(os.path.realpath, self.roots)])

    @property
    def filler(self) -> Filler:
        if (process := os.getpid()) not in self._fillers:
            self._fillers.setdefault(process, Filler(self.path, self._by_hand))
        return self._fillers[process]

    def refresh(self) -> None:
        """Takes in what has been stored since. Raises CacheError."""
        self.flush()
        if not self.index.is_current():
            self._open()

    def for_next_epoch(self) -> "CacheLookup":
        """A copy if anything has changed, as an earlier epoch may still run. Raises CacheError."""
        self.flush()
        if self.index.is_current():
            return self
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other._open()
        return other

    def flush(self) -> None:
        self.filler.flush()

    def all_warnings(self) -> dict[str, str]:
        return self.warning_log | self.filler.warning_log

    def trusts(self, path: str, key: int, is_coarse: bool) -> bool:
        """Whether a fingerprint that matches is believed. A file system may make up its times."""
        flags, hints = self.flags, self.index.hints
        if flags[Flags.CONFIRMED] < CONFIRMED_FILES and hints.is_doubtful(key, is_coarse):
            flags[Flags.CONFIRMED] += 1
            with contextlib.suppress(OSError):
                if Original.read(path).digest != hints.digest(key):
                    flags[Flags.IS_DISTRUSTED] = 1
                    self.filler.forget_fingerprints(self.index.present.names)
        return not flags[Flags.IS_DISTRUSTED]

    def find(self, digest: bytes, use: Use, image: Image) -> tuple[int, bool]:
        """The row of the best record or -1, and whether no better one is worth making."""
        for settings, is_lossy in self.ranked(use):
            kind = self.index.kinds[settings]
            if (row := kind.table.get(digest)) < 0:
                continue
            record = Stored._make(self.index.stored[row + kind.start].item())
            is_same = record[:2] == image[:2] or settings == FILES
            if is_same and serves(settings, is_lossy, use, record, image):
                if is_lossy and record.codec != Codec.FILE:
                    self.note_loss(settings, use)
                is_final = is_lossy or (settings.size and not self.policy.lossy)
                return row + kind.start, bool(
                    is_final or self.holds(self.wanted(use, image), digest)
                )
        return -1, False

    def ranking(self, use: Use, may_lose: bool, also: Sequence[Settings] = ()) -> Ranking:
        """As `find`, for all the records at once, of images that are read as RGB.

        The kinds in `also` serve where no other does.
        """
        index, parts = self.index, []
        for settings, is_lossy in [*self.ranked(use), *((x, None) for x in also)]:
            kind = index.kinds[settings]
            record = kind.columns()
            is_file = (record.codec == Codec.FILE) | (settings == FILES)
            channels = np.where(record.channels == 1, 1, 3)
            length = np.where(is_file, record.length, _UNKNOWN_LENGTH * bool(settings.size))
            image = Image(*record[:2], channels, length, may_lose, True)
            serving = is_lossy is None or serves(settings, is_lossy, use, record, image)
            rows = np.flatnonzero(np.broadcast_to(serving, len(kind.digests)))
            is_final = np.full(len(kind.digests), is_lossy is not False)
            is_open = ~is_final
            for wanted, holds in self.policy.wanted(use, image):
                if wanted == settings or (settings.codec == "raw" and wanted != self.policy.lossy):
                    is_final |= is_open & holds
                elif wanted in index.kinds:
                    is_final |= (
                        is_open & holds & (index.kinds[wanted].table.find(kind.digests) >= 0)
                    )
                is_open &= np.logical_not(holds)
            parts.append(
                (rows + kind.start, is_final[rows], ~is_file[rows] & (is_lossy is not False))
            )
        none = np.array([-1]), np.array([False]), np.array([False])
        rows, is_final, loses = (np.concatenate(x) for x in zip(*parts[::-1], none, strict=True))
        return Ranking(
            _core.KeyTable(index.digests[rows[:-1]]), rows.astype(np.int32), is_final, loses
        )

    def holds(self, settings: Settings, digest: bytes) -> bool:
        kind = self.index.kinds.get(settings)
        return kind is not None and kind.table.get(digest) >= 0

    def wanted(self, use: Use, image: Image) -> Settings:
        if use.resize:
            use = use._replace(resize=by_short_side(use.resize, image[:2]))
        for settings, holds in self.policy.wanted(use, image):
            is_resize = settings.codec == "raw" and bool(settings.size)
            if holds and is_resize and len(self._resizes) < _MOST_RESIZES:
                self._resizes.add(settings)
            if holds and (
                settings in self._resizes or not is_resize or settings == self.policy.lossy
            ):
                return settings
        return FILES

    def offer(
        self, original: Original, use: Use, image: Image, is_final: bool, **details: Any
    ) -> Offer:
        """For an image whose record, or whose name, the cache lacks."""
        if is_final:
            return Offer(original, (), **details)
        wanted = self.wanted(use, image)
        if self.is_copy(wanted) and self.holds(wanted, original.digest):  # It may be a mask.
            wanted = self.wanted(use, image._replace(may_lose=False))
        return Offer(original, (wanted,), self.is_copy(wanted), **details)

    def is_copy(self, settings: Settings) -> bool:
        return settings == self.policy.lossy or settings.codec == "photo"

    def note_loss(self, settings: Settings, use: Use) -> None:
        if settings.size[0] < use.side and "enlarged" not in self.warning_log:
            self.warning_log["enlarged"] = policy.enlarged_warning(
                self.path, settings.size[0], use.side
            )

    def describe(self, is_lossy: Callable[[Settings], bool | None]) -> list[str]:
        """`is_lossy` gives None for a kind that this loader has no use for."""
        counts = {x: len(kind.digests) for x, kind in self.index.kinds.items()}
        if self.policy.lossy:
            counts.setdefault(self.policy.lossy, 0)
        return [
            f"{self.path} ({kind}; {'lossy' if loses else 'without loss'}) has {count:,} images"
            for kind, count in counts.items()
            if (loses := is_lossy(kind)) is not None
        ] or [f"{self.path} fills as the batches pass"]


def original_of(
    path: str | None,
    contents: bytes | None,
    digest: bytes | None,
    fingerprint: identity.Fingerprint | None,
) -> Original:
    """A fingerprint counts only if the file could not have changed without changing it."""
    digest = digest or (identity.digest_of(contents) if contents is not None else identity.NO_KEY)
    if fingerprint is None or fingerprint.unsettled:
        return Original(path, contents, digest)
    return Original(path, contents, digest, fingerprint.key, fingerprint.by_path)
