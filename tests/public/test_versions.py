"""A seed gives torch's batches with any supported version of each library.

`make versions` runs this file on several stacks, so it uses only what all those versions have.
"""

import io
import os
import tarfile

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from support.common import StockLoader, next_draws, seed_all

from fastload import DataLoader

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
pytestmark = pytest.mark.filterwarnings("ignore")

LEVEL = 1 / 255 / 0.25


def assert_torchs_batches(make, workers, **options):
    """Only a loader that says that it rounds may differ, by less than a level on average."""
    results, context = [], "fork" if workers else None  # Local functions do not pickle.
    for kind, own in ((StockLoader, {}), (DataLoader, options)):
        seed_all(0)
        loader = kind(make(), 4, num_workers=workers, multiprocessing_context=context, **own)
        results.append(([batch for _ in range(2) for batch in loader], next_draws()))
    (expected, their_draws), (found, our_draws) = results
    assert len(found) == len(expected) > 0 and our_draws == their_draws
    assert loader.explain().engine == "cpu"
    rounds = "Exactness: rounded" in str(loader.explain())
    for (images, *rest), (their_images, *their_rest) in zip(found, expected, strict=True):
        torch.testing.assert_close(rest, their_rest, rtol=0, atol=0)
        assert (images - their_images).abs().mean() <= rounds * LEVEL / 2


def ending(t):
    return [t.ToTensor(), t.Normalize([0.5] * 3, [0.25] * 3)]


def with_timm():
    create = pytest.importorskip("timm.data").create_transform
    return create(64, True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.5, re_mode="pixel")


TRANSFORMS = {
    "crops": lambda: v1.Compose([v1.RandomResizedCrop(64), v1.RandomHorizontalFlip(), *ending(v1)]),
    "validation": lambda: v1.Compose([v1.Resize(80), v1.CenterCrop(64), *ending(v1)]),
    "jitter": lambda: v1.Compose(
        [v1.Resize((64, 64)), v1.RandomRotation(20), v1.ColorJitter(*[0.3] * 4), *ending(v1)]
    ),
    "v2": lambda: v2.Compose([v2.RandomResizedCrop(64), v2.TrivialAugmentWide(), *ending(v2)]),
    "tensors": lambda: v2.Compose(
        [v2.ToImage(), v2.RandomResizedCrop(64), v2.ToDtype(torch.float32, scale=True)]
    ),
    "timm": with_timm,
}


class Own(ImageFolder):
    def __getitem__(self, index):
        path, label = self.samples[index]
        return self.transform(Image.open(path).convert("RGB")), label


@pytest.mark.parametrize(
    ("kind", "workers"), [(ImageFolder, 0), (ImageFolder, 2), (Own, 0), (Own, 2)]
)
@pytest.mark.parametrize("name", TRANSFORMS)
def test_pillow_torchvision_and_timm(tree, name, kind, workers):
    assert_torchs_batches(lambda: kind(tree, TRANSFORMS[name]()), workers)


def test_deferring_goes_on_once_the_interpreter_has_specialised_the_code(tree):
    def transform(image):
        return v1.functional.pil_to_tensor(v1.functional.adjust_hue(image, 0.1))

    for _ in range(100):
        transform(Image.new("RGB", (2, 2)))
    loader = DataLoader(Own(tree, transform), None, engine="cpu")
    assert len(list(loader)) == 12 and "needed at once" not in str(loader.explain())


@pytest.mark.parametrize("kind", [ImageFolder, Own])
@pytest.mark.parametrize("size", [(64, 64), (300, 300)])
def test_a_cache(tree, cache, kind, size):
    transform = v1.Compose([v1.Resize(size), v1.RandomHorizontalFlip(), *ending(v1)])
    assert_torchs_batches(lambda: kind(tree, transform), 0, cache=cache)


class WithOpenCv(ImageFolder):
    def __getitem__(self, index):
        import cv2

        image = cv2.cvtColor(cv2.imread(self.samples[index][0]), cv2.COLOR_BGR2RGB)
        mask = cv2.imread(self.samples[index][0], cv2.IMREAD_GRAYSCALE) // 64
        return self.transform(image, mask)


@pytest.mark.parametrize("workers", [0, 2])
def test_opencv_and_numpy(tree, workers):
    cv2 = pytest.importorskip("cv2")

    def transform(image, mask):
        image = cv2.resize(image[np.random.randint(9) :, ::-1], (128, 128))
        image = (image.astype(np.float32) / 255 - np.float32(0.5)) / 0.25
        mask = cv2.resize(mask, (128, 128), interpolation=cv2.INTER_NEAREST)
        return torch.from_numpy(image.transpose(2, 0, 1)), torch.from_numpy(mask)

    assert_torchs_batches(lambda: WithOpenCv(tree, transform), workers, engine="cpu")


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("is_heavy", [False, True])
def test_albumentations(tree, workers, is_heavy):
    a = pytest.importorskip("albumentations")
    to_tensor = pytest.importorskip("albumentations.pytorch").ToTensorV2

    def make():
        steps = [a.Resize(160, 160), a.RandomCrop(128, 128), a.HorizontalFlip()]
        if is_heavy:
            steps += [a.RandomBrightnessContrast(), a.RandomGamma(), a.HueSaturationValue()]
            steps += [a.ShiftScaleRotate(), a.CoarseDropout()]
        augment = a.Compose([*steps, a.Normalize([0.5] * 3, [0.25] * 3), to_tensor()])
        getattr(augment, "set_random_seed", id)(0)
        return WithOpenCv(tree, lambda x, y: tuple(augment(image=x, mask=y).values()))

    assert_torchs_batches(make, workers, engine="cpu")


@pytest.mark.parametrize("workers", [0, 1])
def test_webdataset(tree, tmp_path, workers):
    wds = pytest.importorskip("webdataset")
    with tarfile.open(shard := tmp_path / "shard.tar", "w") as archive:
        for number, file in enumerate(sorted(tree.rglob("*.jpg"))):
            for suffix, contents in (("jpg", file.read_bytes()), ("cls", b"%d" % number)):
                entry = tarfile.TarInfo(f"{number}.{suffix}")
                entry.size = len(contents)
                archive.addfile(entry, io.BytesIO(contents))

    def make():
        samples = wds.WebDataset(str(shard), shardshuffle=False).decode("pil")
        return samples.to_tuple("jpg", "cls").map_tuple(TRANSFORMS["crops"](), int)

    assert_torchs_batches(make, workers)
