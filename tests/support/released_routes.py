"""A loader for each route, and what its batches are pinned by.

The files under tests/formats/released_states were written by running this module, with their folder
and any routes as the arguments: those of 009f777 under that release. They are never written again.
"""

import itertools
import json
import random
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as v1
from torchvision.transforms import v2

import fastload

COUNT, BATCH_SIZE, DELIVERED = 24, 5, 2


def write_images(root):
    """Ramps, so that a result's corners tell where its crop was. PNG keeps them exact."""
    y, x = np.mgrid[:300, :320]
    for number in range(COUNT):
        pixels = np.dstack([x * 255 // 319, y * 255 // 299, np.full_like(x, 10 * number)])
        (root / f"{number:02}").mkdir(parents=True)
        Image.fromarray(pixels.astype(np.uint8)).save(root / f"{number:02}/image.png")
    return root


def transform(*steps):
    return v1.Compose([v1.RandomResizedCrop(16), v1.RandomHorizontalFlip(), *steps, v1.ToTensor()])


def noisy(image):
    """Draws from each of the global generators."""
    shift = 20 * (random.random() + np.random.rand() + torch.rand(()).item())
    return ImageOps.flip(image).point(lambda level: level * 0.7 + shift)


def mixing(samples):
    images, labels = data.default_collate(samples)
    return [images * torch.rand(()), labels + random.random()]


class Own(data.Dataset):
    mode = "RGB"

    def __init__(self, root, transform):
        self.files, self.transform = sorted(root.rglob("*.png")), transform

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        return self.transform(Image.open(self.files[index]).convert(self.mode)), index


class Grey(Own):
    mode = "L"


class Drawing(Own):
    def __getitem__(self, index):
        image = self.transform(Image.open(self.files[index]).convert("RGB"))
        return image, index + random.random() + np.random.rand() + torch.rand(()).item()


class Arrays(datasets.CIFAR10):
    def __init__(self, root):
        self.data = np.stack([Image.open(file) for file in sorted(root.rglob("*.png"))])
        self.targets, self.transform, self.target_transform = [0] * COUNT, None, None


class InMemory(Own):
    def __init__(self, root, transform):
        super().__init__(root, transform)
        self.arrays = Arrays(root)

    def __getitem__(self, index):
        return self.transform(self.arrays[index][0]), index


def built(root, scratch, codec):
    fastload.build_cache(root, scratch / codec, 64, codec, progress=False)
    return scratch / codec


def folder(root, *steps, **options):
    return datasets.ImageFolder(root, transform(*steps), **options)


def in_v2(root):
    steps = [v2.ToImage(), v2.RandomResizedCrop(16), v2.ToDtype(torch.float32, scale=True)]
    return Own(root, v2.Compose(steps))


WORKERS = {"num_workers": 2}
# Each takes the images' folder and a scratch folder, and gives a dataset and the loader's options.
ROUTES = {
    "folder": lambda root, _: (folder(root, v1.ColorJitter(0.3)), {}),
    "folder-workers": lambda root, _: (folder(root), WORKERS),
    "folder-functions": lambda root, _: (
        folder(root, target_transform=lambda label: label + random.random()),
        {"collate_fn": mixing},
    ),
    "own": lambda root, _: (Drawing(root, transform()), {}),
    "own-workers": lambda root, _: (Drawing(root, transform()), WORKERS),
    "own-grey": lambda root, _: (Grey(root, transform()), {}),
    "own-in-memory": lambda root, _: (InMemory(root, transform()), {}),
    "own-v2": lambda root, _: (in_v2(root), {}),
    "own-collate": lambda root, _: (Own(root, transform()), {"collate_fn": mixing}),
    "own-cache": lambda root, scratch: (Own(root, transform()), {"cache": scratch / "own"}),
    "unknown-step": lambda root, _: (folder(root, noisy, v1.RandomVerticalFlip()), {}),
    "unknown-step-workers": lambda root, _: (folder(root, noisy), WORKERS),
    "own-unknown-step": lambda root, _: (Own(root, transform(noisy)), {"collate_fn": mixing}),
    "tensors": lambda *_: (
        data.TensorDataset(torch.arange(COUNT * 16.0).view(-1, 1, 4, 4), torch.arange(COUNT)),
        {},
    ),
    "jpeg-cache": lambda *at: (fastload.CachedDataset(built(*at, "jpeg"), transform()), {}),
    "raw-cache": lambda *at: (fastload.CachedDataset(built(*at, "raw"), transform()), {}),
    "cache-argument": lambda root, scratch: (folder(root), {"cache": scratch / "cache"}),
}


def loader_for(route, root, scratch):
    dataset, options = ROUTES[route](root, scratch)
    return fastload.DataLoader(dataset, BATCH_SIZE, shuffle=True, engine="cpu", **options)


def summary(batches):
    """Each sample's label, and the means of its image's quarters."""
    images, labels = (torch.cat(column).as_subclass(torch.Tensor) for column in zip(*batches))  # noqa: B905
    quarters = torch.nn.functional.adaptive_avg_pool2d(images[:, :2].double(), 2).flatten(1)
    return torch.cat([labels.double()[:, None], quarters], 1).round(decimals=4).tolist()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        root = write_images(Path(scratch, "images"))
        saved = {}
        for route in sys.argv[2:] or ROUTES:
            torch.manual_seed(7)
            loader = loader_for(route, root, Path(tempfile.mkdtemp(dir=scratch)))
            batches = iter(loader)
            list(itertools.islice(batches, DELIVERED))
            saved[route] = {"state": loader.state_dict(), "batches": summary(batches)}
    for route, contents in saved.items():
        with open(Path(sys.argv[1], f"{route}.json"), "x") as file:
            json.dump(contents, file, separators=(",", ":"))
