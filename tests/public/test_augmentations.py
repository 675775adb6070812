"""Warps, colour changes, erasing and policies, against torchvision's and timm's own."""

import random

import pytest
import torch
from torchvision import transforms as v1
from torchvision.datasets import MNIST, ImageFolder
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2

from support import augmentations
from support.augmentations import TYPES, composed
from support.common import (
    MEAN,
    PILLOW_SIMD,
    STD,
    StockLoader,
    assert_same,
    dataset_of,
    epoch,
    images_of,
    levels_apart,
    needs_dali,
    next_draws,
    once_filled,
)
from support.exactness import bound_of_transform
from support.pipelines import arrays
from support.private.cli import photo_like
from support.private.decoding import _core

from fastload import DataLoader

timm_data = pytest.importorskip("timm.data")
timm_policies = pytest.importorskip("timm.data.auto_augment")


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


def assert_torchs_batches(dataset, mean=0, count=120):
    """For one seed, within `mean` levels on average, and with the generators left alike."""
    sampler = [index % len(dataset) for index in range(count)]
    loader = DataLoader(dataset, sampler=sampler, engine="cpu")
    assert "no worker processes" in str(loader.explain())
    ours, after = epoch(loader), next_draws()
    theirs = epoch(StockLoader(dataset, sampler=sampler))
    assert after == next_draws()
    for (found, _), (expected, _) in zip(ours, theirs, strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        if mean:
            assert (in_levels(found) - in_levels(expected)).abs().mean() <= mean
        else:
            assert torch.equal(found, expected)


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind in TYPES for name in augmentations.random(kind)]
)
def test_a_seed_gives_torchvisions_random_choices(folder, kind, name):
    dataset = few(folder, composed(kind, augmentations.random(kind)[name]))
    is_exact = (is_pillows(kind) and "Blur" not in name) or "Erasing" in name
    assert_torchs_batches(dataset, 0 if is_exact else 2, 120 if "PIL" in kind else 24)


@pytest.mark.parametrize("t", [v1, v2])
def test_a_grey_image_draws_the_changes_that_it_ignores(t):
    dataset = arrays(MNIST, 40)
    dataset.transform = t.Compose(
        [t.ColorJitter(0.3, 0, 0.5, 0.2), t.RandAugment(), t.PILToTensor()]
    )
    assert_torchs_batches(dataset, PILLOW_SIMD)


@pytest.mark.parametrize("t", [v1, v2])
def test_a_policys_shift_is_torchs_where_it_lies_beside_a_whole_pixel(tmp_path, t):
    photo_like(0, (331, 662)).save(tmp_path / "a.png")
    transform = t.Compose([t.RandAugment(1, 9), t.CenterCrop(40), t.PILToTensor()])
    assert_torchs_batches(dataset_of([tmp_path / "a.png"], transform, tmp_path), PILLOW_SIMD, 60)


@pytest.mark.parametrize("kind", ["v1 on uint8", "v2 on floats"])
def test_a_nearest_warp_of_a_tensor_is_left_to_torch(folder, kind):
    t = TYPES[kind][0]
    dataset = few(folder, composed(kind, t.CenterCrop(60), t.RandomRotation(90)))
    assert_same(epoch(DataLoader(dataset, 4, engine="cpu")), epoch(StockLoader(dataset, 4)))


@pytest.mark.parametrize("t", [v1, v2])
@pytest.mark.parametrize("value", [0, (0.5, -1, 2), "random"])
def test_erasing_after_normalize_is_exact(folder, t, value):
    steps = [v1.ToTensor(), v1.Normalize(MEAN, STD), t.RandomErasing(0.8, value=value)]
    assert_torchs_batches(few(folder, v1.Compose(steps)), count=24)


@pytest.mark.filterwarnings("ignore:fastload")
def test_noise_that_is_normalized_afterwards_is_exact(folder):
    steps = [v1.CenterCrop(60), v1.ToTensor(), v1.RandomErasing(value="random")]
    dataset = few(folder, v1.Compose([*steps, v1.Normalize(MEAN, STD)]))
    assert_same(epoch(DataLoader(dataset, 4)), epoch(StockLoader(dataset, 4)))


@pytest.mark.parametrize("name", timm_policies.NAME_TO_OP)
def test_each_of_timms_operations(folder, name):
    hparams = {"translate_const": 11, "img_mean": (124, 116, 104), "magnitude_std": 4}
    operation = timm_policies.AugmentOp(name, 0.8, 7.3, {**hparams, "magnitude_max": 13})
    dataset = few(folder, v1.Compose([operation, v1.PILToTensor()]))
    assert_torchs_batches(dataset, 0.4 * PILLOW_SIMD, 24)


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
def test_a_seed_gives_timms_training_batches(folder, name):
    transform = timm_data.create_transform(24, is_training=True, **TIMM_TRAINING[name])
    rounds = PILLOW_SIMD or name == "blur and grey"  # torchvision blurs a PIL image as a tensor.
    assert_torchs_batches(few(folder, transform), 2 * rounds, 200)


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
    ("first", "is_shrunk"),
    [
        (v1.RandomRotation(40, Mode.BILINEAR, expand=True), True),
        (v1.RandomAffine(9, (0.2, 0.2), shear=20, interpolation=Mode.BILINEAR), True),
        (v1.RandomPerspective(0.3), True),
        (v1.ColorJitter(0.3, 0.3), True),
        (v1.GaussianBlur(9), False),
        (v1.TrivialAugmentWide(), False),
    ],
)
def test_a_smaller_copy_serves_only_steps_that_mean_the_same_at_any_size(
    tree, cache, first, is_shrunk
):
    dataset = ImageFolder(tree, v1.Compose([first, v1.Resize((64, 64)), v1.PILToTensor()]))
    images = images_of(once_filled(DataLoader(dataset, 4, cache=cache, cache_resolution=256)))
    levels = (images.float() - images_of(epoch(DataLoader(dataset, 4)))).abs().mean()
    assert levels < 1.5 and (levels > 0) == is_shrunk


@pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="torch fuses no sums"
)
@pytest.mark.parametrize("t", [v1, v2])
def test_blends_of_bytes_have_torchs_bits_so_that_a_threshold_magnifies_nothing(folder, t, simd):
    steps = [t.ColorJitter(0.9, 0, 0.9), t.RandomAdjustSharpness(1.54), t.RandomAutocontrast()]
    transform = t.Compose([t.CenterCrop(64), t.PILToTensor(), *steps, t.RandomSolarize(128, 1)])
    assert_torchs_batches(ImageFolder(folder, transform), count=24)
