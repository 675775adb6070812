"""Pipelines written for Kaggle's competitions."""

import os
import random

import albumentations as A
import cv2
import numpy as np
import pandas as pd
import torch
from albumentations.pytorch import ToTensorV2
from PIL import Image
from torch.utils.data import Dataset, Subset
from torchvision import transforms as T

from benchmarks.corpus.fixtures import MEAN, STD, Case


def edges_of(picture):
    grey = np.array(picture.convert("L"))
    across, down = (cv2.Sobel(grey, cv2.CV_64F, *order, ksize=3) for order in ((1, 0), (0, 1)))
    strength = np.sqrt(across**2 + down**2)
    return Image.fromarray(np.uint8(255 * strength / strength.max())).convert("RGB")


class Edges(Dataset):
    def __init__(self, records, transform):
        self.records, self.transform = records, transform

    def __len__(self):
        return len(self.records)

    def __getitem__(self, i):
        file, label = self.records[i]
        picture = edges_of(Image.open(file))
        if self.transform:
            picture = self.transform(picture)
        return picture, label


def edge_maps(data) -> Case:
    transform = T.Compose([T.Resize((128, 128)), T.ToTensor(), T.Normalize(MEAN, STD)])
    return Case(Edges(data.images().records, transform), dict(batch_size=32, shuffle=True))


def read_colour(file):
    return cv2.imread(file)[:, :, ::-1]


class Leaves(Dataset):
    def __init__(self, table, folder, augment):
        self.table, self.folder, self.augment = table, folder, augment

    def __len__(self):
        return self.table.shape[0]

    def __getitem__(self, i):
        label = self.table.iloc[i]["label"]
        pixels = read_colour(f"{self.folder}/{self.table.iloc[i]['file']}")
        if self.augment:
            pixels = self.augment(image=pixels)["image"]
        return pixels, label


def leaves_reversed_channels(data) -> Case:
    augment = A.Compose(
        [
            A.RandomResizedCrop((512, 512)),
            A.Transpose(),
            A.HorizontalFlip(),
            A.VerticalFlip(),
            A.ShiftScaleRotate(),
            A.HueSaturationValue(0.2, 0.2, 0.2),
            A.RandomBrightnessContrast(0.1, 0.1),
            A.Normalize(MEAN, STD),
            A.CoarseDropout((8, 8), (8, 8), (8, 8)),
            A.CoarseDropout((8, 8), (8, 8), (8, 8)),
            ToTensorV2(),
        ]
    )
    images = data.images((800, 600), count=64)
    return Case(Leaves(images.table(), images.folder, augment), dict(batch_size=16, shuffle=True))


class Lesions(Dataset):
    def __init__(self, pairs, augment):
        self.pairs, self.augment = pairs, augment

    def __len__(self):
        return len(self.pairs)

    def spoil(self, pixels):
        pixels = pixels + 0.05 * torch.randn_like(pixels)
        for _ in range(random.randint(1, 3) if random.random() > 0.5 else 0):
            ends = [(random.randrange(256), random.randrange(256)) for _ in range(2)]
            stroke = cv2.line(np.zeros((256, 256)), *ends, 1, random.randint(1, 2))
            pixels = pixels * (1 - 0.3 * torch.from_numpy(stroke).float())
        return pixels.clamp(0, 1)

    def __getitem__(self, i):
        file, mask_file = self.pairs[i]
        try:
            pixels = cv2.imread(file)
            if pixels is None:
                raise ValueError(file)
            pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
            both = self.augment(image=pixels, mask=cv2.imread(mask_file, 0))
            pixels, mask = both["image"], (both["mask"] > 0.5).float()
            if mask.dim() == 2:
                mask = mask.unsqueeze(0)
            if random.random() > 0.7:
                pixels = self.spoil(pixels)
            return pixels, mask
        except ValueError:
            return torch.rand(3, 256, 256), torch.zeros(1, 256, 256)


def lesions_guarded(data) -> Case:
    """All of the sample is inside a try, and tensors are changed after Albumentations."""
    images = data.images((1600, 1200))
    augment = A.Compose([A.Resize(256, 256), A.Normalize(MEAN, STD), ToTensorV2()])
    whole = Lesions([(str(a), str(b)) for a, b in zip(images.paths, images.masks())], augment)
    dataset = Subset(whole, list(range(6, len(whole))))
    return Case(dataset, dict(batch_size=8, shuffle=True))


class Fields(Dataset):
    def __init__(self, table, folder, augment):
        self.ids, self.table, self.folder, self.augment = (
            table["id"].unique(),
            table,
            folder,
            augment,
        )

    def __len__(self):
        return len(self.ids)

    def __getitem__(self, i):
        name = self.ids[i]
        boxes = self.table[self.table["id"] == name][["x", "y", "w", "h"]].values
        pixels = cv2.imread(f"{self.folder}/{name}.jpg", cv2.IMREAD_COLOR)
        pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB).astype(np.float32)
        pixels /= 255.0
        result = self.augment(image=pixels, bboxes=boxes, labels=np.zeros(len(boxes), np.int32))
        _, height, width = result["image"].shape
        fractions = np.reshape(result["bboxes"], (-1, 4)) / [width, height, width, height]
        target = {
            "boxes": torch.as_tensor(fractions, dtype=torch.float32),
            "labels": torch.as_tensor(result["labels"], dtype=torch.long),
            "number": torch.tensor([i]),
            "area": torch.as_tensor(boxes[:, 2] * boxes[:, 3], dtype=torch.float32),
        }
        return result["image"], target, name


def field_boxes_float(data) -> Case:
    """Albumentations with boxes, on pixels that are floats from the start."""
    colour = [A.HueSaturationValue(0.2, 0.2, 0.2, p=0.9), A.RandomBrightnessContrast(p=0.9)]
    steps = [
        A.OneOf(colour, p=0.9),
        A.ToGray(p=0.01),
        A.HorizontalFlip(),
        A.VerticalFlip(),
        A.Resize(512, 512),
        A.CoarseDropout((8, 8), (64, 64), (64, 64)),
        ToTensorV2(),
    ]
    augment = A.Compose(steps, A.BboxParams("coco", label_fields=["labels"]))
    images = data.images((1024, 1024))
    rows = [(path.stem, *box) for path, boxes in zip(images.paths, images.boxes) for box in boxes]
    dataset = Fields(pd.DataFrame(rows, columns=["id", "x", "y", "w", "h"]), images.folder, augment)
    return Case(dataset, dict(batch_size=8, collate_fn=lambda samples: tuple(zip(*samples))))


class Pets(Dataset):
    FLAGS = [f"flag{number}" for number in range(12)]

    def __init__(self, table, folder, transform):
        self.table, self.folder, self.transform = table, folder, transform

    def __len__(self):
        return len(self.table)

    def __getitem__(self, i):
        row = self.table.iloc[i]
        picture = Image.open(os.path.join(self.folder, row["id"] + ".jpg")).convert("RGB")
        if self.transform:
            picture = self.transform(picture)
        flags = torch.from_numpy(row[Pets.FLAGS].values.astype(np.float32))
        return picture, flags, torch.tensor(row["label"] / 100.0, dtype=torch.float32)


def pets_with_flags(data) -> Case:
    transform = T.Compose(
        [
            T.Resize((384, 384)),
            T.RandomHorizontalFlip(),
            T.RandomVerticalFlip(),
            T.ToTensor(),
            T.Normalize(MEAN, STD),
        ]
    )
    images = data.images((720, 960), count=64)
    return Case(Pets(images.table(), images.folder, transform), dict(batch_size=16, shuffle=True))


class Fins(Dataset):
    def __init__(self, table, augment):
        self.files, self.labels, self.augment = table["path"].values, table["label"].values, augment

    def __len__(self):
        return len(self.files)

    def __getitem__(self, i):
        pixels = cv2.imread(self.files[i])
        pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
        if self.augment:
            pixels = self.augment(image=pixels)["image"]
        return {"image": pixels, "label": torch.tensor(self.labels[i], dtype=torch.long)}


def fins_dictionary(data) -> Case:
    augment = A.Compose(
        [
            A.Resize(512, 512),
            A.HorizontalFlip(),
            A.VerticalFlip(),
            A.Rotate(30),
            A.Normalize(MEAN, STD),
            ToTensorV2(),
        ]
    )
    dataset = Fins(data.images((1600, 1200)).table(), augment)
    return Case(dataset, dict(batch_size=8, shuffle=True, drop_last=True))


class Breeds(Dataset):
    def __init__(self, table, transform):
        self.table, self.transform = table.reset_index(drop=True), transform

    def __len__(self):
        return len(self.table)

    def __getitem__(self, i):
        picture = Image.open(self.table.loc[i, "path"]).convert("RGB")
        if self.transform:
            picture = self.transform(picture)
        return picture, self.table.loc[i, "label"]


def breeds_by_location(data) -> Case:
    transform = T.Compose([T.Resize((224, 224)), T.ToTensor(), T.Normalize(MEAN, STD)])
    return Case(Breeds(data.images().table(), transform), dict(batch_size=32, shuffle=True))
