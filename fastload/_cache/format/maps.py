"""Shards in memory, where the engines read their records."""

import mmap
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from fastload import _core
from fastload._cache.format import container
from fastload._cache.format.location import Location
from fastload._cache.format.manifest import Shard
from fastload._cache.remote import staging
from fastload._ir.errors import CacheError
from fastload._ir.sources import Memory, Records, Rows
from fastload._runtime.threads import ThreadPools

# Neighbouring records come in one request. A gap is downloaded where that is the cheaper.
_LONGEST_RUN, _LONGEST_GAP = 4 << 20, 256 << 10
_RUNS_AHEAD = 8  # Under way in the background.


class Maps:
    """Each user has maps of its own, which also serve a forked child."""

    def __init__(self, folder: Location, entries: list[Shard]) -> None:
        self.folder = folder
        self.shards = entries
        self._maps = [self._map(shard) for shard in entries]
        self.addresses = np.array([mapping.address for mapping in self._maps], dtype=np.uint64)

    def _map(self, shard: Shard) -> "_core.Mapping | _Unstaged":
        container.check_size(self.folder, shard.file)
        try:
            mapping = _core.Mapping(f"{self.folder}/{shard.file.name}", False)
        except RuntimeError as error:
            raise self._unreadable(shard, f"could not be mapped into memory ({error})") from None
        if mapping.size != shard.file.bytes:
            raise self._unreadable(shard, "changed while it was being opened")
        return mapping

    def is_intact(self) -> bool:
        """False once a shard has been cut short or deleted. New maps then say what is wrong."""
        try:
            for shard in self.shards:
                container.check_size(self.folder, shard.file)
        except CacheError:
            return False
        return not any(mapping.is_lost for mapping in self._maps)

    def _unreadable(self, shard: Shard, what: str) -> CacheError:
        return CacheError(
            f"In the cache {self.folder}, {shard.file.name} {what}. If something was copying over "
            "it, start again once that has ended. Otherwise check the disk, and run: "
            f"fastload cache verify {self.folder}"
        )

    def damage(self, address: int) -> CacheError | None:
        for shard, mapping in zip(self.shards, self._maps, strict=True):
            if 0 <= address - mapping.address < mapping.size:
                if mapping.is_lost:
                    return self._unreadable(shard, "was cut short, or failed, while being read")
                return container.damage(self.folder, shard.file.name, "has a damaged record")
        return None


class _Unstaged:
    """Addresses for a shard that has no local copy. They read as zeros, and take no memory."""

    is_lost = False

    def __init__(self, size: int) -> None:
        self._memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ)
        self.address, self.size = np.frombuffer(self._memory, np.uint8).ctypes.data, size


class _Run(NamedTuple):
    """Records that have been downloaded, and could not be staged."""

    first: int  # The address that the contents would have in the maps.
    contents: bytes


class _Downloads(list[_Run]):
    def damage(self, address: int) -> None:
        return None


class StagedMaps(Maps):
    """The local copies of remote shards. A record must be fetched before an engine reads it."""

    def __init__(self, folder: Location, entries: list[Shard]) -> None:
        self._copies = {x.file.name: container.staged_copy(x.file) for x in entries}
        super().__init__(folder, entries)
        self._by_address = np.argsort(self.addresses)
        self._lock = threading.Lock()
        self._downloader: ThreadPools | None = None  # That has the background's downloads.

    def _map(self, shard: Shard) -> "_core.Mapping | _Unstaged":
        try:
            return _core.Mapping(self._copies[shard.file.name] or "", True)
        except RuntimeError:  # There was no room for it.
            self._copies[shard.file.name] = None
            return _Unstaged(shard.file.bytes)

    def expect(self, records: Records) -> None:
        """Names all the records that may be fetched."""
        addresses, rows = np.unique(records["address"], return_index=True)
        self._addresses, self._records = addresses[addresses > 0], records[rows[addresses > 0]]
        self._is_staged = np.zeros(len(self._addresses), bool)

    def is_intact(self) -> bool:
        return not any(mapping.is_lost for mapping in self._maps)

    def fetch(self, records: Records, pools: ThreadPools) -> Callable[[], Memory] | None:
        """Starts on those of the records that are this cache's.

        The result waits for them, and points any that could not be staged to memory of its own.
        It is None if all of them are staged.
        """
        addresses = records["address"]
        places = self._addresses.searchsorted(addresses).clip(max=len(self._addresses) - 1)
        wanted = np.flatnonzero((self._addresses[places] == addresses) & ~self._is_staged[places])
        if not len(wanted):
            pools.storage.latency.note(0)
            return None
        started = pools.downloads.submit(self._start, np.unique(places[wanted]), pools)

        def finish() -> Memory:
            held = _Downloads(filter(None, [future.result() for future in started.result()]))
            own = addresses[wanted]
            for first, contents in held:
                inside = (own >= first) & (own < first + len(contents))
                addresses[wanted[inside]] = own[inside] - first + _core.address_of(contents)
            return held

        return finish

    def _start(self, places: Rows, pools: ThreadPools) -> list[Future[_Run | None]]:
        runs = self._runs(self._lacking(places))
        futures = [pools.downloads.submit(self._download, run, pools) for run in runs]
        with self._lock:
            if runs and self._downloader is not pools:
                self._downloader = pools
                rest = self._runs(np.flatnonzero(~self._is_staged))
                rest = [run for run in rest if self._copies[self._shard_at(run[0])[0].file.name]]
                random.Random().shuffle(rest)  # So that a machine's ranks download different ones.
                for _ in range(_RUNS_AHEAD):
                    pools.downloads.submit(self._download_rest, rest, pools)
        return futures

    def _download_rest(self, runs: list[Rows], pools: ThreadPools) -> None:
        """It ends with the epoch, or at an error, which the batch that needs the record raises."""
        if runs and not self._download(runs.pop(), None):
            pools.downloads.submit(self._download_rest, runs, pools)

    def _lacking(self, places: Rows) -> Rows:
        """Another process may have staged some of them."""
        places = places[~self._is_staged[places]]
        self._is_staged[places[_core.have_checksums(self._records[places])]] = True
        return places[~self._is_staged[places]]

    def _runs(self, places: Rows) -> list[Rows]:
        starts = self._addresses[places]
        shards = self.addresses[self._by_address].searchsorted(starts, "right")
        gaps = np.diff(starts) - self._records["length"][places[:-1]]
        is_apart = (
            (gaps > _LONGEST_GAP) | (np.diff(starts // _LONGEST_RUN) > 0) | (np.diff(shards) > 0)
        )
        return np.split(places, np.flatnonzero(is_apart) + 1) if len(places) else []

    def _shard_at(self, place: int) -> tuple[Shard, int]:
        """With its address."""
        ordered = self.addresses[self._by_address]
        number = self._by_address[ordered.searchsorted(self._addresses[place], "right") - 1]
        return self.shards[number], int(self.addresses[number])

    def _download(self, places: Rows, pools: ThreadPools | None) -> _Run | None:
        """None once the records are staged. Raises CacheError."""
        if not len(places := self._lacking(places)):
            return None
        records, (shard, base) = self._records[places], self._shard_at(places[0])
        first, start = int(records["address"][0]), time.perf_counter()
        length = int(records["address"][-1]) + int(records["length"][-1]) - first

        def is_sound(contents: bytes) -> bool:
            moved = records.copy()
            moved["address"] = records["address"] - first + _core.address_of(contents)
            return len(contents) == length and bool(_core.have_checksums(moved).all())

        contents = container.download(self.folder, shard.file, first - base, length, is_sound)
        if pools:
            pools.storage.latency.note(time.perf_counter() - start)
        # Only these records: what lies between them has not been checked.
        ends = records["address"] + records["length"]
        breaks = np.flatnonzero(records["address"][1:] != ends[:-1])
        spans = zip(
            records["address"][np.append(0, breaks + 1)].tolist(),
            ends[np.append(breaks, -1)].tolist(),
            strict=True,
        )
        view = memoryview(contents)
        staging.write(
            self._copies[shard.file.name],
            [(x - base, view[x - first : y - first]) for x, y in spans],
        )
        return _Run(first, contents) if len(self._lacking(places)) else None
