"""Draws a compiled transform's random parameters from the states of the libraries' generators."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastload import _core
from fastload._ir.generator_states import States, set_torch_state, states_from, torch_state
from fastload._ir.operations import Size
from fastload._ir.request import Request


def draw_batch(
    programs: Sequence["_core.Program"], parts: NDArray[Any], sizes: NDArray[Any], states: States
) -> tuple[list[bytes], States, NDArray[np.int32]]:
    """The parameters of each image in turn, the states after them, and the size of each result.

    That size is 0 where the library would raise.

    Args:
        parts: The number of each image's program.
        sizes: Each image's height and width. An image of size 0 draws nothing.
    """
    return _core.draw_batch(programs, parts, sizes, states, _torch_calls())


def draw_one(
    program: "_core.Program", size: Size, states: States
) -> tuple[bytes, States, Size | None]:
    """As draw_batch(), with None for the size where the library would raise."""
    return _core.draw_one(program, size, states, _torch_calls())


def with_examples(
    request: Request, programs: Sequence["_core.Program"], sizes: NDArray[Any]
) -> Request:
    """The request with draws of our own, which leave every real generator alone."""
    params, _, results = draw_batch(programs, request.transform_numbers(), sizes, seeded_states(0))
    return dataclasses.replace(request, params=params, sizes=np.maximum(results, 1))


@functools.lru_cache(maxsize=4)
def seeded_states(seed: int) -> States:
    """For draws of our own, as in a self-check."""
    return states_from(seed, seed)


class _TorchCalls:
    """What depends on torch's build and on the processor. See csrc/draw/generators.h."""

    def __init__(self) -> None:
        low, high = np.float32(0.3), np.float32(1.7)
        shares = _empty(64).uniform_(generator=torch.Generator().manual_seed(0)).numpy()
        values = _empty(64).uniform_(0.3, 1.7, generator=torch.Generator().manual_seed(0)).numpy()
        self.fuses = not np.array_equal(values, shares * (high - low) + low)

    def exp(self, value: float) -> float:
        return _empty(1).fill_(value).exp().item()

    def linspace(self, end: float, steps: int, index: int) -> float:
        return torch.linspace(0.0, end, steps, dtype=torch.float32, device="cpu")[index].item()

    def uniform(self, state: bytes, low: float, high: float) -> tuple[bytes, float]:
        generator = set_torch_state(torch.Generator(), state)
        value = _empty(1).uniform_(low, high, generator=generator).item()
        return torch_state(generator), value

    def multinomial(self, state: bytes, weights: list[float]) -> tuple[bytes, int]:
        generator = set_torch_state(torch.Generator(), state)
        index = int(torch.multinomial(_empty(0).new_tensor(weights), 1, generator=generator))
        return torch_state(generator), index

    def normal(self, state: bytes, count: int) -> tuple[bytes, NDArray[np.float32]]:
        generator = set_torch_state(torch.Generator(), state)
        noise = _empty(count).normal_(generator=generator).numpy()
        return torch_state(generator), noise


_torch_calls = functools.cache(_TorchCalls)


def _empty(count: int) -> torch.Tensor:
    return torch.empty(count, dtype=torch.float32, device="cpu")
