"""fastload.fastai's loaders give fastai's batches."""

import pickle
import random
import subprocess
import sys

import pandas as pd
import pytest
import torch

from support.common import ENGINES, next_draws
from support.fastai_support import (
    assert_same_batches,
    block_of,
    both,
    from_files,
    from_folder,
    only_our_warnings,
    targets_of,
)
from support.fastai_support import vision as v

from fastload import fastai as fastload_fastai
from fastload.fastai import DataBlock, ImageDataLoaders, wrap_dls

pytestmark = only_our_warnings

GEOMETRY = {
    "crop": lambda: v.Resize(48),
    "oblong crop": lambda: v.Resize((40, 57)),
    "squish": lambda: v.Resize((40, 57), "squish"),
    "bicubic": lambda: v.Resize(48, resamples=(v.Image.BICUBIC, v.Image.NEAREST)),
    "nearest": lambda: v.Resize(48, resamples=(v.Image.NEAREST, v.Image.NEAREST)),
    **{
        f"pad with {x}": lambda x=x: v.Resize((50, 41), "pad", x)
        for x in ("zeros", "border", "reflection")
    },
    **{
        f"CropPad with {x}": lambda x=x: v.CropPad((101, 90), x)
        for x in ("zeros", "border", "reflection")
    },
    "RandomResizedCrop": lambda: v.RandomResizedCrop((48, 56), min_scale=0.3),
    "RandomResizedCrop's fallback": lambda: v.RandomResizedCrop(
        24, min_scale=0.97, ratio=(0.55, 0.7)
    ),
    "RandomCrop": lambda: v.RandomCrop((41, 30)),
    "large RandomCrop": lambda: v.RandomCrop((101, 90)),
    "FlipItem": lambda: [v.Resize(32, "squish"), v.FlipItem(0.3)],
    "DihedralItem": lambda: [v.Resize((24, 32)), v.DihedralItem(0.8)],
}


@pytest.fixture
def files(tree):
    return sorted(tree.rglob("*.jpg"))


def test_importing_fastload_does_not_import_fastai():
    script = "import sys, fastload; assert 'fastai' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("kind", [v.PILImage, v.PILImageBW])
@pytest.mark.parametrize("name", GEOMETRY)
def test_validation_batches_are_fastais(folder, name, kind):
    vocab = sorted(x.name for x in folder.iterdir())
    ours, theirs = both(
        from_folder(folder, GEOMETRY[name](), valid_pct=0.8, img_cls=kind, vocab=vocab)
    )
    assert ours.valid.explain().engine == "cpu"
    assert_same_batches(ours.valid, theirs.valid)


@pytest.mark.parametrize("engine", ENGINES[1:])
@pytest.mark.parametrize(
    "name", ["crop", "pad with reflection", "CropPad with border", "RandomResizedCrop"]
)
def test_the_dali_engine_serves_fastais_geometry(tree, name, engine):
    make = from_folder(tree, GEOMETRY[name]())
    ours, cpu = both(make, engine=engine)[0], both(make)[0]
    for loader, other in zip(ours.loaders, cpu.loaders, strict=True):
        assert loader.explain().engine == "dali"
        batches = [(v.set_seed(0), list(x))[1] for x in (loader, other)]
        assert all((a[0] - b[0]).abs().mean() < 1 / 255 for a, b in zip(*batches, strict=True))


@pytest.mark.parametrize("name", GEOMETRY)
def test_a_seed_gives_fastais_training_batches(folder, name):
    assert_same_training(from_folder(folder, GEOMETRY[name](), valid_pct=0.1))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_seed_gives_fastais_batches_with_workers_and_batch_transforms(folder, workers):
    steps = [v.RandomResizedCrop(32), v.DihedralItem()]
    assert_same_training(
        from_folder(
            folder, steps, valid_pct=0.1, num_workers=workers, batch_tfms=[v.Brightness(p=0.5)]
        )
    )


@pytest.mark.parametrize("workers", [0, 2])
def test_a_getter_that_draws_does_so_between_the_images(files, workers):
    blocks = v.ImageBlock, v.RegressionBlock
    make = from_files(files, workers, get_y=lambda _: random.random(), blocks=blocks)
    assert_same_training(make)


def assert_same_training(make):
    runs = []
    for dls in both(make):
        v.set_seed(5)
        runs.append(([*dls.train, *dls.train], next_draws()))
    assert runs[0][1] == runs[1][1]
    assert_same_batches(runs[0][0], runs[1][0])


def test_the_training_order_and_torchs_generator_are_fastais(tree):
    runs = []
    for dls in both(from_folder(tree, v.RandomResizedCrop(32), bs=2)):
        torch.manual_seed(0)
        runs.append(([targets_of(dls.train) for _ in range(3)], torch.rand(1)))
    assert runs[0] == runs[1]
    assert runs[0][0][0] != runs[0][0][1]


def test_each_pass_is_new_and_set_seed_repeats_it(tree):
    dl = both(from_folder(tree, v.RandomResizedCrop(32), shuffle=False))[0].train
    v.set_seed(1)
    first, second = dl.one_batch()[0], dl.one_batch()[0]
    v.set_seed(1)
    assert torch.equal(dl.one_batch()[0], first)
    assert not torch.equal(first, second)


def table_of(files, root):
    names = [str(file.relative_to(root).with_suffix("")) for file in files]
    return pd.DataFrame(
        {
            "name": names,
            "label": [i % 2 for i in range(12)],
            "tags": ["x y", "y", "z x"] * 4,
            "age": [i / 7 for i in range(12)],
            "cat": [1, 0, 0] * 4,
            "dog": [1, 1, 0] * 4,
            "is_valid": [i > 7 for i in range(12)],
        }
    )


FACTORIES = {
    "from_name_func": lambda root, files: (root, files, lambda name: int(name[:2]) % 2 == 0),
    "from_path_func": lambda root, files: (root, files, lambda path: path.parent.name),
    "from_name_re": lambda root, files: (root, files, r"(\d)\d.jpg"),
    "from_path_re": lambda root, files: (root, files, r"/(\w)/\d+.jpg"),
    "from_lists": lambda root, files: (root, files, [i / 3 for i in range(12)]),
}
TABLES = {
    "category": {},
    "multi-category": {"label_col": "tags", "label_delim": " "},
    "one-hot": {"label_col": ["cat", "dog"], "y_block": v.MultiCategoryBlock(True, ["cat", "dog"])},
    "regression": {"label_col": "age", "y_block": v.RegressionBlock()},
    "two regressions": {"label_col": ["age", "cat"], "y_block": v.RegressionBlock()},
}
COMMON = {"bs": 3, "num_workers": 0, "seed": 2}


@pytest.mark.parametrize("name", FACTORIES)
def test_every_factory(tree, files, name):
    arguments = FACTORIES[name](tree, files)
    ours, theirs = both(
        lambda module: getattr(module.ImageDataLoaders, name)(
            *arguments, item_tfms=v.Resize(32), **COMMON
        )
    )
    assert type(ours) is type(theirs)
    assert ours.explain().engine == "cpu"
    assert_same_batches(ours.valid, theirs.valid)
    assert targets_of(ours.train) == targets_of(theirs.train)


@pytest.mark.parametrize("name", TABLES)
def test_tables(tree, files, name):
    table_of(files, tree).to_csv(tree / "labels.csv", index=False)
    options = {
        "suff": ".jpg",
        "valid_col": "is_valid",
        "item_tfms": v.Resize(32),
        **COMMON,
        **TABLES[name],
    }
    ours, theirs = both(lambda module: module.ImageDataLoaders.from_csv(tree, **options))
    assert ours.explain().engine == "cpu"
    assert_same_batches(ours.valid, theirs.valid)
    assert targets_of(ours.train) == targets_of(theirs.train)


def test_several_targets(files):
    blocks = v.ImageBlock, v.CategoryBlock, v.RegressionBlock
    getters = [v.parent_label, lambda file: int(file.stem)]
    ours, theirs = both(from_files(files[::-1][::2] + files, blocks=blocks, get_y=getters, n_inp=1))
    assert_same_batches(ours.valid, theirs.valid)
    assert ours.valid.stats().stage_seconds["decode"] > 0


def calls_of(code, work):
    calls = []
    sys.setprofile(
        lambda frame, event, _: (
            calls.append(1) if event == "call" and frame.f_code is code else None
        )
    )
    try:
        work()
    finally:
        sys.setprofile(None)
    return len(calls)


def test_labels_are_worked_out_once(mixed):
    def label(file):
        return file.parent.name.upper()

    dl = both(from_files(mixed, get_y=label))[0].valid
    assert [calls_of(label.__code__, lambda: list(dl)) for _ in range(2)] == [6, 0]
    assert calls_of(label.__code__, lambda: list(dl.new())) == 0


def test_labels_that_change_are_not_stale(tree, mixed):
    labels = {file: file.parent.name for file in mixed}
    dl = both(from_files(mixed, get_y=lambda file: labels[file]))[0].valid
    assert targets_of(dl)[0] == [0, 1]
    labels[mixed[0]] = "c"
    assert targets_of(dl)[0] == [2, 1]

    noisy = both(from_files(mixed * 3, get_y=lambda file: random.choice("ab")))[0].train.new(
        shuffle=False
    )
    assert targets_of(noisy) != targets_of(noisy)

    options = {"suff": ".jpg", "valid_col": "is_valid", "item_tfms": v.Resize(32), **COMMON}
    dl = ImageDataLoaders.from_df(table_of(mixed, tree), tree, **options).valid
    assert targets_of(dl)[0] == [0, 1, 0]
    dl.dataset.tls[1].items.loc[8, "label"] = 1
    assert targets_of(dl)[0] == [1, 1, 0]


class Picky(v.Transform):
    def encodes(self, image: v.PILImage):
        return image if type(image) is v.PILImage else image.rotate(90)


def test_a_transform_that_tests_types_is_served(mixed):
    ours, theirs = both(from_files(mixed, workers=2, item_tfms=[Picky(), v.Resize(32)]))
    assert_same_batches(ours.valid, theirs.valid, most=0)


def test_the_unknown_takes_the_stock_path_with_its_workers(mixed, monkeypatch):
    crop = v.Image.Image.crop
    monkeypatch.setattr(v.Image.Image, "crop", lambda image, box: crop(image.rotate(180), box))
    ours, theirs = both(from_files(mixed, workers=2, item_tfms=[Picky(), v.Resize(32)]))
    with pytest.warns(UserWarning, match="Using fastai's own loader: .*is patched") as caught:
        assert_same_batches(ours.valid, theirs.valid, most=0)
        ours.valid.one_batch()
    assert len([x for x in caught if "fastload" in str(x.message)]) == 1
    assert (ours.valid.explain().engine, ours.valid.fake_l.num_workers) == ("stock", 2)
    assert ours.valid.stats().images == 2
    with pytest.raises(RuntimeError, match="engine='cpu' cannot serve"):
        wrap_dls(theirs, engine="cpu").one_batch()


def test_wrap_dls_leaves_the_original_and_respects_its_class(mixed):
    stock = block_of(v).weighted_dataloaders(mixed, [1] * 6 + [0, 0, 1] * 2, bs=2, num_workers=2)
    ours = wrap_dls(stock, threads=1)
    assert isinstance(ours.train, v.WeightedDL) and type(stock.train) is v.WeightedDL
    assert (ours.explain().engine, ours.fake_l.num_workers, stock.fake_l.num_workers) == (
        "cpu",
        0,
        2,
    )
    assert targets_of(ours.train) == [[2, 2]] * 3
    ours.add_tfms([v.Normalize.from_stats(*v.imagenet_stats)], "after_batch")
    assert [len(dl.after_batch.fs) for dl in [*ours.loaders, *stock.loaders]] == [2, 2, 1, 1]
    copied = pickle.loads(pickle.dumps(ours))
    assert_same_batches(copied.valid, ours.valid, most=0)
    assert "Threads: 1" in str(copied.explain())


def test_bad_arguments_are_named(mixed):
    stock = from_files(mixed)(v)
    with pytest.raises(TypeError, match="no option 'cahce'"):
        wrap_dls(stock, cahce="x")
    with pytest.raises(TypeError, match="not a TfmdDL"):
        wrap_dls(stock.train)
    with pytest.raises(ValueError, match="on_error='ignore'"):
        DataBlock(on_error="ignore")


def test_dtype_and_layout_apply_after_the_batch_transforms(mixed):
    make = from_files(mixed, batch_tfms=v.Normalize())
    ours, theirs = both(make, dtype=torch.bfloat16, channels_last=True)
    (images, _), (expected, _) = ours.valid.one_batch(), theirs.valid.one_batch()
    assert images.dtype == torch.bfloat16 and type(images) is v.TensorImage
    assert images.is_contiguous(memory_format=torch.channels_last)
    assert (images - expected).abs().max() < 0.1


@pytest.mark.parametrize("engine", ["cpu", "stock"])
def test_a_broken_image_is_named_or_skipped(mixed, engine):
    mixed[3].write_bytes(mixed[3].read_bytes()[:2000])
    with pytest.raises(OSError, match=f"truncated.*{mixed[3]}"):
        list(both(from_files(mixed), engine=engine)[0].valid)
    dl = both(from_files(mixed), engine=engine, on_error="skip")[0].valid
    with pytest.warns(UserWarning, match=f"Skipped {mixed[3]}"):
        assert [x for batch in targets_of(dl) for x in batch] == [0, 1, 2, 1, 2]
    assert list(dl.stats().skipped) == [str(mixed[3])]


@pytest.mark.parametrize("getter", ["get_x", "get_y"])
def test_a_skipped_item_is_replaced_by_the_next(mixed, getter):
    armed = []

    def get(file):
        if armed and file.stem in ("01", "08"):
            raise v.SkipItemException
        return file if getter == "get_x" else file.parent.name

    ours, theirs = both(from_files(mixed, **{getter: get}))
    armed.append(True)
    assert_same_batches(ours.valid, theirs.valid)
    assert targets_of(ours.train) == targets_of(theirs.train)
    assert targets_of(ours.valid) == [[0, 2], [0, 1], [2]]


def test_a_label_outside_the_vocabulary_raises_as_in_fastai(files):
    with pytest.raises(KeyError, match="Label 'a' was not included"):
        list(both(from_files(files))[0].valid)


def test_a_change_of_the_vocabulary_is_followed(mixed):
    dls = from_files(mixed)(fastload_fastai)
    assert targets_of(dls.valid)[0] == [0, 1]
    dls.vocab.o2i["b"] = 0
    assert targets_of(dls.valid)[0] == [0, 0]


def upside_down(cls, file, **options):
    return cls(v.load_image(file, "RGB").rotate(180))


PATCHES = {
    "create": (v.PILImage, "create", classmethod(upside_down)),
    "load_image": (
        sys.modules["fastai.vision.core"],
        "load_image",
        lambda file, mode: v.Image.open(file).rotate(180),
    ),
    "before_call": (
        v.Resize,
        "before_call",
        lambda self, b, split_idx: setattr(self, "pcts", (0, 1)),
    ),
    "create_item": (v.TfmdDL, "create_item", lambda self, index: self.dataset[0]),
}


@pytest.mark.parametrize("name", PATCHES)
def test_a_patch_is_honoured(mixed, monkeypatch, name):
    before = from_files(mixed)(v).valid.one_batch()[0]
    monkeypatch.setattr(*PATCHES[name], raising=False)
    ours, theirs = both(from_files(mixed), engine="cpu")
    assert (theirs.valid.one_batch()[0] - before).abs().max() > 0.1
    assert_same_batches(ours.valid, theirs.valid)


def test_images_of_unequal_sizes_get_fastais_own_message(mixed):
    v.Image.new("RGB", (9, 9)).save(mixed[1])
    with pytest.raises(RuntimeError, match="Please include a transform in `after_item`"):
        list(from_files(mixed, item_tfms=None)(fastload_fastai).valid)
