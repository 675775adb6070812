"""The contents of a lazy tensor that is several images stacked, such as TenCrop's."""

from collections.abc import Sequence
from typing import Any

import torch

from fastload._tracing.guard import materialize
from fastload._tracing.outputs import Output
from fastload._tracing.proxy_meta import real_class
from fastload._tracing.torch import tensor
from fastload._tracing.torch.tensor import IN_PLACE, POINTWISE, Contents, LazyTensor


class LazyStack(Contents):
    __slots__ = ("_real", "parts")

    def __init__(self, parts: list[torch.Tensor]) -> None:
        self.parts = parts  # Nothing else holds them, so they can be changed in place.
        self._real: torch.Tensor | None = None

    @property
    def is_real(self) -> bool:
        return self._real is not None

    def real(self) -> torch.Tensor:
        if self._real is None:
            made = materialize(self.parts)
            self._real = torch.stack([x.as_subclass(torch.Tensor) for x in made])
        return self._real

    def outputs(self, kind: type[Any]) -> list[Output] | None:
        each = [(x := tensor.pending(part)) and x.outputs(kind) for part in self.parts]
        if not all(each):
            return None
        outputs = [output for some in each for output in some]
        if len({(x.axes, x.stack, x.compiled.channels) for x in outputs}) > 1:
            return None
        return [x._replace(stack=(len(each), *x.stack)) for x in outputs]

    def follow(self, function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        if function in tensor.JOINS:
            return joined(function, arguments, options)
        lazy, *rest = arguments
        if function is torch.Tensor.__getitem__ and type(rest[0]) is int:
            return self._row(rest[0], tensor.derived_kind(lazy._kind))
        if function not in POINTWISE or function is torch.Tensor.__setitem__:
            return NotImplemented
        if function is torch.Tensor.requires_grad_:
            return lazy if (*rest, *options.values()) == (False,) else NotImplemented
        if "out" in options or options.get("memory_format") == torch.channels_last:
            return NotImplemented
        for value in (*rest, *options.values()):
            is_small = type(value) is torch.Tensor and value.ndim < lazy.ndim
            if not (is_small or tensor.is_constant(value)):
                return NotImplemented
        given = [x.as_subclass(lazy._kind) for x in self.parts]
        parts = [function(x, *rest, **options) for x in given]
        if function in IN_PLACE or parts[0] is given[0]:
            return lazy
        is_tensor = isinstance(parts[0], torch.Tensor)
        return _proxy_for(parts, real_class(type(parts[0]))) if is_tensor else NotImplemented

    def _row(self, index: int, kind: type[Any]) -> Any:
        if not -len(self.parts) <= index < len(self.parts):
            return NotImplemented
        part = self.parts[index]
        return tensor.proxy_for(_Row(self, index), kind, part.dtype, part.shape)


class _Row(Contents):
    """One image of a stack, whose memory it shares."""

    __slots__ = ("_index", "_stack")

    def __init__(self, stack: LazyStack, index: int) -> None:
        self._stack, self._index = stack, index

    @property
    def is_real(self) -> bool:
        return self._stack.is_real

    def real(self) -> torch.Tensor:
        return self._stack.real()[self._index]

    def outputs(self, kind: type[Any]) -> list[Output] | None:
        contents = tensor.pending(self._stack.parts[self._index])
        return contents and contents.outputs(kind)  # type: ignore[no-any-return]

    def follow(self, function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        if function in tensor.JOINS:
            return joined(function, arguments, options)
        lazy, *rest = arguments
        if function not in POINTWISE or function in IN_PLACE:
            return NotImplemented
        if function is torch.Tensor.requires_grad_ or "out" in options:
            return NotImplemented
        part = self._stack.parts[self._index].contiguous().as_subclass(lazy._kind)
        result = function(part, *rest, **options)
        return lazy if result is part else result


def joined(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    """torch.stack, or torch.cat of images that each have a leading axis of 1."""
    parts = arguments[0]
    if not tensor.joins_along_first_axis(arguments, options):
        return NotImplemented
    if not all(map(tensor.pending, parts)) or len({(x.shape, x.dtype, type(x)) for x in parts}) > 1:
        return NotImplemented
    kind = tensor.derived_kind(parts[0]._kind)
    if function is not torch.stack:
        if parts[0].ndim < 3 or len(parts[0]) > 1:
            return NotImplemented
        if all(x.ndim == 4 and x.stride(1) == 1 and x.stride(0) >= x.stride(2) for x in parts):
            return NotImplemented  # The result would be channels last, as they are.
        parts = [x[0] for x in parts]
    return _proxy_for([x.clone() for x in parts], kind)


def _proxy_for(parts: list[torch.Tensor], kind: type[Any]) -> LazyTensor:
    return tensor.proxy_for(LazyStack(parts), kind, parts[0].dtype, (len(parts), *parts[0].shape))
