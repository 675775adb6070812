"""Renders a batch's first samples early, where its files would take too much memory."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from torch.utils.data import get_worker_info

from fastload._cache.read.traced import TracedLookup
from fastload._pipeline.traced.batch import TracedBatch
from fastload._pipeline.traced.requests import materialize_sample
from fastload._runtime import memory
from fastload._runtime.cores import default_threads
from fastload._tracing import guard
from fastload._tracing.guard import Kind
from fastload._tracing.outputs import Output
from fastload._tracing.trace import RetrySample, Trace, suspended

MOST_HELD_BYTES = 128 << 20  # Shared by a loader's workers, though each may hold a quarter.


def has_too_much(trace: Trace) -> bool:
    """True once for each such amount of files that the trace has opened."""
    if trace.held_bytes < MOST_HELD_BYTES // 4:
        return False
    worker = get_worker_info()
    if trace.held_bytes < MOST_HELD_BYTES // (worker.num_workers if worker else 1):
        return False
    trace.held_bytes = 0
    return True


@guard.unwatched
def spill(batch: TracedBatch, trace: Trace, cache: TracedLookup | None) -> None:
    """A sample whose image fails keeps its placeholders, and so fails in its turn."""
    if not batch.is_bulky:
        return
    by_sample: dict[int, list[Output]] = {}
    for owner, output in zip(batch.owners, batch.outputs, strict=True):
        by_sample.setdefault(owner, []).append(output)

    def render(owner: int) -> Any:
        with suspended():
            sample = batch.samples[owner]
            return materialize_sample(sample, by_sample[owner], cache, trace.approximate_decode)

    worker = get_worker_info()
    threads = max(default_threads() // (worker.num_workers if worker else 1), 1)
    trace.stats.add_outputs(batch.outputs)
    with ThreadPoolExecutor(memory.affordable_threads(threads), "fastload") as pool:
        for owner, future in [(x, pool.submit(render, x)) for x in by_sample]:
            if not future.exception():
                batch.samples[owner] = future.result()
                del by_sample[owner]
    batch.owners = [owner for owner, outputs in by_sample.items() for _ in outputs]
    batch.outputs = [output for outputs in by_sample.values() for output in outputs]


@guard.unwatched
def materialize_bulky(trace: Trace) -> None:
    """For samples that wait for a collate_fn as proxies. One that fails stays, and fails there."""
    proxies: list[Any] = [reference() for reference in trace.proxies]
    for proxy in proxies:
        outputs = proxy._outputs() if guard.kind_of(proxy) in (Kind.TENSOR, Kind.ARRAY) else None
        if outputs and outputs[0].source.nbytes > sum(x.nbytes for x in outputs):
            with contextlib.suppress(RetrySample):
                guard.materialize(proxy)
