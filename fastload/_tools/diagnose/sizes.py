"""Finds the steps of a transform that work on an image before it has been shrunk."""

import sys
from types import FrameType
from typing import Any

from PIL import Image
from torch.utils._pytree import tree_leaves

from fastload._runtime.isolation import NoAnswer, in_a_child
from fastload._tools.diagnose import stacks

_PATIENCE_SECONDS = 20
_SAMPLES = 4
_LEAST_RATIO = 1.5


def early_steps(dataset: Any) -> dict[str, float]:
    """By the profiler's name for each, how many times the final image's pixels it works on."""
    try:
        return in_a_child(lambda: _watch(dataset), _PATIENCE_SECONDS)
    except NoAnswer:
        return {}


def _watch(dataset: Any) -> dict[str, float]:
    given: dict[FrameType, int] = {}
    ratios: dict[str, list[float]] = {}
    calls: list[tuple[str, int, int]] = []  # With the pixels that went in, and that came out.

    def note(frame: FrameType, event: str, result: Any) -> None:
        if event == "call" and (area := _area(list(frame.f_locals.values()))):
            given[frame] = area
        elif event == "return" and frame in given:
            calls.append((stacks.name_as_step(frame), given.pop(frame), _area(result)))

    for index in range(0, len(dataset), max(len(dataset) // _SAMPLES, 1)):
        sys.setprofile(note)
        final = _area(dataset[index])
        sys.setprofile(None)
        for name, before, after in calls:
            ratios.setdefault(name, []).append(before / final if final and after == before else 0)
        calls.clear()
    means = {name: sum(each) / len(each) for name, each in ratios.items() if all(each)}
    return {name: ratio for name, ratio in means.items() if ratio >= _LEAST_RATIO}


def _area(values: Any) -> int:
    """Of the first image among them."""
    for value in tree_leaves(values):
        if isinstance(value, Image.Image) and "_size" in vars(value):
            return value.width * value.height
        shape: Any = getattr(value, "shape", ()) if hasattr(type(value), "__array__") else ()
        if len(shape) == 3:
            return int(shape[1] * (shape[2] if shape[0] <= 4 else shape[0]))
    return 0
