"""Converts the entries of format 1, as they are read.

Its records are known by their originals' paths, sizes and times. Each gets a digest made of those
three, so that the rest of the cache treats it like any other.
"""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._cache.format import container, identity
from fastload._cache.format.identity import Keys
from fastload._cache.format.location import Location
from fastload._cache.format.manifest import Listing, Manifest, Shard

_INDEX = np.dtype(
    [
        ("offset", "<u8"),
        ("block", "<u4"),
        ("block_offset", "<u4"),
        ("length", "<u4"),
        ("checksum", "<u4"),
        ("original_size", "<i4", 2),
        ("size", "<i4", 2),
        ("stamp", "<i8", 2),  # The original's bytes, and its mtime in nanoseconds.
    ]
)
_SAMPLES = np.dtype([("shard", "<u4"), ("row", "<u4"), ("label", "<i8")])


def _read(folder: Location, shard: Shard) -> tuple[NDArray[np.void], list[str], Keys]:
    """Its index, and each record's path and digest. Raises CacheError."""
    old = container.table(folder, shard.file, "index", _INDEX, shard.records)
    paths = [path for some in container.paths(folder, shard.file, shard.records) for path in some]
    paths = identity.absolute(paths, shard.root)
    digests = identity.keys_of(
        hashlib.blake2s(b"%d %d %b" % (size, time, os.fsencode(file)), digest_size=16).digest()
        for file, (size, time) in zip(paths, old["stamp"].tolist(), strict=True)
    )
    return old, paths, digests


def index(folder: Location, shard: Shard, row: np.dtype[np.void]) -> NDArray[np.void]:
    """With the rows of today's format. Raises CacheError."""
    old, _, digests = _read(folder, shard)
    rows = np.zeros(len(old), row)
    for name in (_INDEX.names or ())[:-1]:
        rows[name] = old[name]
    rows["digest"] = digests
    return rows


def files(folder: Location, shards: Sequence[Shard]) -> Iterator[tuple[list[str], Keys]]:
    """The paths and digests that each of format 1 has in place of names. Raises CacheError."""
    return (_read(folder, shard)[1:] for shard in shards if shard.root)


def samples(
    folder: Location, current: Manifest, listing: Listing
) -> tuple[list[str], Keys, NDArray[np.int64]]:
    """The paths, digests and labels of a listing. Raises CacheError."""
    table = container.table(folder, listing.file, "samples", _SAMPLES, listing.images)
    by_name = {shard.file.name: shard for shard in current.shards if shard.root}
    if by_name.keys() >= {*listing.shards}:
        shards = [by_name[name] for name in listing.shards]
        starts, which = np.cumsum([0, *(x.records for x in shards)]), table["shard"]
        if (which < len(shards)).all() and (table["row"] < np.diff(starts)[which]).all():
            numbers, each = starts[which] + table["row"], [*files(folder, shards)]
            paths = [path for some, _ in each for path in some]
            digests = identity.joined(some for _, some in each)
            return [paths[i] for i in numbers.tolist()], digests[numbers], table["label"]
    raise container.damage(folder, listing.file.name, "lists records that do not exist")


def hints(folder: Location, shards: Sequence[Shard], roots: Sequence[str]) -> tuple[Keys, Keys]:
    """Fingerprints and their digests, also for where the files are under `roots` now."""
    keys, digests = [], []
    shards = [shard for shard in shards if shard.root]
    moves = [(old, root) for root in roots for old in _former_homes(shards, root)]
    for shard in shards:
        old, paths, own = _read(folder, shard)
        for before, now in [("/", "/"), *moves]:
            moved = identity.absolute(identity.relative(paths, before), now)
            keys.append(_core.keys_by_date(moved, old["stamp"]))
            digests.append(own)
    return identity.joined(keys), identity.joined(digests)


def _former_homes(shards: Sequence[Shard], root: str) -> list[str]:
    """The folder that a link leads to, and any that is gone and whose files are now under `root`.

    Names, sizes and times are not enough: train/ and val/ may agree in all three.
    """
    verdicts = {os.path.realpath(root): [True]} if shards else {}
    for shard in shards:
        if not os.path.exists(shard.root):
            path, expected = shard.witness
            try:
                same = hashlib.sha256(Path(root, path).read_bytes()).hexdigest() == expected
            except (OSError, ValueError):
                continue
            verdicts.setdefault(shard.root, []).append(same)
    return [old for old, same in verdicts.items() if all(same) and old != root]
