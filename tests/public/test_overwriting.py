"""Without workers, a batch has what its arrays and files hold when it is asked for."""

import os
import shutil
import time

import numpy as np
import pytest
import torch
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as v1

from support.common import StockLoader, assert_same, copy_of, crop_transform

from fastload import DataLoader


def in_memory(kind, pixels, targets):
    dataset = object.__new__(kind)
    vars(dataset).update(data=pixels, targets=targets, target_transform=None)
    dataset.transform = v1.PILToTensor()
    return dataset


def pixels():
    array = np.zeros((12, 3, 8, 8), np.uint8).transpose(0, 2, 3, 1)  # As CIFAR's own is laid out.
    return in_memory(datasets.CIFAR10, array, [0] * 12), array


def pixels_in_a_concatenation():
    dataset, array = pixels()
    return data.Subset(pixels()[0] + dataset, [*range(23, 0, -2)]), array


def pixels_of_a_tensor():
    array = np.zeros((12, 8, 8), np.uint8)
    return in_memory(datasets.MNIST, torch.from_numpy(array), torch.arange(12)), array


def labels_of_a_tensor():
    dataset, array = pixels_of_a_tensor()[0], np.arange(12)
    dataset.targets = torch.from_numpy(array)
    return dataset, array


def rows_of_labels():
    dataset = pixels()[0]
    dataset.targets = np.zeros((12, 3), np.float32)
    return dataset, dataset.targets


def indices_of_a_tensor():
    array = np.zeros(12, np.int64)
    return data.Subset(pixels_of_a_tensor()[0], torch.from_numpy(array)), array


def small_tensors():
    tensor = torch.zeros(12)
    return data.TensorDataset(tensor), tensor.data


def large_tensors():
    array = np.zeros((12, 1 << 13), np.float32)
    return data.TensorDataset(torch.from_numpy(array)), array


@pytest.mark.parametrize(
    "make",
    [
        *(pixels, pixels_in_a_concatenation, pixels_of_a_tensor, labels_of_a_tensor),
        *(rows_of_labels, indices_of_a_tensor, small_tensors, large_tensors),
    ],
)
def test_an_overwritten_array_shows_at_the_next_batch(make):
    def run(kind):
        (dataset, array), batches = make(), []
        for batch in kind(dataset, 3):
            batches.append(batch)
            time.sleep(0.005)  # The next batch is then ready.
            array += 1
        return batches

    assert_same(run(DataLoader), run(StockLoader))


def test_a_pair_that_is_relabelled_in_place_shows_at_the_next_batch(folder):
    dataset, seen = datasets.ImageFolder(folder, crop_transform()), []
    dataset.samples = [[file, 0] for file, _ in dataset.samples]
    for _, labels in DataLoader(dataset, 8):
        seen.append(labels.unique().item())
        for pair in dataset.samples:
            pair[1] += 1
    assert seen == [0, 1, 2]


def rewrite(file, other):
    times = os.stat(file)
    shutil.copyfile(other, file)
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))


def swap_folders(file, other):
    first, second = os.path.dirname(file), os.path.dirname(other)
    os.rename(first, first + ".old")
    os.symlink(second, first)


@pytest.mark.parametrize("change", [rewrite, swap_folders])
def test_a_rewritten_file_shows_at_the_next_batch(folder, tmp_path, change):
    def run(kind):
        dataset = copy_of(folder, tmp_path / kind.__module__, crop_transform())
        time.sleep(0.03)  # The files' times are then in the past.
        batches = iter(kind(dataset, 6))
        first = next(batches)
        time.sleep(0.03)
        for index in 7, 14:
            change(dataset.samples[index][0], dataset.samples[0][0])
        return [first, *batches]

    assert_same(run(DataLoader), run(StockLoader))
