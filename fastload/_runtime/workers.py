"""Runs tasks on a dataset, in the worker processes that a loader asked for."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import data

from fastload._runtime import seeds

Task = Callable[[Any], Any]  # Takes what is served. It must pickle.


class StockLoader(data.DataLoader[Any]):
    """torch's loader as it is, also while fastload is installed."""

    _is_always_stock = True


@dataclass(frozen=True)
class WorkerSettings:
    """A loader's arguments of these names."""

    num_workers: int = 0
    worker_init_fn: Callable[[int], None] | None = None
    timeout: float = 0
    multiprocessing_context: Any = None
    prefetch_factor: int | None = None
    persistent_workers: bool = False
    in_order: bool = True  # torch has it from 2.6 on.

    @classmethod
    def of(cls, loader: Any) -> "WorkerSettings":
        return cls(**{name: getattr(loader, name, x) for name, x in vars(cls()).items()})


@dataclass
class _Server(data.Dataset[Any]):
    dataset: Any
    served: Any
    worker_init_fn: Callable[[int], None] | None
    base_seed: int

    def start(self, worker: int) -> None:
        # To the user's code, the worker is the one that torch's loader would have started.
        object.__setattr__(data.get_worker_info(), "dataset", self.dataset)
        object.__setattr__(data.get_worker_info(), "seed", self.base_seed + worker)
        seeds.seed_as_torch(self.base_seed, worker)
        if self.worker_init_fn:
            self.worker_init_fn(worker)

    def __getitem__(self, task: Any) -> Any:
        return task(self.served)


def _start(worker: int) -> None:
    server: Any = data.get_worker_info().dataset  # type: ignore[union-attr]
    server.start(worker)


def _as_it_is(result: Any) -> Any:
    return result


class _Tasks:
    tasks: Iterator[Task] = iter(())

    def __iter__(self) -> Iterator[Task]:
        return self.tasks


class Workers:
    """torch's own loader does the work, so errors, timeouts and shutdown are the usual ones."""

    def __init__(
        self,
        settings: WorkerSettings,
        dataset: Any,
        served: Any,
        base_seed: int = 0,
        pins: bool = False,
    ) -> None:
        """`served` is the dataset, or holds it."""
        self._tasks = _Tasks()
        arguments = {**vars(settings), "worker_init_fn": _start}
        self._loader = StockLoader(
            _Server(dataset, served, settings.worker_init_fn, base_seed),
            batch_size=None,
            sampler=self._tasks,
            collate_fn=_as_it_is,
            pin_memory=pins,
            generator=torch.Generator(),
            **{x: value for x, value in arguments.items() if x != "in_order"},
        )
        self._loader.in_order = settings.in_order

    def run(self, tasks: Iterable[Task]) -> Any:
        """torch's iterator over the results. It survives a task's error."""
        self._tasks.tasks = iter(tasks)
        return iter(self._loader)


def in_new_workers(
    settings: WorkerSettings, dataset: Any, served: Any, tasks: Sequence[Task], base_seed: int = 0
) -> list[Any]:
    """The results, from no more workers than there are tasks."""
    count = min(len(tasks), settings.num_workers)
    settings = dataclasses.replace(
        settings, num_workers=count, persistent_workers=False, in_order=True
    )
    return list(Workers(settings, dataset, served, base_seed).run(tasks)) if tasks else []
