"""Turns any of fastai's loaders into one that fastload serves."""

import contextlib
import contextvars
import copy
import copyreg
import functools
import os
import time
from collections.abc import Iterator
from typing import Any

import torch
from fastai.data.load import DataLoader, _FakeLoader
from fastai.torch_core import TensorImageBase, find_bs
from fasttransform import Pipeline

from fastload._integrations.fastai.data.loader_state import FastaiLoaderState, has_pipelines
from fastload._integrations.fastai.data.steps import function_of, is_pure
from fastload._ir.errors import CacheError, naming_its_file
from fastload._pipeline.explanation import Explanation
from fastload._pipeline.pending import Failure
from fastload._runtime import installation, jpeg_index
from fastload._runtime.installation import DEFAULTS
from fastload._runtime.stats import Meter, Stats

_is_metered = contextvars.ContextVar("is_metered", default=False)


def take_options(keywords: dict[str, Any]) -> dict[str, Any]:
    """Removes fastload's from among fastai's."""
    return {name: keywords.pop(name) for name in DEFAULTS if name in keywords}


def accelerated(dl: Any, options: dict[str, Any]) -> Any:
    """A copy that will give the order that `dl` would have given."""
    if not isinstance(dl, DataLoader):
        raise TypeError(
            f"wrap_dls needs fastai's DataLoaders, and this one holds a {type(dl).__name__}. Make "
            "them with ImageDataLoaders or a DataBlock, or use fastload.DataLoader."
        )
    result = object.__new__(getattr(type(dl), "_stock", type(dl)))
    own, fake = vars(result), object.__new__(_FakeLoader)
    own.update(vars(dl), rng=copy.copy(dl.rng), fake_l=fake)
    own.pop("it", None)
    vars(fake).update(vars(dl.fake_l), d=result, default=result, dataset=fake)
    for name in ("after_item", "before_batch", "after_batch"):
        if isinstance(own.get(name), Pipeline):  # With a list of its own, for vision_learner.
            own[name] = Pipeline(list(own[name].fs), own[name].split_idx)
    inherited = own["_loader_state"].options if "_loader_state" in own else {}
    return accelerate(result, FastaiLoaderState({**inherited, **options}))


def accelerate(dl: Any, loader_state: FastaiLoaderState) -> Any:
    """In place."""
    stock: type = type(dl)
    loader_state.take(dl)
    dl.__class__, dl.fake_l.__class__, dl._loader_state = _fast_class(stock), _Fake, loader_state
    if (loader_state.checked.dtype or loader_state.checked.channels_last) and has_pipelines(dl):
        dl.after_batch.__class__, dl.after_batch._options = _Casting, loader_state.checked
    return dl


def stock_state(dl: Any) -> dict[str, Any]:
    """Its attributes, as they would be without fastload."""
    own, fake = dict(vars(dl)), object.__new__(_FakeLoader)
    vars(fake).update(vars(dl.fake_l), dataset=fake)
    del own["_loader_state"]
    if isinstance(casting := own.get("after_batch"), _Casting):
        own["after_batch"] = Pipeline(list(casting.fs), casting.split_idx)
    return {**own, "fake_l": fake}


@functools.cache
def _fast_class(stock: type) -> type:
    return type(f"Fast{stock.__name__}", (_Fast, stock), {"_stock": stock, "__module__": __name__})


def _blank(stock: type) -> Any:
    return object.__new__(_fast_class(stock))


class _Fast:
    """Goes in front of a loader's own class. DistributedDL calls only before_iter and
    create_batches, so nothing else may be needed for a batch."""

    _stock: Any
    _loader_state: FastaiLoaderState

    def explain(self) -> Explanation:
        """What the next pass will run where, and why. `.engine` is the engine's name."""
        return self._loader_state.explain(self, self._stock)

    def stats(self) -> Stats:
        """How the latest pass has gone so far."""
        skipped = self._loader_state.builder.warning_log.skipped
        return self._loader_state.meter.stats(skipped, jpeg_index.usage())

    def new(self: Any, dataset: Any = None, cls: Any = None, **kwargs: Any) -> Any:
        options, loader_state = take_options(kwargs), self._loader_state
        kwargs.setdefault("num_workers", vars(self.fake_l)["num_workers"])
        result = self._stock.new(
            self, dataset, getattr(cls, "_stock", cls or self._stock), **kwargs
        )
        if result.n == 0 or not isinstance(result, DataLoader):  # An export must not need fastload.
            return result
        if result.dataset is not self.dataset:  # Test items are read once, so a cache is a loss.
            options = {"cache": None, "cache_resolution": None, "resident": False, **options}
        if options:
            loader_state = type(loader_state)({**loader_state.options, **options})
        return accelerate(result, loader_state)

    def before_iter(self) -> None:
        self._stock.before_iter(self)
        self._loader_state.before_pass()
        if not self._loader_state.may_serve(self, self._stock):
            # It warns here, and not in each worker.
            self._loader_state.plan(self, self._stock, announces=True)

    def create_batches(self, samps: Any) -> Iterator[Any]:
        is_worker = torch.utils.data.get_worker_info() is not None
        items = None if is_worker else self._loader_state.plan(self, self._stock, announces=True)
        if items is None or isinstance(items, str):
            yield from self._stock.create_batches(self, samps)
        elif _is_metered.get():
            yield from self._loader_state.batches(self, items, samps)
        else:  # For a DistributedDL, which does not call __iter__.
            yield from self.metered(self._loader_state.batches(self, items, samps))

    def do_item(self: Any, s: Any) -> Any:
        """Unless a table serves. `s` is None when fastai looks at one item for its types."""
        try:
            return self._stock.do_item(self, s)
        except Exception as error:
            file = _file_of(self.dataset, s)
            if (
                s is None
                or not self._loader_state.checked.skips_errors
                or isinstance(error, CacheError)
            ):
                naming_its_file(error, file)
                raise
            failure = Failure.of(s, file, error)
            self._loader_state.builder.warning_log.report_skipped({failure.name: failure.text})
            return None

    def __iter__(self) -> Iterator[Any]:
        return self.metered(self._stock.__iter__(self))

    def metered(self, batches: Iterator[Any]) -> Iterator[Any]:
        meter = self._loader_state.meter = Meter()
        installation.note_epoch(self, meter, self.explain)
        while True:
            start, token = time.perf_counter(), _is_metered.set(True)
            try:
                batch = next(batches)
            except StopIteration:
                return
            finally:
                _is_metered.reset(token)
            meter.waited(start, find_bs(batch))
            yield batch

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        if self._loader_state.is_patched:  # What an unedited script saves must not need fastload.
            return copyreg._reconstructor, (self._stock, object, None), stock_state(self)  # type: ignore[attr-defined]
        return _blank, (self._stock,), vars(self)


def _file_of(dataset: Any, index: Any) -> Any:
    """The last path that the first pipeline gets to by steps that may run again, for a message."""
    file = None
    with contextlib.suppress(Exception):
        items = dataset.tls[0].items
        value = getattr(items, "iloc", items)[index or 0]
        for step in dataset.tls[0].tfms.fs:
            file = value if isinstance(value, str | os.PathLike) else file
            if not is_pure(function_of(step), getattr(items, "columns", ())):
                break
            value = step(value, split_idx=dataset.split_idx)
    return file


def _off_when_served(name: str) -> property:
    def get(self: Any) -> Any:
        value = vars(self)[name]
        return (
            type(value)()
            if value and self.d._loader_state.may_serve(self.d, self.d._stock)
            else value
        )

    return property(get, lambda self, value: vars(self).update({name: value}))


class _Fake(_FakeLoader):
    """The fast path could not use CUDA in fastai's workers, and starts its own if it needs any."""

    num_workers = _off_when_served("num_workers")
    pin_memory = _off_when_served("pin_memory")
    timeout = _off_when_served("timeout")

    @contextlib.contextmanager
    def no_multiproc(self) -> Iterator[Any]:
        own = self.__dict__
        requested, own["num_workers"] = own["num_workers"], 0
        try:
            yield self.d
        finally:
            own["num_workers"] = requested


class _Casting(Pipeline):
    """Applies `dtype` and `channels_last` after batch_tfms, without being one that is exported."""

    def __call__(self, batch: Any) -> Any:
        batch = super().__call__(batch)
        return tuple(map(self._cast, batch)) if type(batch) is tuple else self._cast(batch)

    def _cast(self, field: Any) -> Any:
        if not isinstance(field, TensorImageBase) or not field.is_floating_point():
            return field
        last = self._options.channels_last and field.ndim == 4
        layout = torch.channels_last if last else torch.preserve_format
        return field.to(self._options.dtype or field.dtype, memory_format=layout)
