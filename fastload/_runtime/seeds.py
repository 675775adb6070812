"""Reads, sets and seeds the global generators of torch, Python and NumPy."""

import contextlib
import functools
import os
import random
import sys
import sysconfig
import threading
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from fastload._ir.generator_states import (
    States,
    numpy_state,
    set_torch_state,
    states_from,
    torch_state,
)

GENERATORS = (torch.Generator, random.Random, np.random.Generator, np.random.RandomState)
ALL = (True, True, True)


def seed_all(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


def seed_as_torch(base_seed: int, worker: int) -> None:
    """As torch's loader seeds that worker."""
    set_states(worker_states(base_seed, worker))


def worker_states(base_seed: int, worker: int) -> States:
    words = [worker, base_seed % 2**32, base_seed >> 32, 0]
    return states_from(base_seed + worker, np.random.SeedSequence(words).generate_state(4))


def get_states(which: Sequence[bool] = ALL) -> States:
    return (
        torch_state(torch.default_generator) if which[0] else None,
        random.getstate() if which[1] else None,
        numpy_state(np.random.get_state()) if which[2] else None,
    )


def set_states(states: States) -> None:
    of_torch, of_python, of_numpy = states
    if of_torch:
        set_torch_state(torch.default_generator, of_torch)
    if of_python:
        random.setstate(of_python)
    if type(of_numpy) is tuple:  # NumPy reads a list of words much faster than an array.
        of_numpy = of_numpy[0], memoryview(of_numpy[1]).cast("I").tolist(), *of_numpy[2:]
    if of_numpy:
        np.random.set_state(of_numpy)


@contextlib.contextmanager
def preserved() -> Iterator[None]:
    """Puts the global generators back afterwards."""
    states = get_states()
    try:
        yield
    finally:
        set_states(states)


@contextlib.contextmanager
def as_in_a_worker(seed: int) -> Iterator[None]:
    """Seeds the global generators, and puts them back afterwards."""
    with preserved():
        seed_all(seed)
        yield


def are_shared() -> bool:
    """Whether another thread is in the user's code. Libraries keep many that only wait."""
    if threading.active_count() == 1:
        return False
    frames = sys._current_frames()
    del frames[threading.get_ident()]  # Or this frame would refer to itself.
    for thread in threading.enumerate():
        frame = None if thread.name == "fastload" else frames.get(thread.ident or 0)
        while frame:
            if not frame.f_code.co_filename.startswith(_library_folders()):
                return True
            frame = frame.f_back
    return False


@functools.cache
def _library_folders() -> tuple[str, ...]:
    packages = os.path.dirname(os.path.dirname(torch.__file__))
    return "<frozen", packages, *map(sysconfig.get_path, ("stdlib", "purelib", "platlib"))
