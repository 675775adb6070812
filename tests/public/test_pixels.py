"""The cpu engine gives torchvision's pixels."""

import functools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2

from support.common import (
    MEAN,
    PILLOW_SIMD,
    STD,
    StockLoader,
    assert_same,
    crop_transform,
    dataset_of,
    epoch,
    images_of,
    levels_apart,
    needs_libjpeg,
    train_transform,
    with_torchvisions,
)
from support.exactness import bound_of_transform
from support.pipelines import PIPELINES
from support.private.cli import photo_like
from support.private.decoding import _core
from support.private.engines import pillow

from fastload import DataLoader


def assert_within_promise(dataset, **options):
    most = bound_of_transform(dataset.transform) * (1 + PILLOW_SIMD)  # It rounds both passes.
    for ours, theirs in with_torchvisions(dataset, engine="cpu", **options):
        apart = levels_apart(ours, theirs, dataset.transform)
        assert apart.max() <= most + 1e-3 if most else torch.equal(ours, theirs)
        assert apart.mean() <= 0.3


@pytest.mark.parametrize("name", PIPELINES)
def test_each_pipeline_gives_torchvisions_pixels(folder, name):
    assert_within_promise(ImageFolder(folder, PIPELINES[name]), batch_size=7)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("name", [name for name in PIPELINES if "v2" not in name])
def test_each_instruction_set_gives_the_same_bits(folder, name, channels_last, monkeypatch):
    def run():
        return DataLoader(ImageFolder(folder, PIPELINES[name]), 8, channels_last=channels_last)

    expected = epoch(run())
    for simd in _core.usable_simd()[:-1]:
        monkeypatch.setenv("FASTLOAD_SIMD", simd)
        assert simd in str(run().explain()).lower().replace("-", "")
        assert_same(epoch(run()), expected)


@pytest.mark.parametrize("mode", [Mode.BILINEAR, Mode.BICUBIC])
def test_real_photos_give_torchvisions_pixels(simd, shared_data, tmp_path, mode):
    files = sorted((shared_data / "photos").iterdir())
    crop = v1.RandomResizedCrop(224, interpolation=mode)
    transform = v1.Compose([crop, *train_transform().transforms[1:]])
    assert_within_promise(dataset_of(files, transform, tmp_path), batch_size=64)


@pytest.mark.parametrize(
    "tail",
    [
        [v1.ToTensor()],
        [v1.ToTensor(), v1.Normalize(0.5, 0.5, inplace=True)],
        [v1.ToTensor(), v1.Normalize(MEAN, STD), v1.Normalize([0.1], [-3.0])],
        [v1.ToTensor(), v1.Normalize(torch.tensor(MEAN), torch.tensor(STD))],
        [v1.PILToTensor()],
        [v1.PILToTensor(), v1.ConvertImageDtype(torch.float64), v1.Normalize(MEAN, STD)],
        [v2.ToImage(), v2.ToDtype(torch.uint8, scale=True), v2.ToPureTensor()],
        [v2.ToImage(), v2.ToDtype(torch.float32), v2.Normalize([120] * 3, [60] * 3)],
        [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)],
        [v2.ToImage(), v2.ToDtype(torch.float16, scale=True), v2.Normalize(MEAN, STD)],
        [v2.PILToTensor(), v2.ToDtype({"others": torch.bfloat16}, scale=True)],
    ],
    ids=lambda tail: "-".join(type(step).__name__ for step in tail),
)
@pytest.mark.parametrize("channels_last", [False, True])
def test_conversions_match_to_the_last_bit(folder, tail, channels_last):
    dataset = ImageFolder(folder, v1.Compose([v1.CenterCrop((37, 53)), *tail]))
    loader = DataLoader(dataset, 10, engine="cpu", channels_last=channels_last)
    assert_same(epoch(loader), epoch(StockLoader(dataset, 10)))


def test_a_batch_too_large_for_the_caches_is_exact_too(folder):
    dataset = ImageFolder(folder, crop_transform(200))
    assert_same(epoch(DataLoader(dataset, 24, engine="cpu")), epoch(StockLoader(dataset, 24)))


@needs_libjpeg
def test_ordinary_jpegs_never_reach_pillow(folder, monkeypatch):
    monkeypatch.setattr(pillow, "decode", lambda file: pytest.fail(f"{file} went to Pillow"))
    assert len(images_of(DataLoader(ImageFolder(folder, train_transform()), 8))) == 24


seeded = functools.partial(settings, derandomize=True, deadline=None, database=None)
sides = st.integers(1, 90)


@seeded(max_examples=150)
@given(
    sides,
    sides,
    sides,
    sides,
    st.sampled_from([0, 1, 2]),
    st.booleans(),
    st.sampled_from(["RGB", "L"]),
)
def test_any_window_of_a_jpeg_equals_a_full_decode(
    tmp_path_factory, width, height, crop_width, crop_height, subsampling, progressive, mode
):
    root = tmp_path_factory.mktemp("window")
    noise = np.random.default_rng(width).integers(0, 256, (height, width, 3), dtype=np.uint8)
    Image.fromarray(noise).convert(mode).save(
        root / "a.jpg", subsampling=subsampling, progressive=progressive
    )
    crop = v1.RandomCrop((min(crop_height, height), min(crop_width, width)))
    dataset = dataset_of([root / "a.jpg"] * 8, v1.Compose([crop, v1.PILToTensor()]), root)
    assert_within_promise(dataset, batch_size=8)


@seeded(max_examples=300)
@given(
    st.tuples(st.integers(1, 400), st.integers(1, 400)),
    st.tuples(st.integers(8, 130), st.integers(8, 130)),
    st.sampled_from([Mode.NEAREST, Mode.NEAREST_EXACT, Mode.BILINEAR, Mode.BICUBIC]),
    st.sampled_from([None, v1, v2]),
)
def test_any_resize_of_black_and_white_noise_matches(tmp_path_factory, old, new, mode, on_tensors):
    root = tmp_path_factory.mktemp("resize")
    noise = np.random.default_rng(old).integers(0, 2, (*old, 3), dtype=np.uint8) * 255
    Image.fromarray(noise).save(root / "a.bmp")
    steps = [(on_tensors or v1).Resize(new, mode), v1.PILToTensor()]
    transform = v1.Compose(steps[::-1] if on_tensors else steps)
    assert_within_promise(dataset_of([root / "a.bmp"], transform, root))


@pytest.mark.parametrize("size", [(2, 900), (900, 2), (7, 3000)])
def test_a_sliver_of_an_image_matches(tmp_path, size):
    noise = np.random.default_rng(0).integers(0, 2, (*size[::-1], 3), dtype=np.uint8) * 255
    Image.fromarray(noise).save(tmp_path / "a.png")
    transform = v1.Compose([v1.Resize((400, 40), Mode.BICUBIC), v1.PILToTensor()])
    assert_within_promise(dataset_of([tmp_path / "a.png"], transform, tmp_path))


@pytest.mark.parametrize("t", [v1, v2])
@pytest.mark.parametrize("mode", ["reflect", "symmetric"])
def test_padding_wider_than_the_image_reflects_again(tmp_path, t, mode):
    photo_like(0, (7, 5)).save(tmp_path / "a.png")
    crop = t.RandomCrop(40, padding=(3, 1, 9, 2), pad_if_needed=True, padding_mode=mode)
    dataset = dataset_of([tmp_path / "a.png"] * 16, t.Compose([crop, t.PILToTensor()]), tmp_path)
    assert_within_promise(dataset, batch_size=16)


def test_without_a_fixed_size_equal_images_stack_and_others_raise(folder, tmp_path):
    files = sorted(folder.glob("*/*.jpg"))
    transform = v1.Compose([v1.RandomHorizontalFlip(p=1), v1.ToTensor()])
    dataset = dataset_of([*files[::6], *files[:4]], transform, tmp_path)
    ours, theirs = iter(DataLoader(dataset, 4, engine="cpu")), iter(StockLoader(dataset, 4))
    assert_same(next(ours), next(theirs))
    with pytest.raises(RuntimeError, match="stack expects each tensor to be equal size"):
        next(ours)


def test_a_short_side_resize_keeps_each_images_shape(folder):
    assert_within_promise(ImageFolder(folder, v1.Compose([v1.Resize(50), v1.ToTensor()])))


@pytest.mark.parametrize("subsampling", [0, 1, 2])
@pytest.mark.parametrize(
    "steps",
    [
        [v1.RandomResizedCrop(48)],
        [v1.Resize(60), v1.CenterCrop(48)],
        [v1.RandomHorizontalFlip(), v1.RandomVerticalFlip(), v1.RandomCrop(333), v1.Resize(40)],
    ],
)
def test_approximate_decode_is_close_but_only_when_asked_for(tmp_path, steps, subsampling):
    photo_like(0, (803, 611)).save(tmp_path / "a.jpg", quality=95, subsampling=subsampling)
    transform = v1.Compose([*steps, v1.PILToTensor()])
    dataset = dataset_of([tmp_path / "a.jpg"] * 16, transform, tmp_path)
    for ours, theirs in with_torchvisions(dataset, batch_size=16, approximate_decode=True):
        assert 0.1 < levels_apart(ours, theirs, transform).mean() < 2.5


def test_approximate_decode_leaves_a_crop_in_pixels_exact(folder):
    dataset = ImageFolder(folder, crop_transform(16))
    loader = DataLoader(dataset, 8, approximate_decode=True)
    assert_same(epoch(loader), epoch(StockLoader(dataset, 8)))


NORMALISED = [v1.CenterCrop(40), v1.ToTensor(), v1.Normalize((0.4, 0.5, 0.3), (0.2, 0.3, 0.25))]
FILLS = {
    "zero": [v1.Pad(3)],
    "between two levels": [v1.Pad(3, 0.37)],
    "zero, and more arithmetic": [v1.Pad(3), v1.Normalize(0.3, 0.7)],
    "noise before a flip": [v1.RandomErasing(1, value="random"), v1.RandomVerticalFlip(1)],
    "a box": [v1.RandomErasing(1, value=0.37)],
    "noise, and more arithmetic": [v1.RandomErasing(1, value="random"), v1.Normalize(0.3, 0.7)],
}


@pytest.mark.parametrize(
    "then", [None, lambda x: x * 1.7 + 0.1, lambda x: x[:, 2:], lambda x: x.flip(1)]
)
@pytest.mark.parametrize("name", FILLS)
def test_a_fill_on_floats_is_exact(folder, name, then):
    steps = v1.Compose(NORMALISED + FILLS[name])
    dataset = ImageFolder(folder, (lambda x: then(steps(x))) if then else steps)
    assert_same(epoch(DataLoader(dataset, 8, engine="cpu")), epoch(StockLoader(dataset, 8)))
