"""No build or loader deletes an image, or hides one without saying so. Compacting frees space."""

import re
import shutil

import pytest
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from support.common import (
    assert_same,
    build,
    compact,
    epoch,
    files_of,
    pixels_of,
    shards_of,
    small_transform,
    train_transform,
)
from support.folders import write_tree
from support.private.cache import inspection, manifest
from support.private.cli import photo_like

from fastload import CachedDataset, DataLoader


def records_in(cache):
    return sum(shard.records for shard in manifest.read(cache).shards)


def test_a_shard_that_is_late_is_reported_and_counts_again_when_it_arrives(
    tree, folder, cache, tmp_path
):
    build(tree, cache, 32)
    expected, shard = pixels_of(CachedDataset(cache)), shards_of(cache)[0]
    shutil.rmtree(tree)
    shard.rename(tmp_path / "late")
    with pytest.warns(UserWarning, match=f"lacks 1 of its shards, such as {shard.name}"):
        list(DataLoader(ImageFolder(folder, small_transform()), 8, cache=cache))
    with pytest.raises(
        RuntimeError, match=f"{shard.name} is missing. If the cache is being copied"
    ):
        CachedDataset(cache, source="tree")
    with pytest.raises(RuntimeError, match="so nothing is removed"):
        compact(cache)
    (tmp_path / "late").rename(shard)
    build(folder, cache, 40)
    assert pixels_of(CachedDataset(cache, source="tree")) == expected


def test_a_file_that_the_manifest_lacks_is_left_for_compacting(tree, folder, cache):
    build(tree, cache, 32)
    stray = shutil.copy(shards_of(cache)[0], cache / f"shard-{'f' * 16}.lmdb")
    build(folder, cache, 32)
    assert f"{stray.name} is not in the manifest" in inspection.describe(cache)
    assert compact(cache) == [f"{stray.name}, which is not in the manifest"]
    assert not stray.exists()


@pytest.mark.parametrize("size", [32, 48])
def test_a_build_that_shows_fewer_images_says_so_and_keeps_the_rest(tree, cache, size):
    build(tree, cache, 32)
    expected = pixels_of(CachedDataset(cache))
    with pytest.warns(UserWarning, match="lacks 9 of the 12 images.*such as a/09.jpg") as said:
        build(data.Subset(ImageFolder(tree), [0, 1, 2]), cache, size)
    assert len(CachedDataset(cache)) == 3
    earlier = re.search("source='(.*?)'", str(said[0].message))[1]
    assert pixels_of(CachedDataset(cache, source=earlier)) == expected


def test_a_loader_with_fewer_samples_hides_nothing(tree, cache):
    for size, count in [(64, 12), (288, 5)]:
        dataset = ImageFolder(tree, train_transform(size))
        del dataset.samples[count:]
        list(DataLoader(dataset, 8, cache=cache))
    assert len(CachedDataset(cache)) == 12


def test_compacting_says_what_it_removes_and_removes_only_that(tree, cache):
    build(tree, cache, 32, "raw")
    assert compact(cache) == []
    photo_like(50, (90, 90)).save(tree / "a" / "00.jpg")
    (tree / "c" / "02.jpg").unlink()
    with pytest.warns(UserWarning, match="lacks 1 of the 12"):
        build(tree, cache, 32, "raw")
    dataset = CachedDataset(cache, small_transform())
    loader = DataLoader(dataset, 4)
    expected, before = epoch(loader), files_of(cache)
    shutil.rmtree(tree)

    lines = compact(cache, agrees=False)
    assert files_of(cache) == before
    assert lines[0] == f"the earlier build of {tree}, with 12 images"
    assert lines[1].startswith("2 records (raw, short side 32, bilinear")
    assert (records_in(cache), compact(cache), records_in(cache)) == (13, lines, 11)
    assert (compact(cache), inspection.verify(cache)) == ([], (11, []))
    assert_same(epoch(loader), expected)
    assert_same(epoch(DataLoader(CachedDataset(cache, small_transform()), 4)), expected)


def test_compacting_keeps_what_loaders_added_until_it_is_told_to_forget(tree, folder, cache):
    build(folder, cache, 32)
    list(DataLoader(data.Subset(ImageFolder(tree, small_transform()), [0, 1]), cache=cache))
    shutil.rmtree(tree)
    assert (compact(cache), records_in(cache)) == ([], 26)
    with pytest.raises(ValueError, match="--forget elsewhere names nothing"):
        compact(cache, forget=["elsewhere"])
    assert compact(cache, forget=["tree"])[0] == f"all that the cache knows of {tree}"
    assert (records_in(cache), len(CachedDataset(cache))) == (24, 24)


@pytest.fixture
def splits(tmp_path):
    root = write_tree(tmp_path / "set" / "train").parent
    for number, name in enumerate(["val/c/1.jpg", "val/b/2.jpg", "test/3.jpg"]):
        (root / name).parent.mkdir(parents=True)
        photo_like(30 + number, (50, 50)).save(root / name)
    return root


def test_train_and_val_are_splits_with_the_same_labels(splits, cache):
    assert "15 images in the splits test, train, val" in str(build(splits, cache, 32, "raw"))
    train, val, test = (CachedDataset(cache, source=x) for x in ("train", "set/val", "test"))
    assert train.samples == ImageFolder(splits / "train").samples
    assert (train.classes, val.classes, val.targets) == (["a", "b", "c"], ["a", "b", "c"], [1, 2])
    assert (test.classes, test.targets) == (["a", "b", "c", "."], [3])
    assert "split val: 2 images in 3 classes: b (1), c (1)" in inspection.describe(cache)
    with pytest.warns(UserWarning, match="test, train, val, which look like splits"):
        assert len(CachedDataset(cache)) == 15
    with pytest.raises(ValueError, match=r"\(with the splits test, train, val\)"):
        CachedDataset(cache, source="valid")


def test_a_class_named_train_is_no_split(tree, cache):
    (tree / "c").rename(tree / "train")
    build(tree, cache, 32)
    assert CachedDataset(cache).classes == ["a", "b", "train"]


def test_a_cached_dataset_warns_when_its_transform_enlarges_what_was_shrunk(tree, cache, tmp_path):
    build(tree, cache, 64)
    dataset = CachedDataset(cache, train_transform(64))
    with pytest.warns(UserWarning, match="64 pixels and the transform makes 224.*size of 256"):
        dataset.transform = train_transform(224)
    with pytest.warns(UserWarning, match="the transform makes 100"):
        CachedDataset(cache, v1.Compose([v1.Resize(100), v1.Lambda(print)]))
    build(tree, tmp_path / "whole", 512)
    CachedDataset(tmp_path / "whole", train_transform(600))


def test_a_cache_inside_its_datasets_folder_gets_a_warning(tree):
    dataset = ImageFolder(tree, small_transform())
    with pytest.warns(UserWarning, match="inside the dataset's own folder"):
        list(DataLoader(dataset, 12, cache=tree / "cache"))
    with pytest.warns(UserWarning, match="inside the dataset's own folder"):
        assert build(tree, tree / "cache").images == 12


def test_a_folder_of_only_hidden_files_counts_as_empty(tree, cache):
    cache.mkdir()
    (cache / ".gitkeep").write_text("")
    assert build(tree, cache, 32).images == 12
    assert (cache / ".gitkeep").exists()
