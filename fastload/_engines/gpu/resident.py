"""Which rows of a dataset resident=True can keep on the GPU, and whether they have changed."""

import ctypes
import zlib
from dataclasses import dataclass, field

import numpy as np

from fastload._ir.errors import Unsupported
from fastload._ir.sources import RecordKind, Rows, Sources

_WATCHED = 64


@dataclass(frozen=True)
class ResidentRows:
    """The rows of a store that can stay on the GPU. Equal ones need no new upload."""

    sources: Sources = field(compare=False)
    rows: Rows = field(compare=False)
    digest: tuple[int, ...]

    @classmethod
    def of(cls, sources: Sources, used: Rows) -> "ResidentRows":
        """Raises Unsupported."""
        records = sources.records
        held = np.zeros(len(sources.parts) + 1, bool)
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
            sources, rows, (zlib.crc32(held.data), zlib.crc32(records.view("u1").data), *levels)
        )


def _middle_row(record: np.void) -> bytes:
    (height, width), (vertical, horizontal, _) = record["size"].tolist(), record["strides"].tolist()
    first = int(record["address"]) + height // 2 * vertical
    return ctypes.string_at(
        first + min(horizontal, 0) * (width - 1), abs(horizontal) * (width - 1) + 1
    )
