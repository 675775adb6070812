"""The rules for what timm.data.create_transform returns."""

import math
from typing import Any

import torch

from fastload._compile.identity import full_name, is_function, known_class
from fastload._compile.transforms.probe import Probe
from fastload._compile.transforms.rules.arguments import (
    Rule,
    border_of,
    filter_name,
    range_of,
    resampler_named,
    sampling_named,
    size_of,
)
from fastload._compile.transforms.rules.augmentations import adjusting, paint_of
from fastload._ir import operations as ops
from fastload._ir.chance import Amount, Coin, Library, Magnitude, MagnitudeUse, Selection
from fastload._ir.errors import Unsupported
from fastload._ir.operations import Adjustment

_TRANSFORMS, _POLICIES = "timm.data.transforms", "timm.data.auto_augment"
_ADJUSTMENTS = {
    "auto_contrast": Adjustment.AUTOCONTRAST,
    "color": Adjustment.SATURATION,
    "desaturate": Adjustment.SATURATION,
    "solarize_add": Adjustment.LIFT_SHADOWS,
    **{kind.name.lower(): kind for kind in Adjustment},
}
_WARPS = {
    "rotate": "angle",
    **{f"shear_{axis}": f"shear_{axis}" for axis in "xy"},
    **{f"translate_{axis}_{unit}": f"shift_{axis}" for axis in "xy" for unit in ("abs", "rel")},
}
_USES = {
    "desaturate": MagnitudeUse.COMPLEMENT,
    "gaussian_blur_rand": MagnitudeUse.BLUR_RADIUS,
    **dict.fromkeys(("translate_x_rel", "translate_y_rel"), MagnitudeUse.TIMES_SIDE),
}
# The fields of a Magnitude, by the name of timm's function without its "_level_to_arg".
_LEVELS: dict[str, dict[str, Any]] = {
    "_rotate": {"scale": 30, "negates": True},
    "_shear": {"scale": 0.3, "negates": True},
    "_enhance": {"scale": 1.8, "offset": 0.1},
    "_enhance_increasing": {"scale": 0.9, "negates": True, "offset": 1, "low": 0.1},
    "_posterize": {"scale": 4, "truncates": True, "high": 8},
    "_posterize_increasing": {"scale": -4, "truncates": True, "offset": 4, "low": 0},
    "_posterize_original": {"scale": 4, "truncates": True, "offset": 4, "high": 8},
    "_solarize": {"scale": 256, "truncates": True, "high": 256},
    "_solarize_increasing": {"scale": -256, "truncates": True, "offset": 256, "low": 0},
    "_solarize_add": {"scale": 110, "truncates": True, "high": 128},
}


def _is_a_choice(modes: Any) -> bool:
    return isinstance(modes, list | tuple)


def _resizing(step: Any, probe: Probe) -> dict[str, Any]:
    """The `resampler` and the `filters` of an operation."""
    modes = step.interpolation
    ways = [
        resampler_named(filter_name(x), probe) for x in (modes if _is_a_choice(modes) else [modes])
    ]
    if _is_a_choice(modes) and any(way.nearest for way in ways):
        raise Unsupported("has nearest among its random interpolations")
    filters = tuple(way.filter for way in ways if _is_a_choice(modes))
    return {"resampler": ways[0], "filters": filters}


def _random_resized_crop(step: Any, probe: Probe) -> list[ops.Operation]:
    ratio = range_of(step.ratio, "ratio", 1e-9)
    crop = ops.RandomResizedCrop(
        size_of(step.size),
        scale=range_of(step.scale, "scale", 0),
        ratio=ratio,
        log_ratio=(math.log(ratio[0]), math.log(ratio[1])),
        library=Library.TIMM,
        **_resizing(step, probe),
    )
    return [crop]


def _keep_ratio(step: Any, probe: Probe) -> list[ops.Operation]:
    resize = ops.KeepRatio(
        size_of(step.size),
        longest=float(step.longest),
        zoom_probability=float(step.random_scale_prob),
        zoom=range_of(step.random_scale_range, "random_scale_range", 1e-9),
        zooms_area=bool(step.random_scale_area),
        stretch_probability=float(step.random_aspect_prob),
        stretch=range_of(step.random_aspect_range, "random_aspect_range", 1e-9),
        **_resizing(step, probe),
    )
    return [resize]


def _centre_crop_or_pad(step: Any, probe: Probe) -> list[ops.Operation]:
    return [ops.CenterCrop(size_of(step.size), border_of(step, probe))]


def _erasing(step: Any, probe: Probe) -> list[ops.Operation]:
    if torch.device(step.device).type != "cpu":
        raise Unsupported(f"paints on the device {step.device}")
    paint = paint_of(0, ops.Noise(2 if step.per_pixel else int(step.rand_color)), probe)
    scale = range_of((step.min_area, step.max_area), "area", 0)
    log_ratio = range_of(step.log_aspect_ratio, "aspect", -100)
    least, most = map(int, range_of((step.min_count, step.max_count), "count", 0))
    erase = ops.Erase(scale, log_ratio, paint, Library.TIMM, (least, most))
    return [ops.either(Coin(True, float(step.probability), inclusive=True), [erase])]


def _level_fields(op: Any) -> dict[str, Any]:
    function = getattr(op.level_fn, "func", op.level_fn)
    name = function.__name__.removesuffix("_level_to_arg")
    if not is_function(function, f"{_POLICIES}.{function.__name__}"):
        raise Unsupported(f"has a level function of its own for {op.name}")
    if name == "_translate_abs":
        return {"scale": float(op.hparams["translate_const"]), "negates": True}
    if name == "_translate_rel":
        return {"scale": float(op.hparams.get("translate_pct", 0.45)), "negates": True}
    if name != "_minmax":
        return _LEVELS[name]
    given = getattr(op.level_fn, "keywords", {})
    low, high = float(given.get("min_val", 0)), float(given.get("max_val", 1))
    bounds = {"low": low, "high": high} if given.get("clamp", True) else {}
    return {"scale": high - low, "offset": low, **bounds}


def _amount(op: Any) -> Amount:
    """timm draws the noise of a magnitude even for an operation that takes none."""
    return Magnitude(
        float(op.magnitude),
        float(op.magnitude_std),
        float(op.magnitude_max or 10),
        use=_USES.get(op.aug_fn.__name__, MagnitudeUse.AS_IT_IS),
        **({} if op.level_fn is None else _level_fields(op)),
    )


def _warp(op: Any, amount: Amount, probe: Probe) -> ops.Affine:
    modes, fill, name = op.kwargs["resample"], op.kwargs["fillcolor"], _WARPS[op.aug_fn.__name__]
    ways = [
        sampling_named(filter_name(x), fill, probe)
        for x in (modes if _is_a_choice(modes) else [modes])
    ]
    formula = ops.MatrixFormula.ROTATION if name == "angle" else ops.MatrixFormula.TERMS
    filters = tuple(way.filter for way in ways if _is_a_choice(modes))
    given: Any = {name: amount}
    return ops.Affine(ways[0], formula, filters=filters, **given)


def _augment_op(op: Any, probe: Probe) -> list[ops.Operation]:
    if not probe.is_pillow:
        raise Unsupported("needs a PIL image")
    name = op.aug_fn.__name__
    if not (
        is_function(op.aug_fn, f"{_POLICIES}.{name}")
        and known_class(op, {f"{_POLICIES}.AugmentOp"})
    ):
        raise Unsupported(f"has an operation of its own, {full_name(op.aug_fn)}")
    operations: list[ops.Operation]
    if name in _ADJUSTMENTS:
        operations = adjusting(_ADJUSTMENTS[name], _amount(op), probe)
    elif name in ("gaussian_blur", "gaussian_blur_rand"):
        operations = [ops.Blur(None, _amount(op))]
    elif name in _WARPS:
        operations = [_warp(op, _amount(op), probe)]
    else:
        raise Unsupported(f"has the operation {op.name}")
    coin = Coin(True, float(op.prob), inclusive=True)
    return [ops.either(coin, operations)] if op.prob < 1 else operations


def _rand_augment(step: Any, probe: Probe) -> list[ops.Operation]:
    branches, weights = [_augment_op(op, probe) for op in step.ops], step.choice_weights
    if weights is not None and abs(math.fsum(weights) - 1) > 1e-8:
        raise Unsupported("has choice_weights that do not add up to 1")
    return [ops.any_of(Selection.NUMPY_CHOICE, branches, step.num_layers, weights)]


def _auto_augment(step: Any, probe: Probe) -> list[ops.Operation]:
    branches = [[x for op in row for x in _augment_op(op, probe)] for row in step.policy]
    return [ops.any_of(Selection.PYTHON_CHOICE, branches)]


RULES: dict[str, Rule] = {
    f"{_TRANSFORMS}.RandomResizedCropAndInterpolation": _random_resized_crop,
    f"{_TRANSFORMS}.ResizeKeepRatio": _keep_ratio,
    f"{_TRANSFORMS}.CenterCropOrPad": _centre_crop_or_pad,
    f"{_POLICIES}.AugmentOp": _augment_op,
    f"{_POLICIES}.RandAugment": _rand_augment,
    f"{_POLICIES}.AutoAugment": _auto_augment,
    "timm.data.random_erasing.RandomErasing": _erasing,
}
