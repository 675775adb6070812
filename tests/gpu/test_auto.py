"""engine="auto" for a GPU: what it measures, prefers, remembers and falls back to."""

import os
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision.datasets import ImageFolder

from support.common import crop_transform, dataset_of, epoch, first, needs_dali, needs_nvjpeg
from support.on_gpu import assert_as_stock, needs_triton
from support.private.cli import photo_like
from support.private.engines import timing
from support.private.gpu import Graph, dali, launcher, nvjpeg

from fastload import DataLoader

pytestmark = [needs_triton, needs_nvjpeg]


@pytest.fixture
def dataset(folder, monkeypatch):
    monkeypatch.setattr(dali, "is_installed", lambda: False)
    return first(ImageFolder(folder, crop_transform()), 2)


class Stopwatch:
    def __init__(self):
        self.rates = {"nvjpeg": 100, "hybrid": 300, "cpu": 200}
        self.timed = []

    def __call__(self, engine, *_):
        self.timed.append(engine.name)
        return self.rates[engine.name]


@pytest.fixture
def stopwatch(monkeypatch):
    monkeypatch.setattr(timing, "rate", Stopwatch())
    return timing.rate


def explain(dataset, batch_size=1):
    return DataLoader(dataset, batch_size, device="cuda").explain()


def generators():
    return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()


def test_it_times_each_engine_without_touching_order_or_generators(dataset, short_trials):
    opened = []

    class Sampler:
        def __iter__(self):
            opened.append(self)
            return iter([1, 0])

    loader, before = DataLoader(dataset, sampler=Sampler(), device="cuda"), generators()
    explanation = loader.explain()
    assert (opened, generators()) == ([], before)
    assert all(
        f"{name} " in str(explanation).splitlines()[1] for name in ("nvjpeg", "hybrid", "cpu")
    )
    assert "Not used: dali, because DALI is not installed (pip install" in str(explanation)
    assert [labels.item() for _, labels in loader] == [1, 0]


@pytest.mark.parametrize(
    ("rates", "winner"),
    [((100, 300, 200), "hybrid"), ((290, 300, 310), "nvjpeg"), ((100, 200, 300), "cpu")],
)
def test_the_fastest_wins_and_gpu_decoding_wins_a_near_tie(dataset, stopwatch, rates, winner):
    stopwatch.rates = dict(zip(stopwatch.rates, rates, strict=True))
    assert explain(dataset).engine == winner


def test_figures_are_remembered_for_the_machine_and_the_recipe(dataset, stopwatch):
    assert "nvjpeg 100, hybrid 300, cpu 200" in str(explain(dataset))
    again = explain(dataset)
    assert (again.engine, len(stopwatch.timed)) == ("hybrid", 3)
    assert "Measured earlier" in str(again) and "hybrid 300" in str(again)
    dataset.transform = crop_transform(40)
    explain(dataset)
    assert len(stopwatch.timed) == 6


@pytest.mark.parametrize(
    "contents", ["{", "[1]", '{"cpu": null}', '{"workloads": {"a": {"b": 1}}}']
)
def test_unreadable_figures_are_measured_again(dataset, stopwatch, contents):
    explain(dataset)
    (place,) = Path(os.environ["XDG_CACHE_HOME"]).rglob("*.json")
    place.write_text(contents)
    assert [explain(dataset).engine for _ in range(2)] == ["hybrid"] * 2
    assert len(stopwatch.timed) == 6


def test_a_home_that_cannot_be_written_is_no_error(dataset, stopwatch, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", dataset.samples[0][0])
    assert explain(dataset).engine == "hybrid"


def test_deterministic_algorithms_rule_out_timing(dataset, stopwatch, monkeypatch):
    explain(dataset)
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    assert (explain(dataset).engine, len(stopwatch.timed)) == ("nvjpeg", 3)


def test_a_saved_state_pins_the_engine(dataset, stopwatch):
    loader = DataLoader(dataset, device="cuda", engine="nvjpeg")
    next(iter(loader))
    resumed = DataLoader(dataset, device="cuda")
    resumed.load_state_dict(loader.state_dict())
    assert len(list(resumed)) == 1
    assert (resumed.explain().engine, stopwatch.timed) == ("nvjpeg", [])
    elsewhere = DataLoader(dataset, device="cpu")
    elsewhere.load_state_dict(loader.state_dict())
    with pytest.warns(UserWarning, match="saved with the nvjpeg engine"):
        assert len(list(elsewhere)) == 1


def test_without_triton_the_cpu_engine_uploads(dataset, stopwatch, no_triton):
    explanation = explain(dataset)
    assert (explanation.engine, stopwatch.timed) == ("cpu", [])
    assert "Not used: nvjpeg, hybrid, because Triton is not installed" in str(explanation)


def test_without_dali_or_triton_explain_names_the_package(dataset, no_triton):
    assert "pip install nvidia-dali" in str(explain(dataset))


def one_notice(dataset, pattern):
    """Two loaders give right batches, and only one a notice. Gives the second's explanation."""
    with pytest.warns(UserWarning, match=pattern) as warning_log:
        for _ in range(2):
            loader = DataLoader(dataset, 2, device="cuda")
            batches = epoch(loader)
    assert len(warning_log) == 1
    if loader.explain().engine in ("cpu", "hybrid"):
        assert_as_stock(batches, dataset, 2)
    return str(loader.explain())


def test_a_lasting_fault_is_remembered_with_the_rates(dataset, stopwatch, monkeypatch):
    starts = []

    def fail(*_):
        starts.append(1)
        raise RuntimeError("nvjpegCreateEx failed: 6")

    monkeypatch.setattr(nvjpeg, "_decode_function", fail)
    explanation = one_notice(dataset, "Using the hybrid engine.*nvjpegCreateEx.*Delete .*json")
    assert (len(starts), stopwatch.timed) == (1, ["cpu", "hybrid"])
    assert "Not used: nvjpeg, because nvjpegCreateEx failed" in explanation
    dataset.transform = crop_transform(40)
    assert len(epoch(DataLoader(dataset, 2, device="cuda"))) == 1, "and no second notice"


def test_an_engine_that_is_named_is_tried_again_after_a_fault(dataset, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(nvjpeg, "_decode_function", None)
        with pytest.raises(RuntimeError, match="engine='nvjpeg' cannot serve"):
            iter(DataLoader(dataset, device="cuda", engine="nvjpeg"))
    assert DataLoader(dataset, device="cuda", engine="nvjpeg").explain().engine == "nvjpeg"


def test_running_out_of_memory_in_a_trial_is_not_remembered(dataset, stopwatch, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(launcher, "launch", lambda *_: torch.empty(1 << 45, device="cuda"))
        with pytest.warns(
            UserWarning, match="Using the cpu engine.*too little free memory"
        ) as told:
            assert_as_stock(epoch(DataLoader(dataset, 2, device="cuda")), dataset, 2)
        assert len(told) == 1
    assert explain(dataset, 2).engine == "hybrid"


def test_rocm_leaves_out_nvidias_decoders_with_one_notice(dataset, stopwatch, monkeypatch):
    explain(dataset)  # Triton, too, looks at torch.version.hip, but only once.
    monkeypatch.setattr(torch.version, "hip", "6.4")
    one_notice(dataset, r"Using the hybrid engine.*dali, nvjpeg, because.*ROCm")


@needs_dali
def test_an_old_dali_is_declined_with_its_version(folder, stopwatch, monkeypatch):
    monkeypatch.setattr("nvidia.dali.__version__", "1.50.0")
    one_notice(first(ImageFolder(folder, crop_transform()), 2), r"DALI 1\.50\.0 is too old")


@needs_dali
def test_a_dali_that_gives_wrong_pixels_is_left_out(folder, no_triton, short_trials, monkeypatch):
    as_images = Graph.as_images
    monkeypatch.setattr(Graph, "as_images", lambda *arguments: as_images(*arguments).flip(3))
    one_notice(first(ImageFolder(folder, crop_transform()), 2), "Using the cpu engine.*self-check")


def test_the_trial_of_large_photos_is_capped_by_their_pixels(dataset, tmp_path, monkeypatch):
    photo_like(0, (400, 300)).resize((4000, 3000)).save(tmp_path / "large.jpg")
    large = dataset_of([tmp_path / "large.jpg"] * 256, crop_transform(), tmp_path)
    sizes = []
    monkeypatch.setattr(timing, "rate", lambda engine, sample, size, pools: sizes.append(size) or 1)
    DataLoader(large, 256, device="cuda", threads=4).explain()
    DataLoader(dataset, 256, device="cuda", threads=4).explain()
    assert sizes == [1] * 3 + [256] * 3
