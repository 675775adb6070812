"""Decides, at the start of each epoch, what runs where."""

import contextlib
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from fastload import _core
from fastload._capture.datasets import Source, capture_dataset
from fastload._capture.identity import Unsupported
from fastload._capture.workers import require_no_workers
from fastload._delivery import cuda
from fastload._delivery.placement import Placement
from fastload._delivery.upload import Uploader
from fastload._engines.choice import Chooser, Request
from fastload._engines.cores import default_threads
from fastload._engines.engine import Engine, Form, Work
from fastload._notices import Notices
from fastload._options import Options

_TRIAL_SAMPLES = 16


@dataclass(frozen=True)
class Native:
    source: Source
    engine: Engine
    stacks: bool  # Whether the engine collates the images, or collate_fn does.
    threads: int


@dataclass(frozen=True)
class Route:
    native: Native | None  # None for the stock path.
    placement: Placement
    skips_errors: bool
    reason: str
    warnings: tuple[str, ...]


class Router:
    """Holds what one loader keeps from epoch to epoch, in one process."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self.notices = Notices()
        self._chooser = Chooser()
        self._uploaders: dict[torch.device, Uploader] = {}

    def route(self, loader: Any) -> Route:
        options = Options.of(loader)
        placement = self._placement(loader, options)
        skips = options.skips_errors
        if options.engine == "stock":
            return Route(None, placement, skips, "it was asked for", ())
        try:
            with torch.device("cpu"):
                source = _capture(loader)
        except Unsupported as cause:
            if options.engine != "auto":
                raise RuntimeError(
                    f"engine={options.engine!r} cannot serve this loader: {cause} "
                    "With engine='auto', torch's own loader takes over."
                ) from None
            reason = str(cause).rstrip(".")
            return Route(None, placement, skips, reason, (f"Using torch's own loader: {cause}",))

        request = _request(loader, options, source, placement)
        choice = self._chooser.choose(request, lambda: _trial(loader.dataset, source))
        warnings = [f"Using the cpu engine: {choice.reason}."] if choice.is_warning else []
        if choice.engine.name == "cpu" and not _core.libjpeg_version():
            warnings.append(
                "This build has no libjpeg-turbo, so Pillow decodes whole images, which is slower. "
                "Run scripts/install-libjpeg.sh in the checkout, and install fastload again."
            )
        if options.device is None and not placement.uploader and cuda.available():
            warnings.append(
                "Batches arrive on the CPU, though there is a GPU. With device='cuda' they arrive "
                "on it, ahead of time. device='cpu' keeps them here without this notice."
            )
        native = Native(source, choice.engine, request.form.stacked, request.threads)
        return Route(native, placement, skips, choice.reason, tuple(warnings))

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


def _capture(loader: Any) -> Source:
    source = capture_dataset(loader.dataset)
    if loader.num_workers > 0:
        callbacks = [loader.collate_fn, *(part.target_transform for part in source.parts)]
        require_no_workers(loader.worker_init_fn, filter(None, callbacks))
    return source


def _request(loader: Any, options: Options, source: Source, placement: Placement) -> Request:
    recipes = tuple(part.transform.recipe for part in source.parts)
    if placement.batched and loader.collate_fn is default_collate:
        dtype = options.dtype or recipes[0].dtype
        form = Form(dtype, True, options.channels_last, placement.pins, placement.uploader)
    else:
        form = Form(recipes[0].dtype, stacked=False)
    return Request(
        options.engine,
        recipes,
        form,
        wants_gpu=placement.uploader is not None,
        threads=options.threads or default_threads(),
        batch_size=loader.batch_size or getattr(loader.batch_sampler, "batch_size", None) or 1,
        approximate_decode=options.approximate_decode,
    )


def _trial(dataset: Any, source: Source) -> Work:
    """Samples from all over the dataset, found without the sampler or any random generator."""
    found = []
    for index in range(0, len(dataset), max(-(-len(dataset) // _TRIAL_SAMPLES), 1)):
        with contextlib.suppress(LookupError):  # That is for the index's own batch to raise.
            found.append(source.locate(index))
    parts = np.array([part for _, _, part in found], dtype=np.int32)
    return Work([file for file, _, _ in found], parts, np.arange(len(found), dtype=np.uint64), 0)
