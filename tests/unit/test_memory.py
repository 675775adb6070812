"""Work waits for memory, and what cannot fit is told both sizes."""

import io
import os
import resource
import tracemalloc

import psutil
import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from support import own_datasets as own
from support.common import assert_same, crop_transform, dataset_of, epoch
from support.private.pipeline import spilling
from support.private.runtime import memory

from fastload import DataLoader

BATCH_BYTES = 4 * 3 * 500 * 500 * 4


def with_room(monkeypatch, size):
    monkeypatch.setattr(memory, "free_bytes", lambda: int(size))


@pytest.mark.parametrize(("batches", "ahead"), [(1.5, 0), (6, 1), (100, 3)])
def test_only_the_batches_that_fit_are_made_ahead(folder, monkeypatch, batches, ahead):
    dataset, order = ImageFolder(folder, crop_transform(500)), iter(range(24))
    expected = epoch(DataLoader(dataset, 4))
    with_room(monkeypatch, batches * BATCH_BYTES)
    iterator = iter(DataLoader(dataset, 4, sampler=order, threads=2))
    next(iterator)
    assert next(order) == 4 * (1 + ahead)
    assert_same(epoch(DataLoader(dataset, 4)), expected)


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("kind", ["folder", "own", "sizes that vary"])
def test_a_batch_that_cannot_fit_is_told_both_sizes(folder, monkeypatch, kind, on_error):
    dataset = ImageFolder(folder, crop_transform(500))
    if kind == "own":
        dataset = own.Plain([file for file, _ in dataset.samples], dataset.transform)
    elif kind == "sizes that vary":
        dataset.transform = v1.Compose([v1.Resize(500), v1.ToTensor()])
    with_room(monkeypatch, 5e6)
    with pytest.raises(
        MemoryError, match=r"4 images needs \d\d MB.*room for 5 MB. Lower batch_size"
    ):
        next(iter(DataLoader(dataset, 4, on_error=on_error)))


@pytest.mark.parametrize("suffix", ["jpg", "tiff"])
def test_large_images_take_turns_and_one_that_cannot_fit_is_named(tmp_path, monkeypatch, suffix):
    file = tmp_path / f"large.{suffix}"
    Image.new("RGB", (2000, 1500), "teal").save(file)
    dataset = dataset_of([file] * 8, crop_transform(), tmp_path)
    expected = epoch(DataLoader(dataset, 8))
    with_room(monkeypatch, 40e6)
    assert_same(epoch(DataLoader(dataset, 8, threads=16)), expected)
    with_room(monkeypatch, 20e6)
    with pytest.raises(
        MemoryError, match=rf"large.{suffix}, of 2000 x 1500.* 30 MB.*room for 20 MB"
    ):
        epoch(DataLoader(dataset, 8))


@pytest.mark.parametrize(
    ("line", "folder", "limit", "held"),
    [
        ("0::/job/step", "job", "memory.max", "anon 300\nfile 500\nshmem 100"),
        ("4:memory:/job/step", "memory/job", "memory.limit_in_bytes", "total_rss 400\ncache 9"),
    ],
)
def test_the_room_in_a_control_group_leaves_out_the_page_cache(tmp_path, line, folder, limit, held):
    (tmp_path / folder / "step").mkdir(parents=True)
    (tmp_path / folder / "step" / limit).write_text("max")
    (tmp_path / folder / limit).write_text("1000\n")
    (tmp_path / folder / "memory.stat").write_text(held)
    (tmp_path / "membership").write_text(line)
    assert list(memory.cgroup_budgets(tmp_path, tmp_path / "membership")) == [600]


class Scans(torch.utils.data.Dataset):
    transform = v1.Compose([v1.Resize((16, 16)), v1.ToTensor()])

    def __init__(self, file):
        self.file = file

    def __len__(self):
        return 48

    def __getitem__(self, index):
        return self.transform(Image.open(io.BytesIO(self.file.read_bytes())).convert("RGB")), index


class IterableScans(Scans, torch.utils.data.IterableDataset):
    def __iter__(self):
        return map(self.__getitem__, range(len(self)))


@pytest.mark.parametrize(
    ("kind", "collate_fn"), [(Scans, None), (Scans, list), (IterableScans, None)]
)
def test_a_batch_of_large_files_is_not_held_at_once(tmp_path, monkeypatch, kind, collate_fn):
    monkeypatch.setattr(spilling, "MOST_HELD_BYTES", 4 << 20)
    Image.effect_noise((600, 600), 60).convert("RGB").save(tmp_path / "x.png", compress_level=0)
    dataset = kind(tmp_path / "x.png")
    expected = epoch(torch.utils.data.DataLoader(dataset, 48, collate_fn=collate_fn))
    epoch(loader := DataLoader(dataset, 48, collate_fn=collate_fn, engine="cpu"))
    tracemalloc.start()
    batches = epoch(loader)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_same(batches, expected)
    assert peak < 16 << 20


@pytest.mark.parametrize("megabytes", [500, 800])
def test_many_threads_shrink_under_a_limit_on_addresses(folder, megabytes):
    dataset = ImageFolder(folder, crop_transform())
    if child := os.fork():
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
        return
    try:
        limit = psutil.Process().memory_info().vms + (megabytes << 20)
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        os._exit(sum(len(labels) for _, labels in DataLoader(dataset, 8, threads=256)) != 24)
    finally:
        os._exit(2)
