"""The cache serves OpenCV, Albumentations, Hugging Face datasets and streams as it does Pillow."""

import io
import os
import random
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import IterableDataset
from torchvision import io as tv_io
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from support.arrays import assert_equal, seeded
from support.cached import Photos, stored, write_photos_and_masks
from support.common import StockLoader, build

from fastload import DataLoader

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
A, cv2 = pytest.importorskip("albumentations"), pytest.importorskip("cv2")

LOSSY = {"levels": 60, "mean": 3}  # A crop that is off by two pixels of the result has a mean of 6.


@pytest.fixture
def files(tmp_path):
    return write_photos_and_masks(tmp_path / "photos")


def mask_of(path):
    return path.replace(".jpg", ".png")


def by_albumentations(*steps):
    augment = A.Compose([*steps, A.HorizontalFlip()], A.BboxParams("pascal_voc", ["labels"]))

    def load(path):
        augment.set_random_seed(random.randrange(1000))
        image = cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB)
        box = [[0, 0, image.shape[1] - 40, image.shape[0] - 30]]
        done = augment(image=image, mask=cv2.imread(mask_of(path), 0), bboxes=box, labels=[1])
        return done["image"], done["mask"], np.array(done["bboxes"])

    return load


def by_opencv(path):
    return cv2.resize(cv2.imread(path)[20:, :-30], (150, 140), interpolation=cv2.INTER_AREA)


def by_torchvision(path):
    return v2.RandomResizedCrop(150)(tv_io.decode_image(tv_io.read_file(path)))


def with_a_palette_mask(path):
    mask = Image.open(path.replace(".jpg", ".palette.png"))
    image = Image.open(path).convert("RGB")
    box = tv_tensors.BoundingBoxes([[9, 9, 280, 290]], format="XYXY", canvas_size=image.size[::-1])
    steps = v2.Compose([v2.RandomResizedCrop(150, (0.5, 1)), v2.PILToTensor()])
    image, mask, box = steps(image, tv_tensors.Mask(mask), box)
    return image, mask.as_subclass(torch.Tensor), box.as_subclass(torch.Tensor)


def with_a_mask_that_is_not_traced(path):
    image = v1.Resize((150, 150))(Image.open(path))
    return np.array(image), np.load(path.replace(".jpg", ".npy"))


LOADS = {
    "resize": lambda: by_albumentations(A.Resize(160, 150)),
    "crop": lambda: by_albumentations(A.RandomResizedCrop((150, 150), (0.5, 1))),
    "opencv": lambda: by_opencv,
    "torchvision": lambda: by_torchvision,
    "palette": lambda: with_a_palette_mask,
    "untraced": lambda: with_a_mask_that_is_not_traced,
}


@pytest.mark.filterwarnings("ignore:The image decoding and encoding:DeprecationWarning")
@pytest.mark.parametrize("name", LOADS)
def test_photos_are_close_and_masks_and_boxes_exact_with_the_originals_and_without(
    files, cache, name
):
    dataset = Photos(files, LOADS[name]())
    expected = seeded(StockLoader(dataset, 4))
    build(dataset, cache, 256)
    assert "jpeg, short side 256, quality 90" in stored(cache)
    loader = DataLoader(dataset, 4, cache=cache)
    assert_equal(seeded(loader), expected, **LOSSY)
    assert loader.stats().cache_hits >= len(files)

    shutil.rmtree(files[0].parent)
    with warnings.catch_warnings(record=True) as said:
        warnings.filterwarnings("always", "fastload")
        assert_equal(seeded(DataLoader(dataset, 4, cache=cache)), expected, **LOSSY)
    (only,) = said
    assert "Some originals are gone" in str(only.message)


@pytest.mark.filterwarnings("ignore:The image decoding and encoding:DeprecationWarning")
@pytest.mark.parametrize("name", LOADS)
def test_the_default_cache_changes_no_bit(files, cache, name):
    dataset = Photos(files, LOADS[name]())
    expected, loader = seeded(DataLoader(dataset, 4)), DataLoader(dataset, 4, cache=cache)
    for _ in range(2):
        assert_equal(seeded(loader), expected)
    assert loader.stats().cache_hits >= len(files)


def test_a_mask_with_a_fixed_resize_is_stored_as_its_result(files, cache):
    dataset = Photos(files, LOADS["resize"]())
    seeded(loader := DataLoader(dataset, 4, cache=cache, cache_resolution=256))
    assert_equal(seeded(loader), seeded(StockLoader(dataset, 4)), **LOSSY)
    assert {"jpeg, short side 256, quality 90", "raw, 160x150, nearest_opencv"} <= {*stored(cache)}
    assert loader.stats().cache_hits == 2 * len(files)


def test_opencv_turns_a_cached_photo_upright_and_gives_none_for_a_file_never_known(files, cache):
    for number, file in enumerate(files):
        exif = Image.Exif()
        exif[0x0112] = number + 1
        Image.open(file).save(file, exif=exif, quality=95)
    dataset = Photos(files, lambda x: (by_opencv(x), cv2.imread(f"{x}.none.jpg") is None))
    expected = seeded(StockLoader(dataset, 4))
    build(dataset, cache, 256)
    shutil.rmtree(files[0].parent)
    with pytest.warns(UserWarning, match="Some originals are gone"):
        assert_equal(seeded(DataLoader(dataset, 4, cache=cache)), expected, **LOSSY)


def test_pairs_without_loss_stay_so(files, cache):
    def load(path):
        pair = [cv2.imread(path.replace(".jpg", f".{x}.png")) for x in ("low", "high")]
        top = random.randrange(50)
        return [cv2.resize(x[top : top + 200, :200], (150, 150)) for x in pair]

    noise = np.random.default_rng(0)
    for file in files:
        for name in ("low", "high"):
            pixels = noise.integers(0, 256, (260, 260, 3), np.uint8)
            Image.fromarray(pixels).save(file.with_suffix(f".{name}.png"), compress_level=1)
    dataset = Photos(files, load)
    seeded(loader := DataLoader(dataset, 4, cache=cache, cache_resolution=256))
    assert_equal(seeded(loader), seeded(StockLoader(dataset, 4)))
    assert loader.stats().cache_hits == 16


RESIZE = v1.Compose([v1.Resize((150, 150)), v1.PILToTensor()])


def test_the_rows_of_a_hugging_face_dataset_are_cached(files, cache):
    datasets = pytest.importorskip("datasets")
    rows = datasets.Dataset.from_dict({"image": [{"bytes": x.read_bytes()} for x in files]})
    dataset = rows.cast_column("image", datasets.Image()).with_transform(
        lambda batch: {"image": [RESIZE(image.convert("RGB")) for image in batch["image"]]}
    )
    assert build(dataset, cache).added == 8
    loader = DataLoader(dataset, 4, cache=cache)
    assert_equal(seeded(loader), seeded(StockLoader(dataset, 4)), **LOSSY)
    assert loader.stats().cache_hits == 8


class Stream(IterableDataset):
    def __init__(self, files):
        self.files = [*map(str, files)]

    def __iter__(self):
        for file in self.files:
            image, mask = (
                Image.open(io.BytesIO(Path(x).read_bytes())) for x in (file, mask_of(file))
            )
            yield RESIZE(image), RESIZE(mask)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("by_hand", [False, True])
def test_an_iterable_dataset_fills_the_cache(files, cache, workers, by_hand):
    dataset = Stream(files)
    expected = seeded(StockLoader(dataset, 4))
    loader = DataLoader(dataset, 4, cache=cache, num_workers=workers)
    if by_hand:
        build(dataset, cache)
    else:
        assert_equal(seeded(loader), expected)
    assert_equal(seeded(loader), expected)
    assert loader.stats().cache_hits == 16
