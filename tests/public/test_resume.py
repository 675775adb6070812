"""state_dict() and load_state_dict() go on with the very batches of an unbroken run."""

import itertools
import json
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from support import own_datasets as own
from support.common import assert_same, labels_of, train_transform

from fastload import BlockShuffleSampler, DataLoader

TESTS = Path(__file__).parents[1]


class Counting(data.Sampler):
    """Its order depends on state that only its own state_dict() shows."""

    def __init__(self):
        self.passes = [0]

    def __len__(self):
        return 24

    def __iter__(self):
        self.passes[0] += 1
        return iter(random.Random(self.passes[0]).sample(range(24), 24))

    def state_dict(self):
        return {"passes": self.passes}

    def load_state_dict(self, state):
        self.passes = state["passes"]


class Eager:
    """A batch sampler that draws from NumPy as soon as it is opened."""

    def __len__(self):
        return 5

    def __iter__(self):
        return iter(np.array_split(np.random.permutation(24), 5))


def generator():
    return torch.Generator().manual_seed(5)


def jitter(image):
    return image + torch.rand(()) + random.random()


def two_views(image):
    return [train_transform(8)(image), train_transform(8)(image)]


def mixing(samples):
    images, labels = data.default_collate(samples)
    return [images * torch.rand(()), labels]


OPTIONS = {
    "shuffled": lambda: {"shuffle": True},
    "with a generator": lambda: {"shuffle": True, "generator": generator()},
    "with workers": lambda: {"shuffle": True, "num_workers": 2, "generator": generator()},
    "persistent": lambda: {"shuffle": True, "num_workers": 1, "persistent_workers": True},
    "weighted": lambda: {"sampler": data.WeightedRandomSampler(range(1, 25), 24)},
    "with replacement": lambda: {"sampler": data.RandomSampler(range(24), True, 23, generator())},
    "a subset": lambda: {"sampler": data.SubsetRandomSampler(range(1, 24))},
    "blocks": lambda: {"sampler": BlockShuffleSampler(range(24), block_size=2, window=2)},
    "stateful": lambda: {"sampler": Counting()},
    "eager": lambda: {"batch_size": 1, "batch_sampler": Eager()},
    "own collation": lambda: {"shuffle": True, "collate_fn": mixing},
}
DATASETS = {
    "folder": lambda root: ImageFolder(root, train_transform(8)),
    "own": lambda root: own.Noisy(sorted(root.rglob("*.jpg")), train_transform(8)),
    "partly known": lambda root: ImageFolder(root, v1.Compose([train_transform(8), jitter])),
    "views": lambda root: ImageFolder(root, two_views),
}


def loader_of(root, options="shuffled", dataset="folder", **more):
    return DataLoader(DATASETS[dataset](root), **{"batch_size": 5, **OPTIONS[options](), **more})


def seed(number):
    torch.manual_seed(number)
    np.random.seed(number)


@pytest.mark.filterwarnings("ignore:fastload. The dataset runs as it is")
@pytest.mark.parametrize(
    ("options", "dataset"),
    [
        *itertools.product(OPTIONS, ["folder"]),
        *itertools.product(["shuffled", "with workers", "persistent"], ["own", "partly known"]),
        *itertools.product(["with a generator", "with workers"], ["views"]),
    ],
)
def test_a_resumed_run_is_the_unbroken_one(folder, options, dataset):
    seed(0)
    loader, batches, stops = loader_of(folder, options, dataset), [], []

    def stop(epochs_left):
        state = json.loads(json.dumps(loader.state_dict()))
        generators = torch.get_rng_state(), np.random.get_state(), random.getstate()
        stops.append((state, *generators, len(batches), epochs_left))

    for number in range(3):
        for step, batch in enumerate(loader):
            batches.append(batch)
            torch.rand(3)  # As a model's dropout does.
            if number == 1 and step in (1, 4):
                stop(2)
        if number == 1:
            stop(1)

    for state, torch_state, numpy_state, python_state, done, epochs_left in stops:
        resumed, rest = loader_of(folder, options, dataset, threads=3), []
        resumed.load_state_dict(state)
        torch.set_rng_state(torch_state)
        np.random.set_state(numpy_state)
        random.setstate(python_state)
        for _ in range(epochs_left):
            for batch in resumed:
                rest.append(batch)
                torch.rand(3)
        assert_same(rest, batches[done:])


def taking(loader, count):
    return list(itertools.islice(loader, count))


@pytest.mark.parametrize("workers", [0, 2])
def test_the_rest_of_the_epoch_needs_no_seed(folder, workers):
    loader, resumed = (
        loader_of(
            folder,
            sampler=data.DistributedSampler(range(24), 1, 0),
            shuffle=False,
            num_workers=workers,
        )
        for _ in range(2)
    )
    loader.sampler.set_epoch(3)
    iterator = iter(loader)
    taking(iterator, 2)
    resumed.load_state_dict(loader.state_dict())
    expected, unbroken = list(iterator), torch.get_rng_state()
    before = torch.manual_seed(99).get_state()
    assert_same(list(resumed), expected)
    assert torch.equal(torch.get_rng_state(), before if workers else unbroken)


def test_it_can_be_resumed_again_and_again(folder):
    seed(0)
    expected, batches, state = list(loader_of(folder)), [], None
    seed(0)
    for _ in expected:
        loader = loader_of(folder)
        if state:
            loader.load_state_dict(state)
            assert loader.state_dict() == state
        batches += taking(loader, 1)
        state = loader.state_dict()
    assert_same(batches, expected)


def test_the_skipped_batches_are_not_read(folder, tmp_path):
    root = shutil.copytree(folder, tmp_path / "copy")
    loader, resumed = loader_of(root), loader_of(root)
    iterator = iter(loader)
    done = taking(iterator, 3)
    resumed.load_state_dict(loader.state_dict())
    expected = list(iterator)
    for label in itertools.chain(*labels_of(done)):
        Path(loader.dataset.samples[label][0]).unlink()
    assert_same(list(resumed), expected)


RESUME = """
import pathlib, sys, torch
sys.path.append("public")
import test_resume
loader = test_resume.loader_of(pathlib.Path(sys.argv[1]), threads=1, num_workers=1)
loader.load_state_dict(torch.load(sys.argv[2], weights_only=True))
torch.save(list(loader), sys.argv[2])
"""


@pytest.mark.slow
def test_another_process_goes_on(folder, tmp_path):
    loader, path = loader_of(folder, threads=4, num_workers=1), tmp_path / "state.pt"
    iterator = iter(loader)
    taking(iterator, 2)
    torch.save(loader.state_dict(), path)
    subprocess.run([sys.executable, "-c", RESUME, folder, path], cwd=TESTS, check=True)
    assert_same(torch.load(path, weights_only=True), list(iterator))


def test_a_sampler_that_does_not_repeat_itself_gets_a_warning(folder):
    class Unseeded(data.Sampler):
        def __iter__(self):
            return iter(random.SystemRandom().sample(range(24), 24))

    loader, resumed = (loader_of(folder, sampler=Unseeded(), shuffle=False) for _ in range(2))
    taking(loader, 2)
    resumed.load_state_dict(loader.state_dict())
    with pytest.warns(UserWarning, match="did not repeat the order"):
        assert len(list(resumed)) == 3


class Stream(data.IterableDataset):
    def __iter__(self):
        return ((0, number) for number in range(24))


@pytest.mark.filterwarnings("ignore:fastload. Using torch's")
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("is_stream", [False, True])
def test_the_stock_path_goes_on_with_the_same_samples(folder, workers, is_stream):
    dataset = Stream() if is_stream else ImageFolder(folder, train_transform(8))
    options = {"num_workers": workers, "engine": "stock"}
    loader, resumed = (DataLoader(dataset, 5, not is_stream, **options) for _ in range(2))
    iterator = iter(loader)
    taking(iterator, 2)
    resumed.load_state_dict(loader.state_dict())
    with pytest.warns(UserWarning, match="drawn anew"):
        assert labels_of(resumed) == labels_of(iterator)


def test_state_dict_never_raises(folder):
    class Hostile(Counting):
        def __len__(self):
            raise NotImplementedError

        def state_dict(self):
            raise RuntimeError

    for loader in (
        loader_of(folder, sampler=Hostile(), shuffle=False),
        DataLoader(Stream(), None, engine="stock"),
    ):
        states = [loader.state_dict()]
        next(iter(loader))
        states.append(loader.state_dict())
        assert [json.loads(json.dumps(state))["batches"] for state in states] == [0, 1]


def test_a_wrong_state_is_refused(folder):
    loader = loader_of(folder)
    taking(loader, 2)
    state = loader.state_dict()
    with pytest.raises(ValueError, match="version 3, from a newer fastload"):
        loader.load_state_dict({**state, "version": 3})
    for wrong in (None, {"model": 1}, {**state, "batches": -1}):
        with pytest.raises(ValueError, match="not a loader's state"):
            loader.load_state_dict(wrong)
    other = loader_of(folder, batch_size=4)
    with pytest.warns(UserWarning, match="24 samples in 5 batches, and this has 24 in 6"):
        other.load_state_dict(state)
    assert len(list(other)) == 6


@pytest.mark.parametrize(
    "path", sorted(TESTS.glob("formats/released_states/*.json")), ids=lambda x: x.stem
)
def test_a_released_state_still_resumes(folder, path):
    saved = json.loads(path.read_text())
    files = sorted(folder.rglob("*.jpg"))
    loader = DataLoader(own.Plain(files, train_transform(8)), 5, shuffle=True)
    loader.load_state_dict(saved["state"])
    with pytest.warns(UserWarning, match="drawn anew"):
        assert labels_of(loader) == saved["labels"]


def test_a_peek_does_not_move_the_place(folder):
    loader = loader_of(folder, "with a generator")
    batches = iter(loader)
    next(batches), next(batches)
    next(iter(loader))
    state, rest = loader.state_dict(), [*batches]
    resumed = loader_of(folder, "with a generator")
    resumed.load_state_dict(state)
    next(iter(resumed))
    assert len(rest) == 3
    assert_same(list(resumed), rest)


class Uneven(data.Dataset):
    """Its first batch is late, so torch's workers would give the later ones before it."""

    def __len__(self):
        return 8

    def __getitem__(self, index):
        time.sleep(0.3 if index == 0 else 0)
        return index


@pytest.mark.filterwarnings("ignore:fastload")
def test_in_order_false_loses_no_batch():
    loader, resumed = (DataLoader(Uneven(), 2, num_workers=2, in_order=False) for _ in range(2))
    batches = iter(loader)
    seen = [next(batches), next(batches)]
    resumed.load_state_dict(loader.state_dict())
    assert sorted(torch.cat([*seen, *resumed]).tolist()) == [*range(8)]
