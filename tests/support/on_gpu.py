"""What the tests of tests/gpu share."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from support import cuda_stub
from support.common import epoch, images_of, labels_of, levels_apart, needs_dali, needs_nvjpeg
from support.cuda_stub import control
from support.private.gpu import launcher

from fastload import DataLoader

TESTS = Path(__file__).parents[1]
needs_triton = pytest.mark.skipif(
    bool(launcher.obstacle(torch.device("cuda"))), reason="needs Triton"
)
HYBRID = pytest.param("hybrid", marks=needs_triton)
DECODERS = [
    pytest.param("nvjpeg", marks=[needs_triton, needs_nvjpeg]),
    pytest.param("dali", marks=[needs_triton, needs_dali]),
]


def sampled(names, step):
    """A whole table for a real GPU, and every so many of its rows for the stub."""
    return [
        pytest.param(name, marks=[pytest.mark.real_gpu] if row % step else [])
        for row, name in enumerate(names)
    ]


def fall_behind():
    """Makes the current stream late with the work that it is given next."""
    if cuda_stub.is_active():
        control.make_late(torch.cuda.current_stream())
    else:
        torch.cuda._sleep(30_000_000)


def assert_close_to_cpu(batches, loader, most):
    """`most` is in levels, for the mean. One image may differ by four times as much."""
    options = {x: getattr(loader, x) for x in ("batch_size", "cache", "resident", "on_error")}
    expected = epoch(DataLoader(loader.dataset, device="cpu", engine="cpu", **options))
    assert all(images.is_cuda and labels.is_cuda for images, labels in batches)
    images, wanted = images_of(batches).cpu(), images_of(expected)
    apart = levels_apart(images.to(wanted.dtype), wanted, loader.dataset.transform)
    assert apart.mean() <= most, "the pixels differ"
    assert apart.mean(dim=(1, 2, 3)).max() <= 4 * most, "the pixels differ"
    assert labels_of(batches) == labels_of(expected)


def assert_as_stock(batches, dataset, batch_size):
    expected = epoch(torch.utils.data.DataLoader(dataset, batch_size))
    batches = [[field.cpu() for field in batch] for batch in batches]
    torch.testing.assert_close(batches, expected)


def run_script(name, *arguments, launcher=(), **environment):
    """Runs a function of gpu_scripts.py in a new process."""
    command = [sys.executable, *launcher, "-m", "support.gpu_scripts", name, *map(str, arguments)]
    paths = os.pathsep.join([str(TESTS), str(TESTS.parent), os.environ.get("PYTHONPATH", "")])
    environment = {**os.environ, "PYTHONPATH": paths, **environment}
    return subprocess.run(command, env=environment, text=True, capture_output=True)


def results_of(*arguments, **options):
    """What that function returned, for each rank."""
    process = run_script(*arguments, **options)
    assert process.returncode == 0, process.stderr[-4000:]
    lines = [x for x in process.stdout.splitlines() if x.startswith("RESULT ")]
    return [json.loads(line.removeprefix("RESULT ")) for line in lines]
