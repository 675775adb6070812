"""Shares a build among processes, with no process group, on one disk or on a disk each.

The work is cut into chunks, the same way in every process, and whoever takes a chunk's lock does
it. So the share of a rank that dies is taken up by the others.
"""

import hashlib
import time
from collections.abc import Callable, Iterator

from fastload._cache.format import folder
from fastload._cache.format.location import Location
from fastload._runtime.cores import rank_and_world


def chunks_of(count: int) -> list[slice]:
    """Enough to share and for a kill to lose little, and few enough to sync cheaply."""
    size = min(8192, max(-(-count // 64), min(256, -(-count // 4)), 1))
    return [slice(start, start + size) for start in range(0, count, size)]


def lock_name(*what: object) -> str:
    return hashlib.sha256(ascii(what).encode()).hexdigest()[:16]


def claim(
    path: Location,
    chunks: list[int],
    name_of: Callable[[int], str],
    is_begun: Callable[[int], bool],
    patience: float,
) -> Iterator[tuple[int, str]]:
    """Yields each chunk, and its lock's name, while it holds that lock.

    It leaves the other ranks `patience` seconds to turn up before it takes their shares.
    """
    rank, world = rank_and_world()
    mine = [number for number in chunks if number % world == rank % world]
    others = [number for number in chunks if number % world != rank % world]
    deadline, busy = time.monotonic() + patience, []
    for number in mine + others:
        name = name_of(number)
        while number in others and time.monotonic() < deadline and not is_begun(number):
            time.sleep(0.1)
        with folder.lock(path, name, wait=False) as taken:
            if taken:
                yield number, name
            else:
                busy.append((number, name))
    for number, name in busy:
        with folder.lock(path, name, wait=True):
            yield number, name
