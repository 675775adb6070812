"""DataLoader, which wires the stages together."""

import os
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch.utils import data
from torch.utils.data.dataloader import _BaseDataLoaderIter

from fastload._explanation import Explanation
from fastload._iteration.native import NativeIterator
from fastload._iteration.stock import stock_iterator
from fastload._options import Options
from fastload._route import Route, Router

T_co = TypeVar("T_co", covariant=True)


class DataLoader(data.DataLoader[T_co]):
    """torch's DataLoader, with the decoding and augmentation done natively or on the GPU.

    It takes all of torch's arguments. A dataset or transform that it does not understand runs
    through torch's own loader, with one warning that says why.

    Args:
        device: Where batches arrive. With "auto", the images arrive on the GPU if there is one and
            `pin_memory` is set, and everything else stays on the host. Any other device receives
            the whole batch.
        engine: "auto", "cpu", "dali" or "stock". One that is named raises if it cannot serve.
        cache: A folder of pre-resized images to take the pixels from. What it lacks for this
            dataset and transform is built first.
        dtype: A floating-point type to cast the images to.
        channels_last: Deliver the images in `torch.channels_last` memory format.
        approximate_decode: Allow decoding large JPEGs at a reduced size. That is faster, but the
            pixels are no longer torchvision's.
        on_error: "raise" raises a bad file's error at its batch. "skip" drops it with a warning.
        threads: The number of native threads. By default, this rank's share of the usable cores.
    """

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
        # Lightning rebuilds a loader from the attributes that are named like its arguments.
        self.device = device
        self.engine = engine
        self.cache = cache
        self.dtype = dtype
        self.channels_last = channels_last
        self.approximate_decode = approximate_decode
        self.on_error = on_error
        self.threads = threads
        Options.of(self)
        self._router: Router | None = None

    def explain(self) -> Explanation:
        """What the next epoch will run where, and why. `.engine` is the engine's name."""
        router = self._local_router()
        return Explanation(router.route(self), router.notices.skipped)

    def __iter__(self) -> _BaseDataLoaderIter:
        # Under persistent_workers torch keeps its iterator. The dataset is read again all the same.
        if self._iterator is not None:
            route, kept = self._announced_route(), self._iterator
            if route.native and isinstance(kept, NativeIterator):
                kept.restart(self, route)
                return kept
            if route.native or isinstance(kept, NativeIterator):
                self._iterator = None
        return super().__iter__()

    def _get_iterator(self) -> _BaseDataLoaderIter:
        route, notices = self._announced_route(), self._local_router().notices
        if route.native:
            return NativeIterator(self, route, notices)
        return stock_iterator(self, route, notices, data.DataLoader._get_iterator)

    def _announced_route(self) -> Route:
        router = self._local_router()
        route = router.route(self)
        for warning in route.warnings:
            router.notices.once(warning)
        return route

    def _local_router(self) -> Router:
        if self._router is None or self._router.process != os.getpid():
            self._router = Router()
        return self._router

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts without this loader's buffers, streams and threads."""
        return {**vars(self), "_router": None, "_iterator": None}
