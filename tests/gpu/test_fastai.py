"""fastai's loaders, aug_transforms and callbacks on the device."""

import pytest
import torch

from support.cuda_stub import control
from support.fastai_support import (
    NOTHING,
    assert_same_batches,
    batch_of,
    both,
    from_files,
    from_folder,
    only_our_warnings,
    pinned,
    tiny_model,
    vision,
)
from support.on_gpu import HYBRID, needs_triton

from fastload.fastai import ActivationStats, aug_transforms

pytestmark = only_our_warnings


@pytest.mark.parametrize("engine", ["cpu", HYBRID])
def test_batches_are_fastais_own_on_the_device(mixed, engine):
    ours, theirs = both(from_files(mixed), engine=engine)
    batches = list(ours.valid)
    assert all(field.is_cuda for batch in batches for field in batch)
    assert_same_batches(batches, theirs.valid)


@pytest.mark.stub
def test_images_cross_the_bus_as_bytes(mixed):
    ours, _ = both(from_files(mixed), engine="cpu")
    with control.journal() as calls:
        images, _ = ours.valid.one_batch()
    assert max(call.amount for call in calls if "upload" in call.kind) == images.numel()


@needs_triton
def test_aug_transforms_gives_fastais_pixels_and_does_not_synchronise():
    images = batch_of()[0].cuda()
    ours, theirs = (
        vision.Pipeline(f(**NOTHING, xtra_tfms=pinned()), 0)(images.clone())
        for f in (aug_transforms, vision.aug_transforms)
    )
    assert (ours - theirs).abs().mean() * 255 <= 0.1
    pipeline = vision.Pipeline(aug_transforms(size=32, min_scale=0.75), 0)
    pipeline(images)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert pipeline(images).shape == (2, 3, 32, 32)
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_fastai_trains_in_half_precision_and_the_stats_do_not_synchronise(tree, tmp_path):
    class Strict(vision.Callback):
        def before_batch(self):
            torch.cuda.set_sync_debug_mode("error")

        def after_pred(self):
            torch.cuda.set_sync_debug_mode("default")

    ours, theirs = both(from_folder(tree, vision.Resize(32), device="cuda"))
    (images, labels), (expected, expected_labels) = ours.valid.one_batch(), theirs.valid.one_batch()
    assert images.is_cuda and torch.equal(labels, expected_labels)
    assert (images - expected).abs().mean() <= 1 / 255
    callbacks = [ActivationStats(with_hist=True), Strict()]
    learn = vision.Learner(ours, tiny_model(3), cbs=callbacks, path=tmp_path).to_fp16()
    try:
        learn.fit(2)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(learn.activation_stats.stats) == 4
