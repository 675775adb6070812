"""Sees a native job through, with Pillow for the samples that it hands back."""

import concurrent.futures
import contextlib
import copy
import ctypes
import itertools
import math
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, Generic, TypeVar

from fastload import _core
from fastload._engines.engine import SizeMismatch
from fastload._ir.errors import without_frames
from fastload._ir.operations import reads_indices
from fastload._ir.rendered import Rendered
from fastload._ir.request import Request
from fastload._ir.sources import RecordKind, have_pixels
from fastload._runtime import pillow
from fastload._runtime.installation import option
from fastload._runtime.memory import DoesNotFitInMemory
from fastload._runtime.threads import ThreadPools

T = TypeVar("T")


class OnDemand(Generic[T]):
    """A job that is finished by whoever asks for its result, for when that is next to no work.

    A batch of small images takes under a millisecond, and waking a thread for it costs a tenth.
    """

    def __init__(self, job: _core.RenderJob, finish: Callable[[], T]) -> None:
        self._job = job
        self._finish = finish
        self._outcome: T | Exception | None = None

    def done(self) -> bool:
        return self._job.settles_within(0)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if self._outcome is None:
            deadline = math.inf if timeout is None else time.monotonic() + timeout
            while not self._job.settles_within(0.05):  # In steps, so that Ctrl-C is heard.
                if time.monotonic() > deadline:
                    raise concurrent.futures.TimeoutError
            try:
                self._outcome = self._finish()
            except Exception as error:
                self._outcome = error.with_traceback(None)
        return self._outcome if isinstance(self._outcome, Exception) else None

    def result(self, timeout: float | None = None) -> T:
        if self.exception(timeout):
            raise copy.copy(self._outcome)  # type: ignore[misc]  # This would be in its traceback.
        return self._outcome  # type: ignore[return-value]


def complete(job: "_core._DecodingJob", request: Request, pools: ThreadPools | None) -> Rendered:
    """The failures and the notices. The images are in the job."""
    if not job.wait():
        raise CancelledError
    result = Rendered([])
    decoding: list[float] = []
    if undecoded := job.undecoded():
        row_of: Any = request.rows.__getitem__
        sharing = itertools.groupby(sorted(undecoded, key=row_of), row_of)
        tasks = [(job, [*samples], request, pools, result, decoding) for _, samples in sharing]
        if pools:
            for decode in [pools.decoders.submit(_decode, *task) for task in tasks]:
                decode.result()
        else:
            for task in tasks:
                _decode(*task)
    for sample in job.damaged():
        raise request.sources.damage(int(request.rows[sample]))
    if pools:
        require_memory(len(request.rows), job.own_bytes(), pools)
    result.failures.update((sample, SizeMismatch()) for sample in job.unfit())
    account(job, result)
    result.seconds["decode"] += sum(decoding)
    return result


def require_memory(count: int, size: int, pools: ThreadPools) -> None:
    if size > pools.memory_budget:
        fix = "Lower batch_size or the size of the images"
        raise DoesNotFitInMemory.of(f"A batch of {count:,} images", size, pools.memory_budget, fix)


def account(job: "_core._SampleJob", result: Rendered) -> None:
    read, decode, transform, result.cache_hits = job.costs()
    result.seconds = {"read": read, "decode": decode, "transform": transform}


def failed_batch(library: str, request: Request, error: Exception) -> dict[str, str]:
    """The warning. A GPU decoder fails a whole batch for one file, and seldom says which."""
    return {
        "decoder failed": f"{library} failed on the batch that starts with {request.file(0)}, so "
        f"the CPU decoded it. If that is frequent, {option('engine', 'cpu')} is faster. It "
        f"said: {str(error).strip()[:300]}"
    }


def _decode(
    job: "_core._DecodingJob",
    samples: list[int],
    request: Request,
    pools: ThreadPools | None,
    result: Rendered,
    seconds: list[float],
) -> None:
    """`samples` share their source."""
    sample, sources = samples[0], request.sources
    row = int(request.rows[sample])
    if sources.records is not None and have_pixels(sources.records[row]):
        for sample in samples:
            _decode_record(job, sample, request)
        return

    def admit(width: int, height: int) -> None:
        size = width * height * pillow.BYTES_PER_PIXEL
        if pools and size > pools.memory_budget:
            what = f"Decoding {request.file(sample) or 'an image'}, of {width} x {height} pixels,"
            raise DoesNotFitInMemory.of(
                what, size, pools.memory_budget, "Store it at a smaller size"
            )
        if pools:
            pools.pool.reserve(2 * size)  # The transform needs as much again.
            reserved.callback(pools.pool.release, 2 * size)

    try:
        with contextlib.ExitStack() as reserved:
            start = time.perf_counter()
            pixels = pillow.decode(
                pillow.opened_file(sources, row), admit, reads_indices(request.steps_of(sample))
            )
            seconds.append(time.perf_counter() - start)
            for each in samples:
                job.render_pixels(each, pixels.rgb, pixels.height, pixels.width)
    except DoesNotFitInMemory:
        raise
    except Exception as error:
        result.failures.update(dict.fromkeys(samples, without_frames(error)))
        return
    if pixels.clipped:
        result.warning_log["clipped"] = (
            f"{request.file(sample)} has more than 8 bits a pixel. Pillow's convert('RGB') clips "
            "such images to white instead of scaling them, here as in torch's loader. Convert them "
            "to 8 bits."
        )


def _decode_record(job: "_core._DecodingJob", sample: int, request: Request) -> None:
    """For tiles that the native decoders decline. The job has checked the record."""
    assert request.sources.records is not None
    row = int(request.rows[sample])
    record = request.sources.records[row]
    if record["kind"] != RecordKind.TILES:
        raise MemoryError("no memory is left for transforming an image")
    height, width = record["size"].tolist()
    try:
        contents = ctypes.string_at(int(record["address"]), int(record["length"]))
        image = pillow.decode_tiles(contents, height, width)
    except OSError:
        raise request.sources.damage(row) from None
    job.render_pixels(sample, image.tobytes(), height, width)
