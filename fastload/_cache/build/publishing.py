"""Makes a finished build the dataset that CachedDataset shows, and hides no image in silence."""

import dataclasses
import json
import os
import zlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._cache.build.originals import Originals
from fastload._cache.format import container, folder, identity, listings, manifest, names
from fastload._cache.format.catalog import Catalog
from fastload._cache.format.identity import Keys
from fastload._cache.format.location import Location
from fastload._cache.format.manifest import File, Listing, Manifest
from fastload._cache.format.settings import FILES, Settings


class Finished(NamedTuple):
    source: Originals
    settings: Settings
    digests: Keys
    stored: NDArray[np.bool_]  # Which of the files have a record.
    skipped: dict[str, str]


def publish_if_whole(
    path: Location, source: Originals, lossy: Settings | None, skipped: dict[str, str]
) -> None:
    """For a loader. A listing of FILES shows the best record that each image has."""
    present = manifest.read(path).present(path)
    by_hand = [x for x in present.datasets() if not x.automatic]
    is_built = any(
        identity.overlap(x, source.roots[0]) for listing in by_hand for x in listing.roots
    )
    if is_built or sum(entry.files for entry in present.names) + len(skipped) < len(source.paths):
        return
    index = names.PathIndex(path, present.names)
    digests = identity.joined(index.find(files) for _, files in identity.in_pieces(source.paths))
    kinds = {
        x.settings for x in present.shards if x.settings.codec != "jpeg" or x.settings == lossy
    }
    held = {x: Catalog.of(path, present, x).table.find(digests) >= 0 for x in kinds}
    stored = np.logical_or.reduce([np.zeros(len(digests), bool), *held.values()])
    lacking = [source.paths[i] for i in np.flatnonzero(~stored)[: len(skipped) + 1].tolist()]
    if stored.any() and skipped.keys() >= {*lacking}:
        whole = [x for x, has in held.items() if (has == stored).all()]
        settings = lossy if lossy in whole else max(whole, key=Settings.faithfulness, default=FILES)
        assert settings
        publish(
            path,
            Finished(source, settings, digests, stored, {x: skipped[x] for x in lacking}),
            True,
        )


def publish(path: Location, build: Finished, automatic: bool) -> list[str]:
    """Lists the files that have records, and gives the warnings. Raises Unwritable.

    An `automatic` listing is a loader's, and is left out if it would hide any image.
    """
    source, (values, keys, digests) = build.source, _contents(build)
    new = Listing(
        File("", 0, 0, {}),
        build.settings,
        tuple(source.roots),
        tuple(source.classes),
        len(keys),
        len(build.skipped),
        automatic,
    )
    with folder.writing(path), folder.lock(path, "listing", wait=True):
        current = manifest.read(path)
        others = current.present(path).datasets()
        for other in others:
            if _holds(path, other, new, values) and (
                other.automatic == automatic and other.roots == new.roots
            ):
                return []
            if automatic and _holds(path, other, new, values) and _is_there(other):
                return []  # A copy of a folder must not make CachedDataset ask for source=.
        lost = _versions(path, current, others, new, keys, digests)
        shown = listings.best(x for x, _ in lost) if lost else None
        becomes_shown = not shown or listings.best([new, shown]) is new
        hidden = [
            (x, files)
            for x, files in lost
            if files and (x.settings == new.settings or (x is shown and becomes_shown))
        ]
        if automatic and hidden:
            return []
        with folder.draft(path, "listing", "listing") as writer:
            for key, value in values.items():
                writer.put(key, value)
            by_hand = any(not x.automatic and x.settings == new.settings for x, _ in lost)
            new = dataclasses.replace(
                new, file=writer.finish(), automatic=automatic and not by_hand
            )
            folder.update(path, lambda now: _with(now, new, lost), [writer])
    return [_warning(path, *x) for x in hidden]


def _contents(
    build: Finished,
) -> tuple[dict[str, bytes | bytearray], Keys, Keys]:
    """The listing's values, and the keys of its paths, and its digests."""
    source, stored, base = build.source, build.stored, listings.base_of(build.source.roots)
    table, paths = bytearray(int(stored.sum()) * listings.SAMPLES.itemsize), bytearray()
    samples = np.frombuffer(table, listings.SAMPLES)
    keys, start = identity.no_keys(len(samples)), 0
    for some, files in identity.in_pieces(source.paths):
        places, labels = np.flatnonzero(stored[some]).tolist(), source.labels[some]
        chosen = identity.relative([files[i] for i in places], base)
        rows = slice(start, start := start + len(places))
        samples["digest"][rows] = build.digests[some][places]
        samples["label"][rows], keys[rows] = [labels[i] for i in places], _core.path_keys(chosen)
        paths += os.fsencode("".join(f"{file}\0" for file in chosen))
    del paths[-1:]
    skipped = json.dumps(build.skipped, sort_keys=True).encode()
    values: dict[str, bytes | bytearray] = {"samples": table, "paths": paths, "skipped": skipped}
    if source.inner_classes:
        values["inner_classes"] = json.dumps(source.inner_classes).encode()
    return values, keys, samples["digest"]


def _holds(
    path: Location, other: Listing, new: Listing, values: dict[str, bytes | bytearray]
) -> bool:
    return (other.settings, other.classes) == (new.settings, new.classes) and all(
        key in other.file.values
        and other.file.values[key].crc32 == zlib.crc32(value)
        and container.value(path, other.file, key) == value
        for key, value in values.items()
    )


def _is_there(listing: Listing) -> bool:
    return any(map(identity.is_there, listing.roots))


def _versions(
    path: Location,
    current: Manifest,
    others: list[Listing],
    new: Listing,
    keys: Keys,
    digests: Keys,
) -> list[tuple[Listing, list[str]]]:
    """The listings of the same dataset, each with the files of it that the new one lacks.

    A folder that is gone counts as the same if most of its files are in the new one, unchanged.
    """
    result, table = [], None
    for other in others:
        if other.roots != new.roots and _is_there(other):
            continue
        try:
            samples = listings.read(path, current, other)
        except container.Missing:  # One of format 1 needs its shards. It stays as it is.
            continue
        table = table or _core.KeyTable(keys)
        rows = table.find(_core.path_keys(samples.paths))
        unchanged = (rows >= 0) & ~identity.differ(digests[rows], samples.digests)
        if other.roots == new.roots or unchanged.mean() > 0.5:
            # A file that has only been renamed is still shown.
            is_lost = (rows < 0) & (_core.KeyTable(digests).find(samples.digests) < 0)
            result.append((other, [samples.paths[i] for i in np.flatnonzero(is_lost).tolist()]))
    return result


def _with(current: Manifest, new: Listing, versions: list[tuple[Listing, list[str]]]) -> Manifest:
    homes = [root for x, _ in versions for root in (*x.former_roots, *x.roots)]
    former = tuple(root for root in dict.fromkeys(homes) if root not in new.roots)
    lost, kept = {x.file.name: files for x, files in versions}, []
    for listing in current.listings:
        if listing.file.name not in lost:
            kept.append(listing)
        elif listing.settings != new.settings:
            # The paths in one of format 1 follow from its roots, so those must stay.
            moved = dataclasses.replace(listing, roots=new.roots, former_roots=former)
            kept.append(listing if listing.shards else moved)
        elif lost[listing.file.name]:
            kept.append(dataclasses.replace(listing, replaced=True))
    listing = dataclasses.replace(new, former_roots=former)
    return dataclasses.replace(current, listings=(*kept, listing))


def _warning(path: Location, listing: Listing, files: list[str]) -> str:
    return (
        f"This build lacks {len(files):,} of the {listing.images:,} images that the cache {path} "
        f"had of {', '.join(listing.roots)}, such as {files[0]}, so CachedDataset no longer shows "
        f"them. They are kept, and source={listing.file.name!r} shows the earlier build, until you "
        "run `fastload cache compact`."
    )
