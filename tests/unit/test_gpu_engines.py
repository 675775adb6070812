"""The engines that end in the kernels: their decoders and their self-check, without a GPU."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from support import own_datasets as own
from support.common import (
    StockLoader,
    build,
    copy_of,
    crop_transform,
    dataset_of,
    epoch,
    first,
    images_of,
    labels_of,
    levels_apart,
    needs_dali,
    needs_interpreter,
    needs_nvjpeg,
)
from support.decoding import change_decoder, inverted
from support.private.cli import photo_like
from support.private.gpu import PassKind, jpeg, nvjpeg
from support.private.runtime import cuda

from fastload import DataLoader

pytestmark = [needs_interpreter, needs_nvjpeg]
ENGINES = ["hybrid", "nvjpeg", pytest.param("dali", marks=needs_dali)]


@pytest.mark.parametrize("engine", ENGINES)
def test_other_formats_and_broken_files_behave_as_on_the_cpu(folder, tmp_path, engine, no_trial):
    dataset = first(copy_of(folder, tmp_path, inverted()), 7)
    for index, kind in [(1, "PNG"), (4, "GIF")]:
        dataset.loader(dataset.samples[index][0]).save(dataset.samples[index][0], kind)
    for index in (2, 6):
        with open(dataset.samples[index][0], "r+b") as file:
            file.truncate(900)
    with pytest.warns(UserWarning, match="Skipped"):
        ours, expected = (
            epoch(DataLoader(dataset, 3, engine=x, on_error="skip")) for x in (engine, "cpu")
        )
    assert labels_of(ours)[:2] == [[0, 1], [3, 4, 5]]
    torch.testing.assert_close(ours, expected)
    with pytest.raises(OSError, match=r"truncated.*02.image"):
        list(DataLoader(dataset, 3, engine=engine))


@pytest.mark.parametrize("engine", ENGINES)
def test_an_image_that_the_crop_does_not_fit_gets_torchvisions_error(folder, engine, no_trial):
    transform = v1.Compose([v1.RandomCrop(100), inverted()])
    with pytest.raises(ValueError, match=r"crop size.*01.image"):
        list(DataLoader(ImageFolder(folder, transform), 2, engine=engine))


def test_exif_orientation_is_ignored_as_pillow_ignores_it(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo_like(0, (64, 64)).save(tmp_path / "turned.jpg", exif=exif)
    dataset = dataset_of([tmp_path / "turned.jpg"], crop_transform(), tmp_path)
    torch.testing.assert_close(
        epoch(DataLoader(dataset, engine="nvjpeg")), epoch(StockLoader(dataset))
    )


@pytest.mark.parametrize("engine", ENGINES)
def test_a_jpeg_cache_gives_what_it_gives_the_cpu_engine(tree, cache, engine, no_trial):
    transform = v1.Compose([v1.RandomResizedCrop(100), inverted()])
    dataset = first(ImageFolder(tree, transform), 3)
    build(tree, cache)
    loaders = [DataLoader(dataset, 3, cache=cache, engine=x) for x in (engine, "cpu")]
    assert levels_apart(*(images_of(epoch(x)) for x in loaders), transform).max() <= 2
    assert loaders[0].stats().cache_hits == 3


def test_nvjpeg_is_fed_only_the_tiles_under_the_crop(tree, cache, monkeypatch, no_trial):
    sizes = []

    def spy(decode, files):
        images = decode(files)
        sizes.append([image.shape[1:].numel() for image in images])
        return images

    build(tree, cache)
    change_decoder(monkeypatch, spy)
    transform = v1.Compose([v1.Resize(256), crop_transform(32)])
    list(DataLoader(first(ImageFolder(tree, transform), 2), 2, cache=cache, engine="nvjpeg"))
    assert np.shape(sizes) == (1, 2)
    assert max(sizes[0]) <= 64 * 96


def test_a_dataset_of_the_users_own_is_served(folder):
    dataset = own.Plain(sorted(folder.rglob("*.jpg"))[:3], crop_transform())
    loader = DataLoader(dataset, 3, engine="nvjpeg")
    assert loader.explain().engine == "nvjpeg"
    torch.testing.assert_close(epoch(loader), epoch(StockLoader(dataset, 3)))


def test_a_batch_that_the_decoder_rejects_is_decoded_on_the_cpu(folder, monkeypatch):
    dataset = first(ImageFolder(folder, crop_transform()), 4)
    change_decoder(monkeypatch, lambda decode, x: decode([f[:50] if len(x) > 1 else f for f in x]))
    with pytest.warns(UserWarning, match="failed on the batch"):
        batches = epoch(DataLoader(dataset, 3, engine="nvjpeg"))
    torch.testing.assert_close(batches, epoch(StockLoader(dataset, 3)))


def test_the_largest_images_go_to_the_cpu_when_a_batch_has_too_many_pixels(
    folder, monkeypatch, no_self_check
):
    widths = []

    def spy(decode, files):
        widths.extend(image.shape[2] for image in decode(files))
        return decode(files)

    change_decoder(monkeypatch, spy)
    monkeypatch.setattr(jpeg, "MOST_PIXELS", 64 * 64 + 97 * 131 + 200 * 75)
    dataset = first(ImageFolder(folder, crop_transform()), 6)
    batches = epoch(DataLoader(dataset, 6, engine="nvjpeg"))
    torch.testing.assert_close(batches, epoch(StockLoader(dataset, 6)))
    assert widths == [97, 200, 64]


def test_an_image_that_comes_out_too_small_is_never_read(folder, monkeypatch):
    change_decoder(monkeypatch, lambda decode, x: [image[:, :9].clone() for image in decode(x)])
    dataset = first(ImageFolder(folder, crop_transform()), 2)
    torch.testing.assert_close(
        epoch(DataLoader(dataset, engine="nvjpeg")), epoch(StockLoader(dataset))
    )


def test_the_self_check_catches_a_decoder_that_swaps_channels(folder, monkeypatch):
    change_decoder(monkeypatch, lambda decode, files: [x.flip(0) for x in decode(files)])
    dataset = first(ImageFolder(folder, crop_transform()), 2)
    with pytest.raises(RuntimeError, match=r"engine='nvjpeg' cannot serve.*self-check"):
        iter(DataLoader(dataset, engine="nvjpeg"))


def test_the_self_check_reaches_an_operation_that_few_images_get(folder, monkeypatch):
    from support.private.kernels import kernels

    transform = v1.Compose([v1.CenterCrop(48), v1.RandomInvert(0.01), v1.ToTensor()])
    dataset = first(ImageFolder(folder, transform), 2)
    assert "Self-check: 0.00" in str(DataLoader(dataset, engine="hybrid").explain())
    monkeypatch.setitem(kernels.BY_KIND, PassKind.ADJUST, kernels.BY_KIND[PassKind.GATHER])
    with pytest.raises(RuntimeError, match="self-check"):
        iter(DataLoader(dataset, engine="hybrid"))


def test_without_a_gpu_or_the_interpreter_the_error_names_the_variable(folder, monkeypatch):
    monkeypatch.setattr("fastload._engines.gpu.kernels.INTERPRETED", False)
    with pytest.raises(RuntimeError, match="TRITON_INTERPRET=1"):
        iter(DataLoader(ImageFolder(folder, crop_transform()), engine="nvjpeg"))


def test_an_old_triton_is_named_with_the_torch_that_brings_a_newer(folder, monkeypatch):
    monkeypatch.setattr("triton.__version__", "3.3.1")
    with pytest.raises(RuntimeError, match=r"Triton 3\.3\.1 is too old .torch 2\.8"):
        iter(DataLoader(ImageFolder(folder, crop_transform()), engine="hybrid"))


@pytest.mark.parametrize(
    ("torchcodec", "torchvision", "library"),
    [
        ("1.0.0", "0.29.1+cu130", "TorchCodec"),
        ("0.15.0", "0.26.0", "torchvision"),
        (None, "0.19.0", None),  # It cannot decode a batch.
        (None, "0.29.0", None),
    ],
)
def test_the_decoder_follows_the_installed_versions(monkeypatch, torchcodec, torchvision, library):
    versions = {"torchcodec": torchcodec, "torchvision": torchvision}
    monkeypatch.setattr(nvjpeg, "installed_version", versions.get)
    assert nvjpeg.installed() == library


def test_a_missing_decoder_is_named_with_its_package(folder, monkeypatch):
    monkeypatch.setattr(nvjpeg, "installed", lambda: None)
    with pytest.raises(RuntimeError, match=r"pip install .torchcodec"):
        iter(DataLoader(ImageFolder(folder, crop_transform()), engine="nvjpeg"))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchvisions_decoder_serves_too(folder, monkeypatch):
    monkeypatch.setattr(nvjpeg, "installed", lambda: "torchvision")
    dataset = first(ImageFolder(folder, crop_transform()), 2)
    loader = DataLoader(dataset, 2, engine="nvjpeg")
    torch.testing.assert_close(epoch(loader), epoch(StockLoader(dataset, 2)))
    assert "torchvision" in str(loader.explain())


@pytest.mark.parametrize(
    ("built_for", "visible", "fix"),
    [(None, "0", "Install a CUDA build"), ("13.0", "", "Unset it"), ("13.0", "0", "nvidia-smi")],
)
def test_a_missing_gpu_names_the_fix(folder, monkeypatch, built_for, visible, fix):
    assert not cuda.available()
    monkeypatch.setattr(torch.version, "cuda", built_for)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with pytest.raises(RuntimeError, match=fix):
        iter(DataLoader(ImageFolder(folder, crop_transform()), device="cuda"))
