"""Where a lazy image's pixels are to come from."""

import contextlib
import io
import os
import pickle
from collections.abc import Callable, Iterator
from typing import Any

from PIL import Image

from fastload import _core
from fastload._cache.virtual_files import KnownFile, VirtualFile
from fastload._runtime import pillow
from fastload._tracing.cached_file import CachedFile
from fastload._tracing.virtual_file_hooks import VirtualFileReader, known_file

Reader = Callable[[Any, Any], Any]  # One of Pillow's: takes a stream and its name.

_LARGEST_FILE = 1 << 28  # A larger one may be a small image with other data behind it.
_PNG_SIGNATURE = 8  # In bytes.


class ImageSource:
    """A file's contents, or decoded pixels.

    The user's code may overwrite or delete a file that it has opened, so the contents are held from
    the start. Only a file that the cache has a record of is not read, unless that record fails it.
    """

    __slots__ = (
        *("contents", "is_jpeg", "is_sure", "mode", "orientation", "path", "pixels", "reader"),
        *("size", "known", "virtual_file", "uses", "may_lose", "role"),
    )

    def __init__(
        self,
        size: tuple[int, int],
        mode: str,
        path: str | None = None,
        contents: bytes | None = None,
        pixels: bytes | None = None,
        virtual_file: VirtualFile | None = None,
        is_jpeg: bool = False,
        known: KnownFile | None = None,
        may_lose: bool = False,
        role: int = 0,
    ) -> None:
        self.size = size  # Width, height.
        self.mode = mode
        self.path = path  # Absolute.
        self.contents = contents
        self.pixels = pixels  # Packed, and grey or RGB.
        self.virtual_file = virtual_file  # The cache's, for a file that is gone.
        self.is_jpeg = is_jpeg
        self.known = known  # Set for a file, if there is a cache.
        self.may_lose = may_lose  # Whether its place in its sample allows a lossy copy.
        self.role = role  # That place. -1 for an image that the sample has made itself.
        self.is_sure = True  # Whether it is known to decode, as far as its structure shows.
        self.reader: Reader | None = None
        self.orientation = -1  # Of a JPEG, as in csrc/jobs/peek.h.
        self.uses = 0  # The times that the user's code has needed its pixels.

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """Only for rendering. The bytes may travel out of band, and then arrive as a memoryview."""
        held = None if self.pixels else self.contents, self.pixels
        buffers = [pickle.PickleBuffer(x) if x and protocol >= 5 else x for x in held]
        rest = self.virtual_file, self.is_jpeg, self.known, self.may_lose, self.role
        return ImageSource, (self.size, self.mode, self.path, *buffers, *rest)

    @property
    def area(self) -> int:
        return self.size[0] * self.size[1]

    @property
    def nbytes(self) -> int:
        return len(self.pixels or self.contents or b"")

    @property
    def format(self) -> str:
        """As Pillow names it. Empty for pixels."""
        return "JPEG" if self.is_jpeg else getattr(self.reader, "format", "")

    @classmethod
    def of_image(cls, image: Image.Image) -> "ImageSource":
        return cls(image.size, image.mode, pixels=image.tobytes())

    @classmethod
    def of_stream(cls, stream: Any, reader: Reader, has_cache: bool) -> "ImageSource | None":
        """None if its library should have it at once. Only a plain JPEG's size is filled in.

        A file that may not decode is deferred only for a cache, which may have a record of it.
        """
        virtual_file = stream.virtual_file if type(stream) is VirtualFileReader else None
        if virtual_file and virtual_file.header():
            size = virtual_file.original_size[::-1]
            source = cls(
                size, virtual_file.mode, virtual_file.name, virtual_file=virtual_file, is_jpeg=True
            )
            turn = virtual_file.traits.orientation
            source.reader, source.orientation = reader, 0 if turn == 1 else turn
            return source
        path, contents, is_sure = path_of(stream), None, True
        known = known_file(path) if has_cache and path else None
        if known and known.jpeg and _is_cached(stream):
            peek = True, *known.jpeg
        elif (contents := _contents_of(stream, path)) is not None:
            peek = _core.peek_bytes(contents)
            is_sure = _core.is_sure_to_decode(contents, pillow.max_pixels())
        else:
            return None
        is_complete, channels, width, height, orientation = peek
        is_jpeg_or_png = channels or getattr(reader, "format", "") == "PNG"
        if not is_complete or not (is_sure or (has_cache and not is_jpeg_or_png)):
            return None
        source = cls(
            (width, height),
            "L" if channels == 1 else "RGB",
            path,
            contents,
            known=known,
        )
        source.orientation = orientation if channels else -1
        if known:
            known.is_traced = True
        if virtual_file:
            source.virtual_file, source.path = virtual_file, virtual_file.name
        source.is_jpeg, source.reader, source.is_sure = bool(channels), reader, is_sure
        return source

    def read(self) -> bytes:
        """The file's contents. Empty, and so undecodable, if it has changed since it was opened."""
        if known := self.known:
            known.is_read = True
            if self.contents is None:
                self.contents = known.contents() if known.contents else _unchanged_contents(known)
        return self.contents or b""

    def lacks_exif(self) -> bool:
        """Whether it is sure to have neither EXIF nor XMP data."""
        if self.format != "PNG" or self.virtual_file:
            return self.is_jpeg and self.orientation == 0
        others = (x for kind, x in _png_chunks(self.read()) if kind != b"IDAT")
        return not any(x in bytes(y) for y in others for x in (b"eXIf", b"exif\0", b"xmp\0"))

    def opened(self) -> Any:
        """As Image.open gives it, without any hook or patch of that. It holds no file open."""
        assert self.reader
        is_virtual = self.virtual_file and self.contents is None
        stream = VirtualFileReader(self.virtual_file) if self.virtual_file and is_virtual else None
        image = self.reader(stream or io.BytesIO(self.read()), "")
        image._exclusive_fp = True
        return image

    def info(self) -> Any:
        """The `info` of Pillow's image once it is decoded, which adds a PNG's last chunks."""
        if self.format != "PNG" or not self.reader or not self.read():
            return self.opened().info
        others = [x for kind, x in _png_chunks(self.read()) if kind != b"IDAT"]
        head = b"".join([self.read()[:_PNG_SIGNATURE], *others, b"\0\0\0\0IDAT"])
        return self.reader(io.BytesIO(head), "").info


def _unchanged_contents(known: KnownFile) -> bytes:
    with contextlib.suppress(OSError), io.FileIO(known.path) as file:
        contents = file.readall()
        if known.fingerprint and _core.fingerprint(known.path)[0] == known.fingerprint.key:
            return contents
    return b""


def _is_cached(stream: Any) -> bool:
    return type(stream) is io.BufferedReader and type(stream.raw) is CachedFile


def _png_chunks(contents: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Each with its type, up to the end marker."""
    rest = memoryview(contents)[_PNG_SIGNATURE:]
    while len(rest) >= 12 and (kind := bytes(rest[4:8])) != b"IEND":
        length = 12 + int.from_bytes(rest[:4], "big")
        yield kind, rest[:length]
        rest = rest[length:]


def _contents_of(stream: Any, path: str | None) -> bytes | None:
    if type(stream) is io.BytesIO:
        return stream.getvalue()
    if path is None or _is_cached(stream):
        return stream.read()  # type: ignore[no-any-return]
    size = os.fstat(stream.fileno()).st_size
    return os.pread(stream.fileno(), size, 0) if 0 < size <= _LARGEST_FILE else None


def path_of(stream: Any) -> str | None:
    if type(stream) is not io.BufferedReader or type(stream.raw) not in (io.FileIO, CachedFile):
        return None
    name = stream.name
    if type(name) is not str:
        if isinstance(name, int):
            return None
        name = os.fsdecode(name)
    return name if name.startswith("/") else os.path.join(os.getcwd(), name)
