"""Chooses the engine and the way of collating, for known and traced datasets alike."""

import dataclasses
from typing import Any

from fastload._compile import workers
from fastload._device.buffers import BufferPool
from fastload._engines.engine import FieldSpec
from fastload._engines.gpu.resident import ResidentRows
from fastload._engines.selection.candidates import EngineConfig
from fastload._engines.selection.choice import EngineSelection, EngineSelector, Sampler
from fastload._ir.compiled_transform import CompiledTransform
from fastload._ir.operations import Size
from fastload._pipeline.config import Config
from fastload._pipeline.pipeline import Pipeline
from fastload._tracing.profile import TraceProfile
from fastload._tracing.torch.lazy_collate import LEAST_AREA


class Choices:
    """Keeps the choice of engine, and what has been learned of the collate_fn."""

    def __init__(self, buffers: BufferPool) -> None:
        self._selector = EngineSelector(buffers)
        self._collation: tuple[Any, TraceProfile] = None, TraceProfile()

    def with_collation(self, pipeline: Pipeline, area: float) -> Pipeline:
        """Gives a known dataset's collate_fn proxies, where that saves a copy of each image."""
        config, options = pipeline.config, pipeline.config.options
        is_for_gpu = pipeline.placement.uploader or options.needs_gpu_engine
        if config.stacks or not config.batched or not (is_for_gpu or area >= LEAST_AREA):
            return pipeline
        if self._collation[0] is not config.collate_fn:
            self._collation = config.collate_fn, TraceProfile()
        if self._collation[1].collate_needs_pixels and not options.needs_gpu_engine:
            return pipeline
        return dataclasses.replace(pipeline, collation=self._collation[1])

    def engine_for(
        self,
        pipeline: Pipeline,
        transforms: tuple[CompiledTransform, ...],
        size: Size | None,
        held: ResidentRows | None,
        sampler: Sampler,
        has_steps: bool = False,
    ) -> EngineSelection:
        options = pipeline.config.options
        wanted = EngineConfig(
            options.engine,
            FieldSpec(transforms, pipeline.output_spec_for(transforms[0]), size),
            wants_gpu=pipeline.placement.uploader is not None,
            threads=pipeline.threads,
            batch_size=pipeline.config.batch_size,
            approximate_decode=options.approximate_decode,
            holdings=held,
            has_steps=has_steps,
        )
        return self._selector.choose(wanted, sampler)


def ask_for_workers(config: Config, functions: list[Any]) -> bool:
    return config.workers.num_workers > 0 and any(map(workers.asks_for_worker, functions))
