"""Every engine's pixels and launches. The stub takes a sample of the tables, and a GPU all."""

from collections import defaultdict

import pytest
import torch
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from support import cuda_stub
from support import own_datasets as own
from support.common import (
    copy_of,
    crop_transform,
    dataset_of,
    epoch,
    first,
    images_of,
    levels_apart,
    needs_nvjpeg,
    small_transform,
    train_transform,
)
from support.cuda_stub import control
from support.decoding import change_decoder
from support.kernel_cases import CASES, OPERATIONS
from support.on_gpu import DECODERS, HYBRID, assert_close_to_cpu, needs_triton, sampled
from support.pipelines import PIPELINES
from support.private.cli import photo_like
from support.private.gpu import GpuRenderer, PassKind, launcher

from fastload import DataLoader

every_engine = pytest.mark.parametrize("engine", ["auto", "cpu", HYBRID, *DECODERS])
COUNT = 4 if cuda_stub.is_active() else 24


def check(dataset, most, batch_size=7, **options):
    loader = DataLoader(dataset, batch_size, device="cuda", **options)
    batches = epoch(loader)
    assert_close_to_cpu(batches, loader, most)
    return batches


@pytest.mark.parametrize("name", sampled(PIPELINES, 5))
def test_an_upload_changes_nothing(folder, name):
    check(ImageFolder(folder, PIPELINES[name]), 0, engine="cpu")


@needs_triton
@pytest.mark.parametrize("name", sampled(CASES, 29))
def test_the_kernels_match_the_cpu(folder, name):
    check(first(ImageFolder(folder, CASES[name]), COUNT), 0.3, engine="hybrid")


@pytest.mark.parametrize("engine", DECODERS)
@pytest.mark.parametrize("name", sampled([*PIPELINES, *OPERATIONS], 31))
def test_gpu_decoding_matches_the_cpu(folder, name, engine):
    # A colour change multiplies the decoder's rounding.
    check(
        first(ImageFolder(folder, CASES[name]), COUNT), 1 if name in PIPELINES else 4, engine=engine
    )


@every_engine
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_dtype_and_channels_last(folder, engine, dtype):
    dataset = first(ImageFolder(folder, train_transform(64)), COUNT)
    (images, _), *_ = check(dataset, 1, engine=engine, dtype=dtype, channels_last=True)
    assert images.dtype == dtype
    assert images.is_contiguous(memory_format=torch.channels_last)


@every_engine
def test_other_formats_and_broken_files_keep_the_batch_in_order(folder, tmp_path, engine):
    dataset = first(copy_of(folder, tmp_path, crop_transform()), 9)
    for index in (0, 5, 6):
        dataset.loader(dataset.samples[index][0]).save(dataset.samples[index][0], "GIF")
    with open(dataset.samples[3][0], "r+b") as file:
        file.truncate(900)
    with pytest.warns(UserWarning, match="Skipped"):
        ((_, labels),) = check(dataset, 1, 24, engine=engine, on_error="skip")
    assert labels.tolist() == [index for index in range(9) if index != 3]


@every_engine
@pytest.mark.parametrize("transform", [train_transform(96), small_transform()], ids=["jpeg", "raw"])
def test_a_cache_gives_on_the_gpu_what_it_gives_on_the_cpu(tree, cache, engine, transform):
    check(first(ImageFolder(tree, transform), COUNT), 1, engine=engine, cache=cache)


@needs_triton
def test_resident_images_match_the_cpu(tree, cache):
    steps = [v1.Resize(40), v1.RandomCrop(40, padding=4), v1.TrivialAugmentWide(), v1.ToTensor()]
    check(first(ImageFolder(tree, v1.Compose(steps)), COUNT), 0.3, cache=cache, resident=True)


def test_resident_tensors_are_gathered_exactly():
    dataset = data.TensorDataset(torch.rand(50, 3, 4, 4), torch.arange(50))
    there, here = (
        epoch(DataLoader(dataset, 8, True, device=x, resident=True)) for x in ("cuda", "cpu")
    )
    assert there[0][0].is_cuda
    torch.testing.assert_close(there, here, rtol=0, atol=0, check_device=False)


@pytest.mark.parametrize("engine", ["cpu", HYBRID])
def test_an_own_dataset_with_augmentations_arrives_as_on_the_cpu(folder, engine):
    steps = [v1.TrivialAugmentWide(), crop_transform(), v1.RandomErasing()]
    dataset = own.Plain(sorted(folder.rglob("*.jpg"))[:COUNT], v1.Compose(steps))
    there = images_of(epoch(DataLoader(dataset, 5, device="cuda", engine=engine)))
    here = images_of(epoch(DataLoader(dataset, 5, device="cpu")))
    assert there.is_cuda
    if engine == "cpu":
        torch.testing.assert_close(there.cpu(), here)
    assert levels_apart(there, here, dataset.transform).mean() <= 0.1


@pytest.fixture
def huge(tmp_path):
    photo_like(0, (400, 300)).resize((2800, 2100)).save(tmp_path / "huge.jpg")
    return tmp_path / "huge.jpg"


@pytest.mark.stub
@needs_triton
@pytest.mark.parametrize("approximate", [False, True])
def test_a_huge_photo_is_shrunk_before_the_upload(huge, tmp_path, approximate):
    transform = v1.Compose([v1.Resize(300), v1.CenterCrop(250), v1.RandomInvert(1), v1.ToTensor()])
    dataset = dataset_of([huge], transform, tmp_path)
    options = {"approximate_decode": approximate}
    with control.journal() as calls:
        ((images, _),) = DataLoader(dataset, device="cuda", engine="hybrid", **options)
    ((expected, _),) = DataLoader(dataset, device="cpu", **options)
    assert levels_apart(images, expected, transform).max() <= 1.001
    assert max(call.amount for call in calls if call.kind == "upload") < 1e6


@pytest.mark.stub
@needs_triton
def test_the_grid_that_a_gpu_gets_covers_each_image(folder, monkeypatch):
    """The stub otherwise gives a whole image to one program, which its interpreter does faster."""
    from support.private.kernels import kernels

    for kernel in kernels.BY_KIND.values():  # The stub reads the variable as a kernel is loaded.
        monkeypatch.setattr(kernel, "device_caches", defaultdict(kernel.create_binder))
    monkeypatch.setenv("CUDA_STUB_EXACT_GRID", "1")
    steps = [v1.Resize((19, 29)), v1.RandomAutocontrast(1), v1.ToTensor()]
    with control.journal() as calls:
        check(
            first(ImageFolder(folder, v1.Compose(steps)), 2),
            0.3,
            2,
            engine="hybrid",
        )
    launches = [(x.kind, x.amount) for x in calls if x.kind.startswith("launch")]
    assert launches[-3:] == [("launch-resize", 6), ("launch-survey", 2), ("launch-adjust", 6)]


@needs_triton
def test_launches_do_not_grow_with_the_batch(folder, no_self_check, monkeypatch):
    def launches_for(transform, batch_size):
        dataset = data.Subset(ImageFolder(folder, transform), [x % 24 for x in range(batch_size)])
        list(DataLoader(dataset, batch_size, device="cuda", engine="hybrid"))
        return len(batches[-1])

    batches = []
    monkeypatch.setattr(launcher, "launch", lambda launches, _: batches.append(launches))
    assert launches_for(train_transform(), 200) == 1
    steps = [v1.RandomResizedCrop(32), v1.RandAugment(), v1.ToTensor(), v1.RandomErasing()]
    for batch_size in (8, 2000):  # One for each kind of pass that can be at each place.
        assert 1 < launches_for(v1.Compose(steps), batch_size) <= 15


@needs_triton
@pytest.mark.parametrize("is_prepared", [True, False])
def test_nothing_compiles_once_the_epoch_has_begun(
    folder, huge, tmp_path, monkeypatch, is_prepared
):
    from support.private.kernels import kernels

    for kernel in kernels.BY_KIND.values():
        kernel.device_caches.clear()
    if not is_prepared:
        monkeypatch.setattr(GpuRenderer, "compile", lambda _: None)
    # A blur that the self-check never draws, and a photo that the CPU will have resized already.
    rare = v1.RandomApply([v1.GaussianBlur(3)], 0.0001)
    steps = [v1.Resize((20, 20)), v1.RandomAutocontrast(), rare, v1.ToTensor()]
    dataset = dataset_of([*sorted(folder.rglob("*.jpg"))[:2], huge], v1.Compose(steps), tmp_path)
    loader = DataLoader(dataset, 2, device="cuda", engine="hybrid")
    loader.explain()
    before = {kind: len(x.device_caches[0][0]) for kind, x in kernels.BY_KIND.items()}
    assert bool(before[PassKind.BLUR]) == is_prepared
    if is_prepared:
        assert sum(len(labels) for _ in range(3) for _, labels in loader) == 9
        assert before == {kind: len(x.device_caches[0][0]) for kind, x in kernels.BY_KIND.items()}


@needs_triton
def test_the_self_check_reaches_the_kernel_that_only_huge_photos_get(folder, monkeypatch):
    from support.private.kernels import kernels

    monkeypatch.setitem(kernels.BY_KIND, PassKind.GATHER, kernels.BY_KIND[PassKind.RELIGHT])
    dataset = first(ImageFolder(folder, v1.Compose([v1.Resize((20, 20)), v1.ToTensor()])), 2)
    with pytest.raises(RuntimeError, match="self-check"):
        iter(DataLoader(dataset, device="cuda", engine="hybrid"))


@needs_triton
@needs_nvjpeg
def test_a_decoder_that_runs_out_of_memory_leaves_the_batch_to_the_cpu(folder, monkeypatch):
    is_full = []
    change_decoder(
        monkeypatch, lambda decode, x: torch.empty(1 << 45, device="cuda") if is_full else decode(x)
    )
    loader = DataLoader(
        first(ImageFolder(folder, crop_transform()), 4), 2, device="cuda", engine="nvjpeg"
    )
    loader.explain()
    is_full.append(True)
    with pytest.warns(UserWarning, match="the CPU decoded it.*out of memory") as warning_log:
        assert_close_to_cpu(epoch(loader), loader, 0.001)
    assert len(warning_log) == 1


@pytest.mark.stub
@pytest.mark.parametrize("engine", ["cpu", "stock", HYBRID])
def test_running_out_of_memory_for_a_batch_names_the_fix(folder, engine, no_self_check):
    dataset = data.Subset(ImageFolder(folder, crop_transform(224)), [0] * 400)
    loader = DataLoader(dataset, 400, device="cuda", engine=engine)
    loader.explain()
    torch.cuda.empty_cache()
    error = pytest.raises(torch.cuda.OutOfMemoryError, match=r"(?s)^CUDA out of.*Lower batch_size")
    with control.free_memory(100 << 20), error:
        next(iter(loader))
