"""A damaged cache gives an error that names it and the remedy: no signal, and no wrong pixel."""

import os
import random
import re
import signal
import subprocess
import sys

import pytest
import torch
from torchvision.datasets import ImageFolder

from support.common import (
    ENGINES,
    StockLoader,
    assert_same,
    build,
    compact,
    epoch,
    shards_of,
    small_transform,
)
from support.private.cache import inspection, manifest, shards

from fastload import CachedDataset, DataLoader

READERS = {
    "cache=": lambda tree, cache, **x: DataLoader(
        ImageFolder(tree, small_transform()), 4, cache=cache, **x
    ),
    "CachedDataset": lambda tree, cache, **x: DataLoader(
        CachedDataset(cache, small_transform()), 4, **x
    ),
    "torch's loader": lambda tree, cache: StockLoader(CachedDataset(cache, small_transform()), 4),
}
every_reader = pytest.mark.parametrize("reader", READERS.values(), ids=list(READERS))


def refused(cache, remedy="build"):
    return pytest.raises(RuntimeError, match=f"(?i){re.escape(str(cache))}.*{remedy}")


def flip(path, position, bits=0x10):
    with open(path, "r+b") as file:
        file.seek(position)
        byte = file.read(1)[0]
        file.seek(position)
        file.write(bytes([byte ^ bits]))


def damage_a_record(cache):
    shard = manifest.read(cache).shards[:2][-1]
    row = shards.read_index(cache, shard)[1]
    flip(cache / shard.file.name, int(row["offset"]) + int(row["length"]) - 9)
    return cache / shard.file.name


@every_reader
@pytest.mark.parametrize("left", [0, 4096, -4096, -1])
def test_a_truncated_shard_is_refused(tree, cache, reader, left):
    build(tree, cache, 32)
    shard = shards_of(cache)[0]
    os.truncate(shard, left % shard.stat().st_size)
    with refused(cache):
        list(reader(tree, cache))


@every_reader
def test_a_shard_cut_between_epochs_is_refused(tree, cache, reader):
    build(tree, cache, 32, "raw")
    loader = reader(tree, cache)
    list(loader)
    os.truncate(shards_of(cache)[0], 4096)
    with refused(cache):
        list(loader)


@pytest.mark.parametrize("codec", ["jpeg", "raw"])
@pytest.mark.parametrize("reader", ["cache=", "CachedDataset"])
def test_a_shard_cut_in_mid_epoch_is_named_and_serves_again_once_it_is_whole(
    tree, cache, codec, reader
):
    build(tree, cache, 32, codec)
    loader = READERS[reader](tree, cache, sampler=[*range(12)] * 50, on_error="skip")
    expected, shard = epoch(loader), shards_of(cache)[0]
    contents, batches = shard.read_bytes(), iter(loader)
    next(batches)
    os.truncate(shard, 0)
    with refused(cache, f"{shard.name} was cut short"):
        list(batches)
    shard.write_bytes(contents)
    assert_same(epoch(loader), expected)


OTHER_BUS_ERROR = """
import faulthandler, mmap, os, sys, fastload
from torchvision import transforms as T
dataset = fastload.CachedDataset(sys.argv[1], T.Compose([T.Resize((9, 9)), T.ToTensor()]))
list(fastload.DataLoader(dataset))
faulthandler.enable()
list(fastload.DataLoader(dataset))
with open(sys.argv[1] + ".other", "w+b") as file:
    file.truncate(4096)
    view = mmap.mmap(file.fileno(), 4096)
    file.truncate(0)
    view[0]
"""


@pytest.mark.slow
def test_a_bus_error_elsewhere_still_reaches_its_handler_and_ends_the_process(tree, cache):
    build(tree, cache, 32)
    command = [sys.executable, "-c", OTHER_BUS_ERROR, cache]
    result = subprocess.run(command, capture_output=True, text=True, timeout=200, cwd=cache.parent)
    assert result.returncode == -signal.SIGBUS
    assert result.stderr.count("Fatal Python error: Bus error") == 1


@pytest.mark.parametrize("codec", ["jpeg", "raw"])
@pytest.mark.parametrize("reader", ["cache=", "CachedDataset"])
@pytest.mark.parametrize("engine", ENGINES)
def test_a_byte_flipped_after_the_first_read_is_caught_and_never_skipped(
    tree, cache, codec, reader, engine
):
    build(tree, cache, 32, codec)
    loader = READERS[reader](tree, cache, on_error="skip", engine=engine)
    list(loader)
    damage_a_record(cache)
    with refused(cache):
        list(loader)


def test_the_stock_path_does_not_skip_damage_either(tree, cache):
    build(tree, cache, 32)
    damage_a_record(cache)
    with refused(cache):
        list(READERS["CachedDataset"](tree, cache, on_error="skip", engine="stock"))


@pytest.mark.parametrize("codec", ["jpeg", "raw"])
def test_any_flipped_byte_is_refused_or_harmless_and_verify_finds_it(tree, cache, codec):
    build(tree, cache, 32, codec)
    expected = {name: epoch(reader(tree, cache)) for name, reader in READERS.items()}
    chance, files, refusals = random.Random(0), sorted(cache.glob("*.*[nb]")), 0
    for _ in range(100):
        path = chance.choice(files)
        contents = path.read_bytes()
        position = chance.choice([i for i, byte in enumerate(contents) if byte])
        bits = 1 << chance.randrange(8)
        flip(path, position, bits)
        for name, reader in READERS.items():
            try:
                batches = epoch(reader(tree, cache))
            except RuntimeError as error:
                assert str(cache) in str(error)
                refusals += 1
            else:
                assert_same(batches, expected[name])
        with pytest.raises(RuntimeError):
            raise inspection.verify(cache)[1][0]
        flip(path, position, bits)
    assert refusals > 150
    assert inspection.verify(cache) == (12, [])


@every_reader
@pytest.mark.parametrize("text", ["", "[]", "null", '{"format": "fastload-cache"}', "\0\xff"])
def test_a_damaged_manifest_is_refused(tree, cache, reader, text):
    build(tree, cache, 32)
    (cache / "manifest.json").write_text(text)
    with refused(cache, "delete it"):
        list(reader(tree, cache))


@pytest.mark.parametrize("use", [*READERS.values(), build], ids=[*READERS, "builder"])
def test_a_newer_format_is_refused_and_left_alone(tree, cache, use):
    build(tree, cache, 32)
    newer = (cache / "manifest.json").read_text().replace('"version": 3', '"version": 4')
    (cache / "manifest.json").write_text(newer)
    with refused(cache, "version 4.*upgrade fastload"):
        list(use(tree, cache))
    assert (cache / "manifest.json").read_text() == newer


def test_the_remedy_works_by_hand(tree, cache):
    build(tree, cache, 32, "raw")
    damage_a_record(cache).unlink()
    with refused(cache):
        CachedDataset(cache)
    with pytest.warns(UserWarning, match="lacks 1 of its shards.*--forget-missing"):
        assert build(tree, cache, 32, "raw").added == 3
    assert len(CachedDataset(cache)) == 12
    compact(cache, forget_missing=True)
    assert inspection.verify(cache) == (12, [])


def test_the_remedy_works_for_a_running_loader(tree, cache):
    loader = READERS["cache="](tree, cache)
    expected = epoch(loader)
    shard = damage_a_record(cache)
    with pytest.raises(RuntimeError, match=shard.name):
        list(loader)
    shard.unlink()
    with pytest.warns(UserWarning, match="lacks 1 of its shards"):
        torch.testing.assert_close(epoch(loader), expected, rtol=0, atol=0)
