"""Folders of photos to measure on: the user's own, or generated ones."""

import argparse
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".bmp"}
_COMMENT = b"\xff\xfe\0\x12"  # A JPEG's marker, and the length of a stamp.


def generate(root: Path, count: int) -> Path:
    from fastload._tools.cli import photos

    return photos.generate(root, count)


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


def _spread(files: list[Path], root: Path, count: int) -> Iterator[tuple[Path, Path]]:
    """`count` places in an ImageFolder tree, with a class for each folder, and each one's file."""
    classes = {parent: i for i, parent in enumerate(sorted({file.parent for file in files}))}
    for number in range(count):
        file = files[number * len(files) // count if count < len(files) else number % len(files)]
        path = root / f"class{classes[file.parent]:05}" / f"{number}{file.suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        yield path, file


def link(files: list[Path], root: Path, count: int) -> Path:
    for path, file in _spread(files, root, count):
        path.symlink_to(file.resolve())
    return root


def stamped(contents: bytes) -> bytes:
    """A JPEG or a PNG with a random comment near its start, which makes it a file like no other."""
    stamp = os.urandom(8).hex().encode()
    if contents.startswith(b"\xff\xd8"):
        return contents[:2] + _COMMENT + stamp + contents[2:]
    if not contents.startswith(b"\x89PNG"):
        return contents
    body = b"tEXtid\0" + stamp
    chunk = struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
    return contents[:33] + chunk + contents[33:]


def unstamped(file: Path) -> bytes:
    """A JPEG as it was before `stamped`, so that the copies of a photo are remade only once."""
    contents = file.read_bytes()
    return contents[:2] + contents[22:] if contents.startswith(_COMMENT, 2) else contents


def copy(files: list[Path], root: Path, count: int) -> Path:
    """As link(), but no cache or index can take one of these files for another."""
    for path, file in _spread(files, root, count):
        with path.open("r+b" if path.exists() else "wb") as stream:
            stream.write(stamped(file.read_bytes()))
    return root


def originals(folder: Path | None, scratch: Path, count: int) -> tuple[list[Path], str]:
    """The photos, and a description of them."""
    if folder is None:
        files = find(generate(scratch / "generated", min(count, 120)))
        return files, f"{len(files)} generated photo-like JPEGs, since no folder was given"
    files = find(folder)
    return files, f"the {len(files)} images in {folder.resolve().name}/"


def prepare(folder: Path | None, scratch: Path, count: int) -> tuple[Path, str]:
    """A tree of `count` images in `scratch`, and a description of where they came from."""
    files, origin = originals(folder, scratch, count)
    return link(files, scratch / "linked", count), f"{count} links to {origin}"


def prepare_copies(
    folder: Path | None,
    scratch: Path,
    count: int,
    convert: Callable[[list[Path], Path], list[Path]] = lambda files, _: files,
) -> tuple[Path, str]:
    """As prepare(), with distinct files. `convert` first remakes the photos in a folder."""
    files, origin = originals(folder, scratch, count)
    root = copy(convert(files, scratch / "converted"), scratch / "copies", count)
    return root, f"{count} distinct files made from {origin}"


def positive(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError(f"{text} is not a number from 1 up")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser, images: int | None) -> None:
    parser.add_argument("folder", nargs="?", type=Path, help="photos; without it, generate some")
    parser.add_argument("--images", type=positive, default=images, help="images in an epoch")
