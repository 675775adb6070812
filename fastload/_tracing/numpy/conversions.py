"""The ways from images to arrays, and from arrays to images and tensors."""

import weakref
from typing import Any

import numpy as np
import torch
from PIL import Image

from fastload._tracing.numpy.array import contiguous, lazy_array, lend, pending
from fastload._tracing.numpy.expression import BYTE, GREY, RGB, ArrayExpression
from fastload._tracing.numpy.memory import Memory
from fastload._tracing.numpy.views import View
from fastload._tracing.pillow.image import LazyImage, is_lazy, origin_of
from fastload._tracing.profile import LEAST_ARRAY_AREA
from fastload._tracing.torch.pixels import with_strides
from fastload._tracing.torch.tensor import pending as contents_of
from fastload._tracing.trace import Trace

# Most versions of Pillow give np.asarray a view of bytes, which is read-only.
_ARE_VIEWS_WRITEABLE = np.asarray(Image.new("L", (1, 1))).flags.writeable


def array_of(image: Image.Image, trace: Trace, is_writeable: bool = True) -> Any | None:
    """Of a lazy image that NumPy would give as bytes. A small one is rendered at once."""
    if not is_lazy(image) or image.mode not in ("RGB", "L", "P"):
        return None
    image._lazy.is_loaded = True
    source, steps = origin_of(image)
    view = View.of(
        ArrayExpression(source, steps, image.size[::-1], RGB if image.mode == "RGB" else GREY)
    )
    memory = Memory(view, is_writeable)
    if source.area < LEAST_ARRAY_AREA:
        return memory.materialize()
    trace.stats.add_array()
    return lazy_array(view, memory)


def as_array(copies: bool, order: Any, trace: Trace, /, *arguments: Any, **options: Any) -> Any:
    """np.array and its like, of a lazy image or array. `copies` and `order` are their defaults."""
    value, *others = arguments
    dtype = others.pop(0) if others else options.pop("dtype", None)
    copies, order = options.pop("copy", copies), options.pop("order", None) or order
    if others or options or order not in ("C", "K") or type(copies) not in (bool, type(None)):
        return NotImplemented
    if not pending(value):
        array = array_of(value, trace, is_writeable=bool(copies) or _ARE_VIEWS_WRITEABLE)
        if array is None:
            return NotImplemented
    else:
        array = value.copy(order) if copies else contiguous(value) if order == "C" else value
    return array if dtype is None else array.astype(dtype, copy=False)


def from_array(trace: Trace, obj: Any, mode: None = None) -> Any:
    """Pillow's."""
    view = pending(obj)
    if not view or view.expression.dtype != BYTE or view.axes not in ("hwc", "hw"):
        return NotImplemented
    if mode not in (None, "RGB" if view.axes == "hwc" else "L"):
        return NotImplemented
    image = LazyImage.of_output(view.expression.output(Image.Image, "chw"))
    if view.axes == "hw" and view.is_contiguous:  # Pillow maps such an array's memory.
        image._lazy.lender = loan = lend(obj)
        loan.image = weakref.ref(image)
    return image


def _tensor(array: Any, shares: bool) -> Any:
    view = pending(array)
    if not view or min(view.strides) < 0:  # torch has an error for that.
        return NotImplemented
    # A copy is dense, in the order of the array's strides.
    strides = view.strides if shares else view.copied(view.expression).strides
    tensor = with_strides(view.expression.output(torch.Tensor, view.axes), None, strides)
    if shares and tensor is not NotImplemented:
        contents_of(tensor).storage.lender = lend(array)
    return tensor


def from_numpy(trace: Trace, array: Any, /) -> Any:
    return _tensor(array, shares=True)


def to_tensor(shares: bool, trace: Trace, array: Any, /, *, dtype: Any = None) -> Any:
    """torch.tensor, and with `shares` torch.as_tensor."""
    if not (isinstance(dtype, torch.dtype | None) and pending(array) and torch.empty(0).is_cpu):
        return NotImplemented
    tensor = _tensor(array, shares and (dtype is None or str(dtype) == f"torch.{array.dtype}"))
    return tensor if dtype is None or tensor is NotImplemented else tensor.to(dtype)
