"""A file that a dataset has opened, and that stays closed for as long as the cache can answer."""

import io
import os
import sys
from typing import Any

from PIL import Image

from fastload._cache.virtual_files import KnownFile
from fastload._tracing import guard

_JPEG_SIGNATURE = b"\xff\xd8\xff"


class CachedFile(io.RawIOBase):
    """It lies under an ordinary BufferedReader."""

    mode = "rb"

    def __init__(self, known: KnownFile, name: Any) -> None:
        self.known, self.name = known, name
        self._source: io.BytesIO | io.FileIO | None = None
        self._position = 0  # Until there is a source.

    def _opened(self, is_real: bool = False) -> io.BytesIO | io.FileIO:
        if self._source is None or (is_real and type(self._source) is io.BytesIO):
            position, contents = self.tell(), None if is_real else self.known.contents
            self._source = io.BytesIO(contents()) if contents else io.FileIO(self.known.path)
            self._source.seek(position)
            self.known.is_read = True
        return self._source

    def readinto(self, buffer: Any) -> int:
        # Image.open reads only to tell the format, for which the signature is enough.
        if self._source is None and self.known.jpeg and _is_opening(sys._getframe(1)):
            start = _JPEG_SIGNATURE[self._position :][: len(buffer)]
            buffer[: len(start)] = start
            self._position += len(start)
            return len(start)
        return self._opened().readinto(buffer)

    def readall(self) -> bytes:
        return self._opened().read()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if self._source is None and whence == os.SEEK_SET and offset >= 0:
            self._position = offset
            return offset
        return self._opened().seek(offset, whence)

    def tell(self) -> int:
        return self._position if self._source is None else self._source.tell()

    def fileno(self) -> int:
        return self._opened(is_real=True).fileno()

    def readable(self) -> bool:
        return True

    seekable = readable

    def close(self) -> None:
        if self._source:
            self._source.close()
        super().close()


def _is_opening(frame: Any) -> bool:
    return frame.f_code.co_name == "open" and frame.f_globals is vars(Image)


@guard.unwatched
def open_cached(known: KnownFile, name: Any) -> io.BufferedReader:
    return io.BufferedReader(CachedFile(known, os.fspath(name)))
