"""engine="auto" for a GPU: the cpu engine, and the hybrid one where that makes the loop faster.

Both give the same bits, so the clock may choose. The loop never waits for the choice.
"""

import concurrent.futures
import ctypes
import dataclasses
import enum
import os
import time
import weakref
from collections.abc import Sequence
from dataclasses import dataclass

from fastload._device.waiting import Consumer
from fastload._engines.cpu import CpuEngine
from fastload._engines.engine import Engine, FieldSpec, Promise
from fastload._engines.gpu.fields import suits_kernels
from fastload._engines.selection.background import BackgroundStart
from fastload._engines.selection.candidates import EngineConfig, cause_of
from fastload._engines.splitting import part_of
from fastload._ir import exactness
from fastload._ir.errors import CacheError
from fastload._ir.rendered import Rendered
from fastload._ir.request import Request
from fastload._ir.sources import RecordKind
from fastload._runtime.installation import option
from fastload._runtime.threads import ThreadPools

WINDOW_SECONDS, WINDOW_BATCHES = 2.0, 8  # The least that a judgement rests on.
_LEAST_WAIT = 0.15  # As a share of the loop's time.
_WINDOWS_BEFORE_TRIAL = 3  # A trial costs several seconds of CPU time.
_LEAST_GAIN = 1.03
BY_DEFAULT = "it gives torch's own pixels, and leaves the GPU to the model"
_AFTER_WAITING = "the loop waited for the cpu engine, and the GPU's kernels give the same pixels"


def gpu_decoding_hint(share: float) -> str:
    return (
        f"The loop waited {share:.0%} of its time, mostly for JPEG decoding. "
        f"{option('engine', 'gpu')} decodes on the GPU, and is slightly lossy."
    )


class _Stage(enum.Enum):
    CPU = enum.auto()
    ON_PROBATION = enum.auto()
    HYBRID = enum.auto()
    CPU_FOR_GOOD = enum.auto()


@dataclass
class _Window:
    """Some of the loop's time."""

    seconds: float = 0
    waited: float = 0
    batches: int = 0
    images: int = 0
    decoding_lead: float = 0  # The threads' time on decoding JPEGs, less that on all else.


class AutoEngine:
    def __init__(self, config: EngineConfig, cpu: CpuEngine, consumer: Consumer) -> None:
        self.hint: str | None = None  # Once the loop has waited for decoding.
        self.details: list[str] = []  # For explain().
        self._config, self._cpu, self._consumer = config, cpu, consumer
        self._stage = _Stage.CPU
        self._start: BackgroundStart | None = None
        self._hybrid: Engine | None = None
        self._window, self._slow_windows, self._cpu_rate = _Window(), 0, 0.0
        self._last: tuple[weakref.ref[ThreadPools], float] | None = None  # Of the last batch.

    @property
    def name(self) -> str:
        return (self._hybrid or self._cpu).name

    @property
    def reason(self) -> str:
        return _AFTER_WAITING if self._hybrid else BY_DEFAULT

    def describe(self, spec: FieldSpec) -> str:
        return (self._hybrid or self._cpu).describe(spec)

    def submit(
        self,
        request: Request,
        specs: Sequence[FieldSpec],
        pools: ThreadPools,
        is_awaited: bool = False,
    ) -> Promise[list[Rendered]]:
        hybrid = self._hybrid
        wants_trial = self._slow_windows >= _WINDOWS_BEFORE_TRIAL and not self._start
        field = self._field_for_kernels(request, specs) if hybrid or wants_trial else None
        if wants_trial and field is not None:
            has_steps = request.fields is not None
            config = dataclasses.replace(self._config, spec=specs[field], has_steps=has_steps)
            sample = dataclasses.replace(part_of(request, [field]), fields=None)
            self._start = BackgroundStart(config, sample)
        engine = hybrid if hybrid and field is not None else self._cpu
        return _Watched(self, engine, request, specs, pools, is_awaited)

    def _field_for_kernels(self, request: Request, specs: Sequence[FieldSpec]) -> int | None:
        """The first that they would make. None unless they may have this batch."""
        suited = [i for i, x in enumerate(specs) if suits_kernels(x, self._consumer.cuda)]
        if self._consumer.uses_host or not all(specs[i].waits_as_bytes for i in suited):
            return None
        every = {*(request.steps or ()), *(x.operations for y in specs for x in y.transforms)}
        is_rounded = any(any(exactness.rounded_operations(x)) for x in every)
        return suited[0] if suited and not is_rounded else None

    def _note(self, batch: "_Watched", results: list[Rendered]) -> None:
        """The loop has received a batch. The first of an epoch says nothing of the pace."""
        last, now, window = self._last, time.perf_counter(), self._window
        self._last = weakref.ref(batch.pools), now
        if not last or last[0]() is not batch.pools:
            return
        window.seconds += now - last[1]
        window.waited += batch.waited
        window.batches += 1
        window.images += len(batch.request.rows)
        seconds = results[0].seconds
        window.decoding_lead += 2 * seconds.get("decode", 0) - sum(seconds.values())
        if window.seconds >= WINDOW_SECONDS and window.batches >= WINDOW_BATCHES:
            self._window = _Window()
            self._judge(window, batch)

    def _judge(self, window: _Window, batch: "_Watched") -> None:
        share, rate = min(window.waited / window.seconds, 1), window.images / window.seconds
        is_slow = share >= _LEAST_WAIT
        self._slow_windows = self._slow_windows + 1 if is_slow else 0
        could_decode = any(suits_kernels(x, self._consumer.cuda) for x in batch.specs)
        if is_slow and window.decoding_lead > 0 and could_decode and _is_jpeg(batch.request):
            self.hint = gpu_decoding_hint(share)
            self._consumer.warning_log.once("gpu decoding", self.hint)
        if self._stage is _Stage.ON_PROBATION:
            self._stage = _Stage.HYBRID
            if rate < _LEAST_GAIN * self._cpu_rate:
                self._give_up("it was no faster")
        elif self._stage is _Stage.CPU and self._start and self._start.cause:
            self._give_up(self._start.cause)
        elif self._stage is _Stage.CPU and self._start and self._start.engine and is_slow:
            self._stage, self._hybrid, self._cpu_rate = (
                _Stage.ON_PROBATION,
                self._start.engine,
                rate,
            )

    def _give_up(self, cause: str) -> None:
        self._stage, self._hybrid = _Stage.CPU_FOR_GOOD, None
        self.details = [f"Not used: hybrid, because {cause}."]


class _Watched:
    """A batch whose waits are timed. If the kernels fail on it, the CPU makes it."""

    def __init__(
        self,
        owner: AutoEngine,
        engine: Engine,
        request: Request,
        specs: Sequence[FieldSpec],
        pools: ThreadPools,
        is_awaited: bool,
    ) -> None:
        self.request, self.specs, self.pools, self.waited = request, specs, pools, 0.0
        self._owner, self._is_on_cpu, self._is_noted = owner, engine is owner._cpu, False
        self._promise = engine.submit(request, specs, pools, is_awaited)

    def done(self) -> bool:
        return self._promise.done()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        start = time.perf_counter()
        error = self._promise.exception(timeout)
        is_passed_on = isinstance(error, CacheError | concurrent.futures.CancelledError)
        if isinstance(error, Exception) and not self._is_on_cpu and not is_passed_on:
            self._owner._give_up(cause_of(error))
            self._is_on_cpu = True
            self._promise = self._owner._cpu.submit(self.request, self.specs, self.pools, True)
            error = self._promise.exception(timeout)
        self.waited += time.perf_counter() - start
        if not (error or self._is_noted):
            self._is_noted = True
            self._owner._note(self, self._promise.result())
        return error

    def result(self, timeout: float | None = None) -> list[Rendered]:
        self.exception(timeout)
        return self._promise.result(timeout)


def _is_jpeg(request: Request) -> bool:
    """Of its first image."""
    records = request.sources.records
    record = None if records is None else records[request.rows[0]]
    if record is None or record["kind"] == RecordKind.FILE:
        return os.fsdecode(request.file(0) or "").lower().endswith((".jpg", ".jpeg"))
    if record["kind"] == RecordKind.ENCODED:
        return (
            ctypes.string_at(int(record["address"]), min(int(record["length"]), 2)) == b"\xff\xd8"
        )
    return bool(record["kind"] == RecordKind.TILES)
