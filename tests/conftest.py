import os
from pathlib import Path

import pytest

import interpreter
import stream_double
from fastload import _router
from fastload._cli.photos import photo_like
from fastload._delivery import cuda
from fastload._engines.staged import StagedEngine
from fastload._gpu import launcher
from fastload._request import some_samples

interpreter.use_where_there_is_no_gpu()

SIZES = [(160, 120), (97, 131), (200, 75), (64, 64), (129, 128), (320, 241)]
STYLES = [{"subsampling": 0}, {"subsampling": 2}, {"subsampling": 1}, {"progressive": True}]


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """24 ordinary JPEGs of several sizes and kinds, each in a class of its own."""
    root = tmp_path_factory.mktemp("folder")
    for number in range(24):
        image = photo_like(number, SIZES[number % len(SIZES)])
        if number % 11 == 10:
            image = image.convert("L")
        (root / f"{number:02}").mkdir()
        image.save(root / f"{number:02}" / "image.jpg", quality=90, **STYLES[number % len(STYLES)])
    return root


@pytest.fixture(scope="session")
def shared_data():
    location = os.environ.get("FASTLOAD_TEST_DATA")
    if not location:
        pytest.skip("FASTLOAD_TEST_DATA does not name the folder of public test images")
    return Path(location)


@pytest.fixture(autouse=True)
def no_real_gpu(request, monkeypatch):
    """Outside tests/gpu, the tests mean the same on a machine that has a GPU."""
    if request.path.parent.name != "gpu":
        monkeypatch.setattr(cuda, "available", lambda: False)


@pytest.fixture(autouse=True)
def no_remembered_engine(tmp_path_factory, request, monkeypatch):
    folder = tmp_path_factory.getbasetemp() / "remembered" / str(id(request.node))
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))


@pytest.fixture
def late_gpu(no_real_gpu, monkeypatch):
    return stream_double.install(monkeypatch)


@pytest.fixture
def no_triton(monkeypatch):
    monkeypatch.setattr(launcher, "obstacle", lambda device: "Triton is not installed")


@pytest.fixture
def no_trial(monkeypatch):
    """An engine then checks itself on its first batch, which spares the slow interpreter a run."""
    monkeypatch.setattr(
        _router, "some_samples", lambda source, _: some_samples(source, 1).select([])
    )


@pytest.fixture
def no_self_check(no_trial, monkeypatch):
    monkeypatch.setattr(StagedEngine, "difference", property(lambda _: 0, lambda *_: None), False)


@pytest.fixture
def tree(tmp_path):
    """12 JPEGs in three classes, some larger and some smaller than a cache's usual size."""
    sizes = [(400, 300), (281, 390), (130, 97), (512, 257)]
    for number in range(12):
        path = tmp_path / "tree" / "abc"[number % 3] / f"{number:02}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        photo_like(number, sizes[number % 4]).save(path, quality=92)
    return tmp_path / "tree"


@pytest.fixture
def cache(tmp_path):
    """Where a cache may go."""
    return tmp_path / "cache"


@pytest.fixture
def mixed(tree):
    """The tree's files, in an order that has every class in both halves."""
    return sorted(tree.rglob("*.jpg"), key=lambda file: file.stem)
