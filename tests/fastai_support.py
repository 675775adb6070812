"""fastai's loaders beside fastload's."""

import pytest
import torch

vision = pytest.importorskip("fastai.vision.all")

# fastai, and what it calls, warn of many things by themselves.
only_our_warnings = pytest.mark.filterwarnings("ignore", "error:fastload")


def both(make, **options):
    """`make` takes the module that has the factories, and keywords. Both start from one seed."""
    import fastload.fastai

    vision.set_seed(3)
    ours = make(fastload.fastai, **options)
    vision.set_seed(3)
    return ours, make(vision)


def from_folder(root, item_tfms, **fixed):
    fixed = {"valid_pct": 0.25, "seed": 1, "bs": 4, "num_workers": 0, **fixed}
    return lambda module, **options: module.ImageDataLoaders.from_folder(
        root, item_tfms=item_tfms, **fixed, **options
    )


def assert_same_batches(ours, theirs, most=2):
    ours, theirs = list(ours), list(theirs)
    assert len(ours) == len(theirs) > 0
    for mine, expected in zip(ours, theirs, strict=True):
        assert type(mine) is type(expected)
        assert [(type(x), x.shape, x.dtype) for x in mine] == [
            (type(x), x.shape, x.dtype) for x in expected
        ]
        apart = (mine[0] - expected[0]).abs() * 255
        assert apart.max() <= most + 1e-3
        assert apart.mean() <= max(0.3, most / 20)
        assert all(map(torch.equal, mine[1:], expected[1:]))


def targets_of(dl):
    return [batch[1].tolist() for batch in dl]


def tiny_model(outputs):
    nn = torch.nn
    layers = [
        nn.Conv2d(3, 8, 3, 2),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.Conv2d(8, 8, 3, 2),
    ]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, outputs))


def block_of(
    module, get_y=vision.parent_label, blocks=(vision.ImageBlock, vision.CategoryBlock), **options
):
    options = {
        "item_tfms": vision.Resize(32),
        "splitter": vision.IndexSplitter(range(6)),
        **options,
    }
    return module.DataBlock(blocks, get_y=get_y, **options)


def from_files(files, workers=0, **block):
    return lambda module, **options: block_of(module, **block).dataloaders(
        files, bs=2, num_workers=workers, **options
    )
