"""A seed gives a known dataset torch's random choices, and leaves the generators as torch does."""

import copy
import multiprocessing
import random
import threading
import traceback

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from support import own_datasets as own
from support.common import (
    StockLoader,
    assert_same,
    copy_of,
    dataset_of,
    needs_pillows_bits,
    next_draws,
    seed_all,
    train_transform,
)
from support.pipelines import arrays
from support.private.capture import compile_transform
from support.private.model import _core, draws
from support.private.runtime import seeds

from fastload import DataLoader

pytestmark = needs_pillows_bits

WORKERS = [
    {},
    {"num_workers": 1},
    {"num_workers": 2, "persistent_workers": True},
    {"num_workers": 3, "prefetch_factor": 1},
]


def from_all_three():
    """It draws from torch's generator, Python's and NumPy's."""
    policies = pytest.importorskip("timm.data.auto_augment")
    policy = policies.rand_augment_transform("rand-m9-mstd0.5", {})
    return v1.Compose([v1.RandomResizedCrop(16), policy, v1.ToTensor()])


def run(kind, dataset, between=None, epochs=2, **options):
    """Each batch or its error's type, with the states of the global generators after it."""
    seed_all(3)
    loader, seen = kind(dataset, **{"batch_size": 5, "shuffle": True, **copy.deepcopy(options)}), []
    for _ in range(epochs):
        batches = iter(loader)
        for step in range(len(loader) + 1):
            try:
                batch = next(batches, None)
            except (OSError, ValueError, IndexError) as error:
                batch = type(error).__name__
                # torch's iterator takes 5 s to stop each worker if it is collected in a cycle.
                traceback.clear_frames(error.__traceback__)
            seen.append((batch, seeds.get_states()))
            if between:
                between(step)
    return seen


def assert_as_torch(dataset, between=None, is_compiled=True, **options):
    if is_compiled:
        assert "no worker processes" in str(DataLoader(dataset, **options).explain())
    ours, theirs = (run(kind, dataset, between, **options) for kind in (DataLoader, StockLoader))
    for (batch, states), (expected, left) in zip(ours, theirs, strict=True):
        assert states == left
        if isinstance(expected, str | None):
            assert batch == expected
        else:
            assert_same(batch, expected)


@pytest.mark.parametrize("options", WORKERS)
def test_any_workers_over_several_epochs(folder, options):
    assert_as_torch(ImageFolder(folder, from_all_three()), **options)


@pytest.mark.parametrize("options", WORKERS[:3])
def test_arrays_and_concatenations(folder, options):
    plain = ImageFolder(folder, v1.Compose([v1.Resize((32, 32)), v1.ToTensor()]))
    both = arrays(count=30) + plain + ImageFolder(folder, train_transform())
    assert_as_torch(arrays(count=30), **options)
    assert_as_torch(data.Subset(both, range(1, 78, 2)), **options)


@pytest.mark.parametrize("options", WORKERS[:2])
def test_an_own_dataset_compiles_its_transform_too(folder, options):
    dataset = own.Noisy(sorted(folder.rglob("*.jpg")), from_all_three())
    assert_as_torch(dataset, is_compiled=False, **options)


def test_a_generator_of_the_loaders_own(folder):
    dataset = ImageFolder(folder, train_transform())
    assert_as_torch(dataset, num_workers=2, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize("rank", [0, 1])
def test_each_rank_of_a_distributed_run(folder, monkeypatch, rank):
    monkeypatch.setenv("RANK", str(rank))
    sampler = data.DistributedSampler(range(24), 2, rank)
    dataset = ImageFolder(folder, train_transform())
    assert_as_torch(dataset, sampler=sampler, shuffle=False, num_workers=2)


@pytest.mark.parametrize(
    "between",
    [
        lambda step: torch.rand(3),
        lambda step: step == 2 and random.random(),
        lambda step: step % 2 and np.random.seed(step),
        lambda step: torch.manual_seed(0),
    ],
)
def test_a_loop_that_draws_or_seeds(folder, between):
    assert_as_torch(ImageFolder(folder, from_all_three()), between, batch_size=2)


def test_speculation_starts_again_once_the_loop_stops_drawing(monkeypatch):
    drawn, draw_batch = [], draws.draw_batch
    monkeypatch.setattr(draws, "draw_batch", lambda *x: drawn.append(1) or draw_batch(*x))
    batches = iter(DataLoader(arrays(count=40)))

    def drawn_ahead(steps, between):
        for _ in range(steps):
            next(batches), between()
        before = len(drawn)
        next(batches)
        return len(drawn) - before, batches._batches._queue._started[0][1].speculation.drawn

    assert drawn_ahead(6, lambda: torch.rand(1)) == (1, None)
    assert drawn_ahead(8, random.random)[1] is not None  # The transform does not use Python's.


def mixing(samples):
    images, labels = data.default_collate(samples)
    return [images * torch.rand(()), labels + random.random() + np.random.rand()]


def noisy_label(label):
    return label + torch.rand(()).item() + random.random()


@pytest.mark.parametrize("options", WORKERS[:3])
@pytest.mark.parametrize(
    "transform", [train_transform, lambda: v1.Compose([v1.CenterCrop(9), v1.ToTensor()])]
)
def test_functions_that_draw(folder, options, transform):
    assert_as_torch(ImageFolder(folder, transform()), None, False, collate_fn=mixing, **options)
    assert_as_torch(ImageFolder(folder, transform(), noisy_label), **options)


def seed_by_number(worker):
    torch.manual_seed(worker)
    np.random.seed(worker + 5)


def seed_by_info(worker):
    torch.set_num_threads(3)
    random.seed(data.get_worker_info().seed % 1000 + torch.initial_seed() % 7)


@pytest.mark.parametrize("worker_init_fn", [seed_by_number, seed_by_info])
@pytest.mark.parametrize("persistent", [False, True])
def test_a_worker_init_fn_that_seeds_leaves_the_process_alone(
    folder, monkeypatch, worker_init_fn, persistent
):
    dataset, threads, on_gpu = ImageFolder(folder, from_all_three()), torch.get_num_threads(), []
    options = {"num_workers": 2, "worker_init_fn": worker_init_fn, "persistent_workers": persistent}
    assert_as_torch(dataset, **options)
    monkeypatch.setattr(torch.cuda.random, "_lazy_call", lambda *x, **_: on_gpu.append(x))
    children = multiprocessing.active_children()
    batches = iter(DataLoader(dataset, 4, **options))
    next(batches)
    assert set(multiprocessing.active_children()) <= set(children)
    assert (torch.get_num_threads(), on_gpu, data.get_worker_info()) == (threads, [], None)


def test_while_another_thread_draws_a_target_transform_gets_real_workers(folder):
    stop, seen = threading.Event(), []

    def keep_drawing():
        while not stop.wait(0.0005):
            seen.append(random.random())

    dataset = ImageFolder(folder, train_transform(17), noisy_label)
    options = {"num_workers": 2, "batch_size": 5}
    thread = threading.Thread(target=keep_drawing)
    random.seed(0)
    thread.start()
    try:
        ours = list(DataLoader(dataset, generator=torch.Generator(), **options))
    finally:
        stop.set(), thread.join()
    assert_same(ours, list(StockLoader(dataset, generator=torch.Generator(), **options)))
    undisturbed = random.Random(0)
    assert seen == [undisturbed.random() for _ in seen]


@pytest.mark.parametrize("options", WORKERS[:3])
def test_the_draws_go_on_as_torchs_after_a_bad_sample(folder, tmp_path, options):
    dataset = copy_of(folder, tmp_path, v1.Compose([v1.RandomCrop(64), v1.ToTensor()]))
    files = [tmp_path / path for path, _ in dataset.samples]
    files[0].unlink()
    files[4].write_bytes(files[4].read_bytes()[:1500])
    Image.new("RGB", (9, 9)).save(files[8])
    assert_as_torch(dataset, batch_size=2, **options)


def test_other_formats_and_large_files_have_their_sizes_read(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (700, 600, 3), np.uint8)
    files = [tmp_path / f"image.{x}" for x in ("webp", "bmp", "tiff", "gif", "png", "jpg")]
    for number, file in enumerate(files):
        Image.fromarray(noise[: 700 if number > 3 else 50 + number]).save(
            file, quality=100, subsampling=0
        )
    assert min(file.stat().st_size for file in files[4:]) > 1 << 20
    assert_as_torch(dataset_of(files, train_transform(), tmp_path))


@pytest.mark.parametrize("t", [v1, v2])
@pytest.mark.parametrize("size", [(3000, 4000), (40, 600), (600, 40), (5, 4)])
def test_many_crops_are_torchvisions(t, size):
    """Among those of a large image, some lie so near a tie that torch's exp() decides them."""
    crop, count = t.RandomResizedCrop(8), 4000 if size[0] > 1000 else 200
    program = compile_transform(t.Compose([crop, t.PILToTensor()])).compiled.program
    seed_all(0)
    sizes = np.tile(size, (count, 1))
    params, after, _ = draws.draw_batch([program], np.zeros(count), sizes, seeds.get_states())
    boxes = _core.plans(program, params, sizes, sizes)[0][:, 0]
    image = torch.empty(0, *size)
    theirs = [list(crop.get_params(image, crop.scale, crop.ratio)) for _ in range(count)]
    assert np.hstack([boxes["origin"], boxes["out_size"]]).tolist() == theirs
    assert after == seeds.get_states()


def with_changed_library(monkeypatch):
    """As a new torchvision might be. The code counts as the library's own, and not as a patch."""
    source = "def forward(self, img): return F.hflip(img) if torch.rand(2)[1] < self.p else img"
    scope = dict(vars(v1.transforms))
    exec(source, scope)
    monkeypatch.setattr(v1.RandomHorizontalFlip, "forward", scope["forward"])


@pytest.mark.parametrize("is_known", [True, False])
def test_the_audit_hands_a_changed_transform_back_to_its_library(folder, monkeypatch, is_known):
    dataset = ImageFolder(folder, train_transform(19 + is_known))
    with_changed_library(monkeypatch)
    if is_known:
        assert "other random choices" in str(DataLoader(dataset).explain())
    else:
        dataset = own.Plain(sorted(folder.rglob("*.jpg")), dataset.transform)
    assert_as_torch(dataset, is_compiled=False)


def test_the_audit_goes_on_during_an_epoch(folder, monkeypatch):
    batches = iter(DataLoader(ImageFolder(folder, train_transform(21)), 2, num_workers=2))
    next(batches)
    with_changed_library(monkeypatch)
    monkeypatch.setattr(batches._batches._pipeline.fetcher.table.parts[0].audit, "_due", 0)
    with pytest.warns(UserWarning, match="own code runs from here on"):
        assert len(list(batches)) == 11


@pytest.mark.filterwarnings("ignore")
def test_a_shuffled_datapipe_has_torchs_order_in_each_epoch():
    from torch.utils.data.datapipes.iter import IterableWrapper

    def orders(kind):
        seed_all(0)
        pipe = IterableWrapper(range(12)).shuffle().sharding_filter()
        loader = kind(pipe, 12, num_workers=1, persistent_workers=True)
        return [batch.tolist() for _ in range(3) for batch in loader], next_draws()

    assert orders(DataLoader) == orders(StockLoader)
