"""The state of everything that a sampler may draw its order from, as plain data."""

import contextlib
import copy
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from fastload._ir.generator_states import States
from fastload._runtime import seeds

Snapshot = dict[str, Any]

_INNER = ("batch_sampler", "sampler", "_batch_sampler", "_sampler")


def _samplers(sampler: Any, depth: int = 4) -> Iterator[Any]:
    """With those that it wraps."""
    yield sampler
    own = getattr(sampler, "__dict__", {})
    for name in _INNER if depth else ():
        if own.get(name) is not None:
            yield from _samplers(own[name], depth - 1)


def generators_of(sampler: Any, generator: Any) -> list[Any]:
    values = [value for x in _samplers(sampler) for value in getattr(x, "__dict__", {}).values()]
    found = {id(x): x for x in [generator, *values] if isinstance(x, seeds.GENERATORS)}
    return list(found.values())


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    return value.tolist() if isinstance(value, np.ndarray) else value


def _get(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return generator.get_state().numpy().tobytes().hex()
    if isinstance(generator, np.random.Generator):
        return _plain(generator.bit_generator.state)
    if hasattr(generator, "getstate"):
        version, words, spare = generator.getstate()
        return [version, list(words), spare]
    return _plain(generator.get_state(legacy=False))


def _set(generator: Any, state: Any) -> None:
    if isinstance(generator, torch.Generator):
        generator.set_state(torch.frombuffer(bytearray.fromhex(state), dtype=torch.uint8))
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif hasattr(generator, "setstate"):
        generator.setstate((state[0], tuple(state[1]), state[2]))
    else:
        generator.set_state(state)


_GLOBAL = (torch.default_generator, random, np.random)


def take(sampler: Any, generator: Any) -> Snapshot:
    """Never raises. What cannot be saved shows as a mismatch when the order is replayed."""
    samplers = []
    for each in _samplers(sampler):
        epoch = getattr(each, "__dict__", {}).get("epoch")
        samplers.append({"epoch": epoch} if type(epoch) is int else {})
        with contextlib.suppress(Exception):
            samplers[-1]["state"] = copy.deepcopy(each.state_dict())
    generators = []
    with contextlib.suppress(Exception):
        generators = [_get(each) for each in generators_of(sampler, generator)]
    return {"global": [_get(x) for x in _GLOBAL], "generators": generators, "samplers": samplers}


def restore_generators(snapshot: Snapshot, sampler: Any, generator: Any) -> None:
    generators = generators_of(sampler, generator)
    if len(generators) == len(snapshot["generators"]):
        for each, state in zip(generators, snapshot["generators"], strict=True):
            _set(each, state)


def restore_samplers(snapshot: Snapshot, sampler: Any, overrides_epoch: bool) -> None:
    for each, saved in zip(_samplers(sampler), snapshot["samplers"], strict=False):
        if "state" in saved and hasattr(each, "load_state_dict"):
            each.load_state_dict(copy.deepcopy(saved["state"]))
        if "epoch" in saved and (overrides_epoch or getattr(each, "epoch", None) == 0):
            getattr(each, "__dict__", {})["epoch"] = saved["epoch"]


def restore_epochs(snapshot: Snapshot, sampler: Any) -> None:
    for each, saved in zip(_samplers(sampler), snapshot["samplers"], strict=False):
        if "epoch" in saved:
            getattr(each, "__dict__", {})["epoch"] = saved["epoch"]


def plain_states(states: States) -> list[Any]:
    of_torch, (version, words, spare), of_numpy = states
    is_twister = type(of_numpy) is tuple
    of_numpy = [of_numpy[0], of_numpy[1].hex(), *of_numpy[2:]] if is_twister else _plain(of_numpy)
    return [of_torch.hex(), [version, list(words), spare], of_numpy]


def states_from(plain: list[Any]) -> States:
    of_torch, (version, words, spare), of_numpy = plain
    if not isinstance(of_numpy, dict):
        of_numpy = of_numpy[0], bytes.fromhex(of_numpy[1]), *of_numpy[2:]
    return bytes.fromhex(of_torch), (version, tuple(words), spare), of_numpy


@contextlib.contextmanager
def as_it_was(snapshot: Snapshot, sampler: Any, generator: Any) -> Iterator[None]:
    """The global generators are put back afterwards, because they are the script's to restore."""
    with seeds.preserved():
        for each, state in zip(_GLOBAL, snapshot["global"], strict=True):
            _set(each, state)
        restore_generators(snapshot, sampler, generator)
        yield
