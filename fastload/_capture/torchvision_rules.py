"""One rule for each torchvision transform that is understood, v1 and v2.

A rule returns the step's geometry, and shows its conversions to the probe. It raises Unsupported
with the end of a sentence that begins with the step's name.
"""

import math
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any

import torch

from fastload._capture import pillow_resize
from fastload._capture.identity import Unsupported
from fastload._capture.probe import Probe
from fastload._recipe import operations as ops

V1 = "torchvision.transforms.transforms"
V2 = "torchvision.transforms.v2"

Rule = Callable[[Any, Probe], list[ops.Operation]]

_LARGEST_SIDE = 1 << 20
_PILLOW_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}


def _is_v2(step: Any) -> bool:
    return any(base.__module__.startswith(V2) for base in type(step).__mro__)


def _whole_numbers(value: Any, what: str, least: int, lengths: tuple[int, ...]) -> list[int]:
    values = list(value) if isinstance(value, list | tuple) else [value]
    if len(values) not in lengths or not all(
        isinstance(number, Integral) and least <= int(number) <= _LARGEST_SIDE for number in values
    ):
        raise Unsupported(f"has the {what} {value!r}")
    return [int(number) for number in values]


def _size(value: Any) -> ops.Size:
    sides = _whole_numbers(value, "size", 1, (1, 2))
    return sides[0], sides[-1]


def _triple(value: Any, what: str) -> ops.Triple:
    values = torch.as_tensor(value, dtype=torch.float64, device="cpu")
    if values.shape not in [(), (1,), (3,), (1, 1, 1), (3, 1, 1)] or not values.isfinite().all():
        raise Unsupported(f"has a {what} that is not one number for each channel")
    red, green, blue = values.flatten().expand(3).tolist()
    return red, green, blue


def _range(value: Sequence[float], what: str, least: float) -> tuple[float, float]:
    if len(value) != 2 or not least <= value[0] <= value[1] < math.inf:
        raise Unsupported(f"has the {what} {value!r}")
    return float(value[0]), float(value[1])


def _resampler(step: Any, probe: Probe) -> ops.Resampler:
    mode = step.interpolation
    name = (
        _PILLOW_FILTERS.get(mode, mode) if isinstance(mode, int) else getattr(mode, "value", mode)
    )
    if isinstance(mode, str) and not _is_v2(step):
        raise Unsupported("names its interpolation by a string")
    if name in ("nearest", "nearest-exact"):
        on_tensors = ops.Filter.NEAREST_FLOOR if name == "nearest" else ops.Filter.NEAREST_EXACT
        kind = ops.Filter.NEAREST_PILLOW if probe.is_pillow else on_tensors
        return ops.Resampler(kind, on_pillow=probe.is_pillow)
    if name not in ("bilinear", "bicubic"):
        raise Unsupported(f"uses {name} interpolation, not nearest, bilinear or bicubic")
    kind = ops.Filter[name.upper()]
    if probe.is_pillow:
        return ops.Resampler(kind, down_first=pillow_resize.down_first(), on_pillow=True)
    if probe.is_float:
        if probe.image.element_size() < 4:
            raise Unsupported(f"resizes in {probe.image.dtype}")
        arithmetic = ops.Arithmetic.FLOATS
    else:
        arithmetic = ops.Arithmetic.BYTES if _is_v2(step) else ops.Arithmetic.ROUNDED_FLOATS
    return ops.Resampler(kind, bool(step.antialias), arithmetic)


def _resize_to(size: Any, max_size: Any, resampler: ops.Resampler) -> ops.Resize:
    sides = [0] if size is None else _whole_numbers(size, "size", 1, (1, 2))
    if max_size is None and len(sides) == 2:
        return ops.Resize((sides[0], sides[1]), resampler)
    if max_size is None and size is not None:
        return ops.Resize(None, resampler, sides[0])
    if len(sides) == 2:
        raise Unsupported("has both a full size and a max_size")
    (longest,) = _whole_numbers(max_size, "max_size", sides[0] + 1, (1,))
    return ops.Resize(None, resampler, sides[0], longest)


def _centre_crop_to(size: Any, probe: Probe) -> ops.CenterCrop:
    return ops.CenterCrop(_size(size), ops.Border(fill=probe.fill_levels((0, 0, 0))))


def _resize(step: Any, probe: Probe) -> list[ops.Operation]:
    return [_resize_to(step.size, step.max_size, _resampler(step, probe))]


def _centre_crop(step: Any, probe: Probe) -> list[ops.Operation]:
    return [_centre_crop_to(step.size, probe)]


def _border(step: Any, probe: Probe) -> ops.Border:
    if step.padding_mode not in ("constant", "edge", "reflect", "symmetric"):
        raise Unsupported(f"has the padding_mode {step.padding_mode!r}")
    fill = step.fill
    if _is_v2(step):
        fills = step._fill  # `fill` is kept only for show.
        fill = fills[type(probe.image)] if type(probe.image) in fills else fills.get("others")
        if probe.is_pillow and set(fills) != {"others"}:
            raise Unsupported("has a fill for each type")
    mode = ops.BorderMode[step.padding_mode.upper()]
    takes_colours = probe.is_pillow or (_is_v2(step) and mode == ops.BorderMode.CONSTANT)
    if not (fill is None or isinstance(fill, Real) or takes_colours):
        raise Unsupported("pads a tensor with a fill for each channel")
    if probe.channels == 1 and isinstance(fill, Sequence) and len(fill) > 1:
        raise Unsupported("pads a grey image with a colour")
    if mode != ops.BorderMode.CONSTANT:
        return ops.Border(mode, repeats=probe.is_pillow)
    return ops.Border(fill=probe.fill_levels(_triple(0 if fill is None else fill, "fill")))


def _random_crop(step: Any, probe: Probe) -> list[ops.Operation]:
    sides = _whole_numbers(0 if step.padding is None else step.padding, "padding", 0, (1, 2, 4))
    left, top, right, bottom = sides * (4 // len(sides))
    if _is_v2(step):  # It stores left, right, top, bottom.
        top, right = right, top
    pads = step.pad_if_needed or any(sides)
    border = _border(step, probe) if pads else ops.Border()
    twice = step.pad_if_needed and border.mode >= ops.BorderMode.REFLECT and not _is_v2(step)
    padding = (left, top, right, bottom)
    return [
        ops.RandomCrop(_size(step.size), border, padding, bool(step.pad_if_needed), bool(twice))
    ]


def _random_resized_crop(step: Any, probe: Probe) -> list[ops.Operation]:
    scale, ratio = _range(step.scale, "scale", 0), _range(step.ratio, "ratio", 1e-9)
    if _is_v2(step) and not torch.allclose(
        step._log_ratio.exp(), step._log_ratio.new_tensor(ratio)
    ):
        raise Unsupported("has had its ratio changed, which it only partly obeys")
    if isinstance(step.size, Integral):
        raise Unsupported("has had its size changed to one number, which means the short side")
    return [ops.RandomResizedCrop(_size(step.size), _resampler(step, probe), scale, ratio)]


def _flip(horizontal: bool) -> Rule:
    return lambda step, probe: [ops.RandomFlip(horizontal, float(step.p))]


def _convert(step: Any, probe: Probe) -> list[ops.Operation]:
    probe.convert(step)
    return []


def _normalize(step: Any, probe: Probe) -> list[ops.Operation]:
    probe.mean, probe.deviation = _triple(step.mean, "mean"), _triple(step.std, "std")
    return _convert(step, probe)


def _classification_preset(step: Any, probe: Probe) -> list[ops.Operation]:
    from torchvision.transforms import Normalize, functional

    geometry: list[ops.Operation] = [
        _resize_to(step.resize_size, None, _resampler(step, probe)),
        _centre_crop_to(step.crop_size, probe),
    ]
    if probe.is_pillow:
        probe.convert(functional.pil_to_tensor)
    probe.convert(lambda image: functional.convert_image_dtype(image, torch.float))
    return geometry + _normalize(Normalize(step.mean, step.std), probe)


def _in_both(v2_module: str, name: str, rule: Rule) -> dict[str, Rule]:
    return {f"{V1}.{name}": rule, f"{V2}.{v2_module}.{name}": rule}


RULES: dict[str, Rule] = {
    **_in_both("_geometry", "Resize", _resize),
    **_in_both("_geometry", "CenterCrop", _centre_crop),
    **_in_both("_geometry", "RandomCrop", _random_crop),
    **_in_both("_geometry", "RandomResizedCrop", _random_resized_crop),
    **_in_both("_geometry", "RandomHorizontalFlip", _flip(horizontal=True)),
    **_in_both("_geometry", "RandomVerticalFlip", _flip(horizontal=False)),
    **_in_both("_deprecated", "ToTensor", _convert),
    **_in_both("_type_conversion", "PILToTensor", _convert),
    **_in_both("_misc", "ConvertImageDtype", _convert),
    **_in_both("_misc", "Normalize", _normalize),
    f"{V2}._type_conversion.ToImage": _convert,
    f"{V2}._type_conversion.ToPureTensor": _convert,
    f"{V2}._misc.ToDtype": _convert,
    f"{V2}._misc.Identity": _convert,
    f"{V2}._color.RGB": _convert,
    "torch.nn.modules.linear.Identity": _convert,
    "torchvision.transforms._presets.ImageClassification": _classification_preset,
}

# The steps inside each kind of container.
CONTAINERS: dict[str, Callable[[Any], Sequence[Any]]] = {
    f"{V1}.Compose": lambda step: step.transforms,
    f"{V2}._container.Compose": lambda step: step.transforms,
    "torch.nn.modules.container.Sequential": list,
}
