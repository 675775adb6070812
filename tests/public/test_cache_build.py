"""The builder: what it finds, what it stores, and what it does when things go wrong."""

import errno
import fcntl
import os
import re
import shutil
import subprocess
import sys
import textwrap

import lmdb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from support.common import build, compact, files_of, needs_pillows_bits, pixels_of
from support.launching import run_script as run
from support.private.cache import inspection, manifest
from support.private.cli import photo_like

from fastload import CachedDataset


def names_and_labels(dataset):
    return [(os.path.basename(path), label) for path, label in dataset.samples]


@needs_pillows_bits
def test_a_raw_cache_is_the_image_folder_resized_to_the_last_bit(tree, cache):
    report = build(tree, cache, 112, "raw")
    cached, original = CachedDataset(cache), ImageFolder(tree, v1.Resize(112))
    assert (report.images, report.added, report.skipped) == (12, 12, {})
    for name in ("samples", "imgs", "targets", "classes", "class_to_idx"):
        assert getattr(cached, name) == getattr(original, name)
    assert pixels_of(cached) == pixels_of(original)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.integers(20, 150), st.integers(20, 150), st.integers(1, 100))
@needs_pillows_bits
def test_raw_records_of_noise_are_pillows_at_any_size(tmp_path_factory, width, height, size):
    root = tmp_path_factory.mktemp("noise")
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))
    (root / "source").mkdir()
    noise.save(root / "source" / "a.png")
    build(root / "source", root / "cache", size, "raw")
    assert CachedDataset(root / "cache")[0][0].tobytes() == v1.Resize(size)(noise).tobytes()


def test_jpeg_records_are_close_and_never_enlarged(tree, cache):
    build(tree, cache)
    for (image, _), (original, _) in zip(CachedDataset(cache), ImageFolder(tree), strict=True):
        expected = v1.Resize(min(256, *original.size))(original)
        assert (image.size, image.mode) == (expected.size, "RGB")
        assert np.abs(np.asarray(image, int) - np.asarray(expected)).mean() < 4


@pytest.mark.parametrize("codec", ["jpeg", "raw"])
def test_the_long_side_of_a_panorama_is_bounded(tmp_path, cache, codec):
    (tmp_path / "wide").mkdir()
    for name, size in {"a": (4000, 100), "b": (1, 9000)}.items():
        Image.effect_noise(size, 60).convert("RGB").save(tmp_path / "wide" / f"{name}.jpg")
    build(tmp_path / "wide", cache, 64, codec)
    assert [image.size for image, _ in CachedDataset(cache)] == [(512, 12), (1, 512)]


@pytest.mark.filterwarnings("ignore")
@needs_pillows_bits
def test_every_odd_file_is_cached_as_stock_reads_it(shared_data, cache):
    report = build(shared_data / "odd", cache, 40, "raw")
    assert sorted(map(os.path.basename, report.skipped)) == [
        "pillow_truncated_jpeg.jpg",
        "pillow_ultrahdr.jpg",
    ]
    assert report.images > 90
    dataset = CachedDataset(cache)
    for (path, _), (image, _) in zip(dataset.samples, dataset, strict=True):
        with Image.open(path) as original:
            assert image.tobytes() == v1.Resize(40, max_size=320)(original.convert("RGB")).tobytes()


def test_scanning_skips_hidden_things_and_takes_any_name_or_link(tree, cache, tmp_path):
    photo = tree / "a" / "00.jpg"
    for hidden in ("a/._00.jpg", ".DS_Store", ".ipynb_checkpoints/x.jpg", "b/.thumbs/x.jpg"):
        (tree / hidden).parent.mkdir(exist_ok=True)
        (tree / hidden).write_text("not an image")
    (tree / "a" / "notes.txt").write_text("")
    names = ["UPPER.JPEG", "with space.jpg", "猫.Png", os.fsdecode(b"\xff.jpg")]
    (tmp_path / "elsewhere").mkdir()
    for name in names:
        (tmp_path / "elsewhere" / name).symlink_to(photo)
    (tree / "é linked").symlink_to(tmp_path / "elsewhere")
    (tree / "b" / "loop").symlink_to(tree)
    report = build(tree, cache)
    dataset = CachedDataset(cache)
    assert (report.images, report.skipped) == (16, {})
    assert dataset.classes == ["a", "b", "c", "é linked"]
    assert names_and_labels(dataset)[12:] == [(name, 3) for name in sorted(names)]
    assert "Ignored 1 files" in str(report)


def test_a_folders_build_takes_every_format_of_pillows_and_names_the_rest(tree, cache):
    suffixes = [x for x in (".jfif", ".gif", ".avif", ".tga") if x in Image.registered_extensions()]
    for number, suffix in enumerate(suffixes):
        photo_like(40 + number, (48, 40)).save(tree / "a" / f"other{suffix}")
    (tree / "a" / "scan.dcm").write_bytes(b"DICM")
    report = build(tree, cache, 32)
    assert report.images == 12 + len(suffixes) and "1 .dcm" in str(report)


def test_flat_and_nested_folders_work(tree, cache, tmp_path):
    build(tree / "a", tmp_path / "flat")
    assert CachedDataset(tmp_path / "flat").targets == [0] * 4
    shutil.move(tree / "c", tree / "a" / "deeper")
    expected = ImageFolder(tree).samples
    shutil.copy(tree / "a" / "00.jpg", tree / "0 stray.jpg")
    assert "a last class" in str(build(tree, cache))
    assert CachedDataset(cache).samples == [*expected, (str(tree / "0 stray.jpg"), 2)]


@needs_pillows_bits
def test_a_dataset_is_cached_with_its_own_order_and_labels(tree, folder, cache):
    first, second = ImageFolder(tree, v1.Lambda(print)), ImageFolder(folder)
    build(data.Subset(first + second, [30, 2, 11, 2]), cache, 20, "raw")
    first.transform = second.transform = v1.Resize(20)
    assert pixels_of(CachedDataset(cache)) == pixels_of([second[18], first[2], first[11], first[2]])


@needs_pillows_bits
def test_a_second_run_adds_only_new_and_changed_files(tree, cache):
    build(tree, cache, 30, "raw")
    before = files_of(cache)
    assert build(tree, cache, 30, "raw").added == 0
    assert files_of(cache) == before
    photo_like(50, (90, 90)).save(tree / "a" / "00.jpg")
    photo_like(51, (90, 90)).save(tree / "b" / "new.jpg")
    (tree / "c" / "02.jpg").unlink()
    with pytest.warns(UserWarning, match=r"lacks 1 of the 12 images.*c/02\.jpg"):
        report = build(tree, cache, 30, "raw")
    assert (report.added, report.images) == (2, 12)
    assert pixels_of(CachedDataset(cache)) == pixels_of(ImageFolder(tree, v1.Resize(30)))
    assert all(path.read_bytes() == before[path] for path in before if "shard" in path.name)


def test_a_broken_image_is_listed_and_skipped_or_stops_a_strict_build(tree, cache):
    broken = [tree / "a" / "03.jpg", tree / "b" / "dangling.jpg"]
    os.truncate(broken[0], 3000)
    broken[1].symlink_to("nowhere")
    with pytest.raises(ValueError, match=re.escape(str(broken[0]))):
        build(tree, cache, strict=True)
    with pytest.raises(RuntimeError, match="no finished dataset"):
        CachedDataset(cache)
    report = build(tree, cache)
    assert (sorted(report.skipped), report.images) == ([str(path) for path in broken], 11)
    assert "truncated" in str(report)
    assert "03.jpg" in inspection.describe(cache)


def test_a_folder_of_only_broken_images_is_an_error(tmp_path, cache):
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad" / "a.jpg").write_text("")
    with pytest.raises(RuntimeError, match=r"No image could be read.*a\.jpg"):
        build(tmp_path / "bad", cache)


@pytest.mark.parametrize("name", ["thesis.txt", "manifest.json"])
def test_a_folder_that_is_not_a_cache_is_left_alone(tree, cache, name):
    cache.mkdir()
    (cache / name).write_text('{"name": "mine"}')
    for destination in (cache, cache / name, tree):
        before = files_of(cache.parent), sorted(cache.parent.rglob("*"))
        with pytest.raises(RuntimeError, match=re.escape(str(destination))):
            build(tree, destination)
        assert (files_of(cache.parent), sorted(cache.parent.rglob("*"))) == before


@pytest.mark.parametrize(
    "option", [{"size": 0}, {"size": 2.5}, {"codec": "png"}, {"quality": 101}], ids=str
)
def test_a_bad_setting_is_named(tree, cache, option):
    with pytest.raises(ValueError, match=f"{next(iter(option))}=.* is not valid"):
        build(tree, cache, **option)
    assert not cache.exists()


def test_a_bad_source_is_named(tmp_path, cache):
    with pytest.raises(FileNotFoundError, match="nowhere is not a folder"):
        build(tmp_path / "nowhere", cache)
    with pytest.raises(FileNotFoundError, match="holds no images"):
        build(tmp_path, cache)
    with pytest.raises(TypeError, match="No cache can be built"):
        build([1, 2], cache)


def test_a_file_system_without_locks_gets_its_remedy(tree, cache, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    with pytest.raises(RuntimeError, match="local disk"):
        build(tree, cache)


@pytest.mark.parametrize("updating", [False, True], ids=["first build", "update"])
@needs_pillows_bits
@pytest.mark.slow
def test_a_kill_at_any_moment_leaves_the_last_cache_whole_and_the_work_reusable(
    tree, cache, tmp_path, updating
):
    if updating:
        build(tree, cache, 20, "raw")
        previous = pixels_of(CachedDataset(cache))
        for number in range(3):
            photo_like(60 + number, (50, 50)).save(tree / "abc"[number] / "new.jpg")
    script = """
        import os, shutil, signal, sys, lmdb, tqdm
        from fastload import build_cache
        source, cache, out = sys.argv[1:]
        for moment in range(1000):
            if os.path.exists(cache):
                shutil.copytree(cache, f"{out}/{moment}")
            if os.fork() == 0:
                left = [moment]
                def hook(event, arguments):
                    changes = event in ("os.rename", "os.remove", "os.mkdir")
                    changes |= event == "open" and arguments[1] != "r"
                    if changes and out in str(arguments):
                        left[0] -= 1
                        if left[0] < 0:
                            os.kill(os.getpid(), signal.SIGKILL)
                sys.addaudithook(hook)
                build_cache(source, f"{out}/{moment}", 20, "raw", progress=False)
                os._exit(0)
            status = os.wait()[1]
            if status != signal.SIGKILL:
                print(moment)
                sys.exit(status)
    """
    moments = int(run(script, tree, cache, tmp_path / "killed"))
    assert moments > 20
    expected, reused = pixels_of(ImageFolder(tree, v1.Resize(20))), set()
    for moment in range(moments):
        killed = tmp_path / "killed" / str(moment)
        if updating:
            assert pixels_of(CachedDataset(killed)) in (previous, expected)
        reused.add(len(expected) - build(tree, killed, 20, "raw").added)
        assert pixels_of(CachedDataset(killed)) == expected
        compact(killed)
        listed = {file.name for file in manifest.read(killed).files()} | {"manifest.json"}
        assert {path.name for path in files_of(killed) if path.suffix != ".lock"} == listed
    assert len(reused) >= 4


@pytest.mark.parametrize(("number", "words"), [("ENOSPC", "disk is full"), ("EDQUOT", "quota")])
def test_a_full_disk_is_called_that(tree, cache, monkeypatch, number, words):
    def fail_as_lmdb_does(*_, **__):
        monkeypatch.setattr(os, "fsync", refuse)
        raise lmdb.Error("mdb_txn_commit: Input/output error")

    def refuse(_):
        raise OSError(getattr(errno, number), "as the kernel says")

    monkeypatch.setattr(lmdb, "open", fail_as_lmdb_does)
    with pytest.raises(OSError, match=f"{re.escape(str(cache))} could not be written.*{words}"):
        build(tree, cache)


def test_a_full_disk_leaves_the_last_cache_whole(tree, cache):
    build(tree / "a", cache, 200, "raw")
    before = files_of(cache)
    script = """
        import resource, sys, fastload
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try:
            fastload.build_cache(sys.argv[1], sys.argv[2], 200, "raw", progress=False)
        except OSError as error:
            print(error)
    """
    assert f"The cache {cache} could not be written" in run(script, tree, cache)
    assert files_of(cache) == before
    assert build(tree, cache, 200, "raw").added == 8


@needs_pillows_bits
@pytest.mark.slow
def test_two_gloo_ranks_each_build_a_share(tree, cache, tmp_path):
    (tmp_path / "script.py").write_text(
        textwrap.dedent("""
        import sys, torch, fastload
        torch.distributed.init_process_group("gloo")
        from torchvision import datasets, transforms as T
        class Own(datasets.ImageFolder):
            def __getitem__(self, index):
                return super().__getitem__(index)
        own = Own(sys.argv[1], T.Compose([T.RandomResizedCrop(32), T.ToTensor()]))
        added = fastload.build_cache(own, sys.argv[2] + "-own", progress=False).added
        report = fastload.build_cache(sys.argv[1], sys.argv[2], 20, "raw", progress=False)
        dataset = fastload.CachedDataset(sys.argv[2])
        indices, both = [None, None], [None, None]
        torch.distributed.all_gather_object(both, added)
        torch.distributed.all_gather_object(indices, list(fastload.BlockShuffleSampler(dataset)))
        seen = set(sum(indices, []))
        sys.stdout.write(f"{sum(both)} {report.added} {len(dataset)} {len(seen)}\\n")
        torch.distributed.destroy_process_group()
    """)
    )
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [sys.executable, *launch, "--nproc-per-node=2", tmp_path / "script.py", tree, cache]
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    result = subprocess.run(command, text=True, capture_output=True, env=os.environ | loopback)
    assert result.stdout.splitlines() == ["12 6 12 12"] * 2, result.stderr
    assert pixels_of(CachedDataset(cache)) == pixels_of(ImageFolder(tree, v1.Resize(20)))
