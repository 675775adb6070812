"""Checks a rule against the installed library on first use, on a small image of our own."""

import functools
import io
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from fastload._tracing import guard
from fastload._tracing.trace import RetrySample, Trace, suspended

_verdicts: dict["Check", bool] = {}
_running = threading.local()


@dataclass(frozen=True, eq=False)
class Check:
    """A small program that draws nothing. It runs once with real values, and once with proxies."""

    program: Callable[[], Any]
    levels: float = 0  # By which the results may differ, out of 255.

    def passes(self) -> bool:
        if (verdict := _verdicts.get(self)) is not None:
            return verdict
        running = vars(_running).setdefault("checks", set())
        if self in running:
            return True
        running.add(self)
        try:
            _verdicts[self] = self._agrees()
        except (Exception, RetrySample):
            _verdicts[self] = False
        finally:
            running.remove(self)
        return _verdicts[self]

    @guard.unwatched
    def _agrees(self) -> bool:
        with suspended():
            expected = self.program()
        with Trace().running():
            found = self.program()
            # Otherwise an earlier rule has stepped aside, and this one has not been tried.
            was_deferred = guard.kind_of(found) is not None
            guard.materialize(found)
        with suspended():
            return was_deferred and are_close(found, expected, self.levels)


def are_close(found: Any, expected: Any, levels: float) -> bool:
    if type(found) is not type(expected):
        return False
    if isinstance(found, Image.Image) and (found.mode, found.info) != (
        expected.mode,
        expected.info,
    ):
        return False
    first, second = (x.numpy() if torch.is_tensor(x) else np.asarray(x) for x in (found, expected))
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    level = max(float(np.ptp(second)), 1) / 255 if first.dtype.kind == "f" else 1
    return bool(np.abs(first.astype(float) - second).max() <= (levels + 1e-3) * level)


@functools.cache
def pixels() -> Any:
    """Colours that change smoothly in places and sharply in others. It is large enough to defer."""
    rows, columns = np.mgrid[:97, :101]
    planes = 2 * rows + 20, (rows * columns // 7) % 200 + 30, (rows // 9 + columns // 5) % 3 * 110
    array = np.stack(planes, axis=2).astype(np.uint8)
    array.flags.writeable = False
    return array


@functools.cache
def contents(file_format: str) -> bytes:
    with suspended():
        stream = io.BytesIO()
        Image.fromarray(pixels()).save(stream, file_format)
        return stream.getvalue()


def image(file_format: str = "JPEG") -> Any:
    """Opens the image without Image.open, which the script may have patched."""
    data = contents(file_format)
    reader, _ = Image.OPEN[file_format]
    return reader(io.BytesIO(data), "")


def array() -> Any:
    return np.array(image())


def tensor() -> Any:
    return torch.from_numpy(array()).permute(2, 0, 1).contiguous()
