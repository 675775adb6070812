"""Goes on with a DistributedSampler's epoch under another number of ranks, or batch size."""

import copy
from typing import Any

from torch.utils.data import BatchSampler, DistributedSampler


def sharding_of(batches: Any) -> list[int] | None:
    """The ranks and the batch size of a loader's index sampler. None if it cannot be resharded."""
    if getattr(type(batches), "__iter__", None) is not BatchSampler.__iter__:
        return None
    if getattr(type(batches.sampler), "__iter__", None) is not DistributedSampler.__iter__:
        return None
    return [batches.sampler.num_replicas, batches.batch_size]


def remaining(batches: Any, done: int) -> list[list[int]]:
    """This rank's batches of what comes after the first `done` samples of all ranks together.

    The ranks must take equally many steps. A rank that would lack one splits its last batch. Only
    where it cannot, samples are repeated or dropped, as the sampler itself does.
    """
    sampler, size = batches.sampler, batches.batch_size
    whole = copy.copy(sampler)
    whole.num_replicas, whole.rank = 1, 0
    whole.num_samples = whole.total_size = len(sampler.dataset)
    order, ranks = list(whole), sampler.num_replicas
    rest = order[done:]
    fewest, most = len(rest) // ranks, -(-len(rest) // ranks)
    steps = fewest // size if batches.drop_last else -(-most // size)
    if steps > fewest:
        steps = fewest if sampler.drop_last else most
        rest = (rest + order * ranks)[: steps * ranks]
    own = rest[sampler.rank :: ranks]
    groups = [own[start : start + size] for start in range(0, len(own), size)][:steps]
    if len(groups) < steps:
        groups[-1:] = groups[-1][:-1], groups[-1][-1:]
    return groups


def samples_done(before: int, steps: int, sharding: list[int], length: int) -> int:
    """Of all ranks, after more steps. `before` were done when the epoch was last resharded."""
    ranks, size = sharding
    done = before + steps * ranks * size
    has_split = before and steps and size > 1 and 0 < length - done < ranks
    return done - ranks if has_split else done  # Repeats a few samples, so that none is lost.
