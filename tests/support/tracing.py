"""Datasets of any code, and their comparison with torch's loader."""

import contextlib
import random
import traceback
from unittest import mock

import numpy as np
import torch
from PIL import Image, ImageFile
from torch.utils import data
from torch.utils._pytree import tree_flatten

from support.common import StockLoader, epoch
from support.private.tracing import self_check

from fastload import DataLoader


class Code(data.Dataset):
    """Its samples are what a function makes of each file."""

    def __init__(self, files, function):
        self.files, self.function = files, function

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        return self.function(self.files[index])


def both(dataset, **options):
    options = {"batch_size": 8, **options}
    return epoch(DataLoader(dataset, engine="cpu", **options)), epoch(
        StockLoader(dataset, **options)
    )


def assert_close(ours, theirs, levels=2, mean=0.3):
    """For images between 0 and 1."""
    torch.testing.assert_close(ours, theirs, rtol=0, atol=levels / 255 + 1e-6)
    pairs = zip(*map(torch.utils._pytree.tree_leaves, (ours, theirs)), strict=True)
    assert all((a - b).abs().float().mean() * 255 <= mean for a, b in pairs)


def _patching(owner, name, side_effect):
    """A mock for all calls but those of the self-checks, which have an image of their own."""
    original, calls = getattr(owner, name), mock.Mock(side_effect=side_effect)

    def call(*arguments, **options):
        frames = (frame for frame, _ in traceback.walk_stack(None))
        is_check = any(frame.f_globals is vars(self_check) for frame in frames)
        return (original if is_check else calls)(*arguments, **options)

    with mock.patch.object(owner, name, call):
        yield calls


@contextlib.contextmanager
def counting_pillows_decoding():
    yield from _patching(Image, "_getdecoder", Image._getdecoder)


@contextlib.contextmanager
def without_pillows_decoder():
    yield from _patching(ImageFile.ImageFile, "load", AssertionError("decoded"))


def assert_alike(ours, theirs, levels=2, mean=0.3, scale=1 / 255):
    """Colour images within so many levels, each of which is `scale` in floats. The rest exactly."""
    (ours, form), (theirs, expected_form) = tree_flatten(ours), tree_flatten(theirs)
    assert form == expected_form
    for number, (one, other) in enumerate(zip(ours, theirs, strict=True)):
        assert type(one) is type(other), number
        if not torch.is_tensor(one):
            assert one == other, number
            continue
        assert (one.shape, one.dtype) == (other.shape, other.dtype), number
        if one.ndim < 3 or one.shape[-3] != 3 or one.dtype not in (torch.uint8, torch.float32):
            assert torch.equal(one.cpu(), other), number
            continue
        apart = (one.cpu().double() - other.double()).abs() / (
            scale if one.is_floating_point() else 1
        )
        assert apart.max() <= levels + 1e-3 and apart.mean() <= mean, (
            number,
            apart.max(),
            apart.mean(),
        )


def assert_served(dataset, bounds=(), is_lazy=True, **options):
    """Whether a seed gives torch's own batches, with `is_lazy` and no pixel made early."""
    options = {"batch_size": 4, **options}
    loader = DataLoader(dataset, engine="cpu", **options)
    assert_alike(seeded_epoch(loader), seeded_epoch(StockLoader(dataset, **options)), *bounds)
    assert not is_lazy or "needed at once" not in str(loader.explain())


def seeded_epoch(loader):
    random.seed(0)
    np.random.seed(0)
    return epoch(loader)
