"""Foresees which files a sample will open, from the lists that its dataset holds.

It only reads plain containers, and runs none of the user's code. A wrong guess only costs time.
"""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from fastload._compile.datasets.tree import is_subset

_MOST_ATTEMPTS = 4
_LEAST_LENGTH = 3  # A shorter name may be in a path by chance.
_MOST_FIELDS = 16


class _Rule(NamedTuple):
    """A path is `before`, then a row's entry in a column, and then `after`."""

    column: Any
    key: Any  # Within the row. None for the row itself.
    before: str
    after: str


class FileNames:
    def __init__(self) -> None:
        self._rules: list[_Rule] = []
        self._attempts = 0

    def of(self, dataset: Any, index: Any) -> tuple[str, ...]:
        with contextlib.suppress(LookupError, TypeError):
            row = _innermost(dataset, index)[1] if self._rules else 0
            entries = [_entry(x.column[row], x.key) for x in self._rules]
            return tuple(
                f"{x.before}{y}{x.after}" for x, y in zip(self._rules, entries, strict=True)
            )
        return ()

    def explain(self, dataset: Any, index: int, files: tuple[str, ...]) -> bool:
        """Whether these are the files that it foresees. If not, it looks for other rules."""
        if self.of(dataset, index) == files:
            return True
        self._attempts, self._rules = self._attempts + 1, []
        if self._attempts <= _MOST_ATTEMPTS:
            with contextlib.suppress(LookupError, TypeError):
                inner, row = _innermost(dataset, index)
                self._rules = [*filter(None, (_rule_for(file, inner, row) for file in files))]
        return False


def _innermost(dataset: Any, index: Any) -> tuple[Any, int]:
    while is_subset(dataset):
        dataset, index = dataset.dataset, dataset.indices[index]
    return dataset, int(index)


def _entry(row: Any, key: Any) -> str:
    value = row if key is None else row[key]
    return str(value) if isinstance(value, str | PurePath | int | np.integer) else ""


def _rule_for(file: str, dataset: Any, row: int) -> _Rule | None:
    """The entry that makes up the most of the path, and reaches into the file's own name."""
    best, length = None, _LEAST_LENGTH - 1
    for column in (x for x in _columns(dataset) if row < len(x)):
        value = column[row]
        keys = (
            range(len(value))
            if type(value) in (list, tuple)
            else value
            if type(value) is dict
            else [None]
        )
        for key in [*keys][:_MOST_FIELDS]:
            if len(entry := _entry(value, key)) > length and entry in file:
                before, _, after = file.rpartition(entry)
                if "/" not in after or entry not in _entry(column[row - 1], key):
                    best, length = _Rule(column, key, before, after), len(entry)
    return best


def _columns(dataset: Any) -> Iterator[Any]:
    pandas = sys.modules.get("pandas")
    for value in getattr(dataset, "__dict__", {}).values():
        if type(value) in (list, tuple) or (type(value) is np.ndarray and value.ndim == 1):
            yield value
        elif pandas and type(value) is pandas.Series:
            yield value.array
        elif pandas and type(value) is pandas.DataFrame:
            yield from (x.array for _, x in value.iloc[:, :_MOST_FIELDS].items())
