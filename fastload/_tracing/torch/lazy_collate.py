"""Proxies, for a collate_fn, of images that an engine has stacked already, perhaps on a GPU.

Stacking them again in their order costs nothing. Any other use gets copies on the host.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch

from fastload._device.prefetched import PrefetchedTensor, class_of, memory_id
from fastload._ir import placeholders
from fastload._tracing.guard import materialize, unwatched
from fastload._tracing.outputs import as_kind
from fastload._tracing.torch import tensor
from fastload._tracing.torch.tensor import IN_PLACE, JOINS, POINTWISE, VIEWS, Contents, LazyTensor
from fastload._tracing.trace import active

LEAST_AREA = 96 * 96  # A smaller image is stacked again in less time than its proxy takes.

_T: Any = torch.Tensor
_SINGLE_VIEWS = VIEWS - tensor.named("as_strided", "chunk", "split")


class _Finished(Contents):
    __slots__ = ("_real", "base", "is_joined", "made")

    def __init__(self, made: torch.Tensor, is_joined: bool = False, base: Any = None) -> None:
        self.made = made  # Others may share its memory, so it is never written to.
        self.is_joined = is_joined  # Whether torch would have given it memory of its own.
        self.base: tuple[_Finished, Callable[[torch.Tensor], torch.Tensor]] | None = base
        self._real: torch.Tensor | None = None

    @property
    def is_real(self) -> bool:
        return self.base[0].is_real if self.base else self._real is not None

    def real(self) -> torch.Tensor:
        if self._real is None:
            base = self.base
            if trace := active.get():
                trace.stats.collate_needs_pixels = True
            self._real = base[1](base[0].real()) if base else self.made.to("cpu", copy=True)
        return self._real

    def follow(self, function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        if function in JOINS:
            return _joined(function, arguments, options)
        lazy, *rest = arguments
        if function is _T.__getitem__ and not tensor.is_plain_index(rest[0]):
            return NotImplemented
        if function in _SINGLE_VIEWS:
            view = function(self.made, *rest, **options)
            base = self, lambda real: function(real, *rest, **options)
            return _proxy_for(
                _Finished(view, self.is_joined, base), tensor.derived_kind(lazy._kind)
            )
        given = [*rest, *options.values()]
        if (
            function not in POINTWISE
            or function in IN_PLACE
            or not all(map(tensor.is_constant, given))
        ):
            return NotImplemented
        if function is _T.requires_grad_ or (function is _T.type and not given):
            return NotImplemented
        if any(isinstance(x, type | str | torch.device) for x in given) or function is _T.cpu:
            # The host is where it seems to be, and where these would take it.
            is_idle = function is _T.cpu or (len(given) == 1 and str(given[0]) == "cpu")
            return lazy if is_idle else NotImplemented
        made = as_kind(self.made, lazy._kind)
        if (result := function(made, *rest, **options)) is made:
            return lazy
        return _proxy_for(_Finished(result.as_subclass(torch.Tensor)), class_of(result))


def _joined(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    parts = arguments[0]
    each = [tensor.pending(x) for x in parts]
    if not all(type(x) is _Finished for x in each) or len({type(x) for x in parts}) > 1:
        return NotImplemented
    if options.get("out") is not None or len({x.made.device for x in each}) > 1:
        return NotImplemented
    made = [x.made for x in each]
    whole = _in_place(made) if tensor.joins_along_first_axis(arguments, options) else None
    if whole is None:
        contents = _Finished(function(made, *arguments[1:], **options))
    else:
        contents = _Finished(whole if function is torch.stack else whole.flatten(0, 1), True)
    return _proxy_for(contents, tensor.derived_kind(parts[0]._kind))


def _in_place(parts: list[torch.Tensor]) -> torch.Tensor | None:
    """The stack of tensors that lie end to end in one tensor's memory."""
    first = parts[0]
    start, area, memory = first.storage_offset(), first.numel(), memory_id(first)
    for number, part in enumerate(parts):
        is_next = part.storage_offset() == start + number * area and part.is_contiguous()
        if not is_next or (part.shape, part.dtype) != (first.shape, first.dtype) or not part.ndim:
            return None
        if memory_id(part) != memory:
            return None
    if isinstance(first, PrefetchedTensor):
        return first.as_strided((len(parts) * area,), (1,)).view(len(parts), *first.shape)
    whole = first.new_empty(0)  # It is no view, so it behaves as a stock batch.
    return whole.set_(first.untyped_storage(), first.storage_offset(), (len(parts), *first.shape))  # type: ignore[call-overload,no-any-return]


def _proxy_for(contents: _Finished, kind: type[Any]) -> LazyTensor:
    made = contents.made
    return tensor.proxy_for(contents, kind, made.dtype, made.shape, made.stride())


@unwatched
def rows_of(images: torch.Tensor) -> list[torch.Tensor]:
    return [_proxy_for(_Finished(image), torch.Tensor) for image in images]


@unwatched
def resolved(batch: Any) -> tuple[Any, set[int]]:
    """A collate_fn's result without proxies, and the ids of the tensors that the engine made."""
    found: dict[int, LazyTensor] = {}
    placeholders.replace(batch, LazyTensor, lambda x: found.setdefault(id(x), x))
    if not found:
        return batch, set()
    each = {number: tensor.pending(x) for number, x in found.items()}
    sharing = Counter(memory_id(x.made) for x in each.values() if x)
    tensors, received = {}, set()
    for number, contents in each.items():
        if type(contents) is not _Finished:
            tensors[number] = materialize(found[number])
            continue
        made = contents.made
        if contents.is_joined and sharing[memory_id(made)] > 1:
            made = made.clone()
        tensors[number] = made = as_kind(made, found[number]._kind)
        vars(made).update(vars(found[number]))
        received.add(id(made))
    return placeholders.replace(batch, LazyTensor, lambda x: tensors[id(x)]), received
