"""The fetcher of known datasets. It looks a batch up in a table, with no Python for each sample."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from fastload._cache.read.freshness import Freshness, check_all
from fastload._capture.datasets.leaves import Captured, SelfCollating
from fastload._capture.datasets.table import Part, Table
from fastload._config import Config
from fastload._engines.engine import Engine, Rendered, SizeMismatch
from fastload._fetching.guards import Guard, SourceGuards
from fastload._fetching.pending import LABELS, STOCK, Failure, Field, Order, PendingBatch
from fastload._fetching.read_ahead import ReadAhead
from fastload._model import holes
from fastload._model.request import Request
from fastload._model.sources import Rows
from fastload._runtime import seeds
from fastload._runtime.threads import ThreadPools


class TableFetcher:
    def __init__(
        self,
        table: Table,
        engine: Engine,
        image_bytes: int | None,
        read_ahead: ReadAhead | None,
        freshness: Sequence[tuple[int, Freshness]],
        config: Config,
    ) -> None:
        """`image_bytes` is the size of each result, if that is known."""
        self.dataset = dataset = config.dataset
        self.skips_errors = config.options.skips_errors
        self.table = table
        self.transforms_labels = any(part.target_transform is not None for part in table.parts)
        self._engine = engine
        self._image_bytes = image_bytes
        self._read_ahead = read_ahead
        self._freshness = freshness
        has_workers = (
            dataset.has_workers if isinstance(dataset, Captured) else config.workers.num_workers
        )
        self._guards = None if has_workers or config.options.resident else SourceGuards(table)

    def fetch(self, order: Order, pools: ThreadPools) -> PendingBatch:
        rows = self.table.indexing.resolve(order.indices)
        places = np.flatnonzero(rows >= 0)
        batch = _TableBatch(order, self, rows, places)
        batch.nbytes = self._image_bytes and self._image_bytes * len(places)
        if len(places):
            positions = (places + order.position).view(np.uint64)
            request = Request(self.table.sources, rows[places], positions, order.key)
            if self._freshness and (records := request.sources.records) is not None:
                notices = check_all(self._freshness, records, request.rows, pools)
                batch.report = Rendered([], notices=notices) if notices else None
            if self._read_ahead:
                self._read_ahead.request(request.sources, request.rows, pools, order.indices)
            if self._guards:
                request, batch.guards = self._guards.guard(request, pools)
            batch.result = self._engine.submit(request, pools)
        return batch


def _from_the_dataset(dataset: Any, order: Order, place: int) -> Any:
    with seeds.for_user_code(seeds.derive(order.key, order.position, STOCK)):
        return dataset[order.indices[place]]


class _TableBatch(PendingBatch):
    def __init__(self, order: Order, fetcher: TableFetcher, rows: Rows, places: Rows) -> None:
        super().__init__(order)
        self.fields = [Field(places)]
        self.guards: list[Guard] = []
        self._fetcher = fetcher
        self._table = fetcher.table
        self._rows = rows
        self._labels: dict[int, Any] = {}  # From target_transform, by place.
        self._finished: dict[int, Any] = {}  # Samples that the dataset itself has made.

    def is_stale(self) -> bool:
        return not all(holds() for holds in self.guards)

    def prepare(self) -> None:
        """Runs the user's code as torch would: in order, for sound images, and up to an error."""
        owners, rendered = self.fields[0].owners, self.rendered()
        failed = rendered[0].failures if rendered else {}
        if not (failed or self._fetcher.transforms_labels or len(owners) < self.count):
            return
        errors = {int(owners[image]): error for image, error in failed.items()}
        with seeds.for_user_code(seeds.derive(self.order.key, self.order.position, LABELS)):
            for place, row in enumerate(self._rows.tolist()):
                try:
                    # The dataset has its own error for a bad index or too small an image, or it
                    # takes them.
                    if row < 0 or isinstance(errors.get(place), SizeMismatch):
                        self._finished[place] = self.spare(place)()
                    elif place in errors:
                        self.fail(place, errors[place])
                    elif (transform := self._part(place).target_transform) is not None:
                        self._labels[place] = transform(self._label(place))
                except Exception as error:
                    self.fail(place, error)
                if self.failures and not self._fetcher.skips_errors:
                    break

    def fail(self, place: int, error: Exception, file: Any = None) -> None:
        if place not in self._finished and place not in self.failures:
            self.failures[place] = Failure.of(self.order.indices[place], self._file(place), error)

    def columns(self, places: Rows) -> Any | None:
        labels, rows = self._table.labels, self._rows[places]
        if isinstance(labels, SelfCollating):
            return [holes.FIRST, labels.gather(rows)]
        if isinstance(labels, np.ndarray) and not self._fetcher.transforms_labels:
            return [holes.FIRST, torch.from_numpy(labels[rows])]
        # As a field of a sample, since that decides whether strings end in a list or a tuple.
        return [holes.FIRST, *default_collate([(self._label(x),) for x in places.tolist()])]

    def sample(self, place: int, images: dict[int, list[torch.Tensor]]) -> Any:
        if place in self._finished:
            return self._finished[place]
        transform = self._part(place).transform
        image, kind = images[0][0].to(transform.recipe.dtype), transform.image_type
        return image if kind is torch.Tensor else image.as_subclass(kind), self._label(place)

    def spare(self, place: int) -> Callable[[], Any]:
        return functools.partial(_from_the_dataset, self._fetcher.dataset, self.order, place)

    def _label(self, place: int) -> Any:
        if place in self._labels:
            return self._labels[place]
        label = self._table.labels[self._rows[place]]
        return int(label) if isinstance(self._table.labels, np.ndarray) else label

    def _part(self, place: int) -> Part:
        return self._table.parts[int(self._table.sources.parts[self._rows[place]])]

    def _file(self, place: int) -> Any:
        return self._table.sources.files[self._rows[place]] if self._rows[place] >= 0 else None
