"""What the kernels need to make one tensor of a batch."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from fastload._device.cuda import Cuda
from fastload._engines.engine import FieldSpec, OutputSpec
from fastload._engines.gpu.renderer import GpuRenderer
from fastload._engines.selfcheck import Reference
from fastload._ir import operations as ops
from fastload._ir.compiled_transform import CompiledTransform, every_operation
from fastload._ir.rendered import Rendered
from fastload._ir.request import Request


def is_looked_up(compiled: CompiledTransform) -> bool:
    """Whether its values may be labels. The kernels then give bytes, for its table."""
    levels = compiled.levels
    is_line = not levels or (levels.is_line and levels.dtype.is_floating_point)
    return not compiled.fractional and (compiled.channels == 1 or not is_line)


def suits_kernels(spec: FieldSpec) -> bool:
    return bool(spec.size) and (
        len(spec.transforms) == 1 or not any(map(is_looked_up, spec.transforms))
    )


class GpuField:
    def __init__(
        self, spec: FieldSpec, is_traced: bool, cuda: Cuda, approximate_decode: bool
    ) -> None:
        """A traced image may be a mask, and its steps may hold any operation."""
        transforms, output_spec = spec.transforms, spec.output_spec
        assert spec.size
        self.has_labels = is_traced and is_looked_up(transforms[0])
        self._levels = transforms[0].levels_as(output_spec.dtype) if self.has_labels else None
        if self.has_labels:
            transforms = (dataclasses.replace(transforms[0], levels=None),)
            output_spec = dataclasses.replace(output_spec, dtype=torch.uint8)
        self.renderer = GpuRenderer(
            transforms, output_spec, spec.size, cuda, approximate_decode, is_traced
        )
        on_host = FieldSpec(transforms, OutputSpec(output_spec.dtype, stacked=True), spec.size)
        self.reference = Reference(on_host, approximate_decode)
        self._lacking = np.array([_lacks_a_kernel(compiled.operations) for compiled in transforms])
        self._checked = 0

    def has_new_passes(self) -> bool:
        """Whether a kernel has been used in a new way since this was last asked."""
        before, self._checked = self._checked, len(self.renderer.ways)
        return self._checked > before

    def without_kernels(self, request: Request) -> NDArray[np.bool_]:
        """The images with a step that has no kernel. csrc/jobs/window_job.cpp does those steps."""
        numbers = request.transform_numbers() if len(self._lacking) > 1 else 0 * request.rows
        lacking: NDArray[np.bool_] = self._lacking[numbers]
        return lacking | [*map(_lacks_a_kernel, request.steps)] if request.steps else lacking

    def finish(self, result: Rendered) -> None:
        """Call under the side stream."""
        output_spec, levels = self.renderer.output_spec, self._levels
        if levels and isinstance(result.images, torch.Tensor):
            if output_spec.uploader:
                result.images = output_spec.uploader.convert(result.images, levels)
            else:
                result.images = levels.of_bytes(result.images, levels.values())
            result.ready = self.renderer.cuda.record_event()
        if not output_spec.stacked:
            result.images = list(result.images)


def _lacks_a_kernel(operations: Sequence[ops.Operation]) -> bool:
    for op in every_operation(operations):
        if resampler := getattr(op, "resampler", None):
            is_exact = resampler.arithmetic == ops.Arithmetic.EXACT_BYTES
            if is_exact or resampler.filter == ops.Filter.LANCZOS:
                return True
        elif getattr(getattr(op, "sampling", op), "exact", False):
            return True
    return False
