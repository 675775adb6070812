"""DataLoader(cache=)."""

import os
import shutil
import subprocess
import sys

import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2

from support.cached import LOSSY, stored, write_large_photos
from support.common import (
    ENGINES,
    StockLoader,
    assert_same,
    build,
    epoch,
    files_of,
    from_the_cache,
    images_of,
    labels_of,
    levels_apart,
    needs_dali,
    needs_libjpeg,
    needs_pillows_bits,
    once_filled,
    shards_of,
    small_transform,
    train_transform,
    unknown,
    with_torchvisions,
)
from support.pipelines import PIPELINES
from support.private.cache import folder as cache_folder
from support.private.cache import identity, manifest
from support.private.cli import photo_like
from support.private.engines import pillow
from support.private.model import _core

from fastload import BlockShuffleSampler, CachedDataset, DataLoader


@pytest.mark.parametrize("size", [40, (33, 50)])
@pytest.mark.parametrize("mode", [Mode.NEAREST, Mode.BILINEAR, Mode.BICUBIC])
@needs_pillows_bits
def test_a_small_fixed_resize_is_cached_with_stocks_very_pixels(tree, cache, size, mode):
    dataset = ImageFolder(tree, small_transform(size, interpolation=mode))
    expected = epoch(StockLoader(dataset, 5, shuffle=True))
    assert_same(epoch(DataLoader(dataset, 5, shuffle=True, cache=cache)), expected)
    assert stored(cache)[0].startswith("raw")
    again = DataLoader(dataset, 5, shuffle=True, cache=cache)
    assert_same(from_the_cache(again), expected)


@pytest.mark.parametrize(
    "steps",
    [
        [v1.Resize(40, max_size=50), v1.RandomCrop(20), v1.RandomHorizontalFlip(), v1.ToTensor()],
        [v1.RandomHorizontalFlip(), v1.RandomVerticalFlip(), v1.Resize((30, 41)), v1.ToTensor()],
        [v1.Resize(64), v1.RandomResizedCrop(24), v1.ToTensor()],
        [v2.ToImage(), v2.Resize((30, 30), Mode.BICUBIC, antialias=False)],
        [v1.PILToTensor(), v1.Resize((30, 30), Mode.NEAREST)],
        [v1.ToTensor(), v1.Resize((30, 30))],
        [v1.RandomResizedCrop(96), v1.RandomHorizontalFlip(), v1.ToTensor()],
        [v1.Resize(256), v1.CenterCrop(224), v1.ToTensor()],
        [v1.RandomCrop(90), v1.Resize(32), v1.ToTensor()],
        [v1.CenterCrop(48), v1.ToTensor()],
        [unknown(small_transform())],
    ],
)
def test_the_default_cache_changes_no_bit(tree, cache, steps):
    dataset = ImageFolder(tree, v1.Compose(steps))
    assert_same(once_filled(DataLoader(dataset, 5, cache=cache)), epoch(DataLoader(dataset, 5)))


@needs_pillows_bits
def test_a_panorama_past_the_bound_is_read_from_its_source(tree, cache):
    photo_like(0, (900, 40)).save(tree / "a" / "wide.png")
    dataset = ImageFolder(tree, small_transform(40))
    assert_same(epoch(DataLoader(dataset, 13, cache=cache)), epoch(StockLoader(dataset, 13)))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "steps",
    [
        [v1.RandomResizedCrop(96), v1.RandomHorizontalFlip()],
        [v1.RandomHorizontalFlip(), v1.RandomVerticalFlip(), v1.RandomResizedCrop(96)],
        [v1.Resize(140), v1.RandomCrop(128)],
    ],
)
def test_a_jpeg_cache_gives_the_same_crops_as_the_originals(tree, cache, engine, steps):
    dataset = ImageFolder(tree, v1.Compose([*steps, v1.PILToTensor()]))
    loader = DataLoader(dataset, 5, shuffle=True, cache=cache, engine=engine, **LOSSY)
    expected = epoch(DataLoader(dataset, 5, shuffle=True))
    assert "lossy) has 0 images" in str(loader.explain())
    ours = once_filled(loader)  # The three smallest are stored as they are.
    assert "lossy) has 9 images" in str(loader.explain())
    assert labels_of(ours) == labels_of(expected)
    apart = levels_apart(images_of(ours), images_of(expected), dataset.transform)
    assert apart.mean(dim=(1, 2, 3)).max() < 4


def test_a_fractional_box_is_where_the_originals_crop_is(tmp_path, cache):
    ramp = torch.arange(250, dtype=torch.uint8).expand(250, 250)
    (tmp_path / "ramp" / "a").mkdir(parents=True)
    Image.fromarray(torch.stack([ramp, ramp.T, ramp], 2).numpy()).save(tmp_path / "ramp/a/a.png")
    build(tmp_path / "ramp", cache, 33, "raw")  # One of its pixels is worth 7.6 levels.
    steps = [v1.RandomHorizontalFlip(), v1.RandomResizedCrop(16), v1.PILToTensor()]
    dataset = ImageFolder(tmp_path / "ramp", v1.Compose(steps))
    ours, expected = (
        images_of(epoch(DataLoader(dataset, 40, sampler=[0] * 40, cache=path))).float()
        for path in (cache, None)
    )
    assert (ours - expected)[:, :, 2:-2, 2:-2].mean(dim=(2, 3)).abs().max() < 1


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_large_photos(tmp_path_factory.mktemp("photos"), (400, 300))


@pytest.fixture(scope="module")
def built(folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("built") / "cache"
    build(folder, path, 100)
    return path


@pytest.mark.parametrize("name", [name for name in PIPELINES if "v1" in name and "PIL" in name])
def test_decoding_only_a_crops_tiles_equals_decoding_the_whole_record(built, name):
    dataset = CachedDataset(built, PIPELINES[name])
    dataset.loader = dataset._reader.image
    most = 2 if "Resize" in repr(dataset.transform) and "nearest" not in name else 0
    for ours, theirs in with_torchvisions(dataset, batch_size=7, engine="cpu"):
        assert levels_apart(ours, theirs, dataset.transform).max() <= most + 1e-3


@needs_libjpeg
def test_records_are_decoded_natively(built, monkeypatch):
    monkeypatch.setattr(pillow, "decode_tiles", lambda *_: pytest.fail("a record went to Pillow"))
    assert len(images_of(DataLoader(CachedDataset(built, train_transform()), 8))) == 24


@needs_dali
@pytest.mark.parametrize(
    "transform", [train_transform(64), small_transform(150)], ids=["crop", "resize"]
)
def test_dali_is_fed_only_the_tiles_and_matches_the_cpu_engine(tree, cache, transform, monkeypatch):
    from support.private.gpu import Runner

    fed, run = [], Runner.run
    monkeypatch.setattr(
        Runner, "run", lambda x, files, *rest: fed.append(files) or run(x, files, *rest)
    )
    dataset = ImageFolder(tree, transform)
    build(tree, cache)
    ours, expected = (
        images_of(epoch(DataLoader(dataset, 12, cache=cache, engine=x))) for x in ("dali", "cpu")
    )
    assert levels_apart(ours, expected, transform).mean(dim=(1, 2, 3)).max() < 1
    whole = (
        CachedDataset(cache)
        ._reader.records([path for path, _ in dataset.samples])[0]["length"]
        .sum()
    )
    assert len(fed[-1]) == 12
    assert sum(map(len, fed[-1])) < 0.8 * whole


@needs_pillows_bits
def test_labels_and_order_come_from_the_live_dataset(tree, cache):
    dataset = ImageFolder(tree, small_transform())
    loader = DataLoader(dataset, 5, cache=cache)
    list(loader)
    dataset.samples[:] = [(path, label + 10) for path, label in reversed(dataset.samples)]
    dataset.target_transform = str
    ours, theirs = epoch(loader), epoch(StockLoader(dataset, 5))
    assert torch.equal(images_of(ours), images_of(theirs))
    assert [labels for _, labels in ours] == [labels for _, labels in theirs]


def test_files_that_keep_their_stamps_are_not_read_again(tree, cache, monkeypatch):
    loader = DataLoader(ImageFolder(tree, small_transform()), 5, cache=cache)
    expected = epoch(loader)
    monkeypatch.setattr(identity.Original, "read", lambda *_: pytest.fail("a file was read"))
    assert_same(from_the_cache(DataLoader(loader.dataset, 5, cache=cache)), expected)
    monkeypatch.setattr(identity, "contents_and_digest", lambda *_: pytest.fail("a file was read"))
    assert_same(epoch(loader), expected)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([v1.RandomResizedCrop(224)], "original files"),
        ([v1.Resize(300), v1.CenterCrop(64)], "original files"),
        ([v1.Resize(64), v1.CenterCrop(64)], "raw, short side 64, bilinear"),
    ],
)
def test_the_settings_follow_from_the_recipe(photos, cache, steps, expected):
    list(DataLoader(ImageFolder(photos, v1.Compose([*steps, v1.ToTensor()])), cache=cache))
    assert stored(cache) == [expected]


def test_a_default_loader_leaves_the_lossy_records_of_another_to_those_who_ask(photos, cache):
    dataset = ImageFolder(photos, train_transform(224))
    lossy, exact = (
        once_filled(DataLoader(dataset, 4, cache=cache, **LOSSY)),
        epoch(DataLoader(dataset, 4)),
    )
    assert not torch.equal(images_of(lossy), images_of(exact))
    assert_same(epoch(DataLoader(dataset, 4, cache=cache)), exact)
    assert_same(from_the_cache(DataLoader(dataset, 4, cache=cache)), exact)
    assert_same(from_the_cache(DataLoader(dataset, 4, cache=cache, **LOSSY)), lossy)
    assert stored(cache) == ["jpeg, short side 256, quality 90", "original files"]


@pytest.mark.parametrize("is_traced", [False, True])
def test_a_photo_far_larger_than_any_crop_gets_a_copy_but_validation_stays_exact(
    tmp_path, cache, is_traced
):
    root = write_large_photos(tmp_path / "large", (1200, 900))
    kind = type("Own", (ImageFolder,), {"__getitem__": lambda x, i: ImageFolder.__getitem__(x, i)})
    dataset = (kind if is_traced else ImageFolder)(root, train_transform(64))
    loader = DataLoader(dataset, 4, cache=cache)
    apart = levels_apart(
        images_of(once_filled(loader)), images_of(epoch(StockLoader(dataset, 4))), dataset.transform
    )
    assert 0 < apart.mean() < 1
    assert [x.split(",")[0] for x in stored(cache)] == ["photo"]
    assert "lossy" in str(loader.explain())
    dataset.transform = v1.Compose([v1.Resize(256), v1.CenterCrop(224), v1.ToTensor()])
    expected = epoch(StockLoader(dataset, 4))
    assert_same(epoch(loader), expected)
    assert_same(from_the_cache(loader), expected)


@needs_pillows_bits
def test_training_and_validation_share_a_folder_even_with_files_alike_in_name_size_and_time(
    tmp_path, cache
):
    for seed, split in enumerate(["train", "val"]):
        (tmp_path / split / "cat").mkdir(parents=True)
        photo_like(seed, (60, 60)).save(tmp_path / split / "cat" / "1.bmp")
        os.utime(tmp_path / split / "cat" / "1.bmp", ns=(0, 0))
    datasets = [ImageFolder(tmp_path / split, small_transform()) for split in ("train", "val")]
    for dataset in [*datasets, data.ConcatDataset(datasets)]:
        assert_same(epoch(DataLoader(dataset, 2, cache=cache)), epoch(StockLoader(dataset, 2)))
    with pytest.raises(ValueError, match=r"train and .*val\. Choose one with source="):
        CachedDataset(cache)
    assert CachedDataset(cache, source="val").samples == datasets[1].samples


@needs_pillows_bits
def test_each_split_of_a_folder_adds_its_own_files(tree, cache):
    stored = []
    for split in data.random_split(ImageFolder(tree, small_transform()), [3, 9]):
        assert_same(epoch(DataLoader(split, 4, cache=cache)), epoch(StockLoader(split, 4)))
        stored.append(sum(shard.records for shard in manifest.read(cache).shards))
    assert stored == [3, 12]


@needs_pillows_bits
def test_a_cache_of_a_parent_folder_serves_the_datasets_inside_it(tree, cache, tmp_path):
    (tmp_path / "data").mkdir()
    train = shutil.move(tree, tmp_path / "data" / "train")
    build(tmp_path / "data", cache, 32, "raw")
    (tmp_path / "link").symlink_to(train)
    before, dataset = files_of(cache), ImageFolder(tmp_path / "link", small_transform())
    expected = epoch(StockLoader(dataset, 5))
    assert_same(from_the_cache(DataLoader(dataset, 5, cache=cache)), expected)
    assert files_of(cache) == before


@needs_pillows_bits
def test_a_cache_follows_its_folder_when_both_move(tree, cache, tmp_path):
    build(tree, cache, 32, "raw")
    tree, cache = tree.rename(tmp_path / "moved"), cache.rename(tmp_path / "moved cache")
    before, dataset = shards_of(cache), ImageFolder(tree, small_transform())
    assert_same(epoch(DataLoader(dataset, 5, cache=cache)), epoch(StockLoader(dataset, 5)))
    assert shards_of(cache) == before
    assert build(tree, cache, 32, "raw").added == 0
    assert CachedDataset(cache).samples == dataset.samples


@needs_pillows_bits
def test_new_and_changed_files_are_read_from_their_source_and_then_stored(tree, cache):
    build(tree, cache, 32, "raw")
    photo_like(70, (32, 32)).save(tree / "a" / "00.jpg")
    photo_like(71, (32, 32)).save(tree / "b" / "new.png")
    dataset = ImageFolder(tree, small_transform())
    loader = DataLoader(dataset, 5, cache=cache)
    assert_same(epoch(loader), epoch(StockLoader(dataset, 5)))
    assert_same(from_the_cache(loader), epoch(StockLoader(dataset, 5)))


def test_a_broken_file_still_raises_at_its_batch_or_is_skipped(tree, cache):
    os.truncate(tree / "a" / "03.jpg", 2000)
    dataset = ImageFolder(tree, small_transform())
    with pytest.raises(OSError, match=r"03\.jpg"):
        list(DataLoader(dataset, 5, cache=cache))
    with pytest.warns(UserWarning, match=r"03\.jpg"):
        assert len(images_of(DataLoader(dataset, 5, cache=cache, on_error="skip"))) == 11


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"engine": "stock"}, "engine='stock'"), ({"cache": None, **LOSSY}, "does nothing without")],
)
def test_a_loader_that_has_no_use_for_the_cache_says_why(tree, cache, options, cause):
    dataset = ImageFolder(tree, small_transform())
    with pytest.warns(UserWarning, match=cause):
        ours = epoch(DataLoader(dataset, **{"cache": cache, **options}))
    assert not cache.exists()
    assert_same(ours, epoch(StockLoader(dataset)))


def test_a_cache_built_by_hand_is_used_even_if_small_with_a_warning(tree, cache):
    build(tree, cache, 64)
    assert len(images_of(DataLoader(ImageFolder(tree, small_transform()), 12, cache=cache))) == 12
    with pytest.warns(UserWarning, match="64 pixels and the transform makes 224.*size of 256"):
        from_the_cache(DataLoader(ImageFolder(tree, train_transform(224)), cache=cache))


def test_a_loader_leaves_a_folder_that_is_not_a_cache_alone(tree):
    with pytest.raises(RuntimeError, match="is not a cache"):
        iter(DataLoader(ImageFolder(tree, small_transform()), cache=tree))


@needs_pillows_bits
def test_a_cache_that_cannot_be_written_serves_what_it_has(tree, folder, cache, monkeypatch):
    build(tree, cache, 32, "raw")

    def refuse(*_, **__):
        raise OSError(30, "Read-only file system")

    monkeypatch.setattr(cache_folder, "lock", refuse)
    dataset = ImageFolder(tree, small_transform())
    assert_same(epoch(DataLoader(dataset, 5, cache=cache)), epoch(StockLoader(dataset, 5)))
    with pytest.warns(UserWarning, match="Read-only.*Training goes on"):
        assert (
            len(images_of(DataLoader(ImageFolder(folder, small_transform()), 5, cache=cache))) == 24
        )


def test_reading_writes_nothing_and_holds_no_file_open(tree, cache):
    build(tree, cache)
    script = """if True:
        import sys, psutil, fastload
        from torchvision import datasets, transforms as T
        def hook(event, arguments):
            writes = event in ("os.mkdir", "os.rename", "os.remove", "fcntl.flock")
            writes |= event == "open" and arguments[1] != "r"
            if writes and sys.argv[2] in str(arguments):
                print(event, arguments)
        sys.addaudithook(hook)
        transform = T.Compose([T.RandomResizedCrop(32), T.ToTensor()])
        dataset = datasets.ImageFolder(sys.argv[1], transform)
        live = fastload.DataLoader(dataset, cache=sys.argv[2], device="cpu")
        alone = fastload.DataLoader(fastload.CachedDataset(sys.argv[2], transform), device="cpu")
        print(len([*live, *alone]), [x for x in psutil.Process().open_files() if "lmdb" in x.path])
    """
    result = subprocess.run(
        [sys.executable, "-c", script, tree, cache], text=True, capture_output=True
    )
    assert result.stdout == "24 []\n", result.stderr


def test_records_are_requested_before_their_batch_and_by_whole_blocks(built, monkeypatch):
    requested, read_ahead = [], _core.read_ahead

    def spy(pool, records):
        requested.append(len(records))
        read_ahead(pool, records)

    monkeypatch.setattr(_core, "read_ahead", spy)
    dataset = CachedDataset(built, train_transform())
    iter(DataLoader(dataset, 2, shuffle=True, threads=2, num_workers=2))
    assert requested == [2, 2, 2]
    sampler = BlockShuffleSampler(dataset, block_size=8)
    iter(DataLoader(dataset, 1, sampler=sampler, threads=1, num_workers=1))
    assert requested[3] == 8
