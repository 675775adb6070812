"""The files and the targets of a fastai Datasets, worked out once where that is safe."""

import copy
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch
from fastai.data import transforms
from fastai.vision.core import PILImage, PILImageBW
from fastcore.foundation import L

from fastload._compile.datasets.leaves import SelfCollating
from fastload._integrations.fastai.data.steps import (
    constants_of,
    function_of,
    is_pure,
    is_unchanged,
    name_of,
    steps_of,
)
from fastload._ir.errors import Unsupported
from fastload._ir.sources import Rows

_ENCODERS = (
    transforms.Categorize,
    transforms.MultiCategorize,
    transforms.OneHotEncode,
    transforms.EncodedMultiCategorize,
    transforms.RegressionSetup,
)
_MOST_REMEMBERED = 100_000


def _are_equal(first: Any, second: Any) -> bool:
    if type(first) is not type(second):
        return False
    if isinstance(first, pd.DataFrame):
        return bool(first.equals(second))
    return bool(np.array_equal(first, second) if isinstance(first, np.ndarray) else first == second)


def _are_immutable(items: Any) -> bool:
    """Whether a shallow copy is enough to notice a change."""
    if isinstance(items, pd.DataFrame):
        return all(_are_immutable(x.to_numpy()) for _, x in items.items())
    if isinstance(items, np.ndarray) and items.dtype != object:
        return True
    kinds = set(map(type, items)) if isinstance(items, list | np.ndarray) else {object}
    if kinds == {tuple}:
        kinds = {type(field) for item in items for field in item}
    return all(issubclass(x, str | os.PathLike | int | float | np.generic | None) for x in kinds)


def _are_plain(items: Any) -> bool:
    """Whether reading an item's fields runs no code of the user's."""
    if type(items) is pd.DataFrame or (type(items) is np.ndarray and items.dtype != object):
        return True
    kinds = set(map(type, items)) if type(items) in (list, np.ndarray) else {type(items)}
    return all(x.__module__.partition(".")[0] in ("builtins", "pathlib", "numpy") for x in kinds)


class _FrameRows:
    """A DataFrame's rows as ColReader reads them. pandas takes 50 microseconds to make one."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame
        self._columns: dict[Any, Any] = {}
        self._row = 0

    def at(self, row: int) -> "_FrameRows":
        self._row = row
        return self

    def __getitem__(self, key: Any) -> Any:
        """By its number or its name."""
        if key not in self._columns:
            column = self._frame.iloc[:, key] if isinstance(key, int) else self._frame[key]
            common = self._frame.iloc[0].dtype  # A row of numbers has one type for them all.
            column = column if common == np.dtype(object) else column.astype(common)
            is_numeric = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
            self._columns[key] = column.to_numpy() if is_numeric else [*column.array]
        return self._columns[key][self._row]


class Column:
    """The getters at the start of one pipeline, over its items."""

    def __init__(self, tl: Any, getters: list[Any], others: Any) -> None:
        """`others` is whatever else the column's values depend on."""
        self._getters = getters
        self._split_idx = tl.tfms.split_idx
        self._source = tl.items
        self._items = L(tl.items, use_list=None)
        self._functions = tuple(map(function_of, getters))
        self._key = [constants_of(function) for function in self._functions], others
        is_frame = isinstance(self._source, pd.DataFrame)
        # Only then can nothing tell when the getters run, or how often.
        self.is_pure = _are_plain(self._source) and is_pure(
            self._functions, {*self._source.columns} if is_frame else ()
        )
        self._rows = None  # Where fastai's ColReader is all that sees them.
        if (
            type(self._source) is pd.DataFrame
            and self._source.columns.is_unique
            and (
                self._functions
                and type(self._functions[0]) is transforms.ColReader
                and is_pure(self._functions[0])
            )
        ):
            self._rows = _FrameRows(self._source)
        self._saved: Any = None  # A copy of the items, if the values may be kept.

    def keep(self) -> None:
        if self.is_pure and _are_immutable(self._source):
            self._saved = (
                copy.copy(self._source) if isinstance(self._source, list) else self._source.copy()
            )

    def serves_as(self, other: "Column") -> bool:
        """Whether the values that it has kept are those of `other`."""
        if self._saved is None or self._source is not other._source or not other.is_pure:
            return False
        return self._key == other._key and _are_equal(self._saved, other._source)

    def _get(self, index: int) -> Any:
        getters = self._getters
        if self._rows:
            value, getters = self._functions[0](self._rows.at(index)), getters[1:]
        else:
            value = self._items[index]
        for getter in getters:
            value = getter(value, split_idx=self._split_idx)
        return value


class FromCache:
    """Marks the getter of ImageDataLoaders.from_cache, which has a `reader`."""

    reader: Any


class Files(Column):
    def __init__(self, tl: Any) -> None:
        """Raises Unsupported."""
        *getters, last = steps_of(tl.tfms, tl.tfms.split_idx) or [None]
        create = function_of(last)
        kind = getattr(create, "__self__", None)
        if kind not in (PILImage, PILImageBW) or create != kind.create:
            raise Unsupported(f"the first block ends with {name_of(last)}.")
        self.is_grey = kind is PILImageBW
        if kind._open_args != {"mode": "L" if self.is_grey else "RGB"}:
            raise Unsupported(f"{kind.__name__} opens files with {kind._open_args}.")
        self.reader = (
            getters.pop().reader if getters and isinstance(getters[-1], FromCache) else None
        )
        super().__init__(tl, getters, (kind, self.reader))
        if not self.is_pure:  # evaluate() runs them for all items, whichever the pass asks for.
            raise Unsupported("the images' getter may do more than work out a path.")
        self.paths: list[str] = []
        self.failed: set[int] = set()  # Where a getter raises. Another's path stands in.

    def evaluate(self) -> None:
        """Raises Unsupported."""
        values = []
        for index in range(len(self._items)):
            try:
                values.append(self._get(index))
            except Exception:
                self.failed.add(index)
                values.append(None)
                continue
            if not isinstance(values[-1], str | os.PathLike):
                kind = type(values[-1]).__name__
                raise Unsupported(f"the images are given as {kind}.")
        spare = next((value for value in values if value is not None), None)
        if spare is None:
            raise Unsupported("the getter fails for every item.")
        self.paths = [os.fspath(spare if value is None else value) for value in values]
        self.keep()

    def check(self, index: int) -> None:
        """Raises what the getter raised."""
        if index in self.failed:
            self._get(index)


class Target(Column):
    def __init__(self, tl: Any) -> None:
        """Raises Unsupported."""
        getters = steps_of(tl.tfms, tl.tfms.split_idx)
        last, self._encoders = getters[-1] if getters else None, list[Any]()
        while getters and type(getters[-1]) in _ENCODERS and is_unchanged(getters[-1]):
            self._encoders.insert(0, getters.pop())
        if not self._encoders or type(last) is transforms.MultiCategorize:
            raise Unsupported(f"another block ends with {name_of(last)}.")
        vocabularies = [vars(x).get("vocab") for x in self._encoders]
        codes = [(list(getattr(x, "items", ())), dict(getattr(x, "o2i", {}))) for x in vocabularies]
        super().__init__(
            tl, getters, (self._encoders, codes, [vars(x).get("c") for x in self._encoders])
        )
        self.kind: type[torch.Tensor] = torch.Tensor
        self._values: Any = None
        self._is_known = bytearray(len(self._items))
        self._encoded: dict[Any, Any] = {}

    def prepare(self, index: int) -> None:
        """Raises what fastai's pipeline would."""
        if self._is_known[index]:
            return
        value = self._encode(self._get(index))
        if self._values is None:
            self._values = np.zeros((len(self._items), *value.shape), value.dtype)
        if value.shape != self._values.shape[1:]:
            raise ValueError(
                f"the target of item {index} has the shape {value.shape}, and others have "
                f"{self._values.shape[1:]}. Give every item the same number of values."
            )
        self._values[index], self._is_known[index] = value, self._saved is not None

    def _encode(self, value: Any) -> Any:
        is_words = type(value) is list and all(type(word) is str for word in value)
        is_scalar = isinstance(value, str | int | np.integer | np.bool_)
        key = (type(value), tuple(value) if is_words else value) if is_words or is_scalar else None
        if key in self._encoded:
            return self._encoded[key]
        for encoder in self._encoders:
            value = encoder(value, split_idx=self._split_idx)
        self.kind, array = type(value), value.numpy()
        if key and len(self._encoded) < _MOST_REMEMBERED:
            self._encoded[key] = array
        return array

    def gather(self, rows: Rows) -> torch.Tensor:
        return torch.from_numpy(self._values[rows])


class Targets(SelfCollating):
    def __init__(self, columns: Iterable[Target], length: int) -> None:
        self.columns = list(columns)
        self._length = length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, row: int) -> list[torch.Tensor]:
        return [column[0] for column in self.gather(np.array([row]))]

    def gather(self, rows: Rows) -> list[torch.Tensor]:
        return [column.gather(rows) for column in self.columns]
