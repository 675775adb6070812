"""in_order=False: a slow batch holds up no other, and a saved state knows which have come."""

import inspect
import multiprocessing

import pytest
from torch.utils import data

from fastload import DataLoader

pytestmark = [
    pytest.mark.filterwarnings("ignore:fastload"),
    pytest.mark.skipif(
        "in_order" not in inspect.signature(data.DataLoader).parameters, reason="needs torch 2.6"
    ),
]


class Gated:
    """Sample 0 waits for the gate, and sample 3 may raise."""

    def __init__(self, fails=False):
        self.gate, self.fails = multiprocessing.Event(), fails

    def sample(self, index):
        assert index or self.gate.wait(10)
        if index == 3 and self.fails:
            raise KeyError(index)
        return index


class Indexed(Gated, data.Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return self.sample(index)


class Iterated(Gated, data.IterableDataset):
    def __iter__(self):
        return map(self.sample, range(data.get_worker_info().id, 12, 2))


def loader_of(dataset, in_order=False, **options):
    return DataLoader(dataset, None, num_workers=2, in_order=in_order, engine="stock", **options)


def resumed(loader, dataset, **options):
    other = loader_of(dataset, **options)
    other.load_state_dict(loader.state_dict())
    return other


@pytest.mark.parametrize("in_order", [False, True])
@pytest.mark.parametrize("kind", [Indexed, Iterated])
def test_a_state_resumes_with_exactly_the_batches_that_had_not_come(kind, in_order):
    loader = loader_of(dataset := kind())
    batches = iter(loader)
    seen = [next(batches) for _ in range(3)]
    assert 0 not in seen
    dataset.gate.set()
    second = resumed(loader, dataset, in_order=in_order)
    batches = iter(second)
    seen += [next(batches) for _ in range(4)]
    third = resumed(second, dataset, persistent_workers=True)
    assert sorted([*seen, *third]) == sorted(third) == [*range(12)]


def test_a_batch_that_raised_out_of_order_does_not_come_again():
    loader = loader_of(dataset := Indexed(fails=True))
    batches = iter(loader)
    assert next(batches) == 1
    with pytest.raises(KeyError):
        next(batches)
    dataset.gate.set()
    assert sorted(resumed(loader, dataset)) == [0, 2, *range(4, 12)]


@pytest.mark.parametrize("kind", [Indexed, Iterated])
def test_a_state_that_is_only_a_count_resumes_out_of_order_too(kind):
    loader = loader_of(dataset := kind(), in_order=True)
    dataset.gate.set()
    batches = iter(loader)
    seen = [next(batches) for _ in range(3)]
    state = {x: y for x, y in loader.state_dict().items() if x not in ("early", "by_worker")}
    other = loader_of(dataset)
    other.load_state_dict(state)
    assert sorted([*seen, *other]) == [*range(12)]
