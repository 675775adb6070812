"""The engine whose augmentation is Triton's. Its decoders bring the pixels to the GPU."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Future

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._device.cuda import Cuda
from fastload._engines.cpu import CpuEngine
from fastload._engines.engine import FieldSpec, Promise, members_of, numbered_across
from fastload._engines.gpu.decoders.decoder import DecodedBatch, Decoder
from fastload._engines.gpu.fields import GpuField, finish, suits_kernels
from fastload._engines.selfcheck import with_finding
from fastload._engines.splitting import split
from fastload._ir.rendered import Rendered
from fastload._ir.request import Request
from fastload._runtime.threads import ThreadPools


class GpuEngine:
    def __init__(
        self, name: str, decoders: Sequence[Decoder], cuda: Cuda, approximate_decode: bool
    ) -> None:
        """Each decoder gets the samples that those before it have left. The last takes any."""
        self.name = name
        self._cuda = cuda
        self._first, *self._others = decoders
        self._cpu = CpuEngine(approximate_decode)
        # It takes a spec, and whether the images are a traced dataset's.
        self.field = functools.lru_cache(maxsize=64)(
            functools.partial(GpuField, cuda=cuda, approximate_decode=approximate_decode)
        )
        self.difference: float | None = None  # From the cpu engine, once it has been checked.

    def describe(self, spec: FieldSpec) -> str:
        doer = "kernels do" if self._cuda.device.type == "cuda" else "interpreter does"
        return with_finding(f"{self._first.describe()} Triton's {doer} the rest.", self.difference)

    def submit(
        self,
        request: Request,
        specs: Sequence[FieldSpec],
        pools: ThreadPools,
        is_awaited: bool = False,
    ) -> Promise[list[Rendered]]:
        """The cpu engine makes the fields that do not suit the kernels."""
        on_gpu = functools.partial(self._submit, pools=pools)
        on_cpu = functools.partial(self._cpu.submit, pools=pools, is_awaited=is_awaited)
        return split(request, specs, lambda x: on_gpu if suits_kernels(x, self._cuda) else on_cpu)

    def _submit(
        self, request: Request, specs: Sequence[FieldSpec], pools: ThreadPools
    ) -> Future[list[Rendered]]:
        is_traced = request.steps is not None or request.fields is not None
        fields = [self.field(spec, is_traced) for spec in specs]
        programs = [program for field in fields for program in field.renderer.programs]
        whole = numbered_across(request, [len(field.renderer.programs) for field in fields])
        decode = functools.partial(
            self._decoded, self._first.start(whole, programs, pools), whole, programs, pools
        )
        threads = pools.gpu_decoder if self._first.decodes_on_gpu else pools.finishers
        return threads.submit(self._finish, decode, request, fields, pools)

    def _decoded(
        self,
        finish_first: Callable[[], DecodedBatch],
        request: Request,
        programs: Sequence["_core.Program"],
        pools: ThreadPools,
        for_the_cpu: NDArray[np.intp],
    ) -> tuple[DecodedBatch, NDArray[np.bool_] | None]:
        """Has the later decoders take what the first has left, and the images `for_the_cpu`.

        Also returns which images a GPU has decoded, if the first decoder is of that kind.
        """
        batch, on_gpu = finish_first(), self._first.decodes_on_gpu
        if on_gpu and request.fields is not None:  # It has decoded each row once, for all its uses.
            _, firsts, each = np.unique(request.rows, return_index=True, return_inverse=True)
            batch.pixels = batch.pixels[firsts[each]]
        batch.pixels[for_the_cpu] = 0
        by_gpu = batch.claimed() if on_gpu else None
        for decoder in self._others:
            if len(left := batch.unclaimed()):
                batch.include(decoder.start(request.select(left), programs, pools)(), left)
        return batch, by_gpu

    def _finish(
        self,
        decode: Callable[[NDArray[np.intp]], tuple[DecodedBatch, NDArray[np.bool_] | None]],
        request: Request,
        fields: Sequence[GpuField],
        pools: ThreadPools,
    ) -> list[Rendered]:
        members, results, on_gpu = members_of(request, len(fields)), [], self._first.decodes_on_gpu
        parts = [request]
        if request.fields is not None:
            parts = [dataclasses.replace(request.select(own), fields=None) for own in members]
        labels = [own for x, own in zip(fields, members, strict=True) if on_gpu and x.has_labels]
        with self._cuda.side_stream():
            batch, by_gpu = decode(np.concatenate([np.arange(0), *labels]))
            try:
                for field, part, own in zip(fields, parts, members, strict=True):
                    results.append(result := field.renderer.render(part, batch.select(own)))
                    self._check(field, part, result, None if by_gpu is None else by_gpu[own], pools)
                    finish(result, field.output_spec, field.conversion)
            finally:
                if on_gpu:  # Those pixels are another stream's, and are reused once dropped.
                    self._cuda.drain()
        batch.result.failures.clear()
        results[0].include(batch.result, members[0])
        results[0].cache_hits = batch.result.cache_hits
        return results

    def _check(
        self,
        field: GpuField,
        request: Request,
        result: Rendered,
        by_gpu: NDArray[np.bool_] | None,
        pools: ThreadPools,
    ) -> None:
        """The self-check, of the engine's first images and of each new way to use a kernel."""
        is_own_work = by_gpu is None or by_gpu.any()
        is_first = self.difference is None and is_own_work
        if len(result.images) and (field.has_new_passes() | is_first):
            self._cuda.drain()
            difference = field.reference.check(
                result, request, pools, by_gpu if is_own_work else None
            )
            self.difference = difference if is_first else self.difference
