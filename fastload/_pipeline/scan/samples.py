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
from fastload._cache.read.index import Traced, Use
from fastload._cache.read.required_copies import RequiredCopy, required_copy_of
from fastload._cache.read.storage_policy import UNTRACED, ImageUse, Role
from fastload._pipeline.pending import BatchIndices
from fastload._pipeline.traced.fetcher import TracingFetcher
from fastload._runtime import seeds
from fastload._tracing import hooks, virtual_file_hooks
from fastload._tracing.source import ImageSource
from fastload._tracing.trace import Trace

# An image of a sample: its number there or UNTRACED, and its path or else its contents.
Found = tuple[int, str | bytes]

_OF_IMAGES = (*SUFFIXES, ".gif", ".avif", ".jp2", ".exr", ".npy")


class UseRecorder:
    """Takes the place of a cache that holds nothing, and records what is asked of it."""

    def __init__(self) -> None:
        self.required_copies: dict[Any, list[RequiredCopy | None]] = {}  # By source.
        self.warning_log: dict[str, str] = {}

    def row(self, source: Traced, uses: Sequence[Use]) -> int:
        found = (required_copy_of(use.steps, use.compiled, source.size[::-1]) for use in uses)
        self.required_copies.setdefault(source, []).extend(found)
        return -1

    def fingerprint_if_held(self, file: str) -> bytes:
        """No file need be read here."""
        return _core.fingerprint(file)[0]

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


def image_uses(indices: Sequence[Any], fetcher: TracingFetcher) -> list[list[ImageUse]]:
    """The images of each of these samples that loads."""
    samples, sources = [], list[ImageSource]()
    for number, index in enumerate(indices):
        seeds.seed_all(number)
        sources.clear()
        recorder: Any = UseRecorder()
        with contextlib.suppress(Exception):  # A bad sample is for its own batch to raise.
            batch_indices = BatchIndices([index])
            drafts = dataclasses.replace(fetcher, cache=recorder).fetch(
                batch_indices, kind=_noting(sources, None)
            )
            for output in drafts.outputs:
                recorder.row(output.source, [output])
            samples.append([_judged(x, recorder.required_copies.get(x, [])) for x in sources])
    return samples


def _judged(source: ImageSource, required_copies: list[RequiredCopy | None]) -> ImageUse:
    if source.virtual_file:
        verdict: bool | None = not source.virtual_file.header()
    else:
        verdict = masks.file_may_be_mask(source.contents or source.path or "")
    return dataclasses.replace(image_use_of(source, required_copies), may_be_mask=verdict)


def image_use_of(source: ImageSource, required_copies: list[RequiredCopy | None]) -> ImageUse:
    if source.virtual_file:
        size, digest = source.virtual_file.extent.bytes, source.virtual_file.digest
    elif source.contents is not None and not source.fingerprint:
        size, digest = len(source.contents), identity.digest_of(source.contents)
    else:
        size = _core.fingerprint(source.path or "")[1]
        digest = identity.contents_and_digest(source.path or "", size)[1]
    is_gone = bool(source.virtual_file)
    role, is_file = Role(source.is_jpeg, source.mode), bool(source.fingerprint)
    file = source.path if is_file and not is_gone else None
    return ImageUse(role, source.size[::-1], size, digest, file, is_gone, tuple(required_copies))


def images_of(indices: Sequence[Any], count: int | None, fetcher: TracingFetcher) -> list[Found]:
    """Those that these samples open. A sample is left once it has opened `count`."""
    seeds.seed_all(len(indices))
    found, sources, files = list[Found](), list[ImageSource](), list[str]()
    recorder: Any = UseRecorder()
    kind, fetcher = (
        _noting(sources, count),
        dataclasses.replace(fetcher, cache=recorder, opened=files),
    )
    with (
        hooks.installed(),
        virtual_file_hooks.serving(fetcher.file_scope()),
    ):  # Once, for all the samples.
        for index in indices:
            with contextlib.suppress(Exception, _Enough):
                fetcher.fetch(BatchIndices([index]), kind=kind)
            with virtual_file_hooks.serving(None):
                found += _whereabouts(sources, files)
            for each in sources, files, recorder.required_copies:
                each.clear()
    return found


def _whereabouts(sources: list[ImageSource], files: list[str]) -> Iterator[Found]:
    """`files` are those that the sample opened, of which it may have read one into memory."""
    others = {file for file in files if file.lower().endswith(_OF_IMAGES)}
    for number, source in enumerate(sources):
        image: str | bytes | None = source.path and os.path.normpath(source.path)
        if not (source.virtual_file or source.fingerprint) and source.contents is not None:
            image = _file_with(source.contents, files) or source.contents
        elif source.fingerprint and source.fingerprint != _core.fingerprint(source.path or "")[0]:
            image = None  # The sample has changed or deleted it.
        others -= {image, source.path}
        if image:
            yield number, image
    yield from ((UNTRACED, file) for file in sorted(others) if os.path.isfile(file))


def _file_with(contents: bytes, files: list[str]) -> str | None:
    for file in files:
        with contextlib.suppress(OSError):
            size = _core.fingerprint(file)[1]
            if size == len(contents) and identity.contents_and_digest(file, size)[0] == contents:
                return file
    return None
