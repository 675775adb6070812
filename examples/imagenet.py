"""ImageNet-style training on several ranks, which can stop and resume in the middle of an epoch.

torchrun --nproc-per-node 8 examples/imagenet.py FOLDER --cache /fast/disk/cache
"""

import argparse
import os
from pathlib import Path
from typing import Any

import torch
from torch import distributed
from torch.utils.data import DistributedSampler
from torchvision import datasets, models
from torchvision.transforms import v2

from fastload import DataLoader

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", help="has a subfolder for each class")
parser.add_argument("--cache")
parser.add_argument("--checkpoints", type=Path, default=Path("checkpoints"))
parser.add_argument("--model", default="resnet50")
parser.add_argument("--size", type=int, default=176)
parser.add_argument("--batch-size", type=int, default=128)
parser.add_argument("--epochs", type=int, default=90)
parser.add_argument("--save-every", type=int, default=1000, help="steps")
arguments = parser.parse_args()

on_gpu = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
if on_gpu:
    torch.cuda.set_device(device)
distributed.init_process_group("nccl" if on_gpu else "gloo")
rank = distributed.get_rank()

transform = v2.Compose(
    [
        v2.RandomResizedCrop(arguments.size),
        v2.RandomHorizontalFlip(),
        v2.TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR),
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        v2.RandomErasing(0.1),
    ]
)
dataset = datasets.ImageFolder(arguments.folder, transform)
sampler: DistributedSampler[int] = DistributedSampler(dataset)
loader = DataLoader(
    dataset, arguments.batch_size, sampler=sampler, device=device, cache=arguments.cache
)

network = models.get_model(arguments.model, num_classes=len(dataset.classes)).to(device)
model = torch.nn.parallel.DistributedDataParallel(network)
optimiser = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=2e-5)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, arguments.epochs * len(loader))
parts: dict[str, Any] = {
    "model": model,
    "optimiser": optimiser,
    "schedule": schedule,
    "loader": loader,
}

# Each rank has a loader state of its own.
arguments.checkpoints.mkdir(exist_ok=True)
checkpoint, first_epoch = arguments.checkpoints / f"rank-{rank}.pt", 0
if checkpoint.exists():
    saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
    first_epoch = saved["epoch"]
    for name, part in parts.items():
        part.load_state_dict(saved[name])

for epoch in range(first_epoch, arguments.epochs):
    sampler.set_epoch(epoch)
    for images, labels in loader:
        with torch.autocast(device.type, torch.bfloat16, enabled=on_gpu):
            loss = torch.nn.functional.cross_entropy(model(images), labels, label_smoothing=0.1)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if schedule.last_epoch % arguments.save_every == 0:
            states = {name: part.state_dict() for name, part in parts.items()}
            torch.save({"epoch": epoch, **states}, checkpoint.with_suffix(".new"))
            checkpoint.with_suffix(".new").replace(checkpoint)
    if rank == 0:
        print(f"epoch {epoch + 1}, step {schedule.last_epoch}: {loader.stats()}")
distributed.destroy_process_group()
