"""Builds the pipeline of a dataset whose code is known, and so need not run."""

import dataclasses
import functools
from typing import Any

import numpy as np
from torch.utils.data import default_collate, default_convert

from fastload._cache.format.maps import Maps
from fastload._cache.read.fetching import fetched
from fastload._compile import workers
from fastload._compile.datasets import table as compiling
from fastload._compile.datasets.guard import DatasetGuard
from fastload._compile.datasets.leaves import Leaf, Precompiled
from fastload._compile.datasets.table import Part, Table, Tensors
from fastload._device.buffers import BufferPool
from fastload._device.resident import ResidentTensors
from fastload._engines.gpu.resident import ResidentRows
from fastload._ir import draws
from fastload._ir.compiled_transform import CompiledTransform
from fastload._ir.errors import Unsupported
from fastload._ir.operations import Size
from fastload._ir.request import Request
from fastload._ir.sources import Indexing, Sources, have_pixels
from fastload._pipeline.choices import Choices, ask_for_workers
from fastload._pipeline.compiled.cached_files import CachedFiles
from fastload._pipeline.compiled.fetcher import CompiledFetcher, SeenDraws
from fastload._pipeline.compiled.known_cache import KnownCache
from fastload._pipeline.compiled.reading import Reading
from fastload._pipeline.compiled.tensors import TensorFetcher
from fastload._pipeline.config import Config, current_folder
from fastload._pipeline.pipeline import Pipeline
from fastload._pipeline.read_ahead import Blocks, ReadAhead
from fastload._runtime import seeds

_Reading = tuple[tuple[Indexing, list[Leaf]], list[Part]]


class KnownDatasets:
    """Keeps what a cache holds of the dataset, and resident tensors, from epoch to epoch."""

    def __init__(self, buffers: BufferPool, choices: Choices) -> None:
        self.folder = current_folder()  # Where relative paths start.
        self._buffers, self._choices = buffers, choices
        self._cache = KnownCache()
        self._seen = SeenDraws()
        self.obstacle = ""  # What kept the transform of a known dataset from being compiled.
        self._at_start: _Reading | None = None
        self._tensors: ResidentTensors | None = None

    def build(self, pipeline: Pipeline, same_samples: Pipeline | None) -> Pipeline | None:
        """The pipeline of a dataset that fits into a table. None for any other."""
        config = pipeline.config
        dataset, options = config.dataset, config.options
        if tensors := compiling.compile_tensors(dataset):
            return _guarded(self._gathered(pipeline, tensors), None)
        # Persistent workers would have the dataset as it was when they started.
        found = self._at_start if config.has_workers else self._read(dataset, same_samples)
        self._at_start = found if config.workers.persistent_workers else None
        if found is None:
            return None
        listing, parts = found
        indexing, leaves = listing
        functions = [
            config.collate_fn,
            *{id(x.target_transform): x.target_transform for x in parts}.values(),
        ]
        if self._needs_workers(config, functions):
            return None

        table, cached = compiling.assemble(indexing, leaves, parts, self.folder), None
        if options.cache and all(leaf.records is not None for leaf in leaves):
            pipeline = pipeline.without_cache("the images are in memory, or in a cache, already")
        elif options.cache:
            cached = self._cache.open(pipeline, table, leaves)
            pipeline = pipeline.with_cache(cached.lookup, self._cache.descriptions, cached.flush)
        sources = cached.sources if cached else table.sources
        transforms = tuple(part.transform.compiled for part in table.parts)
        held = None
        if options.resident:
            rows = indexing.all_rows()
            held = ResidentRows.of(fetched(sources, rows), rows)
        size = _common_size(table.sources, transforms)
        sampler = functools.partial(some_samples, table, cached=cached)
        sizes = {size or compiled.size or (0, 0) for compiled in transforms}
        if not isinstance(dataset, Precompiled):
            pipeline = self._choices.with_collation(pipeline, min(h * w for h, w in sizes))
        choice = self._choices.engine_for(pipeline, transforms, size, held, sampler)
        pipeline = pipeline.with_engine(choice)
        assert pipeline.engine
        read_ahead = None
        if any(isinstance(x, Maps) for x in sources.memories) and not held:
            read_ahead = ReadAhead(Blocks.of(getattr(config.sampler, "sampler", None), indexing))
        fetcher = CompiledFetcher(
            table,
            pipeline.engine,
            choice.spec,
            read_ahead,
            cached,
            self._cache.note_batch,
            config,
            self._seen,
        )
        return _guarded(
            dataclasses.replace(pipeline, fetcher=fetcher, listing=listing), same_samples
        )

    def _needs_workers(self, config: Config, functions: list[Any]) -> bool:
        """Whether the user's functions cannot run here as they would in a worker."""
        if _sets_up_workers(config) or ask_for_workers(config, functions):
            return True
        if not config.workers.num_workers:
            return False
        is_collated = config.batched and not (
            config.stacks or isinstance(config.dataset, Precompiled)
        )
        if is_collated and not workers.only_arranges(config.collate_fn):
            return True  # Its work must not move to the thread that feeds the GPU.
        if config.has_workers:
            return False
        own = {*map(id, (*functions, config.workers.worker_init_fn))}
        own -= {*map(id, (None, default_collate, default_convert))}
        # They get a worker's generators in place of the global ones, which a thread may be using.
        return bool(own) and (self._seen.between_images or seeds.are_shared())

    def _read(self, dataset: Any, same_samples: Pipeline | None) -> _Reading | None:
        listing, self.obstacle = same_samples.listing if same_samples else None, ""
        try:
            listing = listing or compiling.compile_leaves(dataset)
            return listing, compiling.compile_parts(listing[1])
        except Unsupported as cause:
            self.obstacle = str(cause) if listing else ""
            return None

    def _gathered(self, pipeline: Pipeline, tensors: Tensors) -> Pipeline:
        """The pipeline of a TensorDataset. Raises Unsupported."""
        config, placement = pipeline.config, pipeline.placement
        options, resident = config.options, None
        names_gpu_engine = options.needs_gpu_engine and not options.resident
        if not config.stacks or names_gpu_engine or _sets_up_workers(config):
            raise Unsupported(
                "a TensorDataset is gathered by the cpu engine, in default batches and "
                "without a worker_init_fn."
            )
        if options.resident and (uploader := placement.uploader):
            if not (self._tensors and self._tensors.holds(tensors.tensors, uploader)):
                self._tensors = None  # The old copies are freed first.
                self._tensors = ResidentTensors(tensors.tensors, uploader)
            placement, resident = dataclasses.replace(placement, moves_all=True), self._tensors
        pipeline = dataclasses.replace(
            pipeline,
            placement=placement,
            fetcher=TensorFetcher(config, tensors, placement, self._buffers, resident),
            engine_name="resident" if resident else "cpu",
            reason="there is nothing to decode",
        )
        return pipeline.without_cache("the tensors are in memory") if options.cache else pipeline


def some_samples(table: Table, count: int, cached: CachedFiles | None = None) -> Request:
    """Samples from all over the dataset, found without the sampler or any random generator."""
    length = table.indexing.length
    rows = table.indexing.resolve(np.arange(0, length, max(-(-length // count), 1)))
    rows = rows[rows >= 0]  # A bad index is for its own batch to raise.
    request, transforms = (
        Request(fetched(table.sources, rows), rows),
        [x.transform.compiled for x in table.parts],
    )
    is_fixed = all(compiled.size and not compiled.is_random for compiled in transforms)
    if is_fixed and not cached:
        return request
    read, sizes = Reading(request, None, cached).result()
    request = read if cached else request
    if is_fixed:
        return request
    return draws.with_examples(request, [compiled.program for compiled in transforms], sizes)


def _common_size(sources: Sources, transforms: tuple[CompiledTransform, ...]) -> Size | None:
    """The size of every result, if the transforms tell, or the originals are known to be alike."""
    records = sources.records
    if all(compiled.size for compiled in transforms):
        return transforms[0].size if len({compiled.size for compiled in transforms}) == 1 else None
    if records is None or not len(records):
        return None
    first = records["original_size"][0]
    if not have_pixels(records).all() or (records["original_size"] != first).any():
        return None
    sizes = {compiled.size_for((int(first[0]), int(first[1]))) for compiled in transforms}
    return sizes.pop() if len(sizes) == 1 else None


def _guarded(pipeline: Pipeline, same_samples: Pipeline | None) -> Pipeline:
    config, guard = pipeline.config, same_samples and same_samples.guard
    if config.workers.num_workers or isinstance(config.dataset, Precompiled):
        return pipeline
    if guard:
        guard.accept_transforms()
    return dataclasses.replace(pipeline, guard=guard or DatasetGuard(config.dataset))


def _sets_up_workers(config: Config) -> bool:
    return config.workers.num_workers > 0 and workers.sets_up_workers(config.workers.worker_init_fn)
