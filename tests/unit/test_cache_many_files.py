"""The builder's tables of files, which are compact and must still name the right ones."""

import gc
import os
import shutil
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import Subset
from torchvision.datasets import ImageFolder

from support.common import build
from support.private.cache import PackedPaths, identity
from support.private.model import _core

from fastload import CachedDataset

seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)
COLOURS = [(value, 255 - value, 7) for value in range(0, 255, 15)]


def linked_tree(root, count, classes=5):
    """A file's colour follows from its name."""
    root.mkdir()
    for number, colour in enumerate(COLOURS):
        Image.new("RGB", (2, 2), colour).save(root / f"{number}.jpg", quality=100)
    for number in range(classes):
        (root / "train" / str(number)).mkdir(parents=True)
    for number in range(count):
        link = root / "train" / str(number % classes) / f"{number:08}.jpg"
        os.symlink(root / f"{number % len(COLOURS)}.jpg", link)
    return root / "train"


def test_thousands_of_files_keep_their_order_labels_and_pixels(tmp_path):
    tree, cache = linked_tree(tmp_path / "many", 4500), tmp_path / "cache"
    original = ImageFolder(tree)
    shuffled = np.random.default_rng(0).integers(0, 4500, 900).tolist()
    build(Subset(original, shuffled), cache, 2, "raw")
    assert CachedDataset(cache).samples == [original.samples[i] for i in shuffled]

    broken, _ = original.samples.pop(4000)
    os.unlink(broken)
    os.symlink(__file__, broken)
    assert list(build(tree, cache, 2, "raw").skipped) == [broken]
    cached = CachedDataset(cache)
    assert cached.samples == original.samples
    assert [x.tobytes() for x, _ in cached] == [x.tobytes() for x, _ in original]


@pytest.mark.slow
def test_each_further_file_costs_the_builder_under_256_bytes(tmp_path):
    def peak(tree):
        gc.collect()
        tracemalloc.start()
        try:
            build(tree, tmp_path / "cache", 2, "raw")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
            shutil.rmtree(tmp_path / "cache")

    # The lesser of two, since one may meet an import, or Python enlarging its table of names.
    trees = [linked_tree(tmp_path / str(count), count, classes=20) for count in (1_200, 12_000)]
    few, many = (min(peak(tree), peak(tree)) for tree in trees)
    assert (many - few) / 10_800 < 256


@seeded
@given(st.lists(st.sampled_from([0, 1, 255, 256, 257, 600]), max_size=4), st.data())
def test_packed_paths_read_like_a_list(counts, data):
    packed, expected = PackedPaths(), []
    for folder, count in zip(["/", "/a b", "/é/\udcff", "/a b"], counts, strict=False):
        names = [f"{number}\n.jpg" for number in range(count)]
        packed.add(folder, PackedPaths.pack(names))
        expected += [os.path.join(folder, name) for name in names]
    some = data.draw(st.slices(len(expected) + 2))
    assert (len(packed), list(packed), packed[some]) == (len(expected), expected, expected[some])
    if expected:
        index = data.draw(st.integers(-len(expected), len(expected) - 1))
        assert packed[index] == expected[index]


keys = st.lists(st.tuples(st.integers(0, 3), st.sampled_from([0, 1, 2**63])), max_size=30)


@seeded
@given(keys, keys)
def test_a_table_finds_the_last_row_of_a_key_and_never_zeros(held, wanted):
    rows = {key: row for row, key in enumerate(held) if any(key)}
    held, array = (np.array(x, np.uint64).reshape(-1, 2) for x in (held, wanted))
    table, expected = _core.KeyTable(held), [rows.get(key, -1) for key in wanted]
    assert table.find(array).tolist() == [table.get(x.tobytes()) for x in array] == expected


def test_a_fingerprint_outlasts_moving_the_folder_and_no_write(tmp_path):
    (tmp_path / "a").mkdir()
    for number in range(9):
        (tmp_path / "a" / str(number)).write_text("one")
    before = identity.Original.read(str(tmp_path / "a" / "0")).fingerprint
    files = sorted(map(str, (tmp_path / "a").rename(tmp_path / "b").iterdir()))
    fingerprints, sizes = identity.fingerprints([*files, str(tmp_path), str(tmp_path / "none")])
    assert [x.tobytes() for x in fingerprints[:9]] == [
        before,
        *(_core.fingerprint(x)[0] for x in files[1:]),
    ]
    assert (sizes.tolist(), fingerprints[9:].any()) == ([3] * 9 + [-1, -1], False)
    status = os.stat(files[0])
    (tmp_path / "b" / "0").write_text("two")
    os.utime(files[0], ns=(status.st_atime_ns, status.st_mtime_ns))
    assert _core.fingerprint(files[0])[0] != before
