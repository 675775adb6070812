"""Albumentations, with a seed, gives the batches that it gives under torch's loader."""

import os

import numpy as np
import pytest
import torch
from PIL import Image

from support.arrays import assert_as_stock, write_mask, write_photos
from support.common import MEAN, STD
from support.tracing import Code

from fastload import DataLoader

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Or importing it would go online.
A, cv2 = pytest.importorskip("albumentations"), pytest.importorskip("cv2")
pytestmark = pytest.mark.filterwarnings(
    "ignore:ShiftScaleRotate is a special case", "ignore:Using lambda"
)
BLUR = cv2.blur
NORMALISED = 1 / 255 / min(STD)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    files = write_photos(tmp_path_factory.mktemp("photos"))
    for file in files:
        write_mask(file)
    return files


def rgb(file):
    return cv2.cvtColor(cv2.imread(file), cv2.COLOR_BGR2RGB)


def augmented(files, steps, read=rgb, masks=False):
    """`steps` gives the transforms anew, since they hold their generators. Or it is a dict of such.

    One dataset then serves for all, since its trial takes longer than its samples.
    """

    def make():
        each = (
            {x: y() + ending() for x, y in steps.items()} if type(steps) is dict else {"": steps()}
        )
        composes = {name: A.Compose(x, seed=5) for name, x in each.items()}

        def load(file, compose):
            mask = {"mask": cv2.imread(f"{file}.mask.png", 0)} if masks else {}
            return compose(image=read(file), **mask)

        if "" in composes:
            return Code(files, lambda file: load(file, composes[""]))
        return Code(files, lambda file: {name: load(file, x) for name, x in composes.items()})

    return make


def ending():
    return [A.Normalize(MEAN, STD), A.ToTensorV2()]


GEOMETRY = {
    "crops": lambda: [A.RandomCrop(90, 100), A.CenterCrop(80, 64), A.Crop(3, 4, 60, 70)],
    "RandomResizedCrop": lambda: [A.RandomResizedCrop((48, 40))],
    "resizes": lambda: [
        A.RandomScale(p=1),
        A.SmallestMaxSize(70),
        A.LongestMaxSize(99),
        A.Resize(50, 60),
    ],
    "flips": lambda: [A.HorizontalFlip(), A.VerticalFlip(), A.CenterCrop(99, 99), A.Transpose()],
    "turns": lambda: [A.CenterCrop(99, 99), A.RandomRotate90(), A.D4()],
    "pads": lambda: [
        A.PadIfNeeded(130, 150, fill=(1, 2, 3), fill_mask=255),
        A.Pad(9, border_mode=cv2.BORDER_REFLECT_101),
        A.RandomCrop(160, 99, pad_if_needed=True, border_mode=cv2.BORDER_REPLICATE),
    ],
    "dropout": lambda: [
        A.CoarseDropout((3, 5), fill=(9, 8, 7), fill_mask=255, p=1),
        A.GridDropout(),
        A.XYMasking(2, 2, 9, 9),
    ],
}


def test_geometry_is_put_off_for_the_image_and_its_mask_bit_for_bit(photos):
    assert_as_stock(augmented(photos, GEOMETRY, masks=True))


TABLES = {
    "brightness": lambda: [A.RandomBrightnessContrast(p=1), A.RandomGamma(), A.Resize(40, 40)],
    "curves": lambda: [A.RandomToneCurve(per_channel=True, p=1), A.Solarize(), A.Posterize()],
    "channels": lambda: [
        A.RGBShift(p=1),
        A.ChannelShuffle(p=1),
        A.InvertImg(),
        A.MultiplicativeNoise(),
    ],
    "floats": lambda: [A.ToFloat(), A.HorizontalFlip(), A.FromFloat("uint8")],
    "choices": lambda: [A.OneOf([A.RandomGamma(), A.Compose([A.VerticalFlip(), A.InvertImg()])])],
}


@pytest.mark.parametrize("read", [rgb, lambda x: cv2.imread(x), lambda x: np.array(Image.open(x))])
def test_look_ups_are_put_off_bit_for_bit(photos, read):
    assert_as_stock(augmented(photos, TABLES, read))


def floats(file):
    return rgb(file).astype(np.float32) / 255


def test_hue_and_warps_are_put_off_within_a_level(photos):
    def warps():
        reflecting = A.ShiftScaleRotate(border_mode=cv2.BORDER_REFLECT_101, p=1)
        return [A.OneOf([A.Rotate(fill=99, p=1), reflecting, A.Affine(shear=20, p=1)], p=1)]

    assert_as_stock(augmented(photos * 2, warps), rounds=True)
    assert_as_stock(
        augmented(photos, lambda: [A.HueSaturationValue(p=1)], lambda x: cv2.imread(x)), rounds=True
    )
    assert_as_stock(
        augmented(photos, lambda: [A.HueSaturationValue(p=1)], floats), 1 / 255, rounds=True
    )
    assert_as_stock(augmented(photos, warps, masks=True), is_lazy=False, rounds=True)


def test_a_colour_change_of_floats_is_deferred_bit_for_bit(photos):
    def steps():
        return [A.RandomBrightnessContrast(p=1), A.RandomGamma(p=1), A.ToTensorV2()]

    assert_as_stock(augmented(photos, steps, floats))


def test_floats_are_resized_and_warped_without_passing_through_bytes(photos):
    def steps():
        normalize = A.Normalize(max_pixel_value=1)
        return [A.Resize(50, 60), A.Rotate(p=1), A.CoarseDropout(), normalize, A.ToTensorV2()]

    loader = assert_as_stock(augmented(photos, steps, floats), NORMALISED, rounds=True)
    assert "on bytes" not in str(loader.explain())


def test_floats_that_have_been_clipped_are_resized_by_opencv(photos):
    def steps():
        return [A.RandomBrightnessContrast((0.3, 0.4), p=1), A.Resize(50, 60)]

    assert_as_stock(augmented(photos, steps, floats), is_lazy=False)


def test_holes_that_are_cut_after_normalize_hold_zeros(photos):
    make = augmented(photos, lambda: [A.Normalize(), A.CoarseDropout(p=0.7), A.ToTensorV2()])
    loader = assert_as_stock(make, NORMALISED, rounds=True)
    assert any((batch["image"] == 0).any() for batch in loader)


class Own(A.ImageOnlyTransform):
    def apply(self, image, **params):
        assert type(image) is np.ndarray
        image[:9] = 0
        return BLUR(image, (3, 3))


class OwnFlip(A.HorizontalFlip):
    def apply(self, image, **params):
        return BLUR(image, (5, 5))


OTHERS = {
    "blurs": lambda: [A.MotionBlur(p=1), A.GaussianBlur(), A.CLAHE(), A.Sharpen()],
    "noise": lambda: [
        A.GaussNoise(p=1),
        A.ColorJitter(),
        A.ToGray(),
        A.CoarseDropout(fill="random"),
    ],
    "distortions": lambda: [A.GridDistortion(p=1), A.Perspective(), A.ElasticTransform()],
    "from the image": lambda: [A.RandomBrightnessContrast(brightness_by_max=False, p=1)],
    "for each pixel": lambda: [A.MultiplicativeNoise(elementwise=True, p=1)],
    "Lanczos": lambda: [A.Resize(99, 120, interpolation=cv2.INTER_LANCZOS4)],
    "the user's": lambda: [Own(p=1), OwnFlip(p=1), A.Lambda(image=lambda x, **_: BLUR(x, (3, 3)))],
}


@pytest.mark.parametrize("names", [[*OTHERS][:-1], ["the user's"]])
def test_any_other_transform_runs_as_it_is(photos, names):
    steps = {x: lambda x=x: [A.RandomResizedCrop((100, 100)), *OTHERS[x]()] for x in names}
    assert_as_stock(augmented(photos, steps, masks=True), is_lazy=False)


@pytest.mark.parametrize("workers", [0, 2])
def test_boxes_points_and_further_targets_are_its_own(photos, workers):
    def make():
        compose = A.Compose(
            [A.RandomSizedBBoxSafeCrop(60, 70), A.HorizontalFlip(), A.CoarseDropout(), *ending()],
            A.BboxParams("pascal_voc", label_fields=["labels"]),
            A.KeypointParams("xy"),
            additional_targets={"other": "image"},
            seed=3,
        )
        targets = {"bboxes": [[20, 30, 70, 80], [50, 9, 99, 60]], "keypoints": [[40, 50], [60, 33]]}
        return Code(
            photos, lambda x: compose(image=rgb(x), other=rgb(photos[0]), labels=[1, 2], **targets)
        )

    assert_as_stock(make, collate_fn=list, num_workers=workers)


def test_a_replay_and_a_list_of_masks_work(photos):
    def load(file):
        first = A.ReplayCompose([A.HorizontalFlip(p=1), A.CenterCrop(50, 60)])(image=rgb(file))
        masks = [cv2.imread(f"{file}.mask.png", 0)] * 2
        return first["image"], A.ReplayCompose.replay(
            first["replay"], image=rgb(file), masks=masks
        )["masks"]

    assert_as_stock(Code(photos, load), is_lazy=False)


def test_a_sample_that_needs_a_real_array_draws_the_same_choices(photos):
    def make():
        compose = A.Compose(
            [A.RandomCrop(50, 50), A.OneOf([A.InvertImg(), A.VerticalFlip()])], seed=1
        )

        def load(file):
            image = compose(image=rgb(file or photos[0]))["image"]
            return image if file else BLUR(image, (3, 3))

        return Code([None, *photos * 4], load)

    assert_as_stock(make, is_lazy=False)


@pytest.mark.parametrize("ends_as_tensor", [True, False])
def test_arrays_that_the_dataset_holds_are_normalised_by_the_engine(photos, ends_as_tensor):
    arrays = np.stack([rgb(file) for file in photos])
    before = arrays.copy()
    make = augmented(
        arrays, lambda: [A.HorizontalFlip(), *ending()[: 1 + ends_as_tensor]], lambda x: x
    )
    assert_as_stock(make)
    assert np.array_equal(arrays, before)


def test_a_mask_of_another_size_raises_its_own_error(photos):
    compose = A.Compose([A.HorizontalFlip()])
    dataset = Code(
        [None, *photos * 4],
        lambda x: compose(image=rgb(photos[0]), mask=np.zeros((112, 144 if x else 9))),
    )
    with pytest.raises(ValueError, match="Height and Width"):
        assert_as_stock(dataset)


def test_the_dtype_and_layout_that_are_asked_for_are_given(photos):
    make = augmented(photos, ending)
    (batch,) = DataLoader(make(), 6, engine="cpu", dtype=torch.float16, channels_last=True)
    (expected,) = torch.utils.data.DataLoader(make(), 6)
    assert batch["image"].is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(batch["image"], expected["image"].half())
