"""Checks a compiled transform against the installed library, whose code may have changed.

Both transform a small image of our own, from the same states of the generators. The states that
they leave must be equal, and so must the pixels, unless an operation rounds.
"""

import copy
import functools
import math
import time
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from fastload import _core
from fastload._ir import draws, exactness
from fastload._ir import operations as ops
from fastload._ir.compiled_transform import CompiledTransform, every_operation
from fastload._ir.errors import Unsupported
from fastload._ir.request import Request
from fastload._ir.sources import RecordKind, Sources
from fastload._runtime import seeds
from fastload._runtime.isolation import NoAnswer, in_a_child

Step = Callable[[Any], Any]

_MOST_FIRST_ROUNDS = 32
_PAUSE = 200  # Between later rounds, in multiples of a round's own time.
_ROUNDING_LEVELS = 8  # On average. Equalize and solarize multiply an earlier step's rounding.
_MOST_AUDITS = 256


class Audit:
    """Its first rounds come before the first batch, and later ones take 0.5% of the time."""

    def __init__(self, compiled: CompiledTransform, steps: Sequence[Step], channels: int) -> None:
        """`channels` are those of the image that the steps are given."""
        self._compiled, self._channels = compiled, channels
        self._steps = copy.deepcopy(steps)  # Workers do not see what the loop changes in them.
        branches = sum(1 for _ in every_operation(compiled.operations))
        self._owed = min(2 * branches + 2, _MOST_FIRST_ROUNDS) if compiled.is_random else 1
        self._round, self._due, self.has_failed = 0, math.inf, False

    def require(self) -> None:
        """Runs the rounds that are due, or the one that failed. Raises Unsupported."""
        if self.has_failed:
            self._owed, self.has_failed = 1, False
        if not self.passes():
            raise Unsupported(
                "the installed library gives other random choices or pixels for this transform "
                "than fastload's compiled version of it."
            )

    @property
    def is_due(self) -> bool:
        return not self.has_failed and bool(self._owed or time.monotonic() > self._due)

    def passes(self) -> bool:
        """Runs the rounds that are due."""
        if not self.is_due:
            return not self.has_failed
        start, rounds = time.monotonic(), range(self._round, self._round + (self._owed or 1))
        if not seeds.are_shared():
            with seeds.preserved():
                failure = self._first_failure(rounds)
        elif self._round:  # The library draws from the global generators, as another thread may.
            failure, rounds = None, range(self._round - 1, self._round)
        else:
            try:
                failure = in_a_child(lambda: self._first_failure(rounds), None)
            except NoAnswer:
                failure = rounds.start
        self.has_failed, self._owed = failure is not None, 0
        self._round = rounds.stop if failure is None else failure
        end = time.monotonic()
        self._due = end + max(_PAUSE * (end - start) / len(rounds), 0.1)
        return not self.has_failed

    def _first_failure(self, rounds: range) -> int | None:
        with warnings.catch_warnings(), torch.device("cpu"):
            warnings.simplefilter("ignore")
            return next((seed for seed in rounds if not self._agrees(seed)), None)

    def _agrees(self, seed: int) -> bool:
        compiled, pixels = self._compiled, self._pixels(seed)
        if exactness.needs_pillow(
            compiled.operations
        ):  # Too few pixels differ for a round to show.
            return False
        seeds.seed_all(seed)
        before = seeds.get_states()
        try:
            params, after, size = draws.draw_one(compiled.program, pixels.shape[:2], before)
            if size is None:  # The library raises, and has the last word on such an image anyway.
                return True
            image = Image.frombytes("RGB", pixels.shape[1::-1], pixels.tobytes())
            value: Any = image if self._channels == 3 else image.getchannel(0)
            expected = functools.reduce(lambda value, step: step(value), self._steps, value)
            found = self._rendered(pixels, params).view(compiled.channels, *size)
            return seeds.get_states() == after and self._are_alike(found, expected)
        except Exception:
            return False

    def _pixels(self, seed: int) -> NDArray[np.uint8]:
        """Colours that change smoothly in places and sharply in others, of a size that varies."""
        crops = (x for x in every_operation(self._compiled.operations) if type(x) is ops.RandomCrop)
        resizes = any(hasattr(x, "resampler") for x in self._compiled.operations[:1])
        side = max([40, *(() if resizes else (max(x.size) for x in crops))])
        rows, columns = np.mgrid[: side + seed * 7 % 23, : side + (seed * 13 + 9) % 31]
        planes = (
            3 * rows + 20,
            (rows * columns // 7) % 200 + 30,
            (rows // 9 + columns // 5) % 3 * 110,
        )
        return np.stack(planes, axis=2).astype(np.uint8)

    @functools.cached_property
    def _program(self) -> "_core.Program":
        compiled = self._compiled
        return _core.Program(
            compiled.operations,
            compiled.levels_as(self._written),
            channels=compiled.channels,
            channels_last=False,
            reduction_margin=0,
        )

    @property
    def _written(self) -> torch.dtype:
        return torch.float32 if self._compiled.fractional else self._compiled.dtype

    def _rendered(self, pixels: NDArray[np.uint8], params: bytes) -> torch.Tensor:
        records, size = np.zeros(1, _core.RECORD), pixels.shape[:2]
        records["kind"], records["address"] = RecordKind.ARRAY, pixels.ctypes.data
        records["original_size"] = records["size"] = size
        records["strides"] = 3 * size[1], 3, self._channels // 3
        sources = Sources([None], np.zeros(1, np.int32), records)
        job = _core.RenderJob(
            None, Request(sources, np.zeros(1, np.int64), [params]), [self._program], 0, None
        )
        return torch.from_numpy(job.take(0)).view(self._written).to(self._compiled.dtype)

    def _are_alike(self, found: torch.Tensor, expected: torch.Tensor) -> bool:
        expected, levels = expected.as_subclass(torch.Tensor), self._compiled.levels
        if (found.shape, found.dtype) != (expected.shape, expected.dtype):
            return False
        if not any(exactness.rounded_operations(self._compiled.operations)):
            return torch.equal(found, expected)
        level = max(map(abs, levels.scale)) if levels else 1
        return bool((found.double() - expected).abs().mean() <= _ROUNDING_LEVELS * level)


_audits: dict[Hashable, Audit] = {}


def audit_of(compiled: CompiledTransform, steps: Sequence[Step], channels: int) -> Audit:
    """Equal transforms share one in a process."""
    key = compiled, channels, *map(type, steps)
    if key not in _audits:
        if len(_audits) >= _MOST_AUDITS:
            _audits.clear()
        _audits[key] = Audit(compiled, steps, channels)
    return _audits[key]
