"""Batches stay the user's, and threads and memory go when the iterator does."""

import contextlib
import gc
import os
import resource
import signal
import subprocess
import sys
import textwrap
import time
import traceback
import weakref

import numpy as np
import psutil
import pytest
import torch
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from support import own_datasets as own
from support.common import (
    ENGINES,
    StockLoader,
    assert_same,
    copy_of,
    crop_transform,
    dataset_of,
    epoch,
    images_of,
    labels_of,
    needs_libjpeg,
    train_transform,
)
from support.private.engines import Request
from support.private.model import Sources, _core

from fastload import DataLoader


def threads():
    """By their ids, since those of an earlier test may end at any time."""
    return {x.id for x in psutil.Process().threads()}


def threads_left_since(before):
    """The kernel lists a joined thread for a moment longer."""
    deadline = time.monotonic() + 1
    while (left := threads() - before) and time.monotonic() < deadline:
        time.sleep(0.005)
    return left


@pytest.fixture
def no_garbage_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "keep",
    [
        lambda images: images,
        lambda images: images[1, :, 2:],
        lambda images: images.detach().view(-1),
        lambda images: images.numpy()[0],
        lambda images: torch.from_dlpack(images[1]),
    ],
    ids=["batch", "slice", "detached", "numpy", "dlpack"],
)
def test_whatever_the_user_holds_is_never_overwritten(folder, engine, keep):
    loader = DataLoader(ImageFolder(folder, train_transform()), 2, shuffle=True, engine=engine)
    held = [(keep(images), keep(images.clone())) for _ in range(3) for images, _ in loader]
    del loader
    gc.collect()
    for kept, original in held:
        assert (kept == original).all()


def test_dropped_batches_are_reused(folder, no_garbage_collector):
    loader = DataLoader(ImageFolder(folder, train_transform(128)), 8, sampler=[3] * 1600, threads=2)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    pages_if_fresh = sum(images.nbytes for images, _ in loader) / resource.getpagesize()
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < pages_if_fresh / 10


def test_construction_starts_no_thread(folder):
    dataset, before = ImageFolder(folder, train_transform()), threads()
    loader = DataLoader(dataset, 4, num_workers=2)
    assert loader.explain().engine == "cpu"
    assert not threads_left_since(before)


def leave_by_break(loader):
    for _ in loader:
        break


def leave_by_error(loader):
    try:
        list(loader)
    except OSError:
        return
    pytest.fail("the broken file raised nothing")


@pytest.mark.parametrize(
    "leave", [leave_by_break, leave_by_error, lambda loader: next(iter(loader)), iter]
)
def test_an_abandoned_iterator_leaks_nothing(folder, tmp_path, leave, no_garbage_collector):
    dataset = copy_of(folder, tmp_path, train_transform())
    os.truncate(dataset.samples[4][0], 900)
    loader = DataLoader(dataset, 2, threads=4)
    leave(loader)
    before, files = threads(), psutil.Process().num_fds()
    for _ in range(20):
        leave(loader)
    assert not threads_left_since(before)
    assert psutil.Process().num_fds() <= files


def refuse(label):
    raise OSError(f"no label {label}")


class FailingSampler:
    def __iter__(self):
        yield from (0, 1, 2, 3)
        raise OSError("no more")


@pytest.mark.filterwarnings("ignore:fastload", "ignore::ResourceWarning")  # That is Pillow's.
@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("fault", ["own dataset", "files", "label", "crop", "sampler"])
def test_an_error_that_waits_its_turn_keeps_no_iterator_alive(
    folder, tmp_path, fault, on_error, no_garbage_collector
):
    dataset, options = copy_of(folder, tmp_path, train_transform()), {"device": "cpu"}
    for index in (2, 3) if fault in ("own dataset", "files") else ():
        os.truncate(dataset.samples[index][0], 900)
    if fault == "own dataset":
        dataset = own.Plain([file for file, _ in dataset.samples], train_transform())
    elif fault == "label":
        dataset.target_transform = refuse
    elif fault == "crop":
        dataset.transform = v1.Compose([v1.RandomCrop(100), v1.ToTensor()])
    elif fault == "sampler":
        options["sampler"] = FailingSampler()
    iterator = iter(DataLoader(dataset, 2, on_error=on_error, **options))
    for _ in range(2):
        with contextlib.suppress(OSError, ValueError, RuntimeError, StopIteration):
            next(iterator)
    alive = weakref.ref(iterator)
    del iterator
    assert alive() is None


def test_an_error_that_was_kept_still_shows_where_it_arose(folder):
    dataset = ImageFolder(folder, train_transform(), refuse)
    with pytest.raises(OSError, match="no label 0") as caught:
        next(iter(DataLoader(dataset, 2)))
    assert "in refuse" in "".join(traceback.format_exception(caught.value))


def test_threads_end_with_the_last_batch(folder):
    loader = DataLoader(ImageFolder(folder, train_transform()), 4, threads=4)
    list(loader)
    before = threads()
    iterator = iter(loader)
    assert len(threads() - before) >= 4
    for _ in range(len(loader)):
        next(iterator)
    assert not threads_left_since(before)


def test_memory_is_flat_over_many_epochs(folder, no_garbage_collector):
    loader = DataLoader(ImageFolder(folder, train_transform(224)), 8, threads=2)
    sizes = []
    for _ in range(40):
        for _ in loader:
            pass
        next(iter(loader))
        sizes.append(psutil.Process().memory_info().rss)
    assert max(sizes[20:]) - max(sizes[:20]) < 15e6


def test_no_process_and_no_shared_memory_is_used(folder):
    children = {*psutil.Process().children()}
    iterator = iter(DataLoader(ImageFolder(folder, train_transform()), 4, num_workers=2))
    assert not next(iterator)[0].is_shared()
    assert {*psutil.Process().children()} <= children


@needs_libjpeg
def test_the_pool_works_while_python_holds_the_gil(folder):
    program = _core.Program([], None, channels=3, channels_last=False, reduction_margin=0)
    out, pool = np.zeros((2, 3 * 120 * 160), np.uint8), _core.Pool(2)
    store = Sources([folder / "00/image.jpg"], np.zeros(1, np.int32))
    work = Request(store, np.zeros(2, np.int64))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # No other thread gets the GIL until this one gives it up.
    try:
        job = _core.RenderJob(pool, work, [program], 10**9, out)
        view, deadline = out.data, time.monotonic() + 30
        while not (view[0, 57599] and view[1, 57599]) and time.monotonic() < deadline:
            pass
        written = view[0, 57599] and view[1, 57599]
    finally:
        sys.setswitchinterval(interval)
    assert written
    assert job.wait()


@pytest.fixture
def stuck_file(tmp_path):
    """Opening it blocks, as on a file server that has gone away."""
    os.mkfifo(tmp_path / "stuck.jpg")
    yield tmp_path / "stuck.jpg"
    for _ in range(5):
        os.close(os.open(tmp_path / "stuck.jpg", os.O_RDWR))
        time.sleep(0.02)


def test_timeout_raises_and_the_stuck_iterator_can_be_dropped(folder, tmp_path, stuck_file):
    dataset = dataset_of([folder / "00/image.jpg", stuck_file], crop_transform(), tmp_path)
    iterator = iter(DataLoader(dataset, num_workers=1, timeout=1.5))
    assert labels_of([next(iterator)]) == [[0]]
    with pytest.raises(RuntimeError, match=r"timed out after 1\.5 seconds"):
        next(iterator)
    del iterator


PRELUDE = """
import os, signal, sys, threading, torch
from torchvision import datasets, transforms as T
from fastload import DataLoader
transform = T.Compose([T.CenterCrop(48), T.ToTensor()])
dataset = datasets.ImageFolder(sys.argv[1], transform)
loader = DataLoader(dataset, 2, engine=sys.argv[2], device="cpu")
"""


def start(script, *arguments):
    command = [sys.executable, "-W", "ignore", "-c", PRELUDE + textwrap.dedent(script)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*command, *map(str, arguments)], **pipes)


def finish(process):
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert (process.returncode, errors) == (0, "")
    return output.split()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.slow
def test_the_interpreter_exits_cleanly_in_mid_epoch(folder, stuck_file, engine):
    script = """
        held = iter(loader)
        batch = next(held)
        def forever():
            while True:
                for _ in loader:
                    pass
        threading.Thread(target=forever, daemon=True).start()
        stuck = datasets.ImageFolder(sys.argv[1], transform)
        stuck.samples[1] = sys.argv[3], 0
        waiting = iter(DataLoader(stuck, 2, engine=sys.argv[2], device="cpu"))
        print("done")
    """
    assert finish(start(script, folder, engine, stuck_file)) == ["done"]


@pytest.mark.slow
def test_ctrl_c_interrupts_a_wait_and_the_loader_still_works(folder, stuck_file):
    script = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        good, dataset.samples[0] = dataset.samples[0], (sys.argv[3], 0)
        try:
            iterator = iter(loader)
            print("waiting", flush=True)
            next(iterator)
        except KeyboardInterrupt:
            dataset.samples[0] = good
            print(sum(len(labels) for _, labels in loader))
    """
    process = start(script, folder, "cpu", stuck_file)
    assert process.stdout.readline() == "waiting\n"
    time.sleep(0.3)
    process.send_signal(signal.SIGINT)
    assert finish(process) == ["24"]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.slow
def test_a_forked_child_can_use_the_loader_and_leave(folder, engine):
    script = """
        torch.set_num_threads(1)  # torch's own threads do not survive a fork.
        expected = [images.clone() for images, _ in loader]
        running = iter(loader)
        first, _ = next(running)
        if os.fork() == 0:
            try:
                next(running)
            except RuntimeError as error:
                print("forked" in str(error))
            del running
            first.zero_()
            print(all(torch.equal(a, b) for (a, _), b in zip(loader, expected)), flush=True)
            sys.exit(0)
        print(os.wait()[1])
        rest = [images for images, _ in running]
        print(all(map(torch.equal, [first, *rest], expected)), len(rest))
    """
    assert finish(start(script, folder, engine)) == ["True", "True", "0", "True", "11"]


def test_stock_workers_can_fork_while_a_native_epoch_runs(folder):
    dataset = ImageFolder(folder, crop_transform())
    running = iter(DataLoader(dataset, 2))
    expected = epoch(StockLoader(dataset, 2, num_workers=2))
    assert_same(list(running), expected)
    assert len(images_of(expected)) == 24
