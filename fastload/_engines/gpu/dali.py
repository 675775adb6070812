"""The `dali` engine, where DALI's operators can do all of a transform. See also decoders/dali."""

import contextlib
import importlib.util
import itertools
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastload import _core
from fastload._device.buffers import as_images
from fastload._engines import jobs, selfcheck
from fastload._engines.cpu import CpuEngine
from fastload._engines.engine import FieldSpec, Promise, Unusable
from fastload._engines.gpu import dali_runner, fields
from fastload._engines.gpu.dali_graph import Graph
from fastload._engines.gpu.decoders.jpeg import affordable
from fastload._ir.compiled_transform import Plans, plan_for, roomy_side
from fastload._ir.rendered import Rendered
from fastload._ir.request import Request
from fastload._runtime import pillow
from fastload._runtime.threads import ThreadPools
from fastload._runtime.versions import release

OLDEST_DALI = (2, 4)


def is_installed() -> bool:
    try:
        return importlib.util.find_spec("nvidia.dali") is not None
    except (ImportError, ValueError):
        return False


def package_name() -> str:
    return "nvidia-dali-cuda130" if (torch.version.cuda or "") >= "13" else "nvidia-dali-cuda120"


def require_recent() -> None:
    """Raises Unusable for a DALI that is too old."""
    from nvidia import dali

    if release(dali.__version__) < OLDEST_DALI:
        raise Unusable(
            f"DALI {dali.__version__} is too old, and {OLDEST_DALI[0]}.{OLDEST_DALI[1]} or later "
            f"is needed (pip install --upgrade {package_name()})"
        )


class DaliEngine:
    name = "dali"

    def __init__(self, spec: FieldSpec, cpu: CpuEngine, threads: int, batch_size: int) -> None:
        """Its graph serves this one field alone. Raises CannotServe."""
        (compiled,), output_spec = spec.transforms, spec.output_spec
        self._compiled = compiled
        self._output_spec = output_spec
        self._cpu = cpu
        self._written, self._conversion = fields.before_conversion(spec)
        self._graph = Graph(self._written)
        self._cuda = output_spec.uploader.cuda if output_spec.uploader else None
        self._device = self._cuda.device if self._cuda else torch.device("cpu")
        self._runner = dali_runner.Runner(self._graph, self._device, threads, batch_size)
        self.difference: float | None = None  # From the cpu engine, once it has been checked.

    def describe(self, spec: FieldSpec) -> str:
        text = (
            f"{dali_runner.where_it_decodes(self._device)} decodes and transforms JPEGs, and the "
            "cpu engine other files."
        )
        return selfcheck.with_finding(text, self.difference)

    def submit(
        self,
        request: Request,
        specs: Sequence[FieldSpec],
        pools: ThreadPools,
        is_awaited: bool = False,
    ) -> Future[list[Rendered]]:
        job = _core.ReadJob(
            pools.pool, request, [self._compiled.program], pillow.max_pixels(pools.memory_budget)
        )
        return pools.gpu_decoder.submit(self._finish, job, request, pools)

    def _finish(self, job: _core.ReadJob, request: Request, pools: ThreadPools) -> list[Rendered]:
        if not job.wait():
            raise CancelledError
        with self._cuda.side_stream() if self._cuda else contextlib.nullcontext():
            start = time.perf_counter()
            result = self._render(job, request, pools)
            jobs.account(job, result)
            result.seconds = {"read": result.seconds["read"], "dali": time.perf_counter() - start}
            fields.finish(result, self._output_spec, self._conversion)
        return [result]

    def _on_cpu(self, request: Request, pools: ThreadPools) -> Promise[list[Rendered]]:
        return self._cpu.submit(request, [self._written], pools)

    def _render(self, job: _core.ReadJob, request: Request, pools: ThreadPools) -> Rendered:
        originals, sizes, origins = job.geometry()[:3]
        is_affordable = np.isin(np.arange(len(sizes)), affordable(sizes))[:, None]
        originals, sizes = originals * is_affordable, sizes * is_affordable
        plans, taken = _core.plans(self._compiled.program, request.params, originals, sizes)
        if len(plans):
            followed = self._graph.can_follow(plans)
            plans, taken[taken.copy()] = plans[followed], followed
        if not len(plans):
            return self._on_cpu(request, pools).result()[0]
        mine, others = np.flatnonzero(taken), np.flatnonzero(~taken)
        rest = self._on_cpu(request.select(others), pools) if len(others) else None
        try:
            images = self._run([job.take(i) for i in mine.tolist()], plans, origins[mine])
        except RuntimeError as error:
            return self._recover(error, request, pools)
        if self.difference is None:
            self._check(images, request.select(mine), pools)
        if rest is None:
            return Rendered(images)
        result, part = Rendered(images), rest.result()[0]
        result.include(part, others)
        if isinstance(part.images, torch.Tensor):
            from_dali = np.delete(taken, [*result.failures])
            result.images = self._interleave(images, part.images, from_dali)
        return result

    def _run(self, files: list[Any], plans: Plans, origins: NDArray[np.int32]) -> torch.Tensor:
        output = self._runner.run(files, self._graph.feeds(plans, origins))
        return self._graph.as_images(*output)

    def _recover(self, error: RuntimeError, request: Request, pools: ThreadPools) -> Rendered:
        if self.difference is None and not isinstance(error, torch.cuda.OutOfMemoryError):
            # It has never worked. If it cannot run a sound file either, the fault is its own.
            side = roomy_side(self._compiled.operations)
            plans = plan_for(self._compiled.operations, (side, side))
            self._run([selfcheck.sound_file(side)], plans, np.zeros((1, 2), np.int32))
        result = self._on_cpu(request, pools).result()[0]
        result.warning_log.update(jobs.failed_batch("DALI", request, error))
        return result

    def _check(self, images: torch.Tensor, request: Request, pools: ThreadPools) -> None:
        expected = self._on_cpu(request, pools).result()[0]
        if isinstance(expected.images, torch.Tensor) and not expected.failures:
            levels = self._written.transforms[0].levels
            self.difference = selfcheck.compare(images.cpu(), expected.images, levels, request)

    def _interleave(
        self, first: torch.Tensor, second: torch.Tensor, from_first: NDArray[np.bool_]
    ) -> torch.Tensor:
        shape: Any = (len(from_first), *first.shape[1:])
        memory = first.new_empty(int(np.prod(shape)))
        merged = as_images(memory, shape, first.dtype, self._output_spec.channels_last)
        # By runs, because an index tensor would need an upload of its own.
        used = {True: 0, False: 0}
        for is_first, run in itertools.groupby(from_first.tolist()):
            count, start, place = len(list(run)), used[is_first], sum(used.values())
            source = first if is_first else second
            merged[place : place + count].copy_(source[start : start + count], non_blocking=True)
            used[is_first] += count
        return merged
