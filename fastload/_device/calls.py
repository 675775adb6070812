"""Sorts torch's functions by what they need of a PrefetchedTensor. Each is known by its name."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

OF_PLACE = {"device", "is_cuda", "is_cpu", "get_device"}
OF_ADDRESSES = {"data_ptr", "untyped_storage", "storage", "__cuda_array_interface__"}
# Their results share the tensor's memory on the host, or they exist only there.
OF_ARRAYS = {
    *("numpy", "__array__", "__array_wrap__", "__dlpack__", "__dlpack_device__"),
    *("is_pinned", "share_memory_", "apply_", "map_"),
}
COPIES = {"copy_", "__setitem__"}  # They take tensors from any device.

_DESCRIBING = {
    *("size", "dim", "ndimension", "numel", "nelement", "stride", "storage_offset", "__len__"),
    *("is_contiguous", "is_floating_point", "is_complex", "element_size", "is_inference"),
    *("is_conj", "is_neg", "is_signed", "has_names", "_is_view"),
}
_TENSOR_PROPERTIES = {"T", "mT", "H", "mH", "data", "real", "imag", *OF_ADDRESSES}
_VIEWS = {
    *("view", "reshape", "flatten", "unflatten", "permute", "transpose", "swapaxes", "movedim"),
    *("moveaxis", "squeeze", "unsqueeze", "narrow", "select", "slice", "as_strided", "detach"),
    *("unbind", "split", "split_with_sizes", "chunk", "expand", "alias", "data"),
}
_CASTS = {
    *("to", "type", "float", "double", "half", "bfloat16", "long", "int"),
    *("contiguous", "clone", "flip"),
}


def name_of(func: Callable[..., Any]) -> str:
    """A property's own for its getter, and an operator's without its overload."""
    name = getattr(func, "__name__", "")
    if name == "__get__":
        owner = func.__self__  # type: ignore[attr-defined]
        name = getattr(owner, "fget", owner).__name__
    return name.partition(".")[0]


def only_describes(func: Callable[..., Any], name: str) -> bool:
    is_getter = getattr(func, "__name__", "") == "__get__"
    return name not in _TENSOR_PROPERTIES if is_getter else name in _DESCRIBING


def destination(name: str, rest: Sequence[Any], kwargs: dict[str, Any], unplaced: type) -> str:
    """The type of device that a call names for its first argument. Empty if it names none."""
    if name in ("cuda", "cpu"):
        return name
    target = kwargs.get("device")
    if target is None and name in ("to", "type", "type_as"):
        target = rest[0] if rest else kwargs.get("other", kwargs.get("dtype"))
    if target is None or isinstance(target, torch.dtype | unplaced):
        return ""
    if isinstance(target, torch.Tensor):
        return target.device.type
    if name == "type":  # Such as torch.cuda.FloatTensor, or its name.
        return "cuda" if "cuda" in str(target) else "cpu"
    return "" if isinstance(target, type) else torch.device(target).type


def can_be_deferred(name: str, rest: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether it is a view, or a copy that has the same bits on any device."""
    if name == "__getitem__":
        parts = rest[0] if type(rest[0]) is tuple else rest
        return all(x is None or x is ... or type(x) in (int, slice) for x in parts)
    is_listed = name in _VIEWS or name in _CASTS
    return is_listed and not any(isinstance(x, torch.Tensor) for x in tree_leaves((rest, kwargs)))
