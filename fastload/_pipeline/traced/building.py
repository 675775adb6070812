"""build_cache for a dataset whose own code must run to find its images."""

import itertools
from collections.abc import Iterator
from typing import Any

from torch.utils.data import IterableDataset

from fastload._cache.build import api, sharing
from fastload._cache.build.builder import broken
from fastload._cache.build.progress import progress_bar
from fastload._cache.build.report import BuildReport
from fastload._cache.format import folder
from fastload._cache.format.location import Location
from fastload._cache.format.settings import Settings
from fastload._cache.read.storage_policy import StoragePolicy
from fastload._cache.read.traced import TracedLookup
from fastload._ir.errors import Unsupported
from fastload._pipeline.pending import BatchIndices
from fastload._pipeline.traced.batch import TracedBatch
from fastload._pipeline.traced.decisions import require_images
from fastload._pipeline.traced.fetcher import TracingFetcher, When
from fastload._pipeline.traced.iterable import IterableFetcher
from fastload._pipeline.traced.requests import look_up
from fastload._runtime import seeds
from fastload._runtime.warning_log import warn
from fastload._tracing.source import ImageSource

_BATCH = 64


def build_traced(
    dataset: Any, path: Location, by_hand: Settings | None, strict: bool, progress: bool
) -> BuildReport:
    """`by_hand` is for its photos. Raises TypeError if nothing of it can be stored."""
    try:
        require_images(dataset)
    except Unsupported as cause:
        raise _nothing_to_store(str(cause)) from None
    lookup = TracedLookup(path, StoragePolicy(by_hand, stands_alone=True), by_hand=True)
    for text in lookup.warnings:
        warn(text)
    filler, states = lookup.filler, seeds.get_states()
    filler.never_drop()
    is_iterable = isinstance(dataset, IterableDataset)
    total = None if is_iterable else len(dataset)
    try:
        with (
            folder.writing(path),
            progress_bar(f"Caching in {path}", total, " samples", progress) as bar,
        ):
            for batch in (_of_iterable if is_iterable else _of_indices)(dataset, lookup):
                look_up([x for x in batch.outputs if _decodes(x.source, filler.skipped)], lookup)
                lookup.send_offers()
                filler.skipped.update((x.name, x.text) for x in batch.failures.values())
                bar.update(len(batch.samples))
                _check(lookup, strict)
            lookup.flush()
            _check(lookup, strict)
    finally:
        seeds.set_states(states)
    if not (images := len(filler.digests)):
        first = next(iter(filler.skipped.values()), "")
        raise _nothing_to_store(
            f"its samples fail ({first})" if first else "it opens no image files"
        )
    lookup.refresh()
    title = f"{path}: {images:,} different images ({'; '.join(map(str, lookup.index.kinds))})."
    added, lines = min(filler.writer.added, images), [*filler.warning_log.values()]
    return api.told(BuildReport(title, images, added, filler.skipped, lines), progress)


def _decodes(source: ImageSource, skipped: dict[str, str]) -> bool:
    """A record of a whole file is made without decoding it."""
    try:
        if not source.is_sure:
            source.opened().load()
    except Exception as error:
        skipped[source.path or "an image in memory"] = f"{type(error).__name__}: {error}"
        return False
    return True


def _nothing_to_store(cause: str) -> TypeError:
    return TypeError(
        f"No cache can be built from this dataset: {cause.rstrip('.')}. Give a folder."
    )


def _check(lookup: TracedLookup, strict: bool) -> None:
    if error := lookup.filler.error:
        raise error
    if strict and lookup.filler.skipped:
        raise broken(*next(iter(lookup.filler.skipped.copy().items())))


def _of_indices(dataset: Any, lookup: TracedLookup) -> Iterator[TracedBatch]:
    """Every rank runs all of the samples, and encodes those of the chunks that it gets first."""
    fetcher = TracingFetcher(dataset, When.ALWAYS, True, True, lookup)
    chunks = sharing.chunks_of(len(dataset))
    folder.prepare(lookup.path)

    def name_of(number: int) -> str:
        return sharing.lock_name(type(dataset).__name__, chunks[number], lookup.policy)

    for number, _ in sharing.claim(lookup.path, [*range(len(chunks))], name_of, bool, 0):
        indices = range(len(dataset))[chunks[number]]
        lookup.filler.refresh()
        for start in range(0, len(indices), _BATCH):
            yield fetcher.fetch(BatchIndices([*indices[start : start + _BATCH]]))
        lookup.flush()


def _of_iterable(dataset: Any, lookup: TracedLookup) -> Iterator[TracedBatch]:
    fetcher = IterableFetcher(iter(dataset), _BATCH, False, When.ALWAYS, cache=lookup)
    return map(fetcher.fetch, itertools.repeat(BatchIndices([])))  # Its StopIteration ends this.
