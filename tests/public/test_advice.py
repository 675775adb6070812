"""Each piece of advice is followed. The result must be the same, and must take less work.

Work is counted and not timed, as in the pixels that a step is given.
"""

import os
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import Dataset, TensorDataset
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

from support.common import (
    StockLoader,
    assert_same,
    crop_transform,
    epoch,
    images_of,
    once_filled,
    small_transform,
    train_transform,
)
from support.folders import photo_like
from support.planted import burn, diagnose, heavy, napping
from support.private.diagnostics import (
    Usage,
    advise,
    experiment,
    judge,
    machine,
    subject,
    subject_of,
)

import fastload
from fastload import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore")


def photos(root, size, suffix, count=4):
    (root / "a").mkdir()
    for number in range(count):
        photo_like(number, size).save(root / "a" / f"{number}.{suffix}")
    return root


def notice_of(loader):
    with pytest.warns(UserWarning, match="fastload") as said:
        next(iter(loader))
    return next(str(x.message) for x in said if "fastload" in str(x.message))


def explained(loader):
    """A traced dataset is explained by its batches."""
    epoch(loader)
    return str(loader.explain())


class Own(ImageFolder):
    def __getitem__(self, index):
        return *super().__getitem__(index), index


@pytest.mark.parametrize("kind", [ImageFolder, Own])
@pytest.mark.parametrize(
    ("suffix", "line"),
    [
        ("png", "Data: PNG images of about 0.12 megapixels."),
        ("jpg", "Data: JPEG images of about 0.12 megapixels."),
        ("bmp", "Data: BMP images of about 0.12 megapixels. BMP is left to Pillow"),
    ],
)
def test_explain_describes_the_data_in_hand(tmp_path, kind, suffix, line):
    text = explained(DataLoader(kind(photos(tmp_path, (400, 300), suffix), train_transform())))
    assert line in text
    assert ("JPEG" in text) == (suffix == "jpg")


@pytest.mark.parametrize("kind", [ImageFolder, Own])
def test_a_cache_is_advised_where_it_leaves_less_to_decode(tree, cache, kind):
    dataset = kind(tree, small_transform())
    text = explained(DataLoader(dataset, 4))
    assert "Faster: cache= would store each image at the size" in text
    followed = DataLoader(dataset, 4, cache=cache)
    assert_same(once_filled(followed), epoch(StockLoader(dataset, 4)))
    assert "Faster:" not in str(followed.explain())


@pytest.mark.parametrize(
    ("size", "transform"), [((64, 64), train_transform(64)), ((800, 600), crop_transform())]
)
def test_no_option_is_advised_for_small_images_or_for_a_crop(tmp_path, size, transform):
    dataset = ImageFolder(photos(tmp_path, size, "jpg"), transform)
    assert "Faster:" not in str(DataLoader(dataset).explain())


@pytest.mark.parametrize(("suffix", "is_advised"), [("jpg", True), ("png", False)])
def test_approximate_decoding_is_advised_for_large_jpegs_alone(tmp_path, suffix, is_advised):
    dataset = ImageFolder(photos(tmp_path, (800, 600), suffix, 2), small_transform(64))
    assert ("approximate_decode=True" in str(DataLoader(dataset).explain())) == is_advised
    result = fastload.verify(DataLoader(dataset, 2, approximate_decode=True), 1)
    assert result.ok != is_advised and "approximate_decode=True" in str(result), result
    assert (result.levels > 0.1) == is_advised  # Which shows that fewer pixels were decoded.


class InWhichProcess:
    def __call__(self, image):
        image = np.array(image)
        return torch.from_numpy(np.sort(image, axis=None)[:8].astype(np.int64)), os.getpid()


def test_workers_are_advised_for_a_step_in_python_unless_they_are_there(tmp_path):
    root = photos(tmp_path, (500, 400), "jpg", 8)
    dataset = ImageFolder(root, T.Compose([T.Resize((40, 40)), InWhichProcess()]))
    before, after = (DataLoader(dataset, 4, num_workers=n, threads=2) for n in (0, 2))
    text = explained(before)
    assert re.search(r"step 2 of the transform, InWhichProcess \(test_advice.py:\d+\)", text)
    assert "With num_workers" in text and "num_workers" not in str(after.explain())
    batches = epoch(after)
    assert_same([x for (x, _), _ in batches], [x for (x, _), _ in epoch(before)])
    assert len({int(x) for (_, processes), _ in batches for x in processes}) == 2


class Picky(ImageFolder):
    is_image = staticmethod(lambda image: type(image) is Image.Image)

    def __getitem__(self, index):
        image = self.loader(self.samples[index][0])
        return self.transform(image), self.is_image(image)


def test_a_test_of_type_is_named_with_its_line_and_isinstance_mends_it(tree):
    dataset = Picky(tree, crop_transform())
    text = explained(DataLoader(dataset, 4))
    assert re.search(r"needed at once, .* by <lambda> at test_advice.py:\d+", text)
    expected = epoch(StockLoader(dataset, 4))
    dataset.is_image = lambda image: isinstance(image, Image.Image)
    followed = DataLoader(dataset, 4)
    assert_same(epoch(followed), expected)
    assert followed.explain().engine == "cpu" and "needed at once" not in str(followed.explain())


def test_a_dataset_that_cannot_gain_is_named_with_its_line_and_gets_no_advice(tmp_path):
    scipy = pytest.importorskip("scipy.io")
    scipy.savemat(tmp_path / "scan.mat", {"scan": np.zeros((3, 64, 64))})

    class Scans(Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return scipy.loadmat(tmp_path / "scan.mat")["scan"]

    notice = notice_of(DataLoader(Scans()))
    assert re.search(r"Scans \(test_advice.py:\d+\) refers to no library for images\.$", notice)


def test_a_patch_is_named_with_its_line(folder, monkeypatch):
    resize = Image.Image.resize

    def counting(*arguments, **options):
        return resize(*arguments, **options)

    monkeypatch.setattr(Image.Image, "resize", counting)
    notice = notice_of(DataLoader(ImageFolder(folder, small_transform())))
    assert re.search(r"Image.resize is patched with counting \(test_advice.py:\d+\)", notice)


def test_concatenated_tensors_are_served_once_they_are_joined():
    parts = torch.rand(2, 5, 3, 4, 4)
    apart = DataLoader(TensorDataset(parts[0]) + TensorDataset(parts[1]), 4)
    assert "Join the tensors with torch.cat" in notice_of(apart)
    joined = DataLoader(TensorDataset(torch.cat([*parts])), 4)
    assert_same(epoch(joined), epoch(apart))
    assert joined.explain().engine == "cpu"


def own_crop(image):
    return heavy(image).crop((0, 0, 16, 16))


class TestDiagnose:
    def advice(self, tree, *steps):
        dataset = ImageFolder(tree, T.Compose([*steps, T.ToTensor()]))
        return dataset, " ".join(diagnose(StockLoader(dataset), napping(0.001)).advice)

    def test_a_step_is_moved_after_the_resize_where_that_leaves_it_fewer_pixels(self, tree):
        given = []

        def darken(image):
            given.append(image.width * image.height)
            burn(0.02)
            return image.point(lambda level: level // 2)

        dataset, advice = self.advice(tree, darken, T.Resize((32, 32)))
        assert re.search(r"darken \(test_advice.py:\d+\) takes .* Move it after the resize", advice)
        followed, advice = self.advice(tree, T.Resize((32, 32)), darken)
        assert "darken (" in advice
        assert "resize" not in advice

        given.clear()
        before, after = (images_of(epoch(StockLoader(x, 12))) for x in (dataset, followed))
        assert sum(given[12:]) < sum(given[:12]) / 10
        torch.testing.assert_close(after, before, rtol=0, atol=1.01 / 255)

    def test_the_crop_itself_is_not(self, tree):
        _, advice = self.advice(tree, own_crop)
        assert "takes" in advice
        assert "Move it" not in advice

    def test_imread_counts_as_decoding(self, tmp_path):
        cv2 = pytest.importorskip("cv2")

        class Large(ImageFolder):
            def __getitem__(self, index):
                image = cv2.imread(self.samples[index][0])
                return image[:8, :8]

        loader = StockLoader(Large(photos(tmp_path, (1600, 1200), "jpg", 2)))
        report = diagnose(loader, napping(0))
        assert "reading and decoding files" in str(report)
        assert not re.search("Move it|takes", " ".join(report.advice))

    @pytest.mark.parametrize(
        ("cores", "of_all_jobs", "is_advised"), [(1, 0.2, True), (7.5, 0.2, False), (1, 1, False)]
    )
    def test_workers_are_asked_for_only_while_cores_are_idle(
        self, folder, monkeypatch, cores, of_all_jobs, is_advised
    ):
        monkeypatch.setattr(machine, "_cpu_share", lambda: of_all_jobs)
        monkeypatch.setattr(subject, "default_threads", lambda: 8)
        loader = StockLoader(ImageFolder(folder, T.Compose([heavy, crop_transform()])))
        found, _ = experiment.measure(subject_of(loader), napping(0.001), 0.1)
        found = replace(found, together=replace(found.together, usage=Usage(process=cores)))
        assert ("num_workers" in str(advise(found, judge(found)))) == is_advised

    def test_a_learner_is_enough_and_is_left_as_it_was(self, tree):
        vision = pytest.importorskip("fastai.vision.all")
        options = {"valid_pct": 0.25, "bs": 3, "num_workers": 0, "item_tfms": vision.Resize(32)}
        dls = vision.ImageDataLoaders.from_folder(tree, **options)
        model = torch.nn.Sequential(torch.nn.Conv2d(3, 3, 32), torch.nn.Flatten())
        learn = vision.Learner(dls, model, cbs=[vision.CSVLogger(), vision.ActivationStats()])
        learn.fit(1)

        def state():
            history = (tree / "history.csv").read_text()
            return model[0].weight.tolist(), history, len(learn.recorder.losses), [*learn.cbs]

        before = state()
        report = fastload.diagnose(learn, seconds=0.1)
        assert report.bottleneck in ("cpu", "step"), report
        assert "A copy of the Learner" in str(report)
        assert state() == before
