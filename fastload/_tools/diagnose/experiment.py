"""Times the loader alone, the loader with the step, and the step alone."""

import dataclasses
import multiprocessing
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from fastload._runtime import installation
from fastload._runtime.cores import rank_and_world
from fastload._tools.diagnose import stacks
from fastload._tools.diagnose.feed import Feed
from fastload._tools.diagnose.gpu import Gpu, keeping_generators
from fastload._tools.diagnose.held import HeldBatch
from fastload._tools.diagnose.machine import ThreadMeter, UsageMeter, monitoring
from fastload._tools.diagnose.measurements import Mark, Measurements, Phase, Profile
from fastload._tools.diagnose.probe import probe_workers
from fastload._tools.diagnose.subject import Subject
from fastload._tools.diagnose.verdict import OWN_THREAD

Step = Callable[[Any], object]

_WARM_UP = 2  # The first steps compile, tune and allocate.
_LEAST_TURNS, _MOST_TURNS = 4, 2000
_TURNS_OF_A_RANK = 48
_PROFILED = 1 / 3  # Of a phase's time.


def measure(subject: Subject, step: Step, seconds: float) -> tuple[Measurements, int]:
    """Also gives the number of calls to `step`."""
    experiment = _Experiment(subject, step, seconds)
    with subject.borrowed(), keeping_generators(), installation.unwatched():
        return experiment.run(), experiment.calls


def measure_alone(subject: Subject, seconds: float) -> Measurements:
    """Times the loader as under a step that takes no time."""
    with subject.borrowed(), keeping_generators(), installation.unwatched():
        return _Experiment(subject, lambda batch: None, seconds).run_alone()


def average(marks: Sequence[Mark], epoch_length: int | None) -> Phase:
    """An epoch's start counts once in an epoch, however many of them the marks happen to hold."""
    openings = [x.got - x.asked for x in marks if x.opens_epoch]
    others = [x.got - x.asked for x in marks if not x.opens_epoch]
    wait, opening = statistics.fmean(others or openings), 0.0
    if openings and others and epoch_length:
        opening = (statistics.fmean(openings) - wait) / epoch_length
    step = statistics.fmean(x.done - x.got for x in marks)
    return Phase(wait + opening, step, max(opening, 0), marks=tuple(marks))


class _Experiment:
    def __init__(self, subject: Subject, step: Step, seconds: float) -> None:
        self._subject = subject
        self._users_step = step
        self._seconds = seconds
        self._feed = Feed(subject)
        self._gpu: Gpu | None = None
        # Ranks that went by the clock would take different numbers of steps, and deadlock.
        self._goes_by_count = rank_and_world()[1] > 1
        self._saw_workers = False
        self.calls = 0

    def run(self) -> Measurements:
        others = {*multiprocessing.active_children()}
        feed, start = self._feed, time.perf_counter()
        try:
            held = HeldBatch(feed.next())
            first_batch = time.perf_counter() - start
            self._saw_workers = bool({*multiprocessing.active_children()} - others)
            for _ in range(_WARM_UP):
                self._step(held.get())
            self._gpu = gpu = Gpu.in_use()
            feed.drain()
            loader = self._phase(feed, None)
            own_profile = self._profile_next(loader)
            for _ in range(_WARM_UP):  # A loader that keeps up gets ahead again.
                self._step(feed.next())
            together = self._phase(feed, self._step)
            stats = self._subject.stats()
        finally:
            feed.close()
        step = self._phase(held, self._step)
        step_profile = stacks.sample(
            lambda: self._step(held.get()), 0 if self._goes_by_count else self._seconds * _PROFILED
        )
        in_workers, workers_busy = self._profile_workers(loader)
        profile = own_profile or in_workers
        return Measurements(
            self._subject.setup(has_gpu=gpu is not None),
            loader,
            together,
            step,
            held.describe(),
            first_batch,
            gpu.examine(self._step, held) if gpu else None,
            profile,
            stacks.profile_of([step_profile]),
            workers_busy,
            stats.skipped if stats else {},
            self._subject.early_steps() if profile.share_of("transform") else {},
        )

    def run_alone(self) -> Measurements:
        others, feed = {*multiprocessing.active_children()}, self._feed
        try:
            held = HeldBatch(feed.next())
            self._saw_workers = bool({*multiprocessing.active_children()} - others)
            feed.drain()
            loader = self._phase(feed, None)
            own_profile = self._profile_next(loader)
        finally:
            feed.close()
        in_workers, workers_busy = self._profile_workers(loader)
        return Measurements(
            self._subject.setup(has_gpu=True),
            loader,
            together=loader,
            step=Phase(),
            batch=held.describe(),
            loader_profile=own_profile or in_workers,
            workers_busy=workers_busy,
        )

    def _step(self, batch: Any) -> None:
        self.calls += 1
        self._users_step(batch)

    def _phase(self, source: Feed | HeldBatch, step: Step | None) -> Phase:
        """The GPU is waited for only at the ends, so that it overlaps the host as in training."""
        marks: list[Mark] = []
        stages = self._stages(source)
        self._feed.openings = openings = ThreadMeter()
        self._synchronize()
        with monitoring(self._gpu.use if self._gpu else lambda: None) as readings:
            meter = UsageMeter()
            while not self._is_over(marks, self._subject.workers if source is self._feed else 1):
                marks.append(_turn(source, step))
            self._synchronize()
            marks[-1] = marks[-1]._replace(done=time.perf_counter())
            # Epochs of one batch have no other time to go by.
            usage = meter.read(ThreadMeter() if all(x.opens_epoch for x in marks) else openings)
        stats = self._subject.stats() if source is self._feed else None
        return dataclasses.replace(
            average(marks, self._feed.epoch_length),
            usage=usage,
            read_latency=stats.read_latency if stats else 0,
            reads_under_way=stats.reads_under_way if stats else 0,
            stages={name: x / len(marks) for name, x in (self._stages(source) - stages).items()},
            readings=tuple(readings),
        )

    def _is_over(self, marks: list[Mark], workers: int) -> bool:
        count = len(marks)
        if self._goes_by_count:
            return count == _TURNS_OF_A_RANK
        # Workers finish their batches at about the same time, so only whole rounds are fair.
        if count < _LEAST_TURNS or count % max(workers, 1):
            return False
        return count >= _MOST_TURNS or marks[-1].done - marks[0].asked >= self._seconds

    def _stages(self, source: Feed | HeldBatch) -> Counter[str]:
        return source.stages() if isinstance(source, Feed) else Counter()

    def _synchronize(self) -> None:
        if self._gpu:
            self._gpu.synchronize()

    def _has_workers(self, loader: Phase) -> bool:
        """fastload starts none where its threads do everything.

        Blocked workers may use no CPU that can be measured, and a short epoch's may have ended.
        """
        has_started = not loader.stages or self._saw_workers or loader.usage.children > 0
        return self._subject.workers > 0 and has_started

    def _profile_next(self, loader: Phase) -> Profile | None:
        """None where this thread mostly waits for workers."""
        if self._has_workers(loader) and loader.usage.thread < OWN_THREAD:
            return None
        return stacks.profile_of([stacks.sample(self._feed.next, self._seconds * _PROFILED)])

    def _profile_workers(self, loader: Phase) -> tuple[Profile, float | None]:
        found = self._has_workers(loader) and probe_workers(
            self._subject, self._seconds * _PROFILED
        )
        return found or (Profile(), None)


def _turn(source: Feed | HeldBatch, step: Step | None) -> Mark:
    if isinstance(source, HeldBatch):
        batch, opens = source.get(), False
        asked = got = time.perf_counter()
    else:
        asked = time.perf_counter()
        batch, opens = source.next(), source.has_just_opened
        got = time.perf_counter()
    if step:
        step(batch)
    return Mark(asked, got, time.perf_counter(), opens)
