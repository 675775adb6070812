"""The `cpu` engine: native threads, Pillow for other formats, and an upload if there is a GPU."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastload import _core
from fastload._engines import jobs, pillow
from fastload._engines.engine import OutputSpec, Promise, Rendered
from fastload._model.operations import Size
from fastload._model.recipe import Recipe
from fastload._model.request import Request
from fastload._model.sources import have_pixels
from fastload._runtime.buffers import BufferPool, as_images
from fastload._runtime.threads import ThreadPools

SIMD_NAMES = {"portable": "portable", "avx2": "AVX2", "avx512": "AVX-512"}


class CpuEngine:
    name = "cpu"

    def __init__(
        self,
        recipes: Sequence[Recipe],
        form: OutputSpec,
        buffers: BufferPool,
        approximate_decode: bool,
        size: Size | None = None,
    ) -> None:
        """`size` is that of every result, where the recipes alone do not tell."""
        self._form = form
        self._buffers = buffers
        self._channels = recipes[0].channels
        sizes = {recipe.size for recipe in recipes}
        self._size = size or (sizes.pop() if len(sizes) == 1 else None)

        self._gpu_levels, levels = None, recipes[0].levels_as(form.dtype)
        if any(recipe.fractional for recipe in recipes):
            self._written = torch.float32
        elif form.uploader and len({recipe.levels for recipe in recipes}) == 1:
            self._written, self._gpu_levels = torch.uint8, levels
        else:
            self._written = form.dtype
        # Whether a batch of records needs nothing more once the native threads are done with it.
        self._ends_natively = self._size and self._written == form.dtype and not form.uploader
        self.programs = [
            _core.Program(
                recipe.operations,
                None if self._gpu_levels else recipe.levels_as(self._written),
                channels_last=form.channels_last,
                channels=recipe.channels,
                reduction_margin=1 if approximate_decode else 0,
            )
            for recipe in recipes
        ]

    def describe(self) -> str:
        text = (
            f"The CPU makes each image from its crop's window, in {SIMD_NAMES[_core.simd()]} code."
        )
        if self._form.uploader:
            text += f" Batches are uploaded as {self._written}, on a side stream."
        return text

    def submit(self, request: Request, pools: ThreadPools) -> Promise[Rendered]:
        job, memory = self._begin(request, pools)
        finish = functools.partial(self._finish, job, memory, request, pools)
        records = request.sources.records
        if (
            self._ends_natively
            and records is not None
            and have_pixels(records.take(request.rows)).all()
        ):
            return jobs.OnDemand(job, finish)
        return pools.finishers.submit(finish)

    def render(self, request: Request, pools: ThreadPools) -> Rendered:
        """For one of the pool's own threads, which must not wait for another."""
        return self._finish(*self._begin(request, pools), request, pools)

    def render_here(self, request: Request, out: NDArray[Any]) -> Rendered:
        """Writes one image into `out`, on this thread."""
        job = _core.RenderJob(None, request, self.programs, pillow.max_pixels(), out)
        return jobs.complete(job, request, None)

    def _begin(
        self, request: Request, pools: ThreadPools
    ) -> tuple[_core.RenderJob, torch.Tensor | None]:
        memory, count = None, len(request.rows)
        if self._size:
            jobs.require_room(count, self._bytes(count, self._size), pools)
            memory = self._allocate(count, self._size)
        out, most = None if memory is None else memory.numpy(), pillow.max_pixels(pools.room)
        return _core.RenderJob(pools.pool, request, self.programs, most, out), memory

    def _bytes(self, count: int, size: Size) -> int:
        return count * self._channels * size[0] * size[1] * self._written.itemsize

    def _allocate(self, count: int, size: Size) -> torch.Tensor:
        form = self._form
        return self._buffers.allocate(self._bytes(count, size), form.uploader, form.pinned)

    def _finish(
        self,
        job: _core.RenderJob,
        memory: torch.Tensor | None,
        request: Request,
        pools: ThreadPools,
    ) -> Rendered:
        result, count = jobs.complete(job, request, pools), len(request.rows)
        if memory is not None:
            assert self._size
            return self._send_batch(memory, count, self._size, result)
        good = [sample for sample in range(count) if sample not in result.failures]
        if not good:
            return result
        sizes = [(height, width) for height, width in job.geometry()[1, good].tolist()]
        pieces = [job.take(sample) for sample in good]
        if not self._form.stacked or len(set(sizes)) > 1:
            result.images = [*map(self._alone, map(torch.from_numpy, pieces), sizes)]
            return result
        memory = self._allocate(len(good), sizes[0])
        np.concatenate(pieces, out=memory.numpy())
        self._send(self._images(memory, len(good), sizes[0]), result)
        return result

    def _send_batch(
        self, memory: torch.Tensor, count: int, size: Size, result: Rendered
    ) -> Rendered:
        if result.failures:
            good = [sample for sample in range(count) if sample not in result.failures]
            _close_gaps(memory.numpy().reshape(count, -1), good)
            count = len(good)
        if count:
            self._send(self._images(memory, count, size), result)
        return result

    def _alone(self, memory: torch.Tensor, size: Size) -> torch.Tensor:
        """An image on the host, for a batch that cannot be stacked."""
        image = memory.view(self._written)
        if self._form.channels_last:
            image = image.view(*size, -1).permute(2, 0, 1)
        image = image.view(-1, *size) if image.ndim == 1 else image
        if self._gpu_levels:
            return self._gpu_levels.of_bytes(image, self._gpu_levels.values())
        return image.to(self._form.dtype)

    def _images(self, memory: torch.Tensor, count: int, size: Size) -> torch.Tensor:
        return as_images(
            memory, (count, self._channels, *size), self._written, self._form.channels_last
        )

    def _send(self, images: torch.Tensor, result: Rendered) -> None:
        uploader = self._form.uploader
        if not uploader:
            if self._written != self._form.dtype:
                images = images.to(self._form.dtype)
            result.images = images if self._form.stacked else list(images)
            return
        with uploader.cuda.side_stream():
            if self._gpu_levels:
                result.images = uploader.upload_bytes(images, self._gpu_levels)
            else:
                result.images = uploader.upload(images).to(self._form.dtype)
            result.ready = uploader.cuda.record_event()


def submit_fields(
    engines: Sequence[CpuEngine],
    request: Request,
    sizes: NDArray[np.int64],
    pools: ThreadPools,
    is_awaited: bool,
) -> Promise[list[Rendered]]:
    """One job for several tensors, so that a source which they share is decoded once.

    Each field has an engine, whose recipes the request's `parts` count from 0. `sizes` has each
    image's. A field whose images differ in size is a list of them, on the host. `is_awaited` is
    whether the caller will wait for it at once, and so can finish it itself.
    """
    assert request.fields is not None and request.parts is not None
    members = [np.flatnonzero(request.fields == field) for field in range(len(engines))]
    lengths = sizes.prod(axis=1) * np.array([x._bytes(1, (1, 1)) for x in engines])[request.fields]
    jobs.require_room(len(request.rows), int(lengths.sum()), pools)
    memories = [
        engine._buffers.allocate(int(lengths[x].sum()), engine._form.uploader, engine._form.pinned)
        for engine, x in zip(engines, members, strict=True)
    ]
    starts = np.cumsum([0, *(len(engine.programs) for engine in engines)], dtype=np.int32)
    job = _core.RenderJob(
        pools.pool,
        dataclasses.replace(request, parts=request.parts + starts[request.fields]),
        [program for engine in engines for program in engine.programs],
        pillow.max_pixels(pools.room),
        ([memory.numpy() for memory in memories], lengths),
    )

    def finish() -> list[Rendered]:
        whole = jobs.complete(job, request, pools)
        failures, results = whole.failures, [whole, *(Rendered([]) for _ in engines[1:])]
        for engine, memory, images, result in zip(engines, memories, members, results, strict=True):
            places = enumerate(images.tolist() if failures else ())
            result.failures = {place: failures[x] for place, x in places if x in failures}
            own = [(height, width) for height, width in sizes[images].tolist()]
            if len(set(own)) == 1:
                engine._send_batch(memory, len(images), own[0], result)
                continue
            pieces = enumerate(memory.split(lengths[images].tolist()))
            result.images = [
                engine._alone(x, own[i]) for i, x in pieces if i not in result.failures
            ]
        return results

    return jobs.OnDemand(job, finish) if is_awaited else pools.finishers.submit(finish)


def _close_gaps(slots: NDArray[np.uint8], good: Sequence[int]) -> None:
    for place, sample in enumerate(good):
        if place != sample:
            slots[place] = slots[sample]
