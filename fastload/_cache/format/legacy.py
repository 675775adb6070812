"""The shards of format 1, whose records are known by their originals' paths, sizes and times.

Each gets a digest made of those three, so that the rest of the cache treats it like any other.
"""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastload._cache.format import container, identity
from fastload._cache.format.identity import Keys
from fastload._cache.format.location import Location
from fastload._cache.format.manifest import Shard

INDEX = np.dtype(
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
SAMPLES = np.dtype([("shard", "<u4"), ("row", "<u4"), ("label", "<i8")])

_START_OF_1981 = 347_155_200 * 10**9  # Archives whose times are zeroed say 1970 or 1980.


def paths(folder: Location, shard: Shard) -> list[str]:
    """Raises CacheError."""
    found = [path for some in container.paths(folder, shard.file, shard.records) for path in some]
    return identity.absolute(found, shard.root)


def digests(files: list[str], sizes_and_times: NDArray[np.int64]) -> Keys:
    return identity.keys_of(
        hashlib.blake2s(b"%d %d %b" % (size, time, os.fsencode(file)), digest_size=16).digest()
        for file, (size, time) in zip(files, sizes_and_times.tolist(), strict=True)
    )


def digests_now(files: Sequence[str], moved: dict[str, str]) -> Keys:
    """Those that records of these files would have. None where the time says nothing."""
    result = identity.no_keys(len(files))
    for some, found in identity.states(files):
        names = list(files[some])
        for old, new in moved.items():
            names = identity.absolute(identity.relative(names, new), old)
        result[some] = digests(names, found[:, 2:4]) * (found[:, 3:4] >= _START_OF_1981)
    return result


def digest_now(file: str) -> bytes:
    """As `digests_now`, for one file that has not moved. Raises OSError."""
    status = os.stat(file)
    if status.st_mtime_ns < _START_OF_1981:
        return identity.NO_KEY
    return digests(
        [os.path.normpath(file)], np.array([[status.st_size, status.st_mtime_ns]])
    ).tobytes()


def moved_roots(shards: Sequence[Shard], root: str) -> dict[str, str]:
    """The folders of these shards which are gone, and whose files are now under `root`.

    Names, sizes and times are not enough: train/ and val/ may agree in all three.
    """
    verdicts: dict[str, list[bool]] = {}
    for shard in shards:
        if shard.root and shard.root != root and not os.path.exists(shard.root):
            path, expected = shard.witness
            try:
                same = hashlib.sha256(Path(root, path).read_bytes()).hexdigest() == expected
            except (OSError, ValueError):
                continue
            verdicts.setdefault(shard.root, []).append(same)
    return {old: root for old, same in verdicts.items() if all(same)}
