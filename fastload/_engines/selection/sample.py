"""The few images of the user's on which engines are checked."""

import ctypes
import dataclasses
import os
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._engines.gpu.decoders.cpu import CpuDecoder
from fastload._engines.gpu.host import Host
from fastload._engines.gpu.passes import Pixels
from fastload._engines.selfcheck import SAMPLES
from fastload._ir import draws
from fastload._ir.errors import CacheError
from fastload._ir.request import Request
from fastload._ir.sources import RecordKind, Records, Sources
from fastload._runtime.threads import ThreadPools

_CHECKED_PIXELS = 1 << 24  # Fewer are checked once they have so many.
_AT_A_TIME = 2
_LARGE_SAMPLES = 4
_LARGE_SIDE = 2000  # Most crops of such an image are shrunk on the CPU.


@dataclass(frozen=True)
class _Copies:
    """Keeps the addresses of copied records valid."""

    arrays: list[NDArray[np.uint8]]

    def damage(self, address: int) -> CacheError:
        return CacheError("a record of the cache is damaged")


def few_of(
    request: Request, programs: list[_core.Program], pools: ThreadPools
) -> tuple[Request, Pixels]:
    """The samples for the self-check, and their sizes."""
    samples = np.arange(0, len(request.rows), max(-(-len(request.rows) // SAMPLES), 1))
    decoder, pixels = CpuDecoder(Host()), np.zeros(0, _core.PIXELS)
    while len(pixels) < len(samples) and areas(pixels).sum() < _CHECKED_PIXELS:
        more = request.select(samples[len(pixels) :][:_AT_A_TIME])
        pixels = np.concatenate([pixels, decoder.start(more, programs, pools)().pixels])
    return request.select(samples[: len(pixels)]), pixels


def areas(pixels: Pixels) -> NDArray[np.int64]:
    result: NDArray[np.int64] = pixels["size"].prod(axis=1, dtype=np.int64)
    return result


def shrunk_on_the_cpu(
    request: Request, programs: list[_core.Program], pools: ThreadPools
) -> Request:
    """Samples of an image so large that the CPU begins the transform, and other kernels go on."""
    request = request.select(np.arange(min(_LARGE_SAMPLES, len(request.rows))))
    # Each row is the one above it, moved by a pixel, so the image takes next to no memory.
    turns = np.arange(2 * _LARGE_SIDE)[:, None] / (90, 140, 230)
    line = (np.sin(turns) * 100 + 128).astype(np.uint8)
    records = np.zeros(len(request.rows), _core.RECORD)
    records["kind"], records["address"] = RecordKind.ARRAY, line.ctypes.data
    records["size"] = records["original_size"] = _LARGE_SIDE
    records["strides"] = 3, 3, 1
    large = _with_sources(request, [None] * len(records), records, [line])
    if request.params is not None:
        large = draws.with_examples(large, programs, records["size"])
    pixels = CpuDecoder(Host()).start(large, programs, pools)().pixels
    return large.select(np.flatnonzero(pixels["steps_done"]))


class PortableRequest:
    """A request that can be pickled: it has copies of what it needs from this process's memory."""

    def __init__(self, request: Request) -> None:
        files = [request.sources.path(row) for row in request.rows.tolist()]
        records = request.sources.records
        records = np.zeros(len(files), _core.RECORD) if records is None else records[request.rows]
        self._contents = [_contents(record) for record in records]
        self._request = _with_sources(request, [x and os.fspath(x) for x in files], records, [])

    def open(self) -> Request:
        sources = self._request.sources
        assert sources.records is not None
        records = sources.records.copy()
        records["address"] = [array.ctypes.data for array in self._contents]
        for record, array in zip(records, self._contents, strict=True):
            if record["kind"] == RecordKind.ARRAY:
                record["strides"] = array.shape[1] * 3, 3, bool(record["strides"][2])
        return _with_sources(self._request, sources.files, records, self._contents)


def _contents(record: np.void) -> NDArray[np.uint8]:
    address = int(record["address"])
    if record["kind"] != RecordKind.ARRAY:
        length = 0 if record["kind"] == RecordKind.FILE else int(record["length"])
        return np.frombuffer(ctypes.string_at(address, length), np.uint8)
    layout = {"shape": (*record["size"].tolist(), 3), "strides": tuple(record["strides"].tolist())}
    interface = {"version": 3, "typestr": "|u1", "data": (address, True), **layout}
    return np.array(SimpleNamespace(__array_interface__=interface), order="C")


def _with_sources(
    request: Request, files: list[Any], records: Records, arrays: list[NDArray[np.uint8]]
) -> Request:
    """With a row of its own for each sample."""
    sources = Sources(files, request.sources.parts[request.rows], records, (_Copies(arrays),))
    return dataclasses.replace(request, sources=sources, rows=np.arange(len(files)))
