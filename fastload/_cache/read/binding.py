"""DataLoader(cache=): finds each file's record, after building the cache if need be."""

import dataclasses
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastload._cache.build import datasets, masks, publishing
from fastload._cache.build.builder import Builder
from fastload._cache.build.inventory import Inventory
from fastload._cache.build.originals import Originals
from fastload._cache.build.report import warnings_about
from fastload._cache.format import folder, identity, legacy, manifest
from fastload._cache.format.catalog import Catalog
from fastload._cache.format.identity import Keys
from fastload._cache.format.location import Location
from fastload._cache.format.manifest import Listing, Manifest, Shard
from fastload._cache.format.maps import Maps
from fastload._cache.format.settings import Settings
from fastload._cache.read import policy
from fastload._cache.read.freshness import Freshness, gone_warning
from fastload._compile.datasets.leaves import Leaf
from fastload._compile.datasets.table import Part
from fastload._ir.sources import Indexing, Records, Rows

# The fingerprints of this many files are compared at the start of an epoch, in about 50 ms.
_FEW_FILES = 1 << 15


@dataclass(frozen=True)
class _Bound:
    key: tuple[Any, ...]
    paths: Sequence[str]
    fingerprints: Keys
    records: Records
    maps: Maps
    description: str
    warnings: list[str]
    freshness: Freshness | None  # Otherwise all the fingerprints are compared before each epoch.

    def is_current(self) -> bool:
        if self.freshness and self.freshness.has_changes:
            return False
        are_unchanged = identity.seem_unchanged if self.freshness else identity.are_unchanged
        return self.maps.is_intact() and are_unchanged(self.paths, self.fingerprints)


@dataclass
class CacheBinding:
    leaves: list[Leaf]
    descriptions: list[str]
    warnings: list[str]
    freshness: list[tuple[int, Freshness]]  # For each batch to check, with their first rows.


class Binder:
    """Remembers what it found, so that a later epoch only has to check the files' fingerprints."""

    def __init__(self) -> None:
        self._bound: dict[int, _Bound] = {}

    def attach(
        self,
        path: Location,
        indexing: Indexing,
        leaves: Sequence[Leaf],
        parts: Sequence[Part],
        raw: bool = False,
    ) -> CacheBinding:
        """The leaves, with records: uncompressed ones if `raw`. Raises CacheError."""
        result, start = CacheBinding([], [], [], []), 0
        in_use = np.zeros(sum(len(leaf.labels) for leaf in leaves) + 1, dtype=bool)
        in_use[indexing.all_rows()] = True  # A -1 lands on the spare element.
        for number, (leaf, part) in enumerate(zip(leaves, parts, strict=True)):
            used = np.flatnonzero(in_use[start : start + len(leaf.labels)])
            start += len(leaf.labels)
            try:
                if leaf.records is not None:
                    raise policy.Unsuitable("the images are in memory, or in a cache, already")
                required = policy.required_size_of(part.transform.compiled.operations)
                bound = self._bind(number, path, leaf, used, required.raw() if raw else required)
            except policy.Unsuitable as cause:
                result.leaves.append(leaf)
                result.descriptions.append(f"not used, because {cause}")
                result.warnings.append(f"The cache is not used: {cause}.")
                continue
            result.leaves.append(
                dataclasses.replace(leaf, records=bound.records, memory=bound.maps)
            )
            result.descriptions.append(bound.description)
            result.warnings += bound.warnings
            if bound.freshness:
                result.freshness.append((start - len(leaf.labels), bound.freshness))
        return result

    def _bind(
        self, number: int, path: Location, leaf: Leaf, used: Rows, required: policy.RequiredSize
    ) -> _Bound:
        key = path, required, used.tobytes(), leaf.files
        bound = self._bound.pop(number, None)
        if bound is None or bound.key != key or not bound.is_current():
            may_assume = bound is None or bound.key != key
            del bound  # Its tables are freed first.
            bound = _bind(key, path, leaf, used, required, may_assume)
        self._bound[number] = bound
        return bound


def _bind(
    key: tuple[Any, ...],
    path: Location,
    leaf: Leaf,
    used: Rows,
    required: policy.RequiredSize,
    may_assume: bool,
) -> _Bound:
    """Raises policy.Unsuitable or CacheError."""
    source = datasets.of_leaf(leaf)
    # Pixels that stay on the GPU are not fetched a batch at a time.
    files, checks_batches = source.paths, len(used) > _FEW_FILES and not required.only_raw
    is_whole = len(used) == len(source.paths)
    if not is_whole:
        source.paths = [source.paths[i] for i in used.tolist()]
    warnings = warnings_about(path, source.roots if source.has_own_roots else [])
    inventory = Inventory(path, source.paths, checks_batches and may_assume)
    present = inventory.refresh()
    own = _builds_of(present, source.roots[0])
    settings = policy.choose(required, [*own] or builds_holding(path, present, inventory.probes))
    is_exact = required.resize is not None and settings == required.wanted
    if not is_exact and (required.is_nearest or masks.files_may_be_masks(source.paths)):
        if required.resize is None:
            raise policy.Unsuitable("the images may be masks, which a smaller copy would change")
        settings, is_exact = required.wanted, True
    is_finished = any(listing.settings == settings for listing in own)

    catalog, found = _look_up(inventory, source, settings)
    wants_listing = len(used) and is_whole and not is_finished and datasets.has_whole_labels(source)
    if wants_listing or (found < 0).any():
        del catalog
        # What has changed since a finished build is left for its owner to add.
        adds = not is_finished or manifest.read(path).shards != present.shards
        if inventory.is_assumed and (adds or not identity.is_set(inventory.digests).all()):
            return _bind(key, path, leaf, used, required, False)
        warnings += _build(Builder(path, source, settings, inventory), adds, bool(wants_listing))
        catalog, found = _look_up(inventory, source, settings)
        if is_finished and (found < 0).any():
            warnings.append(
                f"{(found < 0).sum():,} of {len(found):,} files are new, changed or unreadable "
                f"since the cache {path} was built, such as {source.paths[int(found.argmin())]}. "
                "They are read from their source, which is slower. "
                + _how_to_update(path, source.roots[0], settings)
            )
    if (gone := (inventory.sizes < 0) & (found >= 0)).any():
        warnings.append(gone_warning(path, source.paths[int(gone.argmax())]))
    if not is_exact and settings.size[0] < required.side:
        warnings.append(policy.enlarged_warning(path, settings, required))

    fingerprints, numbers = inventory.fingerprints, np.full(len(leaf.labels), -1)
    # Where the original is gone, its copy is all there is.
    are_doubtful = catalog.may_be_masks(found) & ~gone & (not is_exact)
    numbers[used] = np.where(are_doubtful, -1, found)
    del inventory
    records, maps = catalog.map(numbers)
    if is_exact and required.resize and required.resize.max_side != settings.max_side:
        records["kind"][records["size"].max(axis=1) == settings.max_side] = 0  # Bounded panoramas.
    effect = "the transform's own first resize" if is_exact else "lossy"
    description = (
        f"{path} ({settings}; {effect}) has {(found >= 0).sum():,} of {len(used):,} images"
    )
    if are_doubtful.any():
        description += f", of which {are_doubtful.sum():,} may be masks, and come from their files"
    freshness = Freshness(path, files, fingerprints) if checks_batches else None
    if freshness and not is_whole:
        freshness.fingerprints = identity.no_keys(len(files))
        freshness.fingerprints[used] = fingerprints
    return _Bound(key, source.paths, fingerprints, records, maps, description, warnings, freshness)


def _look_up(inventory: Inventory, source: Originals, settings: Settings) -> tuple[Catalog, Rows]:
    shards = [shard for shard in inventory.refresh().shards if shard.settings == settings]
    catalog = Catalog(inventory.folder, shards)
    inventory.patch_loader(shards, source.roots, catalog.table)
    return catalog, catalog.table.find(inventory.digests)


def _builds_of(present: Manifest, root: str) -> list[Listing]:
    moved = legacy.moved_roots(present.shards, root)
    return [
        listing
        for listing in present.datasets()
        if any(identity.overlap(moved.get(x, x), root) for x in listing.roots)
    ]


def builds_holding(path: Location, present: Manifest, digests: Keys) -> list[Listing | Shard]:
    """The finished builds whose settings hold most of these originals, wherever those are now."""
    holding = {
        settings
        for settings in {build.settings for build in present.builds()}
        if 2 * (Catalog.of(path, present, settings).table.find(digests) >= 0).sum() > len(digests)
    }
    return [build for build in present.builds() if build.settings in holding]


def _build(builder: Builder, adds: bool, lists: bool) -> list[str]:
    """A broken file is left out in silence here, since it raises or is skipped at its batch."""
    progress, inventory = sys.stderr is not None, builder.inventory
    try:
        if not adds and (~identity.is_set(inventory.digests) & (inventory.sizes >= 0)).any():
            builder.build(progress=progress, encodes=False)
        if adds or not builder.stored().any():
            builder.build(progress=progress)
        if lists and builder.stored().any():
            publishing.publish(builder, automatic=True)
    except folder.Unwritable as error:
        if not folder.exists(builder.path):
            raise
        if builder.stored().all():
            return []
        if builder.store.shards:
            builder.identify()
        if lacking := (~builder.stored()).sum():
            return [f"{error} {lacking:,} files are read from their source."]
        return [f"{error} Until then, each run reads these files once, to recognise them."]
    return [*builder.store.warning_log.values()]


def _how_to_update(path: Location, root: str, settings: Settings) -> str:
    size, quality = settings.size[0], settings.quality
    if settings != Settings.chosen(size, settings.codec, quality or 1):
        return "Delete the cache to have it built again."
    options = f"--codec {settings.codec} --size {size}" + (
        f" --quality {quality}" if quality else ""
    )
    return f"To add them: fastload cache build {root} {path} {options}"
