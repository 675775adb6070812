"""Profiles a dataset inside as many workers as its loader has, set up as they are."""

import contextlib
import functools
import random
from collections import Counter
from collections.abc import Callable
from typing import Any

from torch.utils import data

from fastload._runtime.workers import WorkerSettings, in_new_workers
from fastload._tools.diagnose import stacks
from fastload._tools.diagnose.machine import ThreadMeter
from fastload._tools.diagnose.measurements import Profile, Spot
from fastload._tools.diagnose.subject import FastaiSubject, Subject

# Takes what a worker serves, and gives a function that makes one sample.
Maker = Callable[[Any], Callable[[], object]]


def probe_workers(subject: Subject, seconds: float) -> tuple[Profile, float] | None:
    """Where a sample's time goes, and the share of it that is work and not waiting.

    None for a dataset that cannot be read at random.
    """
    loader = subject.loader
    make: Maker
    if isinstance(subject, FastaiSubject):  # Its own set-up of a worker only shares out the items.
        served, make, shared = loader, _fastai_item, {}
    else:
        served = loader.dataset
        make = _stream_item if isinstance(served, data.IterableDataset) else _torch_item
        shared = {x: getattr(loader, x) for x in ("worker_init_fn", "multiprocessing_context")}
    tasks = [functools.partial(_examine, make, seconds)] * subject.workers
    try:
        results = in_new_workers(WorkerSettings(subject.workers, **shared), served, served, tasks)
    except Exception:  # The verdict then rests on the workers' use of the CPU.
        return None
    busy = sum(share for _, share in results) / len(results)
    return stacks.profile_of(samples for samples, _ in results), busy


def _examine(make: Maker, seconds: float, served: Any) -> tuple[Counter[Spot], float]:
    fetch, successes = make(served), 0

    def attempt() -> None:
        nonlocal successes
        with contextlib.suppress(OSError):  # A broken file, which the loader may be skipping.
            fetch()
            successes += 1

    attempt()  # The first may import modules and open handles.
    busy = ThreadMeter()
    with busy.timing():  # Without the profiler, which takes turns with it.
        stacks.repeat(attempt, seconds / 2)
    samples = stacks.sample(attempt, seconds / 2)
    if not successes:
        raise LookupError("no sample could be read")
    return samples, busy.share


def _torch_item(dataset: Any) -> Callable[[], object]:
    if getattr(dataset, "__getitems__", None):
        return lambda: dataset.__getitems__([random.randrange(len(dataset))])
    return lambda: dataset[random.randrange(len(dataset))]


def _stream_item(dataset: Any) -> Callable[[], object]:
    return iter(dataset).__next__  # type: ignore[no-any-return]


def _fastai_item(dl: Any) -> Callable[[], object]:
    return lambda: dl.do_item(random.randrange(dl.n))
