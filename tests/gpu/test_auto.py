"""engine="auto" for a GPU: torch's bits from the first batch on, whichever engine makes them."""

import os
import subprocess
import time
from pathlib import Path

import pytest
import torch
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from support import own_datasets as own
from support.common import StockLoader, crop_transform, epoch, first, train_transform
from support.on_gpu import needs_triton
from support.private.engines import AutoEngine, auto, background, child
from support.private.gpu import launcher
from support.private.tracing import TraceProfile

from fastload import DataLoader

pytestmark = [needs_triton, pytest.mark.filterwarnings("ignore:fastload. The loop waited")]


@pytest.fixture
def dataset(folder):
    return first(ImageFolder(folder, train_transform(16)), 12)


@pytest.fixture
def waiting(monkeypatch):
    """The loop seems to wait for every batch, and a trial has ended by the next one."""

    def start(*arguments):
        started = background.BackgroundStart(*arguments)
        started.thread.join()
        return started

    for name in ("WINDOW_SECONDS", "WINDOW_BATCHES", "_LEAST_WAIT", "_LEAST_GAIN"):
        monkeypatch.setattr(auto, name, 0)
    monkeypatch.setattr(auto, "BackgroundStart", start)


def moved(loader):
    torch.manual_seed(0)
    return [[x.cuda().cpu() for x in batch] for _ in range(2) for batch in loader]


def assert_as_torch(dataset, **options):
    """Returns the explanation."""
    loader = DataLoader(dataset, pin_memory=True, **options)
    torch.testing.assert_close(
        moved(loader), moved(StockLoader(dataset, **options)), rtol=0, atol=0
    )
    return loader.explain()


@pytest.mark.child
def test_it_starts_no_process_and_writes_no_file(dataset, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    explanation = assert_as_torch(dataset, batch_size=4)
    assert explanation.engine == "cpu" and "Exactness: exact" in str(explanation)
    assert not [*Path(os.environ["XDG_CACHE_HOME"]).rglob("*")]


@pytest.mark.parametrize("is_traced", [False, True])
def test_a_loop_that_waits_gets_the_kernels_and_the_same_bits(
    dataset, waiting, is_traced, monkeypatch
):
    if is_traced:
        monkeypatch.setattr(TraceProfile, "add", lambda *_: None)
        dataset = own.Plain([path for path, _ in dataset.samples], dataset.transform)
    explanation = assert_as_torch(dataset)
    assert explanation.engine == "hybrid"
    assert "because the loop waited" in str(explanation) and "Exactness: exact" in str(explanation)


def test_a_loop_that_does_not_wait_keeps_the_cpu_engine(dataset, waiting, monkeypatch):
    monkeypatch.setattr(auto, "_LEAST_WAIT", 0.5)
    loader = DataLoader(dataset, device="cuda")
    for _ in loader:
        time.sleep(0.05)
    assert loader.explain().engine == "cpu" and "Not used" not in str(loader.explain())


def test_kernels_that_are_no_faster_are_dropped(dataset, waiting, monkeypatch):
    monkeypatch.setattr(auto, "_LEAST_GAIN", 1e6)
    assert "Not used: hybrid, because it was no faster" in str(assert_as_torch(dataset))


def test_an_operation_that_rounds_stays_on_the_cpu(dataset, waiting):
    dataset.transform = v1.Compose([v1.CenterCrop(16), v1.GaussianBlur(3), v1.ToTensor()])
    loader = DataLoader(dataset, device="cuda")
    torch.testing.assert_close(moved(loader), moved(DataLoader(dataset)), rtol=0, atol=0)
    assert loader.explain().engine == "cpu"


def test_a_script_that_uses_its_batches_on_the_host_keeps_the_cpu_engine(dataset, waiting):
    loader = DataLoader(dataset, pin_memory=True)
    for images, _ in loader:
        images.numpy()
    assert loader.explain().engine == "cpu"


def test_a_batch_on_which_the_kernels_fail_is_made_by_the_cpu(dataset, waiting, monkeypatch):
    def judge(self, *arguments, usual=AutoEngine._judge):
        usual(self, *arguments)
        if self.name == "hybrid":
            monkeypatch.setattr(launcher, "launch", lambda *_: torch.empty(1 << 45, device="cuda"))

    monkeypatch.setattr(AutoEngine, "_judge", judge)
    assert "Not used: hybrid, because CUDA out of memory" in str(assert_as_torch(dataset))


def test_a_gpu_that_is_nearly_full_is_left_to_the_model(dataset, waiting, monkeypatch):
    monkeypatch.setattr(background, "LEAST_FREE_BYTES", 1 << 50)
    assert "because the GPU has too little free memory" in str(assert_as_torch(dataset))


def test_without_triton_it_stays_on_the_cpu(dataset, waiting, no_triton):
    assert "Not used: hybrid, because Triton is not installed" in str(assert_as_torch(dataset))


def test_the_loop_never_waits_for_a_trial(dataset, waiting, monkeypatch):
    starts = []
    monkeypatch.setattr(
        auto,
        "BackgroundStart",
        lambda *x: starts.append(background.BackgroundStart(*x)) or starts[0],
    )
    monkeypatch.setattr(child, "try_engine", lambda *x: x[2].wait(60) and 1 / 0)
    assert assert_as_torch(dataset).engine == "cpu"
    (start,) = starts
    assert start.thread.is_alive()
    start._cancel()


@pytest.mark.filterwarnings("default")
def test_a_loop_that_waits_for_decoding_is_told_of_the_switch_once(folder, waiting, no_triton):
    jpegs = ImageFolder(folder, v1.Compose([v1.CenterCrop(200), v1.ToTensor()]))
    loader = DataLoader(data.Subset(jpegs, range(24)), 4, device="cuda")
    with pytest.warns(UserWarning, match="mostly for JPEG decoding. engine='gpu'") as told:
        epoch(loader), epoch(loader)
    assert len(told) == 1
    assert "Faster: The loop waited" in loader.explain()._brief


def test_a_state_from_a_gpu_decoder_resumes_with_torchs_pixels(folder):
    dataset = first(ImageFolder(folder, crop_transform()), 2)
    loader = DataLoader(dataset, device="cuda")
    next(iter(loader))
    resumed = DataLoader(dataset, device="cuda")
    resumed.load_state_dict(loader.state_dict() | {"engine": "nvjpeg"})
    assert (len(list(resumed)), resumed.explain().engine) == (1, "cpu")
