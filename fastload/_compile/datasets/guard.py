"""Notices what a training loop or a sampler changes in a known dataset, within an epoch."""

import operator
from typing import Any

import numpy as np
import torch

from fastload import _core
from fastload._compile.datasets.containers import copied
from fastload._compile.datasets.tree import is_concatenation, is_subset
from fastload._compile.transforms.guard import TransformGuard
from fastload._ir.sources import Rows, as_integers

_COLUMNS = ("samples", "targets", "labels", "indices")
_LINKS = ("dataset", "datasets", "cumulative_sizes", "loader", "data", "tensors", "compat")
_FUNCTIONS = ("transform", "target_transform")


class _Column:
    """A list, an array or a tensor with an entry for each sample."""

    def __init__(self, live: Any, has_pairs: bool) -> None:
        self._live = live
        self._saved = copied(live) if isinstance(live, np.ndarray | torch.Tensor) else live
        self._pairs = None  # As they were, if they can be changed in place.
        if type(live) is list:
            self._saved = live.copy()
        if has_pairs and type(live) in (list, tuple) and list in set(map(type, live)):
            self._pairs = [*map(tuple, live)]

    def holds(self, indices: Rows) -> bool:
        live, saved, pairs = self._live, self._saved, self._pairs
        if type(live) is list and not _core.same_items(live, saved, indices):
            return False
        if pairs:
            offsets = (indices % len(pairs)).tolist()
            return all(all(map(operator.is_, live[i], pairs[i])) for i in offsets)
        if type(live) is list or live is saved or not len(saved):
            return True
        offsets = indices % len(saved)
        return len(live) == len(saved) and _bytes_at(live, offsets) == _bytes_at(saved, offsets)


def _bytes_at(array: Any, offsets: Any) -> Any:
    """A tensor's version does not count the writes through NumPy or `.data`."""
    if not isinstance(array, torch.Tensor):
        return array[offsets].tobytes()
    is_plain = array.is_cpu and not array.requires_grad and array.dtype != torch.bfloat16
    return array.numpy()[offsets].tobytes() if is_plain else array[offsets].tolist()


def _identity(value: Any) -> tuple[int, int] | None:
    """Of a tensor of samples, which may have a copy on the GPU. Fetchers guard the values."""
    if not isinstance(value, torch.Tensor):
        return None
    return value.data_ptr(), 0 if value.is_inference() else value._version


class DatasetGuard:
    """A batch costs what its samples cost, however large the dataset or its concatenation."""

    def __init__(self, dataset: Any, settings: dict[int, TransformGuard] | None = None) -> None:
        """`settings` are by transform, for the datasets that share one."""
        settings = {} if settings is None else settings
        self._own = own = vars(dataset)
        self._names = [name for name in (*_COLUMNS, *_LINKS) if name in own]
        self._values = [own[name] for name in self._names]
        # ImageFolder has `targets` too, and never reads them.
        columns = ["samples"] if "samples" in own else [x for x in _COLUMNS if x in own]
        if is_subset(dataset) or is_concatenation(dataset):
            columns = ["indices"] if is_subset(dataset) else []
        self._columns = [_Column(own[name], has_pairs=name == "samples") for name in columns]
        self._tensors = self._identities()
        self._inner: list[DatasetGuard] = []
        self._mapping: Rows | None = None  # A Subset's indices.
        self._ends: Rows | None = None  # Of a concatenation's members, after a 0.
        if is_subset(dataset):
            self._inner = [DatasetGuard(dataset.dataset, settings)]
            self._mapping = as_integers(dataset.indices) if len(dataset) else None
        elif is_concatenation(dataset):
            self._inner = [DatasetGuard(member, settings) for member in dataset.datasets]
            self._ends = np.array([0, *dataset.cumulative_sizes])
        self._watch_functions(settings)

    def accept_transforms(self, settings: dict[int, TransformGuard] | None = None) -> None:
        """Takes them as they are now."""
        settings = {} if settings is None else settings
        self._watch_functions(settings)
        for inner in self._inner:
            inner.accept_transforms(settings)

    def _identities(self) -> list[tuple[int, int] | None]:
        return [*map(_identity, (self._own.get("data"), *self._own.get("tensors", ())))]

    def _watch_functions(self, settings: dict[int, TransformGuard]) -> None:
        self._functions = [*map(self._own.get, _FUNCTIONS)]
        transform = self._functions[0]
        if id(transform) not in settings:
            settings[id(transform)] = TransformGuard(transform)
        self._settings = settings[id(transform)]

    def changes(self, indices: Rows) -> set[str]:
        """Which of "samples" and "transforms" differ now, for these indices."""
        found, own = set(), self._own
        is_same = all(map(operator.is_, map(own.get, self._names), self._values))
        is_same = is_same and self._tensors == self._identities()
        if not is_same or not all(column.holds(indices) for column in self._columns):
            return {"samples"}
        is_same = all(map(operator.is_, map(own.get, _FUNCTIONS), self._functions))
        if not is_same or not self._settings.still_hold():
            found.add("transforms")
        if self._mapping is not None:
            found |= self._inner[0].changes(self._mapping[indices % len(self._mapping)])
        elif self._ends is not None and self._ends[-1]:
            indices = indices % self._ends[-1]
            members = np.searchsorted(self._ends, indices, "right") - 1
            indices -= self._ends[members]
            for member in set(members.tolist()):
                found |= self._inner[member].changes(indices[members == member])
        return found
