"""Resuming a DistributedSampler's epoch with another number of ranks."""

import itertools

import pytest
import torch
from torch.utils.data import DistributedSampler, TensorDataset

import fastload


def job(count, ranks, batch_size, state=None, epoch=3, **options):
    dataset, loaders = TensorDataset(torch.arange(count)), []
    for rank in range(ranks):
        sampler = DistributedSampler(dataset, ranks, rank, seed=7)
        sampler.set_epoch(epoch)
        loaders.append(fastload.DataLoader(dataset, batch_size, sampler=sampler, **options))
        if state:
            loaders[-1].load_state_dict(state)
    return loaders


def take(loaders, steps=None):
    """The samples of all ranks, which must take equally many steps, and the first one's state."""
    iterators = [iter(loader) for loader in loaders]
    batches = [[*itertools.islice(iterator, steps)] for iterator in iterators]
    assert len({*map(len, batches)}) == 1
    samples = [x for some in batches for (batch,) in some for x in batch.tolist()]
    return samples, loaders[0].state_dict()


@pytest.mark.parametrize("engine", ["auto", "stock"])
@pytest.mark.parametrize(("ranks", "batch_size"), [(1, 4), (2, 4), (3, 4), (8, 4), (4, 3)])
def test_each_remaining_sample_comes_once(ranks, batch_size, engine):
    before, state = take(job(103, 4, 4, engine=engine), 2)
    loaders = job(103, ranks, batch_size, state, engine=engine)
    assert sorted(before + take(loaders)[0]) == [*range(103)]
    for loader in loaders:
        loader.sampler.set_epoch(4)
    assert take(loaders)[0] == take(job(103, ranks, batch_size, epoch=4))[0]


def test_the_number_may_change_again_or_stay():
    seen, state = take(job(120, 4, 2), 3)
    for ranks, steps in [(3, 2), (1, 3), (1, 2), (2, None)]:
        more, state = take(job(120, ranks, 2, state), steps)
        seen += more
    assert sorted(seen) == [*range(120)]


def test_no_sample_is_lost_where_it_changes_between_the_halves_of_a_split_batch():
    seen, state = take(job(21, 2, 2), 2)
    more, state = take(job(21, 3, 2, state), 2)
    assert {*seen, *more, *take(job(21, 1, 2, state))[0]} == {*range(21)}


def test_samples_are_repeated_only_where_a_rank_would_lack_a_step():
    before, state = take(job(21, 2, 2), 2)
    assert sorted(before + take(job(21, 3, 2, state))[0]) == [*range(21)]
    after = take(job(21, 3, 1, state))[0]
    assert {*before, *after} == {*range(21)} and len(after) == 15
