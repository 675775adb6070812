"""Times torch's loader and fastload's, with the same arguments, on files that answer slowly.

Every epoch starts with cold client caches, and a first epoch has a new loader.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.harness import photos
from benchmarks.storage import slow_folder

_CASES = ("ImageFolder", "own", "fastai")


def _loader(case: str, root: Path, is_ours: bool, workers: int, batch_size: int) -> Any:
    import torch

    import fastload
    from benchmarks.cpu.startup import Own
    from benchmarks.harness.contenders import SIZE, folder_dataset

    if case == "fastai":
        from fastai.vision import all as vision

        from fastload.fastai import ImageDataLoaders

        kind: Any = ImageDataLoaders if is_ours else vision.ImageDataLoaders
        options = {"item_tfms": vision.RandomResizedCrop(SIZE), "bs": batch_size}
        loader = kind.from_folder(root, valid_pct=1e-9, num_workers=workers, **options).train
        loader.after_batch.fs.clear()  # Without a GPU, the batch transforms would hide the rest.
        return loader
    dataset = folder_dataset(str(root))
    dataset = Own(dataset.samples, dataset.transform) if case == "own" else dataset
    kind = fastload.DataLoader if is_ours else torch.utils.data.DataLoader
    return kind(dataset, batch_size, True, num_workers=workers, persistent_workers=workers > 0)


def _speed(loader: Any, cool: Callable[[], None], seconds: float, workers: int) -> float:
    """In images a second. A long epoch is cut short, after a whole round of the workers."""
    cool()
    start, images = time.perf_counter(), 0
    for number, batch in enumerate(loader, 1):
        images += len(batch[0])
        if time.perf_counter() - start > seconds and number % max(workers, 1) == 0:
            break
    return images / (time.perf_counter() - start)


def _measure(arguments: argparse.Namespace) -> None:
    warnings.simplefilter("ignore")
    root, folder = slow_folder.attach()
    files, origin = photos.originals(arguments.folder, root.parent, arguments.images)
    print(f"{arguments.images} distinct files made from {origin}. Images/s:\n")
    print("| Dataset | Workers | Round trip | Stock | fastload, first epoch | Later epochs |")
    print("|---|--:|--:|--:|--:|--:|")
    for case in arguments.cases:
        for workers in arguments.workers:
            for ms in arguments.ms:
                speeds = []
                for is_ours in (False, True):
                    folder.start_cold(0)
                    photos.copy(files, root, arguments.images)
                    loader = _loader(case, root, is_ours, workers, arguments.batch_size)
                    seconds = float("inf") if is_ours else arguments.seconds
                    speeds += [
                        _speed(loader, lambda: folder.start_cold(ms), seconds, workers)  # noqa: B023
                        for _ in range(1 + is_ours)
                    ]
                    del loader
                ours = " | ".join(f"{x:,.0f} ({x / speeds[0]:.1f}x)" for x in speeds[1:])
                print(f"| {case} | {workers} | {ms:g} ms | {speeds[0]:,.0f} | {ours} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    photos.add_arguments(parser, images=2048)
    parser.add_argument("--cases", nargs="+", choices=_CASES, default=_CASES)
    parser.add_argument("--ms", nargs="+", type=float, default=[5, 20], help="of a round trip")
    parser.add_argument("--workers", nargs="+", type=int, default=[8])
    parser.add_argument("--batch-size", type=photos.positive, default=32)
    parser.add_argument("--seconds", type=float, default=5, help="the most for the stock loader")
    arguments = parser.parse_args()
    if "SLOW_FOLDER" in os.environ:
        return _measure(arguments)
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "benchmarks.storage.files", *sys.argv[1:]]
        sys.exit(subprocess.run(command, env=slow_folder.environment(Path(scratch))).returncode)


if __name__ == "__main__":
    main()
