"""What importing the package does."""

import importlib
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import psutil
import pytest
import torch

import fastload

HEAVY = ("fastai", "torchcodec", "psutil")


def import_afresh(bytecode):
    """In a forked process, which has torch already. Each name is imported as the first, since a
    cycle of imports shows in only one order."""
    sys.pycache_prefix, sys.dont_write_bytecode = bytecode, False
    torch.cuda._lazy_init = lambda: pytest.fail("CUDA was started")
    process = psutil.Process()
    threads, generator, loaded = process.num_threads(), torch.get_rng_state(), {}
    for name in ["__version__", *fastload.__all__]:
        for module in [x for x in sys.modules if x.startswith(("fastload", *HEAVY))]:
            if module != "fastload._core":
                del sys.modules[module]
        before = {*sys.modules}
        assert getattr(importlib.import_module("fastload"), name)
        loaded[name] = {*sys.modules} - before
    assert process.num_threads() == threads
    assert torch.equal(torch.get_rng_state(), generator)
    return loaded


def test_importing_starts_no_thread_or_cuda_and_loads_nothing_heavy(tmp_path):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        loaded = pool.submit(import_afresh, str(tmp_path)).result()
    assert loaded["__version__"] == {"fastload"}
    assert "fastload._pipeline" in loaded["DataLoader"]
    assert not loaded["DataLoader"] & {*HEAVY, "fastload._tools.diagnose.api"}


def test_a_name_that_is_not_there_is_an_attribute_error():
    assert not hasattr(fastload, "Loader")
    assert {*fastload.__all__} <= {*dir(fastload)}
