"""The files that a cache is built from: those under a folder, or those of a dataset."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._capture.identity import Unsupported
from fastload._capture.leaves import Leaf, Table
from fastload._capture.source import capture_leaves

# ImageFolder's, so that the two see the same files.
SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
TOP_LEVEL_CLASS = "."


@dataclass
class Originals:
    roots: list[str]  # With no symbolic link in them.
    paths: list[str]  # Absolute, and under a root as a rule.
    labels: list[Any]
    classes: list[str]
    unreadable: dict[str, str] = field(default_factory=dict)  # Folders, with their errors.
    other_files: int = 0


def scan(folder: Any) -> Originals:
    """Each folder directly inside that holds images is a class, in ImageFolder's order."""
    root = os.path.realpath(os.path.expanduser(os.fsdecode(folder)))
    if not os.path.isdir(root):
        kind = NotADirectoryError if os.path.exists(root) else FileNotFoundError
        raise kind(f"{os.fsdecode(folder)} is not a folder. Give the folder that holds the images.")
    found = Originals([root], [], [], [])

    def place(entry: tuple[str, list[str]]) -> tuple[bool, str, str]:
        inside = os.path.relpath(entry[0], root)
        return inside == ".", inside.partition(os.sep)[0], entry[0]

    # Files directly in the root come last, so that a stray one does not renumber the classes.
    for parent, names in sorted(_walk(root, (), found), key=place):
        name = place((parent, names))[1]
        if found.classes[-1:] != [name]:
            found.classes.append(name)
        found.paths += [os.path.join(parent, file) for file in sorted(names)]
        found.labels += [len(found.classes) - 1] * len(names)
    if not found.paths:
        raise FileNotFoundError(
            f"{os.fsdecode(folder)} holds no images. Their names must end in {', '.join(SUFFIXES)}."
        )
    return found


def _walk(folder: str, above: tuple[str, ...], found: Originals) -> Iterator[tuple[str, list[str]]]:
    real = os.path.realpath(folder)
    if real in above:  # A link that leads back up.
        return
    try:
        with os.scandir(folder) as entries:
            visible = [(x.name, _is_folder(x)) for x in entries if not x.name.startswith(".")]
    except OSError as error:
        found.unreadable[folder] = f"{type(error).__name__}: {error}"
        return
    files = [name for name, is_folder in visible if not is_folder]
    images = [name for name in files if name.lower().endswith(SUFFIXES)]
    found.other_files += len(files) - len(images)
    if images:
        yield folder, images
    for name in (name for name, is_folder in visible if is_folder):
        yield from _walk(os.path.join(folder, name), (*above, real), found)


def _is_folder(entry: "os.DirEntry[str]") -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link to itself.
        return False


def of_leaf(leaf: Leaf) -> Originals:
    """A dataset without a root has the folder that its files share."""
    files, root = [*map(os.fsdecode, leaf.files or [])], getattr(leaf.dataset, "root", None)
    if root is None:
        files = [*map(os.path.abspath, files)]
        root = os.path.commonpath([*{os.path.dirname(file) for file in files}])
    given = os.path.join(os.fsdecode(root), "")
    real = os.path.realpath(given)
    prefix, skip = os.path.join(real, ""), len(given)
    paths = [prefix + x[skip:] if x.startswith(given) else os.path.abspath(x) for x in files]
    labels = leaf.labels.tolist() if isinstance(leaf.labels, np.ndarray) else leaf.labels
    if isinstance(labels, Table):
        labels = [None] * len(labels)
    return Originals([real], paths, labels, [str(x) for x in getattr(leaf.dataset, "classes", [])])


def of_dataset(dataset: Any) -> Originals:
    try:
        indexing, leaves = capture_leaves(dataset)
        if any(leaf.records is not None for leaf in leaves):
            raise Unsupported("its images are in memory, or in a cache, already.")
    except Unsupported as cause:
        raise TypeError(
            f"No cache can be built from this dataset: {cause} Give a folder."
        ) from None
    rows, each = indexing.all_rows().tolist(), [of_leaf(leaf) for leaf in leaves]
    if not rows or min(rows) < 0:
        raise ValueError("The dataset is empty, or is a Subset with an index out of range.")
    paths = [path for x in each for path in x.paths]
    labels = [label for x in each for label in x.labels]
    result = Originals(
        sorted({x.roots[0] for x in each}),
        [paths[row] for row in rows],
        [labels[row] for row in rows],
        max((x.classes for x in each), key=len),
    )
    if not has_whole_labels(result):
        raise TypeError(
            "A cache holds one integer label for each image, and this dataset's differ."
        )
    return result


def has_whole_labels(originals: Originals) -> bool:
    return all(issubclass(kind, Integral) for kind in set(map(type, originals.labels)))


def stamps(paths: list[str], threads: int) -> NDArray[np.int64]:
    """The bytes and the mtime of each file. A missing file has -1 bytes."""
    step, pool = 8192, _core.Pool(threads)  # In steps, so that Ctrl-C is heard.
    try:
        found = [_core.stamps(pool, paths[i : i + step]) for i in range(0, len(paths), step)]
    finally:
        pool.close()
    return np.concatenate([np.zeros((0, 2), np.int64), *found])
