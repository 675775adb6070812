"""fastai's loaders beside fastload's."""

import numpy as np
import pytest
import torch

from support.common import PILLOW_SIMD

from fastload._tools.cli.photos import photo_like

vision = pytest.importorskip("fastai.vision.all")

# fastai, and what it calls, warn of many things by themselves.
only_our_warnings = pytest.mark.filterwarnings("ignore", "error:fastload")
NOTHING = {"do_flip": False, "max_rotate": 0, "max_zoom": 1, "max_lighting": 0, "max_warp": 0}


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


def assert_same_batches(ours, theirs, most=2 * PILLOW_SIMD):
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


def batch_of(channels=3, count=2):
    pixels = np.stack([photo_like(seed, (70, 50)) for seed in range(count)])[..., :channels]
    kind = vision.TensorImage if channels == 3 else vision.TensorImageBW
    return kind(torch.tensor(pixels).permute(0, 3, 1, 2) / 255), vision.TensorCategory(range(count))


def pinned(**options):
    return [
        vision.Dihedral(p=1, draw=[3, 1], **options),
        vision.Warp(p=1, draw_x=[0.2, -0.1], draw_y=[-0.15, 0.05]),
        vision.Rotate(p=1, draw=[25.0, -9.0]),
        vision.Zoom(p=1, draw=[0.6, 1.3], draw_x=0.1, draw_y=0.8),
        vision.Brightness(p=1, draw=[0.3, 0.6]),
        vision.Contrast(p=1, draw=[1.4, 0.7]),
    ]
