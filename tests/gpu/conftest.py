"""These run on a CUDA device: a real GPU, or the stub of support/cuda_stub."""

import contextlib

import pytest
import torch

from support import cuda_stub, on_gpu
from support.cuda_stub import control
from support.folders import write_folder, write_tree
from support.private.cli import NATURAL_COLOUR
from support.private.engines import child
from support.private.runtime import Cuda


def pytest_configure(config):
    config.addinivalue_line("markers", "real_gpu: deselected on the stub")
    config.addinivalue_line("markers", "stub: steers the stub, so it is deselected on a real GPU")
    config.addinivalue_line("markers", "child: its engines are tried in a child process")
    if not torch.cuda.is_available():
        raise pytest.UsageError("tests/gpu needs a CUDA device. `make test-gpu` brings a stub.")


def pytest_collection_modifyitems(config, items):
    other = "real_gpu" if cuda_stub.is_active() else "stub"
    config.hook.pytest_deselected(items=[x for x in items if x.get_closest_marker(other)])
    items[:] = [x for x in items if not x.get_closest_marker(other)]


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("folder"), NATURAL_COLOUR)


@pytest.fixture
def tree(tmp_path):
    return write_tree(tmp_path / "tree", NATURAL_COLOUR)


@pytest.fixture
def cache(cache):
    pytest.importorskip("lmdb")
    return cache


@pytest.fixture(autouse=True)
def no_child(request, monkeypatch):
    """A child takes seconds to start, and would not see what a test has patched."""
    if not request.node.get_closest_marker("child"):
        monkeypatch.setattr(child, "try_engine", lambda *_: None)


@pytest.fixture
def delay_side_streams(monkeypatch):
    """Gives what makes fastload's streams fall far behind the host, until the test ends."""

    @contextlib.contextmanager
    def delayed(self, usual=Cuda.side_stream):
        with usual(self):
            on_gpu.fall_behind()
            yield

    return lambda: monkeypatch.setattr(Cuda, "side_stream", delayed)


@pytest.fixture(autouse=True)
def streams_catch_up():
    yield
    torch.cuda.synchronize()
    if cuda_stub.is_active():
        control.catch_up()
