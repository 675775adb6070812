"""The bounded queue of batches that are on their way."""

import concurrent.futures
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import torch

from fastload._ir.errors import without_frames
from fastload._pipeline.pending import PendingBatch
from fastload._runtime.cores import local_ranks
from fastload._runtime.stats import Meter

_LEAST_DEPTH = 3
_SHARE_OF_MEMORY = 0.6  # Large images take up to a quarter more while they are decoded.


class Lookahead(Protocol):
    """Reads the files of batches that have not been started, where the storage is slow."""

    def files(self) -> int:
        """How many should be under way or waiting."""

    def may_draw(self) -> bool:
        """Whether the sampler may be read further ahead than torch would read it."""

    def read(self, item: Any) -> None: ...


class Prefetcher:
    """Starts batches before they are asked for, as far as the sampler and the memory allow.

    The sampler is only ever read on the caller's thread: another would race the model for the
    global random generator.
    """

    def __init__(
        self,
        items: Iterator[Any],
        start: Callable[[Any], PendingBatch],
        may_read_ahead: Callable[[], bool],
        threads: int,
        ahead: int,
        memory_budget: int,
        meter: Meter,
        lookahead: Lookahead | None = None,
    ) -> None:
        """`ahead` is how many batches of indices torch's workers would hold, or 0 without any.

        Reading exactly as far ahead keeps a sampler's random draws in their usual order.
        """
        self._items: Iterator[Any] | None = items
        self._start = start
        self._may_read_ahead = may_read_ahead
        self._threads = threads
        self._ahead = ahead
        self._memory_budget = int(memory_budget * _SHARE_OF_MEMORY) // local_ranks()
        self._meter = meter
        self._lookahead = lookahead
        self._read = 0  # Of the batches in `_drawn`.
        self._batch_size = 1
        meter.ready = 0
        self._depth = _LEAST_DEPTH  # That keeps the threads busy.
        self._fitting = 1  # The batches that fit, besides the two that a loop holds at its next().
        self._drawn: deque[Any] = deque()  # An error from the sampler waits its turn like a batch.
        self._started: deque[tuple[Any, PendingBatch | Exception]] = deque()

    @property
    def is_exhausted(self) -> bool:
        return self._items is None and not self._started and not self._drawn

    def upcoming(self) -> Any | None:
        """The item that the next batch is made from. None if there is none, or it is an error."""
        if not self._started and not self._drawn:
            self._draw()
        item = self._started[0][0] if self._started else next(iter(self._drawn), None)
        return None if isinstance(item, Exception) else item

    def start_over(
        self, start: Callable[[Any], PendingBatch], lookahead: Lookahead | None = None
    ) -> None:
        """Drops the work that has been done, and does it again in this way."""
        self._drawn.extendleft(item for item, _ in reversed(self._started))
        self._started.clear()
        self._start, self._read, self._lookahead = start, 0, lookahead

    def unstarted(self) -> Iterator[Any]:
        """Drops the work that has been done, and gives all items that are still to come."""
        self.start_over(self._start)
        return itertools.chain(map(_raising, self._drawn), self._items or ())

    def next(self, timeout: float) -> PendingBatch:
        """The next batch, with its work done. After a timeout or Ctrl-C it is still the next."""
        if self.upcoming() is None:
            raise self._drawn.popleft() if self._drawn else StopIteration
        if self._started and _is_stale(self._started[0][1]):
            item = self._started[0][0]
            self._started[0] = item, self._try_to_start(item)
        if not self._started:
            self._start_one()
        if not isinstance(self._started[0][1], Exception):
            self._started[0][1].begin_turn()
        if len(self._started) < min(self._depth, self._fitting):
            self.refill()
        if isinstance(self._started[0][1], Exception):
            raise self._started.popleft()[1]  # type: ignore[misc]
        for _, waiting in self._started:
            if isinstance(waiting, Exception) or (waiting.result and not waiting.result.done()):
                break
            self._meter.ready += 1  # type: ignore[operator]
        pending = self._started[0][1]
        if pending.result:
            try:
                has_failed = pending.result.exception(timeout or None)
            except concurrent.futures.TimeoutError:
                raise RuntimeError(f"DataLoader timed out after {timeout} seconds") from None
            except concurrent.futures.CancelledError as error:
                has_failed = error.with_traceback(None)
            if pending.nbytes is None and not has_failed:
                images = pending.rendered()[0].images
                self._fit_budget(
                    images.nbytes
                    if isinstance(images, torch.Tensor)
                    else sum(x.nbytes for x in images)
                )
        self._started.popleft()
        self.refill()
        return pending

    def refill(self) -> None:
        self._start_more()
        if self._lookahead and (files := self._lookahead.files()):
            self._read_further(self._lookahead, files // self._batch_size - len(self._started))

    def _read_further(self, lookahead: Lookahead, batches: int) -> None:
        while self._read < batches:
            if self._read == len(self._drawn) and self._items is not None and lookahead.may_draw():
                self._draw()
            if self._read == len(self._drawn) or isinstance(self._drawn[self._read], Exception):
                return
            lookahead.read(self._drawn[self._read])
            self._read += 1

    def _start_more(self) -> None:
        while True:
            depth = min(self._depth, self._fitting)
            if (
                self._drawn
                and len(self._started) < depth
                and not isinstance(self._drawn[0], Exception)
            ):
                self._start_one()
            elif len(self._drawn) + len(self._started) >= (self._ahead or depth):
                return
            elif self._items is not None and self._may_read_ahead():
                self._draw()
            else:
                return

    def _draw(self) -> None:
        try:
            self._drawn.append(next(self._items or iter(())))
        except StopIteration:
            self._items = None
        except Exception as error:
            self._drawn.append(without_frames(error))

    def _start_one(self) -> None:
        item = self._drawn[0]
        self._started.append((item, self._try_to_start(item)))
        self._drawn.popleft()
        self._read = max(self._read - 1, 0)

    def _try_to_start(self, item: Any) -> PendingBatch | Exception:
        try:
            pending = self._start(item)
        except Exception as error:
            return without_frames(error)
        self._batch_size = max(pending.count, self._batch_size)
        # Small batches need a deeper queue to keep every thread busy.
        self._depth = max(_LEAST_DEPTH, 2 * self._threads // max(pending.count, 1))
        if pending.nbytes is not None:
            self._fit_budget(pending.nbytes)
        return pending

    def _fit_budget(self, batch_bytes: int) -> None:
        self._fitting = max(self._memory_budget // max(batch_bytes, 1) - 2, 0)


def _is_stale(pending: PendingBatch | Exception) -> bool:
    return not isinstance(pending, Exception) and pending.is_stale()


def _raising(item: Any) -> Any:
    if isinstance(item, Exception):
        raise item
    return item
