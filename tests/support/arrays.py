"""Files that are large enough to be read as lazy arrays, and comparisons of samples of any form."""

import random

import numpy as np
import torch
from PIL import Image
from torch.utils._pytree import keystr, tree_flatten, tree_flatten_with_path

from support.common import StockLoader
from support.exactness import bound_of_loader

from fastload import DataLoader
from fastload._tools.cli.photos import photo_like

SIZE = (144, 112)


def write_photos(root, count=6, suffix="jpg", mode="RGB", size=SIZE, **options):
    files = [root / f"{number}-{mode}.{suffix}" for number in range(count)]
    for number, file in enumerate(files):
        photo_like(number, size).convert(mode).save(file, **options)
    return [str(file) for file in files]


def write_mask(photo):
    """Beside the photo. Its labels are 0, 1, 2 and 255."""
    labels = np.array([0, 1, 2, 255], np.uint8)[
        np.asarray(Image.open(photo).convert("L")) // 16 % 4
    ]
    Image.fromarray(labels).save(f"{photo}.mask.png")


def seeded(loader):
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    return list(loader)


def assert_equal(ours, theirs, levels=0, mean=0, scale=1):
    """Colour images within so many levels, each of which is `scale`. The rest exactly."""
    (ours, form), (theirs, expected_form) = tree_flatten_with_path(ours), tree_flatten(theirs)
    assert form == expected_form
    for (path, one), other in zip(ours, theirs, strict=True):
        assert type(one) is type(other), keystr(path)
        if not isinstance(one, torch.Tensor | np.ndarray):
            assert one == other
            continue
        assert (one.shape, one.dtype) == (other.shape, other.dtype), keystr(path)
        one, other = (np.asarray(x.cpu() if torch.is_tensor(x) else x, float) for x in (one, other))
        if levels and one.ndim >= 3 and 3 in (one.shape[-3], one.shape[-1]):
            apart = np.abs(one - other) / scale
            assert apart.max() <= levels + 1e-3 and apart.mean() <= mean, (
                apart.max(),
                apart.mean(),
            )
        else:
            np.testing.assert_array_equal(one, other, keystr(path))


def assert_as_stock(make, scale=1, is_lazy=True, rounds=False, **options):
    """Holds the batches to the table of classes, by which they must be exact unless it `rounds`.

    `make` is a dataset, or gives one anew. With `is_lazy`, no pixel may be made early.
    """
    ours, theirs = (make(), make()) if callable(make) else (make, make)
    options = {"batch_size": 3, **options}
    loader = DataLoader(ours, engine="cpu", **options)
    batches, expected = seeded(loader), seeded(StockLoader(theirs, **options))
    levels = bound_of_loader(loader) if rounds else 0
    assert_equal(batches, expected, levels, min(levels, 0.5), scale)
    explanation = str(loader.explain())
    assert is_lazy is None or ("needed at once" not in explanation) == is_lazy, explanation
    return loader
