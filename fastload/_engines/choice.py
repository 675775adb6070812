"""Picks the engine for a loader, and tries a GPU engine before it is trusted."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fastload._delivery.buffers import BufferPool
from fastload._delivery.crew import Crew
from fastload._engines import dali
from fastload._engines.cpu import CpuEngine
from fastload._engines.engine import CannotServe, Engine, Form, Work
from fastload._recipe.operations import Size
from fastload._recipe.recipe import Recipe


@dataclass(frozen=True)
class Request:
    name: str  # "auto", "cpu" or "dali".
    recipes: tuple[Recipe, ...]
    form: Form
    wants_gpu: bool  # Whether the batches end on a GPU, even if a collate_fn comes first.
    threads: int
    batch_size: int
    approximate_decode: bool
    size: Size | None  # Of every result, where that is known from the sources.


@dataclass(frozen=True)
class Choice:
    engine: Engine
    reason: str
    is_warning: bool = False


class Chooser:
    """Remembers its last choice, because starting and checking a GPU engine takes a while."""

    def __init__(self, buffers: BufferPool) -> None:
        self._buffers = buffers
        self._last: tuple[Request, Choice] | None = None

    def choose(self, request: Request, trial: Callable[[], Work]) -> Choice:
        """`trial` gives a few samples of the dataset. An engine asked for by name raises."""
        if self._last is None or self._last[0] != request:
            self._last = None  # The old pipeline's memory is free before the new one is built.
            self._last = request, self._choose(request, trial)
        return self._last[1]

    def _choose(self, request: Request, trial: Callable[[], Work]) -> Choice:
        cpu = CpuEngine(
            request.recipes, request.form, self._buffers, request.approximate_decode, request.size
        )
        if request.name == "cpu":
            return Choice(cpu, "it was asked for")
        if request.name == "auto" and not request.wants_gpu:
            return Choice(cpu, "the batches are not bound for a GPU")
        try:
            engine = self._start_dali(request, trial())
        except Exception as error:
            cause = str(error).strip().rstrip(".")
            if request.name == "dali":
                raise RuntimeError(
                    f"engine='dali' cannot serve this loader: {cause}. "
                    "With engine='auto', the cpu engine takes over."
                ) from error
            is_fault = not isinstance(error, CannotServe)
            return Choice(cpu, f"the dali engine cannot be used: {cause}", is_fault)
        if request.name == "dali":
            return Choice(engine, "it was asked for")
        if engine.difference is None:
            return Choice(cpu, "a sample of the dataset held no JPEG that DALI could take")
        return Choice(engine, "the batches are bound for a GPU, and DALI passed its self-check")

    def _start_dali(self, request: Request, trial: Work) -> dali.DaliEngine:
        if not dali.is_installed():
            raise CannotServe(f"DALI is not installed (pip install {dali.package_name()})")
        if request.wants_gpu and not request.form.stacked:
            raise CannotServe("a collate_fn, or batch_size=None, needs the samples on the host")
        recipe = _only(request.recipes)
        stacked = dataclasses.replace(request.form, stacked=True)
        cpu = CpuEngine(request.recipes, stacked, self._buffers, approximate_decode=False)
        engine = dali.DaliEngine(recipe, request.form, cpu, request.threads, request.batch_size)
        if len(trial.rows):
            crew = Crew(request.threads)
            try:
                engine.start(trial, crew).result()
            finally:
                crew.close()
        return engine


def _only(recipes: Sequence[Recipe]) -> Recipe:
    if len(set(recipes)) > 1:
        raise CannotServe("the datasets of the ConcatDataset have different transforms")
    return recipes[0]
