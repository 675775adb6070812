"""An engine's first trial runs in a child process, so that no fault of it can end the script."""

import os
import sys

import pytest
import torch
from torchvision import datasets
from torchvision.datasets import ImageFolder

from support.common import crop_transform, epoch, first, small_transform
from support.on_gpu import (
    assert_as_stock,
    assert_close_to_cpu,
    needs_triton,
    results_of,
    run_script,
)
from support.pipelines import arrays
from support.private.engines import child
from support.private.gpu import dali, nvjpeg

from fastload import DataLoader

pytestmark = [needs_triton, pytest.mark.child]


@pytest.fixture
def dataset(folder):
    return first(ImageFolder(folder, crop_transform()), 2)


@pytest.fixture
def only_hybrid(monkeypatch):
    monkeypatch.setattr(dali, "is_installed", lambda: False)
    monkeypatch.setattr(nvjpeg, "installed", lambda: None)


@pytest.fixture
def children(monkeypatch):
    """Has an item for each that was started."""
    started, usual = [], child.started
    monkeypatch.setattr(child, "started", lambda x: started.append(1) or usual(x))
    return started


def test_one_child_times_every_engine_and_its_verdict_is_remembered(dataset, children):
    loaders = [DataLoader(dataset, 2, device="cuda") for _ in range(2)]
    assert "Measured, in images/s" in str(loaders[0].explain())
    assert "Measured earlier" in str(loaders[1].explain())
    assert all(
        f"{name} " in str(loaders[1].explain()).splitlines()[1] for name in ("hybrid", "cpu")
    )
    assert_close_to_cpu(epoch(loaders[1]), loaders[1], 1)
    assert len(children) == 1


def test_the_child_gets_images_from_caches_and_arrays_too(tree, cache, children):
    cached = first(ImageFolder(tree, small_transform()), 2)
    loader = DataLoader(cached, 2, device="cuda", engine="hybrid", cache=cache)
    assert_close_to_cpu(epoch(loader), loader, 0.3)
    grey = arrays(datasets.MNIST, 2)
    loader = DataLoader(grey, 2, device="cuda", resident=True)
    assert_close_to_cpu(epoch(loader), loader, 0.001)
    assert (loader.explain().engine, len(children)) == ("resident", 2)


@pytest.mark.stub
def test_an_illegal_address_costs_one_notice_and_is_remembered(folder, children, monkeypatch):
    monkeypatch.setenv("CUDA_STUB_FAULT", "gather")
    monkeypatch.setattr(dali, "is_installed", lambda: False)
    dataset = first(ImageFolder(folder, crop_transform()), 2)
    with pytest.warns(UserWarning, match="Using the cpu engine.*hybrid.*illegal") as warning_log:
        for _ in range(2):
            assert_as_stock(epoch(DataLoader(dataset, 2, device="cuda")), dataset, 2)
    assert (len(warning_log), len(children)) == (1, 1)
    with pytest.raises(RuntimeError, match=r"engine='hybrid' cannot serve.*illegal.*engine='auto'"):
        iter(DataLoader(dataset, 2, device="cuda", engine="hybrid"))


def test_no_c_compiler_costs_one_notice_that_names_the_fix(
    dataset, only_hybrid, monkeypatch, tmp_path
):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    with pytest.warns(UserWarning, match="Using the cpu engine.*install gcc") as warning_log:
        for _ in range(2):
            assert_as_stock(epoch(DataLoader(dataset, 2, device="cuda")), dataset, 2)
    assert len(warning_log) == 1


@pytest.mark.parametrize(
    ("deed", "cause", "children_after_two"),
    [
        ("os.abort()", r"crashed \(Aborted", 1),
        ("time.sleep(600)", "did not end within", 1),
        (
            "os.kill(os.getpid(), 9)",
            r"crashed \(Killed",
            2,
        ),  # As when the machine is out of memory.
    ],
)
def test_a_child_that_dies_or_hangs_blames_its_engine(
    dataset, only_hybrid, children, monkeypatch, deed, cause, children_after_two
):
    """This child only speaks the protocol, so that it starts at once."""
    program = f"""
import os, sys, time
from multiprocessing.connection import Connection
parent = Connection(int(sys.argv[2]))
parent.send("imported"), parent.recv_bytes(), parent.send(None), parent.recv()
{deed}"""
    monkeypatch.setattr(child, "_PROGRAM", program)
    monkeypatch.delenv("PYTHONPATH", raising=False)  # And without the stub's imports.
    monkeypatch.setattr(child, "PATIENCE_SECONDS", 3)
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    with pytest.warns(
        UserWarning, match=f"Using the cpu engine.*hybrid, because its trial {cause}"
    ):
        for _ in range(2):
            assert_as_stock(epoch(DataLoader(dataset, 2, device="cuda")), dataset, 2)
    assert len(children) == children_after_two


def test_with_no_child_and_no_home_auto_risks_nothing(
    dataset, only_hybrid, short_trials, monkeypatch
):
    monkeypatch.setattr(sys, "executable", os.devnull)
    monkeypatch.setenv("XDG_CACHE_HOME", dataset.samples[0][0])
    with pytest.warns(
        UserWarning, match="Using the cpu engine.*cannot be tried safely"
    ) as warning_log:
        assert_as_stock(epoch(DataLoader(dataset, 2, device="cuda")), dataset, 2)
    assert len(warning_log) == 1


@pytest.mark.stub
def test_exclusive_process_mode_costs_one_notice(folder, tmp_path):
    (result,) = results_of("first_contact", folder, CUDA_STUB_EXCLUSIVE=str(tmp_path / "lock"))
    (notice,) = result["notices"]
    assert "exclusive-process mode" in notice
    assert "Measured earlier" in result["explanation"] and "hybrid " in result["explanation"]
    assert result["difference"] < 0.01


@pytest.mark.stub
def test_in_that_mode_an_engine_that_ends_a_run_is_left_out_of_the_next(folder, tmp_path):
    faults = {"CUDA_STUB_EXCLUSIVE": str(tmp_path / "lock"), "CUDA_STUB_FAULT": "gather"}
    assert run_script("first_contact", folder, **faults).returncode
    (result,) = results_of("first_contact", folder, **faults)
    (notice,) = result["notices"]
    assert "nvjpeg, hybrid, because its trial ended an earlier run" in notice
    assert result["difference"] < 0.01
