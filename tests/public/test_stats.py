"""stats() counts what happened. Only planted delays are timed."""

import time

import pytest
from torchvision.datasets import ImageFolder

from support.common import crop_transform, needs_libjpeg, small_transform

from fastload import DataLoader


@needs_libjpeg
def test_it_counts_the_latest_epoch(folder):
    loader = DataLoader(ImageFolder(folder, crop_transform()), 5)
    assert (loader.stats().batches, loader.stats().wait_fraction) == (0, 0)
    list(loader)
    list(loader)
    stats = loader.stats()
    assert (stats.batches, stats.images, stats.cache_hits, stats.skipped) == (5, 24, 0, {})
    assert {name for name, x in stats.stage_seconds.items() if x > 0} == {
        "read",
        "decode",
        "transform",
        "collate",
    }
    assert "24 images in 5 batches" in str(stats)


def test_a_slow_loop_does_not_wait(folder, cache):
    loader = DataLoader(ImageFolder(folder, small_transform()), 4, cache=cache)
    list(loader)
    for _ in loader:
        time.sleep(0.1)
    stats = loader.stats()
    assert stats.wait_fraction < 0.5
    assert stats.queue_depth > 1.5
    assert stats.cache_hits == 24


@pytest.mark.parametrize("engine", ["cpu", "stock"])
def test_a_slow_dataset_is_waited_for(folder, engine):
    dataset = ImageFolder(folder, crop_transform(), lambda label: time.sleep(0.01) or label)
    loader = DataLoader(dataset, 4, engine=engine)
    list(loader)
    assert loader.stats().wait_fraction > 0.5
    assert loader.stats().images_per_second < 100
