"""Runs a Compose on a traced image, step by step. Its last, fixed steps become one recipe."""

import contextlib
import dataclasses
import functools
from collections.abc import Hashable
from typing import Any

import numpy as np
import torch
from PIL import Image

from fastload._capture.identity import Unsupported
from fastload._capture.transforms import compose
from fastload._capture.transforms.compose import CapturedTransform
from fastload._capture.transforms.settings import TransformSettings
from fastload._model import operations as ops
from fastload._model.recipe import Recipe
from fastload._model.values import ValueTable
from fastload._runtime.patching import Function
from fastload._tracing import guard, self_check, tensor
from fastload._tracing.arrays.array import lazy_array
from fastload._tracing.arrays.picture import BYTE, Picture
from fastload._tracing.arrays.views import View
from fastload._tracing.image import LAZY_MODES, MODES, LazyImage, is_lazy, origin_of
from fastload._tracing.outputs import Output
from fastload._tracing.pixels import lazy_tensor
from fastload._tracing.rules import is_librarys
from fastload._tracing.self_check import Check
from fastload._tracing.source import ImageSource
from fastload._tracing.trace import Trace, deferring, suspended

_MOST_PLANS = 256
# Pillow and torch transform a smaller image in less time than it takes to record the steps.
_LEAST_AREA_TO_COPY = 96 * 96


class _Plan:
    """What is understood of a transform. Equal transforms share one, so it holds no step."""

    def __init__(self, steps: list[Any], is_patched: bool) -> None:
        # Whether each step is the library's own code throughout, and so need not be watched.
        self.are_known = [not is_patched and _is_known(step) for step in steps]
        self.known_from = self.fixed_from = len(steps)
        while self.known_from and self.are_known[self.known_from - 1]:
            self.known_from -= 1
        # The steps from here on draw nothing, so they can be one recipe.
        while self.fixed_from and compose.draws_nothing(steps[self.fixed_from - 1]):
            self.fixed_from -= 1
        self._ends: dict[tuple[int, str], CapturedTransform | None] = {}

    def end(self, steps: list[Any], first: int, mode: str) -> CapturedTransform | None:
        if (first, mode) not in self._ends:
            end = _captured(steps[first:], mode)
            if end and mode == "L":  # It may be a mask.
                operations = ops.exactly(end.recipe.operations)
                recipe = dataclasses.replace(end.recipe, operations=operations)
                end = dataclasses.replace(end, recipe=recipe)
            self._ends[first, mode] = end if end and _agrees(end, steps[first:], mode) else None
        return self._ends[first, mode]


_plans: dict[Hashable, _Plan] = {}


def _is_known(step: Any) -> bool:
    inner = getattr(step, "transforms", ())
    return compose.is_transform(step) and all(map(_is_known, inner))


def _captured(steps: list[Any], mode: str) -> CapturedTransform | None:
    with contextlib.suppress(Unsupported), suspended(), torch.device("cpu"):
        captured = compose.capture_start(steps, len(mode))
        return None if captured.obstacle else captured
    return None


def _agrees(end: CapturedTransform, steps: list[Any], mode: str) -> bool:
    """Whether the recipe does what the installed library does, with its first steps at least."""

    def program() -> Any:
        image = self_check.image().convert(mode)
        if is_lazy(image):
            return _by_recipe(end, image)
        return functools.reduce(lambda value, step: step(value), steps, image)

    # Its conversions are a table that the steps themselves have filled.
    kinds: Any = tuple((type(x), getattr(x, "resampler", None)) for x in end.recipe.operations)
    return not kinds or _checks.setdefault((kinds, mode), Check(program, 1)).passes()


_checks: dict[Hashable, Check] = {}


def _by_recipe(end: CapturedTransform, image: Image.Image) -> Any | None:
    """None if the steps would raise for an image of this size."""
    recipe, (width, height) = end.recipe, image.size
    size = (recipe.size or recipe.size_for((height, width))) if width and height else None
    return size and lazy_tensor(Output(*origin_of(image), recipe, size, end.image_type))


def _plan_for(transform: Any, trace: Trace) -> tuple[_Plan, list[Any]] | None:
    """None for a subclass or a patched class, whose own method must run."""
    known = trace.plans.get(id(transform))
    if known is None or not known[0].still_hold():
        if not compose.is_transform(transform):
            return None
        settings, steps = TransformSettings(transform), compose.steps_of(transform)
        key = settings.key, torch.get_default_dtype(), trace.patch
        if (plan := _plans.get(key)) is None:
            if len(_plans) >= _MOST_PLANS:
                _plans.clear()
            plan = _plans[key] = _Plan(steps, bool(trace.patch))
        # With the transform itself, or its id might pass to another.
        known = trace.plans[id(transform)] = settings, (plan, steps), transform
    return known[1]


def around(original: Function) -> Function:
    """For the method that runs a Compose or a preset."""

    def call(transform: Any, /, *inputs: Any, **options: Any) -> Any:
        trace = deferring()
        found = _plan_for(transform, trace) if trace else None
        if found and len(inputs) == 1 and not options:
            result = _run(*found, inputs[0], transform)
            if result is not NotImplemented:
                return result
        if found and not found[0].known_from:
            return original(transform, *inputs, **options)
        return guard.call_watched(original, transform, *inputs, **options)

    return guard.unwatched(call) if is_librarys(original) else original


def _run(plan: _Plan, steps: list[Any], image: Any, transform: Any) -> Any:
    for number, step in enumerate(steps):
        if number >= plan.fixed_from and isinstance(image, Image.Image) and image.mode in MODES:
            end = plan.end(steps, number, image.mode)
            if end and (result := _by_recipe(end, image)) is not None:
                return result
        if step is transform:  # A preset is its own only step.
            return NotImplemented
        is_for_recipe = number >= plan.fixed_from and isinstance(image, Image.Image)
        if plan.known_from <= number and not is_for_recipe and not guard.kind_of(image):
            image = _lazy_copy(image)
        image = step(image) if plan.are_known[number] else guard.call_watched(step, image)
    return image


def _lazy_copy(value: Any) -> Any:
    """For pixels that only known steps will see. Anything else is returned as it is."""
    if isinstance(value, Image.Image):
        if value.mode not in MODES or value.width * value.height < _LEAST_AREA_TO_COPY:
            return value
        recipe = Recipe((), None, len(value.mode))
        output = Output(ImageSource.of_image(value), (), recipe, value.size[::-1], Image.Image)
        return LazyImage.of_output(output, value.info)
    if type(value) is np.ndarray:
        is_image = value.dtype == BYTE and value.shape[2:] == (3,)
        is_large = is_image and value.size >= 3 * _LEAST_AREA_TO_COPY
        return lazy_array(View.of(Picture.of_array(value))) if is_large else value
    if not (isinstance(value, torch.Tensor) and tensor.can_be(type(value))) or vars(value):
        return value
    is_image = value.dtype == torch.uint8 and value.ndim == 3 and len(value) == 3 and value.is_cpu
    if not is_image or value.numel() < 3 * _LEAST_AREA_TO_COPY:
        return value
    picture = Picture.of_array(value.numpy().transpose(1, 2, 0))
    return lazy_tensor(picture.output(type(value), "chw"), None, value.stride(0) == 1)


@functools.cache
def _conversion(channels: int, dtype: torch.dtype | None) -> Recipe:
    values = torch.arange(256, device="cpu").expand(3, 256)
    return Recipe((), ValueTable.of(values.to(dtype).div(255)) if dtype else None, channels)


def to_tensor(scales: bool, trace: Trace, image: Any) -> Any:
    """As torchvision's to_tensor, or without `scales` its pil_to_tensor."""
    if image.mode not in LAZY_MODES:
        return NotImplemented
    image._lazy.is_loaded = True
    recipe = _conversion(len(image.mode), torch.get_default_dtype() if scales else None)
    output = Output(*origin_of(image), recipe, image.size[::-1], torch.Tensor)
    return lazy_tensor(output, None, is_packed=not scales)
