"""Runs a traced dataset in the workers that the loader asked for.

A worker sends its batch with the images still to be rendered, so that they are written once, in
pooled memory or on the GPU. Where that is impossible or costs more, it sends the finished batch.
"""

import contextlib
import dataclasses
import functools
import pickle
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch._utils import ExceptionWrapper
from torch.utils.data import get_worker_info

from fastload._ir.generator_states import SavedGenerators, States
from fastload._pipeline.collate import Collated
from fastload._pipeline.generators import name_of_worker
from fastload._pipeline.iteration import transport
from fastload._pipeline.pending import BatchIndices, PendingBatch
from fastload._pipeline.traced.batch import TracedBatch
from fastload._pipeline.traced.maker import BatchMaker
from fastload._runtime import seeds
from fastload._runtime.slots import Lease, Message, Slots
from fastload._runtime.workers import Task, Workers, WorkerSettings, in_new_workers
from fastload._tracing.torch.lazy_collate import LEAST_AREA


@dataclasses.dataclass(frozen=True)
class Server:
    """What each worker holds."""

    maker: BatchMaker
    transport: transport.Transport
    must_send: bool  # Whether only the main process has the engine that was asked for.

    def work(self, batch_indices: BatchIndices, slot: int) -> "Message | _Finished":
        fetcher, collator = self.maker.fetcher, self.maker.collator
        is_lazy = self.must_send or not fetcher.profile.collate_needs_pixels
        collates = is_lazy and collator.batched and not collator.stacks
        batch = fetcher.fetch(batch_indices, collator.collate_fn, collates)
        if collates and all(x.size[0] * x.size[1] < LEAST_AREA for x in batch.outputs):
            batch.stats.collate_needs_pixels |= bool(batch.outputs)
        may_send = batch.outputs and (collator.stacks or batch.is_collated) and not batch.images
        if may_send and (self.must_send or not batch.is_bulky):
            # Only what the collate_fn makes of the samples may pickle.
            with contextlib.suppress(Exception):
                message = self.transport.slots.send(slot, batch.pickled)
                fetcher.profile.add(batch.stats)
                return message
        finished = self.transport.send_finished(slot, _for_sending(self.maker.finish(batch)))
        return _Finished(self.transport.name, finished)


class _Finished(NamedTuple):
    transport_name: str
    content: Message | Collated

    def received(self) -> Collated:
        if isinstance(self.content, Collated):
            return self.content
        collated: Collated = transport.named(self.transport_name).receive(self.content, None)
        return collated


def _for_sending(collated: Collated) -> Collated:
    if collated.spare:  # It must hold the sample itself, on its way to the other process.
        collated.spare = functools.partial(_copied, collated.spare())
    collated.report.seconds.clear()
    return collated


def _copied(sample: Any) -> Any:
    return pickle.loads(pickle.dumps(sample))


@dataclasses.dataclass
class _Reply:
    number: int
    worker: int
    states: bytes
    content: Message | _Finished | Collated | ExceptionWrapper

    def pin_memory(self) -> "_Reply":
        if not isinstance(self.content, _Finished):
            return self
        return dataclasses.replace(self, content=self.content.received().pin_memory())


def _work(batch_indices: BatchIndices, slot: int, states: States | None, server: Server) -> _Reply:
    if states:
        seeds.set_states(states)
    worker = get_worker_info()
    assert worker
    content: Message | _Finished | ExceptionWrapper
    try:
        if cache := server.maker.fetcher.cache:
            cache.begin_batch_in_worker(batch_indices.number)
        content = server.work(batch_indices, slot)
        if cache and batch_indices.is_last:
            cache.flush()
    except Exception:  # As torch wraps it, but with the number of its batch.
        content = ExceptionWrapper(where=f"in DataLoader worker process {worker.id}")
    return _Reply(batch_indices.number, worker.id, pickle.dumps(seeds.get_states()), content)


def _idle(server: Server) -> None:
    return None


@dataclasses.dataclass(frozen=True)
class RetryInAWorker:
    """In one of its own, since the code may need a worker, and the others have their queues."""

    settings: WorkerSettings
    maker: BatchMaker
    base_seed: int

    def sample(self, batch_indices: BatchIndices, offset: int) -> Any:
        return pickle.loads(
            self._run(functools.partial(_sample, batch_indices, offset), batch_indices)
        ).samples[0]

    def batch(self, batch_indices: BatchIndices) -> Any:
        return self._run(functools.partial(_batch, batch_indices), batch_indices)

    def _run(self, task: Task, batch_indices: BatchIndices) -> Any:
        dataset, seed = self.maker.fetcher.dataset, self.base_seed ^ (batch_indices.number << 16)
        return in_new_workers(self.settings, dataset, self.maker, [task], seed)[0]


def _sample(batch_indices: BatchIndices, offset: int, maker: BatchMaker) -> bytes:
    return TracedBatch(BatchIndices([]), [maker.sample(batch_indices, offset)]).pickled()


def _batch(batch_indices: BatchIndices, maker: BatchMaker) -> Collated:
    return _for_sending(maker.batch(batch_indices))


class FinishedBatch(PendingBatch):
    """One that a worker has finished."""

    def __init__(self, collated: Collated) -> None:
        super().__init__(BatchIndices([]))
        self.collated, self.nbytes, self.count = collated, 0, 1 << 20


@dataclasses.dataclass
class WorkerPool:
    """The workers of one iterator. Persistent ones last while `purpose` stays the same."""

    purpose: Any = None
    workers: Workers | None = None
    server: Server | None = None
    results: Any = None  # torch's iterator.
    # The generators of a resumed epoch, until a task takes them along.
    saved: SavedGenerators = dataclasses.field(default_factory=dict)

    def shut_down(self) -> None:
        if self.results is not None:
            self.results._shutdown_workers()
        self.purpose = self.workers = self.server = self.results = None


class Result(NamedTuple):
    task: int  # How many orders were read before its own.
    content: TracedBatch | Collated | ExceptionWrapper
    generators: SavedGenerators


class _Tasks(Iterator[Task]):
    """Gives torch's iterator a task only where torch's own loader would have read the sampler."""

    def __init__(
        self,
        index_batches: Iterator[BatchIndices],
        slots: Slots,
        count: int,
        idle: int,
        saved: SavedGenerators,
    ) -> None:
        self.allowed, self.idle = idle, idle
        self.leases: dict[int, Lease] = {}  # By the order's number.
        self._index_batches, self._slots, self._count, self._saved = (
            index_batches,
            slots,
            count,
            saved,
        )

    def __next__(self) -> Task:
        if self.allowed <= 0:
            raise StopIteration
        self.allowed -= 1
        if self.idle:
            self.idle -= 1
            return _idle
        batch_indices = next(self._index_batches)
        lease = self.leases[batch_indices.number] = self._slots.lease()
        states = self._saved.pop(
            name_of_worker((batch_indices.number - 1) % self._count, self._count), None
        )
        return functools.partial(_work, batch_indices, lease.number, states)


class WorkerResults(Iterator[Result]):
    """What the workers make of each order.

    Each worker draws as torch's would. So a resumed epoch gives each batch to the same worker as
    before, and first gives that its generators as they were.
    """

    def __init__(
        self,
        pool: WorkerPool,
        index_batches: Iterator[BatchIndices],
        settings: WorkerSettings,
        done: int,
    ) -> None:
        """`done` counts the batches before the first order."""
        assert pool.workers and pool.server
        self._count, self._transport = settings.num_workers, pool.server.transport
        self._done = done
        self._most = self._count * (settings.prefetch_factor or 2)
        self._tasks = _Tasks(
            index_batches, self._transport.slots, self._count, done % self._count, pool.saved
        )
        self._tasks.allowed += self._most
        self._results = pool.results = pool.workers.run(self._tasks)

    def has_arrived(self) -> bool:
        """Whether a result can probably be taken without waiting for a worker."""
        results = self._results
        if results._shutdown:
            return False
        is_held = len(results._task_info.get(results._rcvd_idx, ())) == 2
        return is_held or bool(results._tasks_outstanding and not results._data_queue.empty())

    def note_delivery(self) -> None:
        """Gives the workers one more batch, as torch's loader does at this moment."""
        self._tasks.allowed += 1
        if not self._results._shutdown and self._results._tasks_outstanding < self._most:
            self._results._try_put_index()

    def __next__(self) -> Result:
        while (reply := next(self._results)) is None:
            pass
        content, lease = reply.content, self._tasks.leases.pop(reply.number)
        if isinstance(content, Message):
            content = self._transport.receive(content, lease)
        elif isinstance(content, _Finished):
            content = content.received()
        states = pickle.loads(reply.states)
        return Result(
            reply.number - 1 - self._done,
            content,
            {name_of_worker(reply.worker, self._count): states},
        )
