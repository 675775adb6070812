"""Trains a segmentation model on folders of photos and of PNG masks with the same names."""

import argparse
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch.utils.data import Dataset
from torchvision import models, tv_tensors
from torchvision.transforms import v2

from fastload import DataLoader

IGNORED = 255


class Masked(Dataset[Any]):
    """Nothing in it knows of fastload."""

    def __init__(self, photos: Path, masks: Path, transform: Any) -> None:
        self.photos, self.masks, self.transform = sorted(photos.glob("*.jpg")), masks, transform

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, index: int) -> Any:
        photo = self.photos[index]
        mask = tv_tensors.Mask(Image.open(self.masks / f"{photo.stem}.png"))
        return self.transform(Image.open(photo).convert("RGB"), mask)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="such as PASCAL VOC's JPEGImages")
    parser.add_argument("masks", type=Path, help="grey or palette PNGs, whose values are classes")
    parser.add_argument("--classes", type=int, default=21)
    parser.add_argument("--size", type=int, default=480)
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()

    size = arguments.size
    types = {tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64}
    steps = [v2.RandomResize(size // 2, 2 * size), v2.RandomHorizontalFlip()]
    steps += [v2.RandomCrop(size, pad_if_needed=True, fill={tv_tensors.Mask: IGNORED, "others": 0})]
    steps += [v2.ToImage(), v2.ToDtype(types, scale=True)]
    dataset = Masked(arguments.photos, arguments.masks, v2.Compose(steps))
    dataset.photos = [x for x in dataset.photos if (arguments.masks / f"{x.stem}.png").exists()]
    if len(dataset) < 8:
        parser.error(f"fewer than 8 JPEGs in {arguments.photos} have a mask in {arguments.masks}")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    loader = DataLoader(dataset, 8, shuffle=True, num_workers=2, drop_last=True, device=device)

    kind = models.segmentation.lraspp_mobilenet_v3_large
    model = kind(num_classes=arguments.classes, weights_backbone=None).to(device)
    optimiser = torch.optim.AdamW(model.parameters())
    for epoch in range(arguments.epochs):
        for images, masks in loader:
            scores = model(images)["out"]
            loss = torch.nn.functional.cross_entropy(scores, masks[:, 0], ignore_index=IGNORED)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        print(f"epoch {epoch + 1}: loss {loss.item():.3f}")
    print(loader.explain())  # It has learned from the batches.


if __name__ == "__main__":
    main()
