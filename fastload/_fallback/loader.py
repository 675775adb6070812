"""torch's DataLoader with fastload's arguments and methods."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import data
from torch.utils.data.dataloader import _BaseDataLoaderIter

from fastload._device.placement import Placement
from fastload._fallback import CAUSE, warn_once
from fastload._pipeline.iteration.shadow import shadow_of
from fastload._pipeline.iteration.stock import StockBatches
from fastload._pipeline.state.cursor import Cursor
from fastload._pipeline.state.progress import Progress
from fastload._runtime.installation import DEFAULTS
from fastload._runtime.stats import Meter, Stats, images_in
from fastload._runtime.warning_log import WarningLog


class _Explanation:
    engine = "stock"

    def __repr__(self) -> str:
        return f"Engine: stock, because {CAUSE}."


class DataLoader(data.DataLoader[Any]):
    """Of fastload's options, it applies `device`, `dtype`, `channels_last` and `on_error`."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        warn_once()
        for name, default in {"device": "auto", **DEFAULTS}.items():
            setattr(self, name, keywords.pop(name, default))
        super().__init__(*arguments, **keywords)
        self._fastload = _State(Progress(), Meter(), WarningLog())

    def explain(self) -> _Explanation:
        return _Explanation()

    def stats(self) -> Stats:
        return self._fastload.meter.stats(self._fastload.warning_log.skipped)

    def state_dict(self) -> dict[str, Any]:
        return self._fastload.progress.save(self, None)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._fastload.progress.load(self, state, self._fastload.warning_log, None)

    def _get_iterator(self) -> _BaseDataLoaderIter:
        return _Iterator(self)


@dataclass
class _State:
    progress: Progress
    meter: Meter
    warning_log: WarningLog


class _Iterator(_BaseDataLoaderIter):
    def __init__(self, loader: Any) -> None:
        self._batches: Any = None
        self._reset(loader)

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        """Under persistent_workers, torch keeps its iterator and calls this for each epoch."""
        self._state = state = loader._fastload
        state.meter = self._meter = Meter()
        self._batched = loader._auto_collation
        position = state.progress.begin(loader, keeps_seed=loader._iterator is not None)
        self._cursor = Cursor(
            loader._index_sampler, self._batched, loader.generator, position, state.warning_log
        )
        self._skips = loader.on_error == "skip"
        dataset = _Skipping(loader.dataset) if self._skips else loader.dataset
        shadow = shadow_of(loader, dataset, self._cursor, is_torchs=True)
        if self._skips:
            shadow.collate_fn = _SkippingCollate(loader.collate_fn, self._batched)
        is_named = loader.device != "auto"
        device = torch.device(loader.device if is_named else "cpu")
        form = loader.dtype, loader.channels_last, self._batched
        placement = Placement(device, None, is_named, False, *form)
        kept = self._batches.inner if self._batches and not position.first else None
        self._batches = StockBatches(
            shadow, placement, position.epoch_state, state.warning_log, kept
        )
        self._batches.start()

    def __next__(self) -> Any:
        start, batch = time.perf_counter(), None
        while True:
            try:
                batch = self._batches.next()
            except StopIteration:
                self._cursor.epoch_state.finished = True
                raise
            except Exception:
                self._cursor.advance()
                raise
            count = self._cursor.advance()
            if self._skips:
                batch, failures = batch["batch"], batch["failures"]
                self._state.warning_log.report_skipped(failures)
                if batch is None:
                    continue
            self._meter.waited(start, count if self._batched else images_in(batch))
            return batch

    def __len__(self) -> int:
        return len(self._cursor)


@dataclass
class _Failure:
    name: str
    text: str


@dataclass
class _Skipping(data.Dataset[Any]):
    dataset: Any

    def __getitem__(self, index: Any) -> Any:
        try:
            return self.dataset[index]
        except Exception as error:
            return _Failure(f"sample {index}", f"{type(error).__name__}: {error}")


@dataclass
class _SkippingCollate:
    collate_fn: Callable[[Any], Any]
    batched: bool

    def __call__(self, fetched: Any) -> dict[str, Any]:
        samples = fetched if self.batched else [fetched]
        good = [x for x in samples if not isinstance(x, _Failure)]
        return {
            "batch": self.collate_fn(good if self.batched else fetched) if good else None,
            "failures": {x.name: x.text for x in samples if isinstance(x, _Failure)},
        }
