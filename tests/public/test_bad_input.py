"""Odd files give what torch's loader gives, and broken ones raise or are skipped."""

import io
import os
import random
import re
import struct
import warnings
from pathlib import Path

import psutil
import pytest
import torch
from PIL import Image, ImageFile, UnidentifiedImageError, features
from torchvision import transforms as v1

from support.common import (
    ENGINES,
    StockLoader,
    assert_same,
    copy_of,
    crop_transform,
    dataset_of,
    epoch,
    images_of,
    labels_of,
    levels_apart,
    train_transform,
)
from support.private.cli import photo_like

from fastload import DataLoader


def outcomes(loader):
    """Each batch's images, or the type of its error."""
    iterator = iter(loader)
    for _ in range(len(loader)):
        try:
            yield next(iterator)[0]
        except Exception as error:
            yield type(error)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "steps", [[v1.CenterCrop(99)], [v1.Resize(72), v1.CenterCrop(64)]], ids=["crop", "resize"]
)
def test_every_odd_file_gives_what_stock_gives(shared_data, tmp_path, engine, steps):
    files = sorted((shared_data / "odd").iterdir())
    assert len(files) > 100
    dataset = dataset_of(files, v1.Compose([*steps, v1.PILToTensor()]), tmp_path)
    pairs = outcomes(DataLoader(dataset, engine=engine)), outcomes(StockLoader(dataset))
    for file, ours, theirs in zip(files, *pairs, strict=True):
        if isinstance(theirs, type):
            assert ours is theirs, file
            continue
        apart = levels_apart(ours, theirs, dataset.transform)
        if engine == "dali":
            assert apart.mean() <= 1, file
        else:
            assert apart.max() <= (2 if len(steps) > 1 else 0), file
            assert apart.mean() <= 0.3, file


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("kind", "mode"),
    [("PNG", "RGBA"), ("PNG", "P"), ("GIF", "P"), ("WEBP", "RGB"), ("JPEG", "CMYK"), ("BMP", "1")],
)
def test_the_decoder_is_chosen_by_content(folder, tmp_path, engine, kind, mode):
    if kind == "WEBP" and not features.check("webp"):
        pytest.skip("this Pillow was built without WebP")
    dataset = copy_of(folder, tmp_path, crop_transform())
    for index in (0, 3, 4, 23):
        photo_like(index, (70, 60)).convert(mode).save(dataset.samples[index][0], kind)
    ours = epoch(DataLoader(dataset, 8, engine=engine))
    torch.testing.assert_close(ours, epoch(StockLoader(dataset, 8)))


def test_any_file_name_works(folder, tmp_path):
    names = ["a b.JPG", "żółć 猫.jpeg", os.fsdecode(b"\xff\xfe.jpg")]
    for name in names:
        (tmp_path / name).symlink_to(folder / "00" / "image.jpg")
    dataset = dataset_of([tmp_path / name for name in names], crop_transform(), tmp_path)
    dataset.samples.append((tmp_path / names[0], 3))
    assert_same(epoch(DataLoader(dataset, 4, engine="cpu")), epoch(StockLoader(dataset, 4)))


def test_clipped_16_bit_images_are_named_once(tmp_path):
    Image.new("I;16", (9, 9), 30_000).save(tmp_path / "deep.png")
    dataset = dataset_of([tmp_path / "deep.png"] * 3, v1.ToTensor(), tmp_path)
    with pytest.warns(UserWarning, match=r"deep\.png has more than 8 bits") as warning_log:
        assert_same(epoch(DataLoader(dataset)), epoch(StockLoader(dataset)))
    assert len(warning_log) == 1


def cut(share):
    return lambda path: path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])


def claim_size(path, side):
    contents = bytearray(path.read_bytes())
    struct.pack_into(">HH", contents, contents.index(b"\xff\xc0") + 5, side, side)
    path.write_bytes(contents)


DAMAGE = {
    "empty": (cut(0), UnidentifiedImageError),
    "cut in the header": (cut(0.005), OSError),
    "cut in the window": (cut(0.5), OSError),
    "cut below the window": (cut(0.95), OSError),
    "missing": (Path.unlink, FileNotFoundError),
    "a folder": (lambda path: path.unlink() or path.mkdir(), IsADirectoryError),
    "text": (lambda path: path.write_text("<html>404</html>"), UnidentifiedImageError),
    "too many pixels": (lambda path: claim_size(path, 60_000), Image.DecompressionBombError),
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", DAMAGE)
def test_a_broken_file_raises_at_its_batch_and_the_rest_follow(folder, tmp_path, engine, name):
    damage, error = DAMAGE[name]
    dataset = copy_of(folder, tmp_path, crop_transform(16))
    path = dataset.samples[5][0]
    damage(Path(path))
    with pytest.raises(error) as theirs:
        dataset[5]
    iterator = iter(DataLoader(dataset, 4, engine=engine))
    assert next(iterator)[1].tolist() == [0, 1, 2, 3]
    with pytest.raises(error, match=re.escape(path)) as ours:
        next(iterator)
    assert ours.type is theirs.type
    rest = StockLoader(dataset, 4, sampler=range(8, 24))
    torch.testing.assert_close(list(iterator), list(rest))


@pytest.mark.filterwarnings("ignore")
def test_randomly_damaged_jpegs_give_stocks_pixels_or_stocks_error(tmp_path):
    chance, files = random.Random(0), []
    styles = [{}, {"progressive": True}, {"restart_marker_blocks": 2}, {"subsampling": 0}]
    for number in range(600):
        stream = io.BytesIO()
        photo_like(0, (64, 96)).save(stream, "JPEG", **styles[number % 4])
        contents = bytearray(stream.getvalue())
        at = chance.randrange(len(contents))
        if number % 3 == 0:
            contents[at : at + 2] = bytes([0xFF, chance.randrange(0xC0, 0x100)])
        else:
            contents[at : at + chance.choice([1, 1, 40])] = chance.randbytes(chance.randrange(2))
        files.append(tmp_path / f"{number}.jpg")
        files[-1].write_bytes(contents)
    dataset = dataset_of(files, v1.Compose([v1.CenterCrop(40), v1.PILToTensor()]), tmp_path)
    pairs = outcomes(DataLoader(dataset, engine="cpu")), outcomes(StockLoader(dataset))
    for file, ours, theirs in zip(files, *pairs, strict=True):
        assert ours is theirs if isinstance(theirs, type) else torch.equal(ours, theirs), file


def test_load_truncated_images_is_honoured(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    dataset = copy_of(folder, tmp_path, crop_transform())
    cut(0.5)(Path(dataset.samples[5][0]))
    assert_same(epoch(DataLoader(dataset, 8, engine="cpu")), epoch(StockLoader(dataset, 8)))


def test_a_bomb_is_refused_before_it_takes_memory(folder, tmp_path):
    dataset = copy_of(folder, tmp_path, v1.ToTensor())
    claim_size(Path(dataset.samples[0][0]), 30_000)
    before = psutil.Process().memory_info().rss
    with pytest.raises(Image.DecompressionBombError):
        next(iter(DataLoader(dataset, sampler=[0])))
    assert psutil.Process().memory_info().rss - before < 50e6


def test_pillows_pixel_limit_is_the_one_in_force(folder, tmp_path, monkeypatch):
    loader = DataLoader(dataset_of([folder / "00/image.jpg"], crop_transform(), tmp_path))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 160 * 120 - 1)
    with pytest.warns(Image.DecompressionBombWarning):
        expected = epoch(loader)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    assert_same(epoch(loader), expected)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "steps",
    [
        [v1.RandomCrop(70), v1.ToTensor()],
        [v1.ToTensor(), v1.RandomCrop(70, padding=64, padding_mode="reflect")],
    ],
)
def test_an_image_too_small_for_the_transform_raises_torchvisions_error(
    folder, tmp_path, engine, steps
):
    dataset = copy_of(folder, tmp_path, v1.Compose(steps))
    with pytest.raises((ValueError, RuntimeError)) as theirs:
        dataset[3]
    iterator = iter(DataLoader(dataset, 2, sampler=range(6), engine=engine))
    next(iterator)
    with pytest.raises(
        theirs.type, match=re.escape(f"{theirs.value} (in {dataset.samples[3][0]})")
    ):
        next(iterator)
    assert labels_of(iterator) == [[4, 5]]


PATHS = [
    *({"engine": "cpu"}, {"engine": "cpu", "channels_last": True}),
    pytest.param({"engine": "dali"}, marks=ENGINES[1].marks),
    {"engine": "cpu", "collate_fn": lambda samples: torch.utils.data.default_collate(samples)},
    *({"engine": "stock"}, {"engine": "stock", "num_workers": 2, "persistent_workers": True}),
]


@pytest.mark.parametrize(
    "options", PATHS, ids=lambda options: "-".join([*options, options["engine"]])
)
def test_skip_drops_bad_files_and_keeps_labels_and_batch_count(folder, tmp_path, options):
    dataset = copy_of(folder, tmp_path, crop_transform())
    expected = images_of(StockLoader(dataset, 24))
    bad = [0, 1, 2, 3, 5, 11, 16, 17, 18, 19]
    for index, (damage, _) in zip(bad, [*DAMAGE.values()] * 2, strict=False):
        (cut(0.9) if index == 11 else damage)(Path(dataset.samples[index][0]))
    loader = DataLoader(dataset, 4, on_error="skip", **options)
    with warnings.catch_warnings(record=True) as warning_log:
        warnings.simplefilter("always")
        epochs = [list(loader), list(loader)]
    for batches in epochs:
        labels = labels_of(batches)
        assert labels == [[4], [4, 6, 7], [8, 9, 10], [12, 13, 14, 15], [12], [20, 21, 22, 23]]
        for images, indices in batches:
            torch.testing.assert_close(images, expected[indices])
    reported = " ".join(str(notice.message) for notice in warning_log)
    counts = [reported.count(f"{path} (") for path, _ in dataset.samples]
    assert counts == [int(index in bad) for index in range(24)]
    assert "Skipped: 10 so far" in str(loader.explain())


def test_a_skipped_file_draws_nothing(folder, tmp_path):
    dataset = copy_of(folder, tmp_path, train_transform())
    loader = DataLoader(dataset, 8, on_error="skip")
    others = images_of(epoch(StockLoader(dataset, 8, sampler=range(1, len(dataset)))))
    Path(dataset.samples[0][0]).unlink()
    with pytest.warns(UserWarning, match="Skipped"):
        assert torch.equal(images_of(epoch(loader)), others)


@pytest.mark.filterwarnings("ignore:fastload")
@pytest.mark.parametrize("engine", ["cpu", "stock"])
def test_skip_raises_when_nothing_loads(tmp_path, engine):
    dataset = dataset_of([tmp_path / f"{n}.jpg" for n in range(9)], crop_transform(), tmp_path)
    with pytest.raises(RuntimeError, match=r"no sample that loads.*0\.jpg"):
        next(iter(DataLoader(dataset, 2, on_error="skip", engine=engine)))


@pytest.mark.filterwarnings("ignore:fastload")
@pytest.mark.parametrize("engine", ["cpu", "stock"])
def test_skip_works_unbatched_and_inside_a_subset(folder, tmp_path, engine):
    dataset = copy_of(folder, tmp_path, crop_transform())
    Path(dataset.samples[7][0]).unlink()
    subset = torch.utils.data.Subset(dataset, [9, 7, 2])
    options = {"on_error": "skip", "engine": engine}
    assert [label for _, label in DataLoader(subset, None, **options)] == [9, 9, 2]
    assert labels_of(DataLoader(subset, 3, **options)) == [[9, 2]]


def test_skip_refuses_an_iterable_dataset():
    with pytest.raises(ValueError, match="IterableDataset"):
        DataLoader(torch.utils.data.ChainDataset([]), on_error="skip")
