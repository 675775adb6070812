"""A seed gives torch's own batches of images with masks, boxes and points."""

import random

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter, ImageOps
from torchvision import datasets, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import functional as tf
from torchvision.transforms import v2

from support import masks
from support.common import MEAN, STD, StockLoader
from support.own_datasets import load
from support.tracing import Code, assert_alike, assert_served, seeded_epoch, without_pillows_decoder

from fastload import DataLoader

NEAREST = v1.InterpolationMode.NEAREST
NORMALIZED = 1 / 255 / min(STD)


@pytest.fixture(scope="module")
def files(folder):
    return sorted(folder.rglob("*.jpg"))[:8]


@pytest.fixture(scope="module")
def pairs(files, tmp_path_factory):
    return masks.pairs_in(tmp_path_factory.mktemp("masks"), files)


def opened(function):
    def sample(pair):
        with Image.open(pair[1]) as mask:
            return function(load(pair[0]), mask)

    return sample


def in_lists(samples):
    return tuple(zip(*samples, strict=True))


def by_hand(image, mask):
    side, angle = random.randint(40, 90), random.uniform(-20, 20)
    image, mask = image.resize((side, 70), Image.BILINEAR), mask.resize((side, 70), Image.NEAREST)
    if random.random() < 0.5:
        image, mask = ImageOps.mirror(image), ImageOps.mirror(mask)
    image, mask = image.rotate(angle, Image.BILINEAR), mask.rotate(angle)
    image, mask = (
        ImageOps.expand(image, 9),
        ImageOps.expand(mask, 9, 255 if mask.mode in "LP" else 0),
    )
    left = random.randint(0, 9)
    box = left, 3, left + 48, 43
    return tf.to_tensor(image.crop(box)), torch.as_tensor(
        np.array(mask.crop(box)), dtype=torch.int64
    )


@pytest.mark.parametrize("kind", masks.KINDS)
def test_a_mask_keeps_its_mode_type_and_labels(files, tmp_path, kind):
    def sample(image, mask):
        return (
            *by_hand(image, mask),
            mask.crop((0, 0, 9, 9)).mode,
            tf.pil_to_tensor(mask.resize((30, 20), 0)),
        )

    dataset = Code(masks.pairs_in(tmp_path, files, kind), opened(sample))
    assert_served(dataset, is_lazy=False)


def functional(image, mask):
    box = v1.RandomResizedCrop.get_params(image, (0.3, 1), (0.7, 1.4))
    image = tf.resized_crop(image, *box, [40, 48])
    mask = tf.resized_crop(mask, *box, [40, 48], NEAREST)
    if torch.rand(1) < 0.5:
        image, mask = tf.hflip(image), tf.hflip(mask)
    image, mask = tf.pad(image, [1, 2], padding_mode="reflect"), tf.pad(mask, [1, 2], 255)
    return tf.normalize(tf.to_tensor(image), MEAN, STD), tf.pil_to_tensor(mask)[0].long()


def seeded_twice(image, mask):
    seed, made = random.randrange(2**32), []
    for picture, mode in (image, v1.InterpolationMode.BILINEAR), (mask, NEAREST):
        torch.manual_seed(seed)
        steps = [v1.RandomResizedCrop(32, interpolation=mode), v1.RandomHorizontalFlip()]
        made.append(v1.Compose([*steps, v1.PILToTensor()])(picture))
    return {"image": made[0], "mask": made[1].squeeze(0).to(torch.int64)}


def with_v2(*first):
    types = {tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64, "others": None}
    transform = v2.Compose(
        [
            *first,
            v2.RandomResize(30, 90),
            v2.RandomHorizontalFlip(),
            v2.RandomCrop(48, pad_if_needed=True, fill={tv_tensors.Mask: 255, "others": 0}),
            v2.ToImage(),
            v2.ToDtype(types, scale=True),
            v2.Normalize(MEAN, STD),
        ]
    )
    return lambda image, mask: transform(image, tv_tensors.Mask(mask))


def as_tensors(image, mask):
    image, mask = tf.to_tensor(image), tf.pil_to_tensor(mask).long()
    mask[mask == 255] = 0
    top = random.randint(0, 9)
    image, mask = (
        torch.rot90(x[:, top : top + 30, 2:34].flip(1), 1, (1, 2)) for x in (image, mask)
    )
    return tf.resize(image, [20, 24]), torch.where(mask > 1, 1, mask), (mask == 2).float()


WAYS = {
    "functional": functional,
    "seeded twice": seeded_twice,
    "v2": with_v2(),
    "v2 on tensors": with_v2(v2.ToImage()),
    "tensors": as_tensors,
}


@pytest.mark.parametrize("way", WAYS)
def test_geometry_is_shared_in_any_way_and_the_mask_is_made_natively(pairs, way):
    dataset = Code(pairs, opened(WAYS[way]))
    assert_served(dataset, NORMALIZED, shuffle=True)
    loader = DataLoader(dataset, 4)
    loader.explain()
    with without_pillows_decoder():
        list(loader)


def test_workers_give_torchs_own_batches_too(pairs):
    assert_served(Code(pairs, opened(with_v2())), NORMALIZED, shuffle=True, num_workers=2)


def test_whatever_is_done_to_a_grey_mask_gives_its_very_labels(files, tmp_path):
    steps = [
        lambda x: x.resize((37, 29)),
        lambda x: x.convert("RGB").resize((37, 29)).convert("L"),
        lambda x: x.rotate(13, Image.BILINEAR),
        lambda x: x.filter(ImageFilter.GaussianBlur(1)),
        lambda x: tf.affine(x, 0, [3, -2], 1.3, [0.0, 0.0], fill=9),
        lambda x: tf.affine(x, 0, [3, -2], 1, [0.0, 0.0], fill=9),
        lambda x: tf.pad(x, [3, 4, 90, 6], padding_mode="symmetric"),
    ]
    resize = v1.Compose([v1.Resize((21, 33)), v1.ToTensor()])

    def sample(image, mask):
        thresholded = resize(mask.convert("RGB")) > 0.02
        return (
            tf.to_tensor(image),
            resize(mask),
            thresholded,
            *(tf.to_tensor(x(mask)) for x in steps),
        )

    dataset = Code(masks.pairs_in(tmp_path, files, "grey"), opened(sample))
    assert_served(dataset, is_lazy=False, collate_fn=list)


def test_a_palette_mask_that_is_looked_at_has_its_palette(pairs):
    def sample(image, mask):
        part = mask.crop((1, 1, 20, 30)).resize((9, 9))
        return (
            tf.to_tensor(image),
            mask.copy().convert("RGB").tobytes(),
            part.convert("RGB").tobytes(),
            part.getpalette(),
        )

    assert_served(Code(pairs, opened(sample)), is_lazy=False, collate_fn=list)


def test_patches_halves_and_triplets(files):
    def sample(file):
        image, left = load(file), random.randint(0, 8)
        high = image.crop((left, 4, left + 32, 36))
        whole = tf.to_tensor(image.resize((64, 32)))
        others = [tf.to_tensor(load(x).resize((16, 16))) for x in random.sample(files, 2)]
        return tf.to_tensor(high.resize((8, 8))), tf.to_tensor(high), *whole.chunk(2, 2), others

    assert_served(Code(files, sample))


def test_boxes_and_points_follow_images_of_many_sizes(files):
    transform = v2.Compose(
        [
            v2.RandomPhotometricDistort(p=0.7),
            v2.RandomZoomOut(fill=(123, 117, 104), side_range=(1, 2)),
            v2.RandomIoUCrop(),
            v2.RandomShortestSize([40, 56], 80),
            v2.RandomHorizontalFlip(),
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
            v2.SanitizeBoundingBoxes(),
        ]
    )

    def sample(file):
        image = load(file)
        canvas = {"canvas_size": image.size[::-1]}
        boxes = tv_tensors.BoundingBoxes(masks.boxes_for(image.size, 2), format="XYXY", **canvas)
        return transform(image, {"boxes": boxes, "labels": torch.arange(2)})

    def with_points(file):
        image = load(file)
        points = tv_tensors.KeyPoints([[3.0, 4.0], [20.0, 9.0]], canvas_size=image.size[::-1])
        return v2.Compose([v2.RandomResizedCrop(32), v2.ToImage()])(image, points)

    assert_served(
        Code(files, sample), magnifies=True, is_lazy=False, collate_fn=in_lists, num_workers=1
    )
    if hasattr(tv_tensors, "KeyPoints"):
        assert_served(Code(files, with_points))


def with_coco(kind, root, files, **options):
    pytest.importorskip("pycocotools")
    return kind(*masks.coco(root, files), **options)


def for_v2(dataset, **options):
    return datasets.wrap_dataset_for_transforms_v2(dataset, **options)


JOINT = {
    "transforms": v2.Compose([v2.RandomResizedCrop(32), v2.RandomHorizontalFlip(), v2.ToImage()])
}
APART = {
    "transform": v1.Compose([v1.Resize((32, 32)), v1.ToTensor()]),
    "target_transform": v1.Compose([v1.Resize((32, 32), NEAREST), v1.PILToTensor()]),
}
ALONE = {"transform": v1.Compose([v1.Resize(40), v1.ToTensor()])}
DATASETS = {
    "CocoDetection": lambda *x: with_coco(datasets.CocoDetection, *x, **ALONE),
    "CocoDetection v2": lambda *x: for_v2(
        with_coco(datasets.CocoDetection, *x, **JOINT), target_keys={"boxes", "labels", "masks"}
    ),
    "CocoCaptions": lambda *x: with_coco(datasets.CocoCaptions, *x, **ALONE),
    "VOCSegmentation": lambda *x: datasets.VOCSegmentation(masks.voc(*x), **APART),
    "VOCSegmentation v2": lambda *x: for_v2(datasets.VOCSegmentation(masks.voc(*x), **JOINT)),
    "VOCDetection v2": lambda *x: for_v2(datasets.VOCDetection(masks.voc(*x), **JOINT)),
    "OxfordIIITPet v2": lambda *x: for_v2(
        datasets.OxfordIIITPet(masks.pets(*x), target_types=["category", "segmentation"], **JOINT)
    ),
    "Cityscapes v2": lambda *x: for_v2(
        datasets.Cityscapes(masks.cityscapes(*x), target_type="semantic", **JOINT)
    ),
    "Cityscapes instances": lambda *x: datasets.Cityscapes(masks.cityscapes(*x), **APART),
}


@pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")
@pytest.mark.parametrize("name", DATASETS)
def test_torchvisions_datasets_are_served(files, tmp_path, name):
    assert_served(DATASETS[name](tmp_path, files), collate_fn=in_lists)


def test_a_mask_of_another_size_behaves_as_in_torchs_loader(files, pairs, tmp_path):
    odd = [*pairs[:3], (files[3], masks.save_mask(tmp_path / "small.png", (21, 17), 0)), *pairs[4:]]
    assert_served(Code(odd, opened(functional)), NORMALIZED)
    for kind in DataLoader, StockLoader:
        with pytest.raises(ValueError, match="multiple HxW"):
            list(kind(Code(odd, opened(with_v2())), 4))


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
@pytest.mark.parametrize("collate_fn", [None, in_lists])
def test_a_bad_mask_is_raised_or_skipped_with_its_whole_sample(files, pairs, tmp_path, collate_fn):
    contents = bytearray(pairs[5][1].read_bytes())
    start = contents.index(b"IDAT") + 4
    contents[start : start + 20] = bytes(20)  # Only decoding shows that.
    (tmp_path / "damaged.png").write_bytes(contents)
    bad = {2: tmp_path / "missing.png", 5: tmp_path / "damaged.png"}
    broken = [(file, bad.get(i, mask)) for i, (file, mask) in enumerate(pairs)]
    sample = opened(lambda *both: [tf.pil_to_tensor(x.resize((100, 100), 0)) for x in both])

    batches = iter(DataLoader(Code(broken, sample), 4, collate_fn=collate_fn))
    with pytest.raises(FileNotFoundError, match=r"missing\.png"):
        next(batches)
    with pytest.raises(OSError, match=r"damaged\.png"):
        next(batches)

    with pytest.warns(UserWarning, match="(missing|damaged).png"):
        ours = seeded_epoch(
            DataLoader(Code(broken, sample), 4, collate_fn=collate_fn, on_error="skip")
        )
    good = [pair for i, pair in enumerate(pairs) if i not in bad]
    assert_alike(ours, seeded_epoch(StockLoader(Code(good, sample), 3, collate_fn=collate_fn)))


def test_a_lazy_value_is_found_in_tables_of_types(pairs):
    fills = {Image.Image: 9, tv_tensors.Image: 50, tv_tensors.Mask: 255, "others": 1}
    transform = v2.Compose([v2.CenterCrop(20), v2.Pad(3, fills)])
    turn = v2.RandomRotation((30, 30), fill=fills)

    def sample(image, mask):
        image, tensor, mask = transform(image, tv_tensors.Image(image), tv_tensors.Mask(mask))
        return tf.pil_to_tensor(image), tensor, mask, *turn(tensor.clone(), mask.clone())

    assert_served(Code(pairs, opened(sample)), is_lazy=False, collate_fn=list)


def test_nearest_pixels_are_the_librarys_own_at_any_size_and_angle(pairs):
    def sample(image, mask):
        size = [random.choice([random.randint(2, 300), 2 * side, side]) for side in mask.size[::-1]]
        tensor, angle = tf.pil_to_tensor(mask), random.choice([random.uniform(-180, 180), 90, 45])
        shift, shear = [random.randint(-9, 9), 2], [random.uniform(-9, 9), 0.0]
        images = [
            mask.resize(size),
            mask.rotate(angle, expand=random.random() < 0.5, fillcolor=255),
            tf.affine(mask, random.choice([angle, 0]), shift, random.choice([1, 0.7]), shear),
        ]
        modes = NEAREST, v1.InterpolationMode.NEAREST_EXACT
        tensors = [v2.functional.resize(x, size, y) for x in (tensor, tensor.long()) for y in modes]
        return *map(tf.pil_to_tensor, images), *tensors, tf.resize(tensor, size, NEAREST)

    assert_served(Code(pairs * 25, opened(sample)), is_lazy=False, collate_fn=list, batch_size=100)
