"""What a notebook does with a Learner."""

import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

from support.common import build
from support.fastai_support import (
    assert_same_batches,
    both,
    from_folder,
    only_our_warnings,
    targets_of,
    tiny_model,
)
from support.fastai_support import vision as v
from support.private.cli import photo_like

from fastload.fastai import ActivationStats, ImageDataLoaders, aug_transforms

pytestmark = only_our_warnings


@pytest.fixture(autouse=True)
def no_windows():
    v.plt.switch_backend("agg")
    yield
    v.plt.close("all")


@pytest.fixture(scope="module")
def tinted(tmp_path_factory):
    """48 photos whose class is their tint."""
    root = tmp_path_factory.mktemp("tinted")
    for number in range(48):
        name = ["red", "lime", "blue"][number % 3]
        (root / name).mkdir(exist_ok=True)
        image = Image.blend(photo_like(number, (90, 70)), Image.new("RGB", (90, 70), name), 0.6)
        image.save(root / name / f"{number}.jpg")
    return root


def learners(root, tmp_path, **options):
    make = from_folder(root, v.RandomResizedCrop(32, min_scale=0.5), bs=6, **options)
    model = tiny_model(3)
    return [v.Learner(dls, model, metrics=v.accuracy, path=tmp_path) for dls in both(make)]


def test_a_vision_learner_trains_on_the_fast_path(tinted, tmp_path):
    dls = both(from_folder(tinted, v.Resize(40), bs=6, batch_tfms=v.aug_transforms(size=32)))[0]

    def arch(pretrained=False):
        return tiny_model(3)

    learn = v.vision_learner(dls, arch, metrics=v.accuracy, path=tmp_path, cut=4, normalize=False)
    with mock.patch("PIL.ImageFile.ImageFile.load", side_effect=AssertionError("stock path")):
        assert learn.lr_find(num_it=30, show_plot=False).valley > 0
        learn.fine_tune(6, 2e-2)
    assert learn.recorder.values[-1][-1] > 0.9
    assert (dls.explain().engine, dls.train.stats().images) == ("cpu", 36)


def test_normalize_that_is_added_later_applies_once_to_each_loader(tinted):
    ours, theirs = both(from_folder(tinted, v.Resize(32)))
    for dls in (ours, theirs):
        dls.add_tfms(
            [v.Normalize.from_stats([0.5] * 3, [1.0] * 3)], "after_batch"
        )  # As vision_learner does.
    assert_same_batches(ours.valid, theirs.valid)
    assert -0.5 <= ours.train.one_batch()[0].min() < 0


def test_predictions_are_fastais(tinted, tmp_path):
    files = sorted(tinted.rglob("*.jpg"))[::5]
    results = []
    for learn in learners(tinted, tmp_path):
        interpretation = v.ClassificationInterpretation.from_learner(learn)
        interpretation.plot_top_losses(2)
        results.append(
            [
                *learn.get_preds(),
                *learn.get_preds(dl=learn.dls.valid.new(shuffle=True)),
                learn.get_preds(dl=learn.dls.test_dl(files))[0],
                *learn.get_preds(dl=learn.dls.test_dl(files, with_labels=True)),
                interpretation.losses,
            ]
        )
    torch.testing.assert_close(*results, atol=2e-3, rtol=0)


def test_predict_takes_every_kind_of_input(tinted, tmp_path):
    ours, theirs = learners(tinted, tmp_path)
    file = next(tinted.rglob("*.jpg"))
    with Image.open(file) as image:
        for item in (file, str(file), file.read_bytes(), v.PILImage.create(file), np.array(image)):
            assert torch.equal(ours.predict(item)[2], theirs.predict(item)[2])


def test_tta_augments_the_validation_images_anew_in_each_pass(tinted, tmp_path):
    learn, seen = learners(tinted, tmp_path)[0], []
    learn.model.register_forward_pre_hook(lambda model, inputs: seen.append(inputs[0].clone()))
    with mock.patch("PIL.ImageFile.ImageFile.load", side_effect=AssertionError("stock path")):
        _, targets = learn.tta(n=2)
    first, second, plain = (torch.cat(seen[i : i + 2]) for i in (0, 2, 4))
    assert not torch.equal(first, second) and not torch.equal(first, plain)
    assert torch.equal(plain, torch.cat([images for images, _ in learn.dls.valid]))
    assert targets.view(2, 6).tolist() == targets_of(learn.dls.valid)


def test_showing(tinted, tmp_path):
    learn = learners(tinted, tmp_path)[0]
    for show in (
        learn.dls.show_batch,
        lambda: learn.dls.show_batch(unique=True),
        learn.show_results,
    ):
        show()
        titles = {axes.get_title().split()[0] for axes in v.plt.gcf().axes if axes.images}
        assert titles and titles <= {"red", "lime", "blue"}
    assert "Conv2d" in learn.summary()


@pytest.mark.parametrize("callback", [v.MixUp, v.CutMix, v.MixedPrecision])
def test_callbacks_that_change_the_batch(tinted, tmp_path, callback):
    learn = learners(tinted, tmp_path)[0]
    learn.fit(3, 3e-2, cbs=callback())
    assert learn.recorder.losses[-1] < learn.recorder.losses[0]


def test_distributed_ranks_get_fastais_shares(tinted):
    pytest.importorskip("accelerate")
    distributed = pytest.importorskip("fastai.distributed")
    ours, theirs = both(from_folder(tinted, v.Resize(32), num_workers=2, bs=5))
    # Its broadcast is hard-wired to CUDA.
    with mock.patch.object(distributed.DistributedDL, "_broadcast", lambda self, x, rank: x):
        for rank in (0, 1):
            shares = [distributed.DistributedDL(x.valid, rank, 2) for x in (ours, theirs)]
            assert_same_batches(*shares)
            assert (shares[0].fake_l.num_workers, ours.valid.stats().images) == (0, 6)
            shares = [distributed.DistributedDL(x.train, rank, 2) for x in (ours, theirs)]
            assert targets_of(shares[0]) == targets_of(shares[1])


SERVE = """
import sys, warnings
sys.modules["fastload"] = None
warnings.simplefilter("ignore")
from fastai.vision.all import load_learner
for export in sys.argv[2:]:
    learn = load_learner(export)
    with learn.no_bar():
        print(len(learn.activation_stats.stats), learn.predict(sys.argv[1])[0])
"""


@pytest.mark.slow
def test_an_export_loads_without_fastload(tinted, tmp_path, cache, monkeypatch):
    build(tinted, cache)
    options = {"item_tfms": v.Resize(32), "bs": 6, "valid_pct": 0.25, "dtype": torch.float32}
    monkeypatch.setattr("fastload._engines.gpu.batches.can_take", lambda _: False)  # As on a CPU.
    options["batch_tfms"] = aug_transforms(max_lighting=0.01)
    exports = [tmp_path / "folder.pkl", tmp_path / "cache.pkl"]
    both_ways = (
        ImageDataLoaders.from_folder(tinted, cache=cache, **options),
        ImageDataLoaders.from_cache(cache, **options),
    )
    for dls, export in zip(both_ways, exports, strict=True):
        v.set_seed(0)
        learn = v.Learner(dls, tiny_model(3), cbs=ActivationStats(), path=tmp_path)
        v.ClassificationInterpretation.from_learner(learn).plot_top_losses(2)
        learn.fit(4, 3e-2)
        learn.export(export)
        assert learn.dls.explain().engine == "cpu"
    command = [sys.executable, "-c", SERVE, next(tinted.glob("blue/*")), *exports]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout.split() == ["24", "blue"] * 2, result.stderr


@pytest.mark.slow
def test_the_notebook_runs(tinted, tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.read(Path(__file__).parents[2] / "examples" / "fastai.ipynb", 4)
    notebook.cells.insert(
        2, nbformat.v4.new_code_cell(f"path, size, epochs = {str(tinted)!r}, 32, 1")
    )
    nbclient.execute(notebook, cwd=str(tmp_path))
    printed = "".join(x.get("text", "") for cell in notebook.cells for x in cell.get("outputs", []))
    assert "Engine: cpu" in printed
    assert "The loop waited" in printed
