"""A loader fills its cache as its batches pass, whatever happens on the way."""

import errno
import shutil
import threading
import time
from collections import Counter

import pytest
from PIL import Image
from torchvision.datasets import ImageFolder

from support.cached import Photos, write_large_photos
from support.common import (
    StockLoader,
    assert_same,
    epoch,
    from_the_cache,
    shards_of,
    small_transform,
    train_transform,
)
from support.launching import run_script
from support.private.cache import container, inspection, manifest

from fastload import DataLoader


def records_in(cache):
    return sum(x.records for x in manifest.read(cache).shards) if shards_of(cache) else 0


def either(kind, root):
    dataset, transform = ImageFolder(root, train_transform(96)), train_transform(96)
    files = [file for file, _ in dataset.samples]
    return (
        dataset
        if kind == "known"
        else Photos(files, lambda x: transform(Image.open(x).convert("RGB")))
    )


either_kind = pytest.mark.parametrize("kind", ["known", "own"])


def test_no_sample_runs_an_extra_time_or_before_its_batch(tree, cache):
    calls, transform = Counter(), small_transform()

    def load(path):
        calls[path] += 1
        return transform(Image.open(path).convert("RGB"))

    dataset = Photos([file for file, _ in ImageFolder(tree).samples], load)
    next(batches := iter(DataLoader(dataset, 4, cache=cache)))
    assert calls.total() == 4
    list(batches)
    assert ({*calls.values()}, records_in(cache)) == ({1}, 12)


@either_kind
def test_the_training_thread_writes_nothing(tree, cache, kind, monkeypatch):
    threads, put = set(), container.Writer.put_block
    monkeypatch.setattr(
        container.Writer, "put_block", lambda *x: threads.add(threading.current_thread()) or put(*x)
    )
    list(DataLoader(either(kind, tree), 4, cache=cache))
    assert threads and threading.main_thread() not in threads


def test_idle_time_fetches_what_other_ranks_read(tmp_path, cache):
    dataset = ImageFolder(write_large_photos(tmp_path / "set", (80, 60), 100), train_transform())
    loader = DataLoader(dataset, 4, sampler=range(0, 100, 8), cache=cache)
    list(loader)
    deadline = time.monotonic() + 30
    while records_in(cache) < 100 and time.monotonic() < deadline:
        time.sleep(0.05)
    from_the_cache(DataLoader(dataset, 4, cache=cache))


@either_kind
@pytest.mark.parametrize("when", ["nearly", "quite"])
def test_a_full_disk_stops_the_filling_with_one_warning(tree, cache, kind, when, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    if when == "nearly":
        usage = shutil.disk_usage(tree)._replace(free=1000)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    else:
        monkeypatch.setattr(container.Writer, "put_block", refuse)
    dataset = either(kind, tree)
    loader, expected = DataLoader(dataset, 4, cache=cache), epoch(StockLoader(dataset, 4))
    with pytest.warns(UserWarning, match="disk is full.*Training goes on") as said:
        for _ in range(3):
            assert_same(epoch(loader), expected)
    assert len(said) == 1
    monkeypatch.undo()
    assert_same(epoch(loader := DataLoader(dataset, 4, cache=cache)), expected)
    assert_same(from_the_cache(loader), expected)


@pytest.mark.slow
def test_a_kill_at_any_moment_loses_nothing_that_was_committed(tree, cache, tmp_path):
    dataset = ImageFolder(tree, small_transform())
    del dataset.samples[4:]
    list(DataLoader(dataset, 4, cache=cache))
    script = """
        import os, shutil, signal, sys, fastload
        from torchvision import datasets, transforms as T
        source, cache, out = sys.argv[1:]
        steps = [T.Resize(32), T.CenterCrop(32), T.ToTensor()]
        dataset = datasets.ImageFolder(source, T.Compose(steps))
        list(fastload.DataLoader(dataset, 4, device="cpu"))
        for moment in range(1000):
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
                list(fastload.DataLoader(dataset, 4, cache=f"{out}/{moment}", device="cpu"))
                os._exit(0)
            if (status := os.wait()[1]) != signal.SIGKILL:
                print(moment)
                sys.exit(status)
    """
    moments, kept = int(run_script(script, tree, cache, tmp_path / "killed")), set()
    dataset = ImageFolder(tree, small_transform())
    expected = epoch(StockLoader(dataset, 4))
    for moment in range(moments):
        kept.add(records_in(killed := tmp_path / "killed" / str(moment)))
        assert_same(epoch(loader := DataLoader(dataset, 4, cache=killed)), expected)
        assert_same(from_the_cache(loader), expected)
        assert inspection.verify(killed) == (12, [])
    assert (min(kept), max(kept)) == (4, 12)


def test_loaders_that_start_together_store_each_image_once(tree, cache):
    script = """
        import os, sys, fastload
        from torchvision import datasets, transforms as T
        dataset = datasets.ImageFolder(sys.argv[1], T.Compose([T.Resize((9, 9)), T.PILToTensor()]))
        for _ in range(5):
            if os.fork() == 0:
                ((images, _),) = fastload.DataLoader(dataset, 12, cache=sys.argv[2], device="cpu")
                os._exit(images.tolist() != [image.tolist() for image, _ in dataset])
        print([os.wait()[1] for _ in range(5)])
    """
    assert run_script(script, tree, cache).strip() == "[0, 0, 0, 0, 0]"
    assert records_in(cache) == 12
    assert len(shards_of(cache)) == len(manifest.read(cache).shards)
