"""Puts a dataset's samples, labels and transforms together."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fastload import _core
from fastload._compile.datasets.containers import by_position
from fastload._compile.datasets.leaves import Labels, Leaf, PixelArray, Precompiled, rule_for
from fastload._compile.datasets.tree import innermost, unwrap
from fastload._compile.identity import reads_like
from fastload._compile.transforms.audit import Audit, audit_of
from fastload._compile.transforms.compose import CompiledSteps, compile_transform, steps_of
from fastload._compile.transforms.guard import TransformGuard
from fastload._ir.errors import Unsupported
from fastload._ir.sources import Indexing, Sources


@dataclass(frozen=True)
class Part:
    """What one dataset does to its samples."""

    transform: CompiledSteps
    target_transform: Callable[[Any], Any] | None
    audit: Audit


@dataclass(frozen=True)
class Table:
    """Where each sample of a known dataset is, and what is done to it."""

    indexing: Indexing
    sources: Sources
    labels: Labels  # By row.
    parts: tuple[Part, ...]  # As `sources.parts` number them.
    arrays: tuple[tuple[int, PixelArray], ...]  # The user's own, each with its first row.


@dataclass(frozen=True)
class Tensors:
    """A TensorDataset, which has nothing to decode."""

    indexing: Indexing
    tensors: tuple[torch.Tensor, ...]


def compile_leaves(dataset: Any) -> tuple[Indexing, list[Leaf]]:
    """The samples of the datasets under any Subset and ConcatDataset. Raises Unsupported."""
    rules = {id(inner): rule_for(inner) for inner in innermost(dataset)}
    tree = unwrap(dataset)
    return tree.indexing, [rules[id(inner)](inner) for inner in tree.datasets]


def compile_parts(leaves: Sequence[Leaf]) -> list[Part]:
    """One for each leaf. Raises Unsupported."""
    transforms: dict[tuple[int, int], tuple[CompiledSteps, Audit]] = {}
    equal: dict[Any, tuple[CompiledSteps, Audit]] = {}
    parts = []
    for leaf in leaves:
        key = id(leaf.dataset.transform), leaf.channels
        if isinstance(leaf.dataset, Precompiled):
            transforms[key] = leaf.dataset.transform, leaf.dataset.audit
        elif key not in transforms:
            # The members of a concatenation often have equal transforms of their own.
            settings = TransformGuard(leaf.dataset.transform).key, leaf.channels
            if settings not in equal:
                equal[settings] = _audited(leaf.dataset.transform, leaf.channels)
            transforms[key] = equal[settings]
        transform, audit = transforms[key]
        parts.append(Part(transform, leaf.dataset.target_transform, audit))
    if len({(x.compiled.dtype, x.compiled.channels) for x, _ in transforms.values()}) > 1:
        raise Unsupported(
            "the datasets of the ConcatDataset give different dtypes or channels. "
            "End their transforms alike."
        )
    return parts


def _audited(transform: Any, channels: int) -> tuple[CompiledSteps, Audit]:
    captured = compile_transform(transform, channels)
    audit = audit_of(captured.compiled, steps_of(transform), channels)
    audit.require()
    return captured, audit


def assemble(
    indexing: Indexing, leaves: Sequence[Leaf], parts: Sequence[Part], folder: str | None
) -> Table:
    """`folder` is where relative paths start."""
    keys = [(part.transform, id(part.target_transform)) for part in parts]
    distinct = dict(zip(keys, parts, strict=True))
    order = {key: number for number, key in enumerate(distinct)}
    counts = [len(leaf.labels) for leaf in leaves]
    numbers = np.repeat(np.array([order[key] for key in keys], np.int32), counts)
    files = _joined([leaf.files or [None] * len(leaf.labels) for leaf in leaves])
    records = None
    if any(leaf.records is not None for leaf in leaves):
        tables = [
            np.zeros(len(x.labels), _core.RECORD) if x.records is None else x.records
            for x in leaves
        ]
        records = _joined(tables)
    memories = tuple(leaf.memory for leaf in leaves if leaf.memory)
    sources = Sources(files, numbers, records, memories, folder=folder)
    starts = zip(itertools.accumulate(counts, initial=0), leaves, strict=False)
    arrays = tuple((start, x.memory) for start, x in starts if isinstance(x.memory, PixelArray))
    labels = _joined([leaf.labels for leaf in leaves])
    return Table(indexing, sources, labels, tuple(distinct.values()), arrays)


def _joined(pieces: Sequence[Any]) -> Any:
    if len(pieces) == 1:
        return pieces[0]
    if all(isinstance(piece, np.ndarray) for piece in pieces):
        return np.concatenate(pieces)
    return [x for piece in pieces for x in (piece if isinstance(piece, list) else piece.tolist())]


def compile_tensors(dataset: Any) -> Tensors | None:
    """None for any other kind of dataset. Raises Unsupported."""
    inner, *others = innermost(dataset)
    if not reads_like(inner, "torch.utils.data.dataset.TensorDataset"):
        return None
    if any(other is not inner for other in others):
        raise Unsupported("a TensorDataset is concatenated. Join the tensors with torch.cat.")
    for tensor in by_position(inner, "tensors"):
        plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided
        special = tensor.requires_grad or tensor.is_quantized or tensor.is_nested
        if not plain or special or not tensor.is_cpu or len(tensor) != len(inner):
            raise Unsupported("the TensorDataset holds more than plain CPU tensors without grad.")
    return Tensors(unwrap(dataset).indexing, tuple(inner.tensors))
