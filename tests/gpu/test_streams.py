"""Batches are right whichever stream lags, and cost bounded memory and no waiting."""

import gc
import threading

import pytest
import torch
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from support.common import crop_transform, dataset_of, first, needs_dali, needs_nvjpeg
from support.cuda_stub import control
from support.decoding import inverted
from support.on_gpu import (
    assert_as_stock,
    assert_close_to_cpu,
    fall_behind,
    needs_triton,
    results_of,
    run_script,
)
from support.private.cli import photo_like
from support.private.runtime import Cuda, upload

from fastload import DataLoader

PATHS = {
    "cpu": ({"engine": "cpu"}, []),
    "stock": ({"engine": "stock"}, []),
    "collate_fn": ({"engine": "cpu", "collate_fn": lambda x: data.default_collate(x)}, []),
    "hybrid": ({"engine": "hybrid"}, [needs_triton]),
    "resident": ({"resident": True}, [needs_triton]),
    "nvjpeg": ({"engine": "nvjpeg"}, [needs_triton, needs_nvjpeg]),
    "dali": ({"engine": "dali"}, [needs_dali]),
    "dali+kernels": ({"engine": "dali"}, [needs_dali, needs_triton]),
}


@pytest.fixture(params=[pytest.param(name, marks=marks) for name, (_, marks) in PATHS.items()])
def load(request, folder):
    """Makes a loader that takes the path."""
    options, steps = dict(PATHS[request.param][0]), []
    if request.param == "dali+kernels":
        steps = [v1.RandomInvert(1)]
    if request.param == "resident":
        steps, options["cache"] = [v1.Resize(64)], request.getfixturevalue("cache")

    def make(batch_size=1, count=8, size=48, **others):
        dataset = first(ImageFolder(folder, v1.Compose([*steps, crop_transform(size)])), count)
        loader = DataLoader(dataset, batch_size, **options, **others)
        loader.explain()
        return loader

    return make


def train(loader, lags=False):
    """A trainer that drops each batch as soon as it has queued its work."""
    seen = []
    for images, labels in loader:
        if lags:
            fall_behind()
        seen.append((images.clone(), labels.clone()))
        del images, labels
    torch.cuda.synchronize()
    return seen


def prefetch(loader, stream):
    """As the data_prefetcher of apex's ImageNet example, which many scripts have copied."""
    seen = []
    for images, labels in loader:
        with torch.cuda.stream(stream):
            images = images.cuda(non_blocking=True).float().clone()
            labels = labels.cuda(non_blocking=True)
        torch.cuda.current_stream().wait_stream(stream)
        seen.append((images, labels))
    stream.synchronize()
    return seen


@pytest.fixture
def plain(folder):
    return first(ImageFolder(folder, crop_transform()), 12)


def test_a_trainer_that_lags_and_drops_its_batches_reads_the_right_ones(load):
    loader = load(device="cuda")
    assert_close_to_cpu(train(loader, lags=True), loader, 1.0)


def test_a_trainer_on_a_stream_of_its_own_reads_the_right_ones(plain):
    with torch.cuda.stream(torch.cuda.Stream()):
        assert_as_stock(train(DataLoader(plain, device="cuda", engine="cpu"), lags=True), plain, 1)


def test_a_side_stream_that_lags_is_waited_for(load, delay_side_streams):
    loader = load(device="cuda")
    delay_side_streams()
    assert_close_to_cpu(train(loader), loader, 1.0)


def test_a_prefetcher_on_its_own_stream_waits_for_the_batch(load, delay_side_streams):
    loader = load(pin_memory=True, count=4)
    delay_side_streams()
    fall_behind()
    assert_close_to_cpu(prefetch(loader, torch.cuda.Stream()), loader, 1.0)


def test_a_batch_is_not_reused_under_a_prefetcher_that_lags(plain):
    stream, seen = torch.cuda.Stream(), []
    for images, labels in DataLoader(plain, pin_memory=True, engine="stock"):
        with torch.cuda.stream(stream):
            fall_behind()
            seen.append((images.cuda().clone(), labels))
        del images
    stream.synchronize()
    assert_as_stock(seen, plain, 1)


@pytest.mark.stub
@pytest.mark.parametrize("engine", ["cpu", "stock"])
class TestTheStubShowsAMissingStep:
    """The negative controls: without each safeguard, the tests above get a wrong batch."""

    @pytest.fixture
    def loader(self, folder, engine):
        torch.cuda.empty_cache()  # Or an earlier test's right pixels might be found there.
        self.dataset = first(ImageFolder(folder, inverted(40)), 12)
        return lambda **options: DataLoader(self.dataset, engine=engine, **options)

    def assert_wrong(self, seen):
        with pytest.raises(AssertionError, match="not close"):
            assert_as_stock(seen, self.dataset, 1)

    def test_waiting_for_the_side_stream(self, loader, delay_side_streams, monkeypatch):
        delay_side_streams()
        monkeypatch.setattr(torch.cuda.Stream, "wait_event", lambda *_: None)
        self.assert_wrong(train(loader(device="cuda")))

    def test_recording_the_trainers_stream(self, loader, monkeypatch):
        monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)
        self.assert_wrong(train(loader(device="cuda"), lags=True))

    def test_waiting_on_the_prefetchers_stream(self, loader, delay_side_streams, monkeypatch):
        delay_side_streams()
        fall_behind()
        monkeypatch.setattr(torch.cuda.Stream, "wait_event", lambda *_: None)
        self.assert_wrong(prefetch(loader(pin_memory=True), torch.cuda.Stream()))


@pytest.mark.stub
@needs_triton
@needs_nvjpeg
@pytest.mark.parametrize("is_guarded", [True, False])
def test_a_decoder_that_ignores_its_stream_overwrites_nothing_in_use(
    tmp_path, delay_side_streams, monkeypatch, is_guarded
):
    """The stub's decoder, like nvJPEG's hardware, takes freed memory and writes to it at once."""
    files = [tmp_path / f"{number}.jpg" for number in range(4)]
    for number, file in enumerate(files):
        photo_like(number, (64, 64)).save(file)
    dataset = dataset_of(files, crop_transform(), tmp_path)
    loader = DataLoader(dataset, device="cuda", engine="nvjpeg")
    loader.explain()
    delay_side_streams()
    fall_behind()
    if not is_guarded:
        monkeypatch.setattr(Cuda, "drain", lambda _: None)
    seen = torch.cat([images for images, _ in train(loader)]).cpu()
    assert torch.allclose(seen, torch.stack([x for x, _ in dataset]), atol=1e-5) == is_guarded


def test_torchs_sanitizer_finds_no_race_with_a_prefetcher(folder):
    assert results_of("prefetch_under_the_sanitizer", folder, TORCH_CUDA_SANITIZER="1") == [2]


@pytest.mark.stub
def test_the_caller_does_not_wait_for_the_gpu_and_no_thread_spins(load):
    loader = load(device="cuda", count=3)
    train(loader)
    with control.journal() as calls:
        held = list(loader)
    waits = [x for x in calls if x.kind == "sleep" and x.thread == threading.get_native_id()]
    assert len(held) == 3
    assert len(waits) <= 4, "only for steps that are three behind"
    if loader.engine != "dali":  # Its stand-in uploads from pageable memory.
        assert not [x for x in calls if x.kind in ("spin", "pageable-upload", "download")]


@pytest.mark.real_gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_next_returns_while_the_gpu_is_busy(load):
    loader = load(4, 24, device="cuda")
    for _ in range(3):  # The allocators may synchronise while they grow.
        list(loader)
    iterator = iter(loader)
    held = [next(iterator)]
    torch.cuda._sleep(2_000_000_000)
    backlog = torch.cuda.current_stream().record_event()
    torch.cuda.set_sync_debug_mode("error")
    try:
        held += [next(iterator), next(iterator)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not backlog.query()


def batches_reserved(folder, engine):
    """By a loop whose host never waits for its steps."""
    dataset = data.Subset(ImageFolder(folder, crop_transform(224)), [x % 24 for x in range(640)])
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_reserved()
    for images, _ in DataLoader(dataset, 16, pin_memory=True, engine=engine, threads=2):
        fall_behind()
        images.cuda()[0, 0, 0].sum()
    return (torch.cuda.max_memory_reserved() - before) / images.nbytes


@pytest.mark.parametrize("engine", ["cpu", "stock"])
def test_device_memory_is_bounded_however_far_the_host_runs_ahead(folder, engine):
    assert batches_reserved(folder, engine) <= (5 if engine == "cpu" else 7)


@pytest.mark.stub
def test_without_the_limit_on_the_hosts_lead_it_grows(folder, monkeypatch):
    monkeypatch.setattr(upload, "_LONGEST_LEAD", 1000)
    assert batches_reserved(folder, "stock") >= 30


def test_loaders_share_their_streams_and_so_their_memory(folder):
    dataset, reserved = ImageFolder(folder, crop_transform(224)), []
    torch.cuda.empty_cache()
    for _ in range(12):
        train(DataLoader(dataset, 24, device="cuda", engine="cpu"))
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] <= reserved[1] + 32e6


@pytest.mark.real_gpu
def test_device_memory_is_flat(load):
    loader, free = load(8, 24, 224, device="cuda"), []
    for _ in range(50):
        train(loader, lags=len(free) % 10 == 0)
        next(iter(loader))
        gc.collect(0)
        free.append(torch.cuda.mem_get_info()[0])
    assert min(free[:20]) - min(free[20:]) < 64e6


def test_a_forked_worker_may_collect_our_batches(folder):
    assert results_of("fork_over_garbage", folder, True) == [2]


@pytest.mark.stub
def test_without_the_guard_that_worker_aborts(folder):
    assert "Aborted" in run_script("fork_over_garbage", folder, False).stderr
