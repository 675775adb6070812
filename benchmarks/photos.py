"""Folders of photos to measure on: the user's own, or generated ones."""

import argparse
import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".bmp"}
_SIZES = [(500, 375), (500, 333), (375, 500), (500, 400), (400, 300), (640, 480)]
_TINTS = [(40, -20, -20), (-20, 40, -20), (-20, -20, 40), (25, 25, -40)]


def photo_like(seed: int, size: tuple[int, int], tint: int = 0) -> Image.Image:
    """Texture at every scale, hard edges and grain, so that it compresses as a photo does."""
    random = np.random.default_rng(seed)
    width, height = size
    levels = np.full((height, width, 3), 128.0, dtype=np.float32) + _TINTS[tint % len(_TINTS)]
    for cells, strength in [(3, 0.5), (12, 0.3), (48, 0.2)]:
        coarse = Image.fromarray(random.integers(0, 256, (cells, cells, 3), dtype=np.uint8))
        levels += (np.asarray(coarse.resize(size, Image.Resampling.BICUBIC)) - 128.0) * strength
    image = Image.fromarray(levels.clip(0, 255).astype(np.uint8))
    pen = ImageDraw.Draw(image)
    for _ in range(12):
        x, y, across, down = random.random(4) * (width, height, width / 4, height / 4)
        pen.ellipse((x, y, x + across, y + down), fill=tuple(random.integers(0, 256, 3).tolist()))
    grain = random.normal(0, 5, (height, width, 1))
    soft = np.asarray(image.filter(ImageFilter.GaussianBlur(0.6)))
    return Image.fromarray((soft + grain).clip(0, 255).astype(np.uint8))


def generate(root: Path, count: int) -> Path:
    """JPEGs of ImageNet's usual sizes, in classes that differ by their tint."""
    for number in range(count):
        label = number % len(_TINTS)
        path = root / f"class{label}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        image = photo_like(number, _SIZES[number % len(_SIZES)], label)
        image.save(path, quality=95, subsampling=2 if number % 5 == 0 else 0)
    return root


def find(folder: Path) -> list[Path]:
    """The images under `folder`. Exits with a message if there are none."""
    files = sorted(
        Path(parent, name)
        for parent, _, names in os.walk(folder, followlinks=True)
        for name in names
        if Path(name).suffix.lower() in _SUFFIXES and not name.startswith(".")
    )
    if not files:
        problem = "holds no images" if folder.is_dir() else "is not a folder"
        raise SystemExit(f"{folder} {problem}. Give a folder of photos, or none to generate some.")
    return files


def link(files: list[Path], root: Path, count: int) -> Path:
    """An ImageFolder tree of `count` links, spread over `files`, with a class for each folder."""
    classes = {parent: i for i, parent in enumerate(sorted({file.parent for file in files}))}
    for number in range(count):
        file = files[number * len(files) // count if count < len(files) else number % len(files)]
        path = root / f"class{classes[file.parent]:05}" / f"{number}{file.suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(file.resolve())
    return root


def prepare(folder: Path | None, scratch: Path, count: int) -> tuple[Path, str]:
    """A tree of `count` images in `scratch`, and a description of where they came from."""
    if folder is None:
        files = find(generate(scratch / "generated", min(count, 120)))
        origin = f"{len(files)} generated photo-like JPEGs, since no folder was given"
    else:
        files = find(folder)
        origin = f"the {len(files)} images in {folder.resolve().name}/"
    return link(files, scratch / "linked", count), f"{count} links to {origin}"


def positive(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError(f"{text} is not a number from 1 up")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser, images: int | None) -> None:
    parser.add_argument("folder", nargs="?", type=Path, help="photos; without it, generate some")
    parser.add_argument("--images", type=positive, default=images, help="images in an epoch")
