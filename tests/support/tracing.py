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
from support.exactness import bound_of_loader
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


def assert_alike(ours, theirs, levels=0, mean=0, scale=1 / 255):
    """Colour images within so many levels, each of which is `scale` in floats. The rest exactly."""
    (ours, form), (theirs, expected_form) = tree_flatten(ours), tree_flatten(theirs)
    assert form == expected_form
    for number, (one, other) in enumerate(zip(ours, theirs, strict=True)):
        assert type(one) is type(other), number
        if not torch.is_tensor(one):
            assert one == other, number
            continue
        assert (one.shape, one.dtype) == (other.shape, other.dtype), number
        is_colour = one.ndim >= 3 and one.shape[-3] == 3
        if not (levels and is_colour and one.dtype in (torch.uint8, torch.float32)):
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


def assert_served(dataset, scale=1 / 255, magnifies=False, is_lazy=True, **options):
    """Whether a seed gives torch's own batches, with `is_lazy` and no pixel made early.

    Where a later step `magnifies` what another has rounded, only the mean is bounded.
    """
    options = {"batch_size": 4, **options}
    loader = DataLoader(dataset, engine="cpu", **options)
    ours, theirs = seeded_epoch(loader), seeded_epoch(StockLoader(dataset, **options))
    levels = bound_of_loader(loader)
    assert_alike(ours, theirs, 255 if levels and magnifies else levels, min(levels, 0.5), scale)
    assert not is_lazy or "needed at once" not in str(loader.explain())


def seeded_epoch(loader):
    random.seed(0)
    np.random.seed(0)
    return epoch(loader)
