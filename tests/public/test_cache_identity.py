"""A cache knows images by their contents: it follows copies, and never serves stale pixels."""

import os
import shutil

import pytest
from PIL import Image
from torch.utils.data import Subset
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from support.common import (
    StockLoader,
    assert_same,
    build,
    epoch,
    from_the_cache,
    needs_pillows_bits,
    once_filled,
    pixels_of,
    shards_of,
    small_transform,
)
from support.private.cache import folder as cache_folder
from support.private.cache import identity, manifest
from support.private.cli import photo_like

from fastload import CachedDataset, DataLoader

pytestmark = needs_pillows_bits


class Own(ImageFolder):
    def __getitem__(self, index):
        return super().__getitem__(index)


either_kind = pytest.mark.parametrize("kind", [ImageFolder, Own])


def copy_without_times(tree, to):
    return shutil.copytree(tree, to, copy_function=shutil.copyfile)


def size_of(cache):
    return sum(path.stat().st_size for path in cache.glob("*.lmdb"))


@either_kind
@pytest.mark.parametrize("place", ["scratch", "job-{}"])
def test_each_jobs_copy_of_the_data_is_recognised_and_adds_nothing(
    tree, cache, tmp_path, kind, place
):
    expected, states = epoch(StockLoader(ImageFolder(tree, small_transform()), 5)), []
    for job in range(3):
        copy = copy_without_times(tree, tmp_path / place.format(job))
        loader = DataLoader(kind(copy, small_transform()), 5, cache=cache)
        assert_same((from_the_cache if job else once_filled)(loader), expected)
        states.append((shards_of(cache), size_of(cache)))
        shutil.rmtree(copy)
    assert states == states[:1] * 3
    assert kind is Own or len(CachedDataset(cache)) == 12


@either_kind
def test_a_copy_is_read_once_and_keeps_the_settings_that_were_built_by_hand(
    tree, cache, tmp_path, kind, monkeypatch
):
    build(tree, cache, 48, quality=70)
    before, copy = shards_of(cache), copy_without_times(tree, tmp_path / "copy")
    dataset = kind(copy, v1.Compose([v1.RandomResizedCrop(32), v1.ToTensor()]))
    expected = from_the_cache(DataLoader(dataset, 5, cache=cache))
    monkeypatch.setattr(identity.Original, "read", lambda *_: pytest.fail("it was read again"))
    assert_same(from_the_cache(DataLoader(dataset, 5, cache=cache)), expected)
    assert (shards_of(cache), len(CachedDataset(cache))) == (before, 12)


@either_kind
def test_a_cache_that_cannot_be_written_still_recognises_a_copy(
    tree, cache, tmp_path, kind, monkeypatch
):
    def refuse(*_, **__):
        raise OSError(30, "Read-only file system")

    build(tree, cache, 32, "raw")
    monkeypatch.setattr(cache_folder, "lock", refuse)
    dataset = kind(copy_without_times(tree, tmp_path / "copy"), small_transform())
    with pytest.warns(UserWarning, match="Read-only"):
        ours = from_the_cache(DataLoader(dataset, 5, cache=cache))
    assert_same(ours, epoch(StockLoader(dataset, 5)))


def test_renamed_files_and_duplicates_are_stored_once(tree, cache):
    shutil.copyfile(tree / "a" / "00.jpg", tree / "a" / "00 again.jpg")
    shutil.copyfile(tree / "a" / "00.jpg", tree / "c" / "twin.jpg")
    assert (build(tree, cache, 20, "raw").added, len(CachedDataset(cache))) == (12, 14)
    (tree / "b" / "01.jpg").rename(tree / "c" / "renamed.jpg")
    assert build(tree, cache, 20, "raw").added == 0
    assert pixels_of(CachedDataset(cache)) == pixels_of(ImageFolder(tree, v1.Resize(20)))


def write_release(root, version):
    """Files that agree with those of other versions in name, size and modification time."""
    (root / "a").mkdir(parents=True, exist_ok=True)
    for number in range(6):
        photo_like(10 * version + number, (200, 150)).save(root / "a" / f"{number}.bmp")
        os.utime(root / "a" / f"{number}.bmp", (0, 0))


@either_kind
@pytest.mark.parametrize("workers", [0, 1])
def test_a_file_rewritten_between_epochs_with_its_size_and_time_is_not_served_stale(
    tmp_path, cache, kind, workers
):
    write_release(tmp_path / "set", 0)
    dataset = kind(tmp_path / "set", small_transform())
    loader = DataLoader(
        dataset, 3, cache=cache, num_workers=workers, persistent_workers=bool(workers)
    )
    once_filled(loader)
    photo_like(99, (200, 150)).save(tmp_path / "set" / "a" / "3.bmp")
    os.utime(tmp_path / "set" / "a" / "3.bmp", (0, 0))
    assert_same(epoch(loader), epoch(StockLoader(dataset, 3)))


def test_a_grey_image_takes_one_channel_and_stays_grey(tmp_path, cache):
    (tmp_path / "set" / "a").mkdir(parents=True)
    photo_like(1, (200, 200)).convert("L").save(tmp_path / "set" / "a" / "grey.jpg")
    build(tmp_path / "set", cache, 200, "raw")
    assert manifest.read(cache).shards[0].file.bytes < 3 * 200 * 200
    dataset = ImageFolder(tmp_path / "set", v1.Compose([v1.Resize(200), v1.PILToTensor()]))
    assert_same(from_the_cache(DataLoader(dataset, cache=cache)), epoch(StockLoader(dataset)))
    build(tmp_path / "set", tmp_path / "lossy", 64)
    red, green, blue = CachedDataset(tmp_path / "lossy")[0][0].split()
    assert red.tobytes() == green.tobytes() == blue.tobytes()


def test_a_file_too_large_to_hold_is_digested_in_pieces(tree, cache, monkeypatch):
    build(tree, cache, 20, "raw")
    monkeypatch.setattr(identity, "_LARGEST_HELD", 100)
    for path in tree.rglob("*.jpg"):
        path.touch()
    Image.new("RGB", (30, 30), "red").save(tree / "a" / "red.bmp")
    assert build(tree, cache, 20, "raw").added == 1
    assert pixels_of(CachedDataset(cache)) == pixels_of(ImageFolder(tree, v1.Resize(20)))


@pytest.mark.parametrize("when", ["before the loader", "between epochs"])
def test_files_are_compared_as_their_batches_come(tree, folder, cache, when):
    parts = [ImageFolder(root, small_transform()) for root in (folder, tree)]
    dataset = Subset(parts[0], [3, 5]) + parts[1]
    loader, stock = DataLoader(dataset, 5, cache=cache), StockLoader(dataset, 5)
    once_filled(loader)
    if when == "before the loader":
        loader = DataLoader(dataset, 5, cache=cache)
    photo_like(77, (90, 70)).save(tree / "b" / "04.jpg")
    expected = epoch(stock)
    (tree / "c" / "05.jpg").unlink()
    with pytest.warns(UserWarning, match=r"originals are gone.*05\.jpg"):
        assert_same(epoch(loader), expected)
    assert loader.stats().cache_hits == 13


def replace(file):
    photo_like(90, (200, 150)).save(file.with_name("new.bmp"))
    file.with_name("new.bmp").rename(file)


def through_a_link(file):
    photo_like(91, (200, 150)).save(file.parents[2] / "link.bmp")


def swap_the_folder(file):
    file.parent.rename(file.parents[2] / "old")
    write_release(file.parents[1], 5)


def swap_the_root(file):
    file.parents[1].rename(file.parents[2] / "old")
    write_release(file.parents[1], 6)


@pytest.mark.parametrize("change", [replace, through_a_link, swap_the_folder, swap_the_root])
def test_notifications_miss_no_kind_of_change(tmp_path, cache, change):
    write_release(tmp_path / "set", 0)
    os.link(file := tmp_path / "set" / "a" / "4.bmp", tmp_path / "link.bmp")
    dataset = ImageFolder(tmp_path / "set", small_transform())
    loader = DataLoader(dataset, 2, cache=cache)
    for _ in range(3):
        once_filled(loader)
    change(file)
    assert_same(epoch(loader), epoch(StockLoader(dataset, 2)))


def test_a_file_that_changes_inside_an_epoch_is_seen_as_torch_sees_it(tmp_path, cache):
    write_release(tmp_path / "set", 0)
    dataset = ImageFolder(tmp_path / "set", small_transform())
    loader = DataLoader(dataset, 2, cache=cache)
    for _ in range(2):
        once_filled(loader)
    next(batches := iter(loader))
    replace(tmp_path / "set" / "a" / "3.bmp")
    assert_same(list(batches), epoch(StockLoader(dataset, 2))[1:])
