"""Decodes what the native decoder leaves alone, as torchvision's pil_loader does."""

import io
from dataclasses import dataclass
from typing import Any

from PIL import Image

TILE_HEIGHT, TILE_WIDTH = 16, 32


@dataclass(frozen=True)
class Pixels:
    rgb: bytes
    height: int
    width: int
    clipped: bool  # It had more than 8 bits, and Pillow clips those instead of scaling them.


def max_pixels() -> int:
    """Pillow warns about, or refuses, anything larger, so such a file must reach it undecoded."""
    limit = Image.MAX_IMAGE_PIXELS
    return int(min(2**62, 2**62 if limit is None else limit))


def decode(file: Any) -> Pixels:
    with open(file, "rb") as stream:
        image = Image.open(stream)
        image.load()
        rgb = image if image.mode == "RGB" else image.convert("RGB")
        wide = image.mode.startswith("I") and rgb.getextrema()[0][1] == 255  # type: ignore[index]
        return Pixels(rgb.tobytes(), rgb.height, rgb.width, wide)


def decode_tiles(record: bytes, height: int, width: int) -> Image.Image:
    """The whole image of a cache's JPEG record."""
    tiles = -(-height // TILE_HEIGHT) * -(-width // TILE_WIDTH)
    image = Image.open(io.BytesIO(record[4 * (tiles + 1) :]), formats=["JPEG"])
    return image.crop((0, 0, width, height))
