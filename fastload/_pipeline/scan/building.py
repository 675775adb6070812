"""build_cache for a dataset whose own code must run to find its images."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset

from fastload._cache.build import api, masks
from fastload._cache.build.filling import Filling
from fastload._cache.build.progress import progress_bar
from fastload._cache.build.report import BuildReport
from fastload._cache.format.settings import Settings
from fastload._cache.read.storage_policy import (
    PHOTO,
    Chooser,
    Plan,
    Role,
    Sighting,
    plan_for_columns,
)
from fastload._ir.errors import Unsupported
from fastload._pipeline.config import Config, Options
from fastload._pipeline.pending import Order
from fastload._pipeline.scan import caching, samples
from fastload._pipeline.scan.processes import survey_of
from fastload._pipeline.traced.fetcher import When
from fastload._pipeline.traced.iterable import IterableFetcher
from fastload._runtime import seeds
from fastload._runtime.warning_log import warn

_SURVEYED = 32  # Of a stream's images.
_BYTES_IN_A_SHARD = 128 << 20


def build_traced(
    dataset: Any, path: Path, by_hand: Settings | None, strict: bool, progress: bool
) -> BuildReport:
    """`by_hand` is for its photos. Raises TypeError if nothing of it can be stored."""
    config, warnings = Config(dataset, Options.of({"cache": path}), 1), list[str]()

    def start(plan: Plan) -> Filling:
        for text in dict.fromkeys(warnings):
            warn(text)
        return Filling(path, plan, progress, strict, api.SECONDS_FOR_OTHER_RANKS, by_hand)

    try:
        if isinstance(dataset, IterableDataset):
            filling = _fill_from_stream(dataset, caching.chooser(path, warnings, by_hand), start)
        else:
            seen = survey_of(config)
            plan, warnings = seen.plan(False, by_hand).standing_alone(), seen.warnings
            if seen.reads_untraced_images():  # Then each sample must run to its end.
                plan = dataclasses.replace(plan, count=None)
            seen.fill(filling := start(plan))
        if not (images := len(np.unique(filling.digests(), axis=0))):
            raise caching.NothingToStore("it holds its images in memory, and needs every pixel")
    except (Unsupported, caching.NothingToStore) as cause:
        raise TypeError(
            f"No cache can be built from this dataset: {str(cause).rstrip('.')}. Give a folder."
        ) from None
    title = f"{path}: {images:,} different images ({'; '.join(map(str, filling.kinds()))})."
    added, lines = min(filling.added, images), [*filling.notices.values()]
    return api.told(BuildReport(title, images, added, filling.skipped, lines), progress)


def _fill_from_stream(dataset: Any, choose: Chooser, start: Callable[[Plan], Filling]) -> Filling:
    """A shuffle buffer hides which images belong to one sample, so their roles sort them."""
    states = seeds.get_states()
    try:
        images = _images_of(dataset)
        first = [
            (dataclasses.replace(x, may_be_mask=masks.file_may_be_mask(contents)), contents)
            for x, contents in itertools.islice(images, _SURVEYED)
        ]
        if not first:
            raise caching.NothingToStore("the stream opens no images that can be deferred")
        roles = sorted({x.role for x, _ in first}, key=lambda role: (role != PHOTO, role))
        columns = [[x for x, _ in first if x.role == role] for role in roles]
        filling = start(plan_for_columns(columns, None, choose, False))
        _store(itertools.chain(first, images), roles, filling)
    finally:
        seeds.set_states(states)
    return filling


def _images_of(dataset: Any) -> Iterator[tuple[Sighting, bytes]]:
    witness: Any = samples.Witness()
    fetcher = IterableFetcher(iter(dataset), 16, False, When.ALWAYS, cache=witness)
    while True:
        try:
            outputs = fetcher.fetch(Order([])).outputs
        except StopIteration:
            return
        for output in outputs:
            witness.row(output.source, [output])
        met, witness.demands = witness.demands, {}
        for source, demands in met.items():
            if source.contents is not None:
                yield samples.sighting_of(source, demands), source.contents


def _store(images: Iterator[tuple[Sighting, bytes]], roles: list[Role], filling: Filling) -> None:
    some: list[tuple[int, str | bytes]] = []
    size = 0
    with progress_bar(f"Caching in {filling.path}", None, " images", filling.progress) as bar:
        for sighting, contents in images:
            if sighting.role in roles or (sighting.role.is_jpeg and PHOTO in roles):
                some.append((roles.index(sighting.role) if sighting.role in roles else 0, contents))
                size += len(contents)
            bar.update()
            if size > _BYTES_IN_A_SHARD:
                filling.add(some, f"the stream's part that ends with {sighting.digest.hex()}")
                some, size = [], 0
        filling.add(some, "the stream's last part")
    filling.finish()
