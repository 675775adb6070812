"""Decides, at the start of each epoch, what runs where."""

import dataclasses
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from fastload import _core
from fastload._cache.binding import Binder
from fastload._capture import source as capture
from fastload._capture.identity import Unsupported
from fastload._capture.source import Source, Tensors
from fastload._capture.workers import require_no_workers
from fastload._delivery import cuda
from fastload._delivery.buffers import BufferPool
from fastload._delivery.placement import Placement
from fastload._delivery.upload import Uploader
from fastload._engines.choice import Chooser, Request
from fastload._engines.cores import default_threads
from fastload._engines.engine import Engine, Form, Work
from fastload._notices import Notices
from fastload._options import Options
from fastload._recipe.operations import Size
from fastload._recipe.recipe import Recipe
from fastload._source import RecordKind

_TRIAL_SAMPLES = 16


@dataclass(frozen=True)
class Images:
    source: Source
    engine: Engine
    stacks: bool  # Whether the engine collates the images, or collate_fn does.


@dataclass(frozen=True)
class Route:
    placement: Placement
    skips_errors: bool
    threads: int
    buffers: BufferPool
    native: Images | Tensors | None = None  # None for the stock path.
    reason: str = "it was asked for"
    warnings: tuple[str, ...] = ()
    caches: tuple[str, ...] = ()  # What each underlying dataset takes from the cache.

    def without_cache(self, cause: str) -> "Route":
        warnings = (*self.warnings, f"The cache is not used: {cause}.")
        return dataclasses.replace(self, warnings=warnings, caches=(f"not used, because {cause}",))


class Router:
    """Holds what one loader keeps from epoch to epoch, in one process."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self.notices = Notices()
        self._buffers = BufferPool()
        self._chooser = Chooser(self._buffers)
        self._binder = Binder()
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
            if options.engine != "auto":
                raise RuntimeError(
                    f"engine={options.engine!r} cannot serve this loader: {cause} "
                    "With engine='auto', torch's own loader takes over."
                ) from None
            warning = (
                f"Using torch's own loader{', without the cache' if options.cache else ''}: {cause}"
            )
            return dataclasses.replace(route, reason=str(cause).rstrip("."), warnings=(warning,))

    def _native(self, loader: Any, options: Options, route: Route) -> Route:
        """Raises Unsupported."""
        if tensors := capture.capture_tensors(loader.dataset):
            if not _stacks(loader) or options.engine == "dali":
                raise Unsupported(
                    "a TensorDataset is gathered by the cpu engine, in default batches."
                )
            _require_no_workers(loader, [])
            route = dataclasses.replace(route, native=tensors, reason="there is nothing to decode")
            return route.without_cache("the tensors are in memory") if options.cache else route

        indexing, leaves = capture.capture_leaves(loader.dataset)
        parts = capture.capture_parts(leaves)
        _require_no_workers(loader, [part.target_transform for part in parts])
        warnings, caches = [], []
        if options.cache:
            attached = self._binder.attach(options.cache, indexing, leaves, parts)
            leaves, warnings, caches = attached.leaves, attached.warnings, attached.descriptions
        source = capture.assemble(indexing, leaves, parts)

        request = _request(loader, options, source, route)
        choice = self._chooser.choose(request, lambda: _trial(source))
        if choice.is_warning:
            warnings.append(f"Using the cpu engine: {choice.reason}.")
        if not _core.libjpeg_version() and any(leaf.files for leaf in leaves):
            warnings.append(
                "This build has no libjpeg-turbo, so Pillow decodes whole images, which is slower. "
                "Run scripts/install-libjpeg.sh in the checkout, and install fastload again."
            )
        if options.device is None and not route.placement.uploader and cuda.available():
            warnings.append(
                "Batches arrive on the CPU, though there is a GPU. With device='cuda' they arrive "
                "on it, ahead of time. device='cpu' keeps them here without this notice."
            )
        return dataclasses.replace(
            route,
            native=Images(source, choice.engine, request.form.stacked),
            reason=choice.reason,
            warnings=tuple(warnings),
            caches=tuple(caches),
        )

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


def _can_pin() -> bool:
    xpu = getattr(torch, "xpu", None)
    return torch.cuda.is_available() or bool(xpu and xpu.is_available())


def _require_no_workers(loader: Any, target_transforms: list[Any]) -> None:
    if loader.num_workers > 0:
        callbacks = [loader.collate_fn, *target_transforms]
        require_no_workers(loader.worker_init_fn, filter(None, callbacks))


def _stacks(loader: Any) -> bool:
    return loader.batch_sampler is not None and loader.collate_fn is default_collate


def _request(loader: Any, options: Options, source: Source, route: Route) -> Request:
    recipes, placement = tuple(part.transform.recipe for part in source.parts), route.placement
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
        batch_size=loader.batch_size or getattr(loader.batch_sampler, "batch_size", None) or 1,
        approximate_decode=options.approximate_decode,
        size=_common_size(source, recipes),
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
