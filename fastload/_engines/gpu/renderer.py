"""From decoded pixels on the GPU to the batch, through the kernels."""

import time
from collections.abc import Iterator

import numpy as np
import torch

from fastload import _core
from fastload._device.buffers import as_images
from fastload._device.cuda import Cuda, size_class
from fastload._engines.engine import FieldSpec, SizeMismatch, Unusable
from fastload._engines.gpu import launcher
from fastload._engines.gpu.decoders.cpu import window_programs
from fastload._engines.gpu.decoders.decoder import DecodedBatch
from fastload._engines.gpu.passes import Launch, PassKind, Pixels, Schedule
from fastload._ir import operations as ops
from fastload._ir.compiled_transform import CompiledTransform, every_operation
from fastload._ir.rendered import Rendered
from fastload._ir.request import Request

_SURVEYED = ops.Adjustment.CONTRAST, ops.Adjustment.AUTOCONTRAST, ops.Adjustment.EQUALIZE


class GpuRenderer:
    def __init__(
        self, spec: FieldSpec, cuda: Cuda, approximate_decode: bool = False, has_steps: bool = False
    ) -> None:
        """`spec` is of bytes or of float32. With `has_steps`, requests may hold any operation."""
        transforms, output_spec = spec.transforms, spec.output_spec
        assert spec.size
        self.cuda = cuda
        self.programs = window_programs([x.operations for x in transforms], approximate_decode)
        self.ways: set[int] = set()  # In which its batches have used the kernels.
        self._transforms, self._output_spec, self._has_steps = transforms, output_spec, has_steps
        self._shape = transforms[0].channels, *spec.size
        self._whole_programs = [
            _core.Program(
                x.operations,
                x.levels_as(output_spec.dtype),
                channels=x.channels,
                channels_last=output_spec.channels_last,
                reduction_margin=0,
            )
            for x in transforms
        ]
        floats = has_steps or any(map(_needs_floats, transforms))
        self._between = torch.float32 if floats else torch.uint8
        # A batch's images lie in many tensors, so their addresses are given as offsets from this.
        self._anchor = cuda.empty((1,), torch.uint8)

    def schedule(self, request: Request, pixels: Pixels) -> Schedule:
        channels, height, width = self._shape
        words, launches, scratch, images, unfit = _core.schedule(
            self._whole_programs,
            request,
            pixels,
            (height, width),
            channels,
            self._output_spec.channels_last,
        )
        return Schedule(words, [Launch(*launch) for launch in launches], scratch, images, unfit)

    def compile(self) -> None:
        """Compiles every kernel that a batch could need, by launching it on no image.

        What a batch does need depends on its draws, and on whether the CPU has shrunk an image.
        """
        cuda = self.cuda
        kinds = sorted(
            {kind for compiled in self._transforms for kind in _possible_kinds(compiled)}
        )
        kinds = [x for x in PassKind if x != PassKind.RELIGHT] if self._has_steps else kinds
        launches = [Launch(kind, 0, 0, 1, is_later) for kind in kinds for is_later in (False, True)]
        with cuda.side_stream():
            table, scratch = cuda.empty((1,), torch.int32), cuda.empty((1,), self._between)
            out = cuda.empty((1, self._shape[0], 1, 1), self._output_spec.dtype)
            memory = launcher.KernelMemory(table, self._anchor, scratch, out)
            try:
                launcher.launch(launches, memory)
            except Exception as error:
                if missing := launcher.missing_tool():
                    raise Unusable(missing) from error
                raise

    def render(self, request: Request, batch: DecodedBatch) -> Rendered:
        """Launches the kernels for a batch. Call under the side stream."""
        result, pixels = batch.result, batch.pixels
        start = time.perf_counter()
        pixels["address"] -= self._anchor.data_ptr()
        schedule = self.schedule(request, pixels)
        result.failures.update((sample, SizeMismatch()) for sample in schedule.unfit)
        if schedule.images:
            for launch in schedule.launches:
                self.ways.update(np.unique(schedule.ways(launch)).tolist())
            result.images = self._run(schedule)
        result.seconds["launch"] = time.perf_counter() - start
        return result

    def _run(self, schedule: Schedule) -> torch.Tensor:
        cuda, output_spec, shape = self.cuda, self._output_spec, (schedule.images, *self._shape)
        words = cuda.pinned(schedule.words.nbytes).view(torch.int32)
        words.numpy()[:] = schedule.words
        table = cuda.empty((size_class(len(words)),), torch.int32)
        table[: len(words)].copy_(words, non_blocking=True)
        scratch = cuda.empty((size_class(schedule.scratch_elements),), self._between)
        images = as_images(
            cuda.empty(shape, output_spec.dtype),
            shape,
            output_spec.dtype,
            output_spec.channels_last,
        )
        launcher.launch(
            schedule.launches, launcher.KernelMemory(table, self._anchor, scratch, images)
        )
        return images


def _needs_floats(compiled: CompiledTransform) -> bool:
    """torchvision's blur does not round between its two passes."""
    blurs = any(
        isinstance(op, ops.Blur) and op.kernel for op in every_operation(compiled.operations)
    )
    return compiled.fractional or blurs


def _possible_kinds(compiled: CompiledTransform) -> Iterator[PassKind]:
    yield PassKind.GATHER
    for op in every_operation(compiled.operations):
        if hasattr(op, "resampler"):
            yield PassKind.RESIZE
        elif isinstance(op, ops.Affine | ops.Perspective | ops.Warp):
            yield (
                PassKind.PILLOW_WARP if op.sampling.backend == ops.Backend.PILLOW else PassKind.WARP
            )
        elif isinstance(op, ops.Adjust | ops.LookUp | ops.ShiftHsv):
            yield PassKind.ADJUST
            if isinstance(op, ops.Adjust) and op.adjustment in _SURVEYED:
                yield PassKind.SURVEY
        elif isinstance(op, ops.Blur):
            yield PassKind.BLUR
        elif isinstance(op, ops.Erase | ops.Fill):
            yield PassKind.ERASE
