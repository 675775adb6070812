"""The loader's iterator. It keeps torch's contract, the position in the epoch, and the time."""

import contextlib
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import data
from torch.utils.data.dataloader import _BaseDataLoaderIter

from fastload._pipeline.builder import PipelineBuilder
from fastload._pipeline.iteration.batches import Batches, is_timeout
from fastload._pipeline.iteration.iterable import IterableBatches
from fastload._pipeline.iteration.stock import StockBatches
from fastload._pipeline.iteration.workers import WorkerPool
from fastload._pipeline.pipeline import Pipeline
from fastload._pipeline.state.cursor import Cursor
from fastload._runtime.stats import Meter, images_in

_OUT_OF_MEMORY = (
    "fastload ran out while making a batch, and keeps a few on the GPU as bytes. Lower batch_size. "
    "engine='cpu' without resident=True needs the least, and device='cpu' none."
)
_UNPROFILED = contextlib.nullcontext()


@dataclass(frozen=True)
class Epoch:
    loader: data.DataLoader[Any]  # Torch's own, like the user's, whose index sampler is the cursor.
    pipeline: Pipeline
    builder: PipelineBuilder
    cursor: Cursor
    meter: Meter
    waits: bool  # Whether the workers, too, start only at the first next().


class LoaderIterator(_BaseDataLoaderIter):
    """Threads may share it. They take turns."""

    def __init__(self, loader: Any, begin: Callable[[Any], Epoch]) -> None:
        """`begin` takes the loader, and starts its next epoch."""
        self._begin = begin
        self._lock = threading.RLock()
        self._pool = WorkerPool()
        self._batches: Batches | StockBatches | None = None
        self._release: Callable[[], Any] = type(None)
        self._reset(loader, first_iter=True)

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        """Under persistent_workers, torch keeps its iterator and calls this for each epoch."""
        start, old = time.perf_counter(), self._batches
        epoch = self._begin(loader)
        pipeline, epoch_state, shadow = epoch.pipeline, epoch.cursor.epoch_state, epoch.loader
        if old:
            old.close()
            self._release()
        self._cursor, self._meter, self._placement = epoch.cursor, epoch.meter, pipeline.placement
        self._release = weakref.finalize(
            self, setattr, epoch.cursor.iterator_state, "is_open", False
        )
        self._num_yielded, self._is_shut_down = 0, False
        is_iterable = isinstance(shadow.dataset, data.IterableDataset)
        self._has_indices = shadow._auto_collation and not is_iterable  # One for each image.
        if pipeline.fetcher is None:
            self._pool.shut_down()
            keeps = type(old) is (IterableBatches if pipeline.tracing else StockBatches)
            kept = old.inner if keeps and not epoch_state.delivered else None  # type: ignore[union-attr]
            rest = epoch_state, epoch.builder.warning_log, kept
            self._batches = (
                IterableBatches(shadow, pipeline, *rest, epoch.meter)
                if pipeline.tracing
                else StockBatches(shadow, pipeline.placement, *rest)
            )
        else:
            super().__init__(shadow)  # It opens the sampler and draws the seed, as for torch's own.
            if shadow.num_workers and first_iter:
                super()._reset(shadow)  # With workers, torch opens the sampler a second time.
            if epoch_state.seed is None:
                epoch_state.seed = int(self._base_seed)
            self._batches = Batches(
                pipeline,
                epoch.builder,
                self._sampler_iter,
                epoch_state,
                epoch.meter,
                epoch.cursor,
                self._pool,
            )
        if not epoch.waits:
            self._batches.start()
        epoch.meter.waited(start)

    def __next__(self) -> Any:
        self._placement.begin_step()  # A wait for the GPU, so none of the loader's time.
        start = time.perf_counter()
        with self._lock, self._profiled():
            if self._batches is None or self._is_shut_down:
                raise StopIteration
            try:
                batch = self._batches.next()
            except StopIteration:
                self._cursor.epoch_state.finished = True
                raise
            except Exception as error:
                if not is_timeout(error):
                    self._cursor.advance()
                if isinstance(error, torch.cuda.OutOfMemoryError):
                    # Tools that find a batch size look for its type and its first words.
                    error.args = (f"{error}\n{_OUT_OF_MEMORY}",)
                self._meter.waited(start)
                raise
            self._num_yielded += 1
            count = self._cursor.advance()
            self._meter.waited(start, count if self._has_indices else images_in(batch, count))
            return batch

    def _profiled(self) -> contextlib.AbstractContextManager[Any]:
        """Profilers find a loader's time by this label. It costs too much to give it always."""
        if torch._C._autograd._profiler_enabled() and isinstance(self._batches, Batches):
            return torch.autograd.profiler.record_function(self._profile_name)
        return _UNPROFILED

    def _torchs(self) -> Any:
        """The iterator of torch's that has the worker processes, if there is one."""
        batches = vars(self).get("_batches")
        return batches.inner if isinstance(batches, StockBatches) else self._pool.results

    def _shutdown_workers(self) -> None:
        self._is_shut_down = True
        getattr(self._torchs(), "_shutdown_workers", type(None))()
        self._pool.shut_down()
        if self._batches:
            self._batches.close()

    def __len__(self) -> int:
        return len(self._cursor)

    def __getattr__(self, name: str) -> Any:
        """Scripts reach into torch's iterator, for `_workers` and the like."""
        inner = None if name.startswith("__") or name == "_pool" else self._torchs()
        if inner is None and name == "_workers" and vars(self).get("_num_workers"):
            return []
        if inner is None:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(inner, name)
