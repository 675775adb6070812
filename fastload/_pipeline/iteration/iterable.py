"""A traced IterableDataset. torch's own loader runs the workers, and each makes whole batches."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from torch.utils import data

from fastload._pipeline.collate import Collated, Collator
from fastload._pipeline.iteration.stock import StockBatches
from fastload._pipeline.pending import BatchIndices
from fastload._pipeline.pipeline import Pipeline, flush_cache
from fastload._pipeline.state.cursor import EpochState
from fastload._pipeline.traced.fetcher import When
from fastload._pipeline.traced.iterable import IterableFetcher
from fastload._pipeline.traced.maker import BatchMaker
from fastload._pipeline.traced.renderer import Renderer
from fastload._runtime.stats import Meter
from fastload._runtime.warning_log import WarningLog
from fastload._tracing import hooks
from fastload._tracing.profile import TraceProfile


@dataclasses.dataclass
class _Batched(data.IterableDataset[Any]):
    dataset: Any
    worker_init_fn: Any
    batch_size: int
    drop_last: bool
    when: When
    approximate_decode: bool
    profile: TraceProfile
    renderer: Renderer
    collator: Collator
    threads: int

    def __iter__(self) -> Iterator[Collated]:
        settings = self.batch_size, self.drop_last, self.when, self.approximate_decode
        fetcher: Any = IterableFetcher(
            iter(self.dataset), *settings, self.renderer.cache, self.profile
        )
        maker = BatchMaker(fetcher, self.renderer, self.collator, self.threads)
        cache = self.renderer.cache if data.get_worker_info() else None
        if cache:
            cache.begin_batch_in_worker(1)

        def make() -> Collated:
            try:
                return maker.make(BatchIndices([]))
            except StopIteration:
                if cache:
                    cache.flush()
                raise

        return iter(make, None)  # Unlike a generator, it survives an error. The fetcher ends it.


def _start(worker: int) -> None:
    """To the user's code, the worker is the one that torch's loader would have started."""
    info: Any = data.get_worker_info()
    batched = info.dataset
    object.__setattr__(info, "dataset", batched.dataset)
    if batched.worker_init_fn:
        batched.worker_init_fn(worker)


def _as_it_is(batch: Any) -> Any:
    return batch


class IterableBatches(StockBatches):
    def __init__(
        self,
        loader: data.DataLoader[Any],
        pipeline: Pipeline,
        epoch_state: EpochState,
        warning_log: WarningLog,
        kept: Any,
        meter: Meter,
    ) -> None:
        """`loader` is of torch's own class, and is changed."""
        config, options = pipeline.config, pipeline.config.options
        assert pipeline.tracing
        hooks.prepare()
        self._tracing, self._pipeline = pipeline.tracing, pipeline
        self._is_remote, self._meter = config.workers.num_workers > 0, meter
        placement = None if self._is_remote else pipeline.placement
        batched = _Batched(
            loader.dataset,
            loader.worker_init_fn,
            config.batch_size,
            loader.drop_last,
            pipeline.tracing.when,
            options.approximate_decode,
            pipeline.tracing.profile,
            pipeline.tracing.renderer,
            Collator(config.collate_fn, config.batched, config.stacks, False, placement),
            pipeline.threads,
        )
        vars(loader).update(
            dataset=batched,
            batch_size=None,
            batch_sampler=None,
            drop_last=False,
            collate_fn=_as_it_is,
            worker_init_fn=_start,
            pin_memory=loader.pin_memory and self._is_remote,  # Here the placement pins.
        )
        super().__init__(loader, pipeline.placement, epoch_state, warning_log, kept)

    def next(self) -> Any:
        try:
            collated = self._take()
        except StopIteration:
            flush_cache(self._pipeline, self._warning_log)
            raise
        if self._is_remote:
            self._tracing.profile.add(collated.stats)
        for topic, text in (collated.report.warning_log | self._tracing.warnings()).items():
            self._warning_log.once(topic, text)
        self._meter.cache_hits += collated.report.cache_hits
        if self._is_remote:
            return self._placement.place(collated.batch)
        for stage, seconds in collated.report.seconds.items():
            self._meter.stages[stage] += seconds
        return collated.batch
