"""Delivery and the GPU engines on a real GPU. tests/test_delivery.py has their doubles."""

import gc

import pytest
import torch
from torch.utils import data
from torchvision.datasets import ImageFolder

from fastload import DataLoader
from fastload._engines import dali
from pipelines import PIPELINES
from support import (
    ENGINES,
    StockLoader,
    copy_of,
    crop_transform,
    epoch,
    images_of,
    levels_apart,
    needs_dali,
    small_transform,
    train_transform,
)

PATHS = [
    {"engine": "cpu"},
    pytest.param({"engine": "dali"}, marks=needs_dali),
    {"engine": "cpu", "collate_fn": lambda samples: data.default_collate(samples)},
    {"engine": "stock"},
]
every_path = pytest.mark.parametrize("options", PATHS, ids=["cpu", "dali", "collate_fn", "stock"])


def keep_busy(milliseconds):
    torch.cuda._sleep(milliseconds * 1_500_000)


def assert_close_to_cpu(batches, dataset, batch_size, most):
    expected = epoch(DataLoader(dataset, batch_size, device="cpu", engine="cpu"))
    apart = levels_apart(images_of(batches), images_of(expected), dataset.transform)
    assert apart.mean() <= most
    assert apart.mean(dim=(1, 2, 3)).max() <= 4 * most
    assert [y.tolist() for _, y in batches] == [y.tolist() for _, y in expected]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", [name for name in PIPELINES if "aliased bicubic" not in name])
def test_each_pipeline_matches_the_cpu(folder, name, engine):
    dataset = ImageFolder(folder, PIPELINES[name])
    batches = epoch(DataLoader(dataset, 7, device="cuda", engine=engine))
    assert all(images.is_cuda and labels.is_cuda for images, labels in batches)
    assert_close_to_cpu(batches, dataset, 7, 1.0 if engine == "dali" else 0.001)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_dtype_and_channels_last(folder, engine, dtype):
    dataset = ImageFolder(folder, train_transform(64))
    loader = DataLoader(dataset, 8, device="cuda", engine=engine, dtype=dtype, channels_last=True)
    batches = epoch(loader)
    assert batches[0][0].dtype == dtype
    assert batches[0][0].is_contiguous(memory_format=torch.channels_last)
    assert_close_to_cpu([(x.float(), y) for x, y in batches], dataset, 8, 1.0)


def test_auto_takes_dali_where_it_is_installed(folder):
    explanation = DataLoader(ImageFolder(folder, train_transform(64)), 8, device="cuda").explain()
    assert explanation.engine == ("dali" if dali.is_installed() else "cpu"), explanation


@every_path
def test_pin_memory_sends_the_images_and_pins_the_labels(folder, options):
    loader = DataLoader(ImageFolder(folder, crop_transform()), 4, pin_memory=True, **options)
    images, labels = next(iter(loader))
    assert images.is_cuda
    assert labels.is_pinned()


def test_pin_memory_on_the_cpu_pins_everything(folder):
    dataset = ImageFolder(folder, crop_transform())
    batches = epoch(DataLoader(dataset, 4, pin_memory=True, device="cpu"))
    assert all(field.is_pinned() for batch in batches for field in batch)
    torch.testing.assert_close(batches, epoch(StockLoader(dataset, 4)), rtol=0, atol=0)


@every_path
@pytest.mark.parametrize("own_stream", [False, True])
def test_a_slow_consumer_that_drops_its_batches_reads_the_right_ones(folder, options, own_stream):
    dataset = ImageFolder(folder, crop_transform(224))
    loader, seen = DataLoader(dataset, 2, device="cuda", **options), []
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        for images, labels in loader:
            keep_busy(30)
            seen.append((images.clone(), labels.clone()))
            del images, labels
    torch.cuda.synchronize()
    assert_close_to_cpu(seen, dataset, 2, 1.0)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_slow_side_stream_is_waited_for(folder, engine):
    dataset = ImageFolder(folder, crop_transform())
    loader = DataLoader(dataset, 2, device="cuda", engine=engine)
    with loader._announced_route().placement.uploader.cuda.side_stream():
        keep_busy(500)
    torch.manual_seed(0)
    assert_close_to_cpu([(x.clone(), y.clone()) for x, y in loader], dataset, 2, 1.0)


@every_path
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_next_does_not_wait_for_the_gpu(folder, options):
    loader = DataLoader(ImageFolder(folder, crop_transform()), 4, device="cuda", **options)
    for _ in range(3):  # The allocators may synchronise while they grow.
        list(loader)
    iterator = iter(loader)
    held = [next(iterator)]
    keep_busy(3000)
    backlog = torch.cuda.current_stream().record_event()
    torch.cuda.set_sync_debug_mode("error")
    try:
        held += [next(iterator), next(iterator)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not backlog.query()
    torch.cuda.synchronize()


@pytest.mark.parametrize("engine", ENGINES)
def test_device_memory_is_flat(folder, engine):
    loader = DataLoader(ImageFolder(folder, train_transform(224)), 8, device="cuda", engine=engine)
    free = []
    for _ in range(50):
        for _ in loader:
            torch.cuda.synchronize()
        next(iter(loader))
        gc.collect(0)
        free.append(torch.cuda.mem_get_info()[0])
    assert min(free[:20]) - min(free[20:]) < 64e6


@pytest.mark.parametrize("engine", ENGINES)
def test_other_formats_and_broken_files_keep_the_batch_in_order(folder, tmp_path, engine):
    dataset = copy_of(folder, tmp_path, crop_transform())
    for index in (0, 5, 6):
        dataset.loader(dataset.samples[index][0]).save(dataset.samples[index][0], "GIF")
    expected = images_of(StockLoader(dataset, 24))
    open(dataset.samples[3][0], "w").close()
    with pytest.warns(UserWarning, match="Skipped"):
        ((images, labels),) = DataLoader(dataset, 24, device="cuda", engine=engine, on_error="skip")
    assert labels.tolist() == [index for index in range(24) if index != 3]
    apart = levels_apart(images, expected[labels.cpu()], dataset.transform)
    assert apart.mean(dim=(1, 2, 3)).max() <= 4


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("transform", [train_transform(96), small_transform()], ids=["jpeg", "raw"])
def test_a_cache_gives_on_the_gpu_what_it_gives_on_the_cpu(tree, cache, engine, transform):
    dataset = ImageFolder(tree, transform)
    ours = images_of(epoch(DataLoader(dataset, 5, cache=cache, device="cuda", engine=engine)))
    expected = images_of(epoch(DataLoader(dataset, 5, cache=cache, device="cpu")))
    assert ours.is_cuda
    assert levels_apart(ours, expected, transform).mean() <= 1
