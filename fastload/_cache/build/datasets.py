"""The files of the datasets that list them, such as ImageFolder."""

import itertools
import os
from numbers import Integral
from typing import Any

import numpy as np

from fastload._cache.build.originals import Originals
from fastload._compile.datasets.leaves import Leaf, SelfCollating
from fastload._compile.datasets.table import compile_leaves
from fastload._ir.errors import Unsupported


def of_leaf(leaf: Leaf, folder: str | None = None) -> Originals:
    """A dataset without a root has the folder that its files share.

    Relative paths start at `folder`, or else at the working folder.
    """

    def absolute(path: str) -> str:
        return os.path.abspath(os.path.join(folder or "", path))

    files, root = leaf.files or [], getattr(leaf.dataset, "root", None)
    if set(map(type, files)) != {str}:
        files = [os.fsdecode(x) if isinstance(x, str | bytes | os.PathLike) else "" for x in files]
    if not (has_root := isinstance(root, str | bytes | os.PathLike)):
        files = [*map(absolute, files)]
        root = os.path.commonpath([*{*map(os.path.dirname, files)}] or [os.sep])
    given = os.path.join(os.fsdecode(root or ""), "")
    real = os.path.realpath(absolute(given))
    prefix, skip = os.path.join(real, ""), len(given)
    if prefix != given or not all(map(str.startswith, files, itertools.repeat(given))):
        files = [prefix + x[skip:] if x.startswith(given) else absolute(x) for x in files]
    labels = [None] * len(leaf.labels) if isinstance(leaf.labels, SelfCollating) else leaf.labels
    classes = [str(x) for x in getattr(leaf.dataset, "classes", [])]
    return Originals([real], files, labels, classes, has_own_roots=has_root, are_photos=True)


def of_dataset(dataset: Any) -> Originals | None:
    """None for one whose own code must run to find its images."""
    try:
        indexing, leaves = compile_leaves(dataset)
    except Unsupported:
        return None
    if any(leaf.records is not None for leaf in leaves):
        raise TypeError(
            "No cache can be built from this dataset: its images are in memory, or in a cache, "
            "already."
        )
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
        are_photos=True,
    )
    return result if has_whole_labels(result) else None


def has_whole_labels(originals: Originals) -> bool:
    labels = originals.labels
    kinds = {labels.dtype.type} if isinstance(labels, np.ndarray) else set(map(type, labels))
    return all(issubclass(kind, Integral) for kind in kinds)
