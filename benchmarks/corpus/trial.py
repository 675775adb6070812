"""Takes one case through both loaders: their batches must agree, and then they are timed."""

import gc
import importlib
import itertools
import random
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil
import torch
from torch.utils import data

import fastload
from benchmarks.corpus import compare
from benchmarks.corpus.fixtures import Case, Data

COMPARED_BATCHES = 4
FEWEST_BATCHES = 12  # Timed. Those that were made ahead must count for little.
PASSES = 400  # Over the dataset, in an epoch that is as long as a real one.
ROUNDING = 1.0  # In levels.


@dataclass
class Result:
    engine: str
    verdict: str
    stock: float  # In batches a second.
    fastload: float
    main_share: float  # Of fastload's CPU time, that of the training thread.

    @property
    def is_wrong(self) -> bool:
        return self.verdict.startswith("WRONG")

    @property
    def ratio(self) -> float:
        return self.fastload / self.stock


def run_case(
    make: Callable[[Data], Case], inputs: Data, workers: int, seconds: float, cache: str | None
) -> Result:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        engine, verdict = _compared(make, inputs, workers)
        stock, _ = _speed(_long_epoch(make(inputs), False, workers), seconds)
        ours = _long_epoch(make(inputs), True, workers, cache)
        _speed(ours, seconds)  # As in a later epoch, the JPEG index and the cache are full.
        return Result(engine, verdict, stock, *_speed(ours, seconds))


def _seed(number: int) -> None:
    random.seed(number)
    np.random.seed(number)
    torch.manual_seed(number)
    for x in gc.get_objects():  # Albumentations has generators of its own.
        if type(x) is sys.modules["albumentations"].Compose:
            x.set_random_seed(number)


def _loader(case: Case, is_ours: bool, workers: int, cache: str | None = None, **more: Any) -> Any:
    if case.fastai:
        names = importlib.import_module("fastload.fastai" if is_ours else "fastai.vision.all")
        loaders = case.fastai(names, {"num_workers": workers, "device": torch.device("cpu")})
        loader = (names.wrap_dls(loaders, cache=cache) if cache else loaders).train
        loader.after_batch = type(loader.after_batch)()
        return loader
    arguments: dict[str, Any] = case.arguments | more | ({"cache": cache} if cache else {})
    kind = fastload.DataLoader if is_ours else data.DataLoader
    return kind(case.dataset, num_workers=workers, **arguments)


def _compared(make: Callable[[Data], Case], inputs: Data, workers: int) -> tuple[str, str]:
    """Returns the engine and the verdict."""
    batches = []
    for is_ours in (False, True):
        _seed(0)
        loader = _loader(make(inputs), is_ours, workers)
        _seed(1)
        batches.append(list(itertools.islice(loader, COMPARED_BATCHES)))
    levels, explanation = compare.levels_apart(*batches), loader.explain()
    if not levels:
        return explanation.engine, "identical"
    is_rounded = levels <= ROUNDING and "Exactness: rounded" in str(explanation)
    return explanation.engine, f"{'rounded' if is_rounded else 'WRONG'}, by {levels:.2g} levels"


def _long_epoch(case: Case, is_ours: bool, workers: int, cache: str | None = None) -> Any:
    if case.fastai:
        loader = _loader(case, is_ours, workers, cache)
        order = loader.get_idxs() * PASSES
        loader.get_idxs, loader.n = order.copy, len(order)
        return loader
    more: dict[str, Any] = {"persistent_workers": workers > 0}
    if not isinstance(case.dataset, data.IterableDataset):
        order = [*range(len(case.dataset))] * PASSES
        random.shuffle(order)
        more |= {"sampler": order, "shuffle": False}
    return _loader(case, is_ours, workers, cache, **more)


def _cpu_seconds() -> float:
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:4]) for process in family)


def _speed(loader: Any, seconds: float) -> tuple[float, float]:
    """Returns the batches a second after the first, and the training thread's share of the CPU."""
    gc.collect()  # Ends the workers of the loader before.
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    next(batches)
    count, cpu, own, start = 0, _cpu_seconds(), time.thread_time(), time.perf_counter()
    while (spent := time.perf_counter() - start) < seconds or count < FEWEST_BATCHES:
        next(batches)
        count += 1
    own = time.thread_time() - own
    return count / spent, own / max(_cpu_seconds() - cpu, own)
