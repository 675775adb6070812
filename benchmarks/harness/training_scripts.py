"""What real training scripts do: heavier transforms, and a Dataset of their own."""

import csv
import functools
from pathlib import Path
from typing import Any

from PIL import Image

from benchmarks.harness import contenders as loaders
from benchmarks.harness.contenders import BATCH_SIZE, MEAN, SIZE, STD, Contender, Epoch

_USUAL = f"RandomResizedCrop({SIZE}), a flip and normalisation"
DESCRIPTIONS = {
    "jitter": f"{_USUAL}, with RandomRotation(15) and ColorJitter(0.4, 0.4, 0.4, 0.1)",
    "trivial": f"{_USUAL}, with TrivialAugmentWide and RandomErasing",
    "timm": "timm's bicubic training transform, with rand-m9-mstd0.5-inc1 and re_prob=0.25",
    "csv": f"{_USUAL}, in a Dataset that reads a table with pandas and returns a dict",
    "unknown": f"{_USUAL}, with a function of the user's own before the conversion",
}


class Table:
    def __init__(self, path: str, transform: Any) -> None:
        import pandas

        self.table, self.transform = pandas.read_csv(path), transform

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, index: int) -> dict[str, Any]:
        row = self.table.iloc[index]
        image = Image.open(row["path"]).convert("RGB")
        return {"image": self.transform(image), "label": int(row["label"]), "path": row["path"]}


def _darken(image: Image.Image) -> Image.Image:
    return image.point(lambda level: level * 3 // 4)


def _transform(name: str) -> Any:
    from torchvision import transforms as t

    if name == "timm":
        import timm.data

        policy = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"}
        return timm.data.create_transform(SIZE, True, interpolation="bicubic", **policy)
    middle = {
        "jitter": [t.RandomRotation(15), t.ColorJitter(0.4, 0.4, 0.4, 0.1)],
        "trivial": [t.TrivialAugmentWide(interpolation=t.InterpolationMode.BILINEAR)],
        "unknown": [_darken],
    }
    steps = [t.RandomResizedCrop(SIZE), t.RandomHorizontalFlip(), *middle.get(name, [])]
    steps += [t.ToTensor(), t.Normalize(MEAN, STD)]
    return t.Compose([*steps, t.RandomErasing()] if name == "trivial" else steps)


def _dataset(name: str, root: str) -> Any:
    from torchvision import datasets

    dataset = datasets.ImageFolder(root, _transform(name))
    if name != "csv":
        return dataset
    path = loaders.beside(root, "table.csv")
    with Path(path).open("w", newline="") as stream:
        csv.writer(stream).writerows([("path", "label"), *dataset.samples])
    return Table(path, dataset.transform)


def _stock(name: str, root: str, device: str, workers: int) -> Epoch:
    return loaders.with_workers(_dataset(name, root), device, workers)


def _ours(name: str, cached: bool, root: str, device: str, workers: int) -> Epoch:
    from fastload import DataLoader

    options: dict[str, Any] = {
        "num_workers": workers,
        "persistent_workers": workers > 0,
        **(loaders.lossy_cache(root) if cached else {}),
    }
    loader = DataLoader(_dataset(name, root), BATCH_SIZE, True, device=device, **options)
    return loaders.epochs_of(loader, device)


def contenders(name: str, device: str) -> dict[str, Contender]:
    """fastload gets a worker for each core, as a script written for torch would give it."""
    usual = [{"workers": loaders.cores()}]
    return {
        "stock": Contender(functools.partial(_stock, name), loaders.worker_settings()),
        "released": loaders.released(functools.partial(_ours, name, False), usual),
        "fastload": Contender(functools.partial(_ours, name, False), usual),
        "fastload, lossy cache": Contender(functools.partial(_ours, name, True), usual),
    }
