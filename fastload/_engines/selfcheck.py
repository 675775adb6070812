"""Compares a GPU engine with the cpu engine on the user's own machine and files."""

import io

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from fastload._engines.engine import Work
from fastload._recipe.levels import Levels
from fastload._recipe.recipe import Plans, Recipe, plan_for, roomy_side

# Mean differences in levels: the promise, and a bound for one image, which varies more.
_MOST_FOR_ALL = 1.0
_MOST_FOR_ONE = 4.0


class Mismatch(RuntimeError):
    """An engine gave other pixels than the cpu engine."""


def compare(
    images: torch.Tensor, expected: torch.Tensor, levels: Levels | None, work: Work
) -> float:
    """The mean difference in levels. Raises Mismatch."""
    if images.shape != expected.shape or images.dtype != expected.dtype:
        raise Mismatch(f"the self-check found {images.dtype} {tuple(images.shape)}")
    by_channel = (images.float() - expected.float()).abs().mean(dim=(2, 3)).cpu().numpy()
    by_image = (by_channel / np.abs(levels.scale if levels else 1)).mean(axis=1)
    mean, worst = float(by_image.mean()), int(by_image.argmax())
    if not (mean <= _MOST_FOR_ALL and by_image[worst] <= _MOST_FOR_ONE):
        raise Mismatch(
            f"the self-check found pixels {mean:.1f} levels from the cpu engine's on "
            f"average, and {by_image[worst]:.1f} for {work.file(worst)}"
        )
    return mean


def sound_file(recipe: Recipe) -> tuple[NDArray[np.uint8], Plans]:
    """A JPEG that any decoder can read, and a plan for it. Tells a bad file from a bad engine."""
    side = roomy_side(recipe.operations)
    stream = io.BytesIO()
    Image.new("RGB", (side, side), "teal").save(stream, "JPEG")
    return np.frombuffer(stream.getbuffer(), np.uint8), plan_for(recipe.operations, (side, side))
