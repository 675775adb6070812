"""resident=True: the pixels are uploaded once, and a batch is a table of their addresses."""

import ctypes
import zlib
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np
import torch

from fastload import _core
from fastload._capture.identity import Unsupported
from fastload._delivery.crew import Crew
from fastload._delivery.resident import CHUNK_BYTES, require_room
from fastload._engines.engine import Rendered, Work
from fastload._engines.selfcheck import Reference
from fastload._engines.stage import Stage
from fastload._engines.staged import StagedEngine
from fastload._engines.windows import Supply, Windows
from fastload._source import RecordKind, Records, Rows, Store

_WATCHED = 64


@dataclass(frozen=True)
class Holdings:
    """The rows of a store that can stay on the GPU. Equal ones need no new upload."""

    store: Store = field(compare=False)
    rows: Rows = field(compare=False)
    digest: tuple[int, ...]

    @classmethod
    def of(cls, store: Store, used: Rows) -> "Holdings":
        """Raises Unsupported."""
        records = store.records
        held = np.zeros(len(store.parts) + 1, bool)
        held[used] = records is not None  # A -1 lands on the spare element.
        if records is not None:
            held[:-1] &= np.isin(records["kind"], (RecordKind.ARRAY, RecordKind.RAW))
        rows = np.flatnonzero(held[:-1])
        if records is None or not len(rows):
            raise Unsupported(
                "it needs uncompressed pixels: a dataset of arrays, a raw CachedDataset, or files "
                "with cache= and a transform that begins with a resize."
            )
        # Reading every array in each epoch would cost too much, so a few stand for the rest.
        watched = records[rows[:: -(-len(rows) // _WATCHED)]]
        levels = [zlib.crc32(_middle_row(x)) for x in watched if x["kind"] == RecordKind.ARRAY]
        return cls(
            store, rows, (zlib.crc32(held.data), zlib.crc32(records.view("u1").data), *levels)
        )


def _middle_row(record: np.void) -> bytes:
    (height, width), (down, across, _) = record["size"].tolist(), record["strides"].tolist()
    first = int(record["address"]) + height // 2 * down
    return ctypes.string_at(first + min(across, 0) * (width - 1), abs(across) * (width - 1) + 1)


class ResidentEngine(StagedEngine):
    name = "resident"

    def __init__(
        self, holdings: Holdings, stage: Stage, reference: Reference, stacks: bool, crew: Crew
    ) -> None:
        """Raises DoesNotFit."""
        super().__init__(stage, reference, stacks)
        assert holdings.store.records is not None
        records = holdings.store.records[holdings.rows]
        channels = 3 if records["strides"][:, 2].any() else 1
        ends = np.cumsum(records["size"].prod(axis=1, dtype=np.int64) * channels)
        require_room(stage.cuda, int(ends[-1]))
        # The last row stays empty, for the -1 of a sample that has no home.
        self._pixels = np.zeros(len(holdings.store.records) + 1, _core.PIXELS)
        self._is_cached = np.append(holdings.store.records["kind"] == RecordKind.RAW, False)
        self._decoding = f"{len(records):,} images stay on the device, in {ends[-1] / 1e6:,.1f} MB."
        with stage.cuda.side_stream():
            self._memory = stage.cuda.empty((int(ends[-1]),), torch.uint8)
            self._upload(holdings, records, ends, Windows([()], stage.cuda, False, channels), crew)

    def _upload(
        self, holdings: Holdings, records: Records, ends: Rows, windows: Windows, crew: Crew
    ) -> None:
        whole = records.copy()
        whole["original_size"] = whole["size"]  # So that an empty recipe copies it as it is.
        store = Store(
            [None] * len(whole), np.zeros(len(whole), np.int32), whole, holdings.store.memories
        )
        start = offset = 0
        while start < len(whole):
            end = max(int(np.searchsorted(ends, offset + CHUNK_BYTES, "right")), start + 1)
            chunk = np.arange(start, end)
            supply = windows.start(Work(store, chunk, chunk.view(np.uint64), key=0), crew)()
            pixels = windows.upload(supply, self._memory[offset:]).pixels
            pixels["original_size"] = records["original_size"][chunk]
            self._pixels[holdings.rows[chunk]] = pixels
            self._stage.cuda.wait_on_host(self._stage.cuda.record_event())
            start, offset = end, int(ends[end - 1])

    def start(self, work: Work, crew: Crew) -> Future[Rendered]:
        return crew.finishers.submit(self._finish, work, crew)

    def _finish(self, work: Work, crew: Crew) -> Rendered:
        homes = work.rows if work.store.homes is None else work.store.homes[work.rows]
        supply = Supply(self._pixels.take(homes), self._memory)
        supply.result.cache_hits = int(self._is_cached[homes].sum())
        with self._stage.cuda.side_stream():
            return self._render(work, supply, crew)
