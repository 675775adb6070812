"""fastload.DataLoader behaves as torch's does."""

import copy
import inspect
import itertools
import pickle
import random
import threading

import numpy as np
import pytest
import torch
from torch.utils import data
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from support.common import (
    StockLoader,
    assert_same,
    crop_transform,
    epoch,
    images_of,
    labels_of,
    train_transform,
    unknown,
)

from fastload import DataLoader


@pytest.fixture
def dataset(folder):
    return ImageFolder(folder, crop_transform())


def test_it_takes_torchs_arguments_in_torchs_order():
    assert issubclass(DataLoader, StockLoader)
    ours = list(inspect.signature(DataLoader).parameters.values())
    theirs = list(inspect.signature(StockLoader).parameters.values())
    assert [(p.name, p.kind, p.default) for p in ours[: len(theirs)]] == [
        (p.name, p.kind, p.default) for p in theirs
    ]
    assert all(p.kind == p.KEYWORD_ONLY for p in ours[len(theirs) :])


class EagerBatches:
    """Draws from the global generator as soon as it is opened, and varies the batch size."""

    def __iter__(self):
        return iter(torch.randperm(24).split([1, 7, 3, 13]))


def seeded():
    return torch.Generator().manual_seed(5)


ARGUMENTS = {
    "sequential": lambda: {"batch_size": 5},
    "shuffled": lambda: {"batch_size": 5, "shuffle": True},
    "drop_last": lambda: {"batch_size": 5, "shuffle": True, "drop_last": True},
    "generator": lambda: {"batch_size": 2, "shuffle": True, "generator": seeded()},
    "persistent": lambda: {"batch_size": 5, "shuffle": True, "persistent_workers": True},
    "prefetch_factor": lambda: {"batch_size": 2, "shuffle": True, "prefetch_factor": 1},
    "weighted": lambda: {"batch_size": 4, "sampler": data.WeightedRandomSampler(range(24), 30)},
    "subset sampler": lambda: {"batch_size": 2, "sampler": data.SubsetRandomSampler([3, 9, 4])},
    "numpy indices": lambda: {"batch_size": 2, "sampler": np.array([3, 3, -1])},
    "batch sampler": lambda: {"batch_sampler": EagerBatches()},
    "unbatched": lambda: {"batch_size": None, "shuffle": True},
}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_three_epochs_equal_stocks_for_the_same_seed(dataset, name):
    def run(kind, **options):
        torch.manual_seed(3)
        loader = kind(dataset, num_workers=2, **ARGUMENTS[name](), **options)
        next(iter(loader))
        return [batch for _ in range(3) for batch in loader], torch.rand(1)

    (ours, our_next_draw), (theirs, their_next_draw) = (
        run(DataLoader, engine="cpu"),
        run(StockLoader),
    )
    assert_same(ours, theirs)
    assert our_next_draw == their_next_draw


def test_without_workers_later_epochs_have_stocks_order_though_the_transform_draws(folder):
    dataset = ImageFolder(folder, train_transform())

    def run(loader):
        torch.manual_seed(1)
        return [labels_of(loader) for _ in range(3)]

    assert run(DataLoader(dataset, 5, True)) == run(StockLoader(dataset, 5, True))


def test_batches_are_plain_contiguous_tensors_in_a_list(folder):
    dataset = ImageFolder(folder, v2.Compose([v2.CenterCrop(9), v2.ToImage()]))
    batch = next(iter(DataLoader(dataset, 4, engine="cpu")))
    images, labels = batch
    assert (type(batch), type(images), labels.dtype) == (list, torch.Tensor, torch.int64)
    assert images.is_contiguous()
    assert images.untyped_storage().nbytes() == images.numel()
    assert not images.detach_().is_inference()


def test_lengths_and_attributes_are_the_users(dataset):
    loader = DataLoader(dataset, 5, num_workers=3)
    assert (len(loader), len(iter(loader)), loader.num_workers) == (5, 5, 3)
    assert loader.dataset is dataset
    with pytest.raises(ValueError, match="should not be set after"):
        loader.batch_size = 2


def test_an_empty_dataset_gives_no_batches(dataset):
    assert list(DataLoader(data.Subset(dataset, []), 4, engine="cpu")) == []


def test_set_epoch_takes_effect(dataset):
    def run(kind):
        sampler = data.DistributedSampler(dataset, num_replicas=2, rank=1)
        loader = kind(dataset, 4, sampler=sampler, num_workers=1, persistent_workers=True)
        return [loader.sampler.set_epoch(number) or labels_of(loader) for number in range(3)]

    ours = run(DataLoader)
    assert ours == run(StockLoader)
    assert ours[0] != ours[1]


def test_an_endless_sampler_is_read_lazily_and_on_the_callers_thread(dataset):
    readers = []

    def endless():
        for index in itertools.cycle(range(24)):
            readers.append(threading.current_thread())
            yield index

    loader = DataLoader(dataset, 4, sampler=endless(), threads=2)
    assert labels_of(itertools.islice(loader, 7))[-1] == [0, 1, 2, 3]
    assert len(readers) == 7 * 4
    assert set(readers) == {threading.current_thread()}


def test_an_error_in_the_sampler_comes_after_the_batches_before_it(dataset):
    def failing():
        yield [0]
        yield [1]
        raise KeyError("sampler")

    iterator = iter(DataLoader(dataset, batch_sampler=failing()))
    assert labels_of([next(iterator), next(iterator)]) == [[0], [1]]
    with pytest.raises(KeyError, match="sampler"):
        next(iterator)
    assert list(iterator) == []


@pytest.mark.parametrize(("index", "error"), [(99, IndexError), ("a", TypeError)])
def test_a_bad_index_raises_at_its_own_batch(dataset, index, error):
    iterator = iter(DataLoader(dataset, batch_sampler=[[0], [1, index], [2]], engine="cpu"))
    assert next(iterator)[1].tolist() == [0]
    with pytest.raises(error):
        next(iterator)
    assert labels_of(iterator) == [[2]]


def test_two_iterators_of_one_loader_are_independent(dataset):
    loader = DataLoader(dataset, 5)
    first, second = zip(*zip(loader, loader, strict=True), strict=True)
    assert_same(list(first), epoch(StockLoader(dataset, 5)))
    assert_same(list(second), list(first))


def test_persistent_workers_keep_the_transform_that_they_started_with(dataset):
    loader = DataLoader(dataset, 24, num_workers=1, persistent_workers=True)
    loader.explain()
    dataset.transform = crop_transform(30)
    for later in crop_transform(20), unknown(crop_transform(20)), None:
        assert images_of(loader).shape[-1] == 30
        dataset.transform = later


@pytest.mark.parametrize("options", [{}, {"num_workers": 1}])
def test_a_transform_assigned_between_epochs_takes_effect(dataset, options):
    loader = DataLoader(dataset, 24, **options)
    assert images_of(loader).shape[-1] == 48
    dataset.transform = crop_transform(20)
    assert images_of(loader).shape[-1] == 20
    dataset.transform.transforms[0].size = (12, 12)
    assert images_of(loader).shape[-1] == 12
    dataset.transform = unknown(crop_transform(30))
    assert images_of(loader).shape[-1] == 30
    dataset.transform = crop_transform(7)
    assert images_of(loader).shape[-1] == 7


@pytest.mark.parametrize("kind", [torch.Tensor, tv_tensors.Image])
def test_a_collate_fn_gets_the_samples_that_stock_would_give_it(folder, kind):
    to_tensor = v1.ToTensor() if kind is torch.Tensor else v2.ToImage()
    dataset = ImageFolder(folder, v1.Compose([v1.CenterCrop(20), to_tensor]))
    ours = epoch(DataLoader(dataset, 5, collate_fn=list, engine="cpu"))
    assert_same(ours, epoch(StockLoader(dataset, 5, collate_fn=list)))
    assert [type(field) for field in (ours[0][0], *ours[0][0])] == [tuple, kind, int]


def noisy_collate(samples):
    noise = torch.rand(1).item(), random.random(), np.random.rand()
    return noise, data.default_collate(samples)[1]


def test_a_random_collate_fn_repeats_by_seed_and_does_not_disturb_the_shuffle(dataset):
    def run(kind):
        torch.manual_seed(0)
        loader = kind(dataset, 8, shuffle=True, collate_fn=noisy_collate, num_workers=1)
        return [*loader, *loader]

    states = random.getstate(), np.random.get_state()[1].tolist()
    ours = run(DataLoader)
    assert (random.getstate(), np.random.get_state()[1].tolist()) == states
    assert labels_of(ours) == labels_of(run(StockLoader))
    assert len({number for noise, _ in ours for number in noise}) == 6 * 3
    assert_same(run(DataLoader), ours)


@pytest.mark.parametrize(
    "target_transform", [float, np.int16, lambda y: {"y": y, "pair": [y, y % 2 == 0]}]
)
def test_labels_are_collated_as_stock_collates_them(dataset, target_transform):
    dataset.target_transform = target_transform
    assert_same(epoch(DataLoader(dataset, 5, engine="cpu")), epoch(StockLoader(dataset, 5)))


@pytest.mark.parametrize("duplicate", [copy.copy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_loader_in_use_can_be_copied_and_pickled(dataset, duplicate):
    loader = DataLoader(dataset, 5, num_workers=1, persistent_workers=True, dtype=torch.float16)
    expected = epoch(loader)
    assert_same(epoch(duplicate(loader)), expected)


def test_a_framework_can_rebuild_it_from_its_attributes(dataset):
    options = {"device": "cpu", "engine": "cpu", "dtype": torch.float16, "channels_last": True}
    options |= {
        "approximate_decode": True,
        "on_error": "skip",
        "threads": 3,
        "cache": "here",
        "in_order": False,
    }
    attributes = vars(DataLoader(dataset, 5, **options))
    assert {name: attributes[name] for name in options} == options


@pytest.mark.parametrize(
    "option",
    [
        {"engine": "cuda"},
        {"device": "gpu"},
        {"device": None},
        {"dtype": torch.int32},
        {"dtype": "float16"},
        {"on_error": "ignore"},
        {"cache": True},
        {"threads": 0},
        {"threads": 1.5},
        {"channels_last": "yes"},
    ],
    ids=str,
)
def test_a_bad_option_is_named_with_its_fix(dataset, option):
    with pytest.raises(ValueError, match=rf"^{next(iter(option))}=.* is not valid\. Use "):
        DataLoader(dataset, **option)


def test_a_missing_gpu_is_reported_at_iteration_and_not_before(dataset):
    loader = DataLoader(dataset, device="cuda")
    with pytest.raises(RuntimeError, match=r"finds no GPU.*device='auto'"):
        iter(loader)


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
@pytest.mark.filterwarnings("ignore:.*no accelerator")
def test_pin_memory_without_a_gpu_changes_nothing(dataset):
    assert_same(epoch(DataLoader(dataset, 5, pin_memory=True)), epoch(StockLoader(dataset, 5)))


@pytest.mark.parametrize("path", ["cpu", "collate_fn", "stock", "floats"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_dtype_and_channels_last_apply_on_every_path(dataset, path, dtype):
    if path == "floats":
        dataset.transform = v1.Compose([crop_transform(), v1.CenterCrop(50)])
    options = {"engine": "stock" if path == "stock" else "cpu"}
    if path == "collate_fn":
        options["collate_fn"] = lambda samples: data.default_collate(samples)
    images, labels = next(iter(DataLoader(dataset, 5, dtype=dtype, channels_last=True, **options)))
    expected = next(iter(StockLoader(dataset, 5)))
    assert images.is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(
        [images, labels], [expected[0].to(dtype), expected[1]], atol=1e-6, rtol=0
    )


@pytest.mark.parametrize("engine", ["cpu", "stock"])
def test_any_other_device_receives_the_whole_batch(dataset, engine):
    images, labels = next(iter(DataLoader(dataset, 5, device="meta", engine=engine)))
    assert (images.device.type, labels.device.type) == ("meta", "meta")


def test_explain_says_what_runs_where_and_draws_no_random_numbers(dataset):
    state = torch.get_rng_state()
    explanation = DataLoader(dataset, 5, shuffle=True, threads=3).explain()
    assert torch.equal(torch.get_rng_state(), state)
    assert explanation.engine == "cpu"
    for words in ("Engine: cpu, because", "Threads: 3", "CenterCrop, ToTensor", "images on cpu"):
        assert words in str(explanation)


@pytest.mark.parametrize("engine", ["cpu", "stock"])
def test_the_iterator_has_torchs_count_label_and_way_to_stop(dataset, engine):
    batches = iter(DataLoader(dataset, 2, num_workers=1, engine=engine))
    with torch.profiler.profile() as profile:
        next(batches), next(batches)
    assert sum(x.name.startswith("enumerate(DataLoader)#") for x in profile.events()) == 2
    assert batches._num_yielded == 2
    workers = batches._workers
    batches._shutdown_workers()
    assert not any(worker.is_alive() for worker in workers)
    assert list(batches) == []


def test_a_subclass_may_override_get_iterator(dataset):
    class Tagged(DataLoader):
        def _get_iterator(self):
            return ((x, y + 100) for x, y in super()._get_iterator())

    images, labels = next(iter(Tagged(dataset, 2, dtype=torch.float16)))
    assert (images.dtype, labels.tolist()) == (torch.float16, [100, 101])


def test_a_subclass_keeps_its_own_attributes_and_special_methods(dataset):
    deleted = []

    class Own(DataLoader):
        cache = property(lambda self: "mine")

        def __init__(self, *arguments):
            self.device = "meta"
            super().__init__(*arguments, channels_last=True)
            self.dtype = torch.float64

        def __del__(self):
            deleted.append(self)

    loader = Own(dataset, 4)
    images, _ = next(iter(loader))
    assert (loader.cache, loader.device, loader.dtype) == ("mine", "meta", torch.float64)
    assert (images.device.type, images.dtype, images.is_contiguous()) == (
        "cpu",
        torch.float32,
        False,
    )
    loader.channels_last = False
    assert next(iter(loader))[0].is_contiguous()
    assert not deleted


def test_an_index_may_be_a_tensor_of_one():
    table, indices = data.TensorDataset(torch.rand(7, 2)), torch.arange(7).split(3)
    assert_same(*(list(kind(table, sampler=indices)) for kind in (DataLoader, StockLoader)))
