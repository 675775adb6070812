"""Runs samples for the cache's sake: to see how they use their images, and to list those.

All of it runs in other processes than the training script's.
"""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any

from fastload import _core
from fastload._cache.build import masks
from fastload._cache.build.originals import SUFFIXES
from fastload._cache.format import identity
from fastload._cache.read.demands import Demand, demand_of
from fastload._cache.read.index import Traced, Use
from fastload._cache.read.storage_policy import UNTRACED, Role, Sighting
from fastload._pipeline.pending import Order
from fastload._pipeline.traced.fetcher import TracingFetcher
from fastload._runtime import seeds
from fastload._tracing import hooks, virtual_file_hooks
from fastload._tracing.source import ImageSource
from fastload._tracing.trace import Trace

# An image of a sample: its number there or UNTRACED, and its path or else its contents.
Found = tuple[int, str | bytes]

_OF_IMAGES = (*SUFFIXES, ".gif", ".avif", ".jp2", ".exr", ".npy")


class Witness:
    """Takes the place of a cache that holds nothing, and notes what is asked of it."""

    def __init__(self) -> None:
        self.demands: dict[Any, list[Demand | None]] = {}  # By source.
        self.notices: dict[str, str] = {}

    def row(self, source: Traced, uses: Sequence[Use]) -> int:
        found = (demand_of(use.steps, use.recipe, source.size[::-1]) for use in uses)
        self.demands.setdefault(source, []).extend(found)
        return -1

    def stamp_if_held(self, file: str) -> bytes:
        """No file need be read here."""
        return _core.stamp(file)[0]

    def fill(self, *_: Any) -> tuple[()]:
        return ()


class _Enough(BaseException):
    """Ends a sample as soon as its images are known, past any `except Exception`."""


def _noting(sources: list[ImageSource], most: int | None) -> type[Trace]:
    class Noting(Trace):
        def opened(self, source: ImageSource, is_for_pillow: bool) -> None:
            super().opened(source, is_for_pillow)
            sources.append(source)
            if len(sources) == most:
                raise _Enough

    return Noting


def spread_over(dataset: Any, count: int) -> list[int]:
    return sorted({len(dataset) * (2 * i + 1) // (2 * count) for i in range(count)})


def sightings(indices: Sequence[Any], fetcher: TracingFetcher) -> list[list[Sighting]]:
    """The images of each of these samples that loads."""
    samples, sources = [], list[ImageSource]()
    for number, index in enumerate(indices):
        seeds.seed_all(number)
        sources.clear()
        witness: Any = Witness()
        with contextlib.suppress(Exception):  # A bad sample is for its own batch to raise.
            order = Order([index])
            drafts = dataclasses.replace(fetcher, cache=witness).fetch(
                order, kind=_noting(sources, None)
            )
            for output in drafts.outputs:
                witness.row(output.source, [output])
            samples.append([_judged(x, witness.demands.get(x, [])) for x in sources])
    return samples


def _judged(source: ImageSource, demands: list[Demand | None]) -> Sighting:
    if source.stand_in:
        verdict: bool | None = not source.stand_in.header()
    else:
        verdict = masks.file_may_be_mask(source.contents or source.path or "")
    return dataclasses.replace(sighting_of(source, demands), may_be_mask=verdict)


def sighting_of(source: ImageSource, demands: list[Demand | None]) -> Sighting:
    if source.stand_in:
        size, digest = source.stand_in.extent.bytes, source.stand_in.digest
    elif source.contents is not None and not source.stamp:
        size, digest = len(source.contents), identity.digest_of(source.contents)
    else:
        size = _core.stamp(source.path or "")[1]
        digest = identity.contents_and_digest(source.path or "", size)[1]
    is_gone = bool(source.stand_in)
    role, is_file = Role(source.is_jpeg, source.mode), bool(source.stamp)
    file = source.path if is_file and not is_gone else None
    return Sighting(role, source.size[::-1], size, digest, file, is_gone, tuple(demands))


def images_of(indices: Sequence[Any], count: int | None, fetcher: TracingFetcher) -> list[Found]:
    """Those that these samples open. A sample is left once it has opened `count`."""
    seeds.seed_all(len(indices))
    found, sources, files = list[Found](), list[ImageSource](), list[str]()
    witness: Any = Witness()
    kind, fetcher = (
        _noting(sources, count),
        dataclasses.replace(fetcher, cache=witness, opened=files),
    )
    with (
        hooks.installed(),
        virtual_file_hooks.standing_in(fetcher.absences()),
    ):  # Once, for all the samples.
        for index in indices:
            with contextlib.suppress(Exception, _Enough):
                fetcher.fetch(Order([index]), kind=kind)
            with virtual_file_hooks.standing_in(None):
                found += _whereabouts(sources, files)
            for each in sources, files, witness.demands:
                each.clear()
    return found


def _whereabouts(sources: list[ImageSource], files: list[str]) -> Iterator[Found]:
    """`files` are those that the sample opened, of which it may have read one into memory."""
    others = {file for file in files if file.lower().endswith(_OF_IMAGES)}
    for number, source in enumerate(sources):
        image: str | bytes | None = source.path and os.path.normpath(source.path)
        if not (source.stand_in or source.stamp) and source.contents is not None:
            image = _file_with(source.contents, files) or source.contents
        elif source.stamp and source.stamp != _core.stamp(source.path or "")[0]:
            image = None  # The sample has changed or deleted it.
        others -= {image, source.path}
        if image:
            yield number, image
    yield from ((UNTRACED, file) for file in sorted(others) if os.path.isfile(file))


def _file_with(contents: bytes, files: list[str]) -> str | None:
    for file in files:
        with contextlib.suppress(OSError):
            size = _core.stamp(file)[1]
            if size == len(contents) and identity.contents_and_digest(file, size)[0] == contents:
                return file
    return None
