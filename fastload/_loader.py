"""DataLoader, which wires the stages together."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import torch
from torch.utils import data
from torch.utils.data.dataloader import _BaseDataLoaderIter

from fastload._integrations import accelerate, lightning
from fastload._pipeline.explanation import Explanation
from fastload._pipeline.loader_state import OPTIONS, LoaderState
from fastload._runtime.stats import Stats

T_co = TypeVar("T_co", covariant=True)


class DataLoader(data.DataLoader[T_co]):
    """torch's DataLoader, with the decoding and augmentation done natively or on the GPU.

    It takes all of torch's arguments. A dataset or transform that it does not understand runs
    through torch's own loader, with one warning that says why.

    Args:
        device: Where batches arrive. With "auto", the images arrive on the GPU if there is one and
            `pin_memory` is set, and everything else stays on the host. Any other device receives
            the whole batch.
        engine: "auto" gives torch's pixels. "gpu" decodes on the GPU, which is slightly lossy.
            The others are "cpu", "hybrid", "nvjpeg", "dali" and "stock".
            One that is named raises if it cannot serve.
        cache: A folder that fills as the batches pass, and then takes the place of the originals.
        cache_resolution: Store photos with this short side. That is faster, but lossy.
        resident: Keep the pixels of a raw cache, or of a dataset of arrays, on the GPU, and make
            each batch there.
        dtype: A floating-point type to cast the images to.
        channels_last: Deliver the images in `torch.channels_last` memory format.
        approximate_decode: Allow decoding large JPEGs at a reduced size. That is faster, but the
            pixels are no longer torchvision's.
        on_error: "raise" raises a bad file's error at its batch. "skip" drops it with a warning.
        threads: The number of native threads. By default, this rank's share of the usable cores.
    """

    device: str | int | torch.device
    engine: str
    cache: str | os.PathLike[str] | None
    cache_resolution: int | None
    resident: bool
    dtype: torch.dtype | None
    channels_last: bool
    approximate_decode: bool
    on_error: str
    threads: int | None

    def __init__(
        self,
        dataset: data.Dataset[T_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: data.Sampler[Any] | Iterable[Any] | None = None,
        batch_sampler: data.Sampler[list[Any]] | Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        device: str | int | torch.device = "auto",
        engine: str = "auto",
        cache: str | os.PathLike[str] | None = None,
        cache_resolution: int | None = None,
        resident: bool = False,
        dtype: torch.dtype | None = None,
        channels_last: bool = False,
        approximate_decode: bool = False,
        on_error: str = "raise",
        threads: int | None = None,
    ) -> None:
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            num_workers,
            collate_fn,
            pin_memory,
            drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
        )
        self.in_order = in_order  # Set here because torch takes it only from 2.6 on.
        given = device, engine, cache, cache_resolution, resident, dtype, channels_last
        self._fastload = LoaderState(
            self, dict(zip(OPTIONS, (*given, approximate_decode, on_error, threads), strict=True))
        )

    def explain(self) -> Explanation:
        """What the next epoch will run where, and why. `.engine` is the engine's name."""
        return self._fastload.explain(self)

    def stats(self) -> Stats:
        """How the latest epoch has gone so far. `.wait_fraction` is the time spent waiting."""
        return self._fastload.stats()

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was delivered, as plain data."""
        return self._fastload.state(self, lightning.batch_limit(self, sys._getframe(1)))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next `iter()` go on from that position."""
        loader_state, limit = self._fastload, lightning.batch_limit(self, sys._getframe(1))
        loader_state.progress.load(self, state, loader_state.builder.warning_log, limit)

    def _get_iterator(self) -> _BaseDataLoaderIter:
        return self._fastload.iterator(self)

    @data.DataLoader.multiprocessing_context.getter  # type: ignore[attr-defined, untyped-decorator]
    def multiprocessing_context(self) -> Any:
        if sys._getframe(1).f_globals.get("__name__") == accelerate.MODULE:
            accelerate.keep_ours(_with_options_of)
        return super().multiprocessing_context

    def __setattr__(self, name: str, value: Any) -> None:
        if name in OPTIONS and type(self) is not DataLoader and "_fastload" in vars(self):
            self._fastload.note_assignment(self, name, lightning.assigning_frame(sys._getframe(1)))
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts without this loader's buffers, streams and threads."""
        return {**vars(self), "_iterator": None, "_fastload": self._fastload.copy()}


def _with_options_of(source: Any, other: Any) -> Any:
    """`other` as a loader of ours. It has been built from the attributes of `source`."""
    if not isinstance(source, DataLoader):
        return other
    result = object.__new__(DataLoader)
    vars(result).update(vars(other))
    result._fastload = LoaderState(result, source._fastload.given(source))
    return result
