"""Finds the datasets underneath torch's Subset and ConcatDataset."""

import bisect
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastload._compile.datasets.containers import by_position
from fastload._compile.identity import reads_like
from fastload._ir.errors import Unsupported
from fastload._ir.sources import Indexing

_WRAPPERS = "torch.utils.data.dataset"


@dataclass(frozen=True)
class Tree:
    datasets: tuple[Any, ...]  # Their samples, one dataset after another, are the rows.
    indexing: Indexing


def unwrap(dataset: Any) -> Tree:
    """Flattens Subset and ConcatDataset into one row index. Raises Unsupported."""
    found: dict[int, tuple[Any, int]] = {}  # Each dataset once, with its first row.

    def visit(node: Any) -> Indexing:
        if is_subset(node):
            rows = visit(node.dataset).resolve(by_position(node, "indices"))
        elif is_concatenation(node):
            members = [visit(member).all_rows() for member in by_position(node, "datasets")]
            if np.cumsum([len(rows) for rows in members]).tolist() != list(node.cumulative_sizes):
                raise Unsupported("a dataset has changed its length inside the ConcatDataset.")
            rows = np.concatenate(members)
        else:
            if id(node) not in found:
                last, start = next(reversed(found.values()), ((), 0))
                found[id(node)] = node, start + len(last)
            start = found[id(node)][1]
            return Indexing(len(node), np.arange(start, start + len(node)) if start else None)
        return Indexing(len(rows), rows)

    indexing = visit(dataset)
    return Tree(tuple(node for node, _ in found.values()), indexing)


def innermost(dataset: Any) -> list[Any]:
    """The same datasets as unwrap() finds, without asking any of them for its length."""
    if is_subset(dataset):
        return innermost(dataset.dataset)
    if is_concatenation(dataset):
        return [inner for member in dataset.datasets for inner in innermost(member)]
    return [dataset]


def file_of(dataset: Any, index: Any) -> Any | None:
    """The path behind a sample of any dataset that keeps ImageFolder's `samples`, for a message."""
    try:
        if is_subset(dataset):
            return file_of(dataset.dataset, dataset.indices[index])
        if is_concatenation(dataset):
            starts, index = [0, *dataset.cumulative_sizes], range(len(dataset))[index]
            which = bisect.bisect_right(starts, index) - 1
            return file_of(dataset.datasets[which], index - starts[which])
        return dataset.samples[index][0]
    except (AttributeError, LookupError, TypeError, ValueError):
        return None


def is_subset(dataset: Any) -> bool:
    return reads_like(dataset, f"{_WRAPPERS}.Subset")


def is_concatenation(dataset: Any) -> bool:
    return reads_like(dataset, f"{_WRAPPERS}.ConcatDataset")
