"""torchvision's colour changes and blur, on lazy tensors.

Each takes the tensor's backend, its width and height, and the function's own arguments. It gives
an operation, or None for what is left to torchvision.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import torch

from fastload._ir import operations as ops
from fastload._ir.operations import Adjustment, Backend
from fastload._tracing.pillow import steps
from fastload._tracing.pillow.image import LazyImage
from fastload._tracing.torch import levels, tensor
from fastload._tracing.torch.pixels import LazyPixels

Describe = Callable[..., Any]


def _adjusting(kind: Adjustment, least: float = 0, most: float = math.inf) -> Describe:
    def describe(backend: Backend, size: Any, *amounts: Any, **named: Any) -> ops.Adjust | None:
        (amount,) = (*amounts, *named.values())
        if not isinstance(amount, int | float) or not least <= amount <= most:
            return None
        return ops.Adjust(kind, backend, float(amount))

    return describe


def _solarize(backend: Backend, size: Any, threshold: Any) -> Any:
    level = threshold * 255 if backend == Backend.FLOATS else threshold
    return _adjusting(Adjustment.SOLARIZE, 0, 255)(backend, size, level)


def _autocontrast(backend: Backend, size: Any) -> ops.Operation:
    return ops.Adjust(Adjustment.AUTOCONTRAST, backend)


def _grey(backend: Backend, size: Any, num_output_channels: Any = 1) -> ops.Operation | None:
    return ops.Adjust(Adjustment.SATURATION, backend) if num_output_channels == 3 else None


def _blur(backend: Backend, size: Any, kernel_size: Any, sigma: Any = None) -> Any:
    return steps.gaussian_blur(size, kernel_size, sigma, backend == Backend.FLOATS)


# By torchvision's names, which v1 and v2 share.
FUNCTIONS: dict[str, Any] = {
    "adjust_brightness": _adjusting(Adjustment.BRIGHTNESS),
    "adjust_contrast": _adjusting(Adjustment.CONTRAST),
    "adjust_saturation": _adjusting(Adjustment.SATURATION),
    "adjust_sharpness": _adjusting(Adjustment.SHARPNESS),
    "adjust_hue": _adjusting(Adjustment.HUE, -0.5, 0.5),
    "autocontrast": _autocontrast,
    "solarize": _solarize,
    "rgb_to_grayscale": _grey,
    "gaussian_blur": _blur,
}


def _backend_of(pixels: Any) -> Backend | None:
    """None unless they are an image whose levels are still bytes, or run from 0 to 1."""
    if not isinstance(pixels, LazyPixels):
        return None
    values = pixels.values()
    if (table := levels.table_of(values)) is None:
        return Backend.BYTES
    lines = zip(table.scale, table.bias, strict=True)
    is_scaled = table.is_line and all(abs(x * 255 - 1) + abs(y) < 1e-5 for x, y in lines)
    return Backend.FLOATS if is_scaled and values.dtype == torch.float32 else None


def changed(
    describe: Describe,
    example: Callable[[torch.Tensor], torch.Tensor],
    is_v2: bool,
    image: Any,
    *arguments: Any,
    **options: Any,
) -> Any:
    """The lazy result, or None. `example` calls the same function, to show the result's layout."""
    pixels = tensor.pending(image)
    if (backend := _backend_of(pixels)) is None or pixels.view.axes != "chw":
        return None
    size = pixels.view.shape[1:]
    try:
        op = describe(backend, size[::-1], *arguments, **options) if min(size) > 2 else None
    except (TypeError, ValueError):  # torchvision has its own words for the wrong arguments.
        return None
    if is_v2 and backend == Backend.BYTES and type(op) is ops.Adjust:
        op = dataclasses.replace(op, is_v2=True)
    kind = image._kind if is_v2 else tensor.derived_kind(image._kind)
    return op and pixels.then(([op], size, backend == Backend.FLOATS), kind, example, example)


def to_pil_image(image: Any) -> LazyImage | None:
    pixels = tensor.pending(image)
    if not isinstance(pixels, LazyPixels) or pixels.storage.output.compiled.fractional:
        return None
    pixels = tensor.pending(image.mul(255).byte() if image.is_floating_point() else image)
    if _backend_of(pixels) != Backend.BYTES or pixels.view.axes not in ("chw", "1hw", "hw"):
        return None
    return LazyImage.of_output(pixels.output())
