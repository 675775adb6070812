"""What a loader's images are like, and which option would make them faster to load."""

import functools
import math
import statistics
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from fastload._cache.read import policy
from fastload._ir import operations as ops
from fastload._ir.chance import Library
from fastload._ir.operations import Operation
from fastload._pipeline.compiled.fetcher import CompiledFetcher
from fastload._pipeline.pipeline import Pipeline
from fastload._runtime.installation import option

_SAMPLES = 33
_LEAST_SAVING = 1.5  # The originals' pixels, over those of their copies in a cache.
# With the usual random crops, most are then shrunk by half or more.
_LEAST_TO_APPROXIMATE = 32
_LEAST_FOR_A_COPY = 67  # Likewise, from here on a default cache has a smaller copy.
_SMALL_SIDE = 128


@dataclass(frozen=True)
class DataInHand:
    formats: Sequence[str]  # As Pillow names them. Empty if nothing is decoded.
    area: float  # The median, in pixels.
    transforms: Sequence[Sequence[Operation]]

    def __str__(self) -> str:
        size = (
            f"{self.area / 1e6:.2g} megapixels" if self.area >= 1e5 else f"{self.area:,.0f} pixels"
        )
        if not self.formats:
            return f"decoded images of about {size}"
        slow = " and ".join(x for x in self.formats if x not in ("JPEG", "PNG"))
        rest = slow and f". {slow} is left to Pillow, which is slower"
        return f"{' and '.join(self.formats)} images of about {size}{rest}"


def data_of(pipeline: Pipeline) -> DataInHand | None:
    """It opens a few files. None where nothing is known."""
    if isinstance(pipeline.fetcher, CompiledFetcher) and not pipeline.cache:
        table = pipeline.fetcher.table
        if not (table.indexing.length and len(table.sources.files)):
            return None
        rows = table.indexing.resolve(
            np.linspace(0, table.indexing.length - 1, _SAMPLES, dtype=int)
        )
        headers = _headers(tuple({table.sources.path(row) for row in rows[rows >= 0].tolist()}))
        formats, areas = {x for x, _ in headers}, [x for _, x in headers]
        transforms = [part.transform.compiled.operations for part in table.parts]
        return DataInHand(sorted(formats), statistics.median(areas), transforms) if areas else None
    if not (pipeline.tracing and (seen := pipeline.tracing.profile).area):
        return None
    return DataInHand(sorted(seen.formats), seen.area, [_uncropped(seen.operations)])


@functools.lru_cache(maxsize=8)
def _headers(paths: tuple[Any, ...]) -> list[tuple[str, int]]:
    """The format and the area of each file that opens. On slow storage, the waits overlap."""
    with ThreadPoolExecutor(_SAMPLES, "fastload") as threads:
        return [*filter(None, threads.map(_header, filter(None, paths)))]


def _header(path: Any) -> tuple[str, int] | None:
    try:
        with Image.open(path) as image:
            return "JPEG" if image.format == "MPO" else str(
                image.format
            ), image.width * image.height
    except Exception:  # The file may be broken, or only the cache may have it.
        return None


def _uncropped(steps: Sequence[Operation]) -> list[Operation]:
    """A traced image's steps, with a crop before a resize as the random one that it stands for."""
    if [*map(type, steps[:2])] != [ops.Crop, ops.Resize]:
        return [*steps]
    resize: Any = steps[1]
    ranges = (0.08, 1), (3 / 4, 4 / 3), (math.log(3 / 4), math.log(4 / 3))
    return [ops.RandomResizedCrop(resize.size, resize.resampler, *ranges, Library.TORCHVISION_V1)]


def _required_side(pipeline: Pipeline, data: DataInHand) -> int | None:
    """The short side that the transforms need. None where no cache could help."""
    if pipeline.config.options.cache or pipeline.caches or not data.formats or not data.transforms:
        return None
    try:
        return max(map(policy.required_side, data.transforms))
    except policy.Unsuitable:
        return None


def gains_from_a_cache(pipeline: Pipeline, data: DataInHand) -> bool:
    """Whether a default cache would hold much smaller images than the originals."""
    if (side := _required_side(pipeline, data)) is None:
        return False
    is_fixed = all(isinstance(x[0], ops.Resize) for x in data.transforms)
    is_small = is_fixed and side <= _SMALL_SIDE < math.sqrt(data.area)
    return is_small or data.area >= _LEAST_FOR_A_COPY * side**2


def hints(pipeline: Pipeline, data: DataInHand) -> Iterator[str]:
    options = pipeline.config.options
    if (side := _required_side(pipeline, data)) is None:
        return
    size = max(policy.with_room_to_crop(side), 256)
    if gains_from_a_cache(pipeline, data):
        yield f"{option('cache')} would store each image at the size that the transform can use."
    elif data.area >= _LEAST_SAVING * size**2 * 4 / 3:
        options_text = f"{option('cache')} with {option('cache_resolution', size)}"
        yield f"{options_text} would leave less to decode. It is lossy."
    is_large = data.area >= _LEAST_TO_APPROXIMATE * side**2
    can_scale = "JPEG" in data.formats and pipeline.engine_name == "cpu"
    if is_large and can_scale and not options.approximate_decode:
        approximate = option("approximate_decode", True)
        yield f"{approximate} would decode them at a reduced size. It is slightly lossy."
