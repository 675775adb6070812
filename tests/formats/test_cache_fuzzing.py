"""A cache with any contents, whose checksums are right, opens or raises an error that names it.

FASTLOAD_FUZZ_ROUNDS makes the run longer.
"""

import copy
import json
import os
import random
import shutil
import warnings
import zlib

import pytest
from PIL import Image
from torchvision.datasets import ImageFolder

from support.common import build, compact, small_transform
from support.format_1 import write_format_1, write_manifest
from support.private.cache import VirtualFiles, inspection
from support.private.cli import photo_like

from fastload import CachedDataset, DataLoader

ROUNDS = int(os.environ.get("FASTLOAD_FUZZ_ROUNDS", "60"))
VALUES = [None, True, -1, 0, 1, 3, 2**31, 2**59, 2**70, 0.5, "", "x", "/", "../x", "/\0", "/\ud800"]
VALUES += ["raw", "jpeg", "file", [], [0], [7], [7, 7, 7], ["/"], ["/a", "b"], {}, {"x": 1}]


def places_in(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places_in(node[key])


def change_the_manifest(fields, chance):
    places = list(places_in(fields))
    (node, key), (other, other_key) = chance.choice(places), chance.choice(places)
    if chance.random() < 0.15:
        del node[key]
    elif type(node[key]) is int and chance.random() < 0.5:
        node[key] += chance.choice([-64, -1, 1, 64])
    else:
        node[key] = copy.deepcopy(chance.choice([other[other_key], chance.choice(VALUES)]))


def change_a_value(cache, fields, chance):
    entries = fields["shards"] + fields["listings"] + fields.get("names", [])
    file = chance.choice(entries)["file"]
    extent = chance.choice([*file["values"].values()])
    contents = bytearray((cache / file["name"]).read_bytes())
    start, length = extent["offset"], extent["bytes"]
    for _ in range(chance.choice([1, 1, 4])):
        contents[start + chance.randrange(length)] = chance.choice([0, 1, 47, 127, 128, 255])
    extent["crc32"] = zlib.crc32(contents[start : start + length])
    file["crc32"] = zlib.crc32(contents)
    (cache / file["name"]).write_bytes(contents)


def uses(tree, cache):
    yield lambda: inspection.describe(cache)
    yield lambda: inspection.verify(cache)
    yield lambda: list(CachedDataset(cache))
    yield lambda: list(DataLoader(CachedDataset(cache, small_transform()), 4, engine="cpu"))
    yield lambda: list(DataLoader(ImageFolder(tree, small_transform()), 4, cache=cache))
    yield lambda: (x := VirtualFiles(cache).find(str(tree / "a" / "0.jpg"))) and x.contents()
    yield lambda: build(tree, cache, 32, "raw")
    yield lambda: compact(cache, forget_missing=True)


@pytest.mark.parametrize("kind", ["jpeg", "raw", "format 1"])
@pytest.mark.slow
def test_no_cache_crashes_its_reader(tmp_path, kind, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1 << 20)
    tree, sound, cache = tmp_path / "tree", tmp_path / "sound", tmp_path / "cache"
    (tree / "a").mkdir(parents=True)
    for number in range(2):
        photo_like(number, (50, 40)).save(tree / "a" / f"{number}.jpg")
    write_format_1(tree, sound) if kind == "format 1" else build(tree, sound, 32, kind)
    outcomes = set()
    for seed in range(ROUNDS):
        chance = random.Random(f"{kind} {seed}")
        shutil.rmtree(cache, ignore_errors=True)
        shutil.copytree(sound, cache)
        fields = json.loads((cache / "manifest.json").read_text())
        del fields["crc32"]
        change_the_manifest(fields, chance) if seed % 2 else change_a_value(cache, fields, chance)
        write_manifest(cache, fields)
        for use in uses(tree, cache):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                try:
                    use()
                    outcomes.add("opened")
                except (RuntimeError, ValueError) as error:
                    assert str(cache) in str(error), f"seed {seed}"
                    outcomes.add("refused")
    assert outcomes == {"opened", "refused"}
