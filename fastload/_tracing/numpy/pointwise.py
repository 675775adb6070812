"""NumPy's functions that take each element alone, tried on an image of all levels."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastload._tracing.numpy.expression import ArrayExpression, ArrayLookupTable, rows_of
from fastload._tracing.numpy.views import View

_SCALARS = (int, float, bool, type(None))
_ARITHMETIC = ("add", "radd", "iadd", "sub", "rsub", "isub", "mul", "rmul", "imul", "neg")
# With constants after the image, these keep a line straight between the levels too.
_LINEAR = {
    *(getattr(np.ndarray, f"__{x}__") for x in (*_ARITHMETIC, "truediv", "itruediv")),
    *(np.add, np.subtract, np.multiply, np.divide, np.negative, np.ndarray.astype),
}


def after(
    function: Callable[..., Any], inputs: Sequence[Any], view: View
) -> ArrayExpression | None:
    """`inputs` have views in the place of lazy arrays. None unless the result is one of `view`."""
    expression, axes, given, is_plain = view.expression, view.axes, list[Any](), True
    is_alone = inputs[0] is view and not any(type(x) is View for x in inputs[1:])
    if expression.floats and not (is_alone and function in _LINEAR):
        return None  # The table has only whole levels, so it does not show all of the function.
    for value in inputs:
        if type(value) is View:
            if value is not view and (value.expression[:4], value.axes) != (expression[:4], axes):
                return None
            given.append(value.expression.values or ArrayLookupTable)
        elif type(value) in _SCALARS or isinstance(value, np.dtype):
            given.append(value)
            is_plain &= type(value) is not float or bool(value)  # 0.0 equals -0.0.
        elif _is_constant(value, axes):
            given.append(value)
            is_plain = False
        else:
            return None
    rows = (_remembered if is_plain else _rows)(function, axes, *given)
    return None if rows is None else expression.with_rows(rows)


def _is_constant(value: Any, axes: str) -> bool:
    """Whether it is the same for every pixel."""
    if type(value) in (tuple, list):
        return axes[-1] == "c" and len(value) == 3 and all(type(x) in (int, float) for x in value)
    if type(value) is not np.ndarray or value.ndim > len(axes):
        return isinstance(value, np.number)
    sides = zip(value.shape[::-1], axes[::-1], strict=False)
    return all(side == 1 or (side, axis) == (3, "c") for side, axis in sides)


def _rows(function: Callable[..., Any], axes: str, *inputs: Any) -> NDArray[Any] | None:
    """An image among the inputs is its Values, or for bytes that class itself."""
    is_packed = axes.find("c") > axes.find("w")
    shape = tuple(3 if axis == "c" else 256 if axis == "w" else 1 for axis in axes)

    def levels(value: Any) -> Any:
        if value is not ArrayLookupTable and type(value) is not ArrayLookupTable:
            return value
        rows = rows_of(value if type(value) is ArrayLookupTable else None, 3 if "c" in axes else 1)
        return (rows.T if is_packed else rows).copy().reshape(shape)

    try:
        with np.errstate(all="raise", under="ignore"):
            result = function(*map(levels, inputs))
    except Exception:  # The image may lack the level that it failed on.
        return None
    if type(result) is not np.ndarray or result.shape != shape:
        return None
    return result.reshape(256, 3).T if is_packed else result.reshape(-1, 256)


_remembered = functools.lru_cache(maxsize=256, typed=True)(_rows)
