"""What nobody has named is first tried in a child process, so no fault of it can end the script."""

import json
import os
import sys

import pytest
import torch
from torchvision import datasets
from torchvision.datasets import ImageFolder

from support.common import crop_transform, epoch, first, needs_dali, needs_nvjpeg, small_transform
from support.on_gpu import assert_close_to_cpu, needs_triton
from support.pipelines import arrays
from support.private.cli import main
from support.private.engines import auto, background, child, choice
from support.private.gpu import Graph, dali, nvjpeg

from fastload import DataLoader

pytestmark = [needs_triton, pytest.mark.filterwarnings("ignore:fastload. The loop waited")]


@pytest.fixture
def dataset(folder):
    return first(ImageFolder(folder, crop_transform()), 6)


@pytest.fixture
def after_a_trial(monkeypatch):
    """Gives the explanation of a loader whose loop has waited."""

    def start(*arguments):
        started = background.BackgroundStart(*arguments)
        started.thread.join()
        return started

    def run(dataset, **options):
        loader = DataLoader(dataset, device="cuda", **options)
        for _ in range(2):
            assert_close_to_cpu(epoch(loader), loader, 0)
        return str(loader.explain())

    for name in ("WINDOW_SECONDS", "WINDOW_BATCHES", "_LEAST_WAIT", "_LEAST_GAIN"):
        monkeypatch.setattr(auto, name, 0)
    monkeypatch.setattr(auto, "BackgroundStart", start)
    return run


@pytest.mark.child
def test_the_child_gets_images_from_caches_and_arrays_too(tree, cache, after_a_trial):
    cached = first(ImageFolder(tree, small_transform()), 6)
    assert "Engine: hybrid" in after_a_trial(cached, cache=cache)
    assert "Engine: hybrid" in after_a_trial(arrays(datasets.MNIST, 6))


@pytest.mark.stub
@pytest.mark.child
def test_an_illegal_address_costs_the_script_nothing(dataset, after_a_trial, monkeypatch):
    monkeypatch.setenv("CUDA_STUB_FAULT", "gather")
    with monkeypatch.context() as patch:  # This process has read the variable already.
        patch.setattr(background.Candidates, "start", None)
        assert "illegal" in after_a_trial(dataset).partition("Not used: hybrid")[2]


@pytest.mark.child
def test_a_missing_c_compiler_is_named(dataset, after_a_trial, monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    assert "install gcc" in after_a_trial(dataset)


def child_that(deed, monkeypatch):
    """It only speaks the protocol, so that it starts at once."""
    program = f"""
import os, sys, time
from multiprocessing.connection import Connection
parent = Connection(int(sys.argv[2]))
parent.send("imported"), parent.recv_bytes(), parent.send(None), parent.recv()
{deed}"""
    monkeypatch.setattr(child, "_PROGRAM", program)
    monkeypatch.delenv("PYTHONPATH", raising=False)  # And without the stub's imports.
    monkeypatch.setattr(child, "PATIENCE_SECONDS", 2)


@pytest.mark.child
@pytest.mark.parametrize(
    ("deed", "cause"), [("os.abort()", "crashed (Aborted"), ("time.sleep(600)", "did not end")]
)
def test_a_child_that_dies_or_hangs_blames_its_engine(
    dataset, after_a_trial, monkeypatch, deed, cause
):
    child_that(deed, monkeypatch)
    assert f"Not used: hybrid, because its trial {cause}" in after_a_trial(dataset)


@pytest.mark.child
def test_without_a_child_auto_risks_nothing(dataset, after_a_trial, monkeypatch):
    monkeypatch.setattr(sys, "executable", os.devnull)
    assert "because no second process can use the GPU" in after_a_trial(dataset)


@needs_dali
@needs_nvjpeg
class TestTheSwitchForDecodingOnTheGpu:
    @pytest.fixture(autouse=True)
    def untried(self, monkeypatch):
        monkeypatch.setattr(choice, "_dali_has_run_on", set())

    def engine_of(self, dataset):
        loader = DataLoader(dataset, 3, engine="gpu")
        batches = epoch(loader)
        assert batches[0][0].is_cuda
        assert_close_to_cpu([[x.cuda() for x in batch] for batch in batches], loader, 1)
        assert "Exactness: lossy" in str(loader.explain())
        return loader.explain().engine

    @pytest.mark.child
    def test_it_takes_dali(self, dataset):
        assert self.engine_of(dataset) == "dali"

    def test_without_dali_it_takes_nvjpeg_in_silence(self, dataset, monkeypatch):
        monkeypatch.setattr(dali, "is_installed", lambda: False)
        assert self.engine_of(dataset) == "nvjpeg"

    def test_a_dali_that_gives_wrong_pixels_is_left_out(self, dataset, monkeypatch):
        as_images = Graph.as_images
        monkeypatch.setattr(Graph, "as_images", lambda *arguments: as_images(*arguments).flip(3))
        with pytest.warns(UserWarning, match="nvJPEG in place of DALI: the self-check"):
            assert self.engine_of(dataset) == "nvjpeg"

    @pytest.mark.child
    def test_so_is_one_that_crashes(self, dataset, monkeypatch):
        child_that("os.kill(os.getpid(), 11)", monkeypatch)
        with pytest.warns(UserWarning, match=r"its trial crashed \(Segmentation"):
            assert self.engine_of(dataset) == "nvjpeg"

    def test_without_either_it_names_both_packages(self, dataset, monkeypatch):
        monkeypatch.setattr(dali, "is_installed", lambda: False)
        monkeypatch.setattr(nvjpeg, "installed", lambda: None)
        with pytest.raises(RuntimeError, match=r"engine='gpu' cannot.*nvidia-dali.*torchcodec"):
            iter(DataLoader(dataset, engine="gpu"))

    def test_on_rocm_it_says_why_not(self, dataset, monkeypatch):
        monkeypatch.setattr(torch.version, "hip", "6.4")
        with pytest.raises(RuntimeError, match="ROCm"):
            iter(DataLoader(dataset, engine="gpu"))

    @pytest.mark.parametrize(
        ("fastest", "ending"), [("dali", "lossy."), (None, "pin_memory=True)")]
    )
    def test_bench_times_every_engine_and_gives_the_line(
        self, tree, monkeypatch, capsys, fastest, ending
    ):
        def speed(loader, device):
            next(iter(loader))
            return 2000 if getattr(loader, "engine", "") == fastest else 1000

        monkeypatch.setattr("fastload._tools.cli.contest._images_per_second", speed)
        sizes = "--images 2 --batch-size 2 --size 16 --epochs 1 --workers 0 --json"
        assert main(["bench", str(tree), *sizes.split()]) == 0
        results = json.loads(capsys.readouterr().out)
        engines = [entry["engine"] for entry in results["entries"]]
        assert engines == ["stock", "cpu", "hybrid", "nvjpeg", "dali", "cpu"]
        assert results["line"].endswith(ending)
        assert ('engine="dali"' in results["line"]) == bool(fastest)
