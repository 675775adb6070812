"""What one use of a traced image asks of a copy that is to stand in for it."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from fastload._cache.read import policy
from fastload._ir import operations as ops
from fastload._ir.compiled_transform import CompiledTransform
from fastload._ir.operations import Operation, Size


class RequiredCopy(NamedTuple):
    """Of operations that resize before anything counts the original's pixels."""

    scale: float  # Below this share of the original's sides, the resize has to enlarge.
    side: int  # The longer side of its result, or the short side that it asks for.
    is_cropped: bool  # Whether the user's code has cut out a part first.
    is_nearest: bool  # As for a mask, which no other resize may touch.
    resize: ops.Resize | None  # Where a copy could hold exactly its result.
    required: policy.RequiredSize | None  # Where a compiled transform does the resize.


def required_copy_of(
    steps: Sequence[Operation], compiled: CompiledTransform, original: Size
) -> RequiredCopy | None:
    """None if it needs every pixel."""
    (height, width), is_cropped, is_flipped, is_changed = original, False, False, False
    for step in steps:
        if type(step) is ops.Resize and step.size:
            is_nearest = step.resampler.nearest
            is_first = not (is_changed or (is_flipped and is_nearest))
            scale = max(step.size[0] / height, step.size[1] / width)
            exact = step if is_first and policy.fits_in_bytes(step) else None
            return RequiredCopy(scale, max(step.size), is_cropped, is_nearest, exact, None)
        if type(step) is ops.Flip:
            is_flipped = True
        elif type(step) is ops.Crop or type(step) is ops.Warp:
            is_cropped |= type(step) is ops.Crop and step.size != (height, width)
            (height, width), is_changed = step.size, True
        elif type(step) is ops.Pad:
            left, top, right, bottom = step.padding
            height, width, is_changed = top + height + bottom, left + width + right, True
        elif type(step) is ops.Transpose:
            height, width, is_changed = width, height, True
        elif not policy.ignores_scale(step):
            return None
        elif not policy.only_reorders(step):
            is_changed = True
    if (found := _of_compiled(compiled)) is None:
        return None
    required, is_nearest, exact = found
    if is_changed or (is_flipped and is_nearest):
        exact = None
    return RequiredCopy(
        required.side / min(height, width), required.side, is_cropped, is_nearest, exact, required
    )


@functools.lru_cache(maxsize=256)
def _of_compiled(
    compiled: CompiledTransform,
) -> tuple[policy.RequiredSize, bool, ops.Resize | None] | None:
    try:
        required = policy.required_size_of(compiled.operations)
    except policy.Unsuitable:
        return None
    first = next(op for op in compiled.operations if not policy.ignores_scale(op))
    before = compiled.operations[: compiled.operations.index(first)]
    exact = first if isinstance(first, ops.Resize) and policy.can_hold(first, before) else None
    return required, required.is_nearest, exact
