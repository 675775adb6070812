"""Run by torchrun for test_frameworks.py: FOLDER OUT. Each rank saves what it saw."""

import sys
from pathlib import Path

import accelerate
import lightning
import torch
from torch.utils.data import DistributedSampler
from torchvision.datasets import ImageFolder

from support.common import StockLoader, crop_transform, epoch, images_of, train_transform

import fastload


def with_ddp(root):
    dataset = ImageFolder(root, train_transform(8))
    sampler = DistributedSampler(dataset, shuffle=False)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Conv2d(3, 24, 8))
    optimiser, sizes = torch.optim.SGD(model.parameters(), 0.1), []
    for images, labels in fastload.DataLoader(dataset, 4, sampler=sampler, on_error="skip"):
        torch.nn.functional.cross_entropy(model(images).flatten(1), labels).backward()
        optimiser.step()
        sizes.append(len(images))
    return {"sizes": sizes, "weight": model.module.weight.detach()}


def with_one_seed(root):
    dataset = ImageFolder(root, train_transform(8))
    wrapped = StockLoader(fastload.wrap_dataset(dataset), 8, num_workers=1)
    loaders = {"loader": fastload.DataLoader(dataset, 8), "wrapped": wrapped}
    return {name: images_of(epoch(loader, seed=0)) for name, loader in loaders.items()}


def with_lightning(root, cache):
    seen = {"labels": []}

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch):
            images, labels = batch
            loader = self.trainer.train_dataloader
            is_last = images.is_contiguous(memory_format=torch.channels_last)
            seen["labels"] += labels.tolist()
            seen["loader"] = [
                loader.explain().engine,
                str(images.dtype),
                is_last,
                f"Cache: {cache}" in str(loader.explain()),
            ]
            return images.mean() * self.weight

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    options = {"dtype": torch.float64, "channels_last": True, "cache": cache}
    loader = fastload.DataLoader(ImageFolder(root, train_transform(8)), 4, True, **options)
    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, barebones=True
    )
    trainer.fit(Model(), loader)
    return seen


def with_accelerate(root):
    dataset = fastload.wrap_dataset(ImageFolder(root, crop_transform()))
    return list(accelerate.Accelerator(cpu=True).prepare(StockLoader(dataset, 4, num_workers=1)))


def prepared_by_accelerate(root):
    loader = fastload.DataLoader(ImageFolder(root, crop_transform()), 4, dtype=torch.float64)
    return list(accelerate.Accelerator(cpu=True).prepare(loader))


if __name__ == "__main__":
    root, out = map(Path, sys.argv[1:])
    torch.distributed.init_process_group("gloo")
    results = {
        "ddp": with_ddp(out / "broken"),
        "one seed": with_one_seed(root),
        "lightning": with_lightning(root, out / "cache"),
        "accelerate": with_accelerate(root),
        "prepared": prepared_by_accelerate(root),
    }
    torch.save(results, out / f"{torch.distributed.get_rank()}.pt")
    torch.distributed.destroy_process_group()
