"""One batch on the native path: from its indices to the engine, and from there to the user."""

import contextlib
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate, default_convert

from fastload._cache.catalog import Maps
from fastload._capture.source import Part
from fastload._delivery.crew import Crew
from fastload._delivery.placement import Placement
from fastload._engines.engine import Rendered, Unfit, Work
from fastload._iteration import seeds
from fastload._iteration.read_ahead import ReadAhead
from fastload._iteration.skipping import Attempt, describe_failure
from fastload._notices import Notices
from fastload._route import Images
from fastload._source import Rows

# Separate random streams for the user's functions.
_LABELS, _COLLATE, _STOCK = range(3)


@dataclass
class Failure:
    index: Any
    file: Any
    error: Exception


@dataclass
class Pending:
    position: int  # Of its first sample in the epoch.
    indices: list[Any]
    rows: Rows  # For each index.
    places: Rows  # For each sample that went to the engine, its place in `indices`.
    labels: dict[int, Any] = field(default_factory=dict)  # From target_transform, by place.
    failures: dict[int, Failure] = field(default_factory=dict)  # By place.
    result: Future[Rendered] | None = None

    def good_places(self) -> Rows:
        return (
            self.places[~np.isin(self.places, [*self.failures])] if self.failures else self.places
        )


class BatchMaker:
    """All of it runs on the caller's thread, so the user's own functions do too."""

    def __init__(
        self, loader: Any, native: Images, placement: Placement, notices: Notices, key: int
    ) -> None:
        self._dataset = loader.dataset
        self._collate_fn = loader.collate_fn
        self._native = native
        self._placement = placement
        self._notices = notices
        self._key = key
        self._source = native.source
        self._transforms_labels = any(x.target_transform is not None for x in self._source.parts)
        on_disk = any(isinstance(memory, Maps) for memory in self._source.store.memories)
        sampler = getattr(loader.batch_sampler, "sampler", None)
        self._read_ahead = ReadAhead(self._source, sampler) if on_disk else None

    def start(self, indices: list[Any], position: int, crew: Crew) -> Pending:
        rows = self._source.indexing.resolve(indices)
        pending = Pending(position, indices, rows, np.arange(len(rows)))
        for place in np.flatnonzero(rows < 0).tolist():
            error = self._stock_error(indices[place], position)
            pending.failures[place] = Failure(indices[place], None, error)
        if self._transforms_labels:
            with self._user_code(_LABELS, position):
                self._transform_labels(pending)
        places = pending.places = pending.good_places()
        if len(places):
            work = Work(
                self._source.store, rows[places], (places + position).view(np.uint64), self._key
            )
            if self._read_ahead:
                self._read_ahead.request(indices, work.rows, crew)
            pending.result = self._native.engine.start(work, crew)
        return pending

    def finish(self, pending: Pending) -> Any:
        """The batch. Raises the error of its first bad sample."""
        rendered = self._collect(pending)
        if pending.failures:
            first = pending.failures.pop(min(pending.failures))
            try:
                raise _naming_its_file(first)
            finally:
                del first  # A cycle through the traceback would keep the epoch's threads alive.
        return self._collate(pending, rendered)

    def attempt(self, pending: Pending) -> Attempt:
        """The batch without its bad samples."""
        rendered = self._collect(pending)
        failures = dict(
            describe_failure(failure.file, failure.index, failure.error)
            for _, failure in sorted(pending.failures.items())
        )
        good = pending.good_places()
        if not len(good):
            return Attempt(failures=failures)
        index, position = pending.indices[good[0]], pending.position
        return Attempt(
            self._collate(pending, rendered), lambda: self._spare(index, position), failures
        )

    def _user_code(self, stream: int, position: int, needed: bool = True) -> Any:
        if not needed:
            return contextlib.nullcontext()
        return seeds.as_in_a_worker(seeds.derive(self._key, position, stream))

    def _label(self, row: int) -> Any:
        labels = self._source.labels
        return labels[row] if isinstance(labels, list) else int(labels[row])

    def _part(self, row: int) -> Part:
        return self._source.parts[int(self._source.store.parts[row])]

    def _transform_labels(self, pending: Pending) -> None:
        for place in pending.good_places().tolist():
            row = pending.rows[place]
            label, transform = self._label(row), self._part(row).target_transform
            try:
                pending.labels[place] = label if transform is None else transform(label)
            except Exception as error:
                self._fail(pending, place, error)

    def _fail(self, pending: Pending, place: int, error: Exception) -> None:
        file = self._source.store.files[pending.rows[place]]
        pending.failures[place] = Failure(pending.indices[place], file, error)

    def _collect(self, pending: Pending) -> Rendered:
        rendered = pending.result.result() if pending.result else Rendered([])
        for topic, text in rendered.notices.items():
            self._notices.once(topic, text)
        for sample, error in rendered.failures.items():
            place = int(pending.places[sample])
            if isinstance(error, Unfit):
                error = self._stock_error(pending.indices[place], pending.position)
            self._fail(pending, place, error)
        rendered.failures.clear()
        return rendered

    def _stock_error(self, index: Any, position: int) -> Exception:
        """The dataset's own error, for a bad index or an image that the transform does not fit."""
        try:
            with self._user_code(_STOCK, position):
                self._dataset[index]
        except Exception as error:
            return error
        return ValueError(f"sample {index!r} does not fit the transform. Use engine='stock'.")

    def _collate(self, pending: Pending, rendered: Rendered) -> Any:
        places = pending.good_places()
        rows, images = pending.rows[places], rendered.images
        if self._transforms_labels:
            labels = [pending.labels[place] for place in places.tolist()]
        elif isinstance(images, torch.Tensor) and isinstance(self._source.labels, np.ndarray):
            numbers = torch.from_numpy(self._source.labels[rows])
            return self._placement.assemble(images, rendered.ready, numbers)
        else:
            labels = [self._label(row) for row in rows]
        if isinstance(images, torch.Tensor):
            # As a field of a sample, since that decides whether strings end in a list or a tuple.
            (collated,) = default_collate([(label,) for label in labels])
            return self._placement.assemble(images, rendered.ready, collated)
        kinds = [self._part(row).transform.tensor_type for row in rows]
        samples = [
            (image if kind is torch.Tensor else image.as_subclass(kind), label)
            for image, kind, label in zip(images, kinds, labels, strict=True)
        ]
        return self._collate_samples(samples, pending.position)

    def _collate_samples(self, samples: list[Any], position: int) -> Any:
        is_users = self._collate_fn not in (default_collate, default_convert)
        with self._user_code(_COLLATE, position, is_users):
            batch = self._collate_fn(samples if self._placement.batched else samples[0])
        return self._placement.place(batch)

    def _spare(self, index: Any, position: int) -> Any:
        with self._user_code(_STOCK, position):
            sample = self._dataset[index]
        return self._collate_samples([sample], position)


def _naming_its_file(failure: Failure) -> Exception:
    """The same exception, with the path in its message if it lacked one."""
    error, file = failure.error, failure.file
    if file is None or str(file) in str(error):
        return error
    if isinstance(error, OSError) and error.errno is not None:
        error.filename = error.filename or file
    elif len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{error.args[0]} (in {file})",)
    else:
        error.args = (*error.args, f"in {file}")
    return error
