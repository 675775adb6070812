"""Which operations mean the same on a smaller copy of an image."""

import itertools
from collections.abc import Sequence

from fastload._ir import operations as ops
from fastload._ir.compiled_transform import every_operation

_UNCHANGED = bytes(range(256)) * 3
_AT_ANY_SCALE = (
    *(ops.Flip, ops.Transpose, ops.Affine, ops.Perspective),
    *(ops.LookUp, ops.ShiftHsv, ops.Params),
)


class Unsuitable(Exception):
    """Something counts the original's pixels before any resize, or there is none."""


def required_side(operations: Sequence[ops.Operation]) -> int:
    """The short side below which the first resize would have to enlarge. Raises Unsuitable."""
    first = next(itertools.filterfalse(ignores_scale, operations), None)
    if isinstance(first, ops.Choice) and all(len(branch) == 1 for branch in first.branches):
        return max(map(_side_of, itertools.chain(*first.branches)))
    return _side_of(first)


def _side_of(op: ops.Operation | None) -> int:
    if isinstance(op, ops.RandomResizedCrop | ops.Fit):
        return max(op.size)
    if isinstance(op, ops.KeepRatio):
        return max(op.box)
    if isinstance(op, ops.Resize):
        return max(op.size) if op.size else op.short_side or op.max_side
    raise Unsuitable


def ignores_scale(op: ops.Operation) -> bool:
    """Warps count, since they are drawn for the original and then scaled."""
    if isinstance(op, ops.Choice):
        return all(map(ignores_scale, every_operation([op])))
    if isinstance(op, ops.Adjust):
        return op.adjustment != ops.Adjustment.SHARPNESS
    return isinstance(op, _AT_ANY_SCALE)


def only_reorders(op: ops.Operation) -> bool:
    """Whether it at most moves whole channels, which is the same before a resize and after it."""
    return type(op) is ops.Params or (type(op) is ops.LookUp and op.table == _UNCHANGED)


def with_room_to_crop(side: int) -> int:
    return -(-side * 8 // 7)  # 224 from 256, as is usual.


def enlarged_warning(path: object, size: int, side: int) -> str:
    return (
        f"The cache {path} holds images of {size} pixels and the transform makes {side}, so they "
        f"are enlarged and lose detail. Use a size of {with_room_to_crop(side)} or more."
    )
