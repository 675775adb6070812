"""Pipelines of well-known repositories."""

import contextlib
import os
import random

import timm.data
import torch
from PIL import Image
from torch.utils.data import Dataset
from torchvision import datasets
from torchvision import transforms as T
from torchvision.ops import box_convert
from torchvision.transforms import functional as TF

from benchmarks.corpus.fixtures import MEAN, STD, Case


class Chain:
    def __init__(self, *steps):
        self.steps = steps

    def __call__(self, picture, target):
        for step in self.steps:
            picture, target = step(picture, target)
        return picture, target


class EitherChain(Chain):
    def __call__(self, picture, target):
        return self.steps[random.random() < 0.5](picture, target)


class MirrorBoxes:
    def __call__(self, picture, target):
        if random.random() >= 0.5:
            return picture, target
        left, top, right, bottom = target["boxes"].unbind(1)
        boxes = torch.stack([picture.width - right, top, picture.width - left, bottom], 1)
        return TF.hflip(picture), {**target, "boxes": boxes}


class RescaleBoxes:
    def __init__(self, sides, longest=None):
        self.sides, self.longest = sides, longest

    def __call__(self, picture, target):
        width, height = picture.size
        factor = random.choice(self.sides) / min(width, height)
        if self.longest:
            factor = min(factor, self.longest / max(width, height))
        picture = TF.resize(picture, (round(height * factor), round(width * factor)))
        ratios = torch.tensor([picture.width / width, picture.height / height] * 2)
        return picture, {**target, "boxes": target["boxes"] * ratios}


class CutBoxes:
    def __call__(self, picture, target):
        width, height = (random.randint(384, min(length, 600)) for length in picture.size)
        top, left, _, _ = T.RandomCrop.get_params(picture, (height, width))
        boxes = (target["boxes"] - torch.tensor([left, top] * 2)).clamp(min=0)
        boxes = torch.minimum(boxes, torch.tensor([width, height] * 2))
        kept = (boxes[:, 2:] > boxes[:, :2]).all(1)
        target = {**target, "boxes": boxes[kept], "labels": target["labels"][kept]}
        return TF.crop(picture, top, left, height, width), target


class FinishBoxes:
    def __call__(self, picture, target):
        pixels = TF.normalize(TF.to_tensor(picture), MEAN, STD)
        height, width = pixels.shape[1:]
        boxes = box_convert(target["boxes"], "xyxy", "cxcywh") / torch.tensor([width, height] * 2)
        return pixels, {**target, "boxes": boxes, "size": torch.tensor([height, width])}


class CocoBoxes(datasets.CocoDetection):
    def __init__(self, folder, notes, joint):
        with contextlib.redirect_stdout(None):
            super().__init__(folder, notes)
        self.joint = joint

    def __getitem__(self, i):
        picture, notes = super().__getitem__(i)
        boxes = torch.tensor([note["bbox"] for note in notes], dtype=torch.float32)
        target = {
            "boxes": box_convert(boxes, "xywh", "xyxy"),
            "labels": torch.tensor([note["category_id"] for note in notes]),
            "id": torch.tensor([self.ids[i]]),
            "original": torch.tensor(picture.size[::-1]),
        }
        return self.joint(picture, target)


def coco_multiscale_boxes(data) -> Case:
    """Images of many sizes with their boxes, padded to the largest of the batch."""

    def collate(samples):
        pictures, targets = zip(*samples)
        height, width = (max(picture.shape[axis] for picture in pictures) for axis in (1, 2))
        batch = torch.zeros(len(pictures), 3, height, width)
        padding = torch.ones(len(pictures), height, width, dtype=torch.bool)
        for slot, unused, picture in zip(batch, padding, pictures):
            slot[:, : picture.shape[1], : picture.shape[2]].copy_(picture)
            unused[: picture.shape[1], : picture.shape[2]] = False
        return batch, padding, targets

    last = RescaleBoxes(range(480, 801, 32), 1333)
    zoomed = Chain(RescaleBoxes([400, 500, 600]), CutBoxes(), last)
    images = data.images(count=48)
    joint = Chain(MirrorBoxes(), EitherChain(last, zoomed), FinishBoxes())
    dataset = CocoBoxes(images.folder, images.coco(), joint)
    return Case(dataset, dict(batch_size=2, shuffle=True, collate_fn=collate, drop_last=True))


def open_patiently(file):
    if not os.path.exists(file):
        raise OSError(f"missing: {file}")
    done = False
    while not done:
        try:
            picture = Image.open(file).convert("RGB")
            done = True
        except OSError:
            print("trying again:", file)
    return picture


class People(Dataset):
    def __init__(self, entries, transform):
        self.entries, self.transform = entries, transform

    def __len__(self):
        return len(self.entries)

    def __getitem__(self, i):
        file, person, camera = self.entries[i]
        picture = open_patiently(file)
        if self.transform is not None:
            picture = self.transform(picture)
        return picture, person, camera, file.split("/")[-1]


def person_crops(data) -> Case:
    """Small crops that are enlarged, opened by a helper that retries."""

    def collate(samples):
        pictures, people, cameras, _ = zip(*samples)
        return torch.stack(pictures), torch.tensor(people), torch.tensor(cameras)

    transform = T.Compose(
        [
            T.Resize([256, 128], interpolation=3),
            T.RandomHorizontalFlip(),
            T.Pad(10),
            T.RandomCrop([256, 128]),
            T.ToTensor(),
            T.Normalize([0.5] * 3, [0.5] * 3),
            timm.data.random_erasing.RandomErasing(0.5, mode="pixel", max_count=1, device="cpu"),
        ]
    )
    entries = [(file, y, y % 2) for file, y in data.images((64, 128), count=512).records]
    return Case(People(entries, transform), dict(batch_size=64, shuffle=True, collate_fn=collate))
