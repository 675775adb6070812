"""No mask reaches a batch through a lossy copy, and classes keep their numbers."""

import io
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from support.cached import LOSSY, Photos, stored, write_photos_and_masks
from support.common import StockLoader, build, dataset_of, epoch, images_of, once_filled
from support.private.cache import compaction

from fastload import CachedDataset, DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:fastload")
SMOOTH = v1.Compose([v1.Resize((160, 160)), v1.PILToTensor()])
COLOURS = np.array([[0, 0, 0], [200, 0, 0], [0, 200, 0], [250, 250, 90]], np.uint8)
LOSSLESS = [".png", ".palette.png", ".colour.bmp"]
MASKS = [*LOSSLESS, ".colour.jpeg", ".grey.jpeg"]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    files = write_photos_and_masks(tmp_path_factory.mktemp("masks") / "all")
    for file in files:
        labels = np.asarray(Image.open(file.with_suffix(".png")))
        for suffix in ".colour.bmp", ".colour.jpeg":
            Image.fromarray(COLOURS[labels]).save(file.with_suffix(suffix), quality=95)
        Image.fromarray(labels * 80).save(file.with_suffix(".grey.jpeg"), quality=95)
    return files


def opened(file):
    return SMOOTH(Image.open(file).convert("RGB"))


def assert_unchanged(ours, theirs):
    """A JPEG copy is tens of levels off at a mask's edges, and a resize may round."""
    assert (ours.int() - theirs.int()).abs().max() <= 1


@pytest.mark.parametrize(
    "suffixes", [(".jpg", ".colour.jpeg"), (".colour.jpeg", ".jpg"), (".png", ".jpg"), (".png",)]
)
def test_a_mask_in_any_position_is_unchanged_and_its_photo_is_cached(photos, cache, suffixes):
    dataset = Photos(photos, lambda file: {x: opened(file[:-4] + x) for x in suffixes})
    epoch(loader := DataLoader(dataset, 8, cache=cache, **LOSSY))
    [(ours, _)], [(theirs, _)] = epoch(loader), epoch(StockLoader(dataset, 8))
    for suffix in set(suffixes) - {".jpg"}:
        assert_unchanged(ours[suffix], theirs[suffix])
    assert any(x.startswith("jpeg") for x in stored(cache)) == (".jpg" in suffixes)


@pytest.mark.parametrize("suffix", MASKS)
def test_an_image_folder_of_masks_gets_no_lossy_cache(photos, cache, tmp_path, suffix):
    dataset = dataset_of([x.with_suffix(suffix) for x in photos], SMOOTH, tmp_path / "root")
    ours = images_of(once_filled(DataLoader(dataset, 8, cache=cache, **LOSSY)))
    assert torch.equal(ours, images_of(StockLoader(dataset, 8)))


def test_a_nearest_resize_is_taken_for_a_masks(photos, cache, tmp_path):
    nearest = v1.Resize((160, 160), v1.InterpolationMode.NEAREST)
    dataset = dataset_of(photos, v1.Compose([nearest, v1.PILToTensor()]), tmp_path / "root")
    ours = images_of(once_filled(DataLoader(dataset, 8, cache=cache, **LOSSY)))
    assert torch.equal(ours, images_of(StockLoader(dataset, 8)))


class Stream(data.IterableDataset):
    def __init__(self, files):
        self.contents = [file.read_bytes() for file in files]

    def __iter__(self):
        return ((opened(io.BytesIO(contents)), 0) for contents in self.contents)


@pytest.mark.parametrize("kind", ["known", "traced", "iterable"])
def test_a_few_masks_among_photos_keep_their_files(photos, cache, tmp_path, kind):
    files = [*photos, photos[0].with_suffix(".colour.jpeg"), photos[1].with_suffix(".grey.jpeg")]
    build(photos[0].parent, cache)
    dataset = {
        "known": lambda: dataset_of(files, SMOOTH, tmp_path / "root"),
        "traced": lambda: Photos(files, opened),
        "iterable": lambda: Stream(files),
    }[kind]()
    loader = DataLoader(dataset, 10, cache=cache)
    assert_unchanged(images_of(loader)[8:], images_of(StockLoader(dataset, 10))[8:])
    assert loader.stats().cache_hits == 10


def test_a_mask_among_photos_outlasts_its_original(photos, cache, tmp_path):
    root = shutil.copytree(photos[0].parent, tmp_path / "copy")
    dataset = Photos([*sorted(root.glob("*.jpg")), root / "0.colour.jpeg"], opened)
    expected = images_of(StockLoader(dataset, 9))
    build(dataset, cache, 256)
    shutil.rmtree(root)
    assert_unchanged(images_of(DataLoader(dataset, 9, cache=cache))[8], expected[8])


def among_photos(photos, suffix, root):
    """A folder of the photos, and then one mask."""
    (root / "only").mkdir(parents=True)
    for file in photos:
        shutil.copy(file, root / "only")
    return root, shutil.copy(photos[0].with_suffix(suffix), root / "only" / f"mask{suffix}")


@pytest.mark.parametrize("builder", ["folder", "ImageFolder", "loader"])
@pytest.mark.parametrize("suffix", MASKS)
def test_cached_dataset_shows_a_mask_without_loss(photos, cache, tmp_path, suffix, builder):
    root, mask = among_photos(photos, suffix, tmp_path / "root")
    if builder == "loader":
        epoch(DataLoader(ImageFolder(root, SMOOTH), 9, cache=cache, **LOSSY))
    else:
        report = build(root if builder == "folder" else ImageFolder(root), cache)
        assert "1 images may be masks" in str(report)
    expected = Image.open(mask).convert("RGB")
    expected = expected if suffix in LOSSLESS else v1.Resize(256)(expected)
    dataset = CachedDataset(cache)
    assert np.array_equal(dataset[8][0], expected)
    assert min(dataset[0][0].size) == 256

    dataset.transform = SMOOTH
    assert torch.equal(images_of(DataLoader(dataset, 9, engine="cpu"))[8], SMOOTH(expected))


@pytest.mark.parametrize("suffix", MASKS)
def test_a_mask_in_a_folder_outlasts_its_original_and_compacting(photos, cache, tmp_path, suffix):
    root, mask = among_photos(photos, suffix, tmp_path / "root")
    files = sorted((root / "only").iterdir())
    build(root, cache)
    shown, expected = CachedDataset(cache)[8][0], opened(mask)
    Image.open(files[0]).rotate(90).save(files[0])  # Its old record shares a shard with the mask.
    shutil.copy(photos[1], files[-2])
    build(root, cache)
    assert compaction.compact(cache, [], False, lambda lines: True) > 0
    shutil.rmtree(root)
    assert np.array_equal(CachedDataset(cache)[8][0], shown)
    assert torch.equal(images_of(DataLoader(Photos(files, opened), 9, cache=cache))[8], expected)


def test_cached_dataset_warns_where_a_masks_full_size_would_show(photos, cache, tmp_path):
    build(among_photos(photos, ".png", tmp_path / "root")[0], cache)
    with pytest.warns(UserWarning, match="1 images .* have their full size"):
        CachedDataset(cache, v1.Compose([v1.CenterCrop(224), v1.ToTensor()]))


@pytest.mark.parametrize("suffix", [".png", ".colour.bmp"])
def test_damage_to_a_masks_record_is_found(photos, cache, tmp_path, suffix):
    root, mask = among_photos(photos, suffix, tmp_path / "root")
    build(root, cache)
    contents = mask.read_bytes()
    [shard] = [x for x in cache.glob("shard-*") if contents in x.read_bytes()]
    shard.write_bytes(shard.read_bytes().replace(contents, contents[:-50] + b"\x07" * 50))
    with pytest.raises(RuntimeError, match="damaged record"):
        epoch(DataLoader(CachedDataset(cache, SMOOTH), 9, engine="cpu"))


def test_an_iterable_dataset_of_masks_is_built_without_loss(photos, cache):
    build(Stream([x.with_suffix(".png") for x in photos]), cache, 256)
    assert not any(x.startswith("jpeg") for x in stored(cache))


def test_nearly_all_real_photos_get_a_lossy_copy_where_that_is_asked_for(
    shared_data, cache, tmp_path
):
    files = sorted((shared_data / "photos").iterdir())
    loader = DataLoader(dataset_of(files, SMOOTH, tmp_path / "root"), 64, cache=cache, **LOSSY)
    ours, exact = images_of(once_filled(loader)), images_of(StockLoader(loader.dataset, 64))
    assert (ours != exact).flatten(1).any(1).float().mean() >= 0.9


@pytest.mark.parametrize("has_splits", [False, True])
def test_a_class_without_images_keeps_its_number(photos, cache, tmp_path, has_splits):
    for split in "train", "val":
        for name in "ant", "bee", "cat", "dog":
            (folder := tmp_path / "data" / split / name).mkdir(parents=True)
            if name in ("ant", "dog"):
                shutil.copy(photos[0], folder)
        (tmp_path / "data" / split / "cat" / "broken.jpg").write_bytes(b"")
    build(tmp_path / "data" / ("" if has_splits else "val"), cache)
    ours = CachedDataset(cache, source="val")
    theirs = ImageFolder(tmp_path / "data" / "val", allow_empty=True)
    assert (ours.class_to_idx, ours.targets) == (theirs.class_to_idx, [0, 3])
