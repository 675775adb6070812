"""The stock path: torch's own iterator, plus the device, dtype and on_error that were asked for."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch.utils.data._utils.pin_memory import pin_memory
from torch.utils.data.dataloader import _BaseDataLoaderIter

from fastload._capture.datasets import file_of
from fastload._iteration.skipping import Attempt, Skipper, describe_failure
from fastload._notices import Notices
from fastload._route import Route
from fastload._source import CacheError

MakeIterator = Callable[[Any], _BaseDataLoaderIter]


def stock_iterator(
    loader: Any, route: Route, notices: Notices, make: MakeIterator
) -> _BaseDataLoaderIter:
    """`make` is torch's _get_iterator. With nothing to add, its result is returned as it is."""
    if route.placement.is_stock and not route.skips_errors:
        return make(loader)
    return _Adapter(loader, route, notices, make)


class _Adapter(_BaseDataLoaderIter):
    def __init__(self, loader: Any, route: Route, notices: Notices, make: MakeIterator) -> None:
        # No super().__init__(): the inner iterator is the one to draw the seed.
        self._placement = route.placement
        self._notices = notices
        self._skipper = Skipper(notices) if route.skips_errors else None
        self._collate = _Collate(loader.collate_fn, route.placement.batched)
        if self._skipper:
            loader = copy.copy(loader)
            vars(loader).update(dataset=_Tolerant(loader.dataset), collate_fn=self._collate)
        self._inner = make(loader)

    def __len__(self) -> int:
        return len(self._inner)

    def __next__(self) -> Any:
        batch = self._skipper.next(self._attempt) if self._skipper else next(self._inner)
        return self._placement.place(batch)

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        self._inner._reset(loader, first_iter)
        if self._skipper:
            self._skipper = Skipper(self._notices)

    def _attempt(self) -> Attempt:
        fetched, collate = next(self._inner), self._collate
        if not fetched.samples:
            return Attempt(failures=fetched.failures)
        spare = _Fetched(fetched.samples)
        return Attempt(fetched.batch, lambda: collate(copy.deepcopy(spare)).batch, fetched.failures)


@dataclass
class _Fetched:
    samples: Any  # Once they are collated, only the first, as a spare.
    failures: dict[str, str] = field(default_factory=dict)
    batch: Any = None

    def pin_memory(self) -> "_Fetched":
        return _Fetched(self.samples, self.failures, pin_memory(self.batch))


@dataclass
class _Collate:
    collate_fn: Callable[[Any], Any]
    batched: bool

    def __call__(self, fetched: _Fetched) -> _Fetched:
        samples = fetched.samples
        if not samples:
            return fetched
        spare = copy.deepcopy(samples[:1])  # The batch may be, or may change, the sample itself.
        batch = self.collate_fn(samples if self.batched else samples[0])
        return _Fetched(spare, fetched.failures, batch)


class _Tolerant:
    """Catches each sample's error where it is loaded. To a worker_init_fn it is the dataset."""

    def __init__(self, dataset: Any) -> None:
        vars(self)["_fastload_dataset"] = dataset

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_fastload")):
            raise AttributeError(name)
        return getattr(self._fastload_dataset, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._fastload_dataset, name, value)

    def __len__(self) -> int:
        return len(self._fastload_dataset)

    def __getitem__(self, index: Any) -> _Fetched:
        return self._each([index], self._fastload_dataset.__getitem__)

    def __getitems__(self, indices: Any) -> _Fetched:
        fetch_all = getattr(self._fastload_dataset, "__getitems__", None)
        if not fetch_all:
            return self._each(indices, self._fastload_dataset.__getitem__)
        try:
            samples = fetch_all(indices)
        except Exception:
            return self._each(indices, lambda index: fetch_all([index])[0])
        if not isinstance(samples, list):
            raise TypeError(
                "on_error='skip' needs __getitems__ to return a list of samples, not a "
                f"{type(samples).__name__}. Use on_error='raise' with this dataset."
            )
        return _Fetched(samples)

    def _each(self, indices: Any, fetch: Callable[[Any], Any]) -> _Fetched:
        fetched = _Fetched([])
        for index in indices:
            try:
                fetched.samples.append(fetch(index))
            except CacheError:
                raise
            except Exception as error:
                file = file_of(self._fastload_dataset, index)
                fetched.failures.update([describe_failure(file, index, error)])
        return fetched
