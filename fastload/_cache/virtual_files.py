"""The files that the cache stands in for: those that it holds, and originals that are gone."""

import functools
import io
import os
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from PIL import Image

from fastload._cache.format import container, folder, manifest, names
from fastload._cache.format.catalog import Catalog
from fastload._cache.format.identity import Fingerprint
from fastload._cache.format.location import Location
from fastload._cache.format.manifest import Extent, File, Manifest
from fastload._cache.format.settings import FILES, PIXELS, Settings
from fastload._cache.format.shards import POINT_BYTES, Traits, record_settings, traits_in
from fastload._cache.read.reader import decoded
from fastload._ir.operations import Size

__all__ = ["Fingerprint", "KnownFile", "VirtualFile", "VirtualFiles", "gone_warning"]

_ORIENTATION = 0x0112
_LARGEST_JPEG_SIDE = 65500


@dataclass(slots=True)
class KnownFile:
    """A file that a sample has opened, and what the cache has of it.

    Attributes:
        digest: Set if its fingerprint leads to a record.
        jpeg: The channels, width, height and orientation of one that is sure to decode.
        contents: Gives them, if a record holds the file itself.
        is_traced: Whether the tracer has made an image of it.
        is_requested: Whether an engine is to decode that.
        is_read: Whether anything else has needed its bytes.
    """

    path: str
    fingerprint: Fingerprint | None = None
    digest: bytes | None = None
    jpeg: tuple[int, int, int, int] | None = None
    contents: Callable[[], bytes] | None = None
    is_traced: bool = False
    is_requested: bool = False
    is_read: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        return KnownFile, (self.path, self.fingerprint, self.digest)


def gone_warning(path: Location, example: str) -> str:
    return (
        f"Some originals are gone, such as {example}. The cache {path} serves them as they were "
        "when it last saw them."
    )


@dataclass(frozen=True)
class VirtualFile:
    """It has the original's size, mode and EXIF orientation, and the best pixels there are."""

    cache: Location
    name: str  # The original's path.
    digest: bytes
    settings: Settings
    file: File
    extent: Extent
    original_size: Size
    size: Size
    traits: Traits
    entry_points: int

    @property
    def is_original(self) -> bool:
        return self.settings == FILES

    @property
    def mode(self) -> str:
        return "L" if self.traits.channels == 1 else "RGB"

    def header(self) -> bytes:
        """The start of contents(), at no cost. Empty unless that is a JPEG."""
        if not self.traits.is_photo or not self.settings.size:
            return b""
        before, after = _jpeg_header(self.mode, self.traits.orientation)
        return before + struct.pack(">HH", *self.original_size) + after

    def contents(self) -> bytes:
        """The whole file. It is slow unless it is the original. Raises CacheError."""
        record = container.read(self.cache, self.file, self.extent)
        if self.is_original:
            return record[: len(record) - POINT_BYTES * self.entry_points]
        about = self.file, self.settings, self.size, self.traits.channels
        image = decoded(self.cache, *about, record).convert(self.mode)
        if not self.header():
            return _encoded(image, self.traits.orientation, "PNG", compress_level=0)
        image = image.resize(self.original_size[::-1], Image.Resampling.BICUBIC)
        return _jpeg(image, self.traits.orientation)

    def warning_log(self, is_read: bool) -> dict[str, str]:
        """By topic. `is_read` says that its contents have been asked for."""
        found = {"originals gone": gone_warning(self.cache, self.name)}
        if is_read and self.size != self.original_size:
            found["originals enlarged"] = (
                f"A sample needs more of {self.name} than the cache {self.cache} holds, and the "
                "original is gone. So its smaller copy is enlarged, which is slow and loses detail."
            )
        return found


def _encoded(image: Image.Image, orientation: int, kind: str, **options: Any) -> bytes:
    stream, exif = io.BytesIO(), Image.Exif()
    if orientation != 1:
        exif[_ORIENTATION] = orientation
        options["exif"] = exif.tobytes()
    image.save(stream, kind, **options)
    return stream.getvalue()


def _jpeg(image: Image.Image, orientation: int) -> bytes:
    return _encoded(image, orientation, "JPEG", quality=98, subsampling=0)


@functools.cache
def _jpeg_header(mode: str, orientation: int) -> tuple[bytes, bytes]:
    """What comes before the height and the width, and what comes after."""
    file = _jpeg(Image.new(mode, (8, 8)), orientation)
    sides, scan = file.index(b"\xff\xc0") + 5, file.index(b"\xff\xda") + 2
    return file[:sides], file[sides + 4 : scan + int.from_bytes(file[scan : scan + 2], "big")]


class VirtualFiles:
    """Finds them by path. It reads nothing until a file is found to be gone."""

    def __init__(self, path: Location) -> None:
        self.path = path

    def __reduce__(self) -> tuple[Any, ...]:
        return VirtualFiles, (self.path,)

    @functools.cached_property
    def _names(self) -> names.PathIndex:
        def read(current: Manifest) -> names.PathIndex:
            if missing := [x for x in current.missing(self.path) if not x.startswith("listing")]:
                raise container.Missing.of(self.path, missing)
            index = names.PathIndex(self.path, current.names)
            index.load()
            return index

        if not folder.exists(self.path):
            return names.PathIndex(self.path, ())
        return manifest.consistently(self.path, read)

    @functools.cached_property
    def _catalogs(self) -> list[Catalog]:
        def read(current: Manifest) -> list[Catalog]:
            kinds = sorted({shard.settings for shard in current.shards}, key=Settings.faithfulness)
            return [Catalog.of(self.path, current, settings) for settings in reversed(kinds)]

        return manifest.consistently(self.path, read)

    def find(self, name: str) -> VirtualFile | None:
        """None if the cache cannot stand in for that file. Raises CacheError."""
        if (digest := self._names.find_one(name)) is None:
            return None
        for catalog in self._catalogs:
            if (number := catalog.table.get(digest)) >= 0:
                shard, row = catalog.row(number)
                offset, _, _, length, checksum, original, size, *_ = row.item()
                found = VirtualFile(
                    self.path,
                    os.path.abspath(name),
                    digest,
                    record_settings(shard.settings, row["codec"]),
                    shard.file,
                    Extent(offset, length, checksum),
                    tuple(original.tolist()),
                    tuple(size.tolist()),
                    traits_in(row),
                    int(row["entry_points"]),
                )
                if found.is_original or (shard.settings == PIXELS and found.traits.channels):
                    return found
                if found.traits.is_photo and max(found.original_size) <= _LARGEST_JPEG_SIDE:
                    return found
        return None
