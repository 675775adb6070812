"""Datasets, and the comparisons with torchvision that many tests make."""

import random
import shutil
import time

import numpy as np
import PIL.Image
import pytest
import torch
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

import fastload
from fastload import _core
from fastload._cache.build import compaction
from fastload._compile.transforms.compose import compile_transform
from fastload._engines.gpu import dali, launcher
from fastload._engines.gpu.decoders import nvjpeg

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
StockLoader = torch.utils.data.DataLoader

needs_dali = pytest.mark.skipif(not dali.is_installed(), reason="DALI is not installed")
needs_libjpeg = pytest.mark.skipif(not _core.libjpeg_version(), reason="built without libjpeg")
needs_interpreter = pytest.mark.skipif(
    bool(launcher.obstacle(torch.device("cpu"))), reason="needs Triton, in its interpreter"
)
needs_nvjpeg = pytest.mark.skipif(not nvjpeg.installed(), reason="needs TorchCodec")
# It rounds resizes and grey differently, by a level in a few values.
PILLOW_SIMD = ".post" in PIL.__version__
needs_pillows_bits = pytest.mark.skipif(PILLOW_SIMD, reason="Pillow-SIMD rounds differently")
ENGINES = ["cpu", pytest.param("dali", marks=needs_dali)]


def train_transform(size=32):
    steps = [v1.RandomResizedCrop(size), v1.RandomHorizontalFlip(), v1.ToTensor()]
    return v1.Compose([*steps, v1.Normalize(MEAN, STD)])


def crop_transform(size=48):
    """Deterministic and without a resize, so that results equal torchvision's bit for bit."""
    return v1.Compose([v1.CenterCrop(size), v1.ToTensor(), v1.Normalize(MEAN, STD)])


def unchanged(image):
    return image


def only_if_real(image):
    return image if type(image) is PIL.Image.Image else image.point(lambda level: 255 - level)


def unknown(transform):
    """The same transform, after a step that needs a real image."""
    return v1.Compose([v1.Lambda(only_if_real), transform])


def gainless():
    """A transform that needs a real image, and leaves fastload nothing to do."""
    return unknown(v1.Lambda(lambda image: torch.tensor(image.getpixel((0, 0)))))


def dataset_of(files, transform, root):
    """An ImageFolder over `files`, in order, each labelled with its index."""
    (root / "any").mkdir(parents=True, exist_ok=True)
    dataset = ImageFolder(root, transform, allow_empty=True)
    dataset.samples = [(str(file), label) for label, file in enumerate(files)]
    return dataset


def first(dataset, count):
    del dataset.samples[count:]
    return dataset


def copy_of(folder, tmp_path, transform):
    return ImageFolder(shutil.copytree(folder, tmp_path / "copy"), transform)


def epoch(loader, seed=0):
    seed_all(seed)
    return list(loader)


def images_of(batches):
    return torch.cat([images for images, _ in batches])


def labels_of(batches):
    return [labels.tolist() for _, labels in batches]


def assert_same(actual, expected):
    assert len(actual) == len(expected)
    assert [type(batch) for batch in actual] == [type(batch) for batch in expected]
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def levels_apart(actual, expected, transform):
    """The absolute differences, out of 255."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    levels = compile_transform(transform).compiled.levels
    scale = torch.tensor(levels.scale if levels else (1.0,) * 3).view(3, 1, 1)
    return ((actual.double().cpu() - expected.double().cpu()) / scale).abs()


def with_torchvisions(dataset, batch_size=1, **options):
    """Pairs of fastload's image and that of torch's loader, for one seed."""
    ours = epoch(fastload.DataLoader(dataset, batch_size, **options))
    theirs = epoch(StockLoader(dataset, batch_size))
    images = (
        [x.as_subclass(torch.Tensor) for batch, _ in each for x in batch] for each in (ours, theirs)
    )
    return list(zip(*images, strict=True))


def seed_all(seed):
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def next_draws():
    """They differ unless the three global generators are in the same states."""
    return torch.rand(2).tolist(), random.random(), random.gauss(0, 1), np.random.rand()


def build(source, cache, *arguments, **options):
    return fastload.build_cache(source, cache, *arguments, progress=False, **options)


def compact(cache, forget=(), forget_missing=False, agrees=True):
    """What it says that it will remove."""
    said = []
    compaction.compact(cache, forget, forget_missing, lambda lines: said.extend(lines) or agrees)
    return said


def from_the_cache(loader):
    """An epoch, none of whose images was decoded from its original."""
    batches = epoch(loader)
    assert loader.stats().cache_hits == len(loader.dataset)
    return batches


def once_filled(loader):
    """The epoch after the one that fills the loader's cache."""
    epoch(loader)
    return from_the_cache(loader)


def eventually(condition, seconds=20):
    """For what a background thread does."""
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def small_transform(size=32, **options):
    """Begins with a small fixed resize, so that a loader caches it without loss."""
    steps = [v1.Resize(size, **options), v1.CenterCrop(32), v1.ToTensor()]
    return v1.Compose([*steps, v1.Normalize(MEAN, STD)])


def shards_of(cache):
    return sorted(cache.glob("shard-*.lmdb"))


def files_of(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def pixels_of(dataset):
    return [(np.asarray(image).tobytes(), label) for image, label in dataset]
