"""The generators that torch's loader would have drawn a batch from, without its processes."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch.utils.data._utils import worker as torch_worker

from fastload._compile import workers
from fastload._ir.generator_states import SavedGenerators, States
from fastload._runtime import patching, seeds
from fastload._runtime.patching import Hook, HookSet


def name_of_worker(worker: int, count: int) -> str:
    return f"{worker} of {count}"


class GeneratorSet:
    """The global generators, which the training loop shares, as under num_workers=0."""

    is_private = False

    def read(self, which: Sequence[bool]) -> States:
        return seeds.get_states(which)

    def write(self, states: States) -> None:
        seeds.set_states(states)

    def installed(self) -> contextlib.AbstractContextManager[None]:
        """Makes them the global generators, for the user's code."""
        return contextlib.nullcontext()


class WorkerGenerators(GeneratorSet):
    """Those of one worker. `saved` holds their states, for state_dict() and the next epoch."""

    is_private = True

    def __init__(self, saved: SavedGenerators, name: str, seed: Callable[[], States]) -> None:
        self._saved, self._name = saved, name
        self._is_installed = False
        saved[name] = saved.get(name) or seed()

    def read(self, which: Sequence[bool]) -> States:
        if self._is_installed:
            return super().read(which)
        states: Any = self._saved[self._name]
        first, second, third = (x if y else None for x, y in zip(states, which, strict=True))
        return first, second, third

    def write(self, states: States) -> None:
        if self._is_installed:
            return super().write(states)
        old: Any = self._saved[self._name]
        self._saved[self._name] = tuple(x or y for x, y in zip(states, old, strict=True))

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        if self._is_installed or seeds.are_shared():  # Another thread would draw from them too.
            yield
            return
        with seeds.preserved():
            seeds.set_states(self.read(seeds.ALL))
            self._is_installed = True
            try:
                yield
            finally:
                self._is_installed = False
                self.write(seeds.get_states())


def initial_states(
    worker_init_fn: Callable[[int], None] | None, count: int, base_seed: int, worker: int
) -> States:
    """Those with which one of torch's workers begins. `worker_init_fn` does nothing but seed."""
    states = seeds.worker_states(base_seed, worker)
    if worker_init_fn is None:
        return states
    info: Any = {"id": worker, "num_workers": count, "seed": base_seed + worker, "dataset": None}
    with seeds.preserved(), _as_worker(torch_worker.WorkerInfo(**info)):
        seeds.set_states(states)
        worker_init_fn(worker)
        return seeds.get_states()


_thread = threading.local()


def _find_hooks() -> Iterator[Hook]:
    for module, name in workers.LASTING_CALLS:
        if (owner := patching.owner_at(module, name)[0]) is not None:
            yield Hook(owner, name, _without_effect)


def _without_effect(original: Callable[..., Any]) -> Callable[..., None]:
    return lambda *arguments, **options: None


_HOOKS = HookSet(_find_hooks, functools.partial(getattr, _thread, "is_seeding", False))


@contextlib.contextmanager
def _as_worker(info: Any) -> Iterator[None]:
    """What a worker sets for its own process, such as the GPU's seed, is left out."""
    outer, torch_worker._worker_info, _thread.is_seeding = torch_worker._worker_info, info, True
    try:
        with patching.installed(_HOOKS):
            yield
    finally:
        torch_worker._worker_info, _thread.is_seeding = outer, False
