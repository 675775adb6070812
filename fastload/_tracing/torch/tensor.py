"""A tensor without memory, which stands for one that is made later or elsewhere."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from fastload._compile.identity import full_name
from fastload._tracing.guard import Kind, materialize, unwatched
from fastload._tracing.outputs import Output
from fastload._tracing.proxy_meta import proxy_class, real_class
from fastload._tracing.trace import register

_set_class = vars(object)["__class__"].__set__
_T: Any = torch.Tensor
_KINDS = {
    "torch.Tensor",
    *("torchvision.tv_tensors._image.Image", "torchvision.tv_tensors._mask.Mask"),
    *(f"fastai.torch_core.Tensor{x}" for x in ("Image", "ImageBW", "Mask")),
}
_METADATA = {
    *(getattr(_T, x).__get__ for x in ("shape", "dtype", "device", "ndim", "layout", "is_cuda")),
    *(getattr(_T, x).__get__ for x in ("is_cpu", "requires_grad", "is_sparse", "is_nested")),
    *(_T.size, _T.dim, _T.ndimension, _T.numel, _T.nelement, _T.element_size, _T.__len__),
    *(_T.is_floating_point, _T.is_complex, torch.is_floating_point, torch.numel),
    *(_T.stride, _T.is_contiguous),
}


def named(*names: str) -> set[Any]:
    """torch's functions and tensors' methods of these names."""
    return {getattr(owner, x) for owner in (_T, torch) for x in names if hasattr(owner, x)}


_ARITHMETIC = (
    *("add", "sub", "mul", "div", "true_divide", "floor_divide", "remainder", "neg", "abs"),
    *("round", "floor", "ceil", "sign", "clamp", "clamp_min", "clamp_max", "clip", "masked_fill"),
)
_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "and", "or", "xor")
IN_PLACE = named(*(f"{x}_" for x in _ARITHMETIC), *(f"__i{x}__" for x in _OPERATORS), "__setitem__")
# Each element of the result depends only on the same element of the input. That excludes pow, which
# rounds in one way in torch's vector loop and in another for the elements that are left over.
POINTWISE = IN_PLACE | named(
    *_ARITHMETIC,
    *(f"__{side}{x}__" for x in _OPERATORS for side in ("", "r")),
    *(
        pattern.format(x)
        for x in ("gt", "ge", "lt", "le", "eq", "ne")
        for pattern in ("{}", "__{}__")
    ),
    *("__neg__", "__invert__", "logical_not", "logical_and", "logical_or", "where"),
    *("to", "type", "float", "double", "half", "bfloat16", "long", "int", "short", "byte", "bool"),
    *("cpu", "contiguous", "clone", "requires_grad_"),
)
_LINEAR = ("add", "sub", "mul", "div", "true_divide", "truediv", "neg")
# With constants, these keep a line straight between the levels too, and beyond their ends.
LINEAR = named(
    *(pattern.format(x) for x in _LINEAR for pattern in ("{}", "{}_", "__{}__", "__i{}__")),
    *("__radd__", "__rsub__", "__rmul__", "to", "type", "float"),
    *("cpu", "contiguous", "clone", "requires_grad_"),
)
VIEWS = named(
    *("__getitem__", "unsqueeze", "squeeze", "permute", "transpose", "swapaxes", "movedim"),
    *("moveaxis", "narrow", "view", "reshape", "as_strided", "chunk", "split", "detach"),
)
JOINS = named("stack", "cat", "concat")


class Contents:
    """What a lazy tensor stands for."""

    __slots__ = ()

    @property
    def is_real(self) -> bool:
        raise NotImplementedError

    def real(self) -> torch.Tensor:
        """A plain tensor on the host. Each call gives the same memory."""
        raise NotImplementedError

    def follow(self, function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        """The result of a function whose first argument is, or begins with, the lazy tensor.

        NotImplemented if the function needs the real one.
        """
        raise NotImplementedError

    def outputs(self, kind: type[Any]) -> list[Output] | None:
        return None


# By the tensor's id. fastai copies a tensor's attributes to others, so these cannot be attributes.
_contents: dict[int, Contents] = {}


class LazyTensor(torch.Tensor):
    """It has a shape and a dtype, and its contents follow some functions.

    Any other use materializes it. It has no memory, so nothing can read it unfilled.
    """

    _proxy_kind = Kind.TENSOR
    _kind: type[Any] = torch.Tensor

    @property
    def __class__(self) -> type[Any]:
        return self._kind

    @__class__.setter
    def __class__(self, kind: Any) -> None:
        _set_class(materialize(self), real_class(kind))

    @classmethod
    @unwatched
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options, first = options or {}, arguments[0] if arguments else None
        if type(first) in (list, tuple) and first and function in JOINS:
            first = first[0]
        if (contents := pending(first)) is not None:
            if function in _METADATA:
                with torch._C.DisableTorchFunctionSubclass():
                    return function(*arguments, **options)
            result = contents.follow(function, arguments, options)
            if result is not NotImplemented:
                return result
        return function(*materialize(arguments), **materialize(options))

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        """torch is using the tensors here, so they cannot be exchanged for their contents."""
        arguments, options = tree_map_only(LazyTensor, _real, (arguments, options or {}))
        return function(*arguments, **options)

    @unwatched
    def as_subclass(self, cls: type[Any]) -> Any:
        cls = real_class(cls)
        if (contents := pending(self)) is None or not can_be(cls):
            return materialize(self).as_subclass(cls)
        with torch._C.DisableTorchFunctionSubclass():
            return proxy_for(contents, cls, self.dtype, self.shape, self.stride())

    def _outputs(self) -> list[Output] | None:
        """One, or those of a stack. None if it cannot wait for an engine."""
        contents = None if vars(self) else pending(self)
        return contents and contents.outputs(self._kind)

    @unwatched
    def _materialize(self) -> None:
        kind = self._kind
        torch._C._swap_tensor_impl(self, _real(self).detach())
        _contents.pop(id(self), None)
        _set_class(self, kind)

    def __del__(self, contents: Any = _contents) -> None:  # Globals go first at exit.
        contents.pop(id(self), None)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return materialize(self).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Any:
        if vars(self) or self._kind is not torch.Tensor:
            return materialize(self).__deepcopy__(memo)
        return self.clone()


def _real(tensor: LazyTensor) -> torch.Tensor:
    if contents := _contents.get(id(tensor)):
        return contents.real()
    # It is a real tensor that was given a lazy one's class, as by `as_subclass(type(lazy))`.
    with torch._C.DisableTorchFunctionSubclass(), torch._C._DisableTorchDispatch():
        return _T.as_subclass(tensor, torch.Tensor)  # type: ignore[no-any-return]


def pending(value: Any) -> Any:
    """The contents of a lazy tensor that has not become real. None for anything else."""
    contents = _contents.get(id(value))
    return None if contents is None or contents.is_real else contents


def can_be(kind: type[Any]) -> bool:
    return kind is torch.Tensor or full_name(kind) in _KINDS


def derived_kind(kind: Any) -> Any:
    """Some subclasses of tensors outlast a function. For torchvision's, that is a setting."""
    if kind is torch.Tensor or kind.__module__.startswith("fastai."):
        return kind
    return type(-torch.empty(1, device="cpu").as_subclass(kind))


def proxy_for(
    contents: Contents,
    kind: Any,
    dtype: torch.dtype,
    shape: Sequence[int],
    strides: Sequence[int] | None = None,
) -> LazyTensor:
    tensor: LazyTensor = _T._make_wrapper_subclass(
        proxy_class(LazyTensor, kind, True), shape, strides=strides, dtype=dtype, device="cpu"
    )
    _contents[id(tensor)] = contents
    register(tensor)
    return tensor


def is_constant(value: Any) -> bool:
    """Whether an argument is other than a tensor, and keeps the result on the host."""
    if isinstance(value, torch.device | str):
        return str(value) in ("cpu", "floor", "trunc", "torch.FloatTensor", "torch.LongTensor")
    is_type = isinstance(value, type) and value in (torch.FloatTensor, torch.LongTensor, float, int)
    return is_type or isinstance(value, int | float | torch.dtype | torch.memory_format | None)


def is_plain_index(index: Any) -> bool:
    """Whether indexing with it gives a view."""
    parts = index if type(index) is tuple else (index,)
    return all(x is None or x is ... or type(x) in (int, slice) for x in parts)


def joins_along_first_axis(arguments: Sequence[Any], options: dict[str, Any]) -> bool:
    """For the arguments of one of the JOINS."""
    others = (*arguments[1:], *options.values())
    return all(x is None or (type(x) is int and x == 0) for x in others)
