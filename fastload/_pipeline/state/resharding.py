"""Goes on with a DistributedSampler's epoch under another number of ranks, or batch size."""

import copy
import math
from typing import Any

from torch.utils.data import BatchSampler, DistributedSampler


def sharding_of(batches: Any) -> list[int] | None:
    """The ranks and the batch size of a loader's index sampler. None if it cannot be resharded."""
    if getattr(type(batches), "__iter__", None) is not BatchSampler.__iter__:
        return None
    if getattr(type(batches.sampler), "__iter__", None) is not DistributedSampler.__iter__:
        return None
    return [batches.sampler.num_replicas, batches.batch_size]


def remaining(batches: Any, done: int) -> list[int]:
    """This rank's share of what comes after the first `done` samples of all ranks together.

    The ranks must take equally many steps. Only where they would not, samples are repeated or
    dropped, as the sampler itself does.
    """
    sampler, size = batches.sampler, batches.batch_size
    whole = copy.copy(sampler)
    whole.num_replicas, whole.rank = 1, 0
    whole.num_samples = whole.total_size = len(sampler.dataset)
    order, ranks = list(whole), sampler.num_replicas
    rest = order[done:]
    steps = math.floor if batches.drop_last else math.ceil
    if steps(len(rest) // ranks / size) != steps(-(-len(rest) // ranks) / size):
        count = len(rest) // ranks if sampler.drop_last else -(-len(rest) // ranks)
        rest = (rest + order * ranks)[: count * ranks]
    return rest[sampler.rank :: ranks]
