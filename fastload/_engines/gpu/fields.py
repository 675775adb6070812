"""What a GPU engine needs to make one tensor of a batch."""

import dataclasses

import torch

from fastload._device.conversion import Conversion, conversion_to
from fastload._device.cuda import Cuda
from fastload._engines.engine import FieldSpec, OutputSpec
from fastload._engines.gpu.renderer import GpuRenderer
from fastload._engines.selfcheck import Reference
from fastload._ir.compiled_transform import CompiledTransform
from fastload._ir.rendered import Rendered


def may_hold_labels(compiled: CompiledTransform) -> bool:
    levels = compiled.levels
    is_line = not levels or (levels.is_line and levels.dtype.is_floating_point)
    return not compiled.fractional and (compiled.channels == 1 or not is_line)


def suits_kernels(spec: FieldSpec, cuda: Cuda) -> bool:
    """Whether it has one size, is wanted where they run, and fits into bytes or float32."""
    uploader = spec.output_spec.uploader
    is_there = uploader.cuda is cuda if uploader else cuda.device.type == "cpu"
    fits = spec.waits_as_bytes or all(
        x.fractional or (x.dtype.is_floating_point and x.dtype != torch.float64)
        for x in spec.transforms
    )
    return bool(spec.size) and is_there and fits


def before_conversion(spec: FieldSpec) -> tuple[FieldSpec, Conversion]:
    """The field as a GPU engine writes it, but on the host, and what turns that into its values."""
    transforms, wanted = spec.transforms, spec.output_spec
    written, levels = torch.float32, None
    if spec.waits_as_bytes:
        written, levels = torch.uint8, transforms[0].levels_as(wanted.dtype)
        transforms = tuple(dataclasses.replace(x, levels=None) for x in transforms)
    output_spec = OutputSpec(written, True, wanted.channels_last, bool(wanted.uploader))
    return FieldSpec(transforms, output_spec, spec.size), conversion_to(wanted.dtype, levels)


def finish(result: Rendered, wanted: OutputSpec, conversion: Conversion) -> None:
    """Gives a GPU engine's images their final form. Call under the side stream."""
    if isinstance(images := result.images, torch.Tensor):
        uploader = wanted.uploader
        images = uploader.waiting(images, conversion) if uploader else conversion.on_host(images)
        result.images = images if wanted.stacked else list(images)


class GpuField:
    def __init__(
        self, spec: FieldSpec, is_traced: bool, cuda: Cuda, approximate_decode: bool
    ) -> None:
        """A traced image may be a mask, and its steps may hold any operation."""
        self.has_labels = is_traced and may_hold_labels(spec.transforms[0])
        self.output_spec = spec.output_spec
        written, self.conversion = before_conversion(spec)
        self.renderer = GpuRenderer(written, cuda, approximate_decode, is_traced)
        self.reference = Reference(written, approximate_decode)
        self._checked = 0

    def has_new_passes(self) -> bool:
        """Whether a kernel has been used in a new way since this was last asked."""
        before, self._checked = self._checked, len(self.renderer.ways)
        return self._checked > before
