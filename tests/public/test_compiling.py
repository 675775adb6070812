"""What is understood runs natively. Everything else gives the stock result, with one notice."""

import functools
import random
import re
import warnings

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch.utils import data
from torchvision import datasets, tv_tensors
from torchvision import transforms as v1
from torchvision.datasets import DatasetFolder, ImageFolder
from torchvision.transforms import v2

from support.common import (
    StockLoader,
    assert_same,
    crop_transform,
    epoch,
    gainless,
    images_of,
    train_transform,
)

from fastload import DataLoader


class Renamed(ImageFolder):
    def find_classes(self, directory):
        names, numbers = super().find_classes(directory)
        return names, {name: number + 100 for name, number in numbers.items()}


class SmallCrop(v1.CenterCrop):
    def __init__(self):
        super().__init__(10)


def then_tensor(*steps):
    return v1.Compose([v1.CenterCrop(48), *steps, v1.ToTensor()])


def on_tensor(*steps):
    return v1.Compose([then_tensor(), *steps])


def mixed(root):
    other = ImageFolder(root, then_tensor(v1.RandomVerticalFlip(1)), target_transform=lambda y: -y)
    return data.ConcatDataset([ImageFolder(root, crop_transform()), data.Subset(other, [5, 1, 1])])


UNDERSTOOD = {
    "DatasetFolder": lambda root: DatasetFolder(
        root, datasets.folder.pil_loader, (".jpg",), crop_transform()
    ),
    "a subclass that keeps __getitem__": lambda root: Renamed(root, crop_transform()),
    "random_split": lambda root: data.random_split(ImageFolder(root, crop_transform()), [9, 15])[1],
    "a Subset by tensor": lambda root: data.Subset(
        ImageFolder(root, crop_transform()), torch.tensor([7, 2, 20])
    ),
    "different transforms": mixed,
    "nested wrappers": lambda root: data.Subset(mixed(root) + mixed(root), [-1, 30, 26, 0, 27]),
    "a transform subclass that only sets up": lambda root: ImageFolder(
        root, then_tensor(SmallCrop())
    ),
    "Sequential": lambda root: ImageFolder(
        root, on_tensor(torch.nn.Sequential(v1.CenterCrop(5), torch.nn.Identity()))
    ),
}


@pytest.mark.parametrize("name", UNDERSTOOD)
def test_known_datasets_run_natively_with_stocks_result(folder, name):
    dataset = UNDERSTOOD[name](folder)
    loader = DataLoader(dataset, 5)
    assert loader.explain().engine == "cpu"
    assert_same(epoch(loader), epoch(StockLoader(dataset, 5)))


def test_parts_of_different_sizes_batch_apart(folder):
    dataset = ImageFolder(folder, crop_transform(8)) + ImageFolder(folder, crop_transform(9))
    assert_same(epoch(DataLoader(dataset, 8, engine="cpu")), epoch(StockLoader(dataset, 8)))


class Batched(ImageFolder):
    def __getitems__(self, indices):
        return [self[0] for _ in indices]


class InvertingCrop(v1.CenterCrop):
    def forward(self, image):
        return ImageOps.invert(super().forward(image))


class Reversed(v1.Compose):
    def __call__(self, image):
        return super().__call__(image).flip(0)


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(range(7))


def hooked():
    step = v1.CenterCrop(20)
    step.register_forward_hook(lambda module, inputs, image: ImageOps.invert(image))
    return step


def patched():
    step = v1.CenterCrop(20)
    step.forward = ImageOps.invert
    return step


def open_grey(path):
    with Image.open(path) as image:
        return image.convert("L")


TRACED = {
    "a subclassed step": lambda root: ImageFolder(
        root, v1.Compose([v1.RandomHorizontalFlip(), InvertingCrop(20), v1.ToTensor()])
    ),
    "a subclassed Compose": lambda root: ImageFolder(root, Reversed(crop_transform().transforms)),
    "__getitems__": lambda root: Batched(root, crop_transform()),
    "different dtypes": lambda root: (
        ImageFolder(root, crop_transform())
        + ImageFolder(root, v1.Compose([v1.CenterCrop(48), v1.PILToTensor()]))
    ),
}


@pytest.mark.parametrize("name", TRACED)
def test_a_look_alike_is_traced_and_gives_stocks_result(folder, name):
    dataset = TRACED[name](folder)
    assert_same(epoch(DataLoader(dataset, 5, engine="cpu")), epoch(StockLoader(dataset, 5)))


class Words(data.Dataset):
    def __len__(self):
        return 9

    def __getitem__(self, index):
        return torch.arange(index, index + 3)


LOOK_ALIKES = {
    "list refers to no library": lambda root: list(range(9)),
    r"Words \(test_compiling.py:\d+\) refers to no library": lambda root: Words(),
    r"Stream \(test_compiling.py:\d+\) refers to no library": lambda root: Stream(),
    r"only_if_real at common.py:\d+ needs the pixels at once": lambda root: ImageFolder(
        root, gainless()
    ),
}


@pytest.mark.parametrize("cause", LOOK_ALIKES)
def test_anything_else_gives_stocks_result_and_one_notice(folder, cause):
    dataset = LOOK_ALIKES[cause](folder)
    loader = DataLoader(dataset, 4)
    with warnings.catch_warnings(record=True) as warning_log:
        warnings.simplefilter("always")
        epochs = [epoch(loader), epoch(loader)]
    (notice,) = warning_log
    assert re.search(cause, str(notice.message))
    assert notice.filename.endswith("common.py")
    assert loader.explain().engine == "stock"
    assert re.search(cause, str(loader.explain()))
    for batches in epochs:
        assert_same(batches, epoch(StockLoader(dataset, 4)))


@pytest.mark.parametrize("engine", ["cpu", "dali"])
def test_an_engine_asked_for_by_name_raises_instead(engine):
    loader = DataLoader(Words(), engine=engine)
    with pytest.raises(RuntimeError, match=f"engine='{engine}' cannot serve.*no library"):
        iter(loader)


def on_pillow(image):
    assert (type(image), image.mode) == (Image.Image, "RGB")
    return ImageOps.flip(image)


def on_tv_tensor(image):
    assert type(image) is tv_tensors.Image
    return image[:2] * 2


def on_tensor_itself(image):
    return image * 2 if type(image) is torch.Tensor else image


NEEDING_PIXELS = {
    "on_tv_tensor": v2.Compose([v2.CenterCrop(30), v2.ToImage(), on_tv_tensor]),
    "on_tensor_itself": on_tensor(on_tensor_itself),
    "CenterCrop, is not one": then_tensor(patched()),
    "the padding -2": then_tensor(v1.Pad(-2)),
    "mean that is not one number": on_tensor(v1.Normalize(torch.rand(3, 48, 48), 1)),
    "works in torch.float16": on_tensor(v2.ToDtype(torch.float16), v2.Resize(20)),
}
NEEDING_NONE = {
    "step 2 of the transform, on_pillow": then_tensor(on_pillow, v1.CenterCrop(9)),
    "step 3 of the transform, PIL's mirror": then_tensor(
        v1.Grayscale(), v1.Lambda(ImageOps.mirror)
    ),
    "InvertingCrop": then_tensor(InvertingCrop(20)),
    "step 2 of the transform, torchvision's CenterCrop, is": then_tensor(hooked()),
    "lanczos": then_tensor(v1.Resize(20, v1.InterpolationMode.LANCZOS)),
    "converts to torch.uint8": on_tensor(v1.ConvertImageDtype(torch.uint8)),
    "no longer between 0 and 1": on_tensor(v1.Normalize(0.5, 0.5), v1.RandomInvert(1)),
    "holds on_pillow": then_tensor(v1.RandomApply([on_pillow], 1)),
    "holds torchvision's Grayscale, which changes": then_tensor(
        v1.RandomApply([v1.Grayscale()], 1)
    ),
}


@pytest.mark.parametrize("cause", NEEDING_PIXELS)
def test_from_a_step_that_needs_pixels_the_transform_runs_as_it_is_written(folder, cause):
    dataset = ImageFolder(folder, NEEDING_PIXELS[cause])
    loader = DataLoader(dataset, 5, engine="cpu")
    epochs = [epoch(loader), epoch(loader)]
    assert re.search(f"Traced: .*{cause}", str(loader.explain()))
    for batches in epochs:
        assert_same(batches, epoch(StockLoader(dataset, 5)))


@pytest.mark.parametrize("cause", NEEDING_NONE)
def test_an_unknown_step_that_needs_no_pixels_is_traced_without_a_notice(folder, cause):
    dataset = ImageFolder(folder, NEEDING_NONE[cause])
    loader = DataLoader(dataset, 5)
    assert_same(epoch(loader), epoch(StockLoader(dataset, 5)))
    assert loader.explain().engine == "cpu"
    assert re.search(f"Traced: .*{cause}", str(loader.explain()))


def worker_and_noise(image):
    return torch.tensor([data.get_worker_info().id, random.random(), np.random.rand(), image.sum()])


@pytest.mark.filterwarnings("ignore:fastload")
def test_unknown_steps_run_in_the_workers_with_torchs_draws(folder):
    dataset = ImageFolder(folder, on_tensor(worker_and_noise))
    ours, theirs = (
        images_of(epoch(x(dataset, 6, num_workers=2))) for x in (DataLoader, StockLoader)
    )
    assert ours[:, 0].tolist() == ([0] * 6 + [1] * 6) * 2
    assert torch.equal(ours, theirs)


def failing(image):
    raise LookupError("the user's own")


@pytest.mark.filterwarnings("ignore:fastload")
def test_an_error_in_an_unknown_step_has_its_traceback(folder):
    def late(image):
        return failing(image) if image.getpixel((0, 0)) == first.getpixel((0, 0)) else image

    first = v1.CenterCrop(48)(ImageFolder(folder)[0][0])
    with pytest.raises(LookupError, match=r"(?s)in late.*in failing.*the user's own"):
        next(iter(DataLoader(ImageFolder(folder, then_tensor(late)), 8, num_workers=1)))


@pytest.mark.filterwarnings("ignore:fastload")
@pytest.mark.parametrize(
    "transform",
    [
        None,
        v1.Compose([v1.Normalize(0.5, 0.5), v1.ToTensor()]),
        on_tensor(v1.ToTensor()),
        on_tensor(v1.Normalize(0.5, 0)),
        then_tensor(v1.Resize(20, max_size=10)),
    ],
)
def test_a_transform_that_torchvision_rejects_raises_the_same(folder, transform):
    dataset = ImageFolder(folder, transform)
    with pytest.raises((TypeError, ValueError)) as theirs:
        next(iter(StockLoader(dataset)))
    with pytest.raises(theirs.type) as ours:
        next(iter(DataLoader(dataset)))
    assert str(ours.value) == str(theirs.value)


def test_a_patched_pil_loader_is_respected(folder, monkeypatch):
    monkeypatch.setattr(datasets.folder, "pil_loader", open_grey)
    dataset = ImageFolder(folder, then_tensor())
    assert_same(epoch(DataLoader(dataset, 8)), epoch(StockLoader(dataset, 8)))


def seed_worker(worker):
    seed = torch.initial_seed() % 2**32
    np.random.seed(seed)
    random.seed(seed + worker)


def shrink_in_worker(worker):
    data.get_worker_info().dataset.transform = crop_transform(6)


def with_worker_id(samples):
    return data.get_worker_info().id


@pytest.mark.parametrize(
    "function",
    [
        seed_worker,
        np.random.seed,
        lambda worker: np.random.seed(np.random.get_state()[1][0] + worker),
        functools.partial(lambda worker, base: seed_worker(worker + base), base=2),
    ],
)
def test_a_worker_init_fn_that_only_seeds_keeps_the_native_path(folder, function):
    loader = DataLoader(
        ImageFolder(folder, crop_transform()), num_workers=1, worker_init_fn=function
    )
    assert loader.explain().engine == "cpu"


@pytest.mark.parametrize(
    "options",
    [
        {"worker_init_fn": shrink_in_worker},
        {"worker_init_fn": lambda worker: shrink_in_worker(worker)},
        {"worker_init_fn": shrink_in_worker, "on_error": "skip"},
        {"collate_fn": with_worker_id},
    ],
)
@pytest.mark.filterwarnings("ignore:fastload")
def test_code_that_needs_real_workers_gets_them(folder, options):
    dataset = ImageFolder(folder, crop_transform())
    ours = epoch(DataLoader(dataset, 8, num_workers=2, **options))
    stock_options = {name: value for name, value in options.items() if name != "on_error"}
    assert_same(ours, epoch(StockLoader(dataset, 8, num_workers=2, **stock_options)))


def stacking(samples):
    return torch.stack([x for x, _ in samples]), torch.tensor([y for _, y in samples])


class Mixing:
    calls = 0

    def __call__(self, samples):
        self.calls += 1
        images, labels = stacking(samples)
        return images.lerp(images.flip(0), 0.3), labels


@pytest.mark.parametrize("persistent", [False, True])
def test_a_collate_fn_that_computes_runs_in_the_workers_as_under_torch(folder, persistent):
    dataset, mixing = ImageFolder(folder, train_transform(128)), Mixing()
    options = {"num_workers": 2, "collate_fn": mixing, "persistent_workers": persistent}
    ours, theirs = DataLoader(dataset, 4, **options), StockLoader(dataset, 4, **options)
    for seed in range(2):
        assert_same(epoch(ours, seed), epoch(theirs, seed))
    assert mixing.calls == 0 and ours.explain().engine == "cpu"


def test_a_collate_fn_that_only_stacks_needs_no_workers(folder):
    loader = DataLoader(ImageFolder(folder, train_transform()), num_workers=2, collate_fn=stacking)
    assert "no worker processes" in str(loader.explain())
