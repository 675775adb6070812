import gc
import os
from pathlib import Path

import pytest

from support import interpreter

# Triton either compiles or interprets for a whole process, so tests/gpu runs only when it is named.
# For the same reason nothing here imports torchvision, which imports Triton, before it is needed.
collect_ignore = ["gpu"]
GPU_TESTS = Path(__file__).parent / "gpu"


def pytest_configure(config):
    paths = [config.invocation_params.dir / x.partition("::")[0] for x in config.args]
    kinds = {path.resolve().is_relative_to(GPU_TESTS) for path in paths}
    if len(kinds) > 1:
        raise pytest.UsageError("Run tests/gpu apart from the other tests: make test-gpu")
    if kinds != {True}:
        interpreter.use()


def pytest_generate_tests(metafunc):
    if "simd" in metafunc.fixturenames:
        from support.private.model import _core

        metafunc.parametrize("simd", _core.usable_simd(), indirect=True)


@pytest.fixture
def simd(request, monkeypatch):
    """Runs a test with each instruction set that this processor has."""
    from support.private.model import _core

    monkeypatch.setenv("FASTLOAD_SIMD", request.param)
    assert _core.simd() == request.param


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    from support.folders import write_folder

    return write_folder(tmp_path_factory.mktemp("folder"))


@pytest.fixture(scope="session")
def shared_data():
    location = os.environ.get("FASTLOAD_TEST_DATA")
    if not location:
        pytest.skip("FASTLOAD_TEST_DATA does not name the folder of public test images")
    return Path(location)


@pytest.fixture(autouse=True)
def no_real_gpu(request, monkeypatch):
    """Outside tests/gpu, the tests mean the same on a machine that has a GPU."""
    from support.private.runtime import cuda

    if request.path.parent != GPU_TESTS:
        monkeypatch.setattr(cuda, "available", lambda: False)


@pytest.fixture(autouse=True)
def no_remembered_engine(tmp_path_factory, request, monkeypatch):
    folder = tmp_path_factory.getbasetemp() / "remembered" / str(id(request.node))
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """Collecting all that the tests have imported takes seconds, more than any planted delay."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def installed():
    """fastload.install, which is undone after the test."""
    import fastload

    yield fastload.install
    fastload.uninstall()


@pytest.fixture
def no_triton(monkeypatch):
    from support.private.gpu import launcher

    monkeypatch.setattr(launcher, "obstacle", lambda device: "Triton is not installed")


@pytest.fixture
def no_trial(monkeypatch):
    """An engine then checks itself on its first batch, which spares the slow interpreter a run."""
    from support.private.pipeline import known, some_samples

    def none(source, _, **options):
        return some_samples(source, 1, **options).select([])

    monkeypatch.setattr(known, "some_samples", none)


@pytest.fixture
def no_self_check(no_trial, monkeypatch):
    from support.private.gpu import GpuEngine, GpuField

    monkeypatch.setattr(GpuField, "has_new_passes", lambda _: False)
    monkeypatch.setattr(GpuEngine, "difference", property(lambda _: 0, lambda *_: None), False)


@pytest.fixture
def tree(tmp_path):
    from support.folders import write_tree

    return write_tree(tmp_path / "tree")


@pytest.fixture
def cache(tmp_path):
    """Where a cache may go."""
    return tmp_path / "cache"


@pytest.fixture
def mixed(tree):
    """The tree's files, in an order that has every class in both halves."""
    return sorted(tree.rglob("*.jpg"), key=lambda file: file.stem)
