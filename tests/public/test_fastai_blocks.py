"""fastai's masks, points, boxes, pairs and own item transforms: a seed gives fastai's batches."""

import random

import matplotlib
import pytest
import torch

from support import masks
from support.fastai_support import both, only_our_warnings
from support.fastai_support import vision as v
from support.tracing import assert_alike, without_pillows_decoder

from fastload.fastai import SegmentationDataLoaders, aug_transforms, wrap_dls

pytestmark = only_our_warnings
CODES = [str(number) for number in range(256)]


@pytest.fixture(scope="module")
def mask_of(folder, tmp_path_factory):
    files = sorted(folder.rglob("*.jpg"))[:12]
    return dict(masks.pairs_in(tmp_path_factory.mktemp("masks"), files, "grey"))


class Colourless(v.Transform):
    def encodes(self, image: v.PILImage):
        return image.convert("L").convert("RGB")


class Darken(v.Transform):
    def encodes(self, image: v.PILImage):
        return image.point(lambda level: level // 2)


class Twins(v.fastuple):
    @classmethod
    def create(cls, files):
        return cls(tuple(v.PILImage.create(file) for file in files))


def box_of(file):
    return [[2, 3, 30, 40]] * (1 + int(file.parent.name) % 3)


def blocks(mask_of):
    image, resize = v.ImageBlock, v.Resize(32)
    return {
        "masks": (
            (image, v.MaskBlock(CODES)),
            {"get_y": mask_of.get},
            [v.RandomResizedCrop(32), v.FlipItem()],
        ),
        "padded masks": (
            (image, v.MaskBlock),
            {"get_y": mask_of.get},
            [v.Resize(32, "pad"), v.FlipItem()],
        ),
        "points": (
            (image, v.PointBlock),
            {"get_y": lambda _: [[9.0, 20.0]]},
            [resize, v.FlipItem()],
        ),
        "boxes": (
            (image, v.BBoxBlock, v.BBoxLblBlock),
            {"get_y": [box_of, lambda file: ["cat"] * len(box_of(file))], "n_inp": 1},
            resize,
        ),
        "image to image": ((image, image(v.PILImageBW)), {}, v.RandomResizedCrop(32)),
        "Siamese": (
            (v.TransformBlock(Twins.create, batch_tfms=v.IntToFloatTensor), v.CategoryBlock),
            {"get_x": lambda file: [file, random.choice([*mask_of])], "get_y": lambda _: "same"},
            resize,
        ),
        "own transform": (
            (image, v.CategoryBlock),
            {"get_y": lambda _: "a"},
            [Colourless(), resize],
        ),
        "on pixels": ((image, v.CategoryBlock), {"get_y": lambda _: "a"}, [Darken(), resize]),
    }


def loaders_of(mask_of, name, workers=0, **changes):
    kinds, getters, item_tfms = blocks(mask_of)[name]
    splitter = v.IndexSplitter(range(3))
    return lambda module, **options: module.DataBlock(
        kinds, item_tfms=item_tfms, splitter=splitter, **getters | changes
    ).dataloaders([*mask_of], bs=4, num_workers=workers, **options)


def plain(value):
    if isinstance(value, tuple):
        return type(value).__name__, [plain(x) for x in value]
    return type(value).__name__, str(vars(value)), value.as_subclass(torch.Tensor).detach().clone()


def two_passes(dl):
    v.set_seed(1)
    return [plain(batch) for _ in range(2) for batch in dl]


def assert_as_fastai(ours, theirs):
    assert_alike(two_passes(ours), two_passes(theirs))


@pytest.mark.parametrize("name", blocks({}))
def test_a_seed_gives_fastais_own_batches(mask_of, name):
    ours, theirs = both(loaders_of(mask_of, name), engine="cpu")
    assert_as_fastai(ours.train, theirs.train)
    assert ("needed at once" in str(ours.train.explain())) == (name == "on pixels")
    with without_pillows_decoder():
        list(ours.train)


@pytest.mark.parametrize("name", ["masks", "boxes"])
def test_so_it_does_with_workers_and_for_validation(mask_of, name):
    ours, theirs = both(loaders_of(mask_of, name, workers=2), engine="cpu")
    assert "2 worker processes" in str(ours.train.explain())
    assert_as_fastai(ours.train, theirs.train)
    assert_as_fastai(ours.valid, theirs.valid)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_later_item_takes_the_place_of_a_skipped_one(mask_of, workers):
    skipped = []

    def get_y(file):
        if file in skipped:
            raise v.SkipItemException
        return mask_of[file]

    ours, theirs = both(loaders_of(mask_of, "masks", workers, get_y=get_y), engine="cpu")
    skipped += [*mask_of][5:7]
    for options in {"drop_last": True}, {"drop_last": False, "bs": 2}:
        assert_as_fastai(*(dls.train.new(shuffle=False, **options) for dls in (ours, theirs)))


def test_a_missing_mask_is_raised_or_skipped_with_its_image(mask_of, tmp_path):
    broken = mask_of | {[*mask_of][1]: tmp_path / "missing.png"}
    stock = loaders_of(broken, "masks")(v)
    with pytest.raises(FileNotFoundError, match=r"missing\.png"):
        list(wrap_dls(stock, engine="cpu").valid)
    with pytest.warns(UserWarning, match=r"Skipped.*missing\.png"):
        ((images, labels),) = wrap_dls(stock, engine="cpu", on_error="skip").valid
    assert len(images) == len(labels) == 2


def test_a_unet_trains_shows_its_results_and_exports(mask_of, tmp_path):
    matplotlib.use("Agg")
    transforms = {"item_tfms": v.Resize(32), "batch_tfms": aug_transforms()}
    dls = SegmentationDataLoaders.from_label_func(
        tmp_path,
        [*mask_of],
        mask_of.get,
        codes=CODES,
        bs=4,
        num_workers=0,
        engine="cpu",
        **transforms,
    )
    assert dls.train.explain().engine == "cpu"

    def body(**_):
        layers = [
            v.ConvLayer(3, 4, stride=2),
            v.ConvLayer(4, 8, stride=2),
            v.ConvLayer(8, 8, stride=2),
        ]
        return torch.nn.Sequential(*layers, torch.nn.AdaptiveAvgPool2d(1))

    learn = v.unet_learner(dls, body, pretrained=False, normalize=False)
    learn.fit(2, 1e-2)
    assert learn.recorder.values[-1][0] < learn.recorder.values[0][0]
    dls.show_batch(max_n=2)
    learn.show_results(max_n=1)
    assert sum(len(axes.images) for axes in v.plt.gcf().axes) == 4
    v.plt.close("all")
    assert learn.predict(next(iter(mask_of)))[0].shape == (32, 32)
    learn.export()
    assert b"fastload" not in (tmp_path / "export.pkl").read_bytes()
