"""diagnose() on real loaders. Each planted cause is far larger than a busy machine's noise."""

import random
import threading
import time

import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import IterableDataset, SequentialSampler, Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.datasets.folder import pil_loader

from support.common import (
    StockLoader,
    assert_same,
    epoch,
    gainless,
    needs_libjpeg,
    train_transform,
)
from support.planted import DISK, burn, diagnose, heavy, napping, words_of
from support.private.diagnostics import experiment, machine, subject, subject_of

import fastload
from fastload import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:fastload")
both_loaders = pytest.mark.parametrize("kind", [StockLoader, DataLoader], ids=["stock", "ours"])


def slow_disk(path):
    time.sleep(DISK)
    return pil_loader(path)


def numbers(count=12):
    return TensorDataset(torch.arange(count, dtype=torch.float32))


@both_loaders
@pytest.mark.parametrize("workers", [0, 2])
def test_slow_storage_is_named_with_the_line_that_waits(folder, kind, workers):
    dataset = ImageFolder(folder, train_transform(), loader=slow_disk)
    report = diagnose(kind(dataset, 1, num_workers=workers), napping(0.001))
    assert report.bottleneck == "storage", report
    assert "slow_disk (test_diagnose.py:" in report.advice[0]
    assert report.max_speedup > 1.5


def test_workers_that_use_no_measurable_cpu_are_profiled(folder, monkeypatch):
    monkeypatch.setattr(machine, "_children_seconds", lambda: 0)
    dataset = ImageFolder(folder, train_transform(), loader=slow_disk)
    report = diagnose(DataLoader(dataset, 1, num_workers=2), napping(0.001))
    assert "slow_disk (test_diagnose.py:" in report.advice[0], report


@needs_libjpeg
def test_a_wait_for_the_engine_is_told_from_other_waits(folder):
    loader = DataLoader(ImageFolder(folder, train_transform(600)), 8)
    found, _ = experiment.measure(subject_of(loader), napping(0), 0.3)
    assert found.loader_profile.share_of("engine") > 0.1


class SlowToStart(SequentialSampler):
    """As the workers of a large process are."""

    def __iter__(self):
        burn(0.5)
        yield from super().__iter__()


def test_the_work_of_starting_an_epoch_is_not_taken_for_decoding(folder):
    dataset = Subset(ImageFolder(folder, train_transform(8), loader=slow_disk), range(8))
    loader = StockLoader(dataset, 1, sampler=SlowToStart(dataset), num_workers=2)
    found, _ = experiment.measure(subject_of(loader), napping(0.001), 0.3)
    assert found.loader.usage.thread < 0.4 < found.loader.usage.opening


def test_epochs_of_one_batch_count_as_work():
    class Computed:
        def __iter__(self):
            yield burn(0.01)

    found, _ = experiment.measure(subject_of(Computed()), napping(0), 0.05)
    assert found.loader.usage.thread > 0.6


@both_loaders
def test_a_heavy_transform_is_named(folder, kind):
    steps = [transforms.Resize((8, 8)), heavy, transforms.ToTensor()]
    dataset = ImageFolder(folder, transforms.Compose(steps))
    report = diagnose(kind(dataset, 1, num_workers=2), napping(0.001))
    assert report.bottleneck == "cpu", report
    assert any(advice.startswith("heavy (planted.py:") for advice in report.advice), report


def test_no_workers_is_named_with_the_line_to_change(folder, monkeypatch):
    monkeypatch.setattr(subject, "default_threads", lambda: 64)
    monkeypatch.setattr(machine, "_cpu_share", lambda: 0.1)
    report = diagnose(StockLoader(ImageFolder(folder, train_transform()), 12), napping(0.002))
    assert report.bottleneck == "cpu", report
    assert "With num_workers=0" in report.advice[0]
    assert "DataLoader(dataset, ..., num_workers=" in report.advice[0]
    assert "from fastload import DataLoader" in report.advice[-1]


def test_fastload_is_not_promised_where_it_would_not_help(folder):
    dataset = ImageFolder(folder, gainless())
    report = diagnose(StockLoader(dataset, 4), napping(0.001))
    assert "fastload cannot speed this loader up" in report.advice[-1]
    assert "only_if_real" in report.advice[-1]


def test_a_slow_step_is_named_with_its_line(folder):
    def step(batch):
        burn(0.06)

    report = diagnose(StockLoader(ImageFolder(folder, train_transform()), 1), step)
    assert report.bottleneck == "step", report
    assert "burn (planted.py:" in str(report)


@both_loaders
def test_a_healthy_run_raises_no_alarm(folder, kind):
    loader = kind(ImageFolder(folder, train_transform()), 1, num_workers=1)
    report = diagnose(loader, napping(0.06))
    assert (report.bottleneck, report.advice) == ("step", []), report
    assert report.max_speedup < 1.5


def test_a_stream_and_a_plain_iterable_are_diagnosed():
    class Stream(IterableDataset):
        def __iter__(self):
            while True:
                time.sleep(0.01)
                yield torch.zeros(2)

    class Computed:
        def __iter__(self):
            return (burn(0.01) for _ in range(50))

    stream = StockLoader(Stream(), 1, num_workers=1)
    assert diagnose(stream, napping(0.001)).bottleneck == "storage"
    assert diagnose(Computed(), napping(0.001)).bottleneck == "cpu"


def test_it_says_how_often_it_called_the_step():
    batches = []
    report = diagnose(StockLoader(numbers(), 4), batches.append, 0.01)
    assert f"step was called for real, {len(batches):,} times" in words_of(report)


def test_a_step_that_changes_its_batch_gets_it_back_unchanged():
    class Batches:
        def __iter__(self):
            return ({"x": torch.ones(4), "y": 1} for _ in range(5))

    seen = set()
    diagnose(
        Batches(), lambda batch: seen.add(batch["x"].mul_(2).sum().item() + batch.pop("y")), 0.01
    )
    assert seen == {9}


@both_loaders
@pytest.mark.parametrize("has_generator", [False, True])
def test_the_generators_and_the_next_epochs_are_as_without_it(folder, kind, has_generator):
    def train(is_diagnosed):
        generator = torch.Generator().manual_seed(1) if has_generator else None
        options = {"num_workers": 1, "persistent_workers": True, "generator": generator}
        loader = kind(ImageFolder(folder, train_transform()), 8, shuffle=True, **options)
        random.seed(2), np.random.seed(2)
        batches = epoch(loader)
        if is_diagnosed:
            diagnose(loader, lambda _: (torch.rand(1), random.random(), np.random.rand()), 0.01)
        return [*batches, *loader, [torch.rand(1), random.random(), np.random.rand()]]

    assert_same(train(True), train(False))


def test_a_loaded_state_and_the_stats_survive(folder):
    loader = DataLoader(ImageFolder(folder, train_transform()), 4, shuffle=True)
    batches = iter(loader)
    next(batches)
    state, rest = loader.state_dict(), list(batches)
    stats = loader.stats()
    loader.load_state_dict(state)
    diagnose(loader, napping(0), 0.01)
    assert loader.stats() == stats
    assert_same(list(loader), rest)


def test_no_thread_or_worker_is_left_even_by_a_step_that_raises():
    def step(batch):
        calls.append(1)
        if len(calls) == 6:  # In the middle of a phase.
            raise ZeroDivisionError("the user's own")

    calls, children = [], {*psutil.Process().children()}
    loader = StockLoader(numbers(), 4, num_workers=1, persistent_workers=True)
    with pytest.raises(ZeroDivisionError, match="the user's own"):
        diagnose(loader, step, 0.01)
    assert {*psutil.Process().children()} <= children
    assert not {"fastload-monitor", "fastload-profiler"} & {x.name for x in threading.enumerate()}
    assert len(list(loader)) == 3


def test_ranks_of_different_speeds_take_the_same_number_of_steps(monkeypatch):
    monkeypatch.setattr(experiment, "rank_and_world", lambda: (0, 2))
    fast, slow = [], []
    diagnose(StockLoader(numbers(), 4), fast.append, 0.01)
    diagnose(StockLoader(numbers(), 4), lambda _: slow.append(time.sleep(0.001)), 0.01)
    assert len(fast) == len(slow)


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ({"loader": 3}, TypeError, "loader is of type int"),
        ({"loader": "photos"}, TypeError, "Give a DataLoader"),
        ({"loader": numbers()}, TypeError, "Give a DataLoader"),
        ({"loader": iter([1])}, TypeError, "Give the loader itself"),
        ({"loader": StockLoader(numbers(), 20, drop_last=True)}, ValueError, "drop_last"),
        ({"step": None}, TypeError, "step is missing"),
        ({"step": lambda images, labels: None}, TypeError, "images, labels = batch"),
        ({"seconds": 0}, ValueError, "seconds=0"),
        ({"seconds": float("nan")}, ValueError, "seconds=nan"),
        ({"seconds": "3"}, ValueError, "seconds='3'"),
    ],
)
def test_a_bad_argument_is_named(arguments, kind, words):
    with pytest.raises(kind, match=words):
        fastload.diagnose(**{"loader": [1], "step": print, **arguments})
