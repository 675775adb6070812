"""A cache of format 1 serves loaders as it is, and can be added to with nothing lost."""

import os
import shutil
from pathlib import Path

import pytest
from torchvision.datasets import ImageFolder

from support.common import (
    StockLoader,
    assert_same,
    build,
    compact,
    epoch,
    files_of,
    from_the_cache,
    needs_pillows_bits,
    pixels_of,
    small_transform,
)
from support.format_1 import SIZE, write_format_1
from support.private.cache import inspection, manifest
from support.private.cli import photo_like

from fastload import CachedDataset, DataLoader

pytestmark = needs_pillows_bits


class Own(ImageFolder):
    def __getitem__(self, index):
        return super().__getitem__(index)


@pytest.mark.parametrize("kind", [ImageFolder, Own])
def test_a_loader_reads_it_and_leaves_it_as_it_is(tree, cache, kind):
    write_format_1(tree, cache)
    before, dataset = files_of(cache), kind(tree, small_transform())
    assert_same(from_the_cache(DataLoader(dataset, 5, cache=cache)), epoch(StockLoader(dataset, 5)))
    assert files_of(cache) == before


def test_it_follows_its_folder(tree, cache, tmp_path):
    write_format_1(tree, cache)
    moved = tree.rename(tmp_path / "moved")
    assert build(moved, cache, SIZE, "raw").added == 0
    assert CachedDataset(cache).samples == ImageFolder(moved).samples


def test_it_can_be_added_to_and_compacted(tree, cache):
    write_format_1(tree, cache)
    photo_like(50, (90, 90)).save(tree / "a" / "00.jpg")
    photo_like(51, (90, 90)).save(tree / "b" / "new.jpg")
    assert build(tree, cache, SIZE, "raw").added == 2
    expected = pixels_of(ImageFolder(tree, small_transform().transforms[0]))
    shutil.rmtree(tree)
    compact(cache)
    assert pixels_of(CachedDataset(cache)) == expected
    assert (manifest.read(cache).version, inspection.verify(cache)) == (3, (14, []))


def test_its_records_are_not_trusted_where_times_are_zeroed(tmp_path, cache):
    file = tmp_path / "set" / "a" / "1.bmp"
    file.parent.mkdir(parents=True)
    for seed in range(2):
        photo_like(seed, (60, 60)).save(file)
        os.utime(file, (0, 0))
        if not seed:
            write_format_1(tmp_path / "set", cache)
    dataset = ImageFolder(tmp_path / "set", small_transform())
    assert_same(epoch(DataLoader(dataset, cache=cache)), epoch(StockLoader(dataset)))


def test_the_released_cache_keeps_its_datasets_when_another_is_added(tree, cache):
    shutil.copytree(Path(__file__).parent / "released_caches" / "version-1", cache)
    before = [pixels_of(CachedDataset(cache, source=x)) for x in ("jpeg", "raw")]
    build(tree, cache, 40)
    compact(cache)
    assert [pixels_of(CachedDataset(cache, source=x)) for x in ("jpeg", "raw")] == before
    assert len(CachedDataset(cache, source="tree")) == 12
