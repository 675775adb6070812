"""Reads an IterableDataset under the tracer. Its proxies may wait long in a shuffle buffer."""

import functools
import io
import itertools
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from fastload._cache.read.traced import TracedLookup
from fastload._pipeline.pending import BatchIndices
from fastload._pipeline.traced import spilling
from fastload._pipeline.traced.batch import TracedBatch
from fastload._pipeline.traced.fetcher import When, close_file_scope, file_scope_of
from fastload._tracing import guard, hooks, virtual_file_hooks
from fastload._tracing.pillow import image
from fastload._tracing.profile import TraceProfile
from fastload._tracing.source import ImageSource, Reader, path_of
from fastload._tracing.trace import Trace, suspended

_MOST_WAITING_BYTES = 128 << 20  # Of files that are larger than the images that wait for them.


class _IterableTrace(Trace):
    """A sample cannot run again, so only an image that is sure to decode is deferred."""

    can_retry = False

    def __init__(
        self, waiting: "_Waiting", cache: TracedLookup | None, approximate_decode: bool
    ) -> None:
        super().__init__(cache, approximate_decode)
        self.proxies, self._waiting = waiting.proxies, waiting

    def source_of(self, stream: Any, reader: Reader) -> ImageSource | None:
        """It holds the contents even of a cached file, which may be gone by the sample's turn."""
        contents = stream.getvalue() if type(stream) is io.BytesIO else stream.read()
        if source := ImageSource.of_stream(io.BytesIO(contents), reader, False):
            source.path = path_of(stream)
            if known := source.path and virtual_file_hooks.known_file(source.path):
                source.known, known.is_traced, known.is_read = known, True, True
        return source

    def opened(self, source: ImageSource, is_for_pillow: bool) -> None:
        super().opened(source, is_for_pillow)
        self._waiting.note(source.nbytes)


class _Waiting:
    """The proxies that the dataset holds. They take little more memory than real values would."""

    def __init__(self) -> None:
        self.proxies: list[weakref.ref[Any]] = []
        self._new_bytes = self._tidied = 0

    def note(self, size: int) -> None:
        self._new_bytes += size
        if self._new_bytes > _MOST_WAITING_BYTES // 4:
            self._new_bytes = 0
            self._keep_within(_MOST_WAITING_BYTES)

    def tidy(self) -> None:
        if len(self.proxies) > 2 * self._tidied + 256:
            self.proxies[:] = [x for x in self.proxies if guard.kind_of(x())]
            self._tidied = len(self.proxies)

    def _keep_within(self, budget: int) -> None:
        """The newest stay lazy, since the code may not have made them small yet."""
        for reference in self.proxies[::-1]:
            budget -= (excess := _excess(proxy := reference()))
            if excess and budget < 0:
                guard.materialize(proxy)

    def materialize(self) -> None:
        while self.proxies:
            guard.materialize(self.proxies.pop()())


def _excess(value: Any) -> int:
    """The bytes that a proxy holds beyond those of the real value."""
    if image.is_lazy(value):
        sources, size = {image.origin_of(value)[0]}, 4 * value.width * value.height
    elif guard.kind_of(value) and (outputs := value._outputs()):
        sources, size = {x.source for x in outputs}, sum(x.nbytes for x in outputs)
    else:
        return 0
    return max(sum(len(x.contents or b"") + len(x.pixels or b"") for x in sources) - size, 0)


@dataclass
class IterableFetcher:
    """One pass over an IterableDataset, in batches as torch's loader would cut them."""

    samples: Iterator[Any]
    batch_size: int
    drop_last: bool
    when: When
    approximate_decode: bool = False
    cache: TracedLookup | None = None
    profile: TraceProfile = field(default_factory=TraceProfile)

    def __post_init__(self) -> None:
        self._waiting = _Waiting()
        self._has_ended = False

    def fetch(self, batch_indices: BatchIndices, *_: Any) -> TracedBatch:
        """Raises StopIteration at the end."""
        if not self.when.applies(self.profile):
            self._waiting.materialize()
            with suspended():
                batch = TracedBatch(batch_indices, [*self._next_samples()])
        else:
            batch = TracedBatch(batch_indices)
            trace = _IterableTrace(self._waiting, self.cache, self.approximate_decode)
            file_scope = file_scope_of(self.cache)
            with virtual_file_hooks.serving(file_scope), hooks.installed(), trace.running():
                [*map(functools.partial(self._add, batch, trace), self._next_samples())]
                if len(batch.samples) < self.batch_size:
                    trace.materialize_kept()
            self._waiting.tidy()
            batch.stats = trace.stats
            batch.stats.add_batch(len(batch.samples), batch.outputs)
            close_file_scope(file_scope, self.cache, batch)
        self._has_ended = len(batch.samples) < self.batch_size
        if not batch.samples or (self._has_ended and self.drop_last):
            raise StopIteration
        batch.batch_indices = batch_indices._replace(indices=[*range(len(batch.samples))])
        return batch

    def fetch_eagerly(self, index: Any) -> Any:
        raise OSError("an image of this dataset seemed sound when opened, but failed to decode")

    @guard.unwatched
    def _add(self, batch: TracedBatch, trace: Trace, sample: Any) -> None:
        trace.end_samples(None)
        batch.add(sample)
        if spilling.has_too_much(trace):
            spilling.spill(batch, trace, self.cache)

    def _next_samples(self) -> Iterator[Any]:
        return itertools.islice(self.samples, 0 if self._has_ended else self.batch_size)
