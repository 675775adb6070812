"""Whatever Pillow computes, the cpu engine gives bit for bit, with each instruction set."""

import random

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchvision.transforms import functional

from support.common import needs_pillows_bits
from support.private.cli import photo_like
from support.tracing import Code, without_pillows_decoder

from fastload import DataLoader

pytestmark = [needs_pillows_bits, pytest.mark.usefixtures("simd")]

NEAREST, BILINEAR, BICUBIC, LANCZOS = (
    Image.Resampling[name] for name in ("NEAREST", "BILINEAR", "BICUBIC", "LANCZOS")
)
AFFINE, PERSPECTIVE = Image.Transform.AFFINE, Image.Transform.PERSPECTIVE


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """JPEGs are resized as planes, and PNGs as pixels. Flat areas round on a knife's edge."""
    root, rng = tmp_path_factory.mktemp("pillow"), np.random.default_rng(0)
    blocks = rng.integers(0, 256, (9, 13, 3), np.uint8).repeat(14, 0).repeat(11, 1)
    images = {
        "photo": photo_like(0, (331, 257)),
        "noise": Image.fromarray(rng.integers(0, 256, (90, 121, 3), np.uint8)),
        "harsh": Image.fromarray(rng.integers(0, 2, (150, 150, 3), np.uint8) * 255),
        "blocks": Image.fromarray(blocks),
        "dim": photo_like(1, (101, 180)).point(lambda level: 40 + level // 3),
    }
    for name, image in images.items():
        for mode in ("RGB", "L"):
            for suffix in ("jpg", "png"):
                image.convert(mode).save(root / f"{name}-{mode}.{suffix}")
    return sorted(root.iterdir())


def assert_pillows(files, change, repeats=5):
    """`change` takes an image and a generator to draw its arguments from."""

    def load(seed):
        image = Image.open(files[seed % len(files)])
        return functional.pil_to_tensor(change(image, random.Random(seed)))

    dataset = Code(range(repeats * len(files)), load)
    batches = iter(DataLoader(dataset, engine="cpu", threads=1))
    with without_pillows_decoder():
        ours = [batch[0] for batch in batches]
    assert len(ours) == len(dataset)
    assert [i for i, image in enumerate(ours) if not torch.equal(image, dataset[i])] == []


def any_size(rng):
    return tuple(rng.randint(1, rng.choice([12, 100, 400])) for _ in range(2))


@pytest.mark.parametrize("kind", [NEAREST, BILINEAR, BICUBIC, LANCZOS])
def test_resizes(files, kind):
    def resize(image, rng):
        left, top = rng.randrange(image.width), rng.randrange(image.height)
        part = image.crop((left, top, *image.size)) if rng.random() < 0.5 else image
        resized = part.resize(any_size(rng), kind)
        if rng.random() < 0.3:
            return resized.crop((resized.width // 3, resized.height // 2, *resized.size))
        return ImageOps.mirror(resized) if rng.random() < 0.5 else resized

    assert_pillows(files, resize, repeats=15)
