"""Where each field of a batch arrives, in what form, and on which GPU."""

import gc
import weakref

import pytest
import torch
from torch.utils import data
from torchvision import datasets, tv_tensors
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from support import own_datasets as own
from support.common import (
    StockLoader,
    copy_of,
    crop_transform,
    epoch,
    needs_dali,
    needs_pillows_bits,
    small_transform,
)
from support.cuda_stub import control
from support.on_gpu import assert_as_stock, assert_close_to_cpu, needs_triton, results_of
from support.pipelines import arrays
from support.private.runtime import cuda

from fastload import DataLoader

PATHS = {
    "cpu": {"engine": "cpu"},
    "channels_last": {"engine": "cpu", "channels_last": True},
    "collate_fn": {"collate_fn": lambda samples: data.default_collate(samples)},
    "stock": {"engine": "stock", "channels_last": True},
}


@pytest.fixture
def dataset(folder):
    return ImageFolder(folder, crop_transform())


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("options", "on_gpu"),
    [
        ({"pin_memory": True}, [True, False]),
        ({"device": "cuda"}, [True, True]),
        ({"device": 0}, [True, True]),
        ({"device": "cpu", "pin_memory": True}, [False, False]),
    ],
    ids=str,
)
def test_each_field_arrives_where_it_was_asked_for(dataset, path, options, on_gpu):
    batches = epoch(DataLoader(dataset, 12, **options, **PATHS[path]))
    assert [field.is_cuda for field in batches[0]] == on_gpu
    assert all(field.is_cuda or field.is_pinned() for field in batches[0])
    assert (type(batches[0][0]) is torch.Tensor) == ("device" in options)
    assert_as_stock([[field.cpu() for field in batch] for batch in batches], dataset, 12)


@pytest.mark.stub
@pytest.mark.parametrize("dtype", [None, torch.float16, torch.bfloat16])
def test_images_cross_the_bus_as_bytes(dataset, dtype):
    with control.journal() as calls:
        ((images, _),) = DataLoader(dataset, 24, device="cuda", engine="cpu", dtype=dtype)
    assert max(call.amount for call in calls if call.kind == "upload") == images.numel()
    torch.testing.assert_close(images.cpu(), next(iter(StockLoader(dataset, 24)))[0].to(dtype))


@pytest.mark.parametrize(
    "transform",
    [
        v1.Compose([v1.CenterCrop(9), v1.PILToTensor()]),
        v1.Compose([v1.ToTensor(), v1.Resize((9, 9))]),
        v1.ToTensor(),
    ],
    ids=["uint8", "fractional levels", "size unknown ahead"],
)
def test_every_kind_of_recipe_arrives_right(folder, transform):
    dataset = data.Subset(ImageFolder(folder, transform), [0, 6, 12, 18])
    assert_as_stock(epoch(DataLoader(dataset, 2, device="cuda", engine="cpu")), dataset, 2)


def test_parts_that_normalise_differently_arrive_right(folder, dataset):
    plain = ImageFolder(folder, v1.Compose([v1.CenterCrop(48), v1.ToTensor()]))
    both = data.Subset(dataset + plain, [0, 30, 31, 1])
    assert_as_stock(epoch(DataLoader(both, 2, device="cuda", engine="cpu")), both, 2)


def test_grey_arrays_arrive_right():
    dataset = arrays(datasets.MNIST)
    dataset.transform = v1.ToTensor()
    assert_as_stock(epoch(DataLoader(dataset, 4, device="cuda", engine="cpu")), dataset, 4)


@needs_pillows_bits
def test_batches_from_a_cache_arrive_right(tree, cache):
    dataset = ImageFolder(tree, small_transform())
    loader = DataLoader(dataset, 12, cache=cache, device="cuda", engine="cpu")
    assert_as_stock(epoch(loader), dataset, 12)


@pytest.mark.parametrize("name", ["Fields", "RarelyTouched"])
def test_the_images_of_a_users_own_dataset_arrive_right(folder, name):
    transform = v1.Compose([v1.CenterCrop(48), v1.PILToTensor()])
    dataset = own.TAKEN_OVER[name](sorted(folder.rglob("*.jpg")), transform)
    key = "pixels" if name == "Fields" else 0
    loaders = DataLoader(dataset, 6, device="cuda", engine="cpu"), StockLoader(dataset, 6)
    ours, theirs = (torch.cat([batch[key] for batch in loader]) for loader in loaders)
    assert ours.is_cuda
    assert torch.equal(ours.cpu(), theirs)


def test_in_an_unknown_batch_only_the_first_field_of_images_moves():
    views, mask = [torch.ones(3, 4, 4), torch.ones(3, 2, 2)], torch.ones(1, 4, 4)
    samples = [{"name": "a", "tokens": torch.ones(5, 6), "views": views, "mask": mask}] * 2
    (batch,) = DataLoader(samples, 2, pin_memory=True, engine="stock", dtype=torch.float16)
    assert batch["name"] == ["a", "a"]
    fields = [batch["tokens"], *batch["views"], batch["mask"]]
    assert [field.is_cuda for field in fields] == [False, True, True, False]
    assert [field.dtype == torch.float16 for field in fields] == [False, True, True, False]


def test_tensor_subclasses_survive_the_move():
    boxes = tv_tensors.BoundingBoxes([[1, 2, 3, 4]], format="XYWH", canvas_size=(300, 200))
    sample = tv_tensors.Image(torch.rand(3, 300, 200)), tv_tensors.Mask(torch.ones(300, 200)), boxes
    (batch,) = DataLoader([sample], collate_fn=list, device="cuda", engine="stock")
    assert [(type(x), x.is_cuda) for x in batch[0]] == [(type(x), True) for x in sample]
    assert (batch[0][2].format, batch[0][2].canvas_size) == (boxes.format, (300, 200))
    torch.testing.assert_close(batch[0], sample, check_device=False)


def test_without_pin_memory_cuda_is_left_alone_for_later_forks(dataset, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch._C, "_cuda_getDeviceCount", None)
        loader = DataLoader(dataset, 8)
        assert not next(iter(loader))[0].is_cuda
        assert loader.explain().engine == "cpu"


@needs_dali
def test_dali_uploads_the_files_that_it_leaves(folder, tmp_path):
    dataset = copy_of(folder, tmp_path, crop_transform())
    for index in (1, 4, 6, 7):
        path = dataset.samples[index][0]
        dataset.loader(path).save(path, "PNG")
    loader = DataLoader(dataset, 2, device="cuda", engine="dali")
    assert_close_to_cpu(epoch(loader), loader, 1)


def test_an_engine_that_was_left_out_keeps_no_iterator_alive(dataset, no_triton):
    gc.disable()
    try:
        iterator = iter(DataLoader(dataset, 2, pin_memory=True))
        batch, alive = next(iterator), weakref.ref(iterator)
        del iterator
        assert alive() is None
        assert batch[0].is_cuda
    finally:
        gc.enable()


@pytest.mark.stub  # It has four devices.
@needs_triton
def test_each_rank_keeps_to_its_own_gpu(folder):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    ranks = results_of("rank", folder, launcher=[*torchrun, "--nproc-per-node=2"])
    one, two = sorted(ranks, key=lambda rank: rank["seen"])
    assert (one["contexts"], two["contexts"]) == ([1], [2])
    assert (one["seen"], two["seen"]) == ([0, 2, 4, 6] * 3, [1, 3, 5, 7] * 3)
    assert one["engines"] == two["engines"] == ["hybrid", "cpu", "stock"]
    assert one["bias"] == two["bias"]


@pytest.mark.parametrize(
    ("asked", "current", "local_rank", "in_use", "expected"),
    [
        ("cuda", 0, None, None, 0),
        ("cuda", 2, "1", None, 2),
        ("cuda", 0, "3", None, 3),
        ("cuda", 0, "3", 0, 0),
        ("cuda", 0, "7", None, 0),
        ("cuda:1", 0, "3", None, 1),
    ],
)
def test_the_gpu_is_the_current_one_or_the_local_ranks(
    monkeypatch, asked, current, local_rank, in_use, expected
):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda index: index == in_use)
    monkeypatch.setenv("LOCAL_RANK", local_rank or "")
    assert cuda.resolve(torch.device(asked)) == torch.device("cuda", expected)


@pytest.mark.parametrize(
    ("options", "expected"), [({"pin_memory": True}, 3), ({"device": "cuda"}, 0)]
)
@pytest.mark.stub
def test_unless_a_device_is_named_images_go_to_the_gpu_that_holds_the_model(
    dataset, monkeypatch, options, expected
):
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda index: index == 3)
    images, _ = next(iter(DataLoader(dataset, engine="cpu", **options)))
    assert images.device.index == expected
