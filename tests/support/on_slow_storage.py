"""Run by test_slow_storage.py, under the library of benchmarks/storage. Prints what it has seen."""

import json
import os
import sys
import tempfile
import traceback
import warnings

import torch
from PIL import Image
from torchvision.datasets import ImageFolder

from support.cached import Photos
from support.common import StockLoader, epoch, train_transform

import fastload
from benchmarks.storage import slow_folder
from fastload._tools.cli.photos import photo_like

FAR, SLOW = slow_folder.attach()
COUNT, BATCH, MILLISECONDS = 192, 16, 10
TRANSFORM = train_transform(16)


def open_and_transform(path):
    return TRANSFORM(Image.open(path).convert("RGB"))


class Computed(Photos):
    """Its paths follow from no list that it holds."""

    def __getitem__(self, index):
        return self.load(f"{FAR}/a/{index * 7 % COUNT:03}.jpg"), index


def dataset_of(kind):
    folder = ImageFolder(FAR, TRANSFORM)
    files = [file for file, _ in folder.samples]
    return (
        folder
        if kind == "folder"
        else (Photos if kind == "own" else Computed)(files, open_and_transform)
    )


def observed(loader, expected, milliseconds=MILLISECONDS):
    SLOW.start_cold(milliseconds)
    batches = epoch(loader)
    seen = {name: getattr(SLOW, name) for name in ("opens", "most_at_once", "main_trips")}
    SLOW.start_cold(0)
    pairs = zip(batches, expected, strict=True)
    stats = loader.stats()
    return seen | {
        "is_same": all(torch.equal(x, y) for pair in pairs for x, y in zip(*pair, strict=True)),
        "latency": stats.read_latency,
        "under_way": stats.reads_under_way,
        "hits": stats.cache_hits,
        "said": f"{stats}\n{loader.explain()}",
    }


def two_epochs(kind, workers, **options):
    dataset = dataset_of(kind)
    expected = epoch(StockLoader(dataset, BATCH, True, num_workers=workers))
    loader = fastload.DataLoader(dataset, BATCH, True, num_workers=workers, **options)
    return [observed(loader, expected) for _ in range(2)]


def finished_cache(kind, workers, inode_offset=0):
    """Two epochs of a new loader, once another has filled the cache."""
    with tempfile.TemporaryDirectory() as cache:
        list(fastload.DataLoader(dataset_of(kind), BATCH, cache=cache))
        SLOW.inode_offset += inode_offset
        return two_epochs(kind, workers, cache=cache)


def new_releases(kind):
    """Of files that agree in name, size, inode and times. Whether each gives torch's batches."""
    (root := FAR.with_name(f"far-{kind}") / "a").mkdir(parents=True)
    files, same = [root / f"{number}.bmp" for number in range(6)], []
    SLOW.made_up_seconds = 1_500_000_000
    with tempfile.TemporaryDirectory() as cache:
        for release in range(3):
            for number, file in enumerate(files):
                photo_like(10 * release + number, (48, 40)).save(file)
            is_own = kind == "own"
            dataset = (
                Photos(files, open_and_transform) if is_own else ImageFolder(root.parent, TRANSFORM)
            )
            loader, expected = (
                fastload.DataLoader(dataset, 3, cache=cache),
                epoch(StockLoader(dataset, 3)),
            )
            same += [observed(loader, expected, 0)["is_same"] for _ in range(2)]
    SLOW.made_up_seconds = 0
    return same


def threads(milliseconds):
    SLOW.start_cold(milliseconds)
    before = len(os.listdir("/proc/self/task"))
    batches = iter(fastload.DataLoader(dataset_of("folder"), BATCH, threads=2))
    [next(batches) for _ in range(4)]
    return len(os.listdir("/proc/self/task")) - before


def replacing():
    """Each sample replaces the next one's file, which has been opened ahead by then."""
    (root := FAR.with_name("far-replaced")).mkdir(exist_ok=True)
    files = [root / f"{number:03}.png" for number in range(BATCH * 2 + 1)]

    def load(path):
        with Image.open(path) as image:
            level = image.convert("L").getpixel((0, 0))
        Image.new("L", (8, 8), level + 1).save(root / "next.png")
        os.replace(root / "next.png", files[level + 1])
        return level

    for file in files:
        Image.new("L", (8, 8)).save(file)
    SLOW.start_cold(2)
    loader = fastload.DataLoader(Photos(files[:-1], load), BATCH, engine="cpu")
    return torch.cat([levels for levels, _ in loader]).tolist()


def diagnosis():
    SLOW.start_cold(MILLISECONDS)
    loader = fastload.DataLoader(dataset_of("folder"), BATCH)
    return str(fastload.diagnose(loader, lambda batch: None, seconds=0.3))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    (FAR / "a").mkdir(parents=True)
    for number in range(COUNT):
        photo_like(number, (48, 40)).save(FAR / "a" / f"{number:03}.jpg")
    for line in sys.stdin:
        name, arguments, options = json.loads(line)
        try:
            result = globals()[name](*arguments, **options)
        except Exception:
            result = {"error": traceback.format_exc()}
        SLOW.start_cold(0)
        print(json.dumps(result), flush=True)
