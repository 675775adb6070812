"""Tells photos from masks by their pixels. In doubt, an image is a mask."""

import contextlib
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fastload._ir.operations import Size
from fastload._runtime import pillow

GRID = 48  # An image is judged by this many pixels each way, which are picked and not blended.
LEAST_DECODED = 8 * GRID  # A large JPEG may be decoded at a reduced size, down to this side.

_MOST_LABELS = 256
_PLACES = np.array([1 << 16, 1 << 8, 1], np.float32)  # Exact, and multiplied fastest as floats.
# JPEG scatters the colours at a mask's edges, so these are as low as photos allow.
_COMMON_COLOURS, _COMMON_SHARE = 16, 0.45
_FLAT_SHARE = 0.25
# A few photos are as plain as a mask. Where more are, the others may be masks with fine detail.
_DOUBTFUL_SHARE = 1 / 4


def may_be_mask(grid: NDArray[np.uint8], original: Size, is_jpeg: bool) -> bool:
    """`grid` has GRID x GRID RGB pixels, from a nearest resize."""
    for axis, side in enumerate(original):
        if side < GRID:  # The resize has repeated pixels.
            grid = grid.take((2 * np.arange(side) + 1) * GRID // (2 * side), axis)
    colours = (grid @ _PLACES).astype(np.int32)
    counts = np.sort(np.unique(colours, return_counts=True)[1])
    return bool(
        (not is_jpeg and len(counts) <= _MOST_LABELS)
        or counts[-_COMMON_COLOURS:].sum() >= _COMMON_SHARE * colours.size
        or np.count_nonzero(colours[:, 1:] == colours[:, :-1]) >= _FLAT_SHARE * colours.size
    )


def file_may_be_mask(file: str | bytes) -> bool | None:
    """Of a path, or of a file's contents. None if it cannot be read."""
    with contextlib.suppress(Exception):
        stream: Any = io.BytesIO(file) if isinstance(file, bytes) else open(file, "rb")  # noqa: SIM115
        with stream:
            image = pillow.open_unpatched(stream)
            size, is_jpeg = image.size[::-1], image.format in ("JPEG", "MPO")
            image.draft(None, (LEAST_DECODED, LEAST_DECODED))
            grid = image.resize((GRID, GRID), Image.Resampling.NEAREST)
            grid.info.clear()  # Pillow would warn of a palette's transparency.
            return may_be_mask(np.asarray(grid.convert("RGB")), size, is_jpeg)
    return None


def are_many(doubtful: int, others: int) -> bool:
    """Whether all the images that have one use count as masks, by the verdicts on some of them."""
    return doubtful > _DOUBTFUL_SHARE * (doubtful + others)
