"""The `cpu` engine: native threads, Pillow for other formats, and an upload if there is a GPU."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastload import _core
from fastload._device.buffers import BufferPool, as_images
from fastload._device.conversion import conversion_to
from fastload._engines import jobs
from fastload._engines.engine import FieldSpec, Promise, members_of, numbered_across
from fastload._ir.operations import Size
from fastload._ir.rendered import Rendered
from fastload._ir.request import Request
from fastload._ir.sources import have_pixels
from fastload._runtime import pillow
from fastload._runtime.threads import ThreadPools

SIMD_NAMES = {"portable": "portable", "avx2": "AVX2", "avx512": "AVX-512"}


class CpuEngine:
    name = "cpu"

    def __init__(self, approximate_decode: bool, buffers: BufferPool | None = None) -> None:
        """`buffers` are for each batch's first field. The others get pools of their own."""
        self._buffers = {0: buffers or BufferPool()}
        # It must not refer to this object, or the buffers would outlive the loader.
        self._field = functools.lru_cache(maxsize=64)(
            functools.partial(CpuField, approximate_decode=approximate_decode)
        )

    def describe(self, spec: FieldSpec) -> str:
        text = (
            f"The CPU makes each image from its crop's window, in {SIMD_NAMES[_core.simd()]} code."
        )
        if spec.output_spec.uploader:
            text += f" Batches are uploaded as {self._field(spec).written}, on a side stream."
        return text

    def submit(
        self,
        request: Request,
        specs: Sequence[FieldSpec],
        pools: ThreadPools,
        is_awaited: bool = False,
    ) -> Promise[list[Rendered]]:
        if request.fields is not None:  # A field's programs last, whatever its sizes are next time.
            specs = [FieldSpec(x.transforms, x.output_spec, None) for x in specs]
        fields, records = [*map(self._field, specs)], request.sources.records
        job, finish = self._begin(request, fields, pools)
        if is_awaited or (
            all(field.ends_natively for field in fields)
            and records is not None
            and have_pixels(records.take(request.rows)).all()
        ):
            return jobs.OnDemand(job, finish)
        return pools.finishers.submit(finish)

    def _begin(
        self, request: Request, fields: Sequence["CpuField"], pools: ThreadPools
    ) -> tuple[_core.RenderJob, Callable[[], list[Rendered]]]:
        """One job for all fields, so that a source which they share is decoded once."""
        members, lengths = members_of(request, len(fields)), np.empty(len(request.rows), np.int64)
        totals = []
        for field, own in zip(fields, members, strict=True):
            lengths[own] = field.pixel_bytes * field.areas(request, own)
            totals.append(int(lengths[own].sum()))
        jobs.require_memory(len(request.rows), sum(totals), pools)
        memories = [
            self._pool(number).allocate(total, field.output_spec.uploader, field.output_spec.pinned)
            for number, (field, total) in enumerate(zip(fields, totals, strict=True))
        ]
        job = _core.RenderJob(
            pools.pool,
            numbered_across(request, [len(field.programs) for field in fields]),
            [program for field in fields for program in field.programs],
            pillow.max_pixels(pools.memory_budget),
            ([memory.numpy() for memory in memories], lengths),
        )

        def finish() -> list[Rendered]:
            whole = jobs.complete(job, request, pools)
            failures, results = whole.failures, [whole, *(Rendered([]) for _ in fields[1:])]
            for field, memory, own, result in zip(fields, memories, members, results, strict=True):
                places = enumerate(own.tolist() if failures else ())
                result.failures = {place: failures[x] for place, x in places if x in failures}
                field.finish(memory, request, own, result)
            return results

        return job, finish

    def _pool(self, number: int) -> BufferPool:
        return self._buffers.get(number) or self._buffers.setdefault(number, BufferPool())


class CpuField:
    """What the native threads write for one tensor of a batch, and how that is finished."""

    def __init__(self, spec: FieldSpec, approximate_decode: bool) -> None:
        transforms, output_spec = spec.transforms, spec.output_spec
        self.output_spec, self._size, self._channels = (
            output_spec,
            spec.size,
            transforms[0].channels,
        )
        levels = None  # Of a conversion that waits for the hand-over.
        if any(compiled.fractional for compiled in transforms):
            self.written = torch.float32
        elif output_spec.uploader and spec.waits_as_bytes:
            self.written, levels = torch.uint8, transforms[0].levels_as(output_spec.dtype)
        else:
            self.written = output_spec.dtype
        self._conversion = conversion_to(output_spec.dtype, levels)
        self.pixel_bytes = self._channels * self.written.itemsize
        # Whether it needs nothing more once the native threads are done with it.
        self.ends_natively = self.written == output_spec.dtype and not output_spec.uploader
        self.programs = [
            _core.Program(
                compiled.operations,
                None if levels else compiled.levels_as(self.written),
                channels_last=output_spec.channels_last,
                channels=compiled.channels,
                reduction_margin=1 if approximate_decode else 0,
            )
            for compiled in transforms
        ]

    def render_here(self, request: Request, out: NDArray[Any]) -> Rendered:
        """Writes one image into `out`, on this thread."""
        job = _core.RenderJob(None, request, self.programs, pillow.max_pixels(), out)
        return jobs.complete(job, request, None)

    def areas(self, request: Request, own: NDArray[np.intp]) -> Any:
        if self._size:
            return self._size[0] * self._size[1]
        assert request.sizes is not None
        return request.sizes[own].prod(axis=1, dtype=np.int64)

    def finish(
        self, memory: torch.Tensor, request: Request, own: NDArray[np.intp], result: Rendered
    ) -> None:
        """Gives the result its images. If they differ in size, they are a list on the host."""
        sizes = [self._size]
        if not self._size:
            assert request.sizes is not None
            sizes = [(height, width) for height, width in request.sizes[own].tolist()]
        if len(set(sizes)) == 1:
            assert sizes[0]
            return self._send(memory, len(own), sizes[0], result)
        pieces = memory.split((self.pixel_bytes * self.areas(request, own)).tolist())
        each = enumerate(zip(pieces, sizes, strict=True))
        result.images = [self._alone(*x) for i, x in each if i not in result.failures]

    def _alone(self, memory: torch.Tensor, size: Any) -> torch.Tensor:
        image = memory.view(self.written)
        if self.output_spec.channels_last:
            image = image.view(*size, -1).permute(2, 0, 1)
        image = image.view(-1, *size) if image.ndim == 1 else image
        return self._conversion.on_host(image)

    def _send(self, memory: torch.Tensor, count: int, size: Size, result: Rendered) -> None:
        if result.failures:
            good = [sample for sample in range(count) if sample not in result.failures]
            _close_gaps(memory.numpy().reshape(count, -1), good)
            count = len(good)
        if not count:
            return
        output_spec, uploader = self.output_spec, self.output_spec.uploader
        images = as_images(
            memory, (count, self._channels, *size), self.written, output_spec.channels_last
        )
        if uploader:
            result.images = uploader.waiting(images, self._conversion)
        else:
            images = self._conversion.on_host(images)
            result.images = images if output_spec.stacked else list(images)


def _close_gaps(slots: NDArray[np.uint8], good: Sequence[int]) -> None:
    for place, sample in enumerate(good):
        if place != sample:
            slots[place] = slots[sample]
