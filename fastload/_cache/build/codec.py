"""Makes records from image files."""

import contextlib
import dataclasses
import io
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fastload import _core
from fastload._cache.build import masks
from fastload._cache.format.identity import Original
from fastload._cache.format.settings import FILES, Settings
from fastload._cache.format.shards import EXIF_OFFSET, POINT_BYTES, Codec, Record, Traits
from fastload._engines import jobs
from fastload._engines.engine import SizeMismatch
from fastload._ir.operations import Size
from fastload._ir.rendered import Rendered
from fastload._ir.request import Request
from fastload._ir.sources import RecordKind, Sources
from fastload._runtime import pillow
from fastload._runtime.threads import ThreadPools

# JPEG loses more than this does: a large photo is decoded at no less than so many times its copy.
_REDUCTION_MARGINS = {"jpeg": 2.0, "photo": 1.5}
_JOBS_IN_FLIGHT = 3
_JOB_BYTES = 4 << 20  # For each thread.
_LONGEST_RECORD = 2**32 - 1
_MOST_POINTS = 2**16 - 1
_ORIENTATION = 0x0112
_GRID = Settings("raw", (masks.GRID, masks.GRID), 0, filter="nearest_pillow", rounding="bytes")

Results = list[tuple[Original, Record | Exception]]


class Encoder:
    def __init__(
        self, settings: Settings, are_photos: bool, pools: ThreadPools, threads: int
    ) -> None:
        """Unless `are_photos`, only a JPEG is taken for one."""
        self._settings = settings
        self._are_photos = are_photos
        self._pools = pools
        self._threads = threads
        self._native_jpeg = settings.codec == "jpeg" and bool(_core.libjpeg_version())
        self.warning_log: dict[str, str] = {}
        self._program = _core.Program(
            [settings.resize()] if settings.size else [],
            None,
            channels=3,
            channels_last=True,
            reduction_margin=_REDUCTION_MARGINS.get(settings.codec, 0),
            reads_once=True,
            tile_quality=settings.quality if self._native_jpeg else 0,
        )
        self._unreduced = _core.Program(
            [dataclasses.replace(settings, rounding="pillow").resize()] if settings.size else [],
            None,
            channels=3,
            channels_last=True,
            reduction_margin=0,
            reads_once=True,
        )
        self._grid = _core.Program(
            [_GRID.resize()],
            None,
            channels=3,
            channels_last=True,
            reduction_margin=masks.LEAST_DECODED / masks.GRID,
            reads_once=True,
        )

    def encode(
        self, originals: Iterable[Original]
    ) -> Iterator[tuple[Original, Record | Exception]]:
        """In order, with only a few in memory at a time."""
        if self._settings == FILES:
            for group in self._groups(originals):
                yield from zip(group, _file_records(group), strict=True)
            return
        running = deque[Any]()
        for group in self._groups(originals):
            request = _request_for(group)
            job = self._start(request, self._program)
            running.append(self._pools.finishers.submit(self._finish, job, request, group))
            if len(running) >= _JOBS_IN_FLIGHT:
                yield from running.popleft().result()
        while running:
            yield from running.popleft().result()

    def _start(self, request: Request, program: _core.Program) -> _core.RenderJob:
        return _core.RenderJob(self._pools.pool, request, [program], pillow.max_pixels(), None)

    def _find_masks(self, request: Request, group: list[Original]) -> list[bool]:
        """Whether each may be one. A record of the full size loses nothing, so it need not say."""
        if not self._settings.size:
            return [False] * len(group)
        job = self._start(request, self._grid)
        failures = jobs.complete(job, request, self._pools).failures
        return [
            sample in failures
            or masks.may_be_mask(
                job.take(sample).reshape(masks.GRID, masks.GRID, 3),
                size,
                is_jpeg=_is_jpeg(group[sample]),
            )
            for sample, size in enumerate(job.geometry()[0].tolist())
        ]

    def _groups(self, originals: Iterable[Original]) -> Iterator[list[Original]]:
        group, size = [], 0
        for original in originals:
            group.append(original)
            size += len(original.contents or b"")
            if len(group) == 8 * self._threads or size > _JOB_BYTES * self._threads:
                yield group
                group, size = [], 0
        if group:
            yield group

    def _finish(self, job: _core.RenderJob, request: Request, group: list[Original]) -> Results:
        outcome: Rendered = jobs.complete(job, request, self._pools)
        self.warning_log = outcome.warning_log | self.warning_log
        original_sizes, sizes = job.geometry()[:2].tolist()
        is_photo = self._settings.codec == "photo"
        may_be_masks = [False] * len(group) if is_photo else self._find_masks(request, group)
        results: Results = []
        photos = {}
        for sample, (original, size) in enumerate(zip(group, sizes, strict=True)):
            error = outcome.failures.get(sample)
            if error is not None:
                is_thin = isinstance(error, SizeMismatch)
                results.append((original, ValueError("it is too thin") if is_thin else error))
                continue
            contents, traits = job.take(sample), traits_of(original, self._are_photos)
            traits = traits._replace(may_be_mask=may_be_masks[sample])
            if is_photo:
                record = Record(original_sizes[sample], size, traits, contents)
                photos[sample] = self._pools.decoders.submit(self._photo_record, original, record)
            elif self._settings.codec == "raw":
                contents = _raw(contents, traits)
            elif traits.may_be_mask:
                mask = self._mask_record(original, original_sizes[sample], traits)
                results.append((original, mask))
                continue
            elif not self._native_jpeg:
                contents = _tiles_by_pillow(contents.reshape(*size, 3), self._settings.quality)
            results.append((original, Record(original_sizes[sample], size, traits, contents)))
        for sample, future in photos.items():
            results[sample] = group[sample], future.result()
        return results

    def _photo_record(self, original: Original, record: Record) -> Record:
        """From one whose contents are still pixels."""
        image, stream = Image.fromarray(record.contents.reshape(*record.size, 3)), io.BytesIO()
        grid = np.asarray(image.resize((masks.GRID,) * 2, Image.Resampling.NEAREST))
        # A resize blends the few colours of a mask, and only a JPEG has none to begin with.
        may_be_mask = (
            masks.may_be_mask(grid, record.size, True)
            if _is_jpeg(original)
            else masks.file_may_be_mask(original.contents or original.path or "") is not False
        )
        image = image.getchannel(0) if record.traits.channels == 1 else image
        image.save(stream, "JPEG", quality=self._settings.quality, subsampling=0)
        (points,) = _entry_points([stream.getvalue()])
        return record._replace(
            traits=record.traits._replace(may_be_mask=may_be_mask),
            contents=stream.getvalue() + points,
            entry_points=len(points) // POINT_BYTES,
        )

    def _mask_record(self, original: Original, size: Size, traits: Traits) -> Record | Exception:
        """In the place of a JPEG record.

        A resize would blend labels, so the file is kept. A JPEG has no exact labels, and is mostly
        a plain photo, which must keep the scale of the others. It is resized, and not compressed.
        """
        if not _is_jpeg(original):
            return as_a_mask(original, self._settings, Record(size, size, traits, b""))
        request = _request_for([original])
        job = self._start(request, self._unreduced)
        if failures := jobs.complete(job, request, self._pools).failures:
            return failures[0]
        return Record(size, job.geometry()[1][0], traits, _raw(job.take(0), traits), Codec.RAW)


def _is_jpeg(original: Original) -> bool:
    return (original.contents or b"").startswith(b"\xff\xd8")


def _raw(rgb: NDArray[np.uint8], traits: Traits) -> NDArray[np.uint8]:
    return rgb[::3].copy() if traits.channels == 1 else rgb


def _request_for(group: list[Original]) -> Request:
    """From the exact bytes that were digested. The caller keeps them."""
    records, rows = np.zeros(len(group), _core.RECORD), np.arange(len(group))
    records["kind"] = [RecordKind.FILE if x.contents is None else RecordKind.ENCODED for x in group]
    records["address"] = [_core.address_of(x.contents or b"") for x in group]
    records["length"] = [len(x.contents or b"") for x in group]
    sources = Sources([x.path for x in group], np.zeros(len(group), np.int32), records)
    return Request(sources, rows)


def as_a_mask(
    original: Original, settings: Settings, result: Record | Exception
) -> Record | Exception:
    """What takes the place of a lossy record."""
    if isinstance(result, Exception) or result.codec != Codec.OF_SHARD:
        return result
    traits = result.traits._replace(may_be_mask=True)
    if settings.codec != "jpeg":
        return result._replace(traits=traits)
    (whole,) = _file_records([original])
    size = result.original_size
    return (
        whole
        if isinstance(whole, Exception)
        else whole._replace(original_size=size, size=size, traits=traits, codec=Codec.FILE)
    )


def _file_records(group: list[Original]) -> list[Record | Exception]:
    results: list[Record | Exception] = []
    for original, points in zip(
        group, _entry_points([x.contents or b"" for x in group]), strict=True
    ):
        if (contents := original.contents) is None:
            with open(original.path or "", "rb") as file:
                contents = file.read(_LONGEST_RECORD + 1)
        is_complete, channels, width, height, _ = _core.peek_bytes(contents)
        if len(contents) > _LONGEST_RECORD or not (is_complete and contents):
            results.append(
                ValueError("it has over 4 GB" if is_complete and contents else "it is truncated")
            )
            continue
        size, traits = (
            (height, width) if channels else pillow.size_of(io.BytesIO(contents)),
            Traits(),
        )
        with contextlib.suppress(Exception):  # A library may read files that Pillow cannot.
            traits = traits_of(original, False)
        count = len(points) // POINT_BYTES
        results.append(Record(size, size, traits, contents + points, entry_points=count))
    return results


def _entry_points(files: list[bytes]) -> list[bytes]:
    return [x if len(x) <= POINT_BYTES * _MOST_POINTS else b"" for x in _core.entry_points(files)]


def traits_of(original: Original, is_photo: bool) -> Traits:
    """Of an image that can be decoded."""
    contents = original.contents or b""
    is_complete, channels, _, _, orientation = _core.peek_bytes(contents)
    is_sure = channels and is_complete and _core.is_sure_to_decode(contents, pillow.max_pixels())
    exif = orientation + EXIF_OFFSET if is_sure and orientation <= 8 else 0
    if channels and 0 <= orientation <= 8:
        return Traits(channels, orientation or 1, True, exif=exif)
    with io.BytesIO(contents) if contents else open(original.path or "", "rb") as stream:
        header = pillow.open_unpatched(stream)
        is_jpeg = header.format in ("JPEG", "MPO")
        if not is_jpeg and header.info.keys() & {"exif", "transparency"}:
            return Traits(0, 1, is_photo)
        turn: Any = header.getexif().get(_ORIENTATION) if is_jpeg else 1
    channels = {"L": 1, "RGB": 3}.get(header.mode, 0)
    return Traits(channels, int(turn) if turn in range(1, 9) else 1, is_photo or is_jpeg, exif=exif)


def _tiles_by_pillow(pixels: Any, quality: int) -> Any:
    height, width, _ = pixels.shape
    padded = np.pad(pixels, [(0, 0), (0, -width % pillow.TILE_WIDTH), (0, 0)], mode="edge")
    stream = io.BytesIO()
    Image.fromarray(padded).save(
        stream, "JPEG", quality=quality, subsampling=2, restart_marker_blocks=2
    )
    try:
        return _core.index_tiles(stream.getvalue(), height, width)
    except ValueError:
        raise RuntimeError(
            "Without libjpeg-turbo, a JPEG cache needs Pillow 10.2 or later. Upgrade Pillow."
        ) from None
