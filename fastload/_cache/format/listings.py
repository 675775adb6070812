"""Listings: which images make up a finished dataset, in what order, and with what labels."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastload._cache.format import container, identity, legacy
from fastload._cache.format.identity import KEY, Keys
from fastload._cache.format.location import Location
from fastload._cache.format.manifest import Listing, Manifest
from fastload._ir.errors import CacheError

SAMPLES = np.dtype([("digest", *KEY), ("label", "<i8")])
TOP_LEVEL_CLASS = "."

_SPLIT = re.compile(
    r"(?i)(.+[_-])?(train|training|val|valid|validation|test|testing|dev|eval)([_-]?(\d+|set|data))?"
)


@dataclass(frozen=True)
class Samples:
    paths: list[str]  # Relative to base_of(listing.roots).
    digests: Keys
    labels: NDArray[np.int64]


def base_of(roots: Iterable[str]) -> str:
    roots = list(roots)
    return os.path.commonpath(roots) if roots[1:] else roots[0]


def read(path: Location, current: Manifest, listing: Listing) -> Samples:
    """Raises CacheError."""
    if listing.shards:
        paths, digests, labels = legacy.samples(path, current, listing)
        return Samples(identity.relative(paths, base_of(listing.roots)), digests, labels)
    table = container.table(path, listing.file, "samples", SAMPLES, listing.images)
    paths = [x for some in container.paths(path, listing.file, listing.images) for x in some]
    return Samples(paths, table["digest"], table["label"])


def read_skipped(path: Location, listing: Listing) -> dict[str, str]:
    """Raises CacheError."""
    try:
        return dict(json.loads(container.value(path, listing.file, "skipped")))
    except (ValueError, TypeError, RecursionError):
        raise container.damage(path, listing.file.name, "has no list of skipped files") from None


def splits_among(folders: Iterable[str]) -> list[str]:
    """Those that are named as splits. One alone, such as "train", may well be a class."""
    splits = [name for name in folders if _SPLIT.fullmatch(name)]
    return splits if len(splits) > 1 else []


def _read_inner_classes(path: Location, listing: Listing) -> set[str]:
    """With those that hold no image, and so are in no sample's path."""
    if "inner_classes" not in listing.file.values:
        return set()
    try:
        return {*map(str, json.loads(container.value(path, listing.file, "inner_classes")))}
    except (ValueError, TypeError, RecursionError):
        raise container.damage(path, listing.file.name, "has no list of classes") from None


def split(
    path: Location, listing: Listing, samples: Samples, name: str
) -> tuple[Samples, list[str]]:
    """One split, and its classes. Those are the folders in any split, so that labels agree."""
    splits = splits_among(listing.classes)
    parts = [file.split(os.sep, 2) for file in samples.paths]
    kinds = [x[1] if len(x) > 2 else TOP_LEVEL_CLASS for x in parts]
    found = {kind for kind, x in zip(kinds, parts, strict=True) if x[0] in splits}
    chosen = [i for i, x in enumerate(parts) if x[0] == name]
    classes = sorted(found - {TOP_LEVEL_CLASS} | _read_inner_classes(path, listing))
    classes += {kinds[i] for i in chosen} & {TOP_LEVEL_CLASS}
    numbers = {kind: number for number, kind in enumerate(classes)}
    chosen.sort(key=lambda i: numbers[kinds[i]])
    labels = np.array([numbers[kinds[i]] for i in chosen], np.int64)
    return Samples([samples.paths[i] for i in chosen], samples.digests[chosen], labels), classes


def best(listings: Iterable[Listing]) -> Listing:
    """The one that a CachedDataset shows, of those of one folder."""
    return max(listings, key=lambda x: (min(x.settings.size, default=0), x.settings.quality or 101))


def choose(path: Location, current: Manifest, source: str | None) -> tuple[Listing, str | None]:
    """The listing that `source` names, and the split. Raises CacheError or ValueError."""
    for listing in current.listings:
        if source == listing.file.name:
            return listing, None
    listings = current.datasets()
    if not listings:
        raise CacheError(
            f"The cache {path} holds no finished dataset: its build was interrupted, or it was "
            "made for a Subset or a Dataset of your own, which trains from it with cache=. To "
            f"finish it for a folder: fastload cache build SRC {path}"
        )
    fitting: list[tuple[Listing, str | None]] = [
        (x, None) for x in listings if source is None or is_named(x.roots, source)
    ]
    if source and not fitting:
        fitting = [(x, None) for x in listings if is_named(x.former_roots, source)] or [
            (x, name)
            for x in listings
            for name in splits_among(x.classes)
            if is_named([os.path.join(root, name) for root in (*x.roots, *x.former_roots)], source)
        ]
    if len({(listing.roots, name) for listing, name in fitting}) != 1:
        names = {", ".join(x.roots) + _splits_text(x) for x in listings}
        raise ValueError(
            f"The cache {path} holds the images of {' and '.join(sorted(names))}. Choose one with "
            "source=, by its path or by the end of its path."
        )
    return best(listing for listing, _ in fitting), fitting[0][1]


def _splits_text(listing: Listing) -> str:
    splits = splits_among(listing.classes)
    return f" (with the splits {', '.join(splits)})" if splits else ""


def is_named(roots: Iterable[str], source: str) -> bool:
    parts, whole = Path(source).parts, str(Path(source).expanduser().resolve())
    return any(x == whole or Path(x).parts[-len(parts) :] == parts for x in roots)
