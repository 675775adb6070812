"""The rules for torchvision's warps, colour changes, blur and erasing, v1 and v2."""

import math
from dataclasses import replace
from typing import Any

import torch

from fastload._compile.transforms.probe import Probe
from fastload._compile.transforms.rules.arguments import (
    Rule,
    formula_of,
    in_both,
    is_v2,
    levels_of,
    library_of,
    log_ratio_of,
    range_of,
    sampling_of,
    triple_of,
    whole_numbers,
)
from fastload._ir import operations as ops
from fastload._ir.chance import Amount, Coin, Selection, Uniform, UniformShift
from fastload._ir.errors import Unsupported
from fastload._ir.operations import Adjustment


def _uniform(value: Any, what: str, least: float = -math.inf) -> Amount:
    return Uniform(*range_of(value, what, least))


def _centre(step: Any) -> tuple[float, float] | None:
    return None if step.center is None else (float(step.center[0]), float(step.center[1]))


def _rotation(step: Any, probe: Probe) -> list[ops.Operation]:
    if step.expand and step.center is not None:
        raise Unsupported("has both expand and a center")
    angle, sampling = _uniform(step.degrees, "degrees"), sampling_of(step, probe)
    growth: Any = {"expands": bool(step.expand), "turns_exactly": probe.is_pillow or is_v2(step)}
    return [ops.Affine(sampling, ops.MatrixFormula.ROTATION, angle, centre=_centre(step), **growth)]


def _affine(step: Any, probe: Probe) -> list[ops.Operation]:
    amounts: dict[str, Any] = {"angle": _uniform(step.degrees, "degrees")}
    if step.translate is not None:
        for axis, share in zip("xy", step.translate, strict=True):
            amounts[f"shift_{axis}"] = UniformShift(range_of((0, share), "translate", 0)[1])
    if step.scale is not None:
        amounts["scale"] = _uniform(step.scale, "scale", 1e-6)
    if step.shear is not None:
        amounts["shear_x"] = _uniform(step.shear[:2], "shear")
        amounts["shear_y"] = _uniform(step.shear[2:], "shear") if len(step.shear) == 4 else 0.0
    return [ops.Affine(sampling_of(step, probe), formula_of(step), centre=_centre(step), **amounts)]


def _perspective(step: Any, probe: Probe) -> list[ops.Operation]:
    if not 0 <= step.distortion_scale <= 1:
        raise Unsupported(f"has the distortion_scale {step.distortion_scale!r}")
    warp = ops.Perspective(sampling_of(step, probe), float(step.distortion_scale))
    return [ops.either(Coin.of_tensor(step.p), [warp])]


def adjusting(kind: Adjustment, amount: Amount, probe: Probe) -> list[ops.Operation]:
    backend = probe.colour_backend()
    if kind in (Adjustment.POSTERIZE, Adjustment.EQUALIZE) and probe.is_float and not probe.is_v2:
        raise Unsupported("needs bytes, and is given floats")
    is_idle = kind in (Adjustment.SATURATION, Adjustment.HUE) and probe.channels == 1
    if is_idle and isinstance(amount, float):
        return []
    return [
        ops.Adjust(kind, backend, amount, is_idle, probe.is_v2 and backend == ops.Backend.BYTES)
    ]


def _jitter(step: Any, probe: Probe) -> list[ops.Operation]:
    changes: list[list[ops.Operation]] = [[], [], [], []]
    for number, name in enumerate(("brightness", "contrast", "saturation", "hue")):
        if (bounds := getattr(step, name)) is not None:
            amount = _uniform(bounds, name, -0.5 if name == "hue" else 0)
            changes[number] = adjusting(Adjustment[name.upper()], amount, probe)
    return [ops.any_of(Selection.COLOR_JITTER, changes, len(changes))]


def _grey(step: Any, probe: Probe) -> list[ops.Operation]:
    channels = step.num_output_channels
    if channels not in (1, 3):
        raise Unsupported(f"asks for {channels!r} channels")
    operations = adjusting(Adjustment.SATURATION, 0.0, probe)
    probe.set_channels(channels)
    return operations


def _sometimes(kind: Adjustment, argument: str | None = None, most: float = math.inf) -> Rule:
    def rule(step: Any, probe: Probe) -> list[ops.Operation]:
        value = float(getattr(step, argument)) if argument else 0.0
        if kind == Adjustment.SOLARIZE and probe.is_float:
            value *= 255
        if (
            not 0
            <= value
            <= (math.inf if probe.is_pillow and kind == Adjustment.SOLARIZE else most)
        ):
            raise Unsupported(f"has a {argument} that is out of range")
        has_tensor = is_v2(step) or kind == Adjustment.SATURATION  # The others compare an item().
        coin = Coin.of_tensor(step.p) if has_tensor else Coin(False, float(step.p))
        return [ops.either(coin, adjusting(kind, value, probe))]

    return rule


def _blur(step: Any, probe: Probe) -> list[ops.Operation]:
    width, height = whole_numbers(step.kernel_size, "kernel_size", 1, (2,))
    if not width % 2 == height % 2 == 1:
        raise Unsupported("has an even kernel_size")
    sigma = _uniform(step.sigma, "sigma", 1e-9)
    return [ops.Blur((height, width), sigma, probe.backend == ops.Backend.FLOATS)]


def paint_of(value: Any, noise: ops.Noise, probe: Probe) -> ops.Paint:
    levels = probe.levels()
    if probe.backend == ops.Backend.PILLOW or (noise and not levels):
        raise Unsupported("cannot erase in such an image")
    if levels and levels.dtype != torch.float32:
        raise Unsupported(f"erases in {levels.dtype}")
    value = 0 if noise else value
    paint = ops.Paint(levels_of(value, probe), noise, probe.channels == 1)
    if levels and paint.floats:
        probe.has_final_values = True
        return replace(
            paint, values=triple_of(value, "value"), scale=levels.scale, bias=levels.bias
        )
    return paint


def _erasing(step: Any, probe: Probe) -> list[ops.Operation]:
    is_random = step.value is None or isinstance(step.value, str)
    paint = paint_of(step.value, ops.Noise.FOR_EACH_PIXEL if is_random else ops.Noise.NONE, probe)
    erase = ops.Erase(range_of(step.scale, "scale", 0), log_ratio_of(step), paint, library_of(step))
    return [ops.either(Coin.of_tensor(step.p), [erase])]


RULES: dict[str, Rule] = {
    **in_both("_geometry", "RandomRotation", _rotation),
    **in_both("_geometry", "RandomAffine", _affine),
    **in_both("_geometry", "RandomPerspective", _perspective),
    **in_both("_color", "ColorJitter", _jitter),
    **in_both("_color", "Grayscale", _grey),
    **in_both("_color", "RandomGrayscale", _sometimes(Adjustment.SATURATION)),
    **in_both("_color", "RandomInvert", _sometimes(Adjustment.INVERT)),
    **in_both("_color", "RandomPosterize", _sometimes(Adjustment.POSTERIZE, "bits", 8)),
    **in_both("_color", "RandomSolarize", _sometimes(Adjustment.SOLARIZE, "threshold", 255)),
    **in_both(
        "_color", "RandomAdjustSharpness", _sometimes(Adjustment.SHARPNESS, "sharpness_factor")
    ),
    **in_both("_color", "RandomAutocontrast", _sometimes(Adjustment.AUTOCONTRAST)),
    **in_both("_color", "RandomEqualize", _sometimes(Adjustment.EQUALIZE)),
    **in_both("_misc", "GaussianBlur", _blur),
    **in_both("_augment", "RandomErasing", _erasing),
}
