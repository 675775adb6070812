"""A known dataset is read by what its parts are, and its owner's code runs as under torch."""

import functools
import random
import types
from collections import UserList

import numpy as np
import pytest
import torch
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as v1
from torchvision.transforms import v2

from support.common import StockLoader, assert_same, crop_transform, dataset_of, epoch
from support.private.capture import TransformGuard, Unsupported, compile_transform, workers

from fastload import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:fastload")


def cifar(transform, count=8):
    dataset = object.__new__(datasets.CIFAR10)
    dataset.data = np.random.default_rng(0).integers(0, 256, (count, 12, 12, 3), np.uint8)
    dataset.targets, dataset.transform, dataset.target_transform = [*range(count)], transform, None
    return dataset


def assert_as_stock(dataset):
    assert_same(epoch(DataLoader(dataset, 4)), epoch(StockLoader(dataset, 4)))


class Numbers:
    """Torch takes it for a sequence, though it is not registered as one."""

    def __init__(self, values):
        self.values = values

    def __len__(self):
        return len(self.values)

    def __getitem__(self, index):
        return self.values[index]


@pytest.mark.parametrize("container", [UserList, Numbers, np.array, torch.tensor])
def test_settings_count_by_their_whole_value(container):
    def normalized(mean):
        return cifar(v1.Compose([v1.ToTensor(), v1.Normalize(container([0, 0, mean]), [1] * 3)]))

    assert_as_stock(normalized(0.25) + normalized(0.5))


@pytest.mark.parametrize("container", [list, UserList, np.array, torch.tensor])
def test_a_setting_that_is_changed_in_place_is_noticed(container):
    mean = container([0.5, 0.5, 0.5])
    settings = TransformGuard(transform := v1.Compose([v1.Normalize(mean, [1] * 3)]))
    assert settings.still_hold() and settings.key == TransformGuard(transform).key
    mean[2] = 0.25
    assert not settings.still_hold() and settings.key != TransformGuard(transform).key


def test_the_default_dtype_and_a_policys_table_are_settings(monkeypatch):
    settings = TransformGuard(v2.RandAugment())
    monkeypatch.delitem(v2.RandAugment._AUGMENTATION_SPACE, "Equalize")
    assert not settings.still_hold()
    settings = TransformGuard(v1.ToTensor())
    torch.set_default_dtype(torch.float64)
    try:
        assert not settings.still_hold()
    finally:
        torch.set_default_dtype(torch.float32)


def test_conversions_and_other_steps_may_come_in_any_order():
    conversions = [
        *(v2.ToDtype(x, scale=True) for x in (torch.float32, torch.float64, torch.bfloat16)),
        *(v2.ToDtype(torch.float32), v2.ToDtype(torch.uint8, scale=True)),
        *(v2.Normalize([0.5, 0.4, 0.3], [0.2, -0.3, 1.0]), v2.Normalize([0.5], [0.5])),
    ]
    others = [
        *(v2.Resize(17, v2.InterpolationMode.BICUBIC), v2.Resize(7), v2.CenterCrop(14)),
        *(v2.Pad(2, fill=1), v2.Grayscale(3), v2.RandomInvert(1), v2.RandomAutocontrast(1)),
    ]
    rng, compared = random.Random(0), 0
    for _ in range(150):
        steps = rng.sample(conversions, 2) + rng.sample(others, 2)
        dataset = cifar(v2.Compose([v2.PILToTensor(), *rng.sample(steps, 4)]), 2)
        try:
            compile_transform(dataset.transform)
            [(expected, _)] = epoch(StockLoader(dataset, 2))
        except (Unsupported, TypeError, RuntimeError):
            continue
        [(got, _)], compared = epoch(DataLoader(dataset, 2)), compared + 1
        level = max(float(expected.max()) - float(expected.min()), 1e-3) / 255
        assert got.dtype == expected.dtype
        assert (got.double() - expected.double()).abs().max() <= 4 * level, dataset.transform
    assert compared > 25


class Backwards(list):
    def __getitem__(self, index):
        return super().__getitem__(-1 - index)


def by_label(values):
    series = pytest.importorskip("pandas").Series(list(values))
    return series.sample(frac=1, random_state=0)


def by_key(values):
    return dict(reversed([*enumerate(values)]))


@pytest.mark.parametrize("container", [by_label, by_key, Backwards])
def test_a_container_is_read_as_its_own_indexing_reads_it(folder, container):
    labelled, files = cifar(v1.ToTensor()), datasets.ImageFolder(folder, crop_transform())
    labelled.targets, files.samples = container(range(8)), container(files.samples[:8])
    subsets = (cifar(v1.ToTensor()), data.TensorDataset(torch.arange(8)))
    for dataset in labelled, files, *(data.Subset(x, container(range(8))) for x in subsets):
        assert_as_stock(dataset)


def test_a_property_is_asked_for_each_sample(folder):
    class Jittered(datasets.ImageFolder):
        @property
        def target_transform(self):
            return functools.partial(max, random.randrange(100, 1000))

        @target_transform.setter
        def target_transform(self, _):
            pass

    _, labels = next(iter(DataLoader(Jittered(folder, crop_transform()), 8)))
    assert len(labels.unique()) > 1


def seed_and_print(worker):
    print(worker)


class Seeder:
    def __init__(self, base):
        self.base = base

    def __call__(self, worker):
        import random

        random.seed(self.base + worker + data.get_worker_info().seed)

    def seed(self, worker):
        self.base = worker


SETTINGS = types.SimpleNamespace(seed=3, rank=0, reseed=seed_and_print)


def test_only_code_that_is_seen_to_seed_is_left_uncalled(monkeypatch):
    seeding = [
        Seeder(1),
        lambda worker: np.random.seed(SETTINGS.seed + SETTINGS.rank + worker),
        lambda worker: torch.manual_seed(worker),
    ]
    others = [
        Seeder(1).seed,
        lambda worker: seed_and_print(worker),
        lambda worker: SETTINGS.reseed(worker),
        lambda worker, seed=seed_and_print: seed(worker),
        functools.partial(lambda worker, rank: rank(worker), rank=print),
        lambda worker: data.get_worker_info().dataset.seed(worker),
        lambda worker: [print(x) for x in (worker,)],
    ]
    assert not any(map(workers.sets_up_workers, seeding))
    assert all(map(workers.sets_up_workers, others))
    monkeypatch.setattr(torch, "manual_seed", seed_and_print)
    assert workers.sets_up_workers(seeding[-1])


def worker_number():
    return data.get_worker_info().id


def test_a_question_about_the_worker_is_found_wherever_it_is():
    ask = data.get_worker_info
    hidden = [lambda x: worker_number(), lambda x: ask().id, lambda x: [ask() for _ in x]]
    assert all(map(workers.asks_for_worker, [*hidden, v1.Compose([v1.Lambda(hidden[0])])]))
    assert not any(map(workers.asks_for_worker, [None, data.default_collate, lambda x: x + 1]))


@pytest.mark.parametrize("fault", ["broken", "small", "label", "index"])
def test_target_transform_runs_for_the_samples_that_torch_runs_it_for(folder, tmp_path, fault):
    files, seen = [folder / f"{number:02}" / "image.jpg" for number in (0, 1, 4, 5, 6, 7)], []
    if fault == "broken":
        files.insert(1, tmp_path / "empty.jpg")
        files[1].touch()
    if fault == "small":
        files.insert(1, folder / "03" / "image.jpg")

    def note(label):
        seen.append(label)
        return 1 // (label != 1 or fault != "label")

    dataset = dataset_of(files, v1.Compose([v1.RandomCrop(70), v1.ToTensor()]), tmp_path)
    dataset.target_transform = note
    order = [[0, 99 if fault == "index" else 1, 2], [3, 4, 5]]

    def calls(kind):
        seen.clear()
        batches = iter(kind(dataset, batch_sampler=order))
        with pytest.raises((OSError, ValueError, ZeroDivisionError, IndexError)):
            next(batches)
        next(batches)
        return list(seen)

    assert calls(DataLoader) == calls(StockLoader)
