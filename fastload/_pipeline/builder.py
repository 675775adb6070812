"""Builds each epoch's pipeline: a known dataset's, a traced one's, or else torch's own."""

import dataclasses
import os

import torch

from fastload._device import cuda
from fastload._device.buffers import BufferPool
from fastload._device.placement import Placement
from fastload._device.upload import Uploader
from fastload._ir.errors import Unsupported
from fastload._pipeline.choices import Choices
from fastload._pipeline.compiled.builder import KnownDatasets
from fastload._pipeline.config import Config, Options, current_folder
from fastload._pipeline.pipeline import Pipeline
from fastload._pipeline.traced.builder import NoGain, TracedDatasets
from fastload._runtime import memory
from fastload._runtime.cores import default_threads
from fastload._runtime.installation import option
from fastload._runtime.storage import Storage
from fastload._runtime.warning_log import WarningLog


class PipelineBuilder:
    """Holds what one loader keeps from epoch to epoch, in one process."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self.warning_log = WarningLog()
        buffers = BufferPool()
        choices = Choices(buffers)
        self._known = KnownDatasets(buffers, choices)
        self._storage = Storage()
        self._traced = TracedDatasets(choices, self._storage)
        self._uploaders: dict[torch.device, Uploader] = {}
        # Later, the loader's own idle buffers would count against it.
        self._memory_budget = memory.free_bytes()

    def build(self, config: Config) -> Pipeline:
        if not config.workers.persistent_workers:  # Those stay where they started.
            self._known.folder = current_folder()
        self._memory_budget = max(self._memory_budget, memory.free_bytes())
        return self._build(config, None)

    def require_gain(self, config: Config) -> None:
        """Raises Unsupported if the dataset cannot be traced, or has been seen not to gain."""
        self._traced.require_gain(config)

    def rebuild(self, old: Pipeline, changes: set[str]) -> Pipeline:
        """For the rest of an epoch, in which the dataset has changed."""
        new = self._build(old.config, None if "samples" in changes else old)
        for warning in new.warnings:
            self.warning_log.once(warning)
        return new if new.fetcher else new.untraced()

    def _build(self, config: Config, same_samples: Pipeline | None) -> Pipeline:
        options = config.options
        threads = memory.affordable_threads(options.threads or default_threads())
        pipeline = Pipeline(
            config, self._placement(config), threads, self._memory_budget, self._storage
        )
        if options.cache_resolution and not options.cache:
            given = option("cache_resolution", options.cache_resolution)
            warning = f"{given} does nothing without {option('cache')}."
            pipeline = dataclasses.replace(pipeline, warnings=(warning,))
        if options.engine == "stock" and options.cache:
            pipeline = pipeline.without_cache(f"{option('engine', 'stock')} reads the files")
        elif options.engine != "stock":
            try:
                with torch.device("cpu"):
                    known = self._known.build(pipeline, same_samples)
                    pipeline = known or self._traced.build(pipeline)
                if not known and (obstacle := self._known.obstacle):
                    pipeline = dataclasses.replace(pipeline, details=(f"Traced: {obstacle}",))
                return pipeline
            except Unsupported as cause:
                warning, reason = fallback_warning(options, cause, "torch"), str(cause).rstrip(".")
                warnings = () if isinstance(cause, NoGain) else (warning,)
                pipeline = dataclasses.replace(pipeline, reason=reason, warnings=warnings)
        return pipeline.untraced() if options.skips_errors else pipeline

    def _placement(self, config: Config) -> Placement:
        options = config.options
        device = options.device
        if device is None:
            is_bound_for_gpu = config.pin_memory or options.needs_gpu_engine
            device = torch.device("cuda" if is_bound_for_gpu and cuda.available() else "cpu")
        uploader = None
        if device.type == "cuda":
            if not cuda.available():
                raise RuntimeError(
                    f"device={str(device)!r} was asked for, but torch finds no GPU: "
                    f"{'. '.join(cuda.absence())}, or use device='auto'."
                )
            device = cuda.resolve(device, may_guess=options.device is None)
            if device not in self._uploaders:
                self._uploaders[device] = Uploader(cuda.side_of(device), self.warning_log)
            uploader = self._uploaders[device]
        return Placement(
            device,
            uploader,
            moves_all=options.device is not None,
            pins=config.pin_memory and _can_pin(),
            dtype=options.dtype,
            channels_last=options.channels_last,
            batched=config.batched,
            is_decided=options.device is not None,
        )


def fallback_warning(options: Options, cause: Unsupported, library: str) -> str:
    """Raises RuntimeError if an engine was asked for by name, or resident=True."""
    if options.resident:
        raise RuntimeError(f"resident=True cannot serve this loader: {cause}") from None
    if options.engine != "auto":
        raise RuntimeError(
            f"engine={options.engine!r} cannot serve this loader: {cause} "
            f"With engine='auto', {library}'s own loader takes over."
        ) from None
    return f"Using {library}'s own loader{', without the cache' if options.cache else ''}: {cause}"


def _can_pin() -> bool:
    xpu = getattr(torch, "xpu", None)
    return torch.cuda.is_available() or bool(xpu and xpu.is_available())
