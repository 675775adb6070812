"""The verdict and the advice for given measurements. The GPU's numbers here are invented."""

from dataclasses import replace

import pytest

from support.planted import words_of
from support.private.diagnostics import (
    Batch,
    Diagnosis,
    GpuFacts,
    MachineReading,
    Mark,
    Measurements,
    Phase,
    Profile,
    Setup,
    Spot,
    Usage,
    average,
    judge,
    page_of,
)

STOCK = Setup(cores=8, workers=4)
NATIVE = Setup(cores=8, engine="cpu", threads=8)
HEALTHY = Measurements(
    STOCK, Phase(wait=0.02), Phase(0.001, 0.1), Phase(step=0.1), Batch(64, 38_000_000)
)
STARVED = replace(HEALTHY, loader=Phase(wait=0.4), together=Phase(0.3, 0.1))
GPU = GpuFacts("A GPU", upload=0.002)
SYNCHRONISING = replace(GPU, synchronisations={"log (train.py:7)": 40})
ONE_LOSS = replace(GPU, synchronisations={"step (train.py:9)": 1})


def report(found):
    verdict = judge(found)
    return Diagnosis(verdict, page_of(found, verdict, calls=1))


def on_gpu(use, gpu=GPU, found=HEALTHY):
    """NVML's first reading still covers the phase before."""
    readings = tuple(MachineReading(0, 0, 0, 0, 0, x) for x in (use and 0.0, use))
    return replace(found, gpu=gpu, step=replace(found.step, readings=readings))


def starved(usage=None, stages=None, **changes):
    loader = Phase(wait=0.4, usage=usage or Usage(), stages=stages or {})
    return replace(STARVED, loader=loader, **changes)


def all_in(name, kind):
    return Profile({Spot(name, kind): 1.0})


ON_THE_ENGINE = all_in("waiting", "engine")
QUIET = {
    "a loader that keeps up": HEALTHY,
    "a full GPU that synchronises": on_gpu(0.97, SYNCHRONISING),
    "a GPU with a backlog, and no NVML": on_gpu(None, replace(GPU, backlog=0.6)),
    "a machine that slowed down by itself": replace(HEALTHY, together=Phase(0.001, 0.2)),
    "waits that the GPU's queue hides": on_gpu(
        0.97, found=replace(STARVED, together=Phase(0.08, 0.02))
    ),
    "short epochs": replace(HEALTHY, together=Phase(0.025, 0.1, opening=0.024)),
    "a wait for a core": replace(HEALTHY, together=Phase(0.02, 0.1)),
    "an upload that the step cannot be making": on_gpu(0.97, replace(GPU, upload=0.5)),
}
ALARMS = {
    "blocked workers": (starved(workers_busy=0.2), "storage", 'cache="/local/disk/cache"'),
    "workers that use no CPU": (starved(Usage(children=0.5)), "storage", "num_workers=16"),
    "native threads that read": (
        starved(Usage(process=1), {"read": 2.8, "decode": 0.4}, setup=NATIVE),
        "storage",
        "cache=",
    ),
    "a cache on a slow disk": (
        starved(
            Usage(process=1), {"read": 3.0}, setup=replace(NATIVE, has_cache=True, is_cached=True)
        ),
        "storage",
        "BlockShuffleSampler",
    ),
    "torch's threads that spin": (
        starved(Usage(0.2, 6), setup=Setup(cores=8)),
        "storage",
        "num_workers=16",
    ),
    "checksums, which count as reading": (
        starved(
            Usage(process=8), {"read": 3.0}, setup=replace(NATIVE, has_cache=True, is_cached=True)
        ),
        "cpu",
        "resident=True",
    ),
    "native threads on a busy machine": (
        starved(Usage(process=2), {"read": 0.1, "decode": 3.0}, setup=NATIVE),
        "cpu",
        'cache="cache"',
    ),
    "native threads that seldom get a core": (
        starved(
            Usage(0.1, 2), {"read": 0.02, "decode": 1}, setup=NATIVE, loader_profile=ON_THE_ENGINE
        ),
        "cpu",
        'cache="cache"',
    ),
    "native threads that read, for small batches": (
        starved(
            Usage(0.1, 1), {"read": 1, "decode": 0.1}, setup=NATIVE, loader_profile=ON_THE_ENGINE
        ),
        "storage",
        "cache=",
    ),
    "too few threads": (
        starved(Usage(process=2), {"decode": 0.8}, setup=replace(NATIVE, threads=2)),
        "cpu",
        "threads=8",
    ),
    "too few workers": (starved(Usage(children=4)), "cpu", "num_workers=8"),
    "a transform that waits": (
        starved(workers_busy=0.1, loader_profile=all_in("Blur", "transform")),
        "cpu",
        "Blur takes 100%",
    ),
    "a fallback": (
        starved(Usage(children=4), setup=replace(STOCK, engine="stock", obstacle="of a mask")),
        "cpu",
        "on the stock path, because of a mask",
    ),
    "fastai's loader": (
        starved(Usage(children=4), setup=replace(STOCK, library="fastai")),
        "cpu",
        "wrap_dls(dls)",
    ),
    "workers that start again": (
        replace(HEALTHY, together=Phase(0.1, 0.1, opening=0.099), workers_busy=1.0),
        "cpu",
        "persistent_workers=True",
    ),
    "blocked workers that are slow to fork": (
        starved(Usage(0.1, opening=0.9), workers_busy=0.2),
        "storage",
        'cache="/local/disk/cache"',
    ),
    "blocked workers that keep up, once they are forked": (
        replace(
            starved(Usage(0.1, opening=0.9), workers_busy=0.2),
            together=Phase(0.1, 0.1, opening=0.099),
        ),
        "cpu",
        "persistent_workers=True",
    ),
    "a first batch that waits for the disk": (
        replace(
            starved(Usage(0.1, opening=0.1), workers_busy=0.2),
            together=Phase(0.1, 0.1, opening=0.099),
        ),
        "storage",
        'cache="/local/disk/cache"',
    ),
    "a loader on the step's cores": (
        replace(
            HEALTHY,
            loader=Phase(wait=0.05, usage=Usage(children=4)),
            together=Phase(0.001, 0.2, usage=Usage(process=6, children=2)),
        ),
        "cpu",
        "from fastload import DataLoader",
    ),
    "a pageable batch": (on_gpu(0.4, replace(GPU, upload=0.06)), "transfer", "pin_memory=True"),
    "a loader at the link's speed": (
        on_gpu(0.9, replace(GPU, upload=0.38), replace(STARVED, batch=Batch(64, 1, True))),
        "transfer",
        "resident=True",
    ),
    "a light step": (on_gpu(0.2, ONE_LOSS), "step", "batch_size=128"),
    "a light step, and no NVML": (on_gpu(None), "step", "batch_size=128"),
    "synchronisations": (on_gpu(0.2, SYNCHRONISING), "step", "Start with log (train.py:7)"),
    "no way to tell": (
        on_gpu(None, replace(ONE_LOSS, nvml_error="it is missing")),
        "step",
        "unknown: it is missing",
    ),
    "DataParallel": (
        replace(on_gpu(0.9), step_profile=all_in("", "data_parallel")),
        "step",
        "DistributedDataParallel",
    ),
    "an unused GPU": (
        replace(HEALTHY, setup=replace(STOCK, has_idle_gpu=True)),
        "step",
        'model.to("cuda")',
    ),
}


@pytest.mark.parametrize("name", QUIET)
def test_no_alarm_is_raised_for(name):
    diagnosis = report(QUIET[name])
    assert (diagnosis.bottleneck, diagnosis.advice) == ("step", [])


@pytest.mark.parametrize("name", ALARMS)
def test_the_cause_and_its_fix_are_named_for(name):
    found, bottleneck, fix = ALARMS[name]
    diagnosis = report(found)
    assert diagnosis.bottleneck == bottleneck
    assert fix in "\n".join(diagnosis.advice)
    assert fix in words_of(diagnosis)


def test_the_gain_is_that_of_input_that_costs_nothing():
    assert report(STARVED).max_speedup == pytest.approx(4)
    assert report(on_gpu(0.4, replace(GPU, upload=0.05))).max_speedup == pytest.approx(0.101 / 0.05)
    assert report(QUIET["waits that the GPU's queue hides"]).max_speedup < 1.05
    assert "at most 4.00x as fast" in words_of(report(STARVED))


def test_a_full_gpu_is_called_full():
    assert "the GPU is full" in words_of(report(on_gpu(0.97)))


def test_an_epochs_start_counts_once_in_an_epoch():
    phase = average([Mark(0, 10, 11, True), Mark(11, 12, 13), Mark(13, 14, 15)], epoch_length=100)
    assert (phase.wait, phase.opening, phase.step) == pytest.approx((1.09, 0.09, 1))
