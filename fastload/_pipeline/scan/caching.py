"""Plans and fills the cache of a dataset whose own code must run to find its images."""

import contextlib
import dataclasses
import functools
import statistics
import sys
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fastload import _core
from fastload._cache.build.progress import progress_bar
from fastload._cache.build.report import warnings_about
from fastload._cache.build.traced import CacheBuilder
from fastload._cache.format import folder, identity, manifest
from fastload._cache.format.location import Location
from fastload._cache.format.manifest import Manifest
from fastload._cache.format.settings import Settings
from fastload._cache.read import policy
from fastload._cache.read.binding import builds_holding
from fastload._cache.read.index import CacheIndex
from fastload._cache.read.storage_policy import UNTRACED, Chooser, ImageUse, StoragePolicy, plan_for
from fastload._ir.sources import Rows
from fastload._pipeline.scan import samples as scan
from fastload._pipeline.traced.fetcher import TracingFetcher
from fastload._runtime.cores import rank_and_world

# Runs tasks in other processes, in at most so many at once, and yields their results in order.
Apart = Callable[[Sequence[Callable[[TracingFetcher], Any]], int], Generator[Any, None, None]]

_SCANNED = 24
# A larger dataset is listed only if one of this many samples lacks a record.
_PROBED = 1024
_LISTED_AT_ONCE, _BYTES_AT_ONCE, _HOLDERS_OF_BYTES = 4096, 128 << 20, 4
_ANY_NUMBER = 1 << 16


class NothingToStore(Exception):
    """The message says why."""


def chooser(path: Location, warnings: list[str], by_hand: Settings | None) -> Chooser:
    """Takes the copies that the cache has already, where those will do. Adds to `warnings`."""
    current = manifest.read(path) if folder.exists(path) else Manifest()

    def choose(required: policy.RequiredSize, digests: list[bytes]) -> Settings:
        keys = identity.keys_of(digests)
        settings = by_hand or policy.choose(required, builds_holding(path, current, keys))
        if not by_hand and settings != required.wanted and settings.size[0] < required.side:
            warnings.append(policy.enlarged_warning(path, settings, required))
        return settings

    return choose


@dataclass
class Scan:
    """What a few samples of a dataset showed."""

    path: Location
    length: int
    apart: Apart
    samples: list[list[ImageUse]]
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, path: Location, dataset: Any, apart: Apart) -> "Scan":
        """Raises NothingToStore or CacheError."""
        if not hasattr(dataset, "__len__"):
            raise NothingToStore("the dataset has no length")
        task = functools.partial(scan.image_uses, scan.spread_over(dataset, _SCANNED))
        (samples,) = apart([task], 1)
        if not any(samples):
            raise NothingToStore("the dataset opens no image files")
        root = getattr(dataset, "root", None)
        roots = [str(Path(root).resolve())] if isinstance(root, str | Path) else []
        return cls(
            path, len(dataset), apart, [x for x in samples if x], warnings_about(path, roots)
        )

    def plan(self, raw: bool, by_hand: Settings | None = None) -> StoragePolicy:
        return plan_for(self.samples, chooser(self.path, self.warnings, by_hand), raw)

    def reads_untraced_images(self) -> bool:
        task = functools.partial(
            scan.images_of, scan.spread_over(range(self.length), _SCANNED), None
        )
        (found,) = self.apart([task], 1)
        return any(number == UNTRACED for number, _ in found)

    def fill(self, builder: CacheBuilder) -> None:
        """Runs all of the dataset once, without pixels. Raises Unwritable or CacheError."""
        held = statistics.fmean(sum(x.length for x in y if not x.file) for y in self.samples)
        step = min(_LISTED_AT_ONCE, int(_BYTES_AT_ONCE / (held + 1)) + 1, self.length // 4 + 256)
        chunks = [range(self.length)[i : i + step] for i in range(0, self.length, step)]
        rank, world = rank_and_world()
        first = len(chunks) * (rank % world) // world  # So that ranks encode different chunks.
        chunks = chunks[first:] + chunks[:first]
        tasks = [functools.partial(scan.images_of, x, builder.plan.count) for x in chunks]
        results = self.apart(tasks, _HOLDERS_OF_BYTES if held else _ANY_NUMBER)
        shown = builder.progress and len(chunks) > 1
        with (
            progress_bar("Finding the images", self.length, " samples", shown) as bar,
            contextlib.closing(results),
        ):
            for chunk, found in zip(chunks, results, strict=True):
                builder.add(found, f"samples {chunk.start:,} to {chunk.stop - 1:,}")
                bar.update(len(chunk))
        builder.finish()

    def is_served_by(self, index: CacheIndex) -> bool:
        """Whether samples from all over it need neither reading nor encoding."""
        spread = [*range(0, self.length, self.length // _PROBED or 1), self.length - 1]
        (found,) = self.apart([functools.partial(scan.images_of, spread, index.plan.count)], 1)
        for number, image in found:
            digest: bytes | None
            if isinstance(image, bytes):
                digest = identity.digest_of(image)
            elif (fingerprint := _core.fingerprint(image))[1] >= 0:
                digest = index.hint(fingerprint[0]) or index.digest_in_format_1(image)
            else:
                continue  # It is gone, so nothing more could be stored of it.
            if index.plan.slot(number).copies and not index.holds(digest):
                return False
        return True

    def agrees_with(self, index: CacheIndex) -> bool:
        """A file system that makes up its times may give new files the old fingerprints."""
        seen = (x for sample in self.samples for x in sample if x.file)
        return all(index.hint(_core.fingerprint(x.file or "")[0]) in (None, x.digest) for x in seen)


@dataclass(frozen=True)
class CacheLookup:
    """What a loader takes from its cache."""

    index: CacheIndex
    warnings: list[str]
    is_listed: bool  # Whether all of the dataset has been looked at.
    rows: Rows | None = None  # Of the dataset's records in index.whole(), for resident=True.

    @property
    def descriptions(self) -> list[str]:
        return self.index.describe()

    def is_current(self) -> bool:
        return self.index.is_intact() and (self.is_listed or not self.index.has_missed)


def lookup_for(seen: Scan, resident: bool, lists: bool) -> CacheLookup:
    """Builds what the cache lacks. Raises NothingToStore or CacheError."""
    plan = seen.plan(resident)
    if any(x.is_gone for sample in seen.samples for x in sample):
        plan = dataclasses.replace(plan, lacks_originals=True)
    if not plan.copies() and not plan.lacks_originals:
        raise NothingToStore(
            "the dataset's code needs every pixel of its images, since no resize comes first"
        )
    if folder.exists(seen.path) and seen.length > _PROBED and not (resident or lists):
        index = CacheIndex(seen.path, plan)
        if seen.agrees_with(index) and seen.is_served_by(index):
            return CacheLookup(index, seen.warnings, False)
        del index
    builder, warnings = (
        CacheBuilder(seen.path, plan, progress=sys.stderr is not None),
        seen.warnings,
    )
    try:
        seen.fill(builder)
    except folder.Unwritable as error:
        if not folder.exists(seen.path):
            raise
        warnings = [*warnings, f"{error} What it lacks is read from its source."]
    if not folder.exists(seen.path):
        raise NothingToStore("none of the dataset's images could be stored")
    index = CacheIndex(seen.path, plan)
    index.trusts_fingerprints = seen.agrees_with(index)
    rows = index.rows_of(builder.digests()) if resident else None
    return CacheLookup(index, [*warnings, *builder.warning_log.values()], True, rows)


def lookup_for_iterable(path: Location) -> CacheLookup | str:
    """What the cache holds, since such a dataset cannot be read ahead of time. Else the cause."""
    shards = manifest.read(path).shards if folder.exists(path) else ()
    plan = StoragePolicy.of_all(shard.settings for shard in shards)
    if not plan.copies():
        return (
            "a loader cannot read an IterableDataset ahead of time. First build the cache with "
            f"fastload.build_cache(dataset, {str(path)!r})"
        )
    return CacheLookup(CacheIndex(path, plan), warnings_about(path, []), True)
