"""What runs where, in one epoch."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from fastload._cache.read.lookup import CacheLookup
from fastload._compile.datasets.guard import DatasetGuard
from fastload._compile.datasets.leaves import Leaf
from fastload._device.placement import Placement
from fastload._engines.engine import Engine, FieldSpec, OutputSpec
from fastload._engines.selection.auto import AutoEngine
from fastload._engines.selection.choice import EngineSelection
from fastload._ir.compiled_transform import CompiledTransform
from fastload._ir.sources import Indexing
from fastload._pipeline.compiled.fetcher import CompiledFetcher
from fastload._pipeline.compiled.tensors import TensorFetcher
from fastload._pipeline.config import Config
from fastload._pipeline.traced.decisions import Tracing
from fastload._pipeline.traced.fetcher import TracingFetcher, When
from fastload._pipeline.traced.renderer import Renderer, output_spec_for
from fastload._runtime.storage import Storage
from fastload._runtime.warning_log import WarningLog
from fastload._tracing.opening import Opener
from fastload._tracing.profile import TraceProfile


@dataclass(frozen=True)
class Pipeline:
    """An epoch's fetcher, engine and placement, and the reasons for them."""

    config: Config
    placement: Placement
    threads: int
    memory_budget: int  # The memory that it may count on, in bytes.
    storage: Storage
    fetcher: CompiledFetcher | TensorFetcher | TracingFetcher | None = (
        None  # None for torch's loader.
    )
    tracing: Tracing | None = None
    engine: Engine | None = None  # None where each batch gets a cpu engine to suit it.
    spec: FieldSpec | None = None  # What that engine was chosen for.
    engine_name: str = "stock"
    reason: str = "it was asked for"
    warnings: tuple[str, ...] = ()
    caches: tuple[str, ...] = ()  # What the dataset takes from the cache.
    cache: CacheLookup | None = None
    flush_cache: Callable[[], None] | None = None  # For the end of the epoch.
    details: tuple[str, ...] = ()  # Of the choice of fetcher and engine.
    guard: DatasetGuard | None = None  # Where working ahead must not show.
    listing: tuple[Indexing, list[Leaf]] | None = None  # A known dataset's samples.
    # Set where a collate_fn gets proxies for the engine's images. It learns how that goes.
    collation: TraceProfile | None = None

    def as_learned(self) -> "Pipeline":
        """With the engine that the batches have led to so far."""
        tracing = self.tracing
        if tracing and (cause := tracing.why_no_gain()):
            return dataclasses.replace(self, engine_name="stock", reason=cause.rstrip("."))
        choice = tracing and tracing.engine and tracing.engine.selection
        pipeline = self.with_engine(choice) if choice else self
        if not isinstance(auto := pipeline.engine, AutoEngine):
            return pipeline
        details = *pipeline.details, *auto.details, *([f"Faster: {auto.hint}"] if auto.hint else [])
        return dataclasses.replace(
            pipeline, engine_name=auto.name, reason=auto.reason, details=details
        )

    def with_engine(self, choice: EngineSelection) -> "Pipeline":
        return dataclasses.replace(
            self,
            engine=choice.engine,
            spec=choice.spec,
            engine_name=choice.engine.name,
            reason=choice.reason,
            warnings=(*self.warnings, *choice.warnings),
            details=(*self.details, *choice.details),
        )

    def with_cache(
        self, cache: CacheLookup, descriptions: list[str], flush: Callable[[], None]
    ) -> "Pipeline":
        warnings, caches = (*self.warnings, *cache.warnings), tuple(descriptions)
        return dataclasses.replace(
            self, warnings=warnings, caches=caches, cache=cache, flush_cache=flush
        )

    def without_cache(self, cause: str) -> "Pipeline":
        warnings = (*self.warnings, f"The cache is not used: {cause}.")
        return dataclasses.replace(self, warnings=warnings, caches=(f"not used, because {cause}",))

    def untraced(self) -> "Pipeline":
        """The dataset's code as it is, but in batches of ours, whose bad samples can be skipped."""
        config = self.config
        fetcher = TracingFetcher(
            config.dataset,
            When.NEVER,
            config.batched,
            config.options.skips_errors,
            opener=Opener(self.storage),
        )
        tracing = Tracing(When.NEVER, fetcher.profile, Renderer(None, False))
        return dataclasses.replace(self, fetcher=fetcher, tracing=tracing)

    def output_spec_for(self, compiled: CompiledTransform) -> OutputSpec:
        if self.config.stacks or self.collation:
            return output_spec_for(self.placement, compiled, not self.config.stacks)
        return OutputSpec(compiled.dtype, stacked=False)


def flush_cache(pipeline: Pipeline, warning_log: WarningLog) -> None:
    """At the end of an epoch, so that the next finds all that this one has offered."""
    if pipeline.cache and pipeline.flush_cache:
        pipeline.flush_cache()
        for topic, text in pipeline.cache.all_warnings().items():
            warning_log.once(topic, text)
