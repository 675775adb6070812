"""DistributedDataParallel, Lightning and Accelerate, each with the real package."""

import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from unittest import mock

import pytest
import torch
from PIL import ImageFile
from torch.utils.data import default_collate
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from support.common import (
    StockLoader,
    assert_same,
    crop_transform,
    epoch,
    eventually,
    images_of,
    needs_libjpeg,
    shards_of,
    small_transform,
    train_transform,
)

import fastload

pytestmark = pytest.mark.filterwarnings("ignore", "error:fastload")


@pytest.fixture(scope="module")
def ranks(folder, tmp_path_factory):
    """What each of two gloo ranks saw in ranks.py."""
    pytest.importorskip("lightning"), pytest.importorskip("accelerate")
    out = tmp_path_factory.mktemp("ranks")
    root = shutil.copytree(folder, out / "broken")
    for number in (0, 2, 4, 6, 9):  # The whole of the first rank's first batch, and one more.
        (root / f"{number:02}" / "image.jpg").write_bytes(b"")
    launch = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    result = subprocess.run(
        [sys.executable, *launch, "-m", "support.ranks", folder, out],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr[-4000:]
    return [torch.load(out / f"{rank}.pt", weights_only=True) for rank in range(2)]


@pytest.mark.slow
def test_ddp_ranks_stay_in_step_though_files_are_skipped(ranks):
    first, second = (rank["ddp"] for rank in ranks)
    assert (first["sizes"], second["sizes"]) == ([1, 4, 4], [4, 3, 4])
    assert torch.equal(first["weight"], second["weight"])


@pytest.mark.parametrize("way", ["loader", "wrapped"])
@pytest.mark.slow
def test_ranks_with_one_seed_augment_alike_as_under_torchs_loader(ranks, way):
    first, second = (rank["one seed"][way] for rank in ranks)
    assert torch.equal(first, second)


@pytest.mark.slow
def test_lightning_shards_the_loader_and_keeps_its_options(ranks):
    first, second = (rank["lightning"] for rank in ranks)
    assert sorted(first["labels"] + second["labels"]) == list(range(24))
    assert first["loader"] == second["loader"] == ["cpu", "torch.float64", True, True]


@pytest.mark.parametrize(
    ("way", "dtype"), [("accelerate", torch.float32), ("prepared", torch.float64)]
)
@pytest.mark.slow
def test_accelerate_shards_a_wrapped_dataset_and_our_loader(ranks, folder, way, dtype):
    batches = [batch for pair in zip(*(rank[way] for rank in ranks), strict=True) for batch in pair]
    stock = epoch(StockLoader(ImageFolder(folder, crop_transform()), 4))
    assert_same(batches, [[images.to(dtype), labels] for images, labels in stock])


def test_accelerate_keeps_our_loaders_options(tree, cache):
    accelerator = pytest.importorskip("accelerate").Accelerator(cpu=True)
    (tree / "a" / "00.jpg").write_bytes(b"")
    options = {"cache": cache, "dtype": torch.bfloat16, "on_error": "skip"}
    loader = fastload.DataLoader(ImageFolder(tree, train_transform()), 4, **options)
    prepared, other = accelerator.prepare(loader, StockLoader(range(4), 2))
    with pytest.warns(UserWarning, match="00.jpg"):
        batches = list(prepared)
    assert [(len(x), x.dtype) for x, _ in batches] == [(n, torch.bfloat16) for n in (3, 4, 4)]
    list(prepared)
    assert prepared.stats().cache_hits == 11
    assert type(other.base_dataloader) is StockLoader

    with warnings.catch_warnings(record=True):
        warnings.simplefilter("always")  # The cache lacks the broken file.
        rest = accelerator.skip_first_batches(prepared, 2)
        assert [(len(x), x.dtype) for x, _ in rest] == [(4, torch.bfloat16)]
    assert rest.stats().cache_hits == 4


def test_skipping_batches_of_an_unprepared_loader_says_what_is_lost(folder):
    accelerate = pytest.importorskip("accelerate")
    loader = fastload.DataLoader(ImageFolder(folder, crop_transform()), 4)
    with pytest.warns(UserWarning, match=r"the loader that accelerator.prepare\(\) returns"):
        accelerate.skip_first_batches(loader, 1)


@pytest.mark.parametrize("way", ["install", "wrap_dataset"])
@pytest.mark.parametrize("prefetches", [False, True])
def test_timms_create_loader_is_served_with_its_options(tree, cache, way, prefetches, installed):
    timm = pytest.importorskip("timm.data")

    def batches(dataset):
        options = {"num_workers": 0, "persistent_workers": False, "device": torch.device("cpu")}
        return list(timm.create_loader(dataset, 32, 4, use_prefetcher=prefetches, **options))

    expected, dataset = batches(timm.create_dataset("", tree)), timm.create_dataset("", tree)
    if way == "install":
        installed(cache=cache)
    else:  # Before it has a transform.
        dataset = fastload.wrap_dataset(dataset, cache=cache)
    actual = batches(dataset)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0.04)
    assert shards_of(cache)


@pytest.mark.parametrize("way", ["install", "wrap_dataset"])
def test_transformers_trainer_is_served_with_its_options(tree, cache, tmp_path, way, installed):
    transformers, seen = pytest.importorskip("transformers"), []

    class Photos(ImageFolder):
        def __getitem__(self, index):
            return dict(zip(("pixel_values", "labels"), super().__getitem__(index), strict=True))

    class Model(torch.nn.Linear):
        def forward(self, pixel_values, labels):
            seen.append([pixel_values, labels])
            return {"loss": super().forward(pixel_values).mean()}

    def train(dataset):
        arguments = transformers.TrainingArguments(
            tmp_path / "out", num_train_epochs=1, use_cpu=True, save_strategy="no", report_to=[]
        )
        transformers.Trainer(Model(32, 1), arguments, train_dataset=dataset).train()

    train(dataset := Photos(tree, small_transform()))
    if way == "install":
        installed(cache=cache)
    train(dataset if way == "install" else fastload.wrap_dataset(dataset, cache=cache))
    torch.testing.assert_close(seen[2:], seen[:2], rtol=0, atol=0.04)
    assert shards_of(cache)


@needs_libjpeg
def test_accelerate_keeps_the_engine_when_it_skips_batches(folder):
    accelerate = pytest.importorskip("accelerate")
    dataset = ImageFolder(folder, crop_transform())
    accelerator = accelerate.Accelerator(cpu=True)
    loader = accelerator.prepare(StockLoader(fastload.wrap_dataset(dataset), 4, num_workers=2))
    with mock.patch.object(
        ImageFile.ImageFile, "load", side_effect=AssertionError("Pillow decoded")
    ):
        batches = list(accelerator.skip_first_batches(loader, 2))
    assert_same(batches, epoch(StockLoader(dataset, 4))[2:])


def lightning_run(loader, tmp_path, resumes=None, **options):
    lightning = pytest.importorskip("lightning")
    seen = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch):
            seen.append(batch)
            return batch[0].mean() * self.weight

        def predict_step(self, batch):
            return batch

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    saving = lightning.pytorch.callbacks.ModelCheckpoint(
        tmp_path, "{step}", save_top_k=-1, every_n_train_steps=2
    )
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=2, callbacks=saving, **quiet, **options
    )
    trainer.fit(Model(), loader, ckpt_path=resumes)
    return seen, lambda other: trainer.predict(Model(), other)


@pytest.mark.parametrize("step", [2, 4, 6])
def test_lightning_resumes_with_the_very_batches(folder, tmp_path, step):
    def loader():
        generator = torch.Generator().manual_seed(1)
        return fastload.DataLoader(
            ImageFolder(folder, train_transform(8)), 6, True, generator=generator
        )

    unbroken, _ = lightning_run(loader(), tmp_path / "first")
    resumed, _ = lightning_run(
        loader(), tmp_path / "second", tmp_path / "first" / f"step={step}.ckpt"
    )
    assert len(unbroken) == 8
    assert_same(resumed, unbroken[step:])


@pytest.mark.parametrize("limit", [2, None])
def test_lightning_resumes_after_an_epochs_last_step_with_the_next_shuffle(folder, tmp_path, limit):
    def run(name, resumes=None):
        dataset = ImageFolder(folder, crop_transform(8))
        sampler = torch.utils.data.DistributedSampler(dataset, 1, 0)
        loader = fastload.DataLoader(dataset, 6, sampler=sampler)
        return lightning_run(loader, tmp_path / name, resumes, limit_train_batches=limit)[0]

    unbroken, step = run("first"), limit or 4
    assert len(unbroken) == 2 * step and not torch.equal(unbroken[0][1], unbroken[step][1])
    assert_same(run("second", tmp_path / "first" / f"step={step}.ckpt"), unbroken[step:])


def test_lightning_predicts_with_the_loaders_options(folder, tmp_path, cache):
    dataset = ImageFolder(folder, train_transform(8))
    _, predict = lightning_run(fastload.DataLoader(dataset, 24), tmp_path)
    batches = predict(fastload.DataLoader(dataset, 5, cache=cache, dtype=torch.float16))
    assert (images_of(batches).dtype, len(batches)) == (torch.float16, 5)
    assert eventually(lambda: shards_of(cache))


@pytest.mark.parametrize("kind", [v2.MixUp, v2.CutMix])
@pytest.mark.parametrize("workers", [0, 2])
def test_mixup_and_cutmix_in_a_collate_fn(folder, kind, workers):
    dataset, mix = ImageFolder(folder, crop_transform()), kind(num_classes=24)
    loader = fastload.DataLoader(
        dataset, 4, num_workers=workers, engine="cpu", collate_fn=lambda x: mix(*default_collate(x))
    )
    shares = set()
    for (images, labels), (plain, numbers) in zip(
        epoch(loader), StockLoader(dataset, 4), strict=True
    ):
        share = float(labels[0, numbers[0]])
        expected = share * plain + (1 - share) * plain.roll(1, 0)
        if kind is v2.CutMix:
            is_own = (images == plain).all(dim=0).all(dim=0)
            expected = torch.where(is_own, plain, plain.roll(1, 0))
            assert float(is_own.float().mean()) == pytest.approx(share)
        torch.testing.assert_close(images, expected)
        shares.add(share)
    assert len(shares) > 4
