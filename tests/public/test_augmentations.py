"""Warps, colour changes, erasing and policies, against torchvision's and timm's own."""

import contextlib
import random
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2

from support import augmentations, distributions
from support.augmentations import TYPES, composed
from support.common import (
    MEAN,
    PILLOW_SIMD,
    STD,
    dataset_of,
    epoch,
    images_of,
    levels_apart,
    needs_dali,
    plans_of,
)
from support.exactness import bound_of_transform
from support.private.decoding import _core
from support.private.model import StepKind
from support.private.runtime import seeds as _seeds

from fastload import DataLoader

timm_data = pytest.importorskip("timm.data")
timm_policies = pytest.importorskip("timm.data.auto_augment")


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    return distributions.save_subject(tmp_path_factory.mktemp("subject") / "subject.png")


def ours(file, transform, count, **options):
    dataset = dataset_of([file] * count, transform, file.parent)
    loader = DataLoader(dataset, 100, engine="cpu", **options)
    assert "Python" not in str(loader.explain())
    return images_of(epoch(loader))


def theirs(file, transform, count):
    image = Image.open(file).convert("RGB")
    with _seeds.as_in_a_worker(1):
        return torch.stack([transform(image).as_subclass(torch.Tensor) for _ in range(count)])


def in_levels(images):
    return images * 255 if images.is_floating_point() else images.float()


def assert_close(dataset, most=0, mean=0.1):
    """Each value within `most` levels, and all of them within `mean` on average."""
    for number, (images, _) in enumerate(DataLoader(dataset, engine="cpu")):
        expected = dataset[number][0].as_subclass(torch.Tensor)
        assert (images.shape[1:], images.dtype) == (expected.shape, expected.dtype)
        apart = (in_levels(images[0]) - in_levels(expected)).abs()
        assert apart.max() <= most if most else torch.equal(images[0], expected)
        assert apart.mean() <= mean


def is_pillows(kind):
    return "PIL" in kind and not PILLOW_SIMD


def promise_for(transform, name):
    """The most levels that a value may be off by."""
    most = bound_of_transform(transform)
    # torch's float32 grid decides between two pixels that are equally near.
    return 255 if most and "nearest" in name else most


def few(folder, transform):
    dataset = ImageFolder(folder, transform)
    dataset.samples = [dataset.samples[i] for i in (0, 1, 4, 10)]
    return dataset


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind in TYPES for name in augmentations.fixed(kind)]
)
def test_fixed_parameters_give_torchvisions_pixels(folder, kind, name, monkeypatch):
    dataset = few(folder, composed(kind, augmentations.fixed(kind)[name]))
    for simd in _core.usable_simd():
        monkeypatch.setenv("FASTLOAD_SIMD", simd)
        assert_close(dataset, promise_for(dataset.transform, name))


@pytest.mark.parametrize("kind", TYPES)
def test_augmentations_in_any_order_with_crops_and_flips(folder, kind):
    t, rows = TYPES[kind][0], augmentations.fixed(kind)
    names = [
        "blur",
        "bilinear affine",
        "contrast 0.37",
        "sharpness 0.37",
        "autocontrast",
        "hue 0.31",
    ]
    steps = [t.CenterCrop(50), t.RandomHorizontalFlip(1), t.RandomVerticalFlip(1), t.Grayscale()]
    steps += [rows[name] for name in names]
    shuffler = random.Random(0)
    for _ in range(12):
        chosen = shuffler.sample(steps, 5)
        is_exact = is_pillows(kind) and rows["blur"] not in chosen
        assert_close(few(folder, composed(kind, *chosen)), 0 if is_exact else 255, mean=1)


def test_a_crop_after_a_flip_and_an_adjustment_of_the_whole_image(folder):
    steps = [
        v1.RandomHorizontalFlip(1),
        v1.RandomEqualize(1),
        v1.Pad((0, 0, 40, 0)),
        v1.CenterCrop(30),
    ]
    assert_close(few(folder, composed("v1 on PIL", *steps)))


def test_a_warp_after_normalize_fills_with_normalised_values(folder):
    warp = v1.RandomRotation((25, 25), Mode.BILINEAR, fill=[-1, 0, 2])
    transform = v1.Compose([v1.ToTensor(), v1.Normalize(MEAN, STD), warp])
    assert_close(few(folder, transform), 0.1, mean=0.05)


def drawn(file, transform, count):
    """Each image with its plan."""
    torch.manual_seed(0)
    iterator = iter(DataLoader(dataset_of([file] * count, transform, file.parent), count))
    key, source = _seeds.derive(iterator._base_seed, 0, 0), Image.open(file).convert("RGB")
    for position, image in enumerate(next(iterator)[0]):
        yield source, image, plans_of(transform, source.size[::-1], key, [position])[0]


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("mode", [Mode.NEAREST, Mode.BILINEAR])
def test_a_perspective_is_torchvisions_for_the_same_corners(subject, kind, mode):
    transform = composed(kind, TYPES[kind][0].RandomPerspective(0.7, 1, mode, fill=1))
    for source, image, (step,) in drawn(subject, transform, 8):
        right, bottom = source.width - 1, source.height - 1
        corners = np.array([[0, 0, 1], [right, 0, 1], [right, bottom, 1], [0, bottom, 1]])
        moved = corners @ np.linalg.inv(step["matrix"].reshape(3, 3)).T
        draws = map(torch.tensor, (moved[:, :2] / moved[:, 2:]).round().astype(int).reshape(8, 1))
        with mock.patch("torch.randint", lambda *_, draws=draws, **__: next(draws)):
            apart = (in_levels(image) - in_levels(transform(source))).abs()
        assert apart.mean() <= (0 if is_pillows(kind) else 0.3)


@pytest.mark.parametrize("value", [0, (0.5, -1, 2)])
@pytest.mark.parametrize("flips", [0, 1])
def test_erasing_paints_its_box_and_nothing_else(subject, value, flips):
    before = v1.Compose([v1.ToTensor(), v1.Normalize(MEAN, STD)])
    transform = v1.Compose([before, v1.RandomErasing(1, value=value), v1.RandomVerticalFlip(flips)])
    for source, image, plan in drawn(subject, transform, 8):
        step = plan[plan["kind"] == StepKind.ERASE][0]
        box = [*step["erased_at"], *step["erased_size"]]
        expected = v1.functional.erase(before(source), *box, torch.tensor(value).view(-1, 1, 1))
        torch.testing.assert_close(
            image, expected.flip(1) if flips else expected, atol=1e-5, rtol=0
        )
        assert flips or torch.equal(image == 0, expected == 0)


def test_erasing_noise_is_normal(subject):
    erasing = v1.RandomErasing(1, (0.5, 0.6), (0.8, 0.9), "random")
    images = ours(subject, v1.Compose([v1.ToTensor(), v1.Normalize(-99, 1), erasing]), 200)
    noise = images[images < 50].double()
    assert stats.kstest(noise, "norm").pvalue > 1e-3
    assert (noise.abs() > 3.6).sum() == pytest.approx(2 * stats.norm.sf(3.6) * len(noise), rel=0.3)


@pytest.mark.parametrize("kind", [kind for kind in TYPES if kind != "v1 on floats"])
@pytest.mark.parametrize("policy", ["RandAugment", "TrivialAugmentWide"])
def test_a_policy_gives_the_very_results_that_torchvisions_can(subject, kind, policy):
    options = (
        {"num_ops": 1, "magnitude": 13} if policy == "RandAugment" else {"num_magnitude_bins": 3}
    )
    transform = composed(
        kind, getattr(TYPES[kind][0], policy)(**options, interpolation=Mode.BILINEAR)
    )
    most = 0 if is_pillows(kind) else 0.6
    assert_same_sets(ours(subject, transform, 900), theirs(subject, transform, 900), most)


def assert_same_sets(first, second, most):
    first, second = (in_levels(x).flatten(1).unique(dim=0) for x in (first, second))
    apart = torch.cdist(first, second, p=1) / first.shape[1]
    assert max(apart.amin(0).max(), apart.amin(1).max()) <= most


@pytest.mark.parametrize("name", [x for x in timm_policies.NAME_TO_OP if x != "GaussianBlurRand"])
def test_each_of_timms_operations(subject, name):
    hparams = {"translate_const": 11, "img_mean": (124, 116, 104)}
    transform = v1.Compose([timm_policies.AugmentOp(name, 1, 7.3, hparams), v1.PILToTensor()])
    most = 0.4 if PILLOW_SIMD or "Shear" in name else 0  # A shear's slope goes by way of an angle.
    assert_same_sets(ours(subject, transform, 60), theirs(subject, transform, 60), most)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (kind, name)
        for kind in ("v1 on PIL", "v1 on floats", "v2 on uint8")
        for name in augmentations.random(kind)
        if kind != "v1 on floats" or "nois" in name or "Erasing" in name
    ],
)
def test_draws_have_torchvisions_distribution(subject, kind, name):
    transform = composed(kind, augmentations.random(kind)[name])
    images = (in_levels(x(subject, transform, distributions.DRAWS)) for x in (ours, theirs))
    assert distributions.are_alike(*images)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (v1.RandomRotation((-10, 60)), v1.RandomRotation((-10, 45))),
        (v1.RandomGrayscale(0.3), v1.RandomGrayscale(0.45)),
        (v1.RandAugment(2, 20), v1.RandAugment(1, 20)),
    ],
)
def test_the_comparison_of_distributions_can_tell_them_apart(subject, first, second):
    images = (ours(subject, composed("v1 on PIL", x), distributions.DRAWS) for x in (first, second))
    assert not distributions.are_alike(*images)


TIMM_TRAINING = {
    "default": {"interpolation": "random", "vflip": 0.2},
    "RandAugment": {
        "auto_augment": "rand-m9-mstd0.5-inc1",
        "interpolation": "bicubic",
        "re_prob": 0.25,
        "re_mode": "pixel",
    },
    "weighted": {"auto_augment": "rand-m7-mstd101-n3-p0.9-tweights", "scale": (0.9, 1)},
    "AutoAugment": {"auto_augment": "v0-mstd0.5", "scale": (0.9, 1)},
    "3a": {"auto_augment": "3a", "scale": (0.9, 1), "color_jitter": 0.1},
    "erasing": {"re_prob": 0.8, "re_mode": "rand", "re_count": 3, "color_jitter": None},
    "blur and grey": {"grayscale_prob": 0.3, "gaussian_blur_prob": 0.5, "color_jitter_prob": 0.5},
    "bytes": {"use_prefetcher": True},
    "keeping the ratio": {"train_crop_mode": "rkrc", "color_jitter": None},
}


@pytest.mark.parametrize("name", TIMM_TRAINING)
def test_timms_training_transforms_have_timms_distribution(subject, name):
    transform = timm_data.create_transform(24, is_training=True, **TIMM_TRAINING[name])
    images = [x(subject, transform, distributions.DRAWS) for x in (ours, theirs)]
    assert distributions.are_alike(*(x * 58 if x.is_floating_point() else x for x in images))


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
def test_timms_evaluation_transforms(folder, crop_mode):
    transform = timm_data.create_transform(
        (3, 40, 56), interpolation="bicubic", crop_mode=crop_mode
    )
    dataset = ImageFolder(folder, transform)
    images = images_of(epoch(DataLoader(dataset, 8, engine="cpu")))
    apart = levels_apart(images, torch.stack([image for image, _ in dataset]), transform)
    assert apart.max() <= 2.001 * PILLOW_SIMD


def everything():
    steps = [v2.RandomResizedCrop(40), v2.RandAugment(3, interpolation=Mode.BICUBIC)]
    steps += [v2.ColorJitter(0.4, 0.4, 0.4, 0.2), v2.GaussianBlur(5), v2.ToImage()]
    steps += [
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(MEAN, STD),
        v2.RandomErasing(value="random"),
    ]
    return v2.Compose(steps)


def test_the_bits_do_not_depend_on_threads_layout_or_instruction_set(folder, monkeypatch):
    dataset = ImageFolder(folder, everything())
    expected = images_of(epoch(DataLoader(dataset, 8, threads=1)))
    monkeypatch.setenv("FASTLOAD_SIMD", "portable")
    assert torch.equal(
        images_of(epoch(DataLoader(dataset, 5, threads=3, channels_last=True))), expected
    )
    assert torch.equal(
        images_of(epoch(DataLoader(dataset, 8, dtype=torch.float16))), expected.half()
    )


@needs_dali
def test_without_triton_dali_declines_what_it_cannot_do(folder, no_triton):
    with pytest.raises(RuntimeError, match="does more than crop, pad, flip, resize"):
        iter(DataLoader(ImageFolder(folder, everything()), engine="dali"))


@pytest.mark.parametrize(
    ("first", "obstacle"),
    [
        (v1.RandomRotation(40, Mode.BILINEAR, expand=True), None),
        (v1.RandomAffine(9, (0.2, 0.2), shear=20, interpolation=Mode.BILINEAR), None),
        (v1.RandomPerspective(0.3), None),
        (v1.ColorJitter(0.3, 0.3), None),
        (v1.GaussianBlur(9), "Blur comes before any resize"),
        (v1.TrivialAugmentWide(), "chosen at random comes before any resize"),
    ],
)
def test_the_cache_serves_what_comes_before_the_resize_if_size_is_nothing_to_it(
    tree, cache, first, obstacle
):
    dataset = ImageFolder(tree, v1.Compose([first, v1.Resize((64, 64)), v1.PILToTensor()]))
    loader = DataLoader(dataset, 4, cache=cache)
    with pytest.warns(UserWarning, match=obstacle) if obstacle else contextlib.nullcontext():
        images = images_of(epoch(loader))
    assert loader.stats().cache_hits == (0 if obstacle else 12)
    assert (images.float() - images_of(epoch(DataLoader(dataset, 4)))).abs().mean() < 1.5
