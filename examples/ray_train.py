"""Trains under Ray Train: python ray_train.py FOLDER [--workers 2]

FOLDER has a subfolder for each class, and every node must see it under that path.
"""

import argparse
import os
from typing import Any

import ray.train
import ray.train.torch
import torch
from torch.utils.data import DataLoader
from torchvision import datasets, models
from torchvision import transforms as T

import fastload


def train(config: dict[str, Any]) -> None:
    fastload.install()  # prepare_data_loader builds a new loader of torch's own class.
    steps = [T.RandomResizedCrop(config["size"]), T.RandomHorizontalFlip(), T.ToTensor()]
    dataset = datasets.ImageFolder(config["folder"], T.Compose(steps))
    loader = DataLoader(dataset, config["batch_size"], shuffle=True, num_workers=2)
    loader = ray.train.torch.prepare_data_loader(loader)
    model = ray.train.torch.prepare_model(models.resnet18(num_classes=len(dataset.class_to_idx)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for epoch in range(config["epochs"]):
        if ray.train.get_context().get_world_size() > 1:
            loader.sampler.set_epoch(epoch)
        for images, labels in loader:
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
        print(f"Epoch {epoch}: loss {loss.item():.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=os.path.abspath)
    parser.add_argument("--workers", type=int, default=2, help="Ray's, one for each GPU")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--size", type=int, default=224)
    options = parser.parse_args()
    scaling = ray.train.ScalingConfig(
        num_workers=options.workers, use_gpu=torch.cuda.is_available()
    )
    ray.train.torch.TorchTrainer(
        train, train_loop_config=vars(options), scaling_config=scaling
    ).fit()
