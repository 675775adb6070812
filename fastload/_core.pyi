from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastload._recipe.levels import Levels
from fastload._recipe.operations import Operation

def libjpeg_version() -> str | None:
    """None in a build without libjpeg-turbo, which leaves every file to Pillow."""

def has_avx2() -> bool: ...
def draw(
    operations: Sequence[Operation], key: int, positions: NDArray[np.uint64], sizes: NDArray[Any]
) -> tuple[NDArray[np.void], NDArray[np.bool_]]:
    """The plans for images of `sizes` (height, width), and which images the recipe fits.

    The plans have a row for each image that fits and a column for each step. The fields are `kind`
    and the (y, x) pairs `in_size`, `out_size`, `origin`, `flip`, `gives_at`, `gives_size`,
    `needs_at` and `needs_size`; see Step in csrc/plan.h.
    """

def nearest_inputs(filter: int, length: int, new_length: int) -> NDArray[np.int32]:
    """The input that each output of a nearest-neighbour resize copies."""

class Program:
    def __init__(
        self,
        operations: Sequence[Operation],
        levels: Levels | None,
        *,
        channels_last: bool,
        approximate_decode: bool,
        avx2: bool,
    ) -> None: ...

class Pool:
    def __init__(self, threads: int) -> None: ...
    def close(self) -> None: ...

class RenderJob:
    """Starts at once, and is cancelled when it is dropped. File i is run by programs[parts[i]]."""

    def __init__(
        self,
        pool: Pool,
        files: list[Any],
        programs: Sequence[Program],
        parts: NDArray[np.int32],
        key: int,
        positions: NDArray[np.uint64],
        max_pixels: int,
        out: NDArray[np.uint8] | None,
    ) -> None: ...
    def wait(self) -> bool:
        """False if the pool was closed first."""

    def undecoded(self) -> list[int]: ...
    def unfit(self) -> list[int]: ...
    def render_pixels(self, index: int, rgb: bytes, height: int, width: int) -> None: ...
    def take(self, index: int) -> tuple[NDArray[np.uint8], int, int]:
        """Without `out`: the bytes of one result, its height and its width."""

class ReadJob:
    def __init__(self, pool: Pool, files: list[Any], max_pixels: int) -> None: ...
    def wait(self) -> bool: ...
    def sizes(self) -> NDArray[np.int32]:
        """(height, width) for each ordinary JPEG, and zeros for any other file."""

    def contents(self, index: int) -> NDArray[np.uint8]: ...
