"""Trains a small model through torch's loader and through fastload, with one seed.

It prints both speeds and both loss curves, which are equal.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

import fastload
from benchmarks.harness import curves, photos
from benchmarks.harness.contenders import BATCH_SIZE, cores, folder_dataset


def small_model(classes: int) -> nn.Module:
    """Light enough that even a CPU, like a GPU under a real model, mostly waits for its input."""
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 4, stride=8), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, stride=2), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, classes)),
    )


class Run(NamedTuple):
    speed: float  # Images a second in the last epoch.
    losses: list[float]  # Of each step.
    weights: torch.Tensor


def train(name: str, loader: Any, device: str, epochs: int) -> Run:
    torch.manual_seed(0)
    model = small_model(max(len(loader.dataset.classes), 2)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    curve: list[float] = []
    for epoch in range(epochs):
        start, losses = time.perf_counter(), []
        for images, labels in loader:
            images, labels = images.to(device, non_blocking=True), labels.to(device)
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        curve += torch.stack(losses).tolist()
        mean_loss = sum(curve[-len(losses) :]) / len(losses)
        speed = len(loader.dataset) / (time.perf_counter() - start)
        print(
            f"{name:>8}  epoch {epoch + 1}  loss {mean_loss:.6f}  {speed:7,.0f} images/s",
            flush=True,
        )
    return Run(speed, curve, nn.utils.parameters_to_vector(model.parameters()).detach())


def comparison(stock: Run, fast: Run) -> str:
    runs = {"torch": stock, "fastload": fast}
    chart = curves.side_by_side(
        {f"{x}: {y.speed:,.0f} images/s": y.losses for x, y in runs.items()}
    )
    if stock.losses == fast.losses and torch.equal(stock.weights, fast.weights):
        verdict = f"All {len(fast.losses)} losses and the final weights are equal, bit for bit."
    else:
        apart = max(abs(x - y) for x, y in zip(stock.losses, fast.losses, strict=True))
        verdict = f"The runs are not equal: their losses differ by up to {apart:.2g}."
    speedup = f"fastload trained {fast.speed / stock.speed:.1f}x as fast."
    return f"The loss, step by step:\n\n{chart}\n\n{verdict}\n{speedup}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    photos.add_arguments(parser, images=2048)
    parser.add_argument("--epochs", type=photos.positive, default=2)
    arguments = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.deterministic = True  # Or two runs would differ under one loader.
    if device == "cpu":
        torch.set_num_threads(max(cores() // 2, 1))  # The model shares the cores with the loader.
    options: dict[str, Any] = {"batch_size": BATCH_SIZE, "shuffle": True, "num_workers": cores()}
    options.update(persistent_workers=True, pin_memory=device == "cuda")

    with tempfile.TemporaryDirectory() as scratch:
        root, origin = photos.prepare(arguments.folder, Path(scratch), arguments.images)
        print(f"Training on {device}, over {origin}.\n")
        dataset = folder_dataset(str(root))
        stock = train(
            "torch", torch.utils.data.DataLoader(dataset, **options), device, arguments.epochs
        )
        loader = fastload.DataLoader(dataset, **options)
        fast = train("fastload", loader, device, arguments.epochs)
        print(f"\n{loader.explain()}\n\n{comparison(stock, fast)}")
