"""StallReport, and diagnose() on fastai's loaders."""

import copy
import io
import pickle
import time

import pytest
import torch

from support.fastai_support import from_folder, only_our_warnings, targets_of, vision
from support.planted import DISK, diagnose, napping
from support.private.diagnostics import GpuClock, Stopwatch

ours = pytest.importorskip("fastload.fastai")
pytestmark = only_our_warnings
NAP = 0.03


class Nap(torch.nn.Module):
    def forward(self, x):
        time.sleep(NAP if self.training else 0)
        return x


class SlowBatches(vision.Transform):
    split_idx = 0

    def encodes(self, x: vision.TensorImage):
        time.sleep(NAP)
        return x


class SlowItems(vision.Transform):
    def encodes(self, x: vision.PILImage):
        time.sleep(NAP / 2)
        return x


class Uploader(vision.Callback):
    run_valid = False

    def after_batch(self):
        time.sleep(NAP)


def learner(root, *layers, cbs=(), module=vision, items=(), **options):
    dls = from_folder(root, [vision.Resize(16), *items], bs=2, device="cpu", **options)(module)
    nn = torch.nn
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, dls.c))
    learn = vision.Learner(dls, model, cbs=[ours.StallReport(), *cbs])
    return learn.remove_cb(vision.ProgressCallback)


def trained(*arguments, **options):
    learn = learner(*arguments, **options)
    learn.fit(1)
    return learn.stall_report


def test_each_part_of_a_step_gets_its_own_time(tree):
    def slow_optimiser(parameters, lr):
        return vision.Optimizer(parameters, lambda p, **_: time.sleep(NAP / 2), lr=lr)

    learn = learner(tree, Nap(), cbs=[Uploader()], items=[SlowItems], batch_tfms=SlowBatches)
    learn.opt_func = slow_optimiser
    learn.model[-1].weight.register_hook(napping(NAP))
    start = time.perf_counter()
    learn.fit(1)
    elapsed, seconds = time.perf_counter() - start, learn.stall_report.seconds
    parts = ("waiting for data", "batch transforms", "forward", "backward", "optimiser", "Uploader")
    assert {name for name, x in seconds.items() if x >= NAP} == {*parts}
    assert "Recorder" in seconds
    assert sum(seconds.values()) * (len(learn.dls.train) - 1) < elapsed


def test_fastais_activation_stats_is_named_and_ours_is_offered(tree):
    wide = torch.nn.Upsample(scale_factor=32)  # Cheap to run, and costly to take statistics of.
    cbs = [vision.ActivationStats(with_hist=True, modules=[wide] * 3)]
    learn = learner(tree, wide, cbs=cbs, module=ours)
    learn.fit(1)
    assert learn.stall_report.culprit == "ActivationStats", learn.stall_report.seconds
    assert "from fastload.fastai import ActivationStats" in str(learn.stall_report)
    assert len(learn.activation_stats.stats) == len(learn.dls.train)

    learn.activation_stats._register()
    report = diagnose(learn.dls, lambda batch: learn.model(batch[0]), 0.1)
    assert "from fastload.fastai import ActivationStats" in report.advice[0], report


@pytest.mark.parametrize(
    ("planted", "culprit", "fix"),
    [
        ({"cbs": [Uploader]}, "Uploader", "learn.remove_cb(Uploader)"),
        ({"items": [SlowItems]}, "waiting for data", "wrap_dls"),
        ({"batch_tfms": SlowBatches, "module": ours}, "batch transforms", "batch_tfms take"),
    ],
)
def test_a_planted_stall_is_named_and_printed(tree, capsys, planted, culprit, fix):
    report = trained(tree, **planted)
    assert report.culprit == culprit, report.seconds
    assert fix in capsys.readouterr().out


def test_a_healthy_run_raises_no_alarm(tree, tmp_path):
    report = trained(tree, *[Nap()] * 5, module=ours)
    assert report.culprit is None, report.seconds
    assert str(report).startswith("No stall")
    assert report._repr_html_() in report.save(tmp_path / "report.html").read_text("utf-8")


def test_it_does_not_change_the_training(tree):
    def weights(is_timed):
        vision.set_seed(0)
        learn = learner(tree, batch_tfms=vision.Flip(), cbs=[vision.GradientAccumulation(4)])
        (learn if is_timed else learn.remove_cb(ours.StallReport)).fit(2)
        return learn.model.state_dict()

    torch.testing.assert_close(weights(True), weights(False), rtol=0, atol=0)


def test_the_report_outlives_the_fit_that_it_was_given_to_and_a_prediction(tree, capsys):
    learn = learner(tree)
    assert str(learn.stall_report).startswith("No steps yet")
    learn.remove_cb(ours.StallReport).fit(1, cbs=ours.StallReport())
    seconds = learn.stall_report.seconds
    assert seconds["forward"] > 0
    capsys.readouterr()
    learn.add_cb(learn.stall_report).get_preds()
    assert (learn.stall_report.seconds, capsys.readouterr().out) == (seconds, "")
    twin = copy.deepcopy(learn)
    assert twin.stall_report.learn is twin


def test_an_interrupted_learner_exports_without_fastload_and_trains_on(tree):
    class WithoutFastload(pickle.Unpickler):
        def find_class(self, module, name):
            assert not module.startswith("fastload")
            return super().find_class(module, name)

    def interrupt(module, inputs):
        raise KeyboardInterrupt

    learn = learner(tree, cbs=[vision.ActivationStats()])
    pipeline = learn.dls.train.after_batch
    kind, hook = type(pipeline), learn.model.register_forward_pre_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        learn.fit(1)
    hook.remove()
    learn.export()
    assert b"fastload._" not in (tree / "export.pkl").read_bytes()
    assert len(vision.load_learner(tree / "export.pkl").predict(tree / "a" / "00.jpg")[2]) == 3
    assert type(WithoutFastload(io.BytesIO(pickle.dumps(pipeline))).load()) is kind

    learn.fit(1)
    assert learn.stall_report.seconds["ActivationStats"] > 0
    assert "_call_one" not in vars(learn)
    assert type(pipeline) is kind


def test_on_a_gpu_it_reads_events_and_waits_only_when_asked_for_the_report(monkeypatch):
    queue = {"milliseconds": 0, "has_run": False}

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self, stream):
            self.time = queue["milliseconds"]

        def query(self):
            return queue["has_run"]

        def synchronize(self):
            queue["has_run"] = True

        def elapsed_time(self, later):
            assert queue["has_run"]
            return later.time - self.time

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: None)
    watch = Stopwatch(GpuClock(torch.device("cuda")))
    watch.start("forward")
    for forward in (900, 10, 30):
        queue["milliseconds"] += forward
        with watch.section("hook"):
            queue["milliseconds"] += 5
        watch.lap("forward")
    assert not queue["has_run"]
    assert watch.results()[:2] == (2, pytest.approx({"forward": 0.02, "hook": 0.005}))


def slow_disk(path):
    time.sleep(DISK)
    return path


@pytest.mark.parametrize("workers", [0, 2])
def test_diagnose_finds_slow_storage_behind_fastais_loader(mixed, workers):
    blocks, splitter = (vision.ImageBlock, vision.CategoryBlock), vision.IndexSplitter([0])
    block = vision.DataBlock(blocks, get_x=slow_disk, get_y=vision.parent_label, splitter=splitter)
    report = diagnose(block.dataloaders(mixed, bs=1, num_workers=workers), napping(0.001))
    assert report.bottleneck == "storage", report
    assert "slow_disk (test_fastai_stalls.py:" in report.advice[0]


@pytest.mark.parametrize(("module", "fix"), [(vision, "wrap_dls(dls)"), (ours, 'cache="cache"')])
def test_diagnose_leaves_fastais_order_alone_and_advises_in_its_terms(tree, module, fix):
    def dls():
        vision.set_seed(0)
        return from_folder(tree, vision.Resize(200), device="cpu")(module)

    expected, diagnosed = targets_of(dls().train), dls()
    report = diagnose(diagnosed.train, napping(0), 0.1)
    assert targets_of(diagnosed.train) == expected
    assert report.bottleneck == "cpu", report
    assert fix in report.advice[-1]
