"""Datasets that are in memory already take the native path, straight from their arrays."""

import sys

import numpy as np
import pytest
import torch
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as v1
from torchvision.transforms import v2

from support.common import (
    MEAN,
    STD,
    StockLoader,
    assert_same,
    build,
    crop_transform,
    epoch,
    levels_apart,
)

from fastload import CachedDataset, DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:'mode' parameter is deprecated")

LABELS = np.arange(40) % 10


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)


def made(kind, **attributes):
    """The real class, with the attributes that its download would have left, strides included."""
    dataset = kind.__new__(kind)
    vars(dataset).update(transform=v1.ToTensor(), target_transform=None, **attributes)
    return dataset


def mnist(kind=datasets.MNIST, targets=LABELS, **attributes):
    pixels = torch.from_numpy(noise(40, 28, 28))
    return made(kind, data=pixels, targets=torch.from_numpy(targets), **attributes)


def cifar(kind=datasets.CIFAR10):
    return made(kind, data=noise(40, 3, 32, 32).transpose(0, 2, 3, 1), targets=LABELS.tolist())


DATASETS = {
    "CIFAR10": cifar,
    "CIFAR100": lambda: cifar(datasets.CIFAR100),
    "CIFAR10, filtered": lambda: made(
        datasets.CIFAR10, data=noise(40, 32, 32, 3)[::-1], targets=LABELS.astype(np.int32)
    ),
    "MNIST": mnist,
    "FashionMNIST": lambda: mnist(datasets.FashionMNIST),
    "EMNIST": lambda: mnist(datasets.EMNIST),
    "QMNIST": lambda: mnist(datasets.QMNIST, np.tile(LABELS, (8, 1)).T, compat=True),
    "QMNIST, all fields": lambda: mnist(datasets.QMNIST, np.tile(LABELS, (8, 1)).T, compat=False),
    "USPS": lambda: made(datasets.USPS, data=noise(40, 16, 16), targets=LABELS.tolist()),
    "SEMEION": lambda: made(datasets.SEMEION, data=noise(40, 16, 16), labels=LABELS),
    "SVHN": lambda: made(
        datasets.SVHN,
        data=np.asfortranarray(noise(32, 32, 3, 40)).transpose(3, 2, 0, 1),
        labels=LABELS,
    ),
    "STL10": lambda: made(
        datasets.STL10,
        data=noise(40, 3, 96, 96).transpose(0, 1, 3, 2),
        labels=LABELS.astype(np.uint8),
    ),
}
TRANSFORMS = {
    "plain": v1.Compose([v1.ToTensor(), v1.Normalize(0.13, 0.3)]),
    "bytes": v2.Compose([v2.RandomHorizontalFlip(1), v2.ToImage()]),
    "padded": v1.Compose([v1.RandomVerticalFlip(1), v1.CenterCrop((35, 13)), v1.ToTensor()]),
    "to colour": v2.Compose(
        [v2.RGB(), v2.ToImage(), v2.ToDtype(torch.float32), v2.Normalize(MEAN, STD)]
    ),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", DATASETS)
def test_each_dataset_gives_stocks_very_batches(name, transform):
    dataset = DATASETS[name]()
    dataset.transform = TRANSFORMS[transform]
    dataset = data.Subset(dataset, range(39, 2, -1))
    ours = epoch(DataLoader(dataset, 17, shuffle=True, engine="cpu"))
    assert_same(ours, epoch(StockLoader(dataset, 17, shuffle=True)))


@pytest.mark.parametrize("steps", [[v1.Resize(64), v1.ToTensor()], [v1.ToTensor(), v1.Resize(20)]])
@pytest.mark.parametrize("channels_last", [False, True])
def test_grey_images_resize(steps, channels_last):
    dataset = mnist()
    dataset.transform = v1.Compose(steps)
    ((ours, _),) = DataLoader(dataset, 40, engine="cpu", channels_last=channels_last)
    ((theirs, _),) = StockLoader(dataset, 40)
    assert ours.shape[1] == 1
    assert levels_apart(ours, theirs, dataset.transform).max() <= 2.001


def test_data_changed_between_epochs_takes_effect():
    dataset = cifar()
    loader = DataLoader(dataset, 8)
    list(loader)
    dataset.data, dataset.targets[3] = 255 - dataset.data, 99
    assert_same(epoch(loader), epoch(StockLoader(dataset, 8)))


def test_data_of_another_type_is_read_by_the_datasets_own_code():
    dataset = cifar()
    dataset.data = list(dataset.data)
    assert_same(epoch(DataLoader(dataset, 8, engine="cpu")), epoch(StockLoader(dataset, 8)))


@pytest.mark.filterwarnings("ignore:fastload")
def test_an_unknown_step_leaves_the_steps_before_it_native():
    dataset = cifar()
    dataset.transform = v1.Compose([v1.Pad(3), v1.ToTensor(), torch.flatten])
    assert_same(epoch(DataLoader(dataset, 8, engine="cpu")), epoch(StockLoader(dataset, 8)))


def test_an_unknown_step_after_next_to_no_work_is_left_to_torchs_loader():
    dataset = cifar()
    dataset.transform = v1.Compose([v1.ToTensor(), torch.flatten])
    with pytest.warns(UserWarning, match="runs as it is.*CIFAR10"):
        assert_same(epoch(DataLoader(dataset, 64)), epoch(StockLoader(dataset, 64)))


def tensors():
    images = torch.from_numpy(noise(40, 3, 32, 32))
    return data.TensorDataset(
        images.float(), images.bfloat16(), images.transpose(1, 3), images, torch.arange(40) > 7
    )


def test_a_tensor_dataset_gives_stocks_very_batches():
    split = data.Subset(tensors(), [5, 1, -1, *range(30)])
    ours = epoch(DataLoader(split, 24, shuffle=True, engine="cpu"))
    assert_same(ours, epoch(StockLoader(split, 24, shuffle=True)))
    assert all(field.is_contiguous() for field in ours[0])


def test_a_tensor_dataset_raises_a_bad_index_at_its_batch():
    iterator = iter(DataLoader(tensors(), batch_sampler=[[0], [40], [-1]], engine="cpu"))
    next(iterator)
    with pytest.raises(IndexError):
        next(iterator)
    assert next(iterator)[4].tolist() == [True]


def test_a_tensor_dataset_with_gradients_takes_the_stock_path():
    dataset = data.TensorDataset(torch.ones(4, requires_grad=True))
    with pytest.warns(UserWarning, match="without grad"):
        assert next(iter(DataLoader(dataset, 2)))[0].requires_grad


@pytest.mark.parametrize("kind", ["array", "tensors", "cache"])
def test_no_python_runs_for_each_sample(kind, tree, cache):
    if kind == "cache":
        build(tree, cache, 32, "raw")
    make = {
        "array": cifar,
        "tensors": tensors,
        "cache": lambda: CachedDataset(cache, crop_transform(32)),
    }
    dataset = make[kind]()

    def lines_run(batch_size):
        lines = []
        iterator = iter(DataLoader(dataset, batch_sampler=[[3] * batch_size] * 9, threads=1))

        def trace(frame, event, _):
            lines.append(event)
            return trace if "fastload" in frame.f_code.co_filename else None

        sys.settrace(trace)
        try:
            list(iterator)
        finally:
            sys.settrace(None)
        return len(lines)

    # Both sizes are past those at which a batch gets a pooled buffer.
    assert lines_run(2000) < lines_run(1000) + 500
