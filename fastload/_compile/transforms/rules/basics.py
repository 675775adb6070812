"""The rules for torchvision's crops, resizes and conversions, v1 and v2."""

from numbers import Integral
from typing import Any

import torch

from fastload._compile.transforms.probe import Probe
from fastload._compile.transforms.rules.arguments import (
    V2,
    Rule,
    border_of,
    in_both,
    is_v2,
    library_of,
    log_ratio_of,
    range_of,
    resampler_of,
    size_of,
    triple_of,
    whole_numbers,
)
from fastload._ir import operations as ops
from fastload._ir.chance import Coin
from fastload._ir.errors import Unsupported


def _resize_to(size: Any, max_size: Any, resampler: ops.Resampler) -> ops.Resize:
    sides = [0] if size is None else whole_numbers(size, "size", 1, (1, 2))
    if max_size is None and len(sides) == 2:
        return ops.Resize((sides[0], sides[1]), resampler)
    if max_size is None and size is not None:
        return ops.Resize(None, resampler, sides[0])
    if len(sides) == 2:
        raise Unsupported("has both a full size and a max_size")
    (longest,) = whole_numbers(max_size, "max_size", sides[0] + 1, (1,))
    return ops.Resize(None, resampler, sides[0], longest)


def _centre_crop_to(size: Any, probe: Probe) -> ops.CenterCrop:
    return ops.CenterCrop(size_of(size), probe.border((0, 0, 0)))


def _resize(step: Any, probe: Probe) -> list[ops.Operation]:
    return [_resize_to(step.size, step.max_size, resampler_of(step, probe))]


def _centre_crop(step: Any, probe: Probe) -> list[ops.Operation]:
    return [_centre_crop_to(step.size, probe)]


def _random_crop(step: Any, probe: Probe) -> list[ops.Operation]:
    sides = whole_numbers(0 if step.padding is None else step.padding, "padding", 0, (1, 2, 4))
    left, top, right, bottom = sides * (4 // len(sides))
    if is_v2(step):  # It stores left, right, top, bottom.
        top, right = right, top
    pads = step.pad_if_needed or any(sides)
    border = border_of(step, probe) if pads else ops.Border()
    size, padding = size_of(step.size), (left, top, right, bottom)
    return [ops.RandomCrop(size, border, padding, bool(step.pad_if_needed), library_of(step))]


def _pad(step: Any, probe: Probe) -> list[ops.Operation]:
    sides = whole_numbers(step.padding, "padding", 0, (1, 2, 4))
    left, top, right, bottom = sides * (4 // len(sides))
    return [ops.Pad((left, top, right, bottom), border_of(step, probe))]


def _random_resized_crop(step: Any, probe: Probe) -> list[ops.Operation]:
    scale, ratio = range_of(step.scale, "scale", 0), range_of(step.ratio, "ratio", 1e-9)
    if isinstance(step.size, Integral):
        raise Unsupported("has had its size changed to one number, which means the short side")
    size, resampler = size_of(step.size), resampler_of(step, probe)
    return [
        ops.RandomResizedCrop(size, resampler, scale, ratio, log_ratio_of(step), library_of(step))
    ]


def _flip(horizontal: bool) -> Rule:
    return lambda step, probe: [ops.Flip(horizontal, Coin.of_tensor(step.p))]


def _convert(step: Any, probe: Probe) -> list[ops.Operation]:
    probe.convert(step)
    return []


def _normalize(step: Any, probe: Probe) -> list[ops.Operation]:
    probe.mean, probe.deviation = triple_of(step.mean, "mean"), triple_of(step.std, "std")
    return _convert(step, probe)


def _classification_preset(step: Any, probe: Probe) -> list[ops.Operation]:
    from torchvision.transforms import Normalize, functional

    geometry: list[ops.Operation] = [
        _resize_to(step.resize_size, None, resampler_of(step, probe)),
        _centre_crop_to(step.crop_size, probe),
    ]
    if probe.is_pillow:
        probe.convert(functional.pil_to_tensor)
    probe.convert(lambda image: functional.convert_image_dtype(image, torch.float))
    return geometry + _normalize(Normalize(step.mean, step.std), probe)


RULES: dict[str, Rule] = {
    **in_both("_geometry", "Resize", _resize),
    **in_both("_geometry", "CenterCrop", _centre_crop),
    **in_both("_geometry", "Pad", _pad),
    **in_both("_geometry", "RandomCrop", _random_crop),
    **in_both("_geometry", "RandomResizedCrop", _random_resized_crop),
    **in_both("_geometry", "RandomHorizontalFlip", _flip(horizontal=True)),
    **in_both("_geometry", "RandomVerticalFlip", _flip(horizontal=False)),
    **in_both("_deprecated", "ToTensor", _convert),
    **in_both("_type_conversion", "PILToTensor", _convert),
    **in_both("_misc", "ConvertImageDtype", _convert),
    **in_both("_misc", "Normalize", _normalize),
    f"{V2}._type_conversion.ToImage": _convert,
    f"{V2}._type_conversion.ToPureTensor": _convert,
    f"{V2}._misc.ToDtype": _convert,
    f"{V2}._misc.Identity": _convert,
    f"{V2}._color.RGB": _convert,
    "timm.data.transforms.MaybeToTensor": _convert,
    "timm.data.transforms.MaybePILToTensor": _convert,
    "torch.nn.modules.linear.Identity": _convert,
    "torchvision.transforms._presets.ImageClassification": _classification_preset,
}
