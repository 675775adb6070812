"""Run by torchrun for test_nodes.py: FOLDER OUT. In its first run, a node dies."""

import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DistributedSampler
from torchvision.datasets import ImageFolder

from support.common import StockLoader, build, epoch, seed_all, train_transform

import fastload

KILLED_AFTER = 3  # Batches.


def loader_of(dataset, kind=fastload.DataLoader):
    sampler = DistributedSampler(dataset, seed=5)
    sampler.set_epoch(1)
    return kind(dataset, 2, sampler=sampler, num_workers=1)


def train(dataset, out, rank):
    """With a checkpoint after each step. Returns the batches, and the weights at the end."""
    seed_all(0)
    model, loader, batches = torch.nn.Conv2d(3, 24, 8), loader_of(dataset), []
    if (checkpoint := out / f"checkpoint-{rank}.pt").exists():
        saved = torch.load(checkpoint, weights_only=False)
        model.load_state_dict(saved["model"])
        loader.load_state_dict(saved["loader"])
        batches = saved["batches"]
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimiser = torch.optim.SGD(parallel.parameters(), 0.01)
    for images, labels in loader:
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(parallel(images).flatten(1), labels).backward()
        optimiser.step()
        batches.append([images, labels])
        saved = {"model": model.state_dict(), "loader": loader.state_dict(), "batches": batches}
        torch.save(saved, checkpoint)
        dist.barrier()
        if len(batches) == KILLED_AFTER and rank == 1 and out.name == "broken":
            os.killpg(os.getpgid(os.getppid()), signal.SIGKILL)  # Its torchrun, and then itself.
            os.killpg(0, signal.SIGKILL)
    return batches, model.weight.detach()


if __name__ == "__main__":
    root, out = map(Path, sys.argv[1:])
    dist.init_process_group("gloo")
    rank, dataset = dist.get_rank(), ImageFolder(root, train_transform(8))
    if not (results := out / f"results-{rank}.pt").exists():
        added = build(root, out / "cache", 32).added
        cached = fastload.CachedDataset(out / "cache", train_transform(8))
        seen = {
            "network": os.readlink("/proc/self/ns/net"),
            "added": added,
            "cached": [
                epoch(loader_of(cached, x), rank) for x in (fastload.DataLoader, StockLoader)
            ],
            "files": [
                epoch(loader_of(dataset, x), rank) for x in (fastload.DataLoader, StockLoader)
            ],
            "unbroken": train(dataset, out / "unbroken", rank),
        }
        torch.save(seen, results)
    torch.save(train(dataset, out / "broken", rank), out / f"resumed-{rank}.pt")
    dist.destroy_process_group()
