"""build_cache for a dataset whose own code must run to find its images."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset

from fastload._cache.build import api, masks
from fastload._cache.build.progress import progress_bar
from fastload._cache.build.report import BuildReport
from fastload._cache.build.traced import CacheBuilder
from fastload._cache.format.location import Location
from fastload._cache.format.settings import Settings
from fastload._cache.read.storage_policy import (
    PHOTO,
    Chooser,
    ImageUse,
    Role,
    StoragePolicy,
    plan_for_columns,
)
from fastload._ir.errors import Unsupported
from fastload._pipeline.config import Config, Options
from fastload._pipeline.pending import BatchIndices
from fastload._pipeline.scan import caching, samples
from fastload._pipeline.scan.processes import scan_of
from fastload._pipeline.traced.fetcher import When
from fastload._pipeline.traced.iterable import IterableFetcher
from fastload._runtime import seeds
from fastload._runtime.warning_log import warn

_SCANNED = 32  # Of an iterable dataset's images.
_BYTES_IN_A_SHARD = 128 << 20


def build_traced(
    dataset: Any, path: Location, by_hand: Settings | None, strict: bool, progress: bool
) -> BuildReport:
    """`by_hand` is for its photos. Raises TypeError if nothing of it can be stored."""
    config, warnings = Config(dataset, Options.of({"cache": path}), 1), list[str]()

    def start(plan: StoragePolicy) -> CacheBuilder:
        for text in dict.fromkeys(warnings):
            warn(text)
        return CacheBuilder(path, plan, progress, strict, api.SECONDS_FOR_OTHER_RANKS, by_hand)

    try:
        if isinstance(dataset, IterableDataset):
            builder = _fill_from_iterable(dataset, caching.chooser(path, warnings, by_hand), start)
        else:
            seen = scan_of(config)
            plan, warnings = seen.plan(False, by_hand).standing_alone(), seen.warnings
            if seen.reads_untraced_images():  # Then each sample must run to its end.
                plan = dataclasses.replace(plan, count=None)
            seen.fill(builder := start(plan))
        if not (images := len(np.unique(builder.digests(), axis=0))):
            raise caching.NothingToStore("it holds its images in memory, and needs every pixel")
    except (Unsupported, caching.NothingToStore) as cause:
        raise TypeError(
            f"No cache can be built from this dataset: {str(cause).rstrip('.')}. Give a folder."
        ) from None
    title = f"{path}: {images:,} different images ({'; '.join(map(str, builder.kinds()))})."
    added, lines = min(builder.added, images), [*builder.warning_log.values()]
    return api.told(BuildReport(title, images, added, builder.skipped, lines), progress)


def _fill_from_iterable(
    dataset: Any, choose: Chooser, start: Callable[[StoragePolicy], CacheBuilder]
) -> CacheBuilder:
    """A shuffle buffer hides which images belong to one sample, so their roles sort them."""
    states = seeds.get_states()
    try:
        images = _images_of(dataset)
        first = [
            (dataclasses.replace(x, may_be_mask=masks.file_may_be_mask(contents)), contents)
            for x, contents in itertools.islice(images, _SCANNED)
        ]
        if not first:
            raise caching.NothingToStore("it opens no images that can be deferred")
        roles = sorted({x.role for x, _ in first}, key=lambda role: (role != PHOTO, role))
        columns = [[x for x, _ in first if x.role == role] for role in roles]
        builder = start(plan_for_columns(columns, None, choose, False))
        _store(itertools.chain(first, images), roles, builder)
    finally:
        seeds.set_states(states)
    return builder


def _images_of(dataset: Any) -> Iterator[tuple[ImageUse, bytes]]:
    recorder: Any = samples.UseRecorder()
    fetcher = IterableFetcher(iter(dataset), 16, False, When.ALWAYS, cache=recorder)
    while True:
        try:
            outputs = fetcher.fetch(BatchIndices([])).outputs
        except StopIteration:
            return
        for output in outputs:
            recorder.row(output.source, [output])
        met, recorder.required_copies = recorder.required_copies, {}
        for source, required_copies in met.items():
            if source.contents is not None:
                yield samples.image_use_of(source, required_copies), source.contents


def _store(
    images: Iterator[tuple[ImageUse, bytes]], roles: list[Role], builder: CacheBuilder
) -> None:
    some: list[tuple[int, str | bytes]] = []
    size = 0
    with progress_bar(f"Caching in {builder.path}", None, " images", builder.progress) as bar:
        for image_use, contents in images:
            if image_use.role in roles or (image_use.role.is_jpeg and PHOTO in roles):
                some.append(
                    (roles.index(image_use.role) if image_use.role in roles else 0, contents)
                )
                size += len(contents)
            bar.update()
            if size > _BYTES_IN_A_SHARD:
                builder.add(some, f"the dataset's part that ends with {image_use.digest.hex()}")
                some, size = [], 0
        builder.add(some, "the dataset's last part")
    builder.finish()
