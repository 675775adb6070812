"""Many epochs with abandoned iterators and 1% broken files. It fails at a leak or a lost sample."""

import argparse
import ctypes
import itertools
import platform
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from PIL import Image
from torch.utils.data import Dataset
from torchvision import datasets, transforms

import fastload
from benchmarks.harness import photos
from benchmarks.harness.private_memory import private_megabytes

BATCH_SIZE = 32
# The allocator moves memory by a batch or two. A leak of one batch an epoch is 150 MB.
MEMORY_TOLERANCE = 8.0
M_ARENA_MAX = -8  # From glibc's malloc.h.


class Resources(NamedTuple):
    megabytes: float  # Private.
    threads: int
    descriptors: int
    processes: int


class OwnDataset(Dataset[tuple[Any, int]]):
    def __init__(self, files: list[str], transform: Any) -> None:
        self.files, self.transform = files, transform

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.transform(Image.open(self.files[index]).convert("RGB")), index


def break_some(files: list[str]) -> set[int]:
    """Every hundredth, in three ways. They are links, so the photos themselves are safe."""
    broken = set(range(len(files) // 2 % 100, len(files), 100))
    for number, index in enumerate(sorted(broken)):
        file = Path(files[index])
        contents = file.read_bytes()
        file.unlink()
        file.write_bytes([contents[: len(contents) // 2], b"", b"not an image"][number % 3])
    return broken


def loaders(root: Path, cache: Path) -> tuple[dict[str, Any], list[int]]:
    """Each sample's label is its index. Also gives the indices of the good ones."""
    steps = [transforms.RandomResizedCrop(64), transforms.RandomHorizontalFlip()]
    folder = datasets.ImageFolder(root, transforms.Compose([*steps, transforms.ToTensor()]))
    files = [file for file, _ in folder.samples]
    folder.samples = [(file, index) for index, file in enumerate(files)]
    broken = break_some(files)
    options: dict[str, Any] = {"batch_size": BATCH_SIZE, "shuffle": True, "on_error": "skip"}
    own = OwnDataset(files, folder.transform)
    return {
        "files": fastload.DataLoader(folder, **options),
        "cache": fastload.DataLoader(folder, **options, cache=cache),
        "own": fastload.DataLoader(own, **options, num_workers=2),
        "stock": fastload.DataLoader(folder, **options, num_workers=2, engine="stock"),
    }, [index for index in range(len(files)) if index not in broken]


def abandon(loader: Any, epoch: int) -> None:
    """In each of the ways that scripts do."""
    if epoch % 4 == 0:
        iter(loader)
    elif epoch % 4 == 1:
        next(iter(loader))
    elif epoch % 4 == 2:
        list(itertools.islice(zip(loader, loader, strict=True), 2))
    else:
        try:
            for _ in loader:
                raise KeyboardInterrupt
        except KeyboardInterrupt:
            pass


def use_one_arena() -> None:
    """Stops glibc's per-thread arenas from looking like a leak.

    Each keeps a few megabytes of freed memory, and new threads take some 50 epochs to fill them.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)


def resources(usual_threads: int) -> Resources:
    """With no garbage collection, which a training loop would not ask for either."""
    process, deadline = psutil.Process(), time.monotonic() + 1
    while process.num_threads() > usual_threads and time.monotonic() < deadline:
        time.sleep(0.005)  # Some have been told to end, and have not yet.
    megabytes = private_megabytes()
    return Resources(megabytes, process.num_threads(), process.num_fds(), len(process.children()))


def soak(loader: Any, good: list[int], epochs: int) -> tuple[list[Resources], list[int]]:
    """The resources after each epoch, and the epochs that lost or repeated a sample."""
    history: list[Resources] = []
    wrong = []
    for epoch in range(epochs):
        abandon(loader, epoch)
        if sorted(index for _, labels in loader for index in labels.tolist()) != good:
            wrong.append(epoch + 1)
        history.append(resources(history[-1].threads if history else sys.maxsize))
    return history, wrong


def early_and_late(history: list[Resources]) -> tuple[Resources, Resources]:
    """The medians of the second quarter, when pools have filled, and of the last."""
    quarter = max(len(history) // 4, 1)
    early, late = (
        Resources(*map(statistics.median_low, zip(*part, strict=True)))
        for part in (history[quarter : 2 * quarter] or history, history[-quarter:])
    )
    return early, late


def faults(history: list[Resources], wrong: list[int]) -> Iterator[str]:
    for name, early, late in zip(Resources._fields, *early_and_late(history), strict=True):
        if late > early + (MEMORY_TOLERANCE if name == "megabytes" else 0):
            yield f"{name} grew from {early:.0f} to {late:.0f}"
    if wrong:
        yield f"{len(wrong)} epochs lost or repeated samples, the first being number {wrong[0]}"


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    photos.add_arguments(parser, images=400)
    parser.add_argument("--epochs", type=photos.positive, default=200)
    paths = ["files", "cache", "own", "stock"]
    parser.add_argument("--paths", nargs="+", choices=paths, default=paths)
    options = parser.parse_args(arguments)
    use_one_arena()
    failed = False
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fastload: ")  # The broken files are meant.
        root, origin = photos.prepare(options.folder, Path(scratch), options.images)
        found, good = loaders(root, Path(scratch, "cache"))
        print(f"{options.epochs} epochs over {origin}; {options.images - len(good)} are broken.\n")
        print("| Path | Private MB | Threads | Descriptors | Processes | Exact epochs | Result |")
        print("|---|--:|--:|--:|--:|--:|---|")
        for name in dict.fromkeys(options.paths):
            history, wrong = soak(found.pop(name), good, options.epochs)
            changes = [f"{a:.0f} to {b:.0f}" for a, b in zip(*early_and_late(history), strict=True)]
            problems = "; ".join(faults(history, wrong))
            cells = [name, *changes, str(options.epochs - len(wrong)), problems or "flat"]
            print(f"| {' | '.join(cells)} |", flush=True)
            failed = failed or bool(problems)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
