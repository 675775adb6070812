"""resident=True: data that stays on the GPU."""

import pytest
import torch
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as v1

from support import own_datasets as own
from support.common import (
    StockLoader,
    build,
    crop_transform,
    epoch,
    once_filled,
    small_transform,
    train_transform,
)
from support.cuda_stub import control
from support.on_gpu import needs_triton
from support.pipelines import arrays
from support.private.cache import manifest
from support.private.cli import photo_like
from support.private.gpu import resident
from support.private.runtime import Cuda, cuda

from fastload import CachedDataset, DataLoader

pytestmark = needs_triton


def assert_as_on_the_cpu(loader, most=0):
    seen = [[field.cpu() for field in batch] for batch in epoch(loader)]
    assert loader.explain().engine == "resident"
    options = {"cache": loader.cache, "resident": True, "device": "cpu"}
    expected = epoch(DataLoader(loader.dataset, loader.batch_size, **options))
    torch.testing.assert_close(seen, expected, rtol=0, atol=most)


def uploads(loader, most=0):
    """Their sizes, in an epoch."""
    with control.journal() as calls:
        assert_as_on_the_cpu(loader, most)
    return [call.amount for call in calls if call.kind == "upload"]


@pytest.mark.stub
@pytest.mark.parametrize(("kind", "channels"), [(datasets.CIFAR10, 3), (datasets.MNIST, 1)])
def test_arrays_are_uploaded_once_in_pieces(no_trial, monkeypatch, kind, channels):
    monkeypatch.setattr(resident, "CHUNK_BYTES", 2500)
    loader = DataLoader(data.Subset(arrays(kind, 9), [7, 1, 2]), 2, resident=True)
    for expected in ([3072] * 3 if channels == 3 else [2048, 1024], []):
        assert [size for size in uploads(loader) if size >= 1024] == expected


def test_arrays_that_change_are_uploaded_again(no_trial):
    dataset = arrays(count=2)
    loader = DataLoader(dataset, 2, resident=True)
    list(loader)
    dataset.data //= 2
    assert_as_on_the_cpu(loader)
    dataset.data = dataset.data[:, ::-1, ::-1]
    assert_as_on_the_cpu(loader)


def test_a_cache_is_built_raw_and_a_changed_file_keeps_its_place(tree, cache, no_trial):
    build(tree, cache)
    dataset = datasets.ImageFolder(tree, train_transform())
    DataLoader(dataset, cache=cache, resident=True).explain()
    assert {x.settings.codec for x in manifest.read(cache).shards} == {"jpeg", "raw"}
    photo_like(99, (80, 60)).save(dataset.samples[1][0])
    loader = DataLoader(data.Subset(dataset, range(3)), 3, cache=cache, resident=True)
    assert_as_on_the_cpu(loader, most=0.02)
    assert loader.stats().cache_hits == 3


@pytest.mark.stub
def test_a_cached_dataset_and_a_dataset_of_the_users_own(tree, cache, mixed, no_trial):
    build(tree, cache, 32, "raw")
    cached = data.Subset(CachedDataset(cache, crop_transform(32)), [5, 0])
    assert_as_on_the_cpu(DataLoader(cached, 2, resident=True))
    loader = DataLoader(own.Plain(mixed[3:6], small_transform()), 2, cache=cache, resident=True)
    once_filled(loader)
    list(loader)
    assert max(uploads(loader)) < 128 * 128
    assert loader.stats().cache_hits == 3


def test_labels_are_not_said_to_be_pinned_without_pin_memory(no_trial):
    explanation = DataLoader(arrays(), 2, resident=True).explain()
    assert "the other fields on the host.\n" in str(explanation)


@pytest.mark.stub
def test_a_tensor_dataset_is_gathered_on_the_gpu():
    dataset = data.TensorDataset(torch.rand(5, 3, 4, 4), torch.arange(5))
    loader = DataLoader(dataset, 2, resident=True)
    assert_as_on_the_cpu(loader)
    assert all(field.is_cuda for field in next(iter(loader)))
    assert uploads(loader) == [16, 16, 8], "only the indices"
    dataset.tensors[0].mul_(2)
    assert_as_on_the_cpu(loader)


@pytest.mark.parametrize(
    "dataset",
    [arrays(count=1000), data.TensorDataset(torch.zeros(768_000))],
    ids=["arrays", "tensors"],
)
def test_data_that_does_not_fit_gives_both_sizes(no_trial, dataset, monkeypatch):
    monkeypatch.setattr(Cuda, "free_bytes", lambda _: 2_000_000)
    with pytest.raises(RuntimeError, match=r"needs 3\.1 MB.* has 2\.0 MB free"):
        iter(DataLoader(dataset, 2, resident=True))


def test_the_self_check_catches_a_bad_upload(monkeypatch):
    def upload(self, *arguments, usual=resident.ResidentDecoder._upload):
        usual(self, *arguments)
        self._memory.zero_()

    monkeypatch.setattr(resident.ResidentDecoder, "_upload", upload)
    with pytest.warns(UserWarning, match="not resident.*self-check"):
        iter(DataLoader(arrays(count=1), resident=True))


def test_without_triton_the_cpu_engine_uploads_and_says_so(no_triton):
    with pytest.warns(UserWarning, match="not resident.*Triton is not installed"):
        assert next(iter(DataLoader(arrays(), resident=True)))[0].is_cuda


def test_without_a_gpu_the_same_script_runs_on_the_cpu(monkeypatch):
    monkeypatch.setattr(cuda, "available", lambda: False)
    dataset = arrays()
    dataset.transform = v1.ToTensor()
    torch.testing.assert_close(
        epoch(DataLoader(dataset, resident=True)), epoch(StockLoader(dataset))
    )


def test_what_cannot_be_resident_raises_with_the_fix(folder):
    with pytest.raises(RuntimeError, match=r"resident=True cannot serve.*with cache="):
        iter(DataLoader(datasets.ImageFolder(folder, train_transform()), resident=True))
    with pytest.raises(RuntimeError, match=r"resident=True cannot serve.*batch_size=None"):
        iter(DataLoader(arrays(), batch_size=None, resident=True))
    with pytest.raises(ValueError, match="Leave one of them out"):
        DataLoader(arrays(), engine="stock", resident=True)
