"""`fastload cache compact`: the only thing that removes images from a cache."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._cache.format import folder, identity, listings, location, manifest, names, shards
from fastload._cache.format.catalog import Catalog
from fastload._cache.format.identity import Keys
from fastload._cache.format.location import Location
from fastload._cache.format.manifest import Manifest, Names, Shard
from fastload._cache.format.settings import Settings
from fastload._ir.errors import CacheError

IN_MEMORY = "in-memory"  # The source of the images that were no files.

Kept = NDArray[np.bool_]


@dataclass
class Removal:
    """What is to go. `lines` say it."""

    lines: list[str] = field(default_factory=list)
    entries: set[str] = field(default_factory=set)  # Of the manifest, by their files' names.
    strays: list[str] = field(default_factory=list)
    names: list[tuple[Names, Kept]] = field(default_factory=list)
    shards: list[tuple[Shard, Kept]] = field(default_factory=list)


def compact(
    path: Location, forget: Sequence[str], forget_missing: bool, agrees: Callable[[list[str]], bool]
) -> int:
    """Gives the bytes freed. `agrees` is first told what will go. Raises CacheError or OSError."""
    manifest.read(path)
    with contextlib.ExitStack() as stack:
        stack.enter_context(folder.writing(path))
        folder.prepare(path)
        for name in ("listing", "names"):
            stack.enter_context(folder.lock(path, name, wait=True))
        with folder.lock(
            path, "manifest", wait=True
        ):  # Or a builder's new file looks like a stray.
            current = manifest.read(path)
            strays = folder.strays(path, current)
        removal = _plan(path, current, forget, forget_missing)
        removal.strays = strays
        removal.lines += [f"{name}, which is not in the manifest" for name in strays]
        if not agrees(removal.lines):
            return 0
        before = _size(path)
        _remove(path, removal)
        return before - _size(path)


def _size(path: Location) -> int:
    current = manifest.read(path).present(path)
    strays = sum(location.size_of(path, name) for name in folder.strays(path, current))
    return strays + sum(file.bytes for file in current.files())


def _plan(
    path: Location, current: Manifest, forget: Sequence[str], forget_missing: bool
) -> Removal:
    removal, missing = Removal(), current.missing(path)
    if missing and not forget_missing:
        raise CacheError(
            f"In the cache {path}, {', '.join(missing[:3])} is missing, so nothing is removed. If "
            "the cache is being copied, wait for that. If the file is lost, add --forget-missing."
        )
    removal.lines += [f"the entry of {name}, which is missing" for name in missing]
    removal.entries.update(missing)
    removal.entries.update(x.file.name for x in current.listings if {*x.shards} & {*missing})
    current = current.without(removal.entries)
    for source in forget:
        _forget(path, current, source, removal)
    current = current.without(removal.entries)

    dropped = []  # The paths that only a replaced listing has.
    for listing in current.listings:
        if listing.replaced:
            removal.entries.add(listing.file.name)
            removal.lines.append(
                f"the earlier build of {', '.join(listing.roots)}, with {listing.images:,} images"
            )
            paths = listings.read(path, current, listing).paths
            dropped += identity.absolute(paths, listings.base_of(listing.roots))
    needed = [listings.read(path, current, x).digests for x in current.datasets()]
    gone = _core.KeyTable(_core.path_keys([x for x in dropped if not identity.is_there(x)]))
    for entry in current.names:
        files = (identity.absolute(some, entry.root) for some in names.read_paths(path, entry))
        kept = gone.find(identity.joined(map(_core.path_keys, files))) < 0
        needed.append(names.read_table(path, entry)["digest"][kept])
        if not kept.all():
            removal.names.append((entry, kept))
    for settings in dict.fromkeys(shard.settings for shard in current.shards):
        _sift(path, current, settings, identity.joined(needed), removal)
    return removal


def _forget(path: Location, current: Manifest, source: str, removal: Removal) -> None:
    listed = [x for x in current.listings if listings.is_named(x.roots, source)]
    named = [x for x in current.names if listings.is_named([x.root], source)]
    held = [
        x
        for x in current.shards
        if (x.from_memory and source == IN_MEMORY)
        or (x.root and listings.is_named([x.root], source))
    ]
    # A shard of format 1 may also serve the listing of another folder.
    shared = {name for x in current.listings if x not in listed for name in x.shards}
    held = [shard for shard in held if shard.file.name not in shared]
    if not (listed or named or held):
        raise ValueError(f"--forget {source} names nothing in {path}. See: fastload cache info")
    roots = sorted({root for x in listed for root in x.roots} | {x.root for x in named})
    removal.lines += [f"all that the cache knows of {root}" for root in roots]
    if held:
        removal.lines.append(f"{sum(x.records for x in held):,} records of {source}")
    removal.entries.update(x.file.name for group in (listed, named, held) for x in group)


def _sift(
    path: Location, current: Manifest, settings: Settings, needed: Keys, removal: Removal
) -> None:
    """Keeps the last record of each digest that is needed."""
    catalog = Catalog.of(path, current, settings)
    digests, lengths = catalog.digests(), catalog.column("length")
    is_last = catalog.table.find(digests) == np.arange(len(digests))
    is_needed = _core.KeyTable(needed).find(digests) >= 0
    by_place = {name for listing in current.datasets() for name in listing.shards}
    count = size = 0
    for number, shard in enumerate(catalog.shards):
        rows = slice(*catalog.starts[number : number + 2])
        kept = is_last[rows] & (is_needed[rows] | shard.from_memory)
        if shard.root:  # Format 1 keeps no names, and is removed only whole.
            is_listed = any(shard.root in listing.roots for listing in current.listings)
            kept[:] = shard.file.name in by_place or kept.any() or not is_listed
        if not kept.all():
            removal.shards.append((shard, kept))
            count, size = count + int((~kept).sum()), size + int(lengths[rows][~kept].sum())
    if count:
        removal.lines.append(
            f"{count:,} records ({settings}; {size / 1e6:,.1f} MB) that are duplicates, or whose "
            "originals have changed or are no longer in any dataset"
        )


def _remove(path: Location, removal: Removal) -> None:
    """A shard at a time, so that it needs little space, and a kill loses nothing."""
    for name in removal.strays:
        location.delete(path, name)
    emptied = {shard.file.name for shard, kept in removal.shards if not kept.any()}
    folder.update(path, lambda current: current.without(removal.entries | emptied))
    for entry, kept in removal.names:
        names.rewrite(path, [entry], kept)
    for shard, kept in removal.shards:
        if kept.any():
            _rewrite(path, shard, kept)


def _rewrite(path: Location, old: Shard, kept: Kept) -> None:
    catalog = Catalog(path, [old])
    with folder.draft(path, "listing", "shard") as writer:
        shard = shards.ShardWriter(writer)
        for number in np.flatnonzero(kept).tolist():
            shard.copy(*catalog.read(number)[1:])
        new = dataclasses.replace(old, file=shard.finish(), records=len(shard))
        folder.update(path, functools.partial(_exchanged, old, new), [writer])


def _exchanged(old: Shard, new: Shard, current: Manifest) -> Manifest:
    return current.without([old.file.name]).plus(new)
