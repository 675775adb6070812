"""Turns fastai's item transforms into a CompiledTransform."""

import math
from collections.abc import Callable
from typing import Any

import torch
from fastai.data.transforms import ToTensor
from fastai.vision import augment

from fastload._compile.transforms.compose import CompiledSteps
from fastload._compile.transforms.probe import Probe
from fastload._compile.transforms.rules.arguments import (
    filter_name,
    range_of,
    resampler_named,
    size_of,
)
from fastload._integrations.fastai.data.steps import is_unchanged, name_of, steps_of
from fastload._ir import operations as ops
from fastload._ir.chance import Coin, Library, Selection
from fastload._ir.compiled_transform import CompiledTransform
from fastload._ir.errors import Unsupported

_BORDERS = {
    "zeros": ops.Border(),
    "border": ops.Border(ops.BorderMode.EDGE),
    "reflection": ops.Border(ops.BorderMode.REFLECT),
}


def _size(step: Any) -> ops.Size:
    width, height = size_of(tuple(step.size))
    return height, width


def _resampler(step: Any) -> ops.Resampler:
    return resampler_named(filter_name(step.mode), Probe(3))


def _resize(step: Any, training: bool) -> list[ops.Operation]:
    if step.method == "squish":
        return [ops.Resize(_size(step), _resampler(step))]
    border, pads = _BORDERS[step.pad_mode], step.method == "pad"
    return [ops.Fit(_size(step), _resampler(step), border, pads, random=training)]


def _random_resized_crop(step: Any, training: bool) -> list[ops.Operation]:
    (height, width), resampler = _size(step), _resampler(step)
    if training:
        scale = range_of((step.min_scale, step.max_scale), "scale", 0)
        ratio = range_of(step.ratio, "ratio", 1e-9)
        log_ratio = math.log(ratio[0]), math.log(ratio[1])
        return [
            ops.RandomResizedCrop(
                (height, width), resampler, scale, ratio, log_ratio, Library.FASTAI
            )
        ]
    extra = math.ceil(max(height, width) * step.val_xtra / 8) * 8
    resize = ops.Resize((height + extra, width + extra), resampler)
    return [resize, ops.Frame((height, width), ops.Border())]


def _coin(step: Any) -> Coin | None:
    return None if step.p == 1 else Coin(True, float(step.p))


def _dihedral(step: Any, training: bool) -> list[ops.Operation]:
    turns = [(), *(ops.TRANSPOSITIONS[method] for method in range(7))]
    turn = ops.any_of(Selection.PYTHON_CHOICE, turns)
    unused = ops.any_of(Selection.PYTHON_CHOICE, [()] * len(turns))  # It is drawn in any case.
    return [ops.either(coin, [turn], [unused]) if (coin := _coin(step)) else turn]


_RULES: dict[type, Callable[[Any, bool], list[ops.Operation]]] = {
    augment.Resize: _resize,
    augment.RandomResizedCrop: _random_resized_crop,
    augment.CropPad: lambda step, _: [ops.Frame(_size(step), _BORDERS[step.pad_mode])],
    augment.RandomCrop: lambda step, training: [ops.Frame(_size(step), ops.Border(), training)],
    augment.FlipItem: lambda step, _: [ops.Flip(True, _coin(step))],
    augment.DihedralItem: _dihedral,
}


def compile_items(after_item: Any, split_idx: int | None, is_grey: bool) -> CompiledSteps:
    """`split_idx` is 0 for training, and None where there are no splits. Raises Unsupported."""
    steps = steps_of(after_item, split_idx)
    if not steps or type(steps[-1]) is not ToTensor:
        last = f"ends with {name_of(steps[-1])}" if steps else "is empty"
        raise Unsupported(f"after_item {last}, not ToTensor.")
    operations: list[ops.Operation] = [ops.TO_GREY] if is_grey else []
    for step in steps:
        try:
            if not is_unchanged(step) or (type(step) not in _RULES and step is not steps[-1]):
                raise Unsupported("is not one that fastload can run")
            if step is not steps[-1]:
                operations += _RULES[type(step)](step, not split_idx)
        except (Unsupported, AttributeError, LookupError, TypeError, ValueError) as cause:
            why = cause if isinstance(cause, Unsupported) else f"has the setting {cause}"
            raise Unsupported(f"the item transform {name_of(step)} {why}.") from None
    compiled = CompiledTransform(tuple(operations), None, 1 if is_grey else 3)
    return CompiledSteps(compiled, torch.Tensor, tuple(map(name_of, steps)))
