"""torchvision's functions that would need the pixels of a lazy image or tensor."""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from PIL import Image

from fastload._ir.lookup_table import LEVELS
from fastload._ir.operations import Adjustment, LookUp
from fastload._runtime.patching import Function, Hook, Wrap
from fastload._tracing import guard, self_check
from fastload._tracing.numpy import conversions
from fastload._tracing.numpy.array import LazyArray
from fastload._tracing.pillow import steps
from fastload._tracing.pillow.hooks import step
from fastload._tracing.pillow.image import LazyImage, greyed
from fastload._tracing.rules import Rule, hooks_at, is_librarys
from fastload._tracing.self_check import Check
from fastload._tracing.torch import colours, geometry, tensor, transforms
from fastload._tracing.torch.pixels import LazyPixels
from fastload._tracing.torch.tensor import LazyTensor
from fastload._tracing.trace import Trace

_V1, _V2 = "torchvision.transforms", "torchvision.transforms.v2"
_TENSOR_KINDS = ("Tensor", "Image")  # v2 has other kernels for masks and videos.
# Arguments for the self-check, by the function's name.
_EXAMPLES: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("adjust_brightness", "adjust_contrast", "adjust_saturation"), (1.3,)),
    **{"adjust_sharpness": (1.3,), "adjust_hue": (-0.2,), "solarize": (100,), "autocontrast": ()},
    **{"rgb_to_grayscale": (3,), "gaussian_blur": ([5, 3], [1.1, 1.1])},
}


def _v1() -> Any:
    return sys.modules[f"{_V1}.functional"]


def _v2() -> Any:
    return sys.modules[f"{_V2}.functional"]


def _or_handed_on(function: Callable[..., Any]) -> Function:
    """For a function of an image that gives None where it cannot serve."""

    def act(trace: Trace, /, *arguments: Any, **options: Any) -> Any:
        result = function(*arguments, **options)
        return NotImplemented if result is None else result

    return act


def _hue(image: Image.Image, hue_factor: Any) -> steps.Steps | None:
    if image.mode != "RGB":  # torchvision gives the image itself.
        return None
    return steps.adjust(image, Adjustment.HUE, hue_factor, -0.5, 0.5)


def _blur(image: Image.Image, kernel_size: Any, sigma: Any = None) -> steps.Steps | None:
    op = steps.gaussian_blur(image.size, kernel_size, sigma, floats=False)
    return op and ((op,), image.size)


def _permute_channels(image: Image.Image, permutation: Any) -> steps.Steps | None:
    order = geometry.channel_order(permutation) if image.mode == "RGB" else None
    return order and ((LookUp(order, LEVELS),), image.size)


def _grey(image: Image.Image, num_output_channels: Any = 1) -> Any:
    return greyed(image, num_output_channels)


def _to_pil_image(trace: Trace, pic: Any, mode: Any = None) -> Any:
    image = None if mode else colours.to_pil_image(pic)
    return image or conversions.from_array(trace, pic, mode)


def _to_image(trace: Trace, inpt: Any) -> Any:
    pixels = transforms.to_tensor(False, trace, inpt)
    kind = sys.modules["torchvision.tv_tensors"].Image
    return pixels if pixels is NotImplemented else pixels.as_subclass(kind)


def _variable(trace: Trace, data: Any) -> Any:
    return data.as_subclass(torch.Tensor)


def _resize_bytes(image: Any, *arguments: Any, **options: Any) -> Any:
    pixels = tensor.pending(image)
    done = type(pixels) is LazyPixels and geometry.resize_bytes(pixels, *arguments, **options)
    kind = tensor.derived_kind(image._kind)
    return pixels.then(done, kind, _v1_resize, _v1_resize) if done else None


def _v1_resize(image: Any) -> Any:
    return _v1().resize(image, [120, 70], 3)


def _on_image(act: Function, call: Callable[[Any], Any], levels: float = 0) -> Rule:
    check = Check(lambda: call(self_check.image()), levels)
    return Rule(act, check, (LazyImage,), calls_others=True)


def _on_tensor(act: Function, call: Callable[[Any], Any], levels: float = 1) -> Rule:
    check = Check(lambda: call(self_check.tensor()), levels)
    return Rule(act, check, (LazyTensor,), calls_others=True)


def _colour(name: str, example: Callable[[Any], Any], is_v2: bool) -> Rule:
    act = functools.partial(colours.changed, colours.FUNCTIONS[name], example, is_v2)
    return _on_tensor(_or_handed_on(act), example)


def _v1_colour(name: str) -> Rule:
    return _colour(name, lambda x: getattr(_v1(), name)(x, *_EXAMPLES[name]), is_v2=False)


def _v2_colour(name: str) -> Rule:
    return _colour(name, lambda x: _by_kernel(name, x, *_EXAMPLES[name]), is_v2=True)


def _v2_image(name: str, describe: Callable[..., Any], *example: Any, levels: float = 0) -> Rule:
    return _on_image(step(describe, False), lambda x: _by_kernel(name, x, *example), levels)


def _by_kernel(name: str, image: Any, *arguments: Any) -> Any:
    """As a v2 transform calls a function."""
    return sys.modules[_V2].Transform()._call_kernel(getattr(_v2(), name), image, *arguments)


# By the function's name.
_IMAGE_KERNELS = {
    "adjust_hue": _v2_image("adjust_hue", _hue, -0.2),
    "pad": _v2_image("pad", steps.pad, [1, 2, 3, 4], 0, "reflect"),
    "gaussian_blur": _v2_image("gaussian_blur", _blur, *_EXAMPLES["gaussian_blur"], levels=1),
    "permute_channels": _v2_image("permute_channels", _permute_channels, [2, 0, 1]),
}
_TENSOR_KERNELS = {name: _v2_colour(name) for name in colours.FUNCTIONS}


def _attempt_kernel(functional: Any, image: Any, /, *arguments: Any, **options: Any) -> Any:
    kind, name = type(image), getattr(functional, "__name__", "")
    is_tensor = issubclass(kind, LazyTensor) and kind.__name__ in _TENSOR_KINDS
    rule = (_TENSOR_KERNELS if is_tensor else _IMAGE_KERNELS).get(name)
    if not rule or not issubclass(kind, rule.first) or getattr(_v2(), name) is not functional:
        return NotImplemented
    kernel = _v2()._utils._get_kernel(functional, kind, allow_passthrough=True)
    is_theirs = is_librarys(getattr(kernel, "__wrapped__", kernel))
    return rule.attempt(image, *arguments, **options) if is_theirs else NotImplemented


_attempt_kernel = guard.unwatched(_attempt_kernel)


def _for_kernel_calls(original: Function) -> Function:
    """v2's transforms take their kernels from a table, and so do not call the functions."""

    def call(transform: Any, functional: Any, /, *arguments: Any, **options: Any) -> Any:
        result = _attempt_kernel(functional, *arguments, **options) if arguments else NotImplemented
        if result is NotImplemented:
            return original(transform, functional, *arguments, **options)
        return result

    return call if is_librarys(original) else original


def _for_functional(original: Function) -> Function:
    def call(*arguments: Any, **options: Any) -> Any:
        result = _attempt_kernel(original, *arguments, **options) if arguments else NotImplemented
        return original(*arguments, **options) if result is NotImplemented else result

    return call if is_librarys(original) else original


_TO_BYTES = _on_image(
    functools.partial(transforms.to_tensor, False), lambda x: _v1().pil_to_tensor(x)
)
_TO_PILLOW = Rule(
    _to_pil_image,
    Check(lambda: _v1().to_pil_image(self_check.tensor() / 255)),
    (LazyTensor, LazyArray),
    calls_others=True,
)
_RULES: dict[tuple[str, str], Wrap] = {
    ("torch.autograd", "Variable"): _on_tensor(_variable, lambda x: torch.autograd.Variable(x), 0),
    (f"{_V1}.transforms", "Compose.__call__"): transforms.around,
    (f"{_V2}._container", "Compose.forward"): transforms.around,
    (f"{_V1}._presets", "ImageClassification.forward"): transforms.around,
    (f"{_V1}.functional", "to_tensor"): _on_image(
        functools.partial(transforms.to_tensor, True), lambda x: _v1().to_tensor(x)
    ),
    (f"{_V1}.functional", "pil_to_tensor"): _TO_BYTES,
    (f"{_V2}.functional", "pil_to_tensor"): _TO_BYTES,
    (f"{_V2}.functional", "to_image"): _on_image(_to_image, lambda x: _v2().to_image(x)),
    (f"{_V1}.functional", "to_pil_image"): _TO_PILLOW,
    (f"{_V2}.functional", "to_pil_image"): _TO_PILLOW,
    (f"{_V1}.functional", "gaussian_blur"): _on_image(
        step(_blur, False), lambda x: _v1().gaussian_blur(x, *_EXAMPLES["gaussian_blur"]), 1
    ),
    (f"{_V1}._functional_pil", "adjust_hue"): _on_image(
        step(_hue, False), lambda x: _v1().adjust_hue(x, -0.2)
    ),
    (f"{_V1}._functional_pil", "pad"): _on_image(
        step(steps.pad, False), lambda x: _v1().pad(x, [1, 2, 3, 4], padding_mode="reflect")
    ),
    (f"{_V1}._functional_pil", "to_grayscale"): _on_image(
        _or_handed_on(_grey), lambda x: _v1().rgb_to_grayscale(x, 3)
    ),
    (f"{_V1}._functional_tensor", "resize"): _on_tensor(_or_handed_on(_resize_bytes), _v1_resize),
    **{(f"{_V1}._functional_tensor", name): _v1_colour(name) for name in colours.FUNCTIONS},
    (f"{_V2}._transform", "Transform._call_kernel"): _for_kernel_calls,
    **{(f"{_V2}.functional", x): _for_functional for x in (*_IMAGE_KERNELS, *_TENSOR_KERNELS)},
}


def find() -> Iterator[Hook]:
    return hooks_at(_RULES)
