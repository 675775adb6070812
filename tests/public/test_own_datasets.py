"""A user's own Dataset runs as it is written, once for each sample, and gives stock's result."""

import copy
import gc
import shutil
import sys
import threading
from unittest import mock

import numpy as np
import psutil
import pytest
import torch
from PIL import Image, ImageFile
from torch.utils import _pytree as pytree
from torchvision import transforms as v1

from support import own_datasets as own
from support.common import (
    ENGINES,
    StockLoader,
    assert_same,
    crop_transform,
    epoch,
    images_of,
    labels_of,
    needs_libjpeg,
    needs_pillows_bits,
    once_filled,
    shards_of,
    small_transform,
    train_transform,
)
from support.tracing import Code, assert_alike

import fastload
from fastload import DataLoader


@pytest.fixture
def files(folder):
    return sorted(folder.rglob("*.jpg"))


@pytest.fixture
def copies(folder, tmp_path):
    return sorted(shutil.copytree(folder, tmp_path / "copy").rglob("*.jpg"))


def assert_identical(ours, theirs):
    (first, layout), (second, expected) = pytree.tree_flatten(ours), pytree.tree_flatten(theirs)
    assert layout == expected
    for one, other in zip(first, second, strict=True):
        if isinstance(other, torch.Tensor | np.ndarray):
            torch.testing.assert_close(one, other, rtol=0, atol=0)
        else:
            assert (type(one), one) == (type(other), other)


@pytest.mark.parametrize("way", ["no workers", "workers", "wrapped", "own collation"])
@pytest.mark.parametrize("name", own.TAKEN_OVER)
def test_it_is_taken_over_with_stocks_result(files, name, way):
    dataset = own.TAKEN_OVER[name](files, crop_transform())
    options = {"workers": {"num_workers": 2}, "own collation": {"collate_fn": list}}.get(way, {})
    loader = DataLoader(dataset, 5, True, engine="cpu", **options)
    if way == "wrapped":
        loader = StockLoader(fastload.wrap_dataset(dataset), 5, True)
    assert_identical(epoch(loader), epoch(StockLoader(dataset, 5, True, **options)))


@needs_libjpeg
@pytest.mark.parametrize("name", sorted(own.TAKEN_OVER.keys() - {"RarelyTouched"}))
def test_pillow_decodes_nothing(files, name):
    loader = DataLoader(own.TAKEN_OVER[name](files, train_transform()), 5)
    loader.explain()
    with mock.patch.object(ImageFile.ImageFile, "load", side_effect=AssertionError("decoded")):
        assert len(epoch(loader)) == len(loader)


def test_grey_images(files):
    dataset = own.Grey(
        files, v1.Compose([v1.CenterCrop(48), v1.ToTensor(), v1.Normalize(0.5, 0.2)])
    )
    assert_same(epoch(DataLoader(dataset, 5, engine="cpu")), epoch(StockLoader(dataset, 5)))


def test_files_of_another_mode_get_the_real_transform(files):
    class Unconverted(own.Plain):
        def __getitem__(self, index):
            return self.transform(Image.open(self.files[index]))

    dataset = Unconverted(files, v1.Compose([v1.CenterCrop(48), v1.ToTensor()]))
    ours = epoch(DataLoader(dataset, None, engine="cpu"))
    assert {len(image) for image in ours} == {1, 3}
    assert_same(ours, list(dataset))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", own.UNUSUAL)
def test_unusual_code_is_traced_with_stocks_result(copies, kind, workers):
    if kind is own.Scratch and workers:
        workers = 1  # Two would overwrite each other's file, under any loader.
    ours = DataLoader(kind(copies, crop_transform()), 5, True, num_workers=workers, engine="cpu")
    theirs = StockLoader(kind(copies, crop_transform()), 5, True, num_workers=workers)
    for _ in range(2):
        assert_identical(epoch(ours), epoch(theirs))


@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "persistent_workers": True}])
@pytest.mark.parametrize("kind", own.STEP_BY_STEP)
def test_step_by_step_the_random_choices_are_stocks_own(files, kind, options):
    transform = v1.Compose([v1.RandomCrop(40), v1.RandomVerticalFlip(), v1.ToTensor()])

    def run(loader):
        return [*epoch(loader), *loader], torch.rand(1)

    ours = run(DataLoader(kind(files, transform), 5, True, engine="cpu", **options))
    assert_identical(ours, run(StockLoader(kind(files, transform), 5, True, **options)))


def test_a_file_that_is_moved_once_it_has_been_read(files, copies):
    ours = epoch(DataLoader(own.Deleting(copies, crop_transform()), 6, engine="cpu"))
    assert_same(ours, epoch(StockLoader(own.Plain(files, crop_transform()), 6)))


def test_a_sample_of_the_users_own_class_holds_a_real_tensor(files):
    dataset = own.InAnObject(files, crop_transform())
    (samples,) = DataLoader(dataset, 24, collate_fn=list, engine="cpu")
    assert {type(sample.image) for sample in samples} == {torch.Tensor}
    assert_same([x.image for x in samples], [dataset[i].image for i in range(24)])


def test_a_rare_use_of_the_result_works(files):
    class Prying(own.Plain):
        def __getitem__(self, index):
            image = self.transform(Image.open(self.files[index]).convert("RGB"))
            return image, peek(locals()) if index == 7 else 0

    def peek(variables):
        try:
            return variables["image"].shape[0]
        except:  # noqa: E722
            return -1

    assert labels_of(epoch(DataLoader(Prying(files, crop_transform()), 8, engine="cpu")))[0][7] == 3


def test_no_other_code_or_thread_sees_a_changed_pil(files):
    seen = []

    def look(file):
        thread = threading.Thread(
            target=lambda: seen.append(type(fastload.open_image(file).convert("L")))
        )
        thread.start()
        thread.join()
        seen.append(sys.modules["PIL.Image"].__dict__["open"])

    class Looking(own.Plain):
        def __getitem__(self, index):
            self.files[index].look()
            return self.transform(Image.open(self.files[index]).convert("RGB"))

    class File(str):
        def look(self):
            look(self)

    epoch(DataLoader(Looking([File(x) for x in files], crop_transform()), 8, engine="cpu"))
    assert set(seen) == {Image.Image, Image.open}
    assert Looking.__getitem__.__globals__["Image"] is Image


@pytest.mark.parametrize("context", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_worker_init_fn_and_get_worker_info_keep_working(files, context):
    dataset, options = own.NeedsWorker(files, crop_transform()), {"worker_init_fn": own.set_offset}
    count = 2 if context == "fork" else 1
    loader = DataLoader(
        dataset, 6, num_workers=count, engine="cpu", multiprocessing_context=context, **options
    )
    assert_same(epoch(loader), epoch(StockLoader(dataset, 6, num_workers=count, **options)))


def test_worker_init_fn_runs_once_in_each_worker(files, tmp_path):
    def note(worker):
        with open(tmp_path / "workers", "a") as stream:
            stream.write(str(worker))

    dataset = own.Plain(files, crop_transform())
    list(DataLoader(dataset, 6, num_workers=2, worker_init_fn=note, engine="cpu"))
    assert sorted((tmp_path / "workers").read_text()) == ["0", "1"]


def test_persistent_workers_persist_with_the_dataset_that_they_started_with(files):
    class Process(own.Plain):
        def __getitem__(self, index):
            seed = torch.utils.data.get_worker_info().seed
            return (
                self.transform(own.load(self.files[index])),
                id(torch.utils.data.get_worker_info()),
                seed,
            )

    dataset = Process(files, train_transform())
    loader = DataLoader(dataset, 12, num_workers=1, persistent_workers=True, engine="cpu")
    next(iter(loader))
    first, second = list(loader), list(loader)
    assert torch.equal(first[0][2], second[0][2]) and not torch.equal(first[0][0], second[0][0])
    dataset.transform = train_transform(9)
    assert [batch[0].shape[-1] for batch in loader] == [32, 32]


@pytest.mark.parametrize("workers", [0, 1])
def test_an_error_in_the_users_code_has_its_traceback_and_the_epoch_goes_on(files, workers):
    iterator = iter(
        DataLoader(own.Failing(files, crop_transform()), 4, num_workers=workers, engine="cpu")
    )
    next(iterator)
    with pytest.raises(KeyError) as caught:
        next(iterator)
    assert "own_datasets.py" in str(caught.getrepr(style="native"))
    assert next(iterator)[1].tolist() == [8, 9, 10, 11]


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
@pytest.mark.parametrize(
    "transform", [crop_transform(), v1.Compose([crop_transform(), torch.flatten])]
)
class TestBrokenFiles:
    @pytest.fixture(autouse=True)
    def _break(self, copies):
        copies[5].write_bytes(copies[5].read_bytes()[:900])
        yield
        gc.collect()  # Pillow leaves a file open when decoding fails.

    @pytest.mark.filterwarnings("ignore:fastload")
    def test_one_is_named(self, copies, transform):
        with pytest.raises(OSError, match=f"truncated.*{copies[5]}"):
            list(DataLoader(own.Plain(copies, transform), 4, engine="cpu"))

    @pytest.mark.filterwarnings("ignore:fastload")
    @pytest.mark.parametrize("workers", [0, 2])
    def test_the_datasets_own_recovery_runs(self, copies, transform, workers):
        dataset = own.Recovering(copies, transform)
        ours = epoch(DataLoader(dataset, 4, num_workers=workers, engine="cpu"))
        assert labels_of(ours)[1] == [4, 6, 6, 7]
        assert_same(ours, epoch(StockLoader(dataset, 4)))

    @pytest.mark.filterwarnings("ignore:fastload")
    @pytest.mark.parametrize("size", [1, 4])
    def test_they_can_be_skipped(self, copies, transform, size):
        loader = DataLoader(own.Plain(copies, transform), size, on_error="skip", engine="cpu")
        labels = labels_of(epoch(loader))
        assert len(labels) == len(loader)
        assert {x for batch in labels for x in batch} == set(range(24)) - {5}
        assert str(copies[5]) in str(loader.stats().skipped)


@pytest.mark.parametrize("engine", ENGINES)
def test_the_draws_are_torchs_on_any_engine(files, engine):
    dataset = own.Plain(files, train_transform())
    ours, theirs = epoch(DataLoader(dataset, 5, engine=engine)), epoch(StockLoader(dataset, 5))
    assert_alike(ours, theirs, *((0, 0) if engine == "cpu" else (2, 0.3)), scale=1 / 255 / 0.224)


@pytest.mark.parametrize("workers", [0, 2])
@needs_pillows_bits
def test_the_cache_is_keyed_by_the_file_opened(copies, cache, workers):
    dataset = own.Fields(copies[::-1] + copies[:4], small_transform())
    loader = DataLoader(dataset, 7, cache=cache, num_workers=workers)
    assert_identical(once_filled(loader), epoch(StockLoader(dataset, 7)))
    shards = shards_of(cache)
    other = own.Plain(copies[3:9], small_transform())
    assert_same(epoch(DataLoader(other, 7, cache=cache)), epoch(StockLoader(other, 7)))
    assert shards_of(cache) == shards
    shutil.copy(copies[0], copies[4])
    assert_same(epoch(DataLoader(other, 7, cache=cache)), epoch(StockLoader(other, 7)))


@needs_pillows_bits
def test_the_cache_serves_the_start_of_a_transform(files, folder, cache):
    dataset = own.ImageFolder(folder, v1.Compose([small_transform(), torch.flatten]))
    assert_same(
        epoch(DataLoader(dataset, 7, cache=cache, num_workers=2)), epoch(StockLoader(dataset, 7))
    )
    assert shards_of(cache)


def test_a_wrapped_dataset_is_the_dataset(folder):
    dataset = own.ImageFolder(folder, crop_transform())
    wrapped = fastload.wrap_dataset(dataset)
    assert (wrapped.classes, len(wrapped)) == (dataset.classes, 24)
    assert_identical(wrapped[-1], dataset[-1])
    wrapped.transform = crop_transform(9)
    assert_identical(wrapped[3], dataset[3])
    assert dataset[3][0].shape[-1] == 9
    with pytest.raises(IndexError):
        wrapped[24]
    assert DataLoader(wrapped).explain().engine == "cpu"


@pytest.mark.parametrize("context", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
@needs_pillows_bits
def test_a_wrapped_dataset_makes_its_threads_in_each_worker(files, cache, context):
    dataset = own.Plain(files, small_transform())
    wrapped = fastload.wrap_dataset(dataset, cache=cache)
    wrapped[0]  # Now this process has threads, which a forked worker lacks.
    loader = StockLoader(wrapped, 5, num_workers=1, multiprocessing_context=context, timeout=120)
    assert_same(epoch(loader), epoch(StockLoader(dataset, 5)))


def test_a_wrapped_dataset_draws_anew_for_each_worker_and_epoch(files):
    loader = StockLoader(
        fastload.wrap_dataset(own.Plain(files[:1] * 8, train_transform())), 2, num_workers=2
    )
    first, again, other = (images_of(epoch(loader, seed)) for seed in (0, 0, 1))
    assert torch.equal(first, again)
    assert len(torch.cat([first, other]).unique(dim=0)) == 16


def test_a_wrapped_dataset_follows_changes_that_its_transforms_repr_does_not_show(files):
    steps = [v1.CenterCrop(4), v1.RandomCrop(8, 2), v1.ToTensor(), v1.Lambda(torch.neg)]
    dataset = own.Plain(files, v1.Compose(steps))
    wrapped = fastload.wrap_dataset(dataset)
    steps[1].fill = 99
    assert_identical(wrapped[0], dataset[0])
    steps[3] = v1.Lambda(torch.exp)
    assert_identical(wrapped[0], dataset[0])


def test_fastloads_loader_takes_over_a_wrapped_datasets_cache(files, cache):
    loader = DataLoader(fastload.wrap_dataset(own.Plain(files, small_transform()), cache=cache), 8)
    assert len(once_filled(loader)) == 3


def test_label_tensors_from_workers_hold_no_file_descriptors(files):
    loader = DataLoader(
        own.Helpers(files * 20, crop_transform(4)), 120, num_workers=1, engine="cpu"
    )
    before = psutil.Process().num_fds()
    assert max(psutil.Process().num_fds() for _ in loader) < before + 30


def test_a_wrapped_dataset_that_cannot_gain_runs_as_it_is(files):
    def size_of(file):
        with Image.open(file) as image:
            return torch.tensor(image.size)

    dataset = Code(files, size_of)
    with pytest.warns(UserWarning, match="runs as it is"):
        ours = epoch(StockLoader(fastload.wrap_dataset(dataset)))
    assert_same(ours, epoch(StockLoader(dataset)))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_wrapped_dataset_is_a_copy(files, duplicate):
    train = fastload.wrap_dataset(own.Plain(files, crop_transform(8)))
    train[0]
    valid = duplicate(train)
    valid.transform = crop_transform(9)
    assert [dataset[0][0].shape[-1] for dataset in (train, valid)] == [8, 9]


SCRIPT = """
import sys, fastload
from PIL import Image
from torchvision import transforms
class Own:
    transform = None
    def __init__(self): self.transform = transforms.ToTensor()
    def __len__(self): return 1
    def __getitem__(self, i): return self.transform(Image.open(sys.argv[1]))
print(fastload.DataLoader(Own()).explain())
"""


def test_a_dataset_needs_no_source_code(files):
    with mock.patch("sys.argv", ["", files[0]]), mock.patch("builtins.print") as shown:
        exec(compile(SCRIPT, "<typed>", "exec"), {})
    assert shown.call_args[0][0].engine == "cpu"


def with_views(samples):
    images = torch.stack([x for x, _ in samples]).sin().to(memory_format=torch.channels_last)
    others = images.bfloat16(), np.asarray(images) + 1, torch.empty(0)
    return images, images[1:, 0], *others, torch.utils.data.default_collate(samples)


@pytest.mark.parametrize("collate_fn", [None, with_views])
def test_a_batch_that_a_worker_finishes_keeps_its_layout_and_outlives_later_ones(files, collate_fn):
    steps = [v1.Resize((160, 160)), v1.PILToTensor(), v1.Lambda(lambda x: x.float().cumsum(1))]
    dataset, options = own.Plain(files, v1.Compose(steps)), {"collate_fn": collate_fn}
    ours = list(DataLoader(dataset, 3, num_workers=1, engine="cpu", **options))
    theirs = list(StockLoader(dataset, 3, num_workers=1, **options))
    assert_same(ours, theirs)
    for batch, expected in zip(ours, theirs, strict=True):
        assert [x.stride() for x in batch[:2]] == [x.stride() for x in expected[:2]]
    if collate_fn:
        assert ours[0][0].zero_().any() == ours[0][1].any()
