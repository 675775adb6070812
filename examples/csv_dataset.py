"""Trains on a Dataset of your own: a table with the columns `file` and `label`."""

import argparse
import csv
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch.utils.data import Dataset
from torchvision import models, transforms

from fastload import DataLoader


class Photos(Dataset[dict[str, Any]]):
    """Nothing in it knows of fastload."""

    def __init__(self, table: Path, transform: Any) -> None:
        with table.open(newline="") as stream:
            self.rows = list(csv.DictReader(stream))
        self.classes = sorted({row["label"] for row in self.rows})
        self.folder, self.transform = table.parent, transform

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        row = self.rows[index]
        image = Image.open(self.folder / row["file"]).convert("RGB")
        return {"image": self.transform(image), "label": self.classes.index(row["label"])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="its files are relative to its own folder")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()

    steps = [transforms.RandomResizedCrop(arguments.size), transforms.RandomRotation(15)]
    steps += [transforms.ColorJitter(0.3, 0.3, 0.3), transforms.ToTensor()]
    dataset = Photos(arguments.table, transforms.Compose(steps))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    loader = DataLoader(dataset, 64, shuffle=True, num_workers=2, device=device)

    model = models.resnet18(num_classes=len(dataset.classes)).to(device)
    optimiser = torch.optim.AdamW(model.parameters())
    for epoch in range(arguments.epochs):
        for batch in loader:
            loss = torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        print(f"epoch {epoch + 1}: loss {loss.item():.3f}")
    print(loader.explain())  # It has learned from the batches.


if __name__ == "__main__":
    main()
