"""The contents of a lazy tensor that is one image: its views, its values and its geometry."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

import torch

from fastload._ir import operations as ops
from fastload._ir.lookup_table import LEVELS
from fastload._ir.operations import Size
from fastload._tracing.outputs import Output
from fastload._tracing.torch import geometry, layout, levels, stack, tensor
from fastload._tracing.torch.layout import Sides
from fastload._tracing.torch.tensor import (
    IN_PLACE,
    JOINS,
    LINEAR,
    POINTWISE,
    VIEWS,
    Contents,
    LazyTensor,
)
from fastload._tracing.trace import render_now

_T: Any = torch.Tensor
_NOWHERE = torch.empty(1 << 40, dtype=torch.uint8, device="meta")  # torch works out views on it.
_SWAPPED = str.maketrans("hw", "wh")
_Call = Callable[..., torch.Tensor]
# The orders of axes in memory. Without a c, one plane is expanded to all three channels.
_MEMORIES = ("chw", "hwc", "cwh", "whc", "hw", "wh")


class Lender(Protocol):
    """An array whose memory the tensor would share."""

    @property
    def is_real(self) -> bool: ...

    @property
    def is_shared(self) -> bool: ...

    def shared_array(self) -> Any | None: ...


class _Storage:
    """What the tensors that would share memory have in common."""

    __slots__ = ("lender", "memory", "output", "real", "values")

    def __init__(self, output: Output, values: torch.Tensor | None, memory: str) -> None:
        """The output's axes are "chw" or "hwc", and `memory` is one of _MEMORIES."""
        self.output, self.memory = output, memory
        self.values = values  # For each channel and level, in place of the output's lookup table.
        self.real: torch.Tensor | None = None
        self.lender: Lender | None = None

    def rendered(self) -> torch.Tensor:
        output = self.output
        pixels: torch.Tensor = render_now(levels.with_values(output, self.values))
        if "hw" in self.memory:
            return pixels
        return pixels.transpose(output.axes.index("h"), output.axes.index("w")).contiguous()


class _View(NamedTuple):
    axes: str  # For each dimension: c for three channels, h, w, or 1.
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    crop: ops.Crop | None = None


class LazyPixels(Contents):
    __slots__ = ("storage", "view")

    def __init__(self, storage: _Storage, view: _View) -> None:
        self.storage = storage
        self.view = view

    @property
    def is_real(self) -> bool:
        storage = self.storage
        return storage.real is not None or bool(storage.lender and storage.lender.is_real)

    def real(self) -> torch.Tensor:
        storage, view = self.storage, self.view
        if storage.real is None:
            if storage.lender and (array := storage.lender.shared_array()) is not None:
                storage.real = torch.from_numpy(array)
            else:
                storage.real = storage.rendered()
        return storage.real.as_strided(view.shape, view.strides, view.offset)

    def outputs(self, kind: type[Any]) -> list[Output]:
        return [levels.with_values(self.output(kind), self.storage.values)]

    def output(self, kind: type[Any] = torch.Tensor) -> Output:
        """Without the values that it has been given since it was made."""
        output, axes, crop = self.storage.output, self.view.axes, self.view.crop
        if crop:
            output = output.then((crop,), crop.size)
        if axes.index("w") < axes.index("h"):
            output, axes = (
                output.then((ops.Transpose(),), output.size[::-1]),
                axes.translate(_SWAPPED),
            )
        return Output(*output[:4], kind, axes)

    def values(self) -> torch.Tensor:
        """What each level has become, in a row for each channel."""
        own = self.storage.values
        return levels.values_of(self.storage.output.compiled) if own is None else own

    def then(self, done: geometry.Done, kind: type[Any], key: Hashable, call: _Call) -> Any:
        """Returns a new tensor that is this one after more steps, or NotImplemented.

        `call` takes those steps on a small real tensor. See `layout.strides_after` for `key`.
        """
        if self.storage.output.compiled.erases_last:
            return NotImplemented
        steps, size, floats = done
        output = self.output(kind).then(tuple(steps), size, floats)
        return self._result(output, self.storage.values, key, call)

    def _result(
        self,
        output: Output,
        values: torch.Tensor | None,
        key: Hashable,
        call: _Call,
        others: Sequence["LazyPixels"] = (),
    ) -> Any:
        inputs = [(x.view.shape, x.view.strides, _dtype(x.storage)) for x in (self, *others)]
        strides = layout.strides_after(key, call, inputs, output.shape)
        return NotImplemented if strides is None else with_strides(output, values, strides)

    def follow(self, function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        if function in POINTWISE:
            return self._pointwise(function, arguments, options)
        if function in VIEWS:
            return self._viewed(function, arguments, options)
        if function in JOINS:
            return stack.joined(function, arguments, options)
        if function in geometry.FUNCTIONS:
            done = geometry.described(function, self, arguments[1:], options)
            if done:
                kind = tensor.derived_kind(arguments[0]._kind)
                return self.then(done, kind, *geometry.in_small(function, arguments[1:], options))
        return NotImplemented

    def _viewed(self, function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        lazy, view, rest = arguments[0], self.view, arguments[1:]
        if function is _T.__getitem__ and not tensor.is_plain_index(rest[0]):
            return self._reordered(rest[0], tensor.derived_kind(lazy._kind))
        if function is _T.as_strided and len(rest) != 2:
            return NotImplemented
        function = _T.view if function in (_T.reshape, torch.reshape) else function
        try:
            found = function(_NOWHERE.as_strided(*view[1:4]), *rest, **options)
        except Exception:  # The real tensor has its own error, or is copied.
            return NotImplemented
        views = [self._view_like(x) for x in (found if type(found) is tuple else [found])]
        if None in views or any(isinstance(x, torch.dtype) for x in (*rest, *options.values())):
            return NotImplemented
        kind = (
            lazy._kind if function in (_T.detach, torch.detach) else tensor.derived_kind(lazy._kind)
        )
        results = [_proxy_for(self.storage, x, kind) for x in views if x]
        return tuple(results) if type(found) is tuple else results[0]

    def _reordered(self, index: Any, kind: type[Any]) -> Any:
        """For an index that only puts the channels in another order."""
        parts, axes = [*index] if type(index) is tuple else [index], self.view.axes
        for place in [i for i, x in enumerate(parts) if x is ...][:1]:
            parts[place : place + 1] = [slice(None)] * (len(axes) + 1 - len(parts))
        others = [i for i, x in enumerate(parts) if type(x) is not slice or x != slice(None)]
        if others != [axes.find("c")] or len(parts) > len(axes):
            return NotImplemented
        order = geometry.channel_order(parts[others[0]])
        if order is None or self.storage.output.compiled.fractional:
            return NotImplemented
        output, values = self.output(kind), self.values()[[*order]]
        output = output.then((ops.LookUp(order, LEVELS),), output.size)
        return self._result(output, values, (_T.__getitem__, others[0]), lambda x: x[index])

    def _view_like(self, found: torch.Tensor) -> _View | None:
        """None unless it shows a box of the image, with all of its channels."""
        output = self.storage.output
        own = _strides(self.storage.memory, output.compiled.channels, output.size)
        shape, strides, offset = tuple(found.shape), found.stride(), int(found.storage_offset())
        channels, names = output.compiled.channels, {own["c"]: "c", own["w"]: "w", own["h"]: "h"}
        axes = "".join(
            "1" if n == 1 else names.get(x, "?") for n, x in zip(shape, strides, strict=True)
        )
        order = axes.replace("1", "")
        if order not in (("chw", "cwh", "hwc", "whc") if channels == 3 else ("hw", "wh")):
            return None
        corner, channel = {}, offset
        for axis in self.storage.memory.replace("c", ""):
            corner[axis], channel = divmod(channel, own[axis])
        top, left = corner["h"], corner["w"]
        size = shape[axes.index("h")], shape[axes.index("w")]
        if channel or min(size) < 1 or (channels == 3 and shape[axes.index("c")] != 3):
            return None
        if top + size[0] > output.size[0] or left + size[1] > output.size[1]:
            return None
        crop = None if size == output.size else ops.Crop(left, top, size)
        if output.compiled.erases_last and (crop or "wh" in order):
            return None
        return _View(axes, shape, strides, offset, crop)

    def _argument(self, value: Any) -> Any:
        """As `levels.applied` takes it. None if it varies over the pixels in a way of its own."""
        if not isinstance(other := tensor.pending(value), LazyPixels):
            return levels.constant(value, self.view.axes)
        is_alike = other is self or (other.view.axes == self.view.axes and _are_alike(self, other))
        return levels.TensorLookupTable(other.values(), value._kind) if is_alike else None

    def _pointwise(self, function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        lazy, storage, view = arguments[0], self.storage, self.view
        given = (*map(self._argument, arguments),)
        named = (*((name, self._argument(x)) for name, x in options.items()),)
        if not all(given) or not all(key for _, key in named) or "out" in options:
            return NotImplemented
        default = torch.contiguous_format if function is _T.contiguous else torch.preserve_format
        memory_format = options.get("memory_format", default)
        if memory_format not in (torch.contiguous_format, torch.preserve_format):
            return NotImplemented
        # The table has only whole levels, so it shows all of a function only if that is linear.
        is_fractional = storage.output.compiled.fractional
        if is_fractional and not _is_linear(function, given, named):
            return NotImplemented
        result = levels.applied(function, view.axes, given, named)
        if not result or (is_fractional and not levels.are_smooth(result.values)):
            return NotImplemented
        has_final_values = is_fractional and storage.output.has_final_values
        if has_final_values and not torch.equal(result.values, self.values()):
            return NotImplemented
        if function in IN_PLACE:
            is_expanded = "c" not in storage.memory  # torch refuses to write to it.
            if view.crop or is_expanded or (storage.lender and storage.lender.is_shared):
                return NotImplemented
            storage.values, storage.lender = result.values, None
            return None if function is _T.__setitem__ else lazy
        if result.is_same and (memory_format == torch.preserve_format or lazy.is_contiguous()):
            return lazy
        output = self.output(result.kind)
        images = [x for x in map(tensor.pending, (*arguments, *options.values())) if x]
        if all(x.is_planar for x in images):
            return _new(output, result.values, "chw")
        key = function, memory_format, *(getattr(x, "ndim", None) for x in arguments), *options
        call = functools.partial(_on_others, function, arguments, options)
        return self._result(output, result.values, key, call, images[1:])

    @property
    def is_planar(self) -> bool:
        """Whether it has the usual layout, which all arithmetic keeps."""
        return self.storage.memory == self.view.axes == "chw"


def _on_others(
    function: Any, arguments: Sequence[Any], options: dict[str, Any], *others: torch.Tensor
) -> Any:
    """Calls the function with the `others` in the places of its lazy arguments."""
    rest = iter(others)
    given = [next(rest) if tensor.pending(x) else x for x in arguments]
    named = {name: next(rest) if tensor.pending(x) else x for name, x in options.items()}
    return function(*given, **named)


def _is_linear(function: Any, given: Sequence[Any], named: Sequence[tuple[str, Any]]) -> bool:
    others = (*given[1:], *(key for _, key in named))
    is_plain = not any(type(x) is levels.TensorLookupTable for x in others)
    return function in LINEAR and is_plain and all(x != "rounding_mode" for x, _ in named)


def _are_alike(*both: LazyPixels) -> bool:
    """Whether they have the same level in each place, whatever has become of it."""
    first, second = (
        (x.source, x.steps + x.compiled.operations) for x in map(LazyPixels.output, both)
    )
    return first == second


def lazy_tensor(
    output: Output, values: torch.Tensor | None = None, is_packed: bool = False
) -> LazyTensor:
    """`values` has a row of 256 for each channel, and replaces the output's lookup table.

    With `is_packed`, a pixel's channels are neighbours in its memory, whatever its axes are.
    """
    return _new(output, values, "hwc" if is_packed or output.is_packed else "chw")


def with_strides(output: Output, values: torch.Tensor | None, strides: Sides) -> Any:
    """Returns a lazy tensor with these strides, or NotImplemented if they leave gaps."""
    channels, shape = output.compiled.channels, output.shape
    for memory in _MEMORIES:
        view = _view_of_all(output.axes, memory, channels, output.size)
        if all(x == y or n == 1 for n, x, y in zip(shape, strides, view.strides, strict=True)):
            storage = _storage(output, values, memory)
            return _proxy_for(storage, view._replace(strides=strides), output.kind)
    return NotImplemented


def _new(output: Output, values: torch.Tensor | None, memory: str) -> LazyTensor:
    view = _view_of_all(output.axes, memory, output.compiled.channels, output.size)
    return _proxy_for(_storage(output, values, memory), view, output.kind)


def _storage(output: Output, values: torch.Tensor | None, memory: str) -> _Storage:
    axes = "hwc" if memory.endswith("c") else "chw"
    return _Storage(Output(*output[:4], torch.Tensor, axes), values, memory)


def _strides(memory: str, channels: int, size: Size) -> dict[str, int]:
    sides, strides, span = {"c": channels, "h": size[0], "w": size[1]}, {"c": 0}, 1
    for axis in reversed(memory):
        strides[axis], span = span, span * sides[axis]
    return strides


def _dtype(storage: _Storage) -> torch.dtype:
    return (storage.output.compiled if storage.values is None else storage.values).dtype


@functools.lru_cache(maxsize=256)
def _view_of_all(axes: str, memory: str, channels: int, size: Size) -> _View:
    own = _strides(memory, channels, size)
    shape = tuple({"c": channels, "h": size[0], "w": size[1], "1": 1}[axis] for axis in axes)
    strides, span = list[int](), 1
    for axis, side in zip(reversed(axes), reversed(shape), strict=True):
        strides.append(own.get(axis, span))
        span = max(span, strides[-1] * side)
    return _View(axes if channels == 3 else axes.replace("c", "1"), shape, tuple(strides[::-1]))


def _proxy_for(storage: _Storage, view: _View, kind: type[Any]) -> LazyTensor:
    pixels = LazyPixels(storage, view)
    return tensor.proxy_for(pixels, kind, _dtype(storage), view.shape, view.strides)
