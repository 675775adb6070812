"""Draws a compiled transform's parameters from the global generators."""

import ctypes
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastload._ir import draws
from fastload._ir.compiled_transform import CompiledTransform
from fastload._ir.operations import Size
from fastload._runtime.seeds import get_states, set_states


def draw(transform: CompiledTransform, size: Size) -> tuple[bytes, Size | None]:
    """Draws one image's parameters from the global generators, and returns its result's size.

    Where the library would raise, that size is None, and the generators stay as they were.
    """
    of_torch, of_python, of_numpy = transform.generators
    twister = _numpy_twister() if of_numpy else None
    before = get_states((of_torch, of_python, of_numpy and twister is None))
    if twister is not None:
        before = *before[:2], ("MT19937", twister[:-1].tobytes(), int(twister[-1]), 0, 0.0)
    params, after, result = draws.draw_one(transform.program, size, before)
    if result is not None:
        if twister is not None:
            twister[:-1], twister[-1] = np.frombuffer(after[2][1], np.uint32), after[2][2]
            after = *after[:2], None
        set_states(after)
    return params, result


def _numpy_twister() -> NDArray[np.uint32] | None:
    """A view of the global Mersenne Twister's words and position. get_state() is far slower."""
    generator = np.random.mtrand._rand._bit_generator
    return _words_of(generator) if type(generator) is np.random.MT19937 else None


@functools.lru_cache(maxsize=1)
def _words_of(generator: np.random.MT19937) -> NDArray[np.uint32] | None:
    words = (ctypes.c_uint32 * 625).from_address(generator.ctypes.state_address)
    state: Any = generator.state["state"]
    return np.asarray(words) if [*words] == [*state["key"], state["pos"]] else None
