"""Runs tasks on a dataset, in the worker processes that a loader asked for."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import data

Task = Callable[[Any], Any]  # Takes what is served. It must pickle.


@dataclass
class _Server(data.Dataset[Any]):
    dataset: Any
    served: Any
    worker_init_fn: Callable[[int], None] | None

    def start(self, worker: int) -> None:
        # To the user's code, the worker's dataset is the user's own.
        object.__setattr__(data.get_worker_info(), "dataset", self.dataset)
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
        self, loader: Any, served: Any, count: int, seed: int = 0, pins: bool = False
    ) -> None:
        """`served` is the loader's dataset, or holds it. With a `count` of 0, tasks run here."""
        self._tasks = _Tasks()
        shared = ("timeout", "multiprocessing_context", "prefetch_factor", "persistent_workers")
        self._loader = data.DataLoader(
            _Server(loader.dataset, served, loader.worker_init_fn),
            batch_size=None,
            sampler=self._tasks,
            num_workers=count,
            collate_fn=_as_it_is,
            pin_memory=pins,
            worker_init_fn=_start,
            generator=torch.Generator().manual_seed(seed),
            **{name: getattr(loader, name) for name in shared if count},
        )

    def run(self, tasks: Iterable[Task]) -> Iterator[Any]:
        """The results, in order. The iterator survives a task's error."""
        self._tasks.tasks = iter(tasks)
        return iter(self._loader)
