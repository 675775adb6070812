"""fastai pipelines."""

import albumentations as A
import cv2
import fastai.vision.all as fv
import numpy as np

from benchmarks.corpus.fixtures import MEAN, STD, Case


def starts_early(name):
    return name[0] < "c"


def label_from_name(data) -> Case:
    folder = data.images().by_class()

    def loaders(names, options):
        return names.ImageDataLoaders.from_name_func(
            folder,
            fv.get_image_files(folder),
            starts_early,
            seed=42,
            item_tfms=fv.Resize(192),
            bs=32,
            **options,
        )

    return Case(fastai=loaders)


def thresholded_mask_block(data) -> Case:
    """The getter opens the mask and thresholds it."""
    images = data.images(count=64)
    masks = dict(zip(images.paths, images.masks()))

    def mask_of(file):
        return fv.PILMask.create((np.array(fv.PILMask.create(masks[file])) > 100).astype(np.uint8))

    def loaders(names, options):
        block = names.DataBlock(
            (fv.ImageBlock, fv.MaskBlock(["ground", "figure"])),
            get_items=fv.get_image_files,
            get_y=mask_of,
            splitter=fv.RandomSplitter(),
            item_tfms=fv.Resize(224, "pad", "zeros"),
            batch_tfms=[fv.Normalize.from_stats(MEAN, STD, cuda=False)],
        )
        return block.dataloaders(images.folder, bs=2, **options)

    return Case(fastai=loaders)


class ViaAlbumentations(fv.RandTransform):
    split_idx, order = None, 2

    def __init__(self, training, validation):
        super().__init__()
        self.by_split = training, validation

    def before_call(self, item, split_idx):
        self.split = split_idx

    def encodes(self, picture: fv.PILImage):
        augment = self.by_split[0 if self.split == 0 else 1]
        return fv.PILImage.create(augment(image=np.array(picture))["image"])


def albumentations_item(data) -> Case:
    cubic = dict(interpolation=cv2.INTER_CUBIC)
    warps = [A.OpticalDistortion(p=0.3), A.GridDistortion(p=0.1)]
    noise = [
        A.GaussNoise((0.01, 0.05), p=1),
        A.GaussNoise((0.012, 0.028), p=1),
        A.MotionBlur(3, p=1),
    ]
    training = A.Compose(
        [
            A.SmallestMaxSize(600, **cubic),
            A.RandomResizedCrop((300, 300), (0.7, 1), **cubic),
            A.Resize(300, 300, **cubic),
            A.FancyPCA(0.5, p=0.8),
            A.HorizontalFlip(),
            A.VerticalFlip(p=0.1),
            A.ShiftScaleRotate(p=0.7),
            A.HueSaturationValue(0.3, 0.3, 0.3, p=0.7),
            A.RandomBrightnessContrast(p=0.7),
            A.CoarseDropout((30, 30), (8, 8), (8, 8), p=0.8),
            A.CoarseDropout((8, 8), (40, 40), (40, 40), p=0.8),
            A.OneOf(warps, p=0.35),
            A.Sharpen((0.1, 0.3), (0.3, 0.9), p=1),
            A.OneOf(noise, p=0.5),
        ]
    )
    folder = data.images(count=64).by_class()

    def loaders(names, options):
        block = names.DataBlock(
            (fv.ImageBlock, fv.CategoryBlock),
            get_items=fv.get_image_files,
            get_y=fv.parent_label,
            item_tfms=ViaAlbumentations(training, A.Compose([A.Resize(300, 300, **cubic)])),
        )
        return block.dataloaders(folder, bs=16, **options)

    return Case(fastai=loaders)


class Colourless(fv.Transform):
    def encodes(self, picture: fv.PILImage):
        return picture.convert("L").convert("RGB")


def own_item_transform(data) -> Case:
    folder = data.images().by_class()

    def loaders(names, options):
        block = names.DataBlock(
            (fv.ImageBlock, fv.CategoryBlock),
            get_items=fv.get_image_files,
            get_y=fv.parent_label,
            item_tfms=[Colourless(), fv.Resize(224)],
        )
        return block.dataloaders(folder, bs=32, **options)

    return Case(fastai=loaders)
