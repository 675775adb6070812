"""fastload.install(), in this process."""

import copy
import os
import pickle
import sys
import warnings
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset
from torch.utils.data.dataloader import _SingleProcessDataLoaderIter
from torchvision import transforms
from torchvision.datasets import ImageFolder

from support.common import (
    assert_same,
    crop_transform,
    epoch,
    eventually,
    shards_of,
    small_transform,
)

import fastload

pytestmark = pytest.mark.filterwarnings("ignore", "error:fastload")


def is_served(loader):
    return type(iter(loader)).__module__.startswith("fastload")


def read(path):
    return Image.open(path).convert("RGB")


class Photos(Dataset):
    def __init__(self, root):
        self.files, self.transform = sorted(root.rglob("*.jpg")), crop_transform()

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        return self.transform(read(self.files[index])), index


class Endless(DataLoader):
    """As YOLO's, with an attribute that has the name of one of our options."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.device, self.iterator = "its own", super().__iter__()

    def __iter__(self):
        yield from self.iterator


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("kind", [Photos, lambda root: ImageFolder(root, crop_transform())])
def test_a_loader_that_exists_already_is_served_with_the_same_batches(
    folder, installed, kind, workers
):
    loader = DataLoader(kind(folder), 5, shuffle=True, num_workers=workers)
    expected, names = epoch(loader), {*vars(loader)}
    installed()
    assert_same(epoch(loader), expected)
    assert loader.explain().engine == "cpu"
    assert type(loader) is DataLoader
    assert {x for x in vars(loader) if not x.startswith("_")} <= names


def test_a_subclass_is_served_and_keeps_its_attributes(folder, installed):
    installed(dtype=torch.float64, channels_last=True)
    loader = Endless(Photos(folder), 4)
    images, _ = next(iter(loader))
    assert (images.dtype, images.stride(1), loader.device) == (torch.float64, 1, "its own")


def test_a_subclass_with_its_own_iterator_keeps_it_and_gets_the_engine(tree, cache, installed):
    kind = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader
    dataset = ImageFolder(tree, small_transform())
    expected = epoch(kind(dataset, 4))
    installed(cache=cache)
    first, resumed = kind(dataset, 4), kind(dataset, 4)
    iterator = iter(first)
    with mock.patch.object(ImageFile.ImageFile, "load", side_effect=AssertionError("Pillow ran")):
        batches = [next(iterator)]
    resumed.load_state_dict(first.state_dict())
    batches += resumed
    torch.testing.assert_close(batches, expected, rtol=0, atol=0)
    assert eventually(lambda: shards_of(cache))
    installed(dtype=torch.float64)
    with pytest.warns(UserWarning, match="torchdata's StatefulDataLoader has an iterator"):
        iter(first)


def test_options_add_up_and_yield_to_a_loaders_own(tree, cache, installed, monkeypatch):
    monkeypatch.chdir(cache.parent)
    installed(cache=cache.name)
    monkeypatch.chdir(tree)
    installed(dtype=torch.float64)
    dataset = ImageFolder(tree, small_transform())
    assert next(iter(DataLoader(dataset, 12)))[0].dtype == torch.float64
    assert shards_of(cache)
    ours = fastload.DataLoader(dataset, 12, dtype=torch.float16)
    assert next(iter(ours))[0].dtype == torch.float16
    assert ours.stats().cache_hits == 12


@pytest.mark.parametrize(
    ("options", "error"), [({"cach": "x"}, TypeError), ({"engine": "fast"}, ValueError)]
)
def test_a_bad_option_is_named_and_installs_nothing(installed, options, error):
    with pytest.raises(error, match=next(iter(options))):
        installed(**options)
    assert not hasattr(DataLoader, "explain")


def test_installing_twice_is_harmless_and_can_be_undone(folder, installed):
    before = dict(vars(DataLoader)), dict(os.environ)
    loader = DataLoader(Photos(folder), 4, num_workers=1, persistent_workers=True)
    installed(), installed()
    assert is_served(loader)
    fastload.uninstall(), fastload.uninstall()
    assert not is_served(loader)
    assert (dict(vars(DataLoader)), dict(os.environ)) == before
    installed()
    assert is_served(loader)


def test_a_served_loader_pickles_without_fastload_and_a_copy_is_its_own(folder, installed):
    installed()
    loader = DataLoader(ImageFolder(folder, crop_transform()), 4)
    expected = epoch(loader)
    assert b"fastload._" not in pickle.dumps(loader)
    for other in (pickle.loads(pickle.dumps(loader)), copy.copy(loader), copy.deepcopy(loader)):
        assert is_served(other)
        assert_same(epoch(other), expected)


class Words(Dataset):
    def __init__(self, log):
        self.log = log

    def __len__(self):
        return 8

    def __getitem__(self, index):
        with open(self.log, "a") as file:  # Which a child process would write to as well.
            file.write(f"{index} ")
        return torch.tensor([index]), f"word {index}"


class Lines(IterableDataset):
    def __iter__(self):
        yield from "abcd"


class Sounds(Dataset):
    """Audio code often borrows torchvision's Compose."""

    transform = transforms.Compose([torch.from_numpy, torch.abs])

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return self.transform(np.full((1, 64, 40), index, np.float32))


def rows_of_text():
    return pytest.importorskip("datasets").Dataset.from_dict({"text": [*"abcd"], "n": [1, 2, 3, 4]})


OTHER_DATA = {
    "a stream": Lines,
    "audio": Sounds,
    "a table": lambda: TensorDataset(torch.zeros(8, 5), torch.zeros(8)),
    "spectrograms": lambda: TensorDataset(torch.zeros(8, 1, 64, 40)),
    "a list": lambda: [1, 2, 3],
    "Hugging Face text": rows_of_text,
}


@pytest.mark.parametrize("name", OTHER_DATA)
def test_a_loader_of_other_data_is_torchs_own_in_silence(name, installed, cache):
    dataset = OTHER_DATA[name]()
    installed(cache=cache, dtype=torch.float16, engine="cpu", resident=True)
    loader = DataLoader(dataset, 2)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        assert type(iter(loader)) is _SingleProcessDataLoaderIter
    assert not said
    assert "loads no images" in str(loader.explain())


def test_the_code_of_a_text_dataset_is_not_even_tried(installed, tmp_path):
    installed()
    list(DataLoader(Words(tmp_path / "log"), 4))
    assert (tmp_path / "log").read_text() == "0 1 2 3 4 5 6 7 "


def test_an_image_loader_that_cannot_be_served_says_why_and_keeps_the_options(
    folder, installed, monkeypatch
):
    crop = Image.Image.crop
    monkeypatch.setattr(Image.Image, "crop", lambda image, box: crop(image.rotate(180), box))
    installed(dtype=torch.float64)
    with pytest.warns(UserWarning, match="fastload: Using torch's own loader") as said:
        images, _ = next(iter(DataLoader(ImageFolder(folder, crop_transform()), 4)))
    assert images.dtype == torch.float64
    assert said[0].filename == __file__


def test_advice_names_options_as_install_takes_them(tree, installed):
    installed()
    text = str(DataLoader(ImageFolder(tree, small_transform())).explain())
    assert "Faster: fastload.install(cache=...) would" in text


class TestFastai:
    @pytest.fixture
    def dls(self, tree):
        vision = pytest.importorskip("fastai.vision.all")
        options = {"valid_pct": 0.5, "seed": 1, "bs": 3, "num_workers": 0}
        return vision.ImageDataLoaders.from_folder(tree, item_tfms=vision.Resize(32), **options)

    def test_its_loaders_are_served_and_given_back(self, dls, installed, cache):
        stock, expected = type(dls.valid), list(dls.valid)
        installed(cache=cache)
        list(dls.valid)
        for (images, labels), (theirs, their_labels) in zip(dls.valid, expected, strict=True):
            assert torch.equal(images, theirs)
            assert labels.tolist() == their_labels.tolist()
        assert dls.valid.stats().cache_hits == 6
        assert dls.train.explain().engine == "cpu"
        fastload.uninstall()
        assert type(dls.valid) is stock
        assert all(torch.equal(x[0], y[0]) for x, y in zip(dls.valid, expected, strict=True))

    def test_what_the_script_saves_needs_no_fastload(self, dls, installed):
        installed(dtype=torch.float64)
        assert dls.one_batch()[0].dtype == torch.float64
        saved = pickle.dumps(dls)
        assert b"fastload._" not in saved
        fastload.uninstall()
        assert [len(x) for x, _ in pickle.loads(saved).train] == [3, 3]

    @pytest.mark.parametrize("kind", ["DataLoader", "TfmdDL"])
    def test_its_loaders_of_a_torch_dataset_are_served(self, dls, folder, installed, kind):
        loader = getattr(sys.modules["fastai.vision.all"], kind)(Photos(folder), bs=5)
        expected = [(images.double(), labels) for images, labels in loader]
        installed(dtype=torch.float64)
        assert_same(list(loader), expected)
        assert loader.explain().engine == "cpu"
        assert fastload.verify(loader, 1)

    def test_tables_are_left_alone(self, dls, installed):
        tabular, pandas = pytest.importorskip("fastai.tabular.all"), pytest.importorskip("pandas")
        frame = pandas.DataFrame({"x": np.arange(20.0), "y": np.arange(20.0)})
        tables = tabular.TabularDataLoaders.from_df(frame, cont_names=["x"], y_names="y", bs=4)
        installed()
        kind = type(tables.train)
        assert len(list(tables.train)) == 4
        assert type(tables.train) is kind

    @pytest.mark.parametrize("module", ["fastai.vision.all", "fastai.basics"])
    def test_its_star_import_keeps_our_names_in_either_order(self, dls, module):
        lines = ["from fastload.fastai import DataBlock", f"from {module} import *"]
        ours = pytest.importorskip("fastload.fastai").DataBlock
        for script in (lines, lines[::-1]):
            exec("\n".join(script), scope := {})
            assert scope["DataBlock"] is ours
            assert "Learner" in scope
        exec(lines[1], scope := {})
        assert scope["DataBlock"] is ours.__base__
