"""An ordinary PyTorch training script. Only the import of DataLoader has changed.

FOLDER holds train/ and val/, each with a folder for every class.
"""

import argparse
from pathlib import Path

import torch
from torchvision import datasets, models, transforms

from fastload import DataLoader  # In place of: from torch.utils.data import DataLoader

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--size", type=int, default=224)
arguments = parser.parse_args()

tail = [transforms.ToTensor(), transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
augment = [transforms.RandomResizedCrop(arguments.size), transforms.RandomHorizontalFlip()]
centre = [transforms.Resize(arguments.size * 8 // 7), transforms.CenterCrop(arguments.size)]
train_set = datasets.ImageFolder(arguments.folder / "train", transforms.Compose(augment + tail))
val_set = datasets.ImageFolder(arguments.folder / "val", transforms.Compose(centre + tail))

device = "cuda" if torch.cuda.is_available() else "cpu"
train_loader = DataLoader(train_set, batch_size=64, shuffle=True, pin_memory=device == "cuda")
val_loader = DataLoader(val_set, batch_size=64, pin_memory=device == "cuda")
print(train_loader.explain())

model = models.resnet18(num_classes=len(train_set.classes)).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

for epoch in range(arguments.epochs):
    model.train()
    for images, labels in train_loader:
        loss = torch.nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    model.eval()
    correct = 0
    with torch.inference_mode():
        for images, labels in val_loader:
            correct += (model(images.to(device)).argmax(dim=1).cpu() == labels).sum().item()
    print(f"epoch {epoch + 1}: accuracy {correct / len(val_set):.1%}")
