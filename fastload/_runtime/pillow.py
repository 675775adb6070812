"""Decodes what the native decoder leaves alone, as torchvision's pil_loader does."""

import contextlib
import ctypes
import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, BinaryIO

from PIL import Image, UnidentifiedImageError, features
from PIL.JpegImagePlugin import JpegImageFile

from fastload import _core
from fastload._ir.sources import RecordKind, Sources
from fastload._runtime import patches

TILE_HEIGHT, TILE_WIDTH = 16, 32
BYTES_PER_PIXEL = 10  # Its own image, and two copies on the way to packed RGB.

# The native decoder gives libjpeg-turbo's pixels. IJG's libjpeg 9 enlarges the colours differently.
HAS_LIBJPEG_TURBO = bool(features.check_feature("libjpeg_turbo"))
_core.leave_jpegs_to_pillow(not HAS_LIBJPEG_TURBO)


@dataclass(frozen=True)
class Pixels:
    rgb: bytes
    height: int
    width: int
    clipped: bool  # It had more than 8 bits, and Pillow clips those instead of scaling them.


def max_pixels(memory_budget: int = 2**62) -> int:
    """Anything larger gets Pillow's warning or an error, so such a file must reach it undecoded."""
    limit = Image.MAX_IMAGE_PIXELS
    return int(min(memory_budget // BYTES_PER_PIXEL, memory_budget if limit is None else limit))


def opened_file(sources: Sources, row: int) -> BinaryIO:
    """For a row that is a file, or a file's contents."""
    record = None if sources.records is None else sources.records[row]
    if record is not None and record["kind"] == RecordKind.ENCODED:
        return io.BytesIO(
            ctypes.string_at(
                int(record["address"]), int(record["length"]) - int(record["strides"][0])
            )
        )
    return open(sources.path(row), "rb")


def size_of(stream: BinaryIO) -> tuple[int, int]:
    """The height and the width, or zeros for what is no image. It closes the stream."""
    with stream, contextlib.suppress(Exception):
        return open_unpatched(stream).size[::-1]
    return 0, 0


def decode(stream: BinaryIO, admit: Callable[[int, int], None], indices: bool = False) -> Pixels:
    """Closes the stream. `admit` gets the width and the height first, and may wait.

    With `indices`, a palette image gives those as grey levels.
    """
    with stream:
        image = open_unpatched(stream)
        admit(*image.size)
        image.load()
        if indices and image.mode == "P":
            image = Image.frombytes("L", image.size, image.tobytes())
        rgb = image if image.mode == "RGB" else image.convert("RGB")
        wide = image.mode.startswith("I") and rgb.getextrema()[0][1] == 255  # type: ignore[index]
        return Pixels(rgb.tobytes(), rgb.height, rgb.width, wide)


def open_unpatched(stream: Any) -> Image.Image:
    """As Pillow's own Image.open. A script's patch of that has had its effect in the tracer."""
    if patches.is_foreign(Image.open):
        Image.init()
        start = stream.read(16)
        for factory, accepts in [*Image.OPEN.values()]:
            if accepts and accepts(start) is True:
                stream.seek(0)
                return factory(stream, "")
        raise UnidentifiedImageError(f"cannot identify image file {stream!r}")
    return Image.open(stream)


def decode_tiles(record: bytes, height: int, width: int) -> Image.Image:
    """The whole image of a cache's JPEG record."""
    tiles = -(-height // TILE_HEIGHT) * -(-width // TILE_WIDTH)
    try:
        image = JpegImageFile(io.BytesIO(record[4 * (tiles + 1) :]))
    except SyntaxError as error:
        raise UnidentifiedImageError(f"a record is not a JPEG: {error}") from None
    return image.crop((0, 0, width, height))
