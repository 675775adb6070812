"""What an accelerated fastai loader keeps, and the pipeline of each of its passes."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from fastai.data.core import FilteredBase, TfmdDL
from fastai.data.load import SkipItemException

from fastload._integrations.fastai.data import compiling, traced
from fastload._integrations.fastai.data.compiling import Items, Reading
from fastload._integrations.fastai.data.traced import TracedItems
from fastload._ir.errors import Unsupported
from fastload._pipeline.builder import PipelineBuilder, fallback_warning
from fastload._pipeline.config import Config, Options, current_folder
from fastload._pipeline.explanation import Explanation, explain
from fastload._pipeline.iteration.batches import Batches
from fastload._pipeline.pending import Failure
from fastload._pipeline.state.cursor import EpochState
from fastload._pipeline.traced.builder import NoGain
from fastload._runtime import installation
from fastload._runtime.stats import Meter
from fastload._runtime.warning_log import WarningLog


class FastaiLoaderState:
    """The copies that `new()` makes over one dataset share it."""

    is_patched = False  # Whether its loaders were fastai's own until install().

    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options
        Options.of(options)
        self.meter = Meter()
        self._folder = current_folder()
        self._builder: PipelineBuilder | None = None
        self._checked: tuple[Any, Options] | None = None
        self._last: Reading | None = None
        self._base_seed: int | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return FastaiLoaderState, (self.options,)

    def take(self, dl: Any) -> None:
        """Called for each loader that it is given."""

    @property
    def checked(self) -> Options:
        """With those of install(), which may have come since."""
        installed = installation.current
        if self._checked is None or self._checked[0] is not installed:
            self._checked = installed, Options.of(installation.with_installed(self.options))
        return self._checked[1]

    @property
    def builder(self) -> PipelineBuilder:
        if self._builder is None or self._builder.process != os.getpid():
            self._builder = PipelineBuilder()
        return self._builder

    def may_serve(self, dl: Any, stock: type) -> bool:
        """It looks at no item of a loader that fits into a table."""
        if self._bypass(dl):
            return False
        with contextlib.suppress(Unsupported):
            return bool(compiling.read(dl, stock))
        with contextlib.suppress(Unsupported):
            return self._traced(dl, stock) is not None
        return False

    def _bypass(self, dl: Any) -> str | None:
        """A reason for the stock path that needs no warning."""
        if self.checked.engine == "stock":
            return "it was asked for"
        # As in predict(), where starting threads would cost more than it saves.
        return "there is no more than one item" if dl.n is not None and dl.n <= 1 else None

    def plan(self, dl: Any, stock: type, announces: bool) -> Items | TracedItems | str:
        """The reason, if the next pass is to take the stock path."""
        if reason := self._bypass(dl):
            return reason
        with contextlib.suppress(Unsupported):
            items = Items(dl, compiling.read(dl, stock), self._last)
            self._last = items.reading
            return items
        try:
            return self._traced(dl, stock)
        except Unsupported as cause:
            warning = fallback_warning(self.checked, cause, "fastai")
            if announces and not isinstance(cause, NoGain):
                self.builder.warning_log.once(warning)
            return str(cause).rstrip(".")

    def _traced(self, dl: Any, stock: type) -> TracedItems:
        """Raises Unsupported."""
        items = TracedItems(dl, stock)
        try:
            self.builder.require_gain(self._config(dl, items))
        except Unsupported as cause:
            raise traced.described(cause) from None
        return items

    def explain(self, dl: Any, stock: type) -> Explanation:
        items = self.plan(dl, stock, announces=False)
        if not isinstance(items, str):
            pipeline = self.builder.build(self._config(dl, items))
            return explain(pipeline, self.builder.warning_log.skipped)
        work = "Work: fastai's own loader runs the pipelines as they are written."
        return Explanation("stock", [f"Engine: stock, because {items}.", work])

    def before_pass(self) -> None:
        """fastai's iterator is about to draw the seed of its workers, which ours are to have."""
        self._base_seed = _next_base_seed()

    def batches(self, dl: Any, items: Items | TracedItems, indices: Iterable[Any]) -> Iterator[Any]:
        pipeline = self.builder.build(self._config(dl, items))
        warning_log = self.builder.warning_log
        for warning in pipeline.warnings:
            warning_log.once(warning)
        seed = self._base_seed or _next_base_seed()
        if isinstance(items, Items):
            known = _Chunks(dl, items, indices, warning_log if self.checked.skips_errors else None)
            chunks = iter(known)
        else:
            chunks = items.orders(indices)
        self._base_seed = None
        sampling = items if isinstance(items, Items) else None
        batches = Batches(pipeline, self.builder, chunks, EpochState(seed), self.meter, sampling)
        for number in itertools.count():
            pipeline.placement.begin_step()
            try:
                batch = batches.next()
            except StopIteration:
                return
            if isinstance(items, Items):
                if number != known.dropped:
                    yield items.typed(*batch)
            elif batch is not None and not (dl.drop_last and batch[0] < dl.bs):
                yield batch[1]

    def _config(self, dl: Any, items: Items | TracedItems) -> Config:
        given = installation.with_installed(self.options)
        given = {**given, "device": dl.device or "cpu", "spares_fixed": not dl.shuffle}
        if has_pipelines(dl):  # Then it is cast after batch_tfms.
            given["dtype"] = None
        if isinstance(items, Items):
            options = Options.of(given, folder=self._folder)
            return Config(items, options, dl.bs, collate_fn=items.collate)
        # The loader's do_item skips a bad item, so that the next takes its place.
        options = Options.of({**given, "on_error": "raise"}, folder=self._folder)
        rest: Any = {"stacks": False, "workers": items.workers()}
        return Config(items, options, dl.bs, collate_fn=traced.Collation(dl), **rest)


def has_pipelines(dl: Any) -> bool:
    """Whether its items are of fastai's types, and not a torch dataset's plain tensors."""
    return isinstance(dl, TfmdDL) and isinstance(dl.dataset, FilteredBase)


def _next_base_seed() -> int:
    generator = torch.Generator().set_state(torch.get_rng_state())
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))


class _Chunks:
    """fastai's batches of indices: one whose getter skips it makes room for the next."""

    def __init__(
        self, dl: Any, items: Items, indices: Iterable[Any], warning_log: WarningLog | None
    ) -> None:
        """`warning_log` is given if errors are to be skipped too."""
        # The number of a short last batch under drop_last. fastai loads it too, and so draws.
        self.dropped: int | None = None
        self._size = dl.bs
        self._drop_last = dl.drop_last
        self._items = items
        self._indices = indices
        self._warning_log = warning_log

    def __iter__(self) -> Iterator[list[int]]:
        indices = iter(self._indices)
        for number in itertools.count():
            chunk, count = list[int](), 0
            for index in indices:
                outcome = self._prepare(int(index))
                chunk += [int(index)] if outcome else []
                count += outcome is not None
                if count == self._size:
                    break
            is_dropped = count < self._size and self._drop_last
            if not count or (is_dropped and not chunk):
                return
            self.dropped = number if is_dropped else None
            yield chunk

    def _prepare(self, index: int) -> bool | None:
        """False for a sample that is dropped, and None for one that is replaced."""
        try:
            self._items.prepare(index)
        except SkipItemException:
            return None
        except Exception as error:
            if self._warning_log is None:
                raise
            failure = Failure.of(index, None, error)
            self._warning_log.report_skipped({failure.name: failure.text})
            return False
        return True
