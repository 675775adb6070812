"""Trains a small vision transformer on a Hugging Face dataset of images and labels."""

import argparse
from typing import Any

import datasets
import torch
import transformers
from torchvision import transforms

from fastload import DataLoader


def collate(rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    pixels = torch.stack([row["pixel_values"] for row in rows])
    return {"pixel_values": pixels, "labels": torch.tensor([row["label"] for row in rows])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="a folder with one for each class, or a name on the Hub")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()

    steps = [transforms.RandomResizedCrop(arguments.size), transforms.RandomHorizontalFlip()]
    transform = transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])

    def prepare(batch: dict[str, Any]) -> dict[str, Any]:
        batch["pixel_values"] = [transform(image.convert("RGB")) for image in batch["image"]]
        return batch

    dataset = datasets.load_dataset(arguments.dataset, split="train").with_transform(prepare)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    loader = DataLoader(dataset, 64, shuffle=True, collate_fn=collate, device=device)

    sizes = {"hidden_size": 192, "intermediate_size": 768, "num_attention_heads": 3}
    classes = dataset.features["label"].num_classes
    config = transformers.ViTConfig(image_size=arguments.size, num_labels=classes, **sizes)
    model = transformers.ViTForImageClassification(config).to(device)
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4)
    for epoch in range(arguments.epochs):
        for batch in loader:
            loss = model(**batch).loss
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        print(f"epoch {epoch + 1}: loss {loss.item():.3f}")
    print(loader.explain())  # It has learned from the batches.


if __name__ == "__main__":
    main()
