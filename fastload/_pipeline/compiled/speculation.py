"""Draws and renders batches ahead of their turn, on the assumption that nobody else draws.

The loop, a collate_fn or a target_transform may draw from the same generators. That shows at the
next batch's turn, and the work is then done again. While it keeps happening, only the reading is
done ahead.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError, Future
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastload._engines.engine import Engine, FieldSpec, Promise
from fastload._ir import draws
from fastload._ir.compiled_transform import CompiledTransform
from fastload._ir.errors import without_frames
from fastload._ir.generator_states import States
from fastload._ir.operations import Size
from fastload._ir.rendered import Rendered
from fastload._ir.request import Request
from fastload._pipeline.compiled.reading import Reading
from fastload._pipeline.generators import GeneratorSet
from fastload._runtime.threads import ThreadPools

_CAUTIOUS_BATCHES = 4  # That many must pass undisturbed before speculation starts again.


class Drawn(NamedTuple):
    params: list[bytes]
    sizes: NDArray[np.int32]  # Of the results.
    after: States
    images: Promise[list[Rendered]]


class _Work(NamedTuple):
    reading: Reading
    engine: Engine
    spec: FieldSpec
    pools: ThreadPools

    def run(self, before: "States | Future[Drawn]") -> Drawn:
        request, sizes = self.reading.result()
        states = before.result().after if isinstance(before, Future) else before
        programs = [compiled.program for compiled in self.spec.transforms]
        params, after, results = draws.draw_batch(
            programs, request.transform_numbers(), sizes, states
        )
        return self.render(params, results, after)

    def render(self, params: list[bytes], sizes: NDArray[np.int32], after: States) -> Drawn:
        request = self.reading.result()[0]
        if not self.spec.size:  # A bad sample must not keep the others from being stacked.
            sizes = np.where(sizes > 0, sizes, np.maximum(sizes.max(axis=0), 1))
        request = Request(request.sources, request.rows, params, sizes=sizes)
        return Drawn(params, sizes, after, self.engine.submit(request, [self.spec], self.pools))


class Speculation:
    """The promise of one batch's images. They can be drawn anew until it is delivered."""

    def __init__(
        self, reading: Reading, engine: Engine, spec: FieldSpec, pools: ThreadPools
    ) -> None:
        self.reading = reading
        self.drawn: Future[Drawn] | None = None
        self._work = _Work(reading, engine, spec, pools)

    def launch(self, before: "States | Future[Drawn]") -> None:
        """`before` are the states to draw from, or the batch that leaves them."""
        if not self.reading.is_done or (isinstance(before, Future) and not before.done()):
            self.drawn = self._work.pools.drawer.submit(self._work.run, before)
            return
        self.drawn = Future()  # Waking a thread costs more than drawing.
        try:
            self.drawn.set_result(self._work.run(before))
        except Exception as error:
            self.drawn.set_exception(without_frames(error))

    def correct(self, redrawn: Mapping[int, tuple[bytes, Size | None]]) -> bool:
        """Renders it again if any of these images' parameters differ, and says whether they did."""
        old = self.outcome()
        params, sizes = list(old.params), old.sizes.copy()
        for image, (own, size) in redrawn.items():
            params[image], sizes[image] = own, size or 0
        if params != old.params:
            drawn, self.drawn = self._work.render(params, sizes, old.after), Future()
            self.drawn.set_result(drawn)
        return params != old.params

    def outcome(self) -> Drawn:
        assert self.drawn
        return self.drawn.result()

    def done(self) -> bool:
        drawn = self.drawn
        if not (drawn and drawn.done()):
            return False
        return drawn.cancelled() or bool(drawn.exception()) or drawn.result().images.done()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        assert self.drawn
        return self.drawn.exception(timeout) or self.outcome().images.exception(timeout)

    def result(self, timeout: float | None = None) -> list[Rendered]:
        return self.outcome().images.result(timeout)


class Lane:
    """The undelivered batches that draw from one set of generators, in their order."""

    def __init__(self, generators: GeneratorSet, which: Sequence[bool]) -> None:
        """`which` are the generators that the compiled transforms use."""
        self.generators, self._which = generators, which
        self._assumed: States | None = None  # What the first of the batches is drawn from.
        self._waiting: dict[int, Speculation] = {}  # By the batch's number.
        self._caution = 0

    def add(self, number: int, batch: Speculation) -> None:
        is_again = number in self._waiting
        self._waiting[number] = batch
        if is_again:
            self._start_over()
        if is_again or len(self._waiting) == 1:
            self._check()
        self._launch(is_due=False)

    def begin_turn(self) -> None:
        """The first batch has been asked for."""
        self._check()
        self._launch(is_due=True)

    def still_holds(self) -> bool:
        """Another thread may have drawn while this one waited for the first batch."""
        return self.generators.is_private or self.generators.read(self._which) == self._assumed

    def draw_now(self, compiled: CompiledTransform, size: Size) -> tuple[bytes, Size | None]:
        """One image's parameters and the size of its result. It moves the generators on."""
        before = self.generators.read(compiled.generators)
        params, after, result = draws.draw_one(compiled.program, size, before)
        self.generators.write(after)
        return params, result

    def end_turn(self, number: int) -> None:
        """That batch has moved the generators on, or has raised."""
        batch, self._caution = self._waiting.pop(number), max(self._caution - 1, 0)
        try:
            self._assumed = batch.outcome().after
        except (Exception, CancelledError):
            self._start_over()
        if self._waiting and self.generators.is_private:
            self._check()
            self._launch(is_due=False)

    def _check(self) -> None:
        now = self.generators.read(self._which)
        if self._assumed not in (None, now):
            self._start_over()
        self._assumed = now

    def _start_over(self) -> None:
        self._caution, self._assumed = _CAUTIOUS_BATCHES, None
        for batch in self._waiting.values():
            batch.drawn = None

    def _launch(self, is_due: bool) -> None:
        before: States | Future[Drawn] | None = self._assumed
        # Only its own batch's code can draw from a worker's generators, and that has run.
        may_launch = is_due or self.generators.is_private or not self._caution
        for batch in self._waiting.values():
            if batch.drawn is None and may_launch and before is not None:
                batch.launch(before)
            before, may_launch = batch.drawn, not self._caution
