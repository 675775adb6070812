"""One epoch's batches: from indices, by way of a fetcher and an engine, to the training loop."""

import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from torch._utils import ExceptionWrapper

from fastload._ir.generator_states import HERE
from fastload._ir.sources import as_integers
from fastload._pipeline.builder import PipelineBuilder
from fastload._pipeline.collate import Collated, Collator
from fastload._pipeline.compiled.fetcher import CompiledFetcher
from fastload._pipeline.iteration.checking_ahead import CheckingAhead
from fastload._pipeline.iteration.lookahead import FileLookahead
from fastload._pipeline.iteration.prefetch import Prefetcher
from fastload._pipeline.iteration.skipping import Skipper
from fastload._pipeline.iteration.transport import Transport
from fastload._pipeline.iteration.workers import (
    FinishedBatch,
    Result,
    RetryInAWorker,
    Server,
    WorkerPool,
    WorkerResults,
)
from fastload._pipeline.pending import BatchIndices, PendingBatch
from fastload._pipeline.pipeline import Pipeline, flush_cache
from fastload._pipeline.state.cursor import DRAWN_ANEW, EpochState
from fastload._pipeline.traced.batch import TracedBatch
from fastload._pipeline.traced.fetcher import TracingFetcher, When
from fastload._pipeline.traced.file_hints import FileHints
from fastload._pipeline.traced.maker import BatchMaker
from fastload._pipeline.traced.pending import Retry
from fastload._pipeline.traced.renderer import Renderer
from fastload._runtime import seeds
from fastload._runtime.stats import Meter
from fastload._runtime.threads import ThreadPools
from fastload._runtime.workers import Workers
from fastload._tracing import hooks
from fastload._tracing.opening import Reads


class Sampling(Protocol):
    """What is known of a sampler, besides its indices."""

    def may_read_ahead(self) -> bool:
        """Whether nothing that the loop does can change the indices that it has yet to give."""

    def may_read_far_ahead(self) -> bool:
        """The same, and whether reading it further than torch would could show in no other way."""

    def note_arrival(self, task: int) -> None:
        """Names the batch that is being delivered, by how many were read before it."""

    def regroup(self) -> bool:
        """If the batch size has changed, it takes back the undelivered indices and says so."""


class Batches:
    """Its threads end with the last batch, or when it is dropped."""

    def __init__(
        self,
        pipeline: Pipeline,
        builder: PipelineBuilder,
        indices: Iterator[Any],
        epoch_state: EpochState,
        meter: Meter,
        sampling: Sampling | None = None,
        workers: WorkerPool | None = None,
    ) -> None:
        """Without `sampling`, the indices may be read ahead. `workers` may be reused."""
        self._pipeline = pipeline
        self._builder = builder
        self._indices = indices
        self._epoch_state = epoch_state
        self._meter = meter
        self._sampling = sampling
        self._workers = workers or WorkerPool()
        self._skipper = (
            Skipper(builder.warning_log) if pipeline.config.options.skips_errors else None
        )
        self._index_batches: Iterator[BatchIndices] | None = None
        self._checker: CheckingAhead | None = None
        self._queue: Prefetcher | None = None
        self._results: WorkerResults | None = None
        self._pools: ThreadPools | None = None
        self._close: Callable[[], Any] = type(None)
        self._has_ended = False
        if pipeline.engine_name != "stock":
            least = pipeline.config.workers.num_workers
            self._pools = ThreadPools(
                pipeline.threads, pipeline.memory_budget, pipeline.storage, least
            )
            self._close = weakref.finalize(self, self._pools.close)
        self._use(pipeline)

    def start(self) -> None:
        """Opens the sampler, and with workers reads it as far ahead as torch's would."""
        if self._index_batches is not None:
            return
        pipeline, epoch_state = self._pipeline, self._epoch_state
        settings = pipeline.config.workers
        self._index_batches = _IndexReader(
            self._indices,
            pipeline.config.batched,
            epoch_state.batches,
            pipeline.tracing.hints if pipeline.tracing else None,
        )
        fetcher = pipeline.fetcher
        if isinstance(fetcher, TracingFetcher) and fetcher.cache:
            self._index_batches = self._checker = CheckingAhead(
                self._index_batches, fetcher, pipeline.config, self._sampling
            )
        if pipeline.tracing or (isinstance(fetcher, CompiledFetcher) and fetcher.may_draw):
            self._resume_generators(
                fetcher.workers if isinstance(fetcher, CompiledFetcher) else settings.num_workers
            )
        if not pipeline.tracing:
            ahead = settings.num_workers * (settings.prefetch_factor or 2)
            self._queue = self._new_queue(self._index_batches, self._fetch(), ahead)
            if ahead:
                self._queue.refill()
        elif settings.num_workers:
            self._start_workers(self._index_batches)

    def next(self) -> Any:
        if self._pools and self._pools.inherited:
            raise RuntimeError(
                "this iterator was started before the process forked. Call iter(loader) again."
            )
        if self._has_ended:
            raise StopIteration
        self.start()
        try:
            if self._skipper:
                return self._skipper.next(self._next_collated, self._batch_of)
            return self._next_collated().batch
        except StopIteration:
            self.close()
            flush_cache(self._pipeline, self._builder.warning_log)
            raise
        finally:
            if self._queue and self._queue.is_exhausted:
                self._close()

    def close(self) -> None:
        self._has_ended, self._queue, self._results = True, None, None
        self._close()

    def _use(self, pipeline: Pipeline) -> None:
        config, tracing, fetcher = pipeline.config, pipeline.tracing, pipeline.fetcher
        self._pipeline = pipeline
        self._collator = Collator(
            config.collate_fn,
            config.batched,
            config.stacks,
            config.options.skips_errors,
            placement=pipeline.placement,
            profile=pipeline.collation,
        )
        if tracing and isinstance(fetcher, TracingFetcher):
            collator, renderer = self._collator, tracing.renderer
            if config.workers.num_workers:
                collator = collator.for_workers()
                renderer = renderer.for_workers()
            self._maker = BatchMaker(fetcher, renderer, collator, pipeline.threads)

    def _fetch(self) -> Callable[[BatchIndices], PendingBatch]:
        fetcher: Any = self._pipeline.fetcher
        if isinstance(fetcher, CompiledFetcher):
            fetcher.start_epoch(self._epoch_state.generators, self._epoch_state.seed or 0)
        return functools.partial(fetcher.fetch, pools=self._pools)

    def _new_queue(
        self, items: Iterator[Any], start: Callable[[Any], PendingBatch], ahead: int
    ) -> Prefetcher:
        pipeline = self._pipeline
        is_free = pipeline.config.workers.num_workers or self._sampling is None
        may_read_ahead = (lambda: True) if is_free else self._sampling.may_read_ahead  # type: ignore[union-attr]
        if self._results:
            may_read_ahead = self._results.has_arrived
        return Prefetcher(
            items,
            start,
            may_read_ahead,
            pipeline.threads,
            ahead,
            pipeline.memory_budget,
            self._meter,
            self._lookahead(),
        )

    def _lookahead(self) -> FileLookahead | None:
        fetcher, sampling = self._pipeline.fetcher, self._sampling
        if not (isinstance(fetcher, CompiledFetcher) and self._pools):
            return None
        return FileLookahead(
            fetcher,
            self._pools,
            (lambda: True) if sampling is None else sampling.may_read_far_ahead,
        )

    def _resume_generators(self, workers: int) -> None:
        """Keeps those of the saved generators that are for this many workers."""
        epoch_state, ending = self._epoch_state, f" of {workers}" if workers else HERE
        saved = {name: x for name, x in epoch_state.generators.items() if name.endswith(ending)}
        if epoch_state.delivered and not saved:
            self._builder.warning_log.once(DRAWN_ANEW)
        if (own := saved.get(HERE)) and not seeds.are_shared():
            seeds.set_states(own)
        epoch_state.generators = saved if workers else {HERE: None}

    def _start_workers(self, index_batches: Iterator[BatchIndices]) -> None:
        pipeline, epoch_state, pool, maker = (
            self._pipeline,
            self._epoch_state,
            self._workers,
            self._maker,
        )
        config, tracing = pipeline.config, pipeline.tracing
        assert tracing
        if pool.workers is None or pool.purpose != config.options:
            pool.shut_down()
            if maker.fetcher.when is not When.NEVER:
                hooks.prepare()
            pool.purpose = config.options
            pool.server = Server(maker, Transport(), config.options.needs_gpu_engine)
            pool.workers = Workers(
                config.workers,
                config.dataset,
                pool.server,
                epoch_state.seed or 0,
                pipeline.placement.pins,
            )
            pool.saved = dict(epoch_state.generators)
        with pipeline.placement.on_own_device():
            self._results = WorkerResults(pool, index_batches, config.workers, epoch_state.batches)
        retry = RetryInAWorker(config.workers, maker, epoch_state.seed or 0)
        submit = functools.partial(_submit, tracing.renderer, retry, self._pools)
        self._queue = self._new_queue(self._results, submit, 0)

    def _next_collated(self) -> Collated:
        if self._pipeline.guard:
            self._follow_changes()
        elif (
            self._checker
            and not self._results
            and self._sampling is not None
            and self._sampling.regroup()
        ):
            self._start_anew()
        if self._results:
            collated = self._from_workers(self._results)
        elif self._queue:
            collated = self._collator.collate(self._next_pending())
        else:
            collated = self._maker.make(next(self._index_batches), self._pools)  # type: ignore[arg-type]
            if collated.stats:
                self._note_reads(collated.stats.reads)
        self._account(collated)
        return collated

    def _next_pending(self) -> PendingBatch:
        assert self._queue
        pending = self._queue.next(self._pipeline.config.workers.timeout)
        if not getattr(self._close, "alive", True):
            raise SystemExit  # Only the interpreter's exit closes an unfinished epoch.
        return pending

    def _from_workers(self, results: WorkerResults) -> Collated:
        assert self._queue
        result: Result | None = self._queue.upcoming()
        try:
            pending = self._next_pending()
        except Exception as error:
            if not is_timeout(error):
                self._note_delivery(results, result)
            raise
        self._note_delivery(results, result)
        del result
        if not isinstance(pending, FinishedBatch):
            try:
                return self._collator.collate(pending)
            finally:
                del pending
        collated = pending.collated
        if collated.spare or not self._skipper:
            collated.batch = self._pipeline.placement.place(collated.batch)
        return collated

    def _note_delivery(self, results: WorkerResults, result: Result | None) -> None:
        results.note_delivery()
        if result is None:
            return
        self._epoch_state.generators.update(result.generators)
        if self._sampling is not None and not self._pipeline.config.workers.in_order:
            self._sampling.note_arrival(result.task)
        if stats := getattr(result.content, "stats", None):
            self._maker.fetcher.profile.add(stats)
            self._note_reads(stats.reads)
            if stats.reads.count:
                storage = self._pipeline.storage
                storage.depth = stats.reads.depth
                for _ in range(stats.reads.count):
                    storage.latency.note(stats.reads.seconds / stats.reads.count)

    def _note_reads(self, reads: Reads) -> None:
        self._meter.read_seconds += reads.seconds
        if (tracing := self._pipeline.tracing) and tracing.hints:
            tracing.hints.add(reads)
        if self._checker:
            self._checker.learn(reads)

    def _follow_changes(self) -> None:
        """Without workers, torch reads the dataset as it is when the batch is asked for."""
        assert self._queue and self._pipeline.guard
        if self._sampling is not None and self._sampling.regroup():
            self._start_anew()
        batch_indices = self._queue.upcoming()
        if batch_indices and (
            changes := self._pipeline.guard.changes(as_integers(batch_indices.indices))
        ):
            self._use(self._builder.rebuild(self._pipeline, changes))
            if self._pipeline.tracing:
                self._index_batches, self._queue = self._queue.unstarted(), None
            else:
                self._queue.start_over(self._fetch(), self._lookahead())

    def _start_anew(self) -> None:
        self._index_batches = None
        self.start()

    def _batch_of(self, sample: Any) -> Any:
        return self._collator.of_samples([sample])

    def _account(self, collated: Collated) -> None:
        report, meter, tracing = collated.report, self._meter, self._pipeline.tracing
        warning_log = report.warning_log | (tracing.warnings() if tracing else {})
        if isinstance(fetcher := self._pipeline.fetcher, CompiledFetcher) and fetcher.cached:
            warning_log |= fetcher.cached.lookup.all_warnings()
            fetcher.note_batch(self._pipeline.storage)
        for topic, text in warning_log.items():
            self._builder.warning_log.once(topic, text)
        meter.cache_hits += report.cache_hits
        meter.read_latency = self._pipeline.storage.latency.seconds
        meter.read_seconds += 0 if tracing else report.seconds.get("read", 0)
        for stage, seconds in report.seconds.items():
            meter.stages[stage] += seconds


def is_timeout(error: Exception) -> bool:
    """After one, the batch is still the next."""
    return str(error).startswith("DataLoader timed out")


def _submit(
    renderer: Renderer, retry: Retry, pools: ThreadPools | None, result: Result
) -> PendingBatch:
    if isinstance(result.content, ExceptionWrapper):
        result.content.reraise()
    if isinstance(result.content, TracedBatch):
        return renderer.submit(result.content, retry, pools)
    assert isinstance(result.content, Collated)
    if renderer.delivery and renderer.delivery.engine_for and not result.content.skipped:
        renderer.delivery.engine_for(())
    return FinishedBatch(result.content)


class _IndexReader(Iterator[BatchIndices]):
    """Unlike a generator, it survives an error in the sampler."""

    def __init__(
        self, indices: Iterator[Any], batched: bool, done: int, hints: FileHints | None
    ) -> None:
        self._hints = hints
        self._indices, self._batched, self._number = indices, batched, done

    def __next__(self) -> BatchIndices:
        indices = list(next(self._indices)) if self._batched else [next(self._indices)]
        self._number += 1
        return BatchIndices(indices, self._number, self._hints.of(indices) if self._hints else ())
