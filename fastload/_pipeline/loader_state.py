"""All that a DataLoader keeps besides torch's own attributes, and how it begins an epoch."""

import copy
import os
from types import FrameType
from typing import Any

from torch.utils import data

from fastload._pipeline.builder import PipelineBuilder
from fastload._pipeline.config import Config, Options, current_folder
from fastload._pipeline.explanation import Explanation, explain
from fastload._pipeline.iteration.iterator import Epoch, LoaderIterator
from fastload._pipeline.iteration.shadow import shadow_of
from fastload._pipeline.state.cursor import Cursor
from fastload._pipeline.state.progress import Progress
from fastload._pipeline.wrapping import unwrapped
from fastload._runtime import installation, jpeg_index
from fastload._runtime.installation import DEFAULTS
from fastload._runtime.stats import Meter, Stats
from fastload._runtime.workers import WorkerSettings

OPTIONS = ("device", *DEFAULTS)


class LoaderState:
    is_patched = False  # Whether its loader is of torch's own class.

    def __init__(self, loader: Any, options: dict[str, Any]) -> None:
        self._displaced = self._take(loader, options)
        self._folder = current_folder()
        self._builder: PipelineBuilder | None = None
        self.progress = Progress()
        self.meter = Meter()
        self.options(loader)

    def _take(self, loader: Any, options: dict[str, Any]) -> dict[str, Any]:
        """Gives the loader its options as attributes, from which Lightning rebuilds it.

        Returns those for which a subclass has an attribute of its own.
        """
        is_again = "_fastload" in vars(loader)
        displaced = {
            name: value
            for name, value in options.items()
            if hasattr(type(loader), name) or (name in vars(loader) and not is_again)
        }
        vars(loader).update({x: value for x, value in options.items() if x not in displaced})
        return displaced

    def note_assignment(self, loader: Any, name: str, caller: FrameType | None) -> None:
        """An attribute that a subclass assigns in a method of its own is not the option."""
        if caller and name in vars(loader) and _is_in_a_method(caller, loader):
            self._displaced.setdefault(name, vars(loader)[name])

    def given(self, loader: Any) -> dict[str, Any]:
        """The loader's own options. They are read anew, since the attributes may be assigned."""
        return {name: vars(loader).get(name) for name in OPTIONS} | self._displaced

    def options(self, loader: Any) -> Options:
        """With those of wrap_dataset and of install(). Raises ValueError."""
        given = self.given(loader)
        if given["engine"] != "stock":
            given |= {
                name: x for name, x in unwrapped(loader.dataset)[1].items() if not given[name]
            }
        # Options that are given to all of a script's loaders leave its validation exact.
        is_own = given["cache_resolution"] or given["cache"]
        given["spares_fixed"] = not (is_own or _shuffles(loader))
        return Options.of(installation.with_installed(given), loader.dataset, self._folder)

    @property
    def builder(self) -> PipelineBuilder:
        if self._builder is None or self._builder.process != os.getpid():
            self._builder = PipelineBuilder()
        return self._builder

    def _shallow_copy(self) -> "LoaderState":
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def copy(self) -> "LoaderState":
        other = self._shallow_copy()
        other._displaced, other._builder = dict(self._displaced), None
        other.progress = copy.deepcopy(self.progress)
        return other

    def on_loan(self) -> "LoaderState":
        """For a copy of the loader that uses the same engines, and leaves its position alone."""
        other = self._shallow_copy()
        other._builder, other.progress = self.builder, Progress()
        return other

    def config(self, loader: Any) -> Config:
        options, batched = self.options(loader), loader._auto_collation
        size = loader.batch_size or getattr(loader.batch_sampler, "batch_size", None)
        return Config(
            loader.dataset if options.engine == "stock" else unwrapped(loader.dataset)[0],
            options,
            batch_size=size or (32 if batched else 1),
            batched=batched,
            collate_fn=loader.collate_fn,
            stacks=batched and loader.collate_fn is data.default_collate,
            pin_memory=bool(loader.pin_memory),
            workers=WorkerSettings.of(loader),
            sampler=loader._index_sampler,
            has_workers=loader._iterator is not None,
        )

    def explain(self, loader: Any) -> Explanation:
        pipeline = self.builder.build(self.config(loader))
        return explain(pipeline, self.builder.warning_log.skipped)

    def state(self, loader: Any, stops_after: float | None) -> dict[str, Any]:
        return self.progress.save(loader, stops_after)

    def stats(self) -> Stats:
        return self.meter.stats(self.builder.warning_log.skipped, jpeg_index.usage())

    def iterator(self, loader: Any) -> LoaderIterator:
        return LoaderIterator(loader, _begin_epoch)


def _shuffles(loader: Any) -> bool:
    sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
    is_in_order = isinstance(sampler, data.SequentialSampler | range)
    return not is_in_order and getattr(sampler, "shuffle", True) is not False


def _begin_epoch(loader: Any) -> Epoch:
    loader_state: LoaderState = loader._fastload
    builder, progress, config = (
        loader_state.builder,
        loader_state.progress,
        loader_state.config(loader),
    )
    pipeline = builder.build(config)
    for warning in pipeline.warnings:
        builder.warning_log.once(warning)
    loader_state.meter = Meter()
    installation.note_epoch(loader, loader_state.meter, lambda: explain(pipeline, {}))
    iterator_state = progress.begin(loader, keeps_seed=loader._iterator is not None)
    cursor = Cursor(
        config.sampler, config.batched, loader.generator, iterator_state, builder.warning_log
    )
    shadow = shadow_of(loader, config.dataset, cursor, is_torchs=pipeline.fetcher is None)
    waits = progress.awaits_set_epoch or (pipeline.fetcher is not None and not loader.num_workers)
    return Epoch(shadow, pipeline, builder, cursor, loader_state.meter, waits)


def _is_in_a_method(frame: FrameType, loader: Any) -> bool:
    code = frame.f_code
    first = code.co_varnames[0] if code.co_argcount else ""
    is_method = first == "self" or hasattr(type(loader), code.co_name)
    return is_method and frame.f_locals.get(first) is loader
