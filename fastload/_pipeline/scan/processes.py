"""Runs a traced dataset's samples in other processes, to find what its cache should hold."""

import dataclasses
import functools
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

from torch.utils.data import IterableDataset

from fastload._cache.virtual_files import VirtualFiles
from fastload._ir.errors import Unsupported
from fastload._pipeline.config import Config
from fastload._pipeline.scan import caching
from fastload._pipeline.traced.fetcher import TracingFetcher, When
from fastload._runtime.cores import default_threads
from fastload._runtime.isolation import NoAnswer, in_children
from fastload._runtime.workers import Workers
from fastload._tracing import hooks
from fastload._tracing.signature import signature_of

T = TypeVar("T")


class CacheScan:
    """Keeps what a loader takes from its cache, for as long as the dataset looks the same."""

    def __init__(self) -> None:
        self._last: tuple[Any, caching.CacheLookup | str] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {"_last": None}

    def lookup(self, config: Config) -> caching.CacheLookup | str:
        """Builds what the cache lacks. Otherwise it gives the cause for which that is not used."""
        options = config.options
        if options.cache and isinstance(config.dataset, IterableDataset):
            return caching.lookup_for_iterable(options.cache)
        key = options.cache, options.resident, signature_of(config.dataset)
        last = self._last[1] if self._last and self._last[0] == key else None
        if last is None or not (isinstance(last, str) or last.is_current()):
            lists, self._last = last is not None, None
            try:
                last = caching.lookup_for(scan_of(config), options.resident, lists)
            except caching.NothingToStore as cause:
                last = str(cause)
            self._last = key, last
        return last


def scan_of(config: Config) -> caching.Scan:
    """Raises NothingToStore, Unsupported or CacheError."""
    assert config.options.cache
    hooks.prepare()
    return caching.Scan.of(config.options.cache, config.dataset, functools.partial(_apart, config))


def _apart(
    config: Config, tasks: Sequence[Callable[[Any], T]], most: int
) -> Generator[T, None, None]:
    """The results, in order, from at most so many processes at once."""
    dataset, workers, path = config.dataset, config.workers, config.options.cache
    assert path
    fetcher = TracingFetcher(dataset, When.ALWAYS, config.batched, virtual_files=VirtualFiles(path))
    if workers.num_workers:  # The dataset may work only in one.
        count = min(most, len(tasks), workers.num_workers)
        workers = dataclasses.replace(
            workers, num_workers=count, prefetch_factor=1, persistent_workers=False, in_order=True
        )
        yield from Workers(workers, dataset, fetcher).run(tasks)
        return
    try:
        each = [functools.partial(task, fetcher) for task in tasks]
        yield from in_children(each, min(most, default_threads()))
    except NoAnswer as cause:
        raise Unsupported(f"{type(dataset).__name__} {cause}.") from None
