"""The cache of a dataset whose own code opens its images: what is stored, and what is served."""

import io
import os
import random
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
from PIL import Image, ImageOps
from torch.utils import data
from torchvision import transforms as v1
from torchvision.transforms import functional as F

from support.cached import LOSSY, Photos, stored, write_photos_and_masks
from support.common import StockLoader, assert_same, build, compact, needs_pillows_bits, once_filled
from support.private.cache import manifest
from support.private.cli import photo_like

from fastload import DataLoader

CROP = v1.Compose([v1.RandomResizedCrop(64), v1.RandomHorizontalFlip(), v1.PILToTensor()])
LEVELS = 4  # The mean difference that a JPEG copy makes. A crop off by a few pixels makes more.


@pytest.fixture
def files(tmp_path):
    return write_photos_and_masks(tmp_path / "photos")


def epoch(loader):
    random.seed(0)
    torch.manual_seed(0)
    return list(loader)


def assert_close(ours, expected):
    """Field by field. What is not an image of bytes must be equal."""
    if isinstance(expected, torch.Tensor):
        assert (ours.shape, ours.dtype) == (expected.shape, expected.dtype)
        apart = (ours.float() - expected.float()).abs()
        if expected.dtype == torch.uint8 and expected.ndim == 4:
            assert apart.mean(dim=(1, 2, 3)).max() < LEVELS
        else:
            assert apart.max() == 0
    else:
        for pair in zip(ours, expected, strict=True):
            assert_close(*pair)


def whole(path):
    return CROP(Image.open(path).convert("RGB"))


def views(path):
    image = Image.open(path).convert("RGB")
    return CROP(image), CROP(image)


def unknown_step(path):
    image = v1.RandomResizedCrop(64)(Image.open(path).convert("RGB"))
    return F.pil_to_tensor(image.point(lambda level: 255 - level))


def through_a_stream(path):
    if not (os.path.exists(path) and Path(path).is_file()):
        raise ValueError(path)
    with open(path, "rb") as file:
        return CROP(ImageOps.exif_transpose(Image.open(file)).convert("RGB"))


def with_a_mask_and_a_box(path):
    image, mask = Image.open(path).convert("RGB"), Image.open(path.replace(".jpg", ".png"))
    box = torch.tensor([0.25, 0.25, 0.75, 0.5]) * torch.tensor(image.size * 2)
    top, left, *size = v1.RandomResizedCrop.get_params(image, (0.3, 1), (0.75, 1.33))
    image = F.resized_crop(image, top, left, *size, [64, 64])
    mask = F.resized_crop(mask, top, left, *size, [64, 64], F.InterpolationMode.NEAREST)
    return F.pil_to_tensor(image), F.pil_to_tensor(mask).long(), box - torch.tensor([left, top] * 2)


LOADS = [whole, views, unknown_step, through_a_stream, with_a_mask_and_a_box]


@pytest.mark.parametrize("load", LOADS)
def test_a_loader_caches_photos_and_keeps_crops_masks_and_boxes(files, cache, load):
    dataset = Photos(files, load)
    loader = DataLoader(dataset, 4, cache=cache, **LOSSY)
    epoch(loader)
    assert_close(epoch(loader), epoch(DataLoader(dataset, 4, engine="cpu")))
    assert "jpeg, short side 256, quality 90" in stored(cache)
    assert loader.stats().cache_hits >= len(files)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("load", LOADS)
def test_the_default_cache_changes_no_bit(files, cache, load, workers):
    dataset = Photos(files, load)
    loader = DataLoader(dataset, 4, cache=cache, num_workers=workers)
    expected = epoch(StockLoader(dataset, 4, num_workers=workers))
    for _ in range(2):
        assert_same(epoch(loader), expected)
    assert loader.stats().cache_hits >= len(files)


@pytest.mark.parametrize("size", [None, 256])
@pytest.mark.parametrize("load", LOADS)
def test_a_dataset_trains_unchanged_once_its_originals_are_gone(files, cache, load, size):
    dataset = Photos(files, load)
    assert build(dataset, cache, size).added == (16 if load is with_a_mask_and_a_box else 8)
    expected = epoch(DataLoader(dataset, 4, cache=cache))
    shutil.rmtree(files[0].parent)
    assert compact(cache) == []
    loader = DataLoader(dataset, 4, cache=cache)
    with pytest.warns(UserWarning, match="Some originals are gone") as warning_log:
        assert_same(epoch(loader), expected)
        assert_same(epoch(loader), expected)
    assert len(warning_log) == 1


@pytest.mark.parametrize("context", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_so_it_does_in_workers_and_from_another_folder(files, cache, monkeypatch, context):
    monkeypatch.chdir(files[0].parent)
    dataset = Photos([file.name for file in files], whole)
    build(dataset, cache)
    expected = epoch(DataLoader(dataset, 4, cache=cache, num_workers=1))
    monkeypatch.chdir(cache)
    shutil.rmtree(files[0].parent)
    loader = DataLoader(dataset, 4, cache=cache, num_workers=1, multiprocessing_context=context)
    with pytest.warns(UserWarning, match="Some originals are gone"):
        assert_same(epoch(loader), expected)


def test_a_virtual_file_has_the_originals_mode_and_orientation(files, cache):
    def load(path):
        image = ImageOps.exif_transpose(Image.open(path))
        return F.pil_to_tensor(image.resize((48, 48))), torch.tensor(image.size)

    for number, file in enumerate(files):
        exif = Image.Exif()
        exif[0x0112] = number + 1
        Image.open(file).convert("L").save(file, exif=exif)
    dataset = Photos(files, load)
    expected = epoch(StockLoader(dataset, 4))
    build(dataset, cache, 256)
    shutil.rmtree(files[0].parent)
    with pytest.warns(UserWarning, match="Some originals are gone"):
        assert_close(epoch(DataLoader(dataset, 4, cache=cache)), expected)


def patch_of(path):
    return F.pil_to_tensor(Image.open(path).crop((10, 20, 74, 84)))


def test_code_that_needs_every_pixel_gets_the_originals_or_their_very_bytes(files, cache):
    dataset = Photos(files, patch_of)
    expected = epoch(StockLoader(dataset, 4))
    assert_same(once_filled(DataLoader(dataset, 4, cache=cache, **LOSSY)), expected)
    build(dataset, cache, 256)
    shutil.rmtree(files[0].parent)
    with pytest.warns(UserWarning, match="Some originals are gone"):
        assert_same(epoch(DataLoader(dataset, 4, cache=cache)), expected)


def test_a_rare_sample_that_needs_the_original_reads_it_or_says_that_it_is_gone(files, cache):
    def load(path):
        if path.endswith("0.jpg"):
            return patch_of(path)
        if path.endswith("1.jpg"):  # A part so small that the copy would lose most of it.
            return F.pil_to_tensor(Image.open(path).crop((0, 0, 64, 64)).resize((64, 64)))
        return F.pil_to_tensor(Image.open(path).resize((64, 64)))

    dataset = Photos(files, load)
    build(files[0].parent, cache, 64)
    copy = shutil.copytree(cache, cache.with_name("copy"))  # A loader adds what it has lacked.
    ours, expected = epoch(DataLoader(dataset, 8, cache=copy)), epoch(StockLoader(dataset, 8))
    assert torch.equal(ours[0][0][:2], expected[0][0][:2])
    shutil.rmtree(files[0].parent)
    with pytest.warns(
        UserWarning, match="originals are gone|needs more of .*[01].jpg"
    ) as warning_log:
        (ours,) = epoch(DataLoader(dataset, 8, cache=cache))
    assert len(warning_log) == 2
    assert (ours[0].float() - expected[0][0]).abs().mean() < 2 * LEVELS


def test_a_folders_lossy_cache_keeps_its_masks_whole(files, cache):
    build(files[0].parent, cache)
    dataset = Photos(files, with_a_mask_and_a_box)
    expected = epoch(StockLoader(dataset, 4))
    assert_close(epoch(DataLoader(dataset, 4, cache=cache)), expected)
    shutil.rmtree(files[0].parent)
    with pytest.warns(UserWarning, match="gone"):
        assert_close(epoch(DataLoader(dataset, 4, cache=cache)), expected)


class Zipped(data.Dataset):
    def __init__(self, path):
        self.archive = zipfile.ZipFile(path)

    def __len__(self):
        return len(self.archive.namelist())

    def __getitem__(self, index):
        contents = self.archive.read(self.archive.namelist()[index])
        return CROP(Image.open(io.BytesIO(contents)).convert("RGB")), index


def test_images_in_an_archive_are_known_by_their_bytes(files, cache, tmp_path):
    path = shutil.make_archive(tmp_path / "photos", "zip", files[0].parent)
    dataset = Zipped(path)
    with dataset.archive:
        dataset.archive.filelist = [x for x in dataset.archive.filelist if "jpg" in x.filename]
        assert (build(dataset, cache).added, build(dataset, cache).added) == (8, 0)
        assert (compact(cache), build(Photos(files, whole), cache).added) == ([], 0)
        loader = DataLoader(dataset, 4, cache=cache)
        assert_close(epoch(loader), epoch(DataLoader(dataset, 4)))
    assert loader.stats().cache_hits == 8


def test_a_file_that_the_dataset_reads_into_memory_may_go_too(files, cache):
    dataset = Photos(files, lambda path: whole(io.BytesIO(Path(path).read_bytes())))
    build(dataset, cache)
    expected = epoch(DataLoader(dataset, 4))
    shutil.rmtree(files[0].parent)
    with pytest.warns(UserWarning, match="gone"):
        assert_close(epoch(DataLoader(dataset, 4, cache=cache)), expected)


@needs_pillows_bits
def test_small_images_are_stored_without_loss(tmp_path, cache):
    for number in range(4):
        photo_like(number, (64, 48)).save(tmp_path / f"{number}.jpg")
    dataset = Photos(sorted(tmp_path.glob("*.jpg")), whole)
    assert_same(
        once_filled(DataLoader(dataset, 4, cache=cache, **LOSSY)), epoch(DataLoader(dataset, 4))
    )
    assert stored(cache) == ["raw, full size"]


def test_a_changed_file_is_read_and_then_stored(files, cache):
    dataset = Photos(files, whole)
    build(dataset, cache)
    photo_like(40, (300, 300)).save(files[1])
    loader = DataLoader(dataset, 4, cache=cache)
    assert_same(epoch(loader), epoch(StockLoader(dataset, 4)))
    assert loader.stats().cache_hits == 7
    assert sum(shard.records for shard in manifest.read(cache).shards) == 9


def test_a_broken_image_is_skipped_by_the_build_or_stops_a_strict_one(files, cache):
    contents = bytearray(files[2].read_bytes())
    start = contents.index(b"\xff\xc4")
    contents[start + 5 : start + 21] = b"\xff" * 16
    files[2].write_bytes(contents)
    with pytest.raises(ValueError, match=r"2\.jpg cannot be read"):
        build(Photos(files, whole), cache, strict=True)
    assert [*build(Photos(files, whole), cache).skipped] == [str(files[2])]
