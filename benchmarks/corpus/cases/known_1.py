"""Pipelines of well-known repositories."""

import random
import zipfile

import cv2
import lmdb
import numpy as np
import timm.data
import torch
from PIL import Image, ImageFilter, ImageOps
from torch.utils.data import Dataset, DistributedSampler
from torchvision import datasets
from torchvision import transforms as T

from benchmarks.corpus.fixtures import MEAN, STD, Case


def folder_crop_flip(data) -> Case:
    steps = [
        T.RandomResizedCrop(224),
        T.RandomHorizontalFlip(),
        T.ToTensor(),
        T.Normalize(MEAN, STD),
    ]
    dataset = datasets.ImageFolder(data.images().by_class(), T.Compose(steps))
    return Case(dataset, dict(batch_size=64, shuffle=True))


def timm_training_script(data) -> Case:
    """timm's own dataset, transform and collate function, as its prefetching loader has them."""
    dataset = timm.data.create_dataset("", root=str(data.images().by_class()), is_training=True)
    dataset.transform = timm.data.create_transform(
        224,
        is_training=True,
        auto_augment="rand-m9-mstd0.5",
        interpolation="random",
        use_prefetcher=True,
    )
    collate = timm.data.loader.fast_collate
    return Case(dataset, dict(batch_size=64, shuffle=True, collate_fn=collate, drop_last=True))


class MaybeSoften:
    def __init__(self, chance):
        self.chance = chance

    def __call__(self, picture):
        if random.random() > self.chance:
            return picture
        return picture.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2.0)))


class MaybeSolarize:
    def __init__(self, chance):
        self.chance = chance

    def __call__(self, picture):
        return ImageOps.solarize(picture) if random.random() < self.chance else picture


class LargeAndSmallViews:
    def __init__(self, small_views):
        colour = T.Compose(
            [
                T.RandomHorizontalFlip(),
                T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
                T.RandomGrayscale(0.2),
            ]
        )
        finish = T.Compose([T.ToTensor(), T.Normalize(MEAN, STD)])

        def view(side, scale, *extra):
            crop = T.RandomResizedCrop(side, scale, interpolation=Image.BICUBIC)
            return T.Compose([crop, colour, *extra, finish])

        self.first = view(224, (0.4, 1.0), MaybeSoften(1.0))
        self.second = view(224, (0.4, 1.0), MaybeSoften(0.1), MaybeSolarize(0.2))
        self.small, self.small_views = view(96, (0.05, 0.4), MaybeSoften(0.5)), small_views

    def __call__(self, picture):
        views = [self.first(picture), self.second(picture)]
        for _ in range(self.small_views):
            views.append(self.small(picture))
        return views


def ten_views(data) -> Case:
    dataset = datasets.ImageFolder(data.images(count=64).by_class(), LargeAndSmallViews(8))
    sampler = DistributedSampler(dataset, num_replicas=1, rank=0)
    return Case(dataset, dict(batch_size=32, sampler=sampler, drop_last=True))


def arrow_classes(data) -> Case:
    """A Hugging Face dataset with a batched function around a Compose."""
    transform = T.Compose(
        [
            T.RandomResizedCrop(224),
            T.RandomHorizontalFlip(),
            T.ToTensor(),
            T.Normalize([0.5] * 3, [0.5] * 3),
        ]
    )

    def prepare(columns):
        columns["pixels"] = [transform(picture.convert("RGB")) for picture in columns["image"]]
        return columns

    def collate(rows):
        labels = torch.tensor([row["label"] for row in rows])
        return {"pixels": torch.stack([row["pixels"] for row in rows]), "labels": labels}

    dataset = data.images().hugging_face().with_transform(prepare)
    return Case(dataset, dict(batch_size=8, shuffle=True, collate_fn=collate))


class Zipped(Dataset):
    def __init__(self, path):
        self.path, self.archive = path, None
        with zipfile.ZipFile(path) as archive:  # Forked workers must not share an open one.
            self.members = sorted(archive.namelist())
        self.mirrored = np.repeat([False, True], len(self.members))
        self.conditions = np.zeros((len(self.members), 0), np.float32)

    def opened(self):
        if self.archive is None:
            self.archive = zipfile.ZipFile(self.path)
        return self.archive

    def __getstate__(self):
        return {**vars(self), "archive": None}

    def __del__(self):
        if self.archive is not None:
            self.archive.close()

    def __len__(self):
        return len(self.mirrored)

    def read(self, number):
        with self.opened().open(self.members[number]) as member:
            return np.array(Image.open(member)).transpose(2, 0, 1)

    def __getitem__(self, i):
        number = i % len(self.members)
        pixels = self.read(number)
        assert pixels.dtype == np.uint8
        if self.mirrored[i]:
            pixels = pixels[:, :, ::-1]
        return pixels.copy(), self.conditions[number].copy()


def zipped_pngs(data) -> Case:
    """PNGs in a zip that is opened on first use, returned as bytes without any transform."""
    return Case(Zipped(data.images((256, 256), "png").zip()), dict(batch_size=32, shuffle=True))


def decoded(content):
    return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR).astype(np.float32) / 255


class PatchPairs(Dataset):
    def __init__(self, keys, low, high):
        self.keys, self.folders, self.stores = keys, (low, high), None

    def __len__(self):
        return len(self.keys)

    def fetch(self, which, key):
        with self.stores[which].begin() as reader:
            return reader.get(key.encode())

    def __getitem__(self, i):
        if self.stores is None:
            self.stores = [lmdb.open(str(f), readonly=True, lock=False) for f in self.folders]
        key = self.keys[i]
        low, high = decoded(self.fetch(0, key)), decoded(self.fetch(1, key))
        y, x = random.randint(0, low.shape[0] - 32), random.randint(0, low.shape[1] - 32)
        patches = [low[y : y + 32, x : x + 32], high[4 * y : 4 * y + 128, 4 * x : 4 * x + 128]]
        for axis in (1, 0):
            if random.random() < 0.5:
                patches = [cv2.flip(patch, axis) for patch in patches]
        if random.random() < 0.5:
            patches = [patch.transpose(1, 0, 2) for patch in patches]
        patches = [cv2.cvtColor(patch, cv2.COLOR_BGR2RGB) for patch in patches]
        low, high = (torch.from_numpy(patch.transpose(2, 0, 1)).float() for patch in patches)
        return {"low": low, "high": high, "key": key}


def low_and_high_patches(data) -> Case:
    """Super-resolution pairs, from two LMDB stores that are opened on first use."""
    low, high = data.images((120, 120), "png", count=64), data.images((480, 480), "png", count=64)
    dataset = PatchPairs([path.stem for path in high.paths], low.lmdb(), high.lmdb())
    arguments = dict(batch_size=16, shuffle=True, drop_last=True)
    return Case(dataset, arguments)
