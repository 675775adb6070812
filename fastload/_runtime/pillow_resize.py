"""Finds out how the installed Pillow resizes."""

import functools
import random

from PIL import Image

from fastload._ir.operations import DownFirst


@functools.cache
def down_first() -> DownFirst:
    """By trying it, because forks such as Pillow-SIMD number their versions differently."""
    if _goes_down_first(4, 40):
        return DownFirst.WHEN_HEIGHT_SHRINKS_MOST
    return DownFirst.FOR_SLIVERS if _goes_down_first(4, 404) else DownFirst.NEVER


def _goes_down_first(width: int, height: int) -> bool:
    noise = Image.frombytes("L", (width, height), random.Random(0).randbytes(width * height))
    size = width * 2, height * 3 // 4
    in_two_steps = noise.resize((width, size[1])).resize(size)
    return noise.resize(size).tobytes() == in_two_steps.tobytes()
