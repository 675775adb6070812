"""The strides that torch would give a result, found by running the function on a small tensor.

A lazy tensor must have the real one's strides: `randn_like` fills memory in order, so another
layout gives other noise. Which layout a function chooses varies by kernel and by release.
"""

import functools
from collections.abc import Callable, Hashable, Sequence

import torch

from fastload._tracing.trace import suspended

Sides = tuple[int, ...]  # A number for each dimension.

SMALL_SIDE = 8
_MOST_LAYOUTS = 4096
_layouts: dict[Hashable, tuple[Sides, Sides] | None] = {}


def strides_after(
    key: Hashable,
    call: Callable[..., torch.Tensor],
    inputs: Sequence[tuple[Sides, Sides, torch.dtype]],
    shape: Sides,
) -> Sides | None:
    """Returns the strides of a result of this shape, or None if they cannot be found.

    Args:
        key: Equal for all calls that treat a layout alike.
        call: Takes a tensor for each input, with no side over SMALL_SIDE.
        inputs: The shape, the strides and the type of each real input.
    """
    small = tuple([(*_shrunk(sides, strides), dtype) for sides, strides, dtype in inputs])
    if (key, small) not in _layouts:
        if len(_layouts) >= _MOST_LAYOUTS:
            _layouts.clear()
        _layouts[key, small] = _observed(call, small)
    found = _layouts.get((key, small))
    return found and _rescaled(*found, shape)


def _observed(
    call: Callable[..., torch.Tensor], inputs: Sequence[tuple[Sides, Sides, torch.dtype]]
) -> tuple[Sides, Sides] | None:
    tensors = [torch.empty_strided(x, y, dtype=dtype, device="cpu") for x, y, dtype in inputs]
    try:
        with suspended():
            result = call(*(x.fill_(1) for x in tensors))
    except Exception:  # The real call may raise too, and then has its own words.
        return None
    return tuple(result.shape), result.stride()


@functools.lru_cache(maxsize=256)
def _shrunk(shape: Sides, strides: Sides) -> tuple[Sides, Sides]:
    small = tuple([min(side, SMALL_SIDE) for side in shape])
    return small, _rescaled(shape, strides, small)


@functools.lru_cache(maxsize=256)
def _rescaled(shape: Sides, strides: Sides, new_shape: Sides) -> Sides:
    """Returns strides for another shape that have the same order, and gaps in the same places."""
    known = {0: 0, 1: 1}
    for stride, side, new_side in sorted(zip(strides, shape, new_shape, strict=True)):
        new = known.setdefault(stride, max(known.values()) + 1)
        known.setdefault(stride * side, new * new_side)
    return tuple([known[stride] for stride in strides])
