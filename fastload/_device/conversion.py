"""Turns a waiting batch into the transform's own values, with the same bits on any device."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch

from fastload._ir.lookup_table import LookupTable

_Step = tuple[Callable[..., torch.Tensor], tuple[float, ...]]
_PIECES = 4  # A lookup needs an index for each value, so it goes through a batch in pieces.


class Conversion:
    """Get one from conversion_to(). It is arithmetic where that gives the table, or else a lookup.

    Each step is a kernel of its own with a tensor as its operand, which IEEE 754 rounds in one way.
    """

    def __init__(self, dtype: torch.dtype, levels: LookupTable | None) -> None:
        self.dtype = dtype
        self._steps = [] if levels is None else _arithmetic_for(levels)
        self.constants: torch.Tensor | None = None
        if self._steps:
            self.constants = _operands(self._steps)
        elif levels and self._steps is None:
            self.constants = levels.values().flatten()

    def apply(self, images: torch.Tensor, constants: Any, pinned: bool = False) -> torch.Tensor:
        """`constants` are its own, on the images' device. With nothing to do it gives `images`."""
        if constants is None and images.dtype == self.dtype:
            return images
        out = torch.empty_strided(
            images.shape, images.stride(), dtype=self.dtype, device=images.device, pin_memory=pinned
        )
        if self._steps is None:
            return _looked_up(images, constants, out)
        return _computed(images, self._steps, constants, out) if self._steps else out.copy_(images)

    def on_host(self, images: torch.Tensor, pinned: bool = False) -> torch.Tensor:
        return self.apply(images, self.constants, pinned)


@functools.lru_cache(maxsize=64)
def conversion_to(dtype: torch.dtype, levels: LookupTable | None = None) -> Conversion:
    """`levels` are what bytes become, in that type. Without them, it only changes the type."""
    return Conversion(dtype, levels)


def _arithmetic_for(levels: LookupTable) -> list[_Step] | None:
    """No steps for a table that only changes the type, and None for one that needs a lookup."""
    ramp, values = torch.arange(256, dtype=torch.uint8, device="cpu"), levels.values()
    if torch.equal(ramp.to(levels.dtype).expand(3, 256), values):
        return []
    if levels.dtype != torch.float32:
        return None
    scalings = (torch.div, (255.0,) * 3), (torch.mul, (1 / 255,) * 3), (torch.mul, (1.0,) * 3)
    for scaling, last in itertools.product(scalings, (torch.div, torch.mul)):
        each: Any = [scaling, (torch.sub, levels.mean), (last, levels.deviation)]
        steps = [(f, x) for f, x in each if {*x} != {0.0 if f is torch.sub else 1.0}]
        out = torch.empty_like(values).view(3, 1, 256)
        if steps and torch.equal(
            _computed(ramp.expand(3, 1, 256), steps, _operands(steps), out).view(3, 256), values
        ):
            return steps
    return None


def _operands(steps: list[_Step]) -> torch.Tensor:
    return torch.tensor([x for _, x in steps], dtype=torch.float32, device="cpu").view(-1, 3, 1, 1)


def _computed(
    images: torch.Tensor, steps: list[_Step], operands: torch.Tensor, out: torch.Tensor
) -> torch.Tensor:
    for (function, _), operand in zip(steps, operands[:, : images.shape[-3]], strict=True):
        images = function(images, operand, out=out)
    return out


def _looked_up(images: torch.Tensor, table: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
    rows = torch.arange(0, 256 * images.shape[-3], 256, dtype=torch.int32, device=images.device)
    pieces = _PIECES if images.ndim == 4 else 1
    for levels, values in zip(images.chunk(pieces), out.chunk(pieces), strict=True):
        indices = levels.new_empty_strided(levels.shape, levels.stride(), dtype=torch.int32)
        torch.add(levels, rows.view(-1, 1, 1), out=indices)
        torch.index_select(table, 0, _in_memory_order(indices), out=_in_memory_order(values))
    return out


def _in_memory_order(dense: torch.Tensor) -> torch.Tensor:
    return dense.as_strided((dense.numel(),), (1,))
