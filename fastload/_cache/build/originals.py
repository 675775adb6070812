"""The files that a cache is built from, and how those under a folder are found."""

import functools
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image

from fastload._cache.build.packed import PackedPaths
from fastload._cache.format.listings import splits_among
from fastload._cache.format.location import location_of
from fastload._cache.remote.originals import RemoteOriginals
from fastload._cache.remote.store import Listed, ObjectStore

# Pillow recognises these, but they are seldom images, or it needs another program for them.
_NOT_IMAGES = ("BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF")


@functools.cache
def suffixes() -> tuple[str, ...]:
    """Of the images that Pillow reads, with the plugins that are installed."""
    known = Image.registered_extensions().items()
    return (
        ".jfif",
        ".mpo",
        *(x for x, kind in known if kind in Image.OPEN and kind not in _NOT_IMAGES),
    )


@dataclass
class Originals:
    roots: list[str]  # With no symbolic link in them.
    paths: Sequence[str]  # Absolute, and under a root as a rule.
    labels: Any  # A list or an array.
    classes: list[str]
    unreadable: dict[str, str] = field(default_factory=dict)  # Folders, with their errors.
    other_files: Counter[str] = field(default_factory=Counter)  # By extension.
    inner_classes: list[str] = field(default_factory=list)  # The folders inside any split.
    has_own_roots: bool = True  # Otherwise a root is only the folder that the files share.
    are_photos: bool = False  # Whether a dataset is known to resize them all as photos.
    remote: RemoteOriginals | None = None  # Where the paths are URLs.

    def root_of(self, file: str) -> str:
        roots = [root for root in self.roots if file.startswith(os.path.join(root, ""))]
        return (roots or self.roots)[-1]


def scan(folder: Any) -> Originals:
    """Each folder directly inside is a class, as ImageFolder numbers them with allow_empty."""
    where = location_of(folder, "the source")
    found = _scan_store(where) if isinstance(where, ObjectStore) else _scan_folder(where, folder)
    if not found.paths:
        raise FileNotFoundError(
            f"{folder} holds no images. Their names must end in .jpg, .png or the like."
        )
    return found


def _scan_folder(folder: Path, given: Any) -> Originals:
    root = os.path.realpath(folder)
    if not os.path.isdir(root):
        kind = NotADirectoryError if os.path.exists(root) else FileNotFoundError
        raise kind(f"{given} is not a folder. Give the folder that holds the images.")
    found = Originals([root], [], [], _folders_in(root))
    splits = (os.path.join(root, name) for name in splits_among(found.classes))
    found.inner_classes = sorted({name for split in splits for name in _folders_in(split)})
    _number(found, _walk(root, (), found))
    return found


def _scan_store(store: ObjectStore) -> Originals:
    """The same dataset as a folder with the same files would give."""
    images, folders, other_files = (
        dict[str, dict[str, Listed]](),
        set[tuple[str, ...]](),
        Counter[str](),
    )
    for listed in store.walk():
        *above, name = parts = listed.name.split("/")
        if not name or any(part.startswith(".") for part in parts):
            continue
        if name.lower().endswith(suffixes()):
            images.setdefault("/".join([store.url, *above]), {})[name] = listed
        elif listed.bytes or "." in name:
            other_files[os.path.splitext(name)[1].lower()] += 1
        else:  # Some tools mark a folder with an empty object.
            above = parts
        folders.add(tuple(above[:2]))
    classes = sorted({x[0] for x in folders if x})
    found, splits = Originals([store.url], [], [], classes, {}, other_files), splits_among(classes)
    found.inner_classes = sorted({x[1] for x in folders if x[1:] and x[0] in splits})
    _number(found, ((x, PackedPaths.pack(sorted(names))) for x, names in images.items()))
    places = (path.rpartition("/") for path in found.paths)
    found.remote = RemoteOriginals(store, [images[parent][name] for parent, _, name in places])
    return found


def _number(found: Originals, folders: Iterable[tuple[str, list[str]]]) -> None:
    """Gives it its paths and labels, from each folder's packed names."""
    found.paths = paths = PackedPaths()
    numbers = {name: number for number, name in enumerate(found.classes)}
    start = len(os.path.join(found.roots[0], ""))

    def place(entry: tuple[str, list[str]]) -> tuple[bool, str, str]:
        inside = entry[0][start:]
        return not inside, inside.partition(os.sep)[0] or ".", entry[0]

    # Files directly in the root come last, so that a stray one does not renumber the classes.
    for parent, runs in sorted(folders, key=place):
        name = place((parent, runs))[1]
        if numbers.setdefault(name, len(numbers)) == len(found.classes):
            found.classes.append(name)
        paths.add(parent, runs)
        found.labels += [numbers[name]] * (len(paths) - len(found.labels))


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


def _contents(folder: str) -> tuple[list[str], list[str], Counter[str]]:
    images, folders, other_files = [], [], Counter[str]()
    with os.scandir(folder) as entries:
        for entry in (x for x in entries if not x.name.startswith(".")):
            if _is_folder(entry):
                folders.append(entry.name)
            elif entry.name.lower().endswith(suffixes()):
                images.append(entry.name)
            else:
                other_files[os.path.splitext(entry.name)[1].lower()] += 1
    images.sort()
    return PackedPaths.pack(images), folders, other_files


def _is_folder(entry: "os.DirEntry[str]") -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link to itself.
        return False
