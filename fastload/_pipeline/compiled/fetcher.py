"""The fetcher of known datasets. It looks a batch up in a table, with no Python for each sample."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import default_collate, default_convert

from fastload._compile.datasets.leaves import Precompiled, SelfCollating
from fastload._compile.datasets.table import Part, Table
from fastload._engines.engine import Engine, FieldSpec, SizeMismatch
from fastload._ir import placeholders
from fastload._ir.generator_states import SavedGenerators
from fastload._ir.operations import Size
from fastload._ir.rendered import Rendered
from fastload._ir.request import Request
from fastload._ir.sources import Rows
from fastload._pipeline import generators
from fastload._pipeline.compiled.cached_files import CachedFiles
from fastload._pipeline.compiled.guards import Guard, SourceGuards
from fastload._pipeline.compiled.reading import Reading
from fastload._pipeline.compiled.speculation import Lane, Speculation
from fastload._pipeline.config import Config
from fastload._pipeline.generators import GeneratorSet, WorkerGenerators
from fastload._pipeline.pending import BatchIndices, Failure, Field, PendingBatch
from fastload._pipeline.read_ahead import ReadAhead
from fastload._runtime.storage import Storage
from fastload._runtime.threads import ThreadPools

_AUDIT_FAILED = (
    "The installed library no longer gives the random choices or the pixels that fastload "
    "computes for this transform, so the dataset's own code runs from here on."
)


@dataclass
class SeenDraws:
    """What a loader's epochs have shown of the user's code."""

    # Whether a target_transform draws from the transform's generators. Then no batch can be drawn
    # before its turn, and real workers are faster.
    between_images: bool = False


class CompiledFetcher:
    def __init__(
        self,
        table: Table,
        engine: Engine,
        spec: FieldSpec,
        read_ahead: ReadAhead | None,
        cached: CachedFiles | None,
        note_batch: Callable[[Storage], None],
        config: Config,
        seen: SeenDraws,
    ) -> None:
        self.dataset = dataset = config.dataset
        self.skips_errors = config.options.skips_errors
        self.table = table
        self.transforms_labels = any(part.target_transform is not None for part in table.parts)
        self.seen = seen
        is_precompiled = isinstance(dataset, Precompiled)
        has_collate_fn = not is_precompiled and config.collate_fn not in (
            default_collate,
            default_convert,
        )
        self.runs_user_code = self.transforms_labels or has_collate_fn
        self.workers: int = dataset.num_workers if is_precompiled else config.workers.num_workers
        self._initial_states = (
            dataset.initial_states
            if is_precompiled
            else functools.partial(
                generators.initial_states, config.workers.worker_init_fn, self.workers
            )
        )
        self._which = [
            *map(any, zip(*(compiled.generators for compiled in spec.transforms), strict=True))
        ]
        self.spec = spec
        self._lanes: list[Lane] = []
        self._engine = engine
        pixel_bytes = spec.transforms[0].channels * spec.output_spec.dtype.itemsize
        self._image_bytes = spec.size and pixel_bytes * spec.size[0] * spec.size[1]
        self._read_ahead = read_ahead
        self.cached, self.note_batch = cached, note_batch
        self._read: dict[int, _Read] = {}  # By the batch's number.
        self._guards = None if self.workers or config.options.resident else SourceGuards(table)

    @property
    def may_draw(self) -> bool:
        return any(self._which) or self.runs_user_code

    def start_epoch(self, saved: SavedGenerators, base_seed: int) -> None:
        """`saved` has any of the workers' generators that go on, and is kept up to date."""
        sets = [GeneratorSet()]
        if self.workers and self.may_draw:
            sets = [
                WorkerGenerators(
                    saved,
                    generators.name_of_worker(worker, self.workers),
                    functools.partial(self._initial_states, base_seed, worker),
                )
                for worker in range(self.workers)
            ]
        self._read.clear()
        self._lanes = [Lane(each, self._which) for each in sets]

    def read_ahead(self, batch_indices: BatchIndices, pools: ThreadPools) -> None:
        """Starts on the files of a batch that will be fetched later."""
        with contextlib.suppress(Exception):  # It is raised again in the batch's turn.
            self._read[batch_indices.number] = self._start_reading(batch_indices, pools)

    def fetch(self, batch_indices: BatchIndices, pools: ThreadPools) -> PendingBatch:
        is_sound = all(part.audit.passes() for part in self.table.parts)
        read = self._read.pop(batch_indices.number, None)
        rows, reading, guards = read or self._start_reading(batch_indices, pools)
        offsets = np.flatnonzero(rows >= 0) if is_sound else np.arange(0)
        lane = self._lanes[(batch_indices.number - 1) % len(self._lanes)]
        batch = _CompiledBatch(batch_indices, self, rows, offsets, lane)
        batch.nbytes = self._image_bytes and self._image_bytes * len(offsets)
        batch.report = None if is_sound else Rendered([], warning_log={"audit": _AUDIT_FAILED})
        if not (len(offsets) and reading):
            return batch
        batch.guards = guards
        if any(self._which) or not self.spec.size or not reading.is_done:
            batch.result = batch.speculation = Speculation(reading, self._engine, self.spec, pools)
            lane.add(batch_indices.number, batch.speculation)
        else:
            batch.result = self._engine.submit(reading.result()[0], [self.spec], pools)
        return batch

    def _start_reading(self, batch_indices: BatchIndices, pools: ThreadPools) -> "_Read":
        rows = self.table.indexing.resolve(batch_indices.indices)
        request, cached = Request(self.table.sources, rows[rows >= 0]), self.cached
        if not len(request.rows):
            return _Read(rows, None, [])
        if self._read_ahead:
            sources = cached.sources if cached else request.sources
            self._read_ahead.request(sources, request.rows, pools, batch_indices.indices)
        if self._guards:
            return _Read(rows, *self._guards.start(request, pools, cached))
        return _Read(rows, Reading(request, pools, cached), [])


class _Read(NamedTuple):
    rows: Rows
    reading: Reading | None
    guards: list[Guard]


class _CompiledBatch(PendingBatch):
    def __init__(
        self,
        batch_indices: BatchIndices,
        fetcher: CompiledFetcher,
        rows: Rows,
        offsets: Rows,
        lane: Lane,
    ) -> None:
        super().__init__(batch_indices)
        self.fields = [Field(offsets)]
        self.guards: list[Guard] = []
        self.speculation: Speculation | None = None
        self._fetcher = fetcher
        self._table = fetcher.table
        self._rows = rows
        self._lane = lane
        self._labels: dict[int, Any] = {}  # From target_transform, by offset.
        self._finished: dict[int, Any] = {}  # Samples that the dataset itself has made.

    def is_stale(self) -> bool:
        return not all(holds() for holds in self.guards)

    def begin_turn(self) -> None:
        if self.speculation:
            self._lane.begin_turn()

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        try:
            if self._fetcher.runs_user_code:
                with self._lane.generators.installed():
                    yield
            else:
                yield
        finally:
            if self.speculation:
                self._lane.end_turn(self.batch_indices.number)

    def prepare(self) -> None:
        """Moves the generators on, and runs the user's code, as torch would for this batch."""
        owners, rendered, speculation = self.fields[0].owners, self.rendered(), self.speculation
        failed = rendered[0].failures if rendered else {}
        is_regular = not (failed or self._fetcher.transforms_labels or len(owners) < self.count)
        if is_regular and (not speculation or self._lane.still_holds()):
            if speculation:
                self._lane.generators.write(speculation.outcome().after)
        else:
            redrawn = self._run_in_order(failed)
            is_wanted = self._fetcher.skips_errors or not self.failures
            if speculation and is_wanted and speculation.correct(redrawn):
                self._fetcher.seen.between_images |= not (failed or self._finished or self.failures)
        if speculation:
            seconds = self.rendered()[0].seconds
            seconds["read"] = seconds.get("read", 0) + speculation.reading.seconds

    def _run_in_order(self, failed: dict[int, Exception]) -> dict[int, tuple[bytes, Size | None]]:
        """Goes sample by sample, up to an error. Returns what it has drawn, by image."""
        images = {offset: image for image, offset in enumerate(self.fields[0].owners.tolist())}
        sizes, redrawn = self.speculation and self.speculation.reading.result()[1].tolist(), {}
        for offset in range(self.count):
            image = images.get(offset)
            try:
                # The dataset has its own error for a bad index or too small an image, or it takes
                # them.
                if image is None or isinstance(failed.get(image), SizeMismatch):
                    self._finished[offset] = self.spare(offset)()
                elif image in failed:
                    self.fail(offset, failed[image])
                else:
                    part = self._part(offset)
                    if sizes:
                        redrawn[image] = self._lane.draw_now(part.transform.compiled, sizes[image])
                    if part.target_transform is not None:
                        self._labels[offset] = part.target_transform(self._label(offset))
            except Exception as error:
                self.fail(offset, error)
            if self.failures and not self._fetcher.skips_errors:
                break
        return redrawn

    def fail(self, offset: int, error: Exception, file: Any = None) -> None:
        if offset not in self._finished and offset not in self.failures:
            self.failures[offset] = Failure.of(
                self.batch_indices.indices[offset], self._file(offset), error
            )

    def columns(self, offsets: Rows) -> Any | None:
        labels, rows = self._table.labels, self._rows[offsets]
        if isinstance(labels, SelfCollating):
            return [placeholders.FIRST, labels.gather(rows)]
        if isinstance(labels, np.ndarray) and not self._fetcher.transforms_labels:
            return [placeholders.FIRST, torch.from_numpy(labels[rows])]
        # As a field of a sample, since that decides whether strings end in a list or a tuple.
        return [placeholders.FIRST, *default_collate([(self._label(x),) for x in offsets.tolist()])]

    def sample(self, offset: int, images: dict[int, list[torch.Tensor]]) -> Any:
        if offset in self._finished:
            return self._finished[offset]
        transform = self._part(offset).transform
        image, kind = images[0][0].to(transform.compiled.dtype), transform.image_type
        return image if kind is torch.Tensor else image.as_subclass(kind), self._label(offset)

    def spare(self, offset: int) -> Callable[[], Any]:
        index = self.batch_indices.indices[offset]
        return functools.partial(
            _from_the_dataset, self._fetcher.dataset, index, self._lane.generators
        )

    def _label(self, offset: int) -> Any:
        if offset in self._labels:
            return self._labels[offset]
        label = self._table.labels[self._rows[offset]]
        return int(label) if isinstance(self._table.labels, np.ndarray) else label

    def _part(self, offset: int) -> Part:
        return self._table.parts[int(self._table.sources.parts[self._rows[offset]])]

    def _file(self, offset: int) -> Any:
        return self._table.sources.files[self._rows[offset]] if self._rows[offset] >= 0 else None


def _from_the_dataset(dataset: Any, index: Any, generators: GeneratorSet) -> Any:
    with generators.installed():
        return dataset[index]
