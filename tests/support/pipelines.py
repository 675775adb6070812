"""The transforms that every engine is compared on. A new operation gets a row here."""

import numpy as np
import torch
from torchvision import datasets
from torchvision import transforms as v1
from torchvision.models import EfficientNet_B0_Weights, ResNet18_Weights
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2

from support.common import MEAN, STD

_TAILS = {
    v1: [v1.ToTensor(), v1.Normalize(MEAN, STD)],
    v2: [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)],
}
_AS_BYTES = {v1: v1.PILToTensor(), v2: v2.ToImage()}


def _geometry(t):
    rows = {
        "train": [t.RandomResizedCrop(56), t.RandomHorizontalFlip()],
        "validation": [t.Resize(64), t.CenterCrop(56)],
        "max_size": [t.Resize(60, max_size=70), t.CenterCrop((50, 61))],
        "centre crop with padding": [t.CenterCrop((101, 90))],
        "crop": [t.RandomCrop((40, 51)), t.RandomVerticalFlip()],
        "Pad": [t.Resize((30, 41)), t.Pad((1, 9, 20, 4), padding_mode="reflect")],
        "crop with four paddings": [t.RandomCrop(64, padding=(1, 9, 20, 4))],
        "flips before a resize": [
            t.RandomHorizontalFlip(),
            t.RandomVerticalFlip(),
            t.Resize((50, 70)),
        ],
        "two resizes": [t.Resize(80), t.RandomHorizontalFlip(), t.RandomResizedCrop((48, 64))],
        "padding before a resize": [t.RandomCrop(64, padding=(8, 3)), t.Resize(47)],
    }
    for mode in ("constant", "edge", "reflect", "symmetric"):
        crop = t.RandomCrop(100, padding=12, pad_if_needed=True, padding_mode=mode)
        rows[f"{mode} padding"] = [t.RandomHorizontalFlip(), crop]
    for mode in (Mode.NEAREST, Mode.NEAREST_EXACT, Mode.BILINEAR, Mode.BICUBIC):
        rows[f"{mode.value} squash"] = [t.Resize((70, 100), mode)]
        rows[f"{mode.value} crop"] = [t.RandomResizedCrop((72, 60), interpolation=mode)]
    return rows


def _pipelines():
    rows = {}
    for version, t in (("v1", v1), ("v2", v2)):
        for name, steps in _geometry(t).items():
            rows[f"{version} {name} on PIL"] = t.Compose([*steps, *_TAILS[t]])
            rows[f"{version} {name} on uint8"] = t.Compose([_AS_BYTES[t], *steps])
            rows[f"{version} {name} on floats"] = t.Compose([*_TAILS[t], *steps])
        for mode in (Mode.BILINEAR, Mode.BICUBIC):
            resize = t.Resize((70, 100), mode, antialias=False)
            rows[f"{version} aliased {mode.value} on uint8"] = t.Compose([_AS_BYTES[t], resize])
            rows[f"{version} aliased {mode.value} on floats"] = t.Compose([*_TAILS[t], resize])
        coloured = t.RandomCrop(64, padding=30, fill=(255, 128, 3))
        rows[f"{version} coloured padding"] = t.Compose([coloured, *_TAILS[t]])
    rows["v2 long side only"] = v2.Compose(
        [v2.Resize(None, max_size=90), v2.CenterCrop(64), v2.ToImage()]
    )
    rows["ResNet weights"] = ResNet18_Weights.DEFAULT.transforms()
    rows["EfficientNet weights"] = EfficientNet_B0_Weights.DEFAULT.transforms()
    return rows


PIPELINES = _pipelines()


def arrays(kind=datasets.CIFAR10, count=4):
    """One of torchvision's datasets of arrays, without its download."""
    dataset = object.__new__(kind)
    pixels = np.random.default_rng(0).integers(0, 256, (count, 32, 32, 3), np.uint8)
    dataset.data = torch.tensor(pixels[..., 0]) if kind is datasets.MNIST else pixels
    dataset.targets, dataset.target_transform = list(range(count)), None
    steps = [v1.RandomCrop(32, padding=4), v1.RandomHorizontalFlip(), v1.ToTensor()]
    dataset.transform = v1.Compose(steps)
    return dataset
