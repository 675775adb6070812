"""What each of an image's 256 levels has become, found by trying the user's functions on them all.

*Values* are a tensor with a row for each channel. None is ever changed, so each is known by its
identity, and the same arithmetic on the next sample is only looked up.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import torch

from fastload._ir.compiled_transform import CompiledTransform
from fastload._ir.lookup_table import LEVELS, LookupTable
from fastload._tracing.outputs import Output, as_kind
from fastload._tracing.torch import tensor
from fastload._tracing.torch.tensor import IN_PLACE


class TensorLookupTable(NamedTuple):
    """An argument that is the image, or another with the same level in each place."""

    values: torch.Tensor
    kind: type[Any]


class Result(NamedTuple):
    values: torch.Tensor
    kind: type[Any]
    is_same: bool  # Whether the function gave its argument back.


def constant(value: Any, axes: str) -> Any:
    """A key for an argument that is the same for all pixels of a channel. None for any other.

    It has the numbers' text too, since 0.0 equals -0.0.
    """
    if type(value) is not torch.Tensor:
        return (type(value), value, repr(value)) if tensor.is_constant(value) else None
    sides = zip(reversed(value.shape), reversed(axes), strict=False)
    if value.ndim > len(axes) or not all(n == 1 or (n, axis) == (3, "c") for n, axis in sides):
        return None
    is_plain = value.is_cpu and not value.requires_grad
    numbers = tuple(value.flatten().tolist()) if is_plain else None
    return numbers and (value.dtype, value.shape, numbers, repr(numbers))


def applied(function: Any, axes: str, arguments: Any, options: Any) -> Result | None:
    """The arguments are Levels or constants. None if the function needs the real image."""
    settings = torch.get_default_dtype(), tensor.derived_kind(arguments[0].kind)
    return _applied(function, axes, arguments, options, settings)


@functools.lru_cache(maxsize=1024)
def _applied(function: Any, axes: str, arguments: Any, options: Any, _: Any) -> Result | None:
    shape, is_packed = [{"c": 3, "w": 256}.get(x, 1) for x in axes], "c" in axes[axes.index("w") :]

    def value_of(key: Any) -> Any:
        if type(key) is TensorLookupTable:
            levels = key.values.T if is_packed else key.values
            return as_kind(
                levels.clone(memory_format=torch.contiguous_format).view(shape), key.kind
            )
        if type(key[0]) is torch.dtype:
            return torch.tensor(key[2], dtype=key[0], device="cpu").view(key[1])
        return key[1]

    given = [*map(value_of, arguments)]
    if function is torch.Tensor.__setitem__ and (
        type(arguments[1]) is not TensorLookupTable
        or given[1].dtype != torch.bool
        or getattr(given[2], "ndim", 0)
    ):
        return None
    try:
        result = function(*given, **{name: value_of(key) for name, key in options})
    except Exception:  # The image may lack the level that it failed on.
        return None
    new = given[0] if function in IN_PLACE else result
    if not isinstance(new, torch.Tensor) or new.requires_grad or new.is_complex():
        return None
    if new.shape != given[0].shape or not tensor.can_be(type(new)):
        return None
    values = new.as_subclass(torch.Tensor).contiguous()
    values = values.view(256, 3).T if is_packed else values.view(-1, 256)
    return Result(values, type(new), new is given[0])


@functools.lru_cache(maxsize=64)
def values_of(compiled: CompiledTransform) -> torch.Tensor:
    return (compiled.levels or LookupTable.unscaled(torch.uint8)).values()[: compiled.channels]


@functools.lru_cache(maxsize=1024)
def table_of(values: torch.Tensor) -> LookupTable | None:
    """None for bytes that are as they were."""
    values = values.expand(3, 256).contiguous()
    if values.dtype == torch.uint8 and values.numpy().tobytes() == LEVELS:
        return None
    return LookupTable.guessing_normalize(values)


def are_a_line(values: torch.Tensor) -> bool:
    """Whether they are floats along a line, so that levels can be mixed in their place."""
    table = table_of(values)
    return table is not None and table.is_line and values.is_floating_point()


def are_smooth(values: torch.Tensor) -> bool:
    """Whether an engine can write levels with fractions as these values."""
    return values.dtype == torch.float32 and are_a_line(values)


@functools.lru_cache(maxsize=256)
def _with_values(compiled: CompiledTransform, values: torch.Tensor) -> CompiledTransform:
    return dataclasses.replace(compiled, levels=table_of(values))


def with_values(output: Output, values: torch.Tensor | None) -> Output:
    if values is None:
        return output
    return output._replace(compiled=_with_values(output.compiled, values))
