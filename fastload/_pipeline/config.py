"""A loader's arguments, checked and frozen for one epoch."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import torch
from torch.utils.data import IterableDataset, default_collate

from fastload._cache.format.location import Location, location_of
from fastload._cache.format.settings import LARGEST_SIZE
from fastload._runtime.installation import DEFAULTS, ENGINES
from fastload._runtime.workers import WorkerSettings

_GPU_ENGINES = ("gpu", "hybrid", "nvjpeg", "dali")
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


@dataclass(frozen=True)
class Options:
    """The arguments that fastload adds to torch's."""

    device: torch.device | None  # None for "auto".
    engine: str
    dtype: torch.dtype | None
    channels_last: bool
    approximate_decode: bool
    skips_errors: bool
    threads: int | None
    cache: Location | None
    resident: bool
    cache_resolution: int | None
    spares_fixed: bool  # Whether a transform that draws nothing stays exact, whatever the cache.

    @property
    def needs_gpu_engine(self) -> bool:
        return self.resident or self.engine in _GPU_ENGINES

    @classmethod
    def of(cls, given: Mapping[str, Any], dataset: Any = None, folder: str = "") -> "Options":
        """Checks them. A relative `cache` starts at `folder`. Raises ValueError."""
        given = {"device": "auto", **DEFAULTS, **given}
        threads, cache, resolution = given["threads"], given["cache"], given["cache_resolution"]
        if resolution is not None and (
            isinstance(resolution, bool)
            or not isinstance(resolution, Integral)
            or not 0 < int(resolution) <= LARGEST_SIZE
        ):
            raise ValueError(
                f"cache_resolution={resolution!r} is not valid. Use None, or a short side in "
                "pixels, such as 256."
            )
        if threads is not None and (
            isinstance(threads, bool) or not isinstance(threads, Integral) or int(threads) < 1
        ):
            raise ValueError(f"threads={threads!r} is not valid. Use None, or a number from 1 up.")
        skips = _one_of(given, "on_error", ("raise", "skip")) == "skip"
        if skips and isinstance(dataset, IterableDataset):
            raise ValueError(
                "on_error='skip' cannot resume an IterableDataset after an error. "
                "Catch the error inside its __iter__."
            )
        resident = bool(_one_of(given, "resident", (False, True)))
        if resident and given["engine"] == "stock":
            raise ValueError(
                "resident=True does not go with engine='stock'. Leave one of them out."
            )
        return cls(
            _device(given["device"]),
            _one_of(given, "engine", ENGINES),
            _one_of(given, "dtype", (None, *_FLOATS)),
            bool(_one_of(given, "channels_last", (False, True))),
            bool(_one_of(given, "approximate_decode", (False, True))),
            skips,
            None if threads is None else int(threads),
            None if cache is None else location_of(cache, "cache", folder),
            resident,
            None if resolution is None else int(resolution),
            bool(given.get("spares_fixed")),
        )


@dataclass(frozen=True)
class Config:
    """All that a pipeline is built from."""

    dataset: Any
    options: Options
    batch_size: int  # A guess where the batch sampler does not say.
    batched: bool = True
    collate_fn: Callable[[Any], Any] = default_collate
    stacks: bool = True  # Whether collate_fn does with a batch's images what default_collate does.
    pin_memory: bool = False
    workers: WorkerSettings = field(default_factory=WorkerSettings)
    sampler: Iterable[Any] | None = None  # Of single indices or of batches, as `batched` says.
    # Whether persistent workers have started, which have the dataset as it was then.
    has_workers: bool = False


def current_folder() -> str:
    """Empty if it has been deleted."""
    try:
        return os.getcwd()
    except OSError:
        return ""


def _one_of(given: Mapping[str, Any], name: str, allowed: tuple[Any, ...]) -> Any:
    value = given[name]
    if value not in allowed:
        choices = ", ".join(map(repr, allowed[:-1]))
        raise ValueError(f"{name}={value!r} is not valid. Use {choices} or {allowed[-1]!r}.")
    return value


def _device(value: Any) -> torch.device | None:
    if value == "auto":
        return None
    try:
        return torch.device("cuda", value) if type(value) is int else torch.device(value)
    except (RuntimeError, TypeError):
        raise ValueError(
            f"device={value!r} is not valid. Use 'auto', or a torch device such as 'cpu' or 'cuda'."
        ) from None
