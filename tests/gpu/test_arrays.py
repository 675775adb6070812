"""What OpenCV and Albumentations leave lazy, on every engine."""

import os

import pytest
import torch
from PIL import Image
from torch.utils.data import IterableDataset

from support.arrays import assert_equal, seeded, write_mask, write_photos
from support.common import STD, StockLoader, crop_transform
from support.on_gpu import DECODERS, HYBRID
from support.private.gpu import GpuRenderer
from support.tracing import Code

from fastload import DataLoader

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Or importing it would go online.
A, cv2 = pytest.importorskip("albumentations"), pytest.importorskip("cv2")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    files = write_photos(tmp_path_factory.mktemp("photos"), 2)
    for file in files:
        write_mask(file)
    return files


def augmented(photos):
    both = [A.RandomResizedCrop((24, 32)), A.HorizontalFlip(), A.PadIfNeeded(28, 32, fill_mask=255)]
    both += [A.RandomGamma(p=1), A.HueSaturationValue(p=1), A.Normalize(), A.CoarseDropout(p=1)]
    alone = [A.Resize(40, 40, cv2.INTER_AREA), A.Resize(20, 20, cv2.INTER_CUBIC)]
    alone += [A.Rotate(border_mode=cv2.BORDER_REFLECT_101, p=1), A.Normalize()]
    first, second = (A.Compose([*x, A.ToTensorV2()], seed=0) for x in (both, alone))

    def load(file):
        image = cv2.imread(file)
        pair = first(image=image[..., ::-1], mask=cv2.imread(f"{file}.mask.png", 0))
        return pair["image"], pair["mask"].long(), second(image=image)["image"]

    return Code(photos, load)


@pytest.mark.parametrize("engine", ["cpu", HYBRID, *DECODERS])
def test_albumentations_batches_are_made_on_the_gpu(photos, engine, monkeypatch):
    shapes, usual = set(), GpuRenderer._run

    def run(self, schedule):
        shapes.add(tuple((images := usual(self, schedule)).shape))
        return images

    monkeypatch.setattr(GpuRenderer, "_run", run)
    batches = seeded(DataLoader(augmented(photos), 2, engine=engine, device="cuda"))
    assert all(field.is_cuda for field in batches[0])
    assert engine == "cpu" or {(2, 3, 28, 32), (2, 3, 20, 20)} <= shapes
    assert_equal(batches, seeded(StockLoader(augmented(photos), 2)), 255, 1.0, 1 / 255 / min(STD))


@pytest.mark.parametrize("engine", ["cpu", HYBRID])
def test_packed_arrays_arrive_with_their_own_axes(photos, engine):
    dataset = Code(photos, lambda file: cv2.resize(cv2.imread(file), (16, 12)))
    (batch,) = DataLoader(dataset, 2, engine=engine, device="cuda")
    assert batch.is_cuda
    assert_equal([batch], seeded(StockLoader(dataset, 2)), 2, 0.3)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_streams_batches_arrive_on_the_gpu(photos, workers):
    transform = crop_transform()

    class Stream(IterableDataset):
        def __iter__(self):
            return ((transform(Image.open(file)), torch.tensor(1)) for file in photos * 2)

    batches = seeded(DataLoader(Stream(), 2, num_workers=workers, device="cuda"))
    assert all(field.is_cuda for batch in batches for field in batch)
    assert_equal(batches, seeded(StockLoader(Stream(), 2)), 1e-3, 1e-3)
