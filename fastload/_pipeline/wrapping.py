"""wrap_dataset: the tracer and the cpu engine inside a dataset, and so in any loader's workers."""

import copy
import os
from typing import Any

from PIL import Image
from torch.utils.data import Dataset, IterableDataset, get_worker_info

from fastload._cache.read.traced import TracedLookup
from fastload._ir.errors import Unsupported
from fastload._pipeline.caching import lookup_for
from fastload._pipeline.collate import Collator
from fastload._pipeline.config import Options
from fastload._pipeline.pending import BatchIndices
from fastload._pipeline.traced.decisions import NO_GAIN, require_images, why_no_gain
from fastload._pipeline.traced.fetcher import TracingFetcher, When
from fastload._pipeline.traced.maker import BatchMaker
from fastload._pipeline.traced.renderer import Renderer
from fastload._runtime.cores import default_threads, rank_and_world
from fastload._runtime.warning_log import WarningLog
from fastload._tracing.trace import active


def open_image(path: str | os.PathLike[str]) -> Image.Image:
    """`PIL.Image.open`. fastload's loader defers the decoding of either."""
    return Image.open(path)


def wrap_dataset(
    dataset: Any,
    *,
    cache: str | os.PathLike[str] | None = None,
    cache_resolution: int | None = None,
    approximate_decode: bool = False,
    threads: int | None = None,
) -> Dataset[Any]:
    """The same dataset, with its images decoded and transformed natively under any loader.

    It is for frameworks that build their own loader, such as timm. Attributes are read from
    and written to `dataset`. One that cannot gain runs as it is, with a warning.

    Args:
        cache, cache_resolution, approximate_decode: As for DataLoader.
        threads: The native threads of all of a loader's workers together.
    """
    options = Options.of(
        {
            "cache": cache,
            "cache_resolution": cache_resolution,
            "approximate_decode": approximate_decode,
            "threads": threads,
        }
    )
    if isinstance(dataset, IterableDataset):
        WarningLog().once("An IterableDataset runs as it is. Only indexed datasets are sped up.")
        return dataset
    state = _WrapperState(unwrapped(dataset)[0], options)
    if getattr(state.dataset, "transform", True) is not None:  # timm assigns it later.
        state.maker()
    return _Wrapped(state)


def unwrapped(dataset: Any) -> tuple[Any, dict[str, Any]]:
    """The dataset and the options with which a DataLoader does what the wrapper would have."""
    if not isinstance(dataset, _Wrapped):
        return dataset, {}
    options = dataset._fastload.options
    given = {
        "cache": options.cache,
        "cache_resolution": options.cache_resolution,
        "approximate_decode": options.approximate_decode,
    }
    return dataset._fastload.dataset, given


def _as_they_are(samples: Any) -> Any:
    return samples


class _WrapperState:
    """Gives a dataset's samples a batch at a time. Its threads start in the process that asks."""

    def __init__(self, dataset: Any, options: Options) -> None:
        self.dataset = dataset
        self.options = options
        self.is_stale = True
        self._cache: TracedLookup | None = None
        self._samples = 0  # Since the cache was last refreshed.
        self._warning_log = WarningLog()
        self._maker: BatchMaker | None = None

    def maker(self) -> BatchMaker | None:
        """None if the dataset runs as it is."""
        if self.is_stale:
            self.is_stale, self._maker = False, None
            try:
                self._maker = self._new_maker()
            except Unsupported as cause:
                self._warning_log.once(f"The dataset runs as it is: {cause}")
        return self._maker

    def _new_maker(self) -> BatchMaker:
        options, cache = self.options, None
        require_images(self.dataset)
        if options.cache:
            cache = self._cache = lookup_for(TracedLookup, self._cache, options, self.dataset)
            for warning in cache.warnings:
                self._warning_log.once(warning)
        when = When.ALWAYS if cache else When.WHERE_IT_PAYS
        return BatchMaker(
            TracingFetcher(self.dataset, when, True, False, cache, options.approximate_decode),
            Renderer(cache, options.approximate_decode),
            Collator(_as_they_are, True, False, skips_errors=False, placement=None),
            options.threads or default_threads(),
        )

    def refresh_cache(self) -> None:
        """In the process that forks the workers, so that they need not each read the cache."""
        if self._cache and not (self._samples or get_worker_info()):
            self._cache.refresh()

    def _count(self, samples: int) -> None:
        """No loader says when an epoch ends, so it goes by this process's share of the samples."""
        if self._cache:
            worker, self._samples = get_worker_info(), self._samples + samples
            processes = (worker.num_workers if worker else 1) * rank_and_world()[1]
            if self._samples >= len(self.dataset) // processes:
                self._samples = 0
                self._cache.refresh()

    def samples(self, indices: Any) -> list[Any] | None:
        """None if the dataset is to give them itself, as it is within another that is traced."""
        maker = None if active.get() else self.maker()
        if maker is None:
            return None
        collated = maker.make(BatchIndices(list(indices)))
        self._count(len(indices))
        for topic, text in collated.report.warning_log.items():
            self._warning_log.once(topic, text)
        if maker.fetcher.when is When.WHERE_IT_PAYS and maker.fetcher.profile.pays is False:
            cause = why_no_gain(self.dataset, maker.fetcher.profile)
            self._warning_log.once(NO_GAIN, f"The dataset runs as it is: {cause}")
        return collated.batch  # type: ignore[no-any-return]


class _Wrapped(Dataset[Any]):
    _fastload: _WrapperState

    def __init__(self, state: _WrapperState) -> None:
        vars(self)["_fastload"] = state

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_fastload")):
            raise AttributeError(name)
        return getattr(self._fastload.dataset, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._fastload.dataset, name, value)
        self._fastload.is_stale |= callable(value)
        if name == "transform":  # Here, and not in each of the workers.
            self._fastload.maker()

    def __delattr__(self, name: str) -> None:
        delattr(self._fastload.dataset, name)

    def __copy__(self) -> "_Wrapped":
        return _Wrapped(_WrapperState(copy.copy(self._fastload.dataset), self._fastload.options))

    def __len__(self) -> int:
        self._fastload.refresh_cache()
        return len(self._fastload.dataset)

    def __getitem__(self, index: Any) -> Any:
        is_batched = getattr(self._fastload.dataset, "__getitems__", None)
        # To such a dataset, an index may be a slice or the name of a column.
        samples = None if is_batched and type(index) is not int else self._fastload.samples([index])
        return self._fastload.dataset[index] if samples is None else samples[0]

    def __getitems__(self, indices: Any) -> Any:
        dataset, samples = self._fastload.dataset, self._fastload.samples(indices)
        if samples is not None:
            return samples
        fetch_all = getattr(dataset, "__getitems__", None)
        return fetch_all(indices) if fetch_all else [dataset[index] for index in indices]

    def __repr__(self) -> str:
        return f"wrap_dataset({self._fastload.dataset!r})"
