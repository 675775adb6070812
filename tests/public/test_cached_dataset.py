"""CachedDataset stands in for an ImageFolder whose files are gone."""

import pickle
import re
import shutil

import pytest
import torch
from torch.utils import data
from torchvision.datasets import ImageFolder

from support.common import StockLoader, assert_same, build, crop_transform, epoch
from support.private.cli import photo_like

from fastload import CachedDataset, DataLoader


@pytest.mark.parametrize("codec", ["jpeg", "raw"])
@pytest.mark.parametrize("workers", [None, "fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_a_cached_dataset_needs_no_originals_under_either_loader(tree, cache, codec, workers):
    build(tree, cache, 60, codec)
    shutil.rmtree(tree)
    dataset = CachedDataset(cache, crop_transform(), float)
    ours = epoch(DataLoader(dataset, 5, engine="cpu"))
    options = {"num_workers": 1, "multiprocessing_context": workers} if workers else {}
    assert_same(epoch(StockLoader(dataset, 5, **options)), ours)
    assert_same(epoch(DataLoader(pickle.loads(pickle.dumps(dataset)), 5)), ours)


def test_a_cached_datasets_samples_can_be_edited_and_wrapped(tree, cache):
    build(tree, cache, 60, "raw")
    dataset = CachedDataset(cache, crop_transform())
    list(DataLoader(dataset))
    dataset.samples = [(path, 7) for path, _ in dataset.samples[::-2]]
    mixed = data.Subset(dataset + ImageFolder(tree, crop_transform()), [0, 17, 5, 6])
    assert_same(epoch(DataLoader(mixed, 3, engine="cpu")), epoch(StockLoader(mixed, 3)))


def test_a_cache_can_be_read_while_it_is_updated_or_deleted(tree, cache):
    build(tree, cache, 50, "raw")
    datasets = [CachedDataset(cache, crop_transform()) for _ in range(3)]
    expected = epoch(StockLoader(datasets[0], 1))
    iterators = [iter(DataLoader(dataset)) for dataset in datasets]
    photo_like(80, (60, 60)).save(tree / "a" / "00.jpg")
    build(tree, cache, 50, "raw")
    assert_same(list(iterators[0]), expected)
    assert_same(epoch(StockLoader(datasets[1], 1)), expected)
    assert not torch.equal(CachedDataset(cache, crop_transform())[0][0], expected[0][0][0])
    shutil.rmtree(cache)
    build(tree, cache)
    assert_same(list(iterators[2]), expected)


def test_a_missing_cache_is_named(cache):
    with pytest.raises(RuntimeError, match=re.escape(f"{cache} is not a cache: it does not exist")):
        CachedDataset(cache)
