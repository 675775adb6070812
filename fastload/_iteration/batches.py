"""One batch on the native path: from its indices to the engine, and from there to the user."""

import contextlib
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate, default_convert

from fastload._delivery.crew import Crew
from fastload._delivery.placement import Placement
from fastload._engines.engine import Rendered, Unfit, Work
from fastload._iteration import seeds
from fastload._iteration.skipping import Attempt, describe_failure
from fastload._notices import Notices
from fastload._route import Native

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
    # For each sample that went to the engine: its place in `indices`, and what was looked up.
    places: list[int] = field(default_factory=list)
    files: list[Any] = field(default_factory=list)
    labels: list[Any] = field(default_factory=list)
    parts: list[int] = field(default_factory=list)
    failures: dict[int, Failure] = field(default_factory=dict)  # By place.
    images: Future[Rendered] | None = None


class BatchMaker:
    """All of it runs on the caller's thread, so the user's own functions do too."""

    def __init__(
        self, loader: Any, native: Native, placement: Placement, notices: Notices, key: int
    ) -> None:
        self._dataset = loader.dataset
        self._collate_fn = loader.collate_fn
        self._native = native
        self._placement = placement
        self._notices = notices
        self._key = key
        self._transforms_labels = any(part.target_transform for part in native.source.parts)

    def start(self, indices: list[Any], position: int, crew: Crew) -> Pending:
        pending = Pending(position, indices)
        with self._user_code(_LABELS, position, self._transforms_labels):
            self._look_up(pending)
        if pending.files:
            positions = np.array(pending.places, dtype=np.uint64) + np.uint64(position)
            work = Work(pending.files, np.array(pending.parts, np.int32), positions, self._key)
            pending.images = self._native.engine.start(work, crew)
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
        good = next((place for place in pending.places if place not in pending.failures), None)
        if good is None:
            return Attempt(failures=failures)
        index, position = pending.indices[good], pending.position
        return Attempt(
            self._collate(pending, rendered), lambda: self._spare(index, position), failures
        )

    def _user_code(self, stream: int, position: int, needed: bool = True) -> Any:
        if not needed:
            return contextlib.nullcontext()
        return seeds.as_in_a_worker(seeds.derive(self._key, position, stream))

    def _look_up(self, pending: Pending) -> None:
        source = self._native.source
        for place, index in enumerate(pending.indices):
            file = None
            try:
                file, label, part = source.locate(index)
                if (transform := source.parts[part].target_transform) is not None:
                    label = transform(label)
            except Exception as error:
                pending.failures[place] = Failure(index, file, error)
                continue
            pending.places.append(place)
            pending.files.append(file)
            pending.labels.append(label)
            pending.parts.append(part)

    def _collect(self, pending: Pending) -> Rendered:
        rendered = pending.images.result() if pending.images else Rendered([])
        for topic, text in rendered.notices.items():
            self._notices.once(topic, text)
        for sample in rendered.failures:
            place, error = pending.places[sample], rendered.failures[sample]
            index = pending.indices[place]
            if isinstance(error, Unfit):
                error = self._transform_error(index, pending.position)
            pending.failures[place] = Failure(index, pending.files[sample], error)
        rendered.failures.clear()
        return rendered

    def _transform_error(self, index: Any, position: int) -> Exception:
        try:
            with self._user_code(_STOCK, position):
                self._dataset[index]
        except Exception as error:
            return error
        return ValueError("the transform does not fit an image of this size")

    def _collate(self, pending: Pending, rendered: Rendered) -> Any:
        labels, parts = pending.labels, pending.parts
        if pending.failures:
            good = [i for i, place in enumerate(pending.places) if place not in pending.failures]
            labels, parts = [labels[i] for i in good], [parts[i] for i in good]
        if isinstance(rendered.images, torch.Tensor):
            return self._placement.assemble(
                rendered.images, rendered.ready, default_collate(labels)
            )
        kinds = [self._native.source.parts[part].transform.tensor_type for part in parts]
        samples = [
            (image if kind is torch.Tensor else image.as_subclass(kind), label)
            for image, kind, label in zip(rendered.images, kinds, labels, strict=True)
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
