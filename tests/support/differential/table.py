"""The table of operations. Each takes a random.Random and an image, a tensor or an array."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from PIL import Image


class Operation(NamedTuple):
    kinds: str  # Of input: P for a PIL image, T for a tensor, N for an array.
    function: Callable
    rounds_on: str  # The kinds on which the library's own result depends on the processor.
    is_gentle: bool  # Whether it leaves a difference of one level no larger.


OPERATIONS = {}


def add(kinds, prefix, functions, rounds_on="", is_gentle=False):
    for name, function in functions.items():
        OPERATIONS[f"{prefix} {name}"] = Operation(kinds, function, rounds_on, is_gentle)


def kind_of(x):
    return "P" if isinstance(x, Image.Image) else "T" if isinstance(x, torch.Tensor) else "N"


def sides_of(x):
    """Height and width."""
    return {"P": lambda: x.size[::-1], "T": lambda: x.shape[-2:], "N": lambda: x.shape[:2]}[
        kind_of(x)
    ]()


def size(r):
    return r.randint(24, 160), r.randint(24, 160)


def box(r, x, beyond=0):
    height, width = sides_of(x)
    left, top = r.randint(-beyond, width // 3), r.randint(-beyond, height // 3)
    right = r.randint(2 * width // 3 + 1, width + beyond)
    return left, top, right, r.randint(2 * height // 3 + 1, height + beyond)


def fill(r, x):
    level = r.choice([0, 255, 128, 7])
    return (level, 9, 200) if kind_of(x) == "P" and x.mode == "RGB" and r.random() < 0.6 else level


def in_place(change):
    def operation(r, x):
        change(r, x)
        return x

    return operation
