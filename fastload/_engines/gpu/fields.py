"""The tensors of a batch whose images each have steps of their own, as a traced batch's do."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastload._engines.cpu import CpuEngine
from fastload._engines.engine import OutputSpec, Rendered
from fastload._engines.gpu.renderer import GpuRenderer
from fastload._engines.selfcheck import Reference
from fastload._model import operations as ops
from fastload._model.recipe import Recipe
from fastload._model.request import Request
from fastload._runtime.buffers import BufferPool
from fastload._runtime.cuda import Cuda


def is_looked_up(recipe: Recipe) -> bool:
    """Whether its values may be labels. The kernels then give bytes, for its table."""
    levels = recipe.levels
    is_line = not levels or (levels.is_line and levels.dtype.is_floating_point)
    return not recipe.fractional and (recipe.channels == 1 or not is_line)


@dataclass(frozen=True)
class FieldSpec:
    recipes: tuple[Recipe, ...]  # They have no operations, since those are among the steps.
    size: ops.Size
    form: OutputSpec

    @property
    def suits_kernels(self) -> bool:
        return len(self.recipes) == 1 or not any(map(is_looked_up, self.recipes))


class GpuField:
    def __init__(self, spec: FieldSpec, cuda: Cuda, approximate_decode: bool) -> None:
        recipes, form = spec.recipes, spec.form
        self.has_labels = is_looked_up(recipes[0])
        self._levels = recipes[0].levels_as(form.dtype) if self.has_labels else None
        if self.has_labels:
            recipes = (dataclasses.replace(recipes[0], levels=None),)
            form = dataclasses.replace(form, dtype=torch.uint8)
        self.renderer = GpuRenderer(recipes, form, spec.size, cuda, has_steps=True)
        on_host = OutputSpec(form.dtype, stacked=True)
        cpu = CpuEngine(recipes, on_host, BufferPool(), approximate_decode, spec.size)
        self.reference = Reference(cpu, recipes)
        self._checked: set[Any] = set()

    def is_new(self, request: Request) -> bool:
        """Whether it has a kind of step that has not been through the self-check."""
        kinds = {None, *(_kind(op) for steps in request.steps or () for op in steps)}
        is_new, self._checked = not kinds <= self._checked, self._checked | kinds
        return is_new

    def finish(self, result: Rendered) -> None:
        """Call under the side stream."""
        uploader, levels = self.renderer.form.uploader, self._levels
        if levels and isinstance(result.images, torch.Tensor):
            if uploader:
                result.images = uploader.convert(result.images, levels)
            else:
                result.images = levels.of_bytes(result.images, levels.values())
            result.ready = self.renderer.cuda.record_event()


def _kind(op: ops.Operation) -> Any:
    return type(op), getattr(op, "adjustment", None), getattr(op, "resampler", None)


def needing_the_cpu(request: Request) -> NDArray[np.intp]:
    """The images with a step that has no kernel. csrc/jobs/window_job.cpp does those steps."""
    each = enumerate(request.steps or ())
    return np.array([i for i, steps in each if any(map(_lacks_kernel, steps))], np.intp)


def _lacks_kernel(op: ops.Operation) -> bool:
    if isinstance(op, ops.Warp):
        return op.sampling.exact
    if isinstance(op, ops.Blur):
        return op.exact
    return isinstance(op, ops.Resize) and (
        op.resampler.filter == ops.Filter.LANCZOS
        or op.resampler.arithmetic == ops.Arithmetic.EXACT_BYTES
    )
