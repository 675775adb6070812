"""fastload.verify(). A planted fault of each kind must be found."""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import Dataset
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from support.common import (
    StockLoader,
    assert_same,
    crop_transform,
    epoch,
    small_transform,
    train_transform,
)
from support.private.pipeline import Collator
from support.tracing import Code

from fastload import DataLoader, verify

pytestmark = pytest.mark.filterwarnings("ignore", "error:fastload")


class Scenes(Dataset):
    """Images of two sizes, each with a mask and a box."""

    def __init__(self, root):
        self.files, self.calls = sorted(root.rglob("*.jpg")), 0
        steps = [v2.RandomResize(60, 70), v2.RandomHorizontalFlip(), v2.ToImage()]
        floats = v2.ToDtype({tv_tensors.Image: torch.float32, "others": None}, scale=True)
        self.transform = v2.Compose([*steps, floats])

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        self.calls += 1
        image = Image.open(self.files[index]).convert("RGB")
        mask = torch.zeros(image.height, image.width, dtype=torch.uint8)
        mask[40:90, 20:70] = 3
        boxes = tv_tensors.BoundingBoxes([[9, 9, 60, 50]], format="XYWH", canvas_size=mask.shape)
        return self.transform(image, {"masks": tv_tensors.Mask(mask), "boxes": boxes})


def rounded_transform():
    floats = v2.ToDtype(torch.float32, scale=True)
    return v2.Compose([v2.ToImage(), v2.Resize((40, 40)), floats, v2.GaussianBlur(5, 1.3)])


def own_dataset(root, transform):
    return Code(sorted(root.rglob("*.jpg")), lambda x: transform(Image.open(x).convert("RGB")))


def in_lists(samples):
    return tuple(zip(*samples, strict=True))


@pytest.mark.parametrize("kind", [DataLoader, StockLoader])
def test_a_fixed_transform_is_compared_as_it_is(folder, kind):
    result = verify(kind(ImageFolder(folder, crop_transform()), 5))
    assert (result.ok, result.levels) == (True, 0)
    assert str(result).splitlines() == [
        "The batches are identical to the stock loader's, over 20 samples on the cpu engine.",
        "batch[0], images: identical.",
        "batch[1]: identical.",
    ]


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_a_random_transform_gives_identical_batches(tree, dtype):
    result = verify(DataLoader(own_dataset(tree, train_transform()), 6, dtype=dtype), 2)
    assert (result.ok, result.levels) == (True, 0)
    assert str(result).startswith("The batches are identical")


@pytest.mark.parametrize("make", [ImageFolder, own_dataset])
def test_the_operations_that_round_are_named(tree, make):
    loader = DataLoader(make(tree, rounded_transform()), 6, engine="cpu")
    result = verify(loader)
    assert result.ok and 0 < result.levels < 0.3, result
    names = "the bilinear resize on bytes and torchvision's Gaussian blur on floats"
    assert str(result).startswith(f"The batches are rounded, in {names}. The images are ")
    epoch(loader)
    assert f"\nExactness: rounded, in {names}" in str(loader.explain())


def test_rounding_is_named_even_if_the_batches_end_the_tracing(tmp_path):
    for number, noise in enumerate(np.random.default_rng(0).integers(0, 256, (16, 24, 24, 3))):
        Image.fromarray(noise.astype(np.uint8)).save(tmp_path / f"{number}.jpg")
    steps = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Resize(19), torch.sort]
    result = verify(DataLoader(own_dataset(tmp_path, v2.Compose([*steps, lambda x: x[0]])), 2), 8)
    assert result, result
    assert "rounded, in the bilinear resize on floats" in str(result)
    assert "on the stock engine" in str(result)


@pytest.mark.parametrize("workers", [0, 1])
def test_an_operation_counts_even_if_one_sample_meets_it_before_real_pixels(tree, workers):
    files = sorted(tree.rglob("*.jpg"))

    def sample(file):
        image = Image.open(file).convert("RGB").resize((40, 40))
        return (v2.GaussianBlur(5)(image) if file == files[5] else image).getextrema()

    loader = DataLoader(Code(files, sample), 4, num_workers=workers, engine="cpu")
    assert "Exactness: exact, by the samples so far." in str(loader.explain())
    epoch(loader)
    assert "Exactness: rounded, in torchvision's Gaussian blur" in str(loader.explain())


def test_one_level_in_an_exact_pipeline_is_a_difference(folder, monkeypatch):
    def spoil(images, labels):
        images[0, 0, 0, 0] ^= 1
        return [images, labels]

    plant(monkeypatch, spoil)
    transform = v2.Compose([v2.Resize((32, 32)), v2.PILToTensor()])
    result = verify(DataLoader(ImageFolder(folder, transform), 4), 1)
    assert not result.ok
    assert "DIFFER" in str(result) and "and 1 at most" in str(result)


@pytest.mark.parametrize("reshape", [lambda x: x[None], torch.flatten], ids=["stacked", "flat"])
def test_an_image_in_another_shape_still_counts_as_one(folder, reshape):
    transform = v2.Compose([small_transform(), reshape])
    result = verify(DataLoader(ImageFolder(folder, transform), 6, engine="cpu"), 1)
    assert result, result
    assert "batch[0], images" in str(result)


@pytest.mark.parametrize("make", [ImageFolder, own_dataset])
def test_a_lossy_cache_is_measured_and_never_said_to_match(tree, cache, make):
    loader = DataLoader(make(tree, small_transform(200)), 4, cache=cache, cache_resolution=256)
    list(loader)
    result = verify(loader)
    assert not result.ok and result.levels > 0.3
    assert str(result).startswith("The batches are lossy, because of the cache's smaller copies. ")
    assert "\nExactness: lossy, because of the cache's smaller copies." in str(loader.explain())


def test_a_cache_that_loses_nothing_gives_identical_batches(tree, cache):
    loader = DataLoader(ImageFolder(tree, small_transform()), 4, cache=cache)
    assert str(verify(loader)).startswith("The batches are identical")
    assert "\nExactness: exact." in str(loader.explain())


def plant(monkeypatch, spoil):
    collate = Collator.collate

    def spoiled(self, pending):
        result = collate(self, pending)
        result.batch = spoil(*result.batch)
        return result

    monkeypatch.setattr(Collator, "collate", spoiled)


FAULTS = {
    "mirrored images": (lambda x, y: [x.flip(3), y], r"batch[0], images"),
    "one wrong image": (lambda x, y: [torch.cat([x[1:2], x[1:]]), y], r"batch[0], images"),
    "wrong labels": (lambda x, y: [x, y.flip(0)], "batch[1]: 8 differ. The first is 3, and not 0"),
    "another type": (lambda x, y: [x.double(), y], "is float64 (3, "),
    "a lost field": (lambda x, y: [x], "is only in the stock batch"),
    "an error": (lambda x, y: 1 / 0, "A batch raised ZeroDivisionError"),
}


@pytest.mark.parametrize("transform", [crop_transform, rounded_transform])
@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_found(folder, monkeypatch, name, transform):
    spoil, words = FAULTS[name]
    plant(monkeypatch, spoil)
    result = verify(DataLoader(ImageFolder(folder, transform()), 4), 2)
    assert not result.ok
    assert "The batches DIFFER" in str(result)
    assert words in str(result)


def test_masks_and_boxes_are_compared_and_drawn(tree, tmp_path):
    result = verify(DataLoader(Scenes(tree), 3, collate_fn=in_lists), 2)
    assert result, result
    assert "batch[1][i]['masks'], masks: identical." in str(result)
    assert "batch[1][i]['boxes']: identical." in str(result)
    picture = np.asarray(Image.open(result.save(tmp_path / "both.png"))).astype(int)
    stock, ours, _ = np.split(picture[18:, 6:], 3, axis=1)
    assert np.abs(stock - ours).mean() < 1
    for half in (stock, ours):
        assert (np.abs(half - [0, 255, 0]).sum(2) < 60).sum() > 1000  # The boxes.

    plain = Scenes(tree)
    plain.transform.transforms.append(lambda image, target: (image, {"boxes": target["boxes"]}))
    verify(DataLoader(plain, 3, collate_fn=in_lists), 2).save(tmp_path / "plain.png")
    changed = (np.asarray(Image.open(tmp_path / "plain.png")) != picture).any(2)[:, :230].mean()
    assert 0.01 < changed < 0.3  # The masks.


def test_the_loader_the_dataset_and_the_generators_stay_as_they_were(tree):
    def make():
        generator = torch.Generator().manual_seed(3)
        return DataLoader(ImageFolder(tree, train_transform()), 4, True, generator=generator)

    loader, scenes = make(), Scenes(tree)
    before = torch.get_rng_state(), random.getstate()
    verify(loader, 1), verify(DataLoader(scenes, 2, collate_fn=in_lists), 1)
    assert torch.equal(torch.get_rng_state(), before[0])
    assert (random.getstate(), scenes.calls) == (before[1], 0)
    assert_same(epoch(loader), epoch(make()))


def test_a_batch_on_which_the_stock_loader_raises_is_left_out(tree):
    (tree / "a" / "00.jpg").write_bytes(b"")
    result = verify(DataLoader(ImageFolder(tree, crop_transform()), 4, on_error="skip"))
    assert result, result
    assert "over 8 samples" in str(result)
    assert "1 of the batches are left out" in str(result)


@pytest.mark.parametrize("split", ["train", "valid"])
def test_fastais_loaders_are_compared(tree, split):
    vision = pytest.importorskip("fastai.vision.all")
    options = {"valid_pct": 0.25, "seed": 1, "bs": 3, "item_tfms": vision.Resize(32)}
    dls = vision.ImageDataLoaders.from_folder(tree, **options)
    result = verify(dls if split == "train" else dls.valid)
    assert str(result).startswith("The batches are identical"), result


def test_a_fastai_transform_with_a_generator_of_its_own_draws_the_same_for_both(tree):
    vision, own = pytest.importorskip("fastai.vision.all"), random.Random(0)

    def turn(image: vision.PILImage):
        return vision.PILImage(image.rotate(own.randrange(360)))

    steps = [vision.Resize(32, "squish"), vision.Transform(turn)]
    dls = vision.ImageDataLoaders.from_folder(tree, valid_pct=0.5, bs=3, item_tfms=steps)
    assert verify(dls.valid)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (([1, 2],), TypeError, "loader is of type list"),
        ((StockLoader([1]), 0), ValueError, "batches=0"),
        ((StockLoader([]),), ValueError, "gives no batches"),
    ],
)
def test_a_mistake_is_named(arguments, error, words):
    with pytest.raises(error, match=words):
        verify(*arguments)
