"""Views, masks and pairs that the user's own code has drawn, on every engine."""

import random

import pytest
import torch
from PIL import Image, ImageFilter
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import functional as tf
from torchvision.transforms import v2

from support import masks
from support.common import StockLoader, crop_transform, first
from support.on_gpu import DECODERS, HYBRID, needs_triton
from support.own_datasets import load
from support.private.gpu import GpuRenderer
from support.tracing import Code, assert_alike, seeded_epoch

from fastload import DataLoader

BOUNDS = 255, 1.0
JOINT = v2.Compose([v2.RandomResizedCrop((24, 32)), v2.RandomHorizontalFlip(), v2.ToImage()])


@pytest.fixture(scope="module")
def pairs(folder, tmp_path_factory):
    return masks.pairs_in(tmp_path_factory.mktemp("masks"), sorted(folder.rglob("*.jpg"))[:4])


@pytest.fixture
def rendered(monkeypatch):
    """The shapes of what the kernels have made."""
    shapes = set()

    def run(self, schedule, usual=GpuRenderer._run):
        images = usual(self, schedule)
        shapes.add(tuple(images.shape))
        return images

    monkeypatch.setattr(GpuRenderer, "_run", run)
    return shapes


def everything(pair):
    image, mask = load(pair[0]), Image.open(pair[1])
    large, labels = JOINT(image, tv_tensors.Mask(mask))
    small = image.resize((20, 20), Image.LANCZOS).filter(ImageFilter.GaussianBlur(random.random()))
    crops = torch.stack([tf.to_tensor(x) for x in tf.five_crop(image, [16, 16])])
    turned = tf.pil_to_tensor(
        mask.rotate(random.uniform(5, 40), fillcolor=255).crop((0, 0, 40, 40))
    )
    return large, labels[0].long(), tf.to_tensor(small), crops, (turned == 2).float()


def leaves(batches):
    return torch.utils._pytree.tree_leaves(batches)


@pytest.mark.parametrize("engine", ["cpu", HYBRID, *DECODERS])
def test_every_output_of_a_fixed_size_is_made_on_the_gpu(pairs, rendered, engine):
    dataset = Code(pairs, everything)
    batches = seeded_epoch(DataLoader(dataset, 4, device="cuda", engine=engine))
    assert all(x.is_cuda for x in leaves(batches))
    assert_alike(batches, seeded_epoch(StockLoader(dataset, 4)), *BOUNDS)
    shapes = {(4, 3, 24, 32), (4, 1, 24, 32), (4, 3, 20, 20), (20, 3, 16, 16), (4, 1, 40, 40)}
    assert rendered == (set() if engine == "cpu" else shapes)


def reshaped_masks(pair):
    mask, size = Image.open(pair[1]).convert("L"), (40, 32)
    masks = [
        mask.transform(size, Image.AFFINE, (1.2, 0, -3, 0, 0.8, 0.1)),
        mask.transform(size, Image.PERSPECTIVE, (1.1, 0.2, 1, -0.1, 0.9, 4, 0.002, 0.001)),
        mask.transform(size, Image.AFFINE, (1, 0.3, 0, 0.2, 1, 0), Image.BILINEAR),
        mask.filter(ImageFilter.GaussianBlur(1.3)).crop((0, 0, *size)),
    ]
    return [tf.pil_to_tensor(x) for x in masks]


@pytest.mark.parametrize("engine", [HYBRID, *DECODERS])
def test_a_mask_is_exact_even_after_steps_that_the_kernels_would_round(pairs, rendered, engine):
    dataset = Code(pairs, reshaped_masks)
    loader = DataLoader(dataset, 4, device="cuda", engine=engine)
    batches = seeded_epoch(loader)
    assert {shape[1:] for shape in rendered} == {(1, 32, 40)}
    assert_alike(batches, seeded_epoch(StockLoader(dataset, 4)), 0, 0)


def with_mask(pair):
    image, mask = JOINT(load(pair[0]), tv_tensors.Mask(Image.open(pair[1])))
    return image / 255, mask.long()


@needs_triton
@pytest.mark.parametrize("engine", ["auto", "hybrid"])
def test_without_a_device_only_the_images_leave_the_host(pairs, engine):
    dataset, options = Code(pairs, with_mask), {"dtype": torch.float16, "channels_last": True}
    loader = DataLoader(dataset, 4, pin_memory=True, engine=engine, num_workers=1, **options)
    ((images, labels),) = seeded_epoch(loader)
    assert images.is_cuda and images.dtype == torch.float16
    assert images.cuda().is_contiguous(memory_format=torch.channels_last)
    assert labels.is_pinned() and not labels.is_cuda
    expected = seeded_epoch(StockLoader(dataset, 4, num_workers=1))
    assert_alike([[images.cuda().float(), labels]], expected, *BOUNDS)


def by_name(samples):
    images, labels = zip(*samples, strict=True)
    return {"pixels": torch.stack(images), "labels": [*labels]}


@needs_triton
@pytest.mark.parametrize("is_known", [True, False])
def test_a_collate_fn_that_stacks_leaves_the_batch_on_the_gpu(folder, pairs, rendered, is_known):
    dataset = (
        first(ImageFolder(folder, crop_transform()), 4) if is_known else Code(pairs, with_mask)
    )
    loader = DataLoader(dataset, 4, collate_fn=by_name, device="cuda", engine="hybrid")
    loader.explain()
    rendered.clear()
    batches = seeded_epoch(loader)
    assert tuple(batches[0]["pixels"].shape) in rendered and batches[0]["pixels"].is_cuda
    assert_alike(batches, seeded_epoch(StockLoader(dataset, 4, collate_fn=by_name)), *BOUNDS)


@needs_triton
def test_a_bad_mask_takes_its_image_with_it(pairs, tmp_path):
    contents = bytearray(pairs[1][1].read_bytes())
    start = contents.index(b"IDAT") + 4
    contents[start : start + 20] = bytes(20)
    (tmp_path / "damaged.png").write_bytes(contents)

    def sample(pair):
        with Image.open(pair[1]) as mask:
            return [tf.pil_to_tensor(x.resize((16, 16), 0)) for x in (load(pair[0]), mask)]

    broken = Code([pairs[0], (pairs[1][0], tmp_path / "damaged.png"), *pairs[2:]], sample)
    with pytest.warns(UserWarning, match="damaged.png"):
        batches = list(DataLoader(broken, 4, device="cuda", engine="hybrid", on_error="skip"))
    assert_alike(batches, list(StockLoader(Code([pairs[0], *pairs[2:]], sample), 4)), *BOUNDS)


def test_images_of_many_sizes_are_uploaded_one_by_one(pairs):
    dataset = Code(pairs, lambda pair: (v1.ToTensor()(load(pair[0]).transpose(0)), 0))
    batches = list(DataLoader(dataset, 4, collate_fn=list, device="cuda"))
    assert all(image.is_cuda for image, _ in batches[0])
    assert_alike(batches, list(StockLoader(dataset, 4, collate_fn=list)), 2, 0.3)
