"""One epoch's position in the sampler's order."""

import itertools
import marshal
import zlib
from collections import deque
from collections.abc import Iterator, Sized
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import BatchSampler, RandomSampler

from fastload._ir.generator_states import SavedGenerators
from fastload._pipeline.state import resharding, snapshot
from fastload._pipeline.state.snapshot import Snapshot
from fastload._runtime.warning_log import WarningLog

_FIXED_ITERATORS = (type(iter([0])), type(iter((0,))), type(iter(range(0))))
_FIXED_GENERATORS = ("torch.utils.data.sampler", "fastload._cache.read.sampler")
_clock = itertools.count()

DRAWN_ANEW = (
    "A resumed epoch has the samples that were still to come, but here their random transforms "
    "are drawn anew."
)


@dataclass
class EpochState:
    """All that is needed to go on from here. Its fields are those of a saved state."""

    seed: int | None = None  # torch's base seed, once it has been drawn.
    batches: int = 0
    checksum: int | None = 0  # Of those batches' indices. None if it is another rank's.
    finished: bool = False
    opened: Snapshot | None = None  # From when the sampler was opened, and was first read.
    started: Snapshot | None = None
    generators: SavedGenerators = field(default_factory=dict)  # That the transforms draw from.
    # Under in_order=False. A state of version 1 may lack both.
    early: tuple[int, ...] = ()  # The batches past `batches` that were delivered, counted from 0.
    by_worker: tuple[
        int, ...
    ] = ()  # An iterable dataset's `batches`, by the worker that gave them.

    # The samples that all ranks together had taken when their number changed. See resharding.py.
    resharded: int = 0

    @property
    def delivered(self) -> int:
        return self.batches + len(self.early)


@dataclass
class IteratorState:
    """One iterator's pass over the loader, which may outlive it."""

    epoch_state: EpochState
    first: int = 0  # The batches that were done when it began.
    is_open: bool = True
    last_used: int = field(default_factory=_clock.__next__)


class _Batch(NamedTuple):
    indices: Any
    checksum: int  # Of the epoch's indices, up to these.
    task: int | None  # How many the cursor had given out before. None if it is only passed over.


class Cursor:
    """Stands in for a loader's index sampler, and skips the batches before its position.

    The sampler is read ahead, so what is saved is its state at the start, and a count.
    """

    def __init__(
        self,
        sampler: Any,
        batched: bool,
        generator: Any,
        iterator_state: IteratorState,
        warning_log: WarningLog,
    ) -> None:
        self.iterator_state, self.epoch_state = iterator_state, iterator_state.epoch_state
        self._sampler = sampler
        self._generator = generator
        self._batched = batched
        self._warning_log = warning_log
        self._resumes = self.epoch_state.started is not None
        self._indices: Iterator[Any] | None = None
        self._groups: _Groups | None = None
        self._is_fresh = True
        self._checksum = self._delivered_checksum = 0
        self._ahead: deque[_Batch] = deque()  # From the first that has not been delivered.
        self._tasks = 0
        self._arrived: int | None = None

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[Any]:
        if self._resumes and self.epoch_state.opened:
            snapshot.restore_samplers(self.epoch_state.opened, self._sampler, overrides_epoch=True)
            with snapshot.as_it_was(self.epoch_state.opened, self._sampler, self._generator):
                self._open()
        else:
            self.epoch_state.opened = snapshot.take(self._sampler, self._generator)
            self._open()
        return map(self._next, itertools.repeat(None))  # Unlike a generator, it survives an error.

    def note_arrival(self, task: int) -> None:
        """Names the batch that the next advance() is for, where batches come out of order.

        `task` counts from 0 the batches that this cursor has given out.
        """
        self._arrived = task

    def advance(self) -> int:
        """Notes that the next batch has been delivered, or has raised. Gives its size."""
        self.iterator_state.last_used = next(_clock)
        if self._indices is None:  # An IterableDataset has no indices.
            self.epoch_state.batches += 1
            return getattr(self._sampler, "batch_size", 1)
        task, self._arrived, epoch_state = self._arrived, None, self.epoch_state
        for number, batch in enumerate(self._ahead, epoch_state.batches):
            if task is None or task == batch.task:
                epoch_state.early += (number,)
                self._pass_delivered()
                return self._size_of(batch)
        return 0

    def _size_of(self, batch: _Batch) -> int:
        return len(batch.indices) if self._batched else 1

    def _pass_delivered(self) -> None:
        """Moves the position up to the first batch that is still to come."""
        epoch_state = self.epoch_state
        while self._ahead and epoch_state.batches in epoch_state.early:
            batch = self._ahead.popleft()
            epoch_state.early = tuple(
                number for number in epoch_state.early if number != epoch_state.batches
            )
            epoch_state.checksum = self._delivered_checksum = batch.checksum
            epoch_state.batches += 1

    def may_read_ahead(self) -> bool:
        """Whether nothing that the loop does can change the indices that are yet to come."""
        if self._groups:
            return isinstance(self._sampler.sampler, np.ndarray) or _is_fixed(self._groups.opened)
        return _is_fixed(self._indices)

    def may_read_far_ahead(self) -> bool:
        """A generator of the user's must be used when torch would use it: at the two ends."""
        if not self.may_read_ahead():
            return False
        if not snapshot.generators_of(self._sampler, None):
            return True
        inner = getattr(self._sampler, "sampler", self._sampler)
        shuffles_once = (
            type(inner) is RandomSampler and not inner.replacement and not inner._num_samples
        )
        return shuffles_once and self.epoch_state.batches + len(self._ahead) < len(self) - 1

    def regroup(self) -> bool:
        """If the batch size has changed, it takes back the undelivered indices and says so."""
        if not (self._groups and self._ahead and self._groups.is_stale) or self.epoch_state.early:
            return False
        self._groups.take_back([index for x in self._ahead for index in x.indices])
        self._ahead.clear()
        self._checksum = self._delivered_checksum
        return True

    def _open(self) -> None:
        is_torchs = getattr(type(self._sampler), "__iter__", None) is BatchSampler.__iter__
        self._groups = _Groups(self._sampler, self.epoch_state.resharded) if is_torchs else None
        self._indices = self._groups or iter(self._sampler)

    def _next(self, _: None) -> Any:
        if self._is_fresh:
            self._is_fresh = False
            if self._resumes and self.epoch_state.started:
                # Its epoch may have been set after it was opened.
                snapshot.restore_epochs(self.epoch_state.started, self._sampler)
                with snapshot.as_it_was(self.epoch_state.started, self._sampler, self._generator):
                    self._skip()
                    return self._give()
            self.epoch_state.started = snapshot.take(self._sampler, self._generator)
        return self._give()

    def _give(self) -> Any:
        """The indices of the next batch that was not delivered before the state was saved."""
        while self.epoch_state.batches + len(self._ahead) in self.epoch_state.early:
            self._ahead.append(_Batch(self._read(), self._checksum, None))
            self._pass_delivered()
        self._ahead.append(_Batch(self._read(), self._checksum, self._tasks))
        self._tasks += 1
        return self._ahead[-1].indices

    def _read(self, _: None = None) -> Any:
        assert self._indices is not None
        indices = next(self._indices)
        if self._batched and not isinstance(indices, Sized):
            indices = list(indices)
        self._checksum = zlib.crc32(_as_bytes(indices), self._checksum)
        return indices

    def _skip(self) -> None:
        count = sum(
            1
            for _ in itertools.islice(
                map(self._read, itertools.repeat(None)), self.epoch_state.batches
            )
        )
        self._delivered_checksum = self._checksum
        if count < self.epoch_state.batches or self.epoch_state.checksum not in (
            None,
            self._checksum,
        ):
            self._warning_log.once(
                "The sampler did not repeat the order that it gave before the state was saved, so "
                "the rest of this epoch may repeat or miss samples. Seed the sampler, or give it "
                "state_dict() and load_state_dict()."
            )


class _Groups(Iterator[list[Any]]):
    """As torch's BatchSampler, but it shows the sampler's iterator, and can take indices back."""

    def __init__(self, batch_sampler: Any, resharded: int) -> None:
        self._resharded = resharded
        self.opened: Iterator[Any] | None = None  # As in torch, not before the first batch.
        self._source = batch_sampler
        self._indices: Iterator[Any] = iter(())
        self._size = 0

    @property
    def is_stale(self) -> bool:
        """With drop_last, torch reads the size only once."""
        is_fixed = self._source.drop_last or self._resharded
        return self._size != self._source.batch_size and not is_fixed

    def take_back(self, indices: list[Any]) -> None:
        self._indices = itertools.chain(indices, self._indices)

    def __next__(self) -> list[Any]:
        if self.opened is None:
            self.opened = iter(())  # If opening raises, that is the end.
            source, done = self._source, self._resharded
            self.opened = self._indices = iter(
                resharding.remaining(source, done) if done else source.sampler
            )
        if self._resharded:
            return next(self._indices)  # type: ignore[no-any-return]
        if not self._size or self.is_stale:
            self._size = self._source.batch_size
        group = list(itertools.islice(self._indices, self._size))
        if not group or (self._source.drop_last and len(group) < self._size):
            raise StopIteration
        return group


def _is_fixed(iterator: Any) -> bool:
    if type(iterator) in _FIXED_ITERATORS:
        return True
    frame: Any = getattr(iterator, "gi_frame", False)
    if not frame:
        return frame is None  # A generator that has ended.
    is_known = frame.f_globals["__name__"] in _FIXED_GENERATORS
    return is_known and frame.f_code is not BatchSampler.__iter__.__code__


def _as_bytes(indices: Any) -> bytes:
    if type(indices) is list and indices and type(indices[0]) is int:
        try:
            return marshal.dumps(indices, 2)  # This version is fixed, and ten times repr's speed.
        except ValueError:
            pass
    if type(indices) is list:
        return repr([x.tolist() if hasattr(x, "tolist") else x for x in indices]).encode()
    return repr(indices.tolist() if hasattr(indices, "tolist") else indices).encode()
