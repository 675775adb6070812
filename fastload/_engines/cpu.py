"""The `cpu` engine: native threads, Pillow for other formats, and an upload if there is a GPU."""

import os
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future
from typing import Any

import numpy as np
import torch

from fastload import _core
from fastload._delivery.buffers import BufferPool, as_images
from fastload._delivery.crew import Crew
from fastload._engines import pillow
from fastload._engines.engine import Form, Rendered, Unfit, Work
from fastload._recipe.operations import Size
from fastload._recipe.recipe import Recipe


def uses_avx2() -> bool:
    return _core.has_avx2() and os.environ.get("FASTLOAD_SIMD") != "portable"


class CpuEngine:
    name = "cpu"

    def __init__(
        self, recipes: Sequence[Recipe], form: Form, buffers: BufferPool, approximate_decode: bool
    ) -> None:
        self._form = form
        self._buffers = buffers
        sizes = {recipe.size for recipe in recipes}
        self._size = sizes.pop() if len(sizes) == 1 else None

        self._gpu_levels = None
        if any(recipe.fractional for recipe in recipes):
            self._written = torch.float32
        elif form.uploader and len({recipe.levels for recipe in recipes}) == 1:
            self._written = torch.uint8
            self._gpu_levels = recipes[0].levels_as(form.dtype)
        else:
            self._written = form.dtype
        self._programs = [
            _core.Program(
                recipe.operations,
                recipe.levels_as(self._written),
                channels_last=form.channels_last,
                approximate_decode=approximate_decode,
                avx2=uses_avx2(),
            )
            for recipe in recipes
        ]

    def describe(self) -> str:
        version = _core.libjpeg_version()
        decoder = f"libjpeg-turbo {version}, the crop's window only" if version else "Pillow"
        text = f"JPEGs are decoded by {decoder}, and resized by "
        text += "AVX2 code." if uses_avx2() else "portable code."
        if self._form.uploader:
            text += f" Batches are uploaded as {self._written}, on a side stream."
        return text

    def start(self, work: Work, crew: Crew) -> Future[Rendered]:
        memory = self._allocate(len(work.files), self._size) if self._size else None
        job = _core.RenderJob(
            crew.pool,
            work.files,
            self._programs,
            work.parts,
            work.key,
            work.positions,
            pillow.max_pixels(),
            None if memory is None else memory.numpy(),
        )
        return crew.finishers.submit(self._finish, job, memory, work, crew)

    def _allocate(self, count: int, size: Size) -> torch.Tensor:
        length = count * 3 * size[0] * size[1] * self._written.itemsize
        if self._form.uploader:
            return self._form.uploader.cuda.pinned(length)
        if self._form.pinned:
            return torch.empty(length, dtype=torch.uint8, device="cpu", pin_memory=True)
        return torch.from_numpy(self._buffers.lend(length))

    def _finish(
        self, job: _core.RenderJob, memory: torch.Tensor | None, work: Work, crew: Crew
    ) -> Rendered:
        if not job.wait():
            raise CancelledError
        result = Rendered([])
        decodes = {
            sample: crew.decoders.submit(_decode, job, sample, work.files[sample], result)
            for sample in job.undecoded()
        }
        for decode in decodes.values():
            decode.result()
        result.failures.update((sample, Unfit()) for sample in job.unfit())
        good = [sample for sample in range(len(work.files)) if sample not in result.failures]
        if not good:
            return result

        if memory is not None and self._size:
            size = self._size
            if result.failures:
                _close_gaps(memory.numpy().reshape(len(work.files), -1), good)
        else:
            pieces = [job.take(sample) for sample in good]
            size = pieces[0][1:]
            if not self._form.stacked or any(piece[1:] != size for piece in pieces):
                result.images = [
                    self._images(torch.from_numpy(piece[0]), 1, piece[1:])[0].to(self._form.dtype)
                    for piece in pieces
                ]
                return result
            memory = self._allocate(len(good), size)
            np.concatenate([piece[0] for piece in pieces], out=memory.numpy())
        self._send(self._images(memory, len(good), size), result)
        return result

    def _images(self, memory: torch.Tensor, count: int, size: Size) -> torch.Tensor:
        return as_images(memory, (count, 3, *size), self._written, self._form.channels_last)

    def _send(self, images: torch.Tensor, result: Rendered) -> None:
        uploader = self._form.uploader
        if not uploader:
            images = images.to(self._form.dtype)
            result.images = images if self._form.stacked else list(images)
            return
        with uploader.cuda.side_stream():
            if self._gpu_levels:
                result.images = uploader.upload_bytes(images, self._gpu_levels)
            else:
                result.images = uploader.upload(images).to(self._form.dtype)
            result.ready = uploader.cuda.record_event()


def _decode(job: _core.RenderJob, sample: int, file: Any, result: Rendered) -> None:
    try:
        pixels = pillow.decode(file)
        job.render_pixels(sample, pixels.rgb, pixels.height, pixels.width)
    except Exception as error:
        # Without this frame, which would tie the error and the batch's memory into a cycle.
        result.failures[sample] = error.with_traceback(
            error.__traceback__ and error.__traceback__.tb_next
        )
        del job, result
        return
    if pixels.clipped:
        result.notices["clipped"] = (
            f"{file} has more than 8 bits a pixel. Pillow's convert('RGB') clips such images to "
            "white instead of scaling them, here as in torch's loader. Convert them to 8 bits."
        )


def _close_gaps(slots: "np.typing.NDArray[np.uint8]", good: list[int]) -> None:
    for place, sample in enumerate(good):
        if place != sample:
            slots[place] = slots[sample]
