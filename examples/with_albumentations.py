"""Trains on a folder of classes that OpenCV reads and Albumentations augments."""

import argparse
from pathlib import Path
from typing import Any

import albumentations as A
import cv2
import torch
from torch.utils.data import Dataset
from torchvision import models

from fastload import DataLoader


class Photos(Dataset[tuple[torch.Tensor, int]]):
    """Nothing in it knows of fastload."""

    def __init__(self, root: Path, augment: Any) -> None:
        self.files, self.augment = sorted(root.glob("*/*.*")), augment
        self.classes = sorted({file.parent.name for file in self.files})

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        file = self.files[index]
        image = cv2.imread(str(file))
        if image is None:
            raise OSError(f"OpenCV cannot read {file}")
        image = self.augment(image=cv2.cvtColor(image, cv2.COLOR_BGR2RGB))["image"]
        return image, self.classes.index(file.parent.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="with a folder of images for each class")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()
    if not any(arguments.root.glob("*/*.*")):
        parser.error(f"{arguments.root} has no folders of images")

    steps = [A.RandomResizedCrop((arguments.size,) * 2), A.HorizontalFlip(), A.Rotate(15)]
    steps += [A.RandomBrightnessContrast(), A.HueSaturationValue(), A.CoarseDropout()]
    dataset = Photos(arguments.root, A.Compose([*steps, A.Normalize(), A.ToTensorV2()]))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    # A worker is a copy of the dataset, so new ones would repeat Albumentations' random choices.
    loader = DataLoader(dataset, 64, True, num_workers=1, persistent_workers=True, device=device)

    model = models.resnet18(num_classes=len(dataset.classes)).to(device)
    optimiser = torch.optim.AdamW(model.parameters())
    for epoch in range(arguments.epochs):
        for images, labels in loader:
            loss = torch.nn.functional.cross_entropy(model(images), labels)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        print(f"epoch {epoch + 1}: loss {loss.item():.3f}")
    print(loader.explain())  # It has learned from the batches.


if __name__ == "__main__":
    main()
