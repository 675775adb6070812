"""The states of torch's, Python's and NumPy's generators, as plain data."""

import random
from typing import Any

import numpy as np
import torch

# Of the three generators, in forms that == compares. None for one left out.
States = tuple[Any, Any, Any]
# By owner: the states after its last batch. None stands for the global generators as they are now.
SavedGenerators = dict[str, States | None]
HERE = "here"  # The owner that is the loader's own process.


def states_from(seed: int, numpy_seed: Any) -> States:
    return (
        torch_state(torch.Generator().manual_seed(seed)),
        random.Random(seed).getstate(),
        numpy_state(np.random.RandomState(numpy_seed).get_state()),
    )


def torch_state(generator: torch.Generator) -> bytes:
    return generator.get_state().numpy().tobytes()


def set_torch_state(generator: torch.Generator, state: bytes) -> torch.Generator:
    return generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))


def numpy_state(state: Any) -> Any:
    """From what get_state() gives. That is a dict for anything but a Mersenne Twister."""
    return (state[0], state[1].tobytes(), *state[2:]) if type(state) is tuple else state
