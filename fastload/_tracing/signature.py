"""Tells when what was learned of a dataset is likely to be out of date. No batch depends on it."""

from collections.abc import Hashable
from typing import Any

from torch.utils.data import Dataset

from fastload._compile.transforms.guard import TransformGuard
from fastload._runtime import patches

_DEPTH = 4


def signature_of(dataset: Any) -> Hashable:
    """Its functions, its switches and the lengths of its tables. It runs none of its code."""
    return patches.in_opening(), patches.in_functions(), _signature(dataset, {}, _DEPTH)


def _signature(value: Any, known: dict[int, Hashable], depth: int) -> Hashable:
    if type(value) in (bool, str):
        return value  # type: ignore[no-any-return]
    if callable(value) and not isinstance(value, Dataset):
        if id(value) not in known:
            known[id(value)] = TransformGuard(value).key
        return known[id(value)]
    if type(value) is dict and len(value) <= 16:
        inner = [x for x in value.values() if callable(x)]
    elif type(value) in (list, tuple) and value:
        if not (callable(value[0]) or isinstance(value[0], Dataset)):
            return len(value) if type(value[0]) not in (int, float) else None
        inner = [*value]
    elif isinstance(value, Dataset) or depth == _DEPTH:
        inner = [*getattr(value, "__dict__", {}).values()]
    else:
        return None
    parts = (_signature(x, known, depth - 1) for x in inner) if depth else ()
    return tuple(part for part in parts if part is not None) or None
