"""Times torch's loader, each of fastload's engines and a cache, on one folder."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torchvision import datasets, transforms

from fastload._building import build_cache
from fastload._cache.build import originals
from fastload._engines.gpu import dali, launcher
from fastload._engines.gpu.decoders import nvjpeg
from fastload._loader import DataLoader

STOCK, OURS, CACHED = "torch's loader", "fastload", "fastload with a cache"
_LEAST_GAIN = 1.1  # For which naming an engine is worth its share of the GPU.


@dataclass(frozen=True)
class ContestSettings:
    images: int  # In an epoch.
    batch_size: int
    size: int
    workers: int
    epochs: int
    device: str


@dataclass(frozen=True)
class Entry:
    loader: str
    images_per_second: float | None = None
    speedup: float | None = None  # Over torch's loader.
    engine: str | None = None
    error: str | None = None


@dataclass(frozen=True)
class Results:
    files: int  # The different ones among an epoch's images.
    skipped: dict[str, str]
    cache_seconds: float
    entries: list[Entry]
    line: str  # That makes the loader to use.


class _Files(datasets.ImageFolder):  # type: ignore[misc]
    """An ImageFolder of chosen files, so that a folder need not be laid out in classes."""

    def __init__(self, root: str, files: list[str], transform: Any = None) -> None:
        self._files = files
        super().__init__(root, transform)

    def find_classes(self, *_: Any) -> tuple[list[str], dict[str, int]]:
        return ["all"], {"all": 0}

    def make_dataset(self, *_: Any, **__: Any) -> list[tuple[str, int]]:
        return [(file, 0) for file in self._files]


def _spread(files: Sequence[str], count: int) -> list[str]:
    """`count` of them from all over the list, with repeats if it is short."""
    return [files[i * len(files) // count] for i in range(count)]


def _transform(size: int) -> Any:
    steps = [transforms.RandomResizedCrop(size), transforms.RandomHorizontalFlip()]
    normalize = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    return transforms.Compose([*steps, transforms.ToTensor(), normalize])


def run(
    folder: Any, scratch: Path, settings: ContestSettings, tell: Callable[[str], None]
) -> Results:
    """Building the cache comes first, since it finds the broken files and reads all the others."""
    found = originals.scan(folder)
    root, files = found.roots[0], sorted(set(_spread(found.paths, settings.images)))
    tell(f"Building a temporary cache of {len(files):,} files")
    start, side = time.perf_counter(), max(round(settings.size * 8 / 7), 256)
    skipped = build_cache(_Files(root, files), scratch / "cache", side, progress=False).skipped
    cache_seconds = time.perf_counter() - start

    files = [file for file in files if file not in skipped]
    dataset = _Files(root, _spread(files, settings.images), _transform(settings.size))
    options: dict[str, Any] = {"batch_size": settings.batch_size, "shuffle": True}
    options["pin_memory"] = settings.device != "cpu"
    loaders: dict[str, Any] = {
        STOCK: torch.utils.data.DataLoader(
            dataset,
            **options,
            num_workers=settings.workers,
            persistent_workers=settings.workers > 0,
        ),
        OURS: DataLoader(dataset, **options, device=settings.device),
        **{
            _named(x): DataLoader(dataset, **options, device=settings.device, engine=x)
            for x in _gpu_engines(settings.device)
        },
        CACHED: DataLoader(dataset, **options, device=settings.device, cache=scratch / "cache"),
    }
    entries = _compare(loaders, settings, tell)
    return Results(len(files), skipped, cache_seconds, entries, _line(entries, settings.device))


def _named(engine: str) -> str:
    return f"fastload, engine={engine}"


def _gpu_engines(device: str) -> list[str]:
    """Those that are installed."""
    if device == "cpu":
        return []
    has_kernels = not launcher.obstacle(torch.device(device))
    installed = {
        "hybrid": has_kernels,
        "nvjpeg": has_kernels and nvjpeg.installed(),
        "dali": dali.is_installed(),
    }
    return [name for name, is_there in installed.items() if is_there]


def _line(entries: list[Entry], device: str) -> str:
    speeds = {x.loader: x.images_per_second or 0 for x in entries}
    best = max(_gpu_engines(device), key=lambda x: speeds[_named(x)], default=None)
    is_worth_it = best and speeds[_named(best)] > _LEAST_GAIN * speeds[OURS]
    arguments = ", pin_memory=True" * (device != "cpu") + f', engine="{best}"' * bool(is_worth_it)
    loss = "  # Slightly lossy." if is_worth_it and best != "hybrid" else ""
    return f"loader = fastload.DataLoader(dataset, ...{arguments}){loss}"


def _compare(
    loaders: dict[str, Any], settings: ContestSettings, tell: Callable[[str], None]
) -> list[Entry]:
    """They take turns, since a machine's speed drifts. Each one's first epoch is not timed."""
    speeds: dict[str, list[float]] = {name: [] for name in loaders}
    errors: dict[str, str] = {}
    for epoch in range(settings.epochs + 1):
        tell(f"Epoch {epoch} of {settings.epochs}" if epoch else "Warming up")
        for name in [name for name in loaders if name not in errors]:
            try:
                speeds[name].append(_images_per_second(loaders[name], settings.device))
            except (RuntimeError, OSError) as error:  # As when workers run out of /dev/shm.
                errors[name] = f"{type(error).__name__}: {str(error).strip().splitlines()[-1]}"
    medians = {x: statistics.median(speeds[x][1:]) for x in loaders if x not in errors}

    def entry(name: str) -> Entry:
        if name in errors:
            return Entry(name, error=errors[name])
        speedup = medians[name] / medians[STOCK] if STOCK in medians else None
        engine = "stock" if name == STOCK else loaders[name].explain().engine
        return Entry(name, medians[name], speedup, engine)

    return [*map(entry, loaders)]


def _images_per_second(loader: Any, device: str) -> float:
    start = time.perf_counter()
    count = sum(len(images.to(device, non_blocking=True)) for images, _ in loader)
    if device != "cpu":
        torch.cuda.synchronize()
    return count / (time.perf_counter() - start)
