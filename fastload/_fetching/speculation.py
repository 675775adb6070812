"""Draws and renders batches ahead of their turn, on the assumption that nobody else draws.

The loop, a collate_fn or a target_transform may draw from the same generators. That shows at the
next batch's turn, and the work is then done again. While it keeps happening, only the reading is
done ahead.
"""

from collections.abc import Sequence
from concurrent.futures import CancelledError, Future
from typing import NamedTuple

from fastload import _core
from fastload._engines.engine import Engine, Promise, Rendered
from fastload._fetching.generators import GeneratorSet
from fastload._fetching.reading import Reading
from fastload._model import draws
from fastload._model.draws import States
from fastload._model.request import Request
from fastload._runtime.threads import ThreadPools

_CAUTIOUS_BATCHES = 4  # That many must pass undisturbed before speculation starts again.


class Drawn(NamedTuple):
    params: list[bytes]
    after: States
    images: Promise[Rendered]


class _Work(NamedTuple):
    reading: Reading
    programs: Sequence["_core.Program"]
    engine: Engine
    pools: ThreadPools

    def run(self, before: "States | Future[Drawn]") -> Drawn:
        request, sizes = self.reading.result()
        states = before.result().after if isinstance(before, Future) else before
        params, after = draws.draw_batch(self.programs, request.recipe_numbers(), sizes, states)
        return self.render(params, after)

    def render(self, params: list[bytes], after: States) -> Drawn:
        request = self.reading.result()[0]
        images = self.engine.submit(Request(request.sources, request.rows, params), self.pools)
        return Drawn(params, after, images)


class Speculation:
    """The promise of one batch's images. They can be drawn anew until it is delivered."""

    def __init__(
        self,
        reading: Reading,
        programs: Sequence["_core.Program"],
        engine: Engine,
        pools: ThreadPools,
    ) -> None:
        self.reading = reading
        self.drawn: Future[Drawn] | None = None
        self._work = _Work(reading, programs, engine, pools)

    def launch(self, before: "States | Future[Drawn]") -> None:
        """`before` are the states to draw from, or the batch that leaves them."""
        if not self.reading.is_done or (isinstance(before, Future) and not before.done()):
            self.drawn = self._work.pools.drawer.submit(self._work.run, before)
            return
        self.drawn = Future()  # Waking a thread costs more than drawing.
        try:
            self.drawn.set_result(self._work.run(before))
        except Exception as error:
            self.drawn.set_exception(error.with_traceback(None))

    def render_with(self, params: list[bytes]) -> None:
        """In place of those that were drawn ahead."""
        drawn = self._work.render(params, self.outcome().after)
        self.drawn = Future()
        self.drawn.set_result(drawn)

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

    def result(self, timeout: float | None = None) -> Rendered:
        return self.outcome().images.result(timeout)


class Lane:
    """The undelivered batches that draw from one set of generators, in their order."""

    def __init__(self, generators: GeneratorSet, which: Sequence[bool]) -> None:
        """`which` are the generators that the recipes use."""
        self.generators, self.which = generators, which
        self.assumed: States | None = None  # What the first of the batches is drawn from.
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

    def end_turn(self, number: int) -> None:
        """That batch has moved the generators on, or has raised."""
        batch, self._caution = self._waiting.pop(number), max(self._caution - 1, 0)
        try:
            self.assumed = batch.outcome().after
        except (Exception, CancelledError):
            self._start_over()
        if self._waiting and self.generators.is_private:
            self._check()
            self._launch(is_due=False)

    def _check(self) -> None:
        now = self.generators.read(self.which)
        if self.assumed not in (None, now):
            self._start_over()
        self.assumed = now

    def _start_over(self) -> None:
        self._caution, self.assumed = _CAUTIOUS_BATCHES, None
        for batch in self._waiting.values():
            batch.drawn = None

    def _launch(self, is_due: bool) -> None:
        before: States | Future[Drawn] | None = self.assumed
        # Only its own batch's code can draw from a worker's generators, and that has run.
        may_launch = is_due or self.generators.is_private or not self._caution
        for batch in self._waiting.values():
            if batch.drawn is None and may_launch and before is not None:
                batch.launch(before)
            before, may_launch = batch.drawn, not self._caution
