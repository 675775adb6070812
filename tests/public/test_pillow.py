"""Whatever Pillow computes, the cpu engine gives bit for bit, with each instruction set."""

import contextlib
import platform
import random

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from torchvision.transforms import functional

from support.common import needs_pillows_bits
from support.private.cli import photo_like
from support.tracing import Code, without_pillows_decoder

from fastload import DataLoader

pytestmark = [needs_pillows_bits, pytest.mark.usefixtures("simd")]

NEAREST, BILINEAR, BICUBIC, LANCZOS = (
    Image.Resampling[name] for name in ("NEAREST", "BILINEAR", "BICUBIC", "LANCZOS")
)
PILLOW_ROUNDS_AS_WE_DO = platform.machine() == "x86_64"  # Elsewhere, warps are left to Pillow.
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


class Seeded(random.Random):
    def __init__(self, number):
        super().__init__(number)
        self.number = number


def assert_pillows(files, change, repeats, is_deferred=True):
    """`change` takes an image, and a generator to draw its arguments from."""

    def load(seed):
        image = Image.open(files[seed % len(files)])
        return functional.pil_to_tensor(change(image, Seeded(seed)))

    dataset = Code(range(repeats * len(files)), load)
    batches = iter(DataLoader(dataset, engine="cpu", threads=1))
    with without_pillows_decoder() if is_deferred else contextlib.nullcontext():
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


def any_fill(image, rng):
    levels = tuple(rng.randrange(256) for _ in image.mode)
    return rng.choice([None, levels if len(levels) > 1 else levels[0]])


def round_or_any(rng, low, high):
    """Round numbers put positions on the very edges of pixels, and levels on whole numbers."""
    return round(rng.uniform(low, high), rng.choice([0, 1, 2, 17]))


def rotate(image, rng, kind):
    centre = rng.choice([None, (round_or_any(rng, 0, 90), round_or_any(rng, 0, 90))])
    angle = rng.choice([round_or_any(rng, -400, 400), 45, 90])
    return image.rotate(angle, kind, rng.random() < 0.5, centre, fillcolor=any_fill(image, rng))


def transforming(method, terms):
    def warp(image, rng, kind):
        matrix = [round_or_any(rng, *x) if isinstance(x, tuple) else x for x in terms]
        matrix[6:] = [term / 1000 for term in matrix[6:]]
        return image.transform(any_size(rng), method, matrix, kind, fillcolor=any_fill(image, rng))

    return warp


SLOPE, SCALE, SHIFT = (-0.7, 0.7), (0.6, 2), (-30, 30)
WARPS = {
    "rotation": rotate,
    "shift": transforming(AFFINE, [1, 0, SHIFT, 0, 1, SHIFT]),
    "horizontal shear": transforming(AFFINE, [1, SLOPE, 0, 0, 1, 0]),
    "vertical shear": transforming(AFFINE, [1, 0, 0, SLOPE, 1, 0]),
    "scale": transforming(AFFINE, [SCALE, 0, SHIFT, 0, (-1, 1), 70]),
    "affine": transforming(AFFINE, [SCALE, SLOPE, SHIFT, SLOPE, SCALE, SHIFT]),
    "beyond fixed point": transforming(AFFINE, [0.1, 4000, -10000, SCALE, SLOPE, SHIFT]),
    "perspective": transforming(PERSPECTIVE, [SCALE, SLOPE, SHIFT] * 2 + [(-5, 5)] * 2),
    "flat perspective": transforming(PERSPECTIVE, [SCALE, SLOPE, SHIFT, SLOPE, SCALE, 0, 0, 0]),
}


@pytest.mark.parametrize("kind", [NEAREST, BILINEAR, BICUBIC])
@pytest.mark.parametrize("name", WARPS)
def test_warps(files, name, kind):
    def warp(image, rng):
        source = ImageOps.flip(image) if rng.random() < 0.3 else image
        warped = WARPS[name](source, rng, kind)
        if rng.random() < 0.3:
            return warped.crop((warped.width // 3, warped.height // 4, *warped.size))
        return warped

    # A PNG may be a mask, and the tracer leaves to Pillow what the GPU's kernels would round.
    deferred = [x for x in files if kind != NEAREST or not x.name.endswith("RGB.png")]
    assert_pillows(deferred, warp, repeats=3, is_deferred=PILLOW_ROUNDS_AS_WE_DO)


@pytest.mark.parametrize("name", ["rotation", "scale", "perspective"])
def test_a_palette_image_is_warped_by_the_nearest_pixel_whatever_the_filter(tmp_path, name):
    photo_like(0, (140, 120)).quantize(50).save(tmp_path / "a.png")
    assert_pillows(
        [tmp_path / "a.png"], lambda *x: WARPS[name](*x, BICUBIC), 12, PILLOW_ROUNDS_AS_WE_DO
    )


def test_a_palette_image_cannot_be_blurred(files, tmp_path):
    photo_like(0, (140, 120)).quantize(50).save(tmp_path / "a.png")
    names = [*files[:8], tmp_path / "a.png"]
    dataset = Code(names, lambda file: functional.to_tensor(blur(Image.open(file), Seeded(0))))
    with pytest.raises(ValueError, match=r"palette|mode"):
        list(DataLoader(dataset))


def enhancing(enhancer):
    return lambda image, rng: enhancer(image).enhance(round_or_any(rng, 0, 2.5))


def blur(image, rng):
    radius = rng.choice([rng.uniform(0.01, 2), rng.uniform(2, 20), rng.randint(1, 6)])
    return image.filter(ImageFilter.GaussianBlur(radius))


def solarize(image, rng):
    return ImageOps.solarize(image, rng.randrange(256) + rng.choice([0, 0.5, 1e-9]))


def look_up(image, rng):
    table = [rng.randrange(256) for _ in range(256 * len(image.mode))]
    result = image.point(table)
    table.reverse()  # Pillow has read it by now.
    return result


CHANGES = {
    "point": look_up,
    "point of a grey copy": lambda image, rng: look_up(image.convert("L"), rng).convert("RGB"),
    "gamma": lambda image, rng: functional.adjust_gamma(image, rng.uniform(0.5, 2)),
    "blur": blur,
    "brightness": enhancing(ImageEnhance.Brightness),
    "contrast": enhancing(ImageEnhance.Contrast),
    "colour": enhancing(ImageEnhance.Color),
    "sharpness": enhancing(ImageEnhance.Sharpness),
    "grey": lambda image, rng: image.convert("L"),
    "solarize": solarize,
    "posterize": lambda image, rng: ImageOps.posterize(image, rng.randint(1, 8)),
    "invert": lambda image, rng: ImageOps.invert(image),
    "autocontrast": lambda image, rng: ImageOps.autocontrast(image),
    "equalize": lambda image, rng: ImageOps.equalize(image),
}


@pytest.mark.parametrize("name", CHANGES)
def test_blurs_and_colour_changes(files, name):
    def change(image, rng):
        part = image.crop((rng.randrange(9), rng.randrange(9), *image.size))
        return CHANGES[name](ImageOps.mirror(part) if rng.random() < 0.5 else part, rng)

    assert_pillows(files, change, repeats=3)


@pytest.fixture(scope="module")
def every_colour(tmp_path_factory):
    root = tmp_path_factory.mktemp("colours")
    pixels = np.arange(1 << 24, dtype="<u4").view(np.uint8).reshape(64, 512, 512, 4)
    for number, part in enumerate(pixels):
        Image.fromarray(part[..., :3]).save(root / f"{number}.png", compress_level=1)
    return sorted(root.iterdir())


def test_the_hue_of_every_colour(every_colour):
    assert_pillows(every_colour, lambda image, rng: functional.adjust_hue(image, 0.1), repeats=1)


def test_every_turn_of_the_hue_at_every_saturation_and_value(tmp_path):
    red, others = np.indices((256, 256), np.uint8)  # Red where it is the greater, and else cyan.
    Image.fromarray(np.dstack([red, others, others])).save(tmp_path / "a.png")

    def turn(image, rng):
        return functional.adjust_hue(image, (rng.number - 127) / 254)

    assert_pillows([tmp_path / "a.png"], turn, repeats=255)
