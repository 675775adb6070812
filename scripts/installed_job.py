"""The main job, for an installed copy to run from outside the checkout, with no extras.

Its one argument is "with" or "without": whether the build should have libjpeg-turbo.
"""

import importlib.util
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from torchvision import datasets, transforms

import fastload


def expect(condition: object, promise: str) -> None:
    if not condition:
        sys.exit(f"Not so: {promise}.")


def command(*arguments: Any) -> Any:
    program = Path(sys.executable).with_name("fastload")
    return json.loads(subprocess.check_output([program, *map(str, arguments), "--json"]))


def check_installation(has_libraries: bool) -> None:
    package = Path(fastload.__file__).parent
    expect(package.is_relative_to(sys.prefix), "the installed copy is the one that runs")
    expect((package / "py.typed").exists(), "py.typed is installed")
    expect((package / "_core.pyi").exists(), "the extension's stub is installed")
    expect(not any(map(importlib.util.find_spec, ["fastai", "torchcodec"])), "there are no extras")
    statuses = {check["name"]: check["status"] for check in command("doctor")["checks"]}
    expect(
        (statuses["libjpeg-turbo"] == "ok") == has_libraries, "doctor is right about libjpeg-turbo"
    )
    entries = command("bench", "--images", 16, "--epochs", 1, "--device", "cpu")["entries"]
    expect([x["engine"] for x in entries] == ["stock", "cpu", "cpu"], "bench runs all its loaders")


def check_training(scratch: Path) -> None:
    for number, (image, _) in enumerate(datasets.FakeData(24, (3, 90, 120))):
        (scratch / "photos" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        image.save(scratch / "photos" / str(number % 2) / f"{number}.jpg")
    steps = [transforms.Resize(48), transforms.CenterCrop(40), transforms.ToTensor()]
    dataset = datasets.ImageFolder(scratch / "photos", transforms.Compose(steps))
    ((expected, _),) = torch.utils.data.DataLoader(dataset, 24)
    for cache in (scratch / "cache", None):
        loader = fastload.DataLoader(dataset, 24, cache=cache, device="cpu")
        (_, (images, _)) = *loader, *loader  # The first epoch fills the cache.
        expect(loader.explain().engine == "cpu", "the native engine serves")
        expect(torch.equal(images, expected), "the pixels are torchvision's")
        expect(loader.stats().cache_hits == (24 if cache else 0), "a cache is used if given")

    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 40 * 40, 2))
    optimizer, losses = torch.optim.Adam(model.parameters(), 1e-3), []

    def step(batch: list[torch.Tensor]) -> None:
        loss = torch.nn.functional.cross_entropy(model(batch[0]), batch[1])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    for _ in range(100):
        step(next(iter(loader)))
    expect(losses[-1] < losses[0], "the model learns")
    report = fastload.diagnose(loader, step, seconds=0.3).save(scratch / "report.html")
    expect("<svg" in report.read_text("utf-8"), "diagnose writes its report")


if __name__ == "__main__":
    check_installation(sys.argv[1] == "with")
    with tempfile.TemporaryDirectory() as folder:
        check_training(Path(folder))
