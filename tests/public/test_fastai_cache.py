"""fastload.fastai's loaders with a cache, and from one."""

import shutil

import pytest
import torch

from support.common import build, shards_of
from support.fastai_support import assert_same_batches, both, from_files, only_our_warnings
from support.fastai_support import vision as v

from fastload.fastai import ImageDataLoaders, wrap_dls

pytestmark = only_our_warnings


@pytest.mark.parametrize("method", ["crop", "pad"])
def test_the_cache_serves_both_loaders_but_not_test_items(tree, mixed, cache, method):
    ours, theirs = both(from_files(mixed, item_tfms=v.Resize(64, method)), cache=cache)
    for _ in range(2):
        assert_same_batches(ours.valid, theirs.valid)
        list(ours.train)
    assert (ours.train.stats().cache_hits, ours.valid.stats().cache_hits) == (6, 6)
    shards = shards_of(cache)
    assert_same_batches(ours.test_dl(mixed), theirs.test_dl(mixed))
    assert shards_of(cache) == shards


def test_a_lossy_cache_is_asked_for_by_size(mixed, cache):
    dls = both(from_files(mixed, item_tfms=v.Resize(460)), cache=cache, cache_resolution=460)[0]
    assert "short side 460, quality 90; lossy" in str(dls.explain())


@pytest.mark.parametrize("by_hand", [True, False])
@pytest.mark.parametrize("kind", [v.PILImage, v.PILImageBW])
def test_from_cache_needs_no_originals(tree, tmp_path, cache, by_hand, kind):
    root = tmp_path / "data"
    shutil.copytree(tree, root / "train")
    shutil.copytree(tree, root / "valid")
    options = {"item_tfms": v.Resize(48), "bs": 12, "num_workers": 0, "img_cls": kind}
    original = ImageDataLoaders.from_folder(root, cache=None if by_hand else cache, **options)
    if by_hand:
        build(root, cache)
    list(original.train), list(original.valid)
    images, labels = original.valid.one_batch()
    order = sorted(range(12), key=original.valid.items.__getitem__)
    shutil.rmtree(root)
    dls = ImageDataLoaders.from_cache(cache, **options)
    assert (list(dls.vocab), len(dls.train_ds)) == (["a", "b", "c"], 12)
    assert_same_batches(dls.valid, wrap_dls(dls, engine="stock").valid)
    assert dls.valid.stats().cache_hits == 12
    cached, cached_labels = dls.valid.one_batch()
    assert torch.equal(cached_labels, labels[order])
    assert (cached - images[order]).abs().mean() < 2 / 255


def test_from_cache_splits_one_folder_at_random_and_asks_about_several(tree, tmp_path, cache):
    build(tree, cache)
    dls = ImageDataLoaders.from_cache(cache, item_tfms=v.Resize(32), bs=2)
    assert (len(dls.train_ds), len(dls.valid_ds)) == (10, 2)
    build(shutil.copytree(tree, tmp_path / "val"), cache)
    with pytest.raises(ValueError, match=r"folders tree, val. Name two"):
        ImageDataLoaders.from_cache(cache)
    assert (
        len(ImageDataLoaders.from_cache(cache, "tree", "val", item_tfms=v.Resize(32)).valid_ds)
        == 12
    )
