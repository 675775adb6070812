"""Builds the pipeline of a dataset whose own code must run. It runs none of that code itself."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from torch.utils.data import IterableDataset, IterDataPipe

from fastload._cache.read.fetching import fetched
from fastload._cache.read.traced import TracedLookup
from fastload._compile.naming import described
from fastload._engines.gpu.resident import ResidentRows
from fastload._engines.selection.auto import BY_DEFAULT
from fastload._engines.selection.choice import EngineSelection
from fastload._ir.errors import Unsupported
from fastload._pipeline.caching import lookup_for
from fastload._pipeline.choices import Choices
from fastload._pipeline.config import Config
from fastload._pipeline.pipeline import Pipeline
from fastload._pipeline.traced.decisions import EngineChoice, Tracing, require_images, why_no_gain
from fastload._pipeline.traced.fetcher import TracingFetcher, When
from fastload._pipeline.traced.file_hints import FileHints
from fastload._pipeline.traced.renderer import Delivery, Renderer
from fastload._pipeline.traced.requests import request_for
from fastload._runtime.storage import Storage
from fastload._tracing.file_names import FileNames
from fastload._tracing.opening import Opener
from fastload._tracing.outputs import Output, only_converting
from fastload._tracing.profile import TraceProfile
from fastload._tracing.signature import signature_of


class NoGain(Unsupported):
    """Earlier batches have shown that, and the user has been told."""


class TracedDatasets:
    """Keeps what has been learned, and the renderer with its buffers, from epoch to epoch."""

    def __init__(self, choices: Choices, storage: Storage) -> None:
        self._storage = storage
        self._opener, self._hints = Opener(storage), FileHints(storage)
        self._choices = choices
        self._cache: TracedLookup | None = None
        self._signature: Any = None
        self._profile = TraceProfile()
        self._tracing: tuple[Any, Tracing] | None = None

    def require_gain(self, config: Config) -> None:
        """Raises Unsupported if the dataset cannot be traced, or has been seen not to gain."""
        dataset = config.dataset
        if isinstance(dataset, IterDataPipe):
            raise Unsupported(
                f"{described(dataset)} is a DataPipe, which only torch's loader can shard and seed."
            )
        if config.has_workers and self._tracing:
            return
        signature = type(dataset), signature_of(dataset), config.collate_fn
        if signature != self._signature:
            require_images(dataset, config.collate_fn)
            self._signature, self._profile = signature, TraceProfile()
            self._opener.names, self._hints = FileNames(), FileHints(self._storage)
        may_give_up = _when(config) is When.WHERE_IT_PAYS and not self._storage.latency.is_slow
        if may_give_up and self._profile.pays is False:
            raise NoGain(why_no_gain(dataset, self._profile))

    def build(self, pipeline: Pipeline) -> Pipeline:
        """Fills in the fetcher and the renderer. Raises Unsupported."""
        config, options = pipeline.config, pipeline.config.options
        self.require_gain(config)
        is_iterable = isinstance(config.dataset, IterableDataset)
        if options.needs_gpu_engine and (is_iterable or not config.batched):
            raise Unsupported("the GPU engines serve batches of a dataset that has indices.")
        cache, held = None, None
        if options.cache:
            cache = self._cache = lookup_for(TracedLookup, self._cache, options, config.dataset)
            pipeline = pipeline.with_cache(cache, cache.descriptions(), cache.flush)
            if options.resident and len((used := cache.used_so_far())[1]):
                held = ResidentRows.of(fetched(*used), used[1])
        if options.resident and not cache:
            raise Unsupported("a dataset of your own needs cache= as well, for its pixels.")
        if config.batched and not config.stacks and not is_iterable:
            pipeline = dataclasses.replace(pipeline, collation=self._profile)

        key: Any = (
            self._profile,
            cache,
            held,
            options,
            pipeline.placement,
            config.workers,
            config.batch_size,
        )
        if self._tracing is None or self._tracing[0] != (key := (*key, config.stacks)):
            self._tracing = key, self._new_tracing(pipeline, cache, held)
        tracing = dataclasses.replace(self._tracing[1], dataset=config.dataset, hints=self._hints)
        settings = options.skips_errors, cache, options.approximate_decode, self._profile
        fetcher = TracingFetcher(
            config.dataset, tracing.when, config.batched, *settings, self._opener
        )
        is_named = options.engine != "auto" or held
        return dataclasses.replace(
            pipeline,
            fetcher=None if is_iterable else fetcher,  # Each pass over it needs its own.
            tracing=tracing,
            engine_name="resident" if held else options.engine if is_named else "cpu",
            reason="it was asked for" if is_named else _why_the_cpu(tracing, is_iterable),
        )

    def _new_tracing(
        self,
        pipeline: Pipeline,
        cache: TracedLookup | None,
        held: ResidentRows | None,
    ) -> Tracing:
        config, options = pipeline.config, pipeline.config.options
        engine, delivery = None, None
        if isinstance(config.dataset, IterableDataset):
            is_delivered = config.stacks and not config.workers.num_workers
        else:
            is_delivered = config.batched
            may_use_gpu = pipeline.placement.uploader and options.engine != "cpu"
            if is_delivered and (options.needs_gpu_engine or may_use_gpu):
                named = "resident=True" if options.resident else f"engine={options.engine!r}"
                select = functools.partial(_select, self._choices, pipeline, cache, held)
                engine = EngineChoice(select, named if options.needs_gpu_engine else None)
        if is_delivered:
            delivery = Delivery(pipeline.placement, not config.stacks, self._profile, engine)
        renderer = Renderer(cache, options.approximate_decode, delivery)
        return Tracing(_when(config), self._profile, renderer, engine)


def _when(config: Config) -> When:
    options = config.options
    is_optional = options.engine == "auto" and not (options.cache or options.resident)
    return When.WHERE_IT_PAYS if is_optional else When.ALWAYS


def _why_the_cpu(tracing: Tracing, is_iterable: bool) -> str:
    if is_iterable:
        return "an IterableDataset's images are rendered where it is read"
    if tracing.engine:
        return BY_DEFAULT
    return "the batches are not bound for a GPU"


def _select(
    choices: Choices,
    pipeline: Pipeline,
    cache: TracedLookup | None,
    held: ResidentRows | None,
    outputs: Sequence[Output],
) -> EngineSelection:
    """A GPU engine is checked on these images, with all their operations as steps."""
    compiled, size = only_converting(outputs[0].compiled, False), outputs[0].size
    alike = [x.then((), size) for x in outputs if x.compiled.fractional == compiled.fractional]
    return choices.engine_for(
        pipeline, (compiled,), size, held, lambda _: request_for(alike, cache), True
    )
