"""The native JPEG and PNG decoders against the stock loader, and the JPEG index."""

import io
import os
import struct
import subprocess
import sys
import warnings
import zlib
from unittest import mock

import numpy as np
import psutil
import pytest
from PIL import Image
from torchvision import transforms as v1

from support.common import StockLoader, assert_same, build, dataset_of, epoch, train_transform
from support.private.decoding import _core, jpeg_index, pillow

from fastload import DataLoader

WHOLE = v1.PILToTensor()
TOP = v1.Compose([v1.Pad((0, 0, 0, 100)), v1.CenterCrop(200), v1.PILToTensor()])


@pytest.fixture
def only_native(monkeypatch):
    monkeypatch.setattr(pillow, "decode", mock.Mock(side_effect=AssertionError("went to Pillow")))


def picture(seed=0, size=(203, 157)):
    noise = np.random.default_rng(seed).integers(0, 256, (40, 50, 3), np.uint8)
    return Image.fromarray(noise).resize(size, Image.BICUBIC)


def encoded(image, format="JPEG", **options):
    stream = io.BytesIO()
    image.save(stream, format, **options)
    return stream.getvalue()


def dataset_with(contents, transform, root):
    for number, data in enumerate(contents):
        (root / f"{number}.jpg").write_bytes(data)
    return dataset_of([root / f"{n}.jpg" for n in range(len(contents))], transform, root)


def outcome(loader):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return [images.numpy().tobytes() for images, _ in loader]
        except Exception as error:
            return type(error)


def assert_each_is_stocks(contents, transform, root):
    """Returns how many raise an error."""
    errors = 0
    for number, data in enumerate(contents):
        dataset = dataset_with([data], transform, root)
        expected = outcome(StockLoader(dataset))
        assert outcome(DataLoader(dataset)) == expected, number
        errors += isinstance(expected, type)
    return errors


def varied_jpegs():
    return [
        encoded(picture(n).convert(mode), subsampling=sampling, quality=quality, **options)
        for n, (mode, sampling) in enumerate([("L", 0), ("RGB", 0), ("RGB", 1), ("RGB", 2)])
        for quality, options in [
            (30, {}),
            (97, {"optimize": True}),
            (90, {"restart_marker_blocks": 3}),
            (95, {"restart_marker_rows": 4}),
        ]
    ]


@pytest.mark.parametrize("transform", [WHOLE, v1.Compose([v1.CenterCrop((51, 77)), WHOLE])])
def test_baseline_jpegs_have_pillows_pixels_in_every_epoch(simd, only_native, tmp_path, transform):
    dataset = dataset_with(varied_jpegs(), transform, tmp_path)
    loader, expected = DataLoader(dataset, 8), epoch(StockLoader(dataset, 8))
    assert_same(epoch(loader), expected)
    assert_same(epoch(loader), expected)


def test_real_photos_have_pillows_pixels(simd, only_native, shared_data, tmp_path):
    dataset = dataset_of(sorted((shared_data / "photos").iterdir())[::3], WHOLE, tmp_path)
    assert_same(epoch(DataLoader(dataset)), epoch(StockLoader(dataset)))


@pytest.mark.parametrize("size", [37, 96, 224])
def test_every_version_gives_the_same_batches(monkeypatch, tmp_path, size):
    dataset = dataset_with(varied_jpegs(), train_transform(size), tmp_path)
    expected = epoch(DataLoader(dataset, 8))
    for name in _core.usable_simd():
        monkeypatch.setenv("FASTLOAD_SIMD", name)
        assert_same(epoch(DataLoader(dataset, 8)), expected)


@pytest.mark.parametrize("transform", [WHOLE, TOP])
def test_a_damaged_jpeg_gives_what_the_stock_loader_gives(tmp_path, transform):
    random, damaged = np.random.default_rng(0), []
    for sound in varied_jpegs():
        at = int(random.integers(700, len(sound) - 10))
        damaged += [
            sound[:at],
            sound[:at] + b"\xff\xd9",
            sound[:at] + sound[at + 5 :],
            sound[:at] + bytes([sound[at] ^ 16]) + sound[at + 1 :],
        ]
    assert 16 <= assert_each_is_stocks(damaged, transform, tmp_path) < 32


def test_a_file_that_changes_but_keeps_its_size_and_time_gets_a_new_index(only_native, tmp_path):
    versions = [encoded(picture(seed), quality=95).ljust(50_000, b"\0") for seed in (101, 102)]
    dataset = dataset_with(versions[:1], TOP, tmp_path)
    loader, file = DataLoader(dataset), tmp_path / "0.jpg"
    epoch(loader)
    before, stamp = loader.stats().jpeg_index.files, file.stat().st_mtime_ns
    file.write_bytes(versions[1])
    os.utime(file, ns=(stamp, stamp))
    assert_same(epoch(loader), epoch(StockLoader(dataset)))
    assert loader.stats().jpeg_index.files == before + 1


def test_the_index_is_small_and_is_shown_in_stats(tmp_path):
    files = [encoded(picture(seed, (600, 400)), quality=95) for seed in range(110, 114)]
    loader = DataLoader(dataset_with(files, train_transform(), tmp_path), 2)
    files_before, bytes_before, *_ = _core.jpeg_index_usage()
    for _ in range(2):
        epoch(loader)
        index = loader.stats().jpeg_index
        assert index.files == files_before + 4
        assert 0.01 < (index.bytes - bytes_before) / sum(map(len, files)) < 0.018
    assert f"JPEG index: {index.files:,} files" in str(loader.stats())


def test_building_a_cache_leaves_the_index_alone(tmp_path):
    (tmp_path / "tree" / "class").mkdir(parents=True)
    picture(120).save(tmp_path / "tree" / "class" / "0.jpg", quality=95)
    before = _core.jpeg_index_usage()
    build(tmp_path / "tree", tmp_path / "cache", 128)
    assert _core.jpeg_index_usage()[:2] == before[:2]


FORKED_READER = """
import os, sys, torch, fastload
from torchvision import datasets, transforms as T
dataset = datasets.ImageFolder(sys.argv[1], T.PILToTensor(), allow_empty=True)
dataset.samples = [(f"{sys.argv[1]}/{n}.jpg", 0) for n in range(20)]
if not os.fork():
    next(iter(fastload.DataLoader(torch.utils.data.Subset(dataset, [19]))))
    os._exit(0)
os.wait()
print(fastload._core.jpeg_index_usage()[0])
loader = fastload.DataLoader(dataset)
print(all(torch.equal(a[0], b[0]) for a, b in zip(loader, torch.utils.data.DataLoader(dataset))))
print(loader.stats().jpeg_index.bytes <= 10_000, loader.stats())
"""


def test_a_forked_process_fills_its_parents_index_and_a_full_one_costs_only_speed(tmp_path):
    files = [encoded(picture(seed, (600, 400)), quality=95) for seed in range(20)]
    dataset_with(files, WHOLE, tmp_path)
    small = "import fastload._runtime.jpeg_index as index; index.budget = lambda: 10_000\n"
    output = subprocess.check_output([sys.executable, "-c", small + FORKED_READER, tmp_path])
    assert output.split()[:3] == [b"1", b"True", b"True"]
    assert b"raise FASTLOAD_JPEG_INDEX_MB" in output


RANK = """
import sys
from fastload import _core
from fastload._runtime import jpeg_index
jpeg_index.start()
print(_core.jpeg_index_usage()[0], flush=True)
if sys.argv[1:]:
    import fastload, torchvision as v
    list(fastload.DataLoader(v.datasets.ImageFolder(sys.argv[1], v.transforms.PILToTensor())))
    print(_core.jpeg_index_usage()[0], flush=True)
    input()
"""


def test_the_ranks_of_a_job_share_one_index_and_other_jobs_do_not(tmp_path):
    (tmp_path / "class").mkdir()
    for seed in range(3):
        picture(seed, (600, 400)).save(tmp_path / "class" / f"{seed}.jpg", quality=95)
    job = os.environ | {"LOCAL_WORLD_SIZE": "2", "MASTER_PORT": "1"}
    command, pipes = [sys.executable, "-c", RANK], {"stdin": -1, "stdout": -1}
    with subprocess.Popen([*command, tmp_path], env=job, **pipes) as first:
        assert [int(first.stdout.readline()) for _ in range(2)] == [0, 3]
        assert int(subprocess.check_output(command, env=job)) == 3
        assert int(subprocess.check_output(command, env=job | {"MASTER_PORT": "2"})) == 0
        first.communicate(b"\n")


def test_the_budget_is_the_machines(monkeypatch):
    monkeypatch.setattr(jpeg_index.memory, "free_bytes", lambda: 1600)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert jpeg_index.budget() == 100
    monkeypatch.setenv("FASTLOAD_JPEG_INDEX_MB", "10")
    assert jpeg_index.budget() == 10_000_000
    monkeypatch.setenv("FASTLOAD_JPEG_INDEX_MB", "2GB")
    with pytest.raises(ValueError, match="FASTLOAD_JPEG_INDEX_MB is '2GB'"):
        jpeg_index.budget()


@pytest.mark.skipif(sys.platform != "linux", reason="counts the bytes that the process reads")
@pytest.mark.parametrize("cut", [0, 100], ids=["whole", "without its end"])
@pytest.mark.parametrize("kind", ["baseline", "large", "progressive", "png"])
def test_a_gigabyte_after_the_image_is_not_read(tmp_path, kind, cut):
    noise = np.random.default_rng(0).integers(0, 256, (500, 500, 3), np.uint8)
    image = Image.fromarray(noise) if kind in ("large", "png") else picture()
    options = {"quality": 100, "subsampling": 0, "progressive": kind == "progressive"}
    data = encoded(image, "PNG") if kind == "png" else encoded(image, **options)
    if cut and kind == "progressive":
        pytest.skip("Pillow itself searches the whole file for another scan")
    dataset = dataset_with([data[: len(data) - cut]], WHOLE, tmp_path)
    os.truncate(tmp_path / "0.jpg", 1 << 30)
    expected, before = outcome(StockLoader(dataset)), psutil.Process().io_counters().read_chars
    assert outcome(DataLoader(dataset)) == expected
    assert psutil.Process().io_counters().read_chars - before < 20e6


def test_a_header_that_is_longer_than_the_first_read_is_followed(only_native, tmp_path):
    data = encoded(picture(), icc_profile=bytes(900_000))
    dataset = dataset_with([data], WHOLE, tmp_path)
    assert_same(epoch(DataLoader(dataset)), epoch(StockLoader(dataset)))


def chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def png_of(colour, depth, before=b"", after=b"", rows=29):
    """Random samples under every kind of filter, in forms that Pillow cannot write."""
    width = (43 * {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[colour] * depth + 7) // 8
    random = np.random.default_rng(depth)
    lines = b"".join(bytes([y % 5]) + random.bytes(width) for y in range(rows))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 43, 29, depth, colour, 0, 0, 0))
    if colour == 3 and b"PLTE" not in before:
        header += chunk(b"PLTE", random.bytes(3 << depth))
    data = chunk(b"IDAT", zlib.compress(lines))
    return b"\x89PNG\r\n\x1a\n" + header + before + data + after + chunk(b"IEND", b"")


@pytest.mark.parametrize("transform", [WHOLE, v1.Compose([v1.CenterCrop((9, 20)), WHOLE])])
def test_pngs_have_pillows_pixels(only_native, tmp_path, transform):
    depths = {0: (1, 2, 4, 8), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}
    notes = chunk(b"gAMA", b"\0\0\x80\0") + chunk(b"iCCP", b"p\0\0" + zlib.compress(bytes(3000)))
    files = [png_of(colour, depth, notes) for colour in depths for depth in depths[colour]]
    files += [png_of(2, 8, chunk(b"tRNS", bytes(6))), png_of(3, 2, chunk(b"tRNS", b"\0"))]
    dataset = dataset_with(files, transform, tmp_path)
    assert_same(epoch(DataLoader(dataset, 4)), epoch(StockLoader(dataset, 4)))


def test_an_irregular_png_gives_what_the_stock_loader_gives(tmp_path):
    bomb = b"k\0\0" + zlib.compress(bytes(2 << 20))
    notes = [chunk(name, bomb) for name in (b"iCCP", b"zTXt")]
    notes += [chunk(name, b"") for name in (b"pHYs", b"sRGB", b"gAMA", b"tRNS", b"acTL", b"ABCD")]
    notes += [chunk(b"iTXt", b"k\0\1\0\0\0" + bomb[3:]), chunk(b"zTXt", b"k\0\1"), b"\0" * 12]
    notes += [chunk(b"tEXt", b"interlace\0yes"), chunk(b"tEXt", b"bbox\0x")]
    files = [png_of(2, 8, **{place: note}) for note in notes for place in ("before", "after")]
    sound = png_of(2, 8)
    files += [sound[:-30], sound[:-12], sound[:-99] + bytes(9) + sound[-90:], png_of(0, 16)]
    files += [png_of(2, 8, rows=20), png_of(2, 8, rows=40), png_of(3, 8, chunk(b"PLTE", bytes(9)))]
    assert assert_each_is_stocks(files, WHOLE, tmp_path) >= 10
