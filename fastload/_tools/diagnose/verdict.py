"""From measurements to the cause. Nothing here measures, and nothing here writes text."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from fastload._tools.diagnose.measurements import Measurements

Bottleneck = Literal["storage", "cpu", "transfer", "step"]

# The shares of the loop's time from which a loss is worth an alarm. Short epochs and a CPU that
# the step shares are ordinary, and so is some copying, so those must cost more.
WAITING, _OPENING, _CROWDING, _UPLOADING = 0.1, 0.33, 0.25, 0.25
_FULL_GPU, _FULL_CORES, _BACKLOG = 0.85, 0.85, 0.2
OWN_THREAD = 0.8  # The share of its time from which the loop's own thread is making the batches.
_USUAL_SYNCHRONISATIONS = 3  # Two uploads and a loss.


class Cause(Enum):
    STORAGE = auto()
    WORK = auto()  # Decoding and transforms.
    OPENING = auto()  # The start of each epoch.
    CROWDING = auto()  # The loader keeps up, with cores that the step needs.
    TRANSFER = auto()
    CPU_STEP = auto()
    FULL_GPU = auto()
    LIGHT_STEP = auto()
    SYNCHRONISING = auto()
    DATA_PARALLEL = auto()
    UNKNOWN_GPU_USE = auto()


_BOTTLENECKS: dict[Cause, Bottleneck] = {
    Cause.STORAGE: "storage",
    Cause.WORK: "cpu",
    Cause.OPENING: "cpu",
    Cause.CROWDING: "cpu",
    Cause.TRANSFER: "transfer",
}


@dataclass(frozen=True)
class Losses:
    """The seconds that input adds to each turn of the loop."""

    waiting: float
    crowding: float
    uploading: float

    @property
    def total(self) -> float:
        return self.waiting + self.crowding + self.uploading


@dataclass(frozen=True)
class Verdict:
    cause: Cause
    losses: Losses
    blocked: float  # The share of the loader's time in which it neither works nor could.
    max_speedup: float

    @property
    def bottleneck(self) -> Bottleneck:
        return _BOTTLENECKS.get(self.cause, "step")


def judge(found: Measurements) -> Verdict:
    losses, blocked, period = _losses(found), _blocked(found), found.together.period
    cause = _input_cause(found, losses, blocked) or _step_cause(found)
    # A step that only copies its batch must not promise a gain without end.
    return Verdict(cause, losses, blocked, period / max(period - losses.total, period / 1000))


def cores_are_full(cores_used: float, found: Measurements) -> bool:
    return cores_used >= _FULL_CORES * found.setup.cores


def has_idle_cores(found: Measurements) -> bool:
    """Whether neither this job nor any other keeps all its cores busy."""
    return not any(
        cores_are_full(phase.usage.cores, found) or phase.cpu >= _FULL_CORES
        for phase in (found.loader, found.together)
    )


def _losses(found: Measurements) -> Losses:
    together, alone = found.together, found.step.period
    waiting, uploading = together.wait, 0.0
    if found.gpu:
        # The host's wait costs nothing while the GPU still has work from the step before.
        waiting = min(waiting, max(together.period - alone, 0))
        # An upload that takes longer than the whole step cannot be a part of it.
        if not found.batch.is_on_gpu and found.gpu.upload <= 1.2 * alone:
            uploading = min(found.gpu.upload, alone)
    crowding = 0.0
    if cores_are_full(together.usage.cores, found):
        # Any more than the loader's own CPU time is the machine's noise.
        loaders_cpu = found.loader.usage.cores * found.loader.period
        crowding = min(max(together.period - waiting - alone, 0), loaders_cpu)
    return Losses(waiting, crowding, uploading)


def _blocked(found: Measurements) -> float:
    """A loader that is short of CPU has some group of threads or workers that is always busy."""
    setup, loader, usage = found.setup, found.loader, found.loader.usage
    busy = [usage.thread]
    if found.workers_busy is not None:
        busy.append(found.workers_busy)
    else:
        busy.append(usage.children / min(max(setup.workers, 1), setup.cores))
    if loader.stages:
        # A GPU engine has one thread that waits for it.
        threads = setup.threads if setup.engine == "cpu" else 1
        shares = {name: x / (loader.period * threads) for name, x in loader.stages.items()}
        on_cpu = usage.process / min(threads, setup.cores)
        reading = shares.pop("read", 0)
        if (stuck := min(reading, 1 - on_cpu)) > 0.5:
            return stuck
        # Threads that stand in line for a core are in no stage, and use no CPU. The engine's only
        # wait for data is its reading, so the rest of a wait for the engine is a wait for work.
        working = sum(shares.values())
        awaited = found.loader_profile.share_of("engine") * working / (working + reading or 1)
        busy += [working, on_cpu, usage.thread + awaited]
    elif setup.is_native or setup.library is None:
        # Not for the stock path, where torch's idle threads spin and would seem to work.
        busy.append(usage.process)
    return 1 - min(max(busy), 1)


def _works_ahead(found: Measurements) -> bool:
    return found.setup.workers > 0 or bool(found.loader.stages)


def _input_cause(found: Measurements, losses: Losses, blocked: float) -> Cause | None:
    period = found.together.period
    # Such a loader's waits are the loop's thread standing in line with it for a core.
    keeps_up = _works_ahead(found) and found.loader.period < 0.8 * found.step.period
    limit = _CROWDING if keeps_up else WAITING
    is_steady = losses.waiting - found.together.opening >= limit * period
    waits = is_steady or losses.waiting >= _OPENING * period
    if losses.uploading >= _UPLOADING * period and losses.uploading > losses.waiting:
        return Cause.TRANSFER
    if waits and found.gpu and found.batch.is_on_gpu:
        is_at_the_links_speed = 0.7 <= found.gpu.upload / found.loader.period <= 1.3
        if is_at_the_links_speed:
            return Cause.TRANSFER
    is_blocked = blocked > 0.5 and found.loader_profile.share_of("transform") <= 0.5
    # A wait for an epoch's first batch may be for the disk too, unless the loop's thread is busy.
    if is_blocked and (is_steady or (waits and found.loader.usage.opening <= 0.5)):
        return Cause.STORAGE
    if is_steady:
        return Cause.CROWDING if keeps_up and found.loader.usage.thread < OWN_THREAD else Cause.WORK
    if waits:
        return Cause.OPENING
    return Cause.CROWDING if losses.crowding >= _CROWDING * period else None


def _step_cause(found: Measurements) -> Cause:
    gpu, use = found.gpu, found.step.gpu
    if gpu is None:
        return Cause.CPU_STEP
    if found.step_profile.share_of("data_parallel"):
        return Cause.DATA_PARALLEL
    if use >= _FULL_GPU if use is not None else gpu.backlog >= _BACKLOG:
        return Cause.FULL_GPU
    count = sum(gpu.synchronisations.values())
    if count > _USUAL_SYNCHRONISATIONS:
        return Cause.SYNCHRONISING
    # After a synchronisation there is no backlog to go by, however full the GPU was.
    return Cause.UNKNOWN_GPU_USE if use is None and count else Cause.LIGHT_STEP
