"""NumPy's views of an image. Each function gives None for what is left to NumPy."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastload._ir import operations as ops
from fastload._ir.operations import MIRROR, SWAP, UPSIDE_DOWN
from fastload._tracing.numpy.expression import ArrayExpression

_ALL = slice(None)
_SWAPPED = str.maketrans("hw", "wh")


class View(NamedTuple):
    expression: ArrayExpression
    axes: str  # For each dimension: h, w, c for three channels, or 1. h comes before w.
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In elements, as the real array would have them.

    @classmethod
    def of(cls, expression: ArrayExpression, axes: str | None = None) -> "View":
        """A new array. By default it has the axes that OpenCV gives."""
        if axes is None:
            (height, width), is_grey = expression.size, len(expression.lanes) == 1
            if is_grey:
                return cls(expression, "hw", expression.size, (width, 1))
            return cls(expression, "hwc", (height, width, 3), (3 * width, 3, 1))
        shape = _shape(expression, axes)
        return cls(expression, axes, shape, _dense(shape, range(len(shape))))

    @property
    def is_contiguous(self) -> bool:
        expected = 1
        for side, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if side > 1 and stride != expected:
                return False
            expected *= side
        return True

    def copied(self, expression: ArrayExpression) -> "View":
        """A new array that keeps the order of these strides, as arithmetic does."""
        order = sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis]))
        return View(expression, self.axes, self.shape, _dense(self.shape, order))


def _shape(expression: ArrayExpression, axes: str) -> tuple[int, ...]:
    sides = {"h": expression.size[0], "w": expression.size[1], "c": 3, "1": 1}
    return tuple([sides[axis] for axis in axes])


def _dense(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    strides, span = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = span
        span *= shape[axis]
    return tuple(strides)


def _integer(value: Any) -> int | None:
    return int(value) if type(value) is int or isinstance(value, np.integer) else None


def indexed(view: View, key: Any) -> View | None:
    """For slices with steps of 1 or -1, new axes, and one or all of the channels."""
    parts = [*key] if type(key) is tuple else [key]
    used = [x is not None and x is not ... for x in parts]
    missing, gaps = len(view.axes) - sum(used), [i for i, x in enumerate(parts) if x is ...]
    if missing < 0 or len(gaps) > 1:
        return None
    at = gaps[0] if gaps else len(parts)
    parts[at : at + 1] = [_ALL] * missing

    expression, axes, strides = view.expression, "", []
    spans: dict[str, range] = {}
    old = zip(view.axes, view.shape, view.strides, strict=True)
    for part in parts:
        axis, side, stride = ("1", 1, 0) if part is None else next(old)
        if part is None or type(part) is slice:
            span = range(side)[part or _ALL]
            if not span or abs(span.step) != 1 or (axis == "c" and len(span) == 2):
                return None
            spans[axis] = span
            axes += "1" if axis == "c" and len(span) == 1 else axis
            strides.append(stride * span.step)
        elif axis in "c1" and (place := _integer(part)) is not None and -side <= place < side:
            spans[axis] = range(place % side, place % side + 1)
        else:
            return None

    rows, columns = spans["h"], spans["w"]
    size = len(rows), len(columns)
    steps: list[ops.Operation] = []
    if size != expression.size:
        steps.append(ops.Crop(min(columns[0], columns[-1]), min(rows[0], rows[-1]), size))
    steps += [flip for flip, span in ((UPSIDE_DOWN, rows), (MIRROR, columns)) if span.step < 0]
    if steps:
        expression = expression.then(tuple(steps), size)
    if spans.get("c", range(3)) != range(3):
        if not (chosen := expression.with_channels(spans["c"])):
            return None
        expression = chosen
    return View(expression, axes, _shape(expression, axes), tuple(strides))


def channels_chosen(view: View, key: Any) -> View | None:
    """For an index such as [:, :, [2, 1, 0]], which gives a copy."""
    if view.axes != "hwc" or type(key) is not tuple or len(key) < 2:
        return None
    *before, chosen = key
    if type(chosen) not in (list, tuple) or any(
        x is not ... and type(x) is not slice for x in before
    ):
        return None
    are_channels = len(chosen) == 3 and all(type(x) is int and -3 <= x < 3 for x in chosen)
    is_all = before in ([...], [_ALL, _ALL])
    expression = view.expression.with_channels(chosen) if are_channels and is_all else None
    # NumPy copies channel by channel, and keeps the order of the other strides.
    order = (2, 0, 1) if abs(view.strides[0]) >= abs(view.strides[1]) else (2, 1, 0)
    return expression and View(expression, view.axes, view.shape, _dense(view.shape, order))


def transposed(view: View, order: Sequence[Any]) -> View | None:
    count, numbers = len(view.axes), [_integer(x) for x in order]
    places = [x % count for x in numbers if x is not None and -count <= x < count]
    if len(numbers) != count or len(set(places)) != count:
        return None
    expression, axes = view.expression, "".join([view.axes[x] for x in places])
    if axes.index("w") < axes.index("h"):
        expression, axes = expression.then((SWAP,), expression.size[::-1]), axes.translate(_SWAPPED)
    if axes.index("h") < axes.find("c") < axes.index("w"):
        return None
    return View(
        expression, axes, _shape(expression, axes), tuple([view.strides[x] for x in places])
    )
