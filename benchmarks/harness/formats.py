"""The photos remade as other kinds of file."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

TINY_SIZE = 64


@dataclass(frozen=True)
class Format:
    description: str
    images: int
    convert: Callable[[list[Path], Path], list[Path]]  # Writes into the folder.


def _opened(file: Path) -> Image.Image:
    with Image.open(file) as image:
        return image.convert("RGB")


def _saved(image: Image.Image, path: Path, **options: Any) -> Path:
    path.parent.mkdir(exist_ok=True)
    image.save(path, **options)
    return path


def _resaved(files: list[Path], folder: Path, suffix: str, **options: Any) -> list[Path]:
    return [_saved(_opened(x), folder / f"{n}{suffix}", **options) for n, x in enumerate(files)]


def mosaics(files: list[Path], folder: Path, count: int = 4) -> list[Path]:
    """64 photos each, since an enlarged photo would have far less detail than a camera's."""
    pieces, made = itertools.cycle(files), []
    for number in range(count):
        mosaic = Image.new("RGB", (4000, 3000))
        for corner in itertools.product(range(0, 4000, 500), range(0, 3000, 375)):
            mosaic.paste(ImageOps.fit(_opened(next(pieces)), (500, 375)), corner)
        made.append(_saved(mosaic, folder / f"{number}.jpg", quality=90))
    return made


def tiny(files: list[Path], folder: Path, suffix: str) -> list[Path]:
    return [
        _saved(ImageOps.fit(_opened(file), (side, side)), folder / f"{number}{suffix}", quality=90)
        for number, (file, side) in enumerate(zip(files, itertools.cycle((32, 48, 64, 80, 96))))
    ]


_jpegs = functools.partial(_resaved, suffix=".jpg", quality=90)
FORMATS = {
    "420": Format("4:2:0 JPEGs at quality 90", 1536, _jpegs),
    "progressive": Format(
        "progressive 4:2:0 JPEGs at quality 90", 768, functools.partial(_jpegs, progressive=True)
    ),
    "png": Format("RGB PNGs", 768, functools.partial(_resaved, suffix=".png")),
    "12mp": Format("4000 x 3000 mosaics, 4:2:0 at quality 90", 128, mosaics),
}
