"""Runs a Compose on a traced image, step by step. Its last known steps are compiled."""

import contextlib
import functools
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from fastload._compile.transforms import compose
from fastload._compile.transforms.audit import Audit, audit_of
from fastload._compile.transforms.compose import CompiledSteps
from fastload._compile.transforms.guard import TransformGuard
from fastload._ir import operations as ops
from fastload._ir.compiled_transform import CompiledTransform
from fastload._ir.errors import Unsupported
from fastload._ir.lookup_table import LookupTable
from fastload._runtime.drawing import draw
from fastload._runtime.patching import Function
from fastload._tracing import guard
from fastload._tracing.numpy.array import lazy_array
from fastload._tracing.numpy.expression import BYTE, ArrayExpression
from fastload._tracing.numpy.views import View
from fastload._tracing.outputs import Output
from fastload._tracing.pillow.image import LAZY_MODES, MODES, LazyImage, origin_of
from fastload._tracing.rules import is_librarys
from fastload._tracing.source import ImageSource
from fastload._tracing.torch import tensor
from fastload._tracing.torch.pixels import lazy_tensor
from fastload._tracing.trace import Trace, deferring, suspended

_MOST_PLANS = 256
# Pillow and torch transform a smaller image in less time than it takes to record the steps.
_LEAST_AREA_TO_COPY = 96 * 96


class _Compiled(NamedTuple):
    transform: CompiledSteps
    audit: Audit


class _Plan:
    """What is understood of a transform. Equal transforms share one."""

    def __init__(self, steps: list[Any], is_patched: bool) -> None:
        # Whether each step is the library's own code throughout, and so need not be watched.
        self.are_known = [not is_patched and _is_known(step) for step in steps]
        self.known_from = len(steps)
        while self.known_from and self.are_known[self.known_from - 1]:
            self.known_from -= 1
        self._ends: dict[tuple[int, str], _Compiled | None] = {}

    def end(self, steps: list[Any], first: int, mode: str) -> CompiledSteps | None:
        """The steps from `first` on as one compiled transform, for a PIL image of this mode."""
        if (first, mode) not in self._ends:
            self._ends[first, mode] = _compiled(steps[first:], mode)
        if not (end := self._ends[first, mode]):
            return None
        if end.audit.is_due:
            with suspended():
                end.audit.passes()
        return None if end.audit.has_failed else end.transform


_plans: dict[Hashable, _Plan] = {}


def _is_known(step: Any) -> bool:
    inner = getattr(step, "transforms", ())
    return compose.is_transform(step) and all(map(_is_known, inner))


def _compiled(steps: list[Any], mode: str) -> _Compiled | None:
    with contextlib.suppress(Unsupported), suspended(), torch.device("cpu"):
        end = compose.compile_steps(steps, len(mode))
        return _Compiled(end, audit_of(end.compiled, steps, len(mode)))
    return None


def _by_compiled_steps(end: CompiledSteps, image: Image.Image) -> Any | None:
    """Draws what the steps would have. None if they would raise for an image of this size."""
    compiled, (width, height) = end.compiled, image.size
    params, size = draw(compiled, (height, width))
    if size is None:
        return None
    source, steps = origin_of(image)
    if compiled.is_random:
        steps = *steps, ops.Params(params)
    return lazy_tensor(Output(source, steps, compiled, size, end.image_type))


def _plan_for(transform: Any, trace: Trace) -> tuple[_Plan, list[Any]] | None:
    """None for a subclass or a patched class, whose own method must run."""
    known = trace.plans.get(id(transform))
    if known is None or not known[0].still_hold():
        if not compose.is_transform(transform):
            return None
        settings, steps = TransformGuard(transform), compose.steps_of(transform)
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
        if number >= plan.known_from and isinstance(image, Image.Image) and image.mode in MODES:
            end = plan.end(steps, number, image.mode)
            if end and (result := _by_compiled_steps(end, image)) is not None:
                return result
        if step is transform:  # A preset is its own only step.
            return NotImplemented
        if plan.known_from <= number and not guard.kind_of(image):
            image = _lazy_copy(image)
        image = step(image) if plan.are_known[number] else guard.call_watched(step, image)
    return image


def _lazy_copy(value: Any) -> Any:
    """For pixels that only known steps will see. Anything else is returned as it is."""
    if isinstance(value, Image.Image):
        if value.mode not in MODES or value.width * value.height < _LEAST_AREA_TO_COPY:
            return value
        compiled = CompiledTransform((), None, len(value.mode))
        output = Output(ImageSource.of_image(value), (), compiled, value.size[::-1], Image.Image)
        return LazyImage.of_output(output, value.info)
    if type(value) is np.ndarray:
        is_image = value.dtype == BYTE and value.shape[2:] == (3,)
        is_large = is_image and value.size >= 3 * _LEAST_AREA_TO_COPY
        return lazy_array(View.of(ArrayExpression.of_array(value))) if is_large else value
    if not (isinstance(value, torch.Tensor) and tensor.can_be(type(value))) or vars(value):
        return value
    is_image = value.dtype == torch.uint8 and value.ndim == 3 and len(value) == 3 and value.is_cpu
    if not is_image or value.numel() < 3 * _LEAST_AREA_TO_COPY:
        return value
    expression = ArrayExpression.of_array(value.numpy().transpose(1, 2, 0))
    return lazy_tensor(expression.output(type(value), "chw"), None, value.stride(0) == 1)


@functools.cache
def _conversion(channels: int, dtype: torch.dtype | None) -> CompiledTransform:
    values = torch.arange(256, device="cpu").expand(3, 256)
    return CompiledTransform(
        (), LookupTable.of(values.to(dtype).div(255)) if dtype else None, channels
    )


def to_tensor(scales: bool, trace: Trace, image: Any) -> Any:
    """As torchvision's to_tensor, or without `scales` its pil_to_tensor."""
    if image.mode not in LAZY_MODES:
        return NotImplemented
    image._lazy.is_loaded = True
    compiled = _conversion(len(image.mode), torch.get_default_dtype() if scales else None)
    output = Output(*origin_of(image), compiled, image.size[::-1], torch.Tensor)
    return lazy_tensor(output, None, is_packed=not scales)
