"""The fetcher that runs the user's own code, once for each sample, on the user's own dataset."""

import enum
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from fastload._cache.read.traced import TracedLookup
from fastload._compile.datasets.tree import file_of, is_subset
from fastload._ir import placeholders
from fastload._ir.errors import CacheError, naming_its_file
from fastload._pipeline.pending import BatchIndices, Failure
from fastload._pipeline.traced import spilling
from fastload._pipeline.traced.batch import TracedBatch
from fastload._pipeline.traced.requests import render_alone
from fastload._runtime import patches
from fastload._runtime.storage import Storage
from fastload._tracing import guard, hooks, virtual_file_hooks
from fastload._tracing.opening import BatchFiles, Opener
from fastload._tracing.pillow import image
from fastload._tracing.profile import TraceProfile
from fastload._tracing.trace import RetrySample, Trace, set_renderer, suspended

Collate = Callable[[Any], Any]

set_renderer(render_alone)


class When(enum.Enum):
    """When a dataset's code gets proxies."""

    NEVER = enum.auto()
    WHERE_IT_PAYS = enum.auto()
    ALWAYS = enum.auto()

    def applies(self, profile: TraceProfile) -> bool:
        is_wanted = self is When.ALWAYS or (self is When.WHERE_IT_PAYS and not profile.is_paused)
        return is_wanted and not patches.in_images()


@dataclass(frozen=True)
class TracingFetcher:
    dataset: Any
    when: When
    batched: bool = True
    skips_errors: bool = False
    cache: TracedLookup | None = None
    approximate_decode: bool = False
    profile: TraceProfile = field(default_factory=TraceProfile)
    opener: Opener = field(default_factory=lambda: Opener(Storage()))

    def file_scope(self) -> virtual_file_hooks.VirtualFileScope | None:
        return file_scope_of(self.cache)

    def fetch(
        self,
        batch_indices: BatchIndices,
        collate_fn: Collate = list,
        collates: bool = False,
    ) -> TracedBatch:
        """Runs the samples, and with `collates` the `collate_fn` too, while they are still lazy.

        The `collate_fn` also runs if `__getitems__` gives something other than a list of samples.

        Raises:
            Exception: The first sample's error, unless errors are skipped.
        """
        batch, file_scope = TracedBatch(batch_indices), self.file_scope()
        with virtual_file_hooks.serving(file_scope):
            if not self.when.applies(self.profile):
                with suspended():
                    _Run(self, batch, None, collate_fn, collates).fill()
            else:
                trace = Trace(self.cache, self.approximate_decode)
                batch.stats = trace.stats
                with hooks.installed(), trace.running():
                    try:
                        _Run(self, batch, trace, collate_fn, collates).fill()
                    finally:
                        trace.materialize_kept()
                batch.stats.add_batch(len(batch_indices.indices), batch.outputs)
        close_file_scope(file_scope, self.cache, batch)
        return batch

    def fetch_eagerly(self, index: Any) -> Any:
        """A sample as torch's loader would make it, for its own error or its own recovery."""
        with virtual_file_hooks.serving(self.file_scope()), suspended():
            return self.one(index)

    def batch_method(self) -> Callable[[Any], Any] | None:
        inner = self.dataset
        while is_subset(inner):  # Its own only loops, and would hide whose error it was.
            inner = inner.dataset
        is_batched = self.batched and getattr(inner, "__getitems__", None)
        return getattr(self.dataset, "__getitems__", None) if is_batched else None

    def one(self, index: Any) -> Any:
        method = self.batch_method()
        return _as_list(method([index]))[0] if method else self.dataset[index]


def file_scope_of(cache: TracedLookup | None) -> virtual_file_hooks.VirtualFileScope | None:
    return virtual_file_hooks.VirtualFileScope(cache.virtual_files, cache.known) if cache else None


def close_file_scope(
    file_scope: virtual_file_hooks.VirtualFileScope | None,
    cache: TracedLookup | None,
    batch: TracedBatch,
) -> None:
    """Offers the cache those of the batch's files that no engine will ask it about."""
    if file_scope and cache:
        for output in batch.outputs:
            if known := output.source.known:
                known.is_requested = True
        cache.offer_files(file_scope.opened.values())
        batch.stats.report.warning_log.update(file_scope.warning_log, **cache.all_warnings())


@dataclass
class _Run:
    """The fetching of one batch."""

    fetcher: TracingFetcher
    batch: TracedBatch
    trace: Trace | None
    collate_fn: Collate
    collates: bool
    # What the collate_fn is to get, if it runs here. Otherwise samples go straight into the batch.
    given: Any = field(default_factory=list)

    def fill(self) -> None:
        fetcher, indices = self.fetcher, self.batch.batch_indices.indices
        if not (method := fetcher.batch_method()):
            self._one_by_one(fetcher.dataset.__getitem__, indices)
        elif not self._all_at_once(method, indices):
            self._one_by_one(fetcher.one, indices)
        if self.collates and len(self.batch.failures) < len(indices):
            self._collate()
        elif self.trace and method:
            self._leave_images_lazy(self.trace)

    def _all_at_once(self, method: Callable[[Any], Any], indices: Sequence[Any]) -> bool:
        """False if a sample is to be skipped, and so has to be found."""
        try:
            self._add(lambda: method(indices))
        except Exception as error:
            if not self.fetcher.skips_errors or isinstance(error, _NotSamples):
                raise
            return False
        return True

    def _one_by_one(self, get: Callable[[Any], Any], indices: Sequence[Any]) -> None:
        fetcher, trace, hints = self.fetcher, self.trace, self.batch.batch_indices.files
        with BatchFiles(fetcher.opener, fetcher.dataset, indices, hints, fetcher.cache) as files:
            self.batch.stats.reads = files.reads
            for offset, index in enumerate(indices):
                if trace and spilling.has_too_much(trace):
                    self._spill(trace)
                self._add_one(get, offset, index)
                files.after_sample(trace.files if trace else [])
        self.batch.batch_indices = self.batch.batch_indices._replace(files=())

    def _spill(self, trace: Trace) -> None:
        if not self.collates:
            spilling.spill(self.batch, trace, self.fetcher.cache)
        else:
            spilling.materialize_bulky(trace)

    def _add_one(self, get: Callable[[Any], Any], offset: int, index: Any) -> None:
        try:
            self._add(lambda: [get(index)])
        except CacheError:
            raise
        except Exception as error:
            suspect = self.trace and self.trace.suspect
            if not self.fetcher.skips_errors:
                if isinstance(error, OSError) and not error.filename:
                    naming_its_file(error, suspect)
                raise
            named = getattr(error, "filename", None)
            file = named or suspect or file_of(self.fetcher.dataset, index)
            failure = self.batch.failures[offset] = Failure.of(index, file, error)
            failure.error = None  # It might not pickle.
            self.batch.samples.append(None)

    def _add(self, make: Callable[[], Any]) -> None:
        trace, before = self.trace, len(self.batch.samples)
        if trace is None:
            return self._take(make())
        trace.begin_sample()
        try:
            samples = make()
            if not trace.must_retry:
                trace.end_samples(len(samples) if type(samples) is list else None)
                return self._take(samples)
        except (RetrySample, Exception):
            self.batch.truncate(before)
            if not trace.must_retry:
                raise
        with suspended():
            self._take(make())

    def _take(self, samples: Any) -> None:
        if type(samples) is not list:
            if self.fetcher.skips_errors:
                samples = _as_list(samples)
            else:
                self.given, self.collates = samples, True
                return
        if self.collates:
            self.given += samples
            self.batch.samples += [None] * len(samples)
        elif self.trace:
            for sample in samples:
                self.batch.add(sample)
        else:
            self.batch.samples += samples

    def _collate(self) -> None:
        batch, trace = self.batch, self.trace
        batch.is_collated, batch.samples = True, []
        if self.fetcher.skips_errors:
            batch.spare = TracedBatch(batch.batch_indices)
            batch.spare.add(self.given[0])
        if not self.fetcher.batched:
            self.given = self.given[0]
        given, self.given = [self.given], None
        if trace is None:
            return batch.samples.append(self.collate_fn(given.pop()))
        before, trace.can_retry = trace.stats.early.total(), False
        # The samples are dropped with the call, or their proxies would count as kept.
        batch.add(guard.call_watched(self.collate_fn, given.pop()))
        trace.materialize_kept()
        trace.stats.collate_needs_pixels = trace.stats.early.total() > before

    def _leave_images_lazy(self, trace: Trace) -> None:
        """Hugging Face's rows keep their originals, which a collate_fn seldom uses."""
        left: dict[int, weakref.ref[Any]] = {}

        def note(lazy: image.LazyImage) -> image.LazyImage:
            if image.origin_of(lazy)[0].is_sure:
                left[id(lazy)] = weakref.ref(lazy)
            return lazy

        placeholders.replace(self.batch.samples, image.LazyImage, note)
        trace.proxies[:] = [x for x in trace.proxies if id(x()) not in left]
        self.batch.images = [*left.values()]


class _NotSamples(TypeError):
    pass


def _as_list(samples: Any) -> list[Any]:
    if not isinstance(samples, list):
        raise _NotSamples(
            "on_error='skip' needs __getitems__ to return a list of samples, not a "
            f"{type(samples).__name__}. Use on_error='raise' with this dataset."
        )
    return samples
