"""Originals that are in an object store."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._cache.format import identity
from fastload._cache.format.identity import Keys, Original
from fastload._cache.remote.store import Listed, ObjectStore, StoreError

_READS, _BYTES_UNDER_WAY = 64, 128 << 20


class RemoteOriginals:
    """The listing gives each object's fingerprint, so an unchanged one needs no request."""

    def __init__(self, store: ObjectStore, objects: Sequence[Listed]) -> None:
        self._store = store
        stamps = [f"{store}/{x.name} {x.bytes} {x.stamp}" for x in objects]
        self.fingerprints: Keys = _core.path_keys(stamps)
        self.sizes: NDArray[np.int64] = np.array([x.bytes for x in objects], np.int64)

    def read(self, urls: list[str], places: list[int]) -> Iterator[Original]:
        """In order. Raises StoreError, since no failure may leave an image out."""
        running, held = deque[tuple[Future[Original], int]](), 0
        pool = ThreadPoolExecutor(_READS, "fastload")
        try:
            for url, place in zip(urls, places, strict=True):
                running.append((pool.submit(self._read, url, place), self.sizes[place]))
                held += self.sizes[place]
                while len(running) > 2 * _READS or held > _BYTES_UNDER_WAY:
                    future, size = running.popleft()
                    held -= size
                    yield future.result()
            while running:
                yield running.popleft()[0].result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _read(self, url: str, place: int) -> Original:
        try:
            contents, _ = self._store.get(url.removeprefix(os.path.join(self._store.url, "")))
        except FileNotFoundError:
            raise StoreError(f"{url} was deleted during the build. Run the build again.") from None
        return Original(
            url, contents, identity.digest_of(contents), self.fingerprints[place].tobytes()
        )
