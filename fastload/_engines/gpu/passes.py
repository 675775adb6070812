"""The table that steers the kernels through a batch. csrc/gpu/schedule.h describes its rows."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastload import _core

PASS_WORDS = _core.PASS.itemsize // 4

Pixels = NDArray[np.void]  # Rows of _core.PIXELS, one for each sample.


class PassKind(IntEnum):
    GATHER = 0
    RESIZE = 1
    WARP = 2
    SURVEY = 3
    ADJUST = 4
    BLUR = 5
    ERASE = 6
    PILLOW_WARP = 7
    RELIGHT = 8  # fastai's lighting, which no compiled transform has.


class Conversion(IntEnum):
    LINE = 0
    TABLE = 1
    NONE = 2


class Launch(NamedTuple):
    kind: int
    first: int  # The word at which its passes begin.
    passes: int
    area: int  # Of the largest target.
    reads_scratch: bool


@dataclass(frozen=True)
class Schedule:
    words: NDArray[np.int32]
    launches: list[Launch]
    scratch_elements: int
    images: int
    unfit: list[int]  # The samples that the compiled transform does not fit.

    def passes(self, launch: Launch) -> NDArray[np.void]:
        return self.words[launch.first :][: launch.passes * PASS_WORDS].view(_core.PASS)

    def ways(self, launch: Launch) -> NDArray[np.int32]:
        """A number for each pass, which is equal for those that take one path through a kernel."""
        passes, kernel = self.passes(launch), launch.kind << 1 | launch.reads_scratch
        ways: NDArray[np.int32] = passes["mode"] << 16 | passes["backend"] << 12
        ways |= passes["option"] << 24 | passes["conversion"] << 25
        return ways | passes["border"] << 8 | kernel  # type: ignore[no-any-return]
