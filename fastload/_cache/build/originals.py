"""The files that a cache is built from, and how those under a folder are found."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from fastload._cache.build.packed import PackedPaths
from fastload._cache.format.listings import splits_among

# ImageFolder's, so that the two see the same files.
SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


@dataclass
class Originals:
    roots: list[str]  # With no symbolic link in them.
    paths: Sequence[str]  # Absolute, and under a root as a rule.
    labels: Any  # A list or an array.
    classes: list[str]
    unreadable: dict[str, str] = field(default_factory=dict)  # Folders, with their errors.
    other_files: int = 0
    inner_classes: list[str] = field(default_factory=list)  # The folders inside any split.
    has_own_roots: bool = True  # Otherwise a root is only the folder that the files share.
    are_photos: bool = False  # Whether a dataset is known to resize them all as photos.

    def root_of(self, file: str) -> str:
        roots = [root for root in self.roots if file.startswith(os.path.join(root, ""))]
        return (roots or self.roots)[-1]

    @classmethod
    def unlabelled(cls, files: list[str], are_photos: bool) -> "Originals":
        """Under the folder that these absolute paths share."""
        root = os.path.commonpath([*{file.rpartition(os.sep)[0] or os.sep for file in files}])
        return cls([root], files, [], [], has_own_roots=False, are_photos=are_photos)


def scan(folder: Any) -> Originals:
    """Each folder directly inside is a class, as ImageFolder numbers them with allow_empty."""
    root = os.path.realpath(os.path.expanduser(os.fsdecode(folder)))
    if not os.path.isdir(root):
        kind = NotADirectoryError if os.path.exists(root) else FileNotFoundError
        raise kind(f"{os.fsdecode(folder)} is not a folder. Give the folder that holds the images.")
    paths = PackedPaths()
    found = Originals([root], paths, [], _folders_in(root))
    splits = (os.path.join(root, name) for name in splits_among(found.classes))
    found.inner_classes = sorted({name for split in splits for name in _folders_in(split)})
    numbers = {name: number for number, name in enumerate(found.classes)}

    def place(entry: tuple[str, list[str]]) -> tuple[bool, str, str]:
        inside = os.path.relpath(entry[0], root)
        return inside == ".", inside.partition(os.sep)[0], entry[0]

    # Files directly in the root come last, so that a stray one does not renumber the classes.
    for parent, runs in sorted(_walk(root, (), found), key=place):
        name = place((parent, runs))[1]
        if numbers.setdefault(name, len(numbers)) == len(found.classes):
            found.classes.append(name)
        paths.add(parent, runs)
        found.labels += [numbers[name]] * (len(paths) - len(found.labels))
    if not found.paths:
        raise FileNotFoundError(
            f"{os.fsdecode(folder)} holds no images. Their names must end in {', '.join(SUFFIXES)}."
        )
    return found


def _folders_in(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return sorted(x.name for x in entries if not x.name.startswith(".") and _is_folder(x))
    except OSError:  # The walk reports it.
        return []


def _walk(folder: str, above: tuple[str, ...], found: Originals) -> Iterator[tuple[str, list[str]]]:
    """Each folder that holds images, with their names, sorted and packed."""
    real = os.path.realpath(folder)
    if real in above:  # A link that leads back up.
        return
    try:
        runs, folders, other_files = _contents(folder)
    except OSError as error:
        found.unreadable[folder] = f"{type(error).__name__}: {error}"
        return
    found.other_files += other_files
    if runs:
        yield folder, runs
    for name in folders:
        yield from _walk(os.path.join(folder, name), (*above, real), found)


def _contents(folder: str) -> tuple[list[str], list[str], int]:
    images, folders, other_files = [], [], 0
    with os.scandir(folder) as entries:
        for entry in (x for x in entries if not x.name.startswith(".")):
            if _is_folder(entry):
                folders.append(entry.name)
            elif entry.name.lower().endswith(SUFFIXES):
                images.append(entry.name)
            else:
                other_files += 1
    images.sort()
    return PackedPaths.pack(images), folders, other_files


def _is_folder(entry: "os.DirEntry[str]") -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link to itself.
        return False
