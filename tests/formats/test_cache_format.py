"""The format is as docs/contributing/cache-format.md says, and every released version opens."""

import hashlib
import io
import json
import shutil
import struct
import zlib
from pathlib import Path

import lmdb
import pytest
import xxhash
from PIL import Image
from torchvision import transforms as v1

from support.common import (
    StockLoader,
    assert_same,
    build,
    crop_transform,
    epoch,
    images_of,
    pixels_of,
)
from support.own_datasets import Plain
from support.private.cache import VirtualFiles, inspection

from fastload import CachedDataset, DataLoader

RELEASED = Path(__file__).parent / "released_caches"


def read_by_the_specification(cache):
    """Uses nothing of fastload's, and goes through LMDB."""
    text = (cache / "manifest.json").read_bytes()
    manifest = json.loads(text)
    assert manifest["crc32"] == zlib.crc32(text.partition(b"\n")[2])
    (listing,) = manifest["listings"]

    def value(file, key):
        path = cache / file["name"]
        assert zlib.crc32(path.read_bytes()) == file["crc32"]
        with lmdb.open(str(path), subdir=False, readonly=True, lock=False) as db, db.begin() as txn:
            return txn.get(key.encode())[: file["values"].get(key, {}).get("bytes")]

    records = {}
    for file in (shard["file"] for shard in manifest["shards"]):
        for row in struct.iter_unpack("<QIIIIiiii16sBBB5x", value(file, "index")):
            records[row[9]] = file, row
    (names,) = manifest["names"]
    paths = value(names["file"], "paths").decode().split("\0")
    digests = [x for (x,) in struct.iter_unpack("16x16s", value(names["file"], "files"))]
    for path, digest in zip(paths, digests, strict=True):
        assert digest == xxhash.xxh3_128_digest(Path(names["root"], path).read_bytes())
    assert value(listing["file"], "paths").decode().split("\0") == paths

    for digest, label in struct.iter_unpack("<16sq", value(listing["file"], "samples")):
        file, (offset, block, start, length, checksum, _, _, height, width, *_) = records[digest]
        record = value(file, f"block/{block}")[start : start + length]
        assert record == (cache / file["name"]).read_bytes()[offset : offset + length]
        assert zlib.crc32(record) == checksum
        if listing["settings"]["codec"] == "raw":
            yield Image.frombytes("RGB", (width, height), record), label
            continue
        tiles = -(-width // 32) * -(-height // 16)
        offsets, jpeg = struct.unpack_from(f"<{tiles + 1}I", record), record[4 * tiles + 4 :]
        markers = [jpeg[end - 2 : end] for end in offsets[1:]]
        assert markers == [*(bytes([0xFF, 0xD0 + i % 8]) for i in range(tiles - 1)), b"\xff\xd9"]
        yield Image.open(io.BytesIO(jpeg)).crop((0, 0, width, height)), label


@pytest.mark.parametrize(("codec", "size"), [("jpeg", 100), ("raw", 10), ("raw", 700)])
def test_a_reader_written_from_the_specification_agrees(tree, cache, codec, size):
    build(tree, cache, size, codec)
    assert pixels_of(read_by_the_specification(cache)) == pixels_of(CachedDataset(cache))


@pytest.mark.parametrize("source", ["jpeg", "raw"])
@pytest.mark.parametrize(("version", "records"), [(1, 2), (2, 4), (3, 5)])
def test_a_cache_of_each_format_version_opens_whole(source, version, records):
    """These files were written by the first release of their format. Never make them again."""
    cache = RELEASED / f"version-{version}"
    assert inspection.verify(cache) == (records, [])
    dataset = CachedDataset(cache, source=source)
    assert (dataset.classes, dataset.targets) == (["only"], [0])
    image, _ = dataset[0]
    assert image.size == (53, 40)
    expected = json.loads((RELEASED / f"version-{version}.json").read_text())
    assert hashlib.sha256(image.tobytes()).hexdigest() == expected[source]
    dataset.transform = crop_transform(20)
    assert_same(epoch(DataLoader(dataset, engine="cpu")), epoch(StockLoader(dataset)))


def test_a_cache_of_format_version_2_stands_in_for_its_originals():
    virtual_files = VirtualFiles(RELEASED / "version-2")
    photo, mask = (
        virtual_files.find(f"/tmp/photos/own/{name}") for name in ("photo.jpg", "mask.png")
    )
    with Image.open(io.BytesIO(photo.contents())) as image:
        assert (image.size, image.mode, image.getexif()[0x0112]) == ((160, 120), "L", 6)
    expected = json.loads((RELEASED / "version-2.json").read_text())
    assert hashlib.sha256(mask.contents()).hexdigest() == expected["mask"]


@pytest.mark.parametrize("name", ["large.jpg", "whole.jpg", "mask.png"])
def test_a_cache_of_format_version_3_stands_in_for_its_originals(cache, name):
    """It has a shrunk copy of the first, and the others whole, the JPEG with entry points."""
    shutil.copytree(RELEASED / "version-3", cache)
    crop = v1.RandomResizedCrop(32, (0.5, 1)) if name == "large.jpg" else v1.CenterCrop(200)
    dataset = Plain([f"/tmp/photos/own/{name}"], v1.Compose([crop, v1.PILToTensor()]))
    with pytest.warns(UserWarning, match="gone"):
        images = images_of(epoch(DataLoader(dataset, cache=cache)))
    expected = json.loads((RELEASED / "version-3.json").read_text())
    assert hashlib.sha256(images.numpy().tobytes()).hexdigest() == expected[name]
