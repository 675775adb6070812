"""Trains SimCLR on a folder of classes, whose labels it ignores. Each photo is decoded once."""

import argparse
import random
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageFilter
from torch.nn import functional
from torchvision import datasets, models, transforms

from fastload import DataLoader


def blur(image: Image.Image) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2.0)))


class TwoViews:
    """Nothing in it knows of fastload."""

    def __init__(self, size: int) -> None:
        jitter = transforms.RandomApply([transforms.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8)
        steps = [transforms.RandomResizedCrop(size, (0.2, 1)), transforms.RandomHorizontalFlip()]
        steps += [jitter, transforms.RandomGrayscale(0.2), transforms.RandomApply([blur], 0.5)]
        self.view = transforms.Compose([*steps, transforms.ToTensor()])

    def __call__(self, image: Image.Image) -> list[Any]:
        return [self.view(image), self.view(image)]


def contrastive_loss(features: torch.Tensor) -> torch.Tensor:
    """The first half of the rows are the first views, and each should find its second."""
    features = functional.normalize(features)
    likeness = (features @ features.T / 0.2).fill_diagonal_(-torch.inf)
    partners = torch.arange(len(features), device=features.device).roll(len(features) // 2)
    return functional.cross_entropy(likeness, partners)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()

    dataset = datasets.ImageFolder(arguments.folder, TwoViews(arguments.size))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    loader = DataLoader(dataset, 64, shuffle=True, num_workers=2, device=device)

    model = models.resnet18(num_classes=128).to(device)
    optimiser = torch.optim.AdamW(model.parameters())
    for epoch in range(arguments.epochs):
        for views, _ in loader:
            loss = contrastive_loss(model(torch.cat(views)))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        print(f"epoch {epoch + 1}: loss {loss.item():.3f}")
    print(loader.explain())  # It has learned from the batches.


if __name__ == "__main__":
    main()
