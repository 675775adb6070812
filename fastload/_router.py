"""Decides, at the start of each epoch, what runs where."""

import dataclasses
import functools
import os
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from fastload import _core
from fastload._cache.binding import Binder
from fastload._capture import source as capture
from fastload._capture import workers
from fastload._capture.datasets import innermost
from fastload._capture.identity import Unsupported
from fastload._capture.source import Source
from fastload._capture.transforms import is_transform
from fastload._custom.capture import Capturer, some_drafts
from fastload._custom.dataset import Fetcher
from fastload._custom.reading import Reading
from fastload._custom.shelf import Shelf
from fastload._custom.workers import Task, Workers
from fastload._delivery import cuda
from fastload._delivery.buffers import BufferPool
from fastload._delivery.placement import Placement
from fastload._delivery.upload import Uploader
from fastload._engines.choice import Choice, Chooser, Request
from fastload._engines.cores import default_threads
from fastload._engines.engine import Form, Work
from fastload._notices import Notices
from fastload._options import Options
from fastload._recipe.operations import Size
from fastload._recipe.recipe import Recipe
from fastload._route import Drafted, Images, InWorkers, Route
from fastload._source import RecordKind

_TRIAL_SAMPLES = 16


class Router:
    """Holds what one loader keeps from epoch to epoch, in one process."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self.notices = Notices()
        self._buffers = BufferPool()
        self._chooser = Chooser(self._buffers)
        self._binder = Binder()
        self._capturer = Capturer()
        self._shelf = Shelf()
        self._uploaders: dict[torch.device, Uploader] = {}

    def route(self, loader: Any) -> Route:
        options = Options.of(loader)
        placement, threads = self._placement(loader, options), options.threads or default_threads()
        route = Route(placement, options.skips_errors, threads, self._buffers)
        if options.engine == "stock":
            return route.without_cache("engine='stock' reads the files") if options.cache else route
        try:
            with torch.device("cpu"):
                return self._native(loader, options, route)
        except Unsupported as cause:
            warning = fallback_notice(options, cause, "torch")
            return dataclasses.replace(route, reason=str(cause).rstrip("."), warnings=(warning,))

    def _native(self, loader: Any, options: Options, route: Route) -> Route:
        """Raises Unsupported."""
        if tensors := capture.capture_tensors(loader.dataset):
            if not _stacks(loader) or options.engine == "dali" or _sets_up_workers(loader):
                raise Unsupported(
                    "a TensorDataset is gathered by the cpu engine, in default batches and "
                    "without a worker_init_fn."
                )
            route = dataclasses.replace(route, native=tensors, reason="there is nothing to decode")
            return route.without_cache("the tensors are in memory") if options.cache else route
        try:
            indexing, leaves = capture.capture_leaves(loader.dataset)
        except Unsupported:
            return self._custom(loader, options, route)
        try:
            parts = capture.capture_parts(leaves)
            callbacks = [loader.collate_fn, *(part.target_transform for part in parts)]
            if _sets_up_workers(loader) or _in_workers(loader, callbacks):
                raise Unsupported("its functions need real workers.")
        except Unsupported:
            if not all(is_transform(leaf.dataset.transform) for leaf in leaves):
                raise
            return self._custom(loader, options, route)

        if options.cache:
            attached = self._binder.attach(options.cache, indexing, leaves, parts)
            leaves, route = attached.leaves, route.with_cache(attached)
        source = capture.assemble(indexing, leaves, parts)
        recipes = tuple(part.transform.recipe for part in source.parts)
        request = _request(loader, options, recipes, _common_size(source, recipes), route)
        choice = self._chooser.choose(request, lambda: _trial(source))
        native = Images(source, choice.engine, request.form.stacked)
        return _announcing(route, native, choice, options, any(leaf.files for leaf in leaves))

    def _custom(self, loader: Any, options: Options, route: Route) -> Route:
        """Raises Unsupported."""
        dataset = loader.dataset

        def needs_workers(reading: Reading) -> bool:
            asks = reading.asks_for_worker or _in_workers(loader, _target_transforms(dataset))
            return _sets_up_workers(loader) or (asks and loader.num_workers > 0)

        def run(reading: Reading, tasks: list[Task]) -> list[Any]:
            count = min(len(tasks), loader.num_workers)
            if len(tasks) > 1 or needs_workers(reading):
                return list(Workers(loader, dataset, count).run(tasks))
            return [task(dataset) for task in tasks]

        custom = self._capturer.capture(
            dataset, lambda reading, tasks: run(reading, tasks) if needs_workers(reading) else []
        )
        is_optional = custom.needs_python and options.engine == "auto" and not options.cache
        if is_optional and not custom.repays_going_back_to_python(_batch_size(loader)):
            obstacle = next((f"{x.obstacle}, and " for x in custom.transforms if x.rest), "")
            raise Unsupported(
                f"{obstacle}these images and batches are too small to gain from a hand-over."
            )
        shelf = self._shelf = self._shelf if options.cache else Shelf()
        if options.cache:
            shelf.bind(options.cache, self._capturer.files(dataset, custom, run), custom.transforms)
            route = route.with_cache(shelf)
        is_remote = needs_workers(custom.reading)
        recovers_there = is_remote and custom.reading.catches
        if custom.needs_python or recovers_there or _in_workers(loader, [loader.collate_fn]):
            if options.engine == "dali":
                raise Unsupported("Python code goes on from the pixels, on the CPU.")
            fetcher = Fetcher(dataset, options.cache, options.approximate_decode, route.threads)
            fetcher.adopt(self._capturer, custom, shelf, self.notices)
            return _partly(route, InWorkers(custom, fetcher))

        def trial() -> Work:
            (drafts,) = run(custom.reading, [functools.partial(some_drafts, custom)])
            rows = np.arange(len(drafts))
            return Work(shelf.store(drafts), rows, rows.view(np.uint64), key=0)

        request = _request(loader, options, tuple(x.recipe for x in custom.transforms), None, route)
        choice = self._chooser.choose(request, trial)
        native = Drafted(custom, shelf, choice.engine, request.form.stacked, is_remote)
        return _announcing(route, native, choice, options, reads_files=True)

    def _placement(self, loader: Any, options: Options) -> Placement:
        device = options.device
        if device is None:
            device = torch.device("cuda" if loader.pin_memory and cuda.available() else "cpu")
        uploader = None
        if device.type == "cuda":
            if not cuda.available():
                raise RuntimeError(
                    f"device={loader.device!r} was asked for, but torch finds no GPU. Check the "
                    "driver and that torch is a CUDA build, or use device='auto'."
                )
            device = cuda.resolve(device)
            if device not in self._uploaders:
                self._uploaders[device] = Uploader(cuda.Cuda(device))
            uploader = self._uploaders[device]
        return Placement(
            device,
            uploader,
            moves_all=options.device is not None,
            pins=bool(loader.pin_memory) and _can_pin(),
            dtype=options.dtype,
            channels_last=options.channels_last,
            batched=loader.batch_sampler is not None,
        )


def fallback_notice(options: Options, cause: Unsupported, library: str) -> str:
    """Raises RuntimeError if an engine was asked for by name."""
    if options.engine != "auto":
        raise RuntimeError(
            f"engine={options.engine!r} cannot serve this loader: {cause} "
            f"With engine='auto', {library}'s own loader takes over."
        ) from None
    return f"Using {library}'s own loader{', without the cache' if options.cache else ''}: {cause}"


def _can_pin() -> bool:
    xpu = getattr(torch, "xpu", None)
    return torch.cuda.is_available() or bool(xpu and xpu.is_available())


def _sets_up_workers(loader: Any) -> bool:
    return loader.num_workers > 0 and workers.sets_up_workers(loader.worker_init_fn)


def _in_workers(loader: Any, callbacks: list[Any]) -> bool:
    return loader.num_workers > 0 and any(map(workers.asks_for_worker, callbacks))


def _target_transforms(dataset: Any) -> list[Any]:
    return [getattr(inner, "target_transform", None) for inner in innermost(dataset)]


def _announcing(
    route: Route, native: Images | Drafted, choice: Choice, options: Options, reads_files: bool
) -> Route:
    warnings = list(route.warnings)
    if choice.is_warning:
        warnings.append(f"Using the cpu engine: {choice.reason}.")
    if not _core.libjpeg_version() and reads_files:
        warnings.append(
            "This build has no libjpeg-turbo, so Pillow decodes whole images, which is slower. "
            "Run scripts/install-libjpeg.sh in the checkout, and install fastload again."
        )
    if options.device is None and not route.placement.uploader and cuda.available():
        warnings.append(
            "Batches arrive on the CPU, though there is a GPU. With device='cuda' they arrive "
            "on it, ahead of time. device='cpu' keeps them here without this notice."
        )
    return dataclasses.replace(route, native=native, reason=choice.reason, warnings=tuple(warnings))


def _partly(route: Route, native: InWorkers) -> Route:
    warnings = [
        f"Only the start of the transform is sped up: {x.obstacle}. From there on it runs in "
        "Python, in parallel if num_workers is set."
        for x in native.custom.transforms
        if x.rest
    ]
    reason = "Python code needs the pixels on the CPU"
    return dataclasses.replace(
        route, native=native, reason=reason, warnings=(*route.warnings, *warnings)
    )


def _batch_size(loader: Any) -> int:
    """A guess where the batch sampler does not say."""
    unknown = 1 if loader.batch_sampler is None else 32
    return loader.batch_size or getattr(loader.batch_sampler, "batch_size", None) or unknown


def _stacks(loader: Any) -> bool:
    return loader.batch_sampler is not None and loader.collate_fn is default_collate


def _request(
    loader: Any, options: Options, recipes: tuple[Recipe, ...], size: Size | None, route: Route
) -> Request:
    placement = route.placement
    if _stacks(loader):
        dtype = options.dtype or recipes[0].dtype
        form = Form(dtype, True, options.channels_last, placement.pins, placement.uploader)
    else:
        form = Form(recipes[0].dtype, stacked=False)
    return Request(
        options.engine,
        recipes,
        form,
        wants_gpu=placement.uploader is not None,
        threads=route.threads,
        batch_size=_batch_size(loader),
        approximate_decode=options.approximate_decode,
        size=size,
    )


def _common_size(source: Source, recipes: tuple[Recipe, ...]) -> Size | None:
    """The size of every result, where it follows from originals that are known to be alike."""
    records = source.store.records
    if records is None or not len(records) or all(recipe.size for recipe in recipes):
        return None
    first = records["original_size"][0]
    if (records["kind"] == RecordKind.FILE).any() or (records["original_size"] != first).any():
        return None
    sizes = {recipe.size_for((int(first[0]), int(first[1]))) for recipe in recipes}
    return sizes.pop() if len(sizes) == 1 else None


def _trial(source: Source) -> Work:
    """Samples from all over the dataset, found without the sampler or any random generator."""
    length = source.indexing.length
    rows = source.indexing.resolve(np.arange(0, length, max(-(-length // _TRIAL_SAMPLES), 1)))
    rows = rows[rows >= 0]  # A bad index is for its own batch to raise.
    return Work(source.store, rows, np.arange(len(rows), dtype=np.uint64), key=0)
