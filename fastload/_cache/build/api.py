"""build_cache for a folder, and for a dataset that lists its files."""

import dataclasses
import sys

from fastload._cache.build import publishing
from fastload._cache.build.builder import Builder
from fastload._cache.build.originals import Originals
from fastload._cache.build.report import BuildReport, warnings_about
from fastload._cache.format import listings
from fastload._cache.format.location import Location
from fastload._cache.format.settings import FILES, Settings
from fastload._ir.errors import CacheError
from fastload._runtime.cores import rank_and_world
from fastload._runtime.warning_log import warn

# Ranks start at slightly different times, and each should get its share.
SECONDS_FOR_OTHER_RANKS = 10
_NAMED = 40  # Of the extensions that are left out.


def build_listed(
    source: Originals, path: Location, settings: Settings, strict: bool, progress: bool
) -> BuildReport:
    """Builds the files, and lists them for CachedDataset."""
    for text in warnings_about(path, source.roots if source.has_own_roots else []):
        warn(text)
    builder = Builder(path, source, settings)
    builder.build(strict=strict, progress=progress, patience=SECONDS_FOR_OTHER_RANKS)
    stored = builder.stored()
    if not stored.any():
        first = next(iter(builder.skipped.items()), ("", ""))
        raise CacheError(f"No image could be read. The first to fail: {first[0]} ({first[1]})")
    builder.name_all()
    masks, resized_masks = builder.masks() if settings.codec == "jpeg" else (0, [])
    if resized_masks and not source.remote:  # For a loader, once the originals are gone.
        whole = dataclasses.replace(source, paths=resized_masks, unreadable={})
        Builder(path, whole, FILES).build(progress=False)
    finished = publishing.Finished(
        source, settings, builder.inventory.digests, stored, builder.skipped
    )
    for text in publishing.publish(path, finished, automatic=False):
        warn(text)

    images, splits = int(stored.sum()), listings.splits_among(source.classes)
    size = sum(shard.file.bytes for shard in builder.held.shards)
    each = size / sum(shard.records for shard in builder.held.shards)
    before = int(builder.inventory.sizes.sum(where=stored & (builder.inventory.sizes > 0)))
    lines = [
        f"{size / 1e6:,.1f} MB on disk with these settings, {each / 1e3:,.1f} kB an image. The "
        f"originals take {before / 1e6:,.1f} MB."
    ]
    if splits:
        lines.append(f"Choose a split with CachedDataset(source={splits[0]!r}).")
    elif source.classes[1:] and source.classes[-1] == listings.TOP_LEVEL_CLASS:
        lines.append("The images beside the class folders are a last class, named '.'.")
    if masks:
        lines.append(
            f"{masks:,} images may be masks, so their files are kept whole. If they are photos, "
            "the codec 'raw' stores only their resized pixels."
        )
    if source.other_files:
        kinds = ", ".join(
            f"{n:,} {x or 'without an extension'}"
            for x, n in source.other_files.most_common(_NAMED)
        )
        more = " and others" if len(source.other_files) > _NAMED else ""
        lines.append(
            f"Ignored {source.other_files.total():,} files that Pillow cannot read: {kinds}{more}."
        )
    parts = f"the splits {', '.join(splits)}" if splits else f"{len(source.classes):,} classes"
    title = f"{path}: {images:,} images in {parts} ({settings})."
    lines += builder.writer.warning_log.values()
    return told(BuildReport(title, images, builder.writer.added, builder.skipped, lines), progress)


def told(report: BuildReport, progress: bool) -> BuildReport:
    if progress and rank_and_world()[0] == 0:
        print(report, file=sys.stderr)
    return report
