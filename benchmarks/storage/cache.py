"""Times the default cache: while it fills, and in the first epoch of a new process.

Beside it are torch's loader, and fastload's later epochs without a cache. The originals are on a
local disk, or answer slowly.
"""

import argparse
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

from benchmarks.harness import formats, photos
from benchmarks.harness.contenders import BATCH_SIZE, cores, folder_dataset
from benchmarks.storage import slow_folder

_COLUMNS = ("Stock", "No cache, later epochs", "While it fills", "A new process", "Later epochs")


def _epochs(case: str, ms: float, count: int, options: dict[str, Any] | None) -> list[float]:
    """Images a second in each epoch of one loader. Without `options` it is torch's."""
    import torch

    import fastload
    from benchmarks.cpu.startup import Own

    root, folder = slow_folder.attach()
    folder.start_cold(0)
    dataset: Any = folder_dataset(str(root))
    speeds = []
    if case == "own":
        dataset = Own(dataset.samples, dataset.transform)
    if options is None:
        dataset = torch.utils.data.Subset(dataset, range(min(len(dataset), 512)))
    kind: Any = torch.utils.data.DataLoader if options is None else fastload.DataLoader
    workers = 8 if ms and options is None else cores()
    loader = kind(
        dataset, BATCH_SIZE, True, num_workers=workers, persistent_workers=True, **options or {}
    )
    for _ in range(count):
        folder.start_cold(ms)
        start = time.perf_counter()
        speeds.append(sum(len(images) for images, _ in loader) / (time.perf_counter() - start))
    return speeds


def _in_a_new_process(*arguments: Any) -> list[float]:
    """This one never imports fastload, so each has a JPEG index of its own."""
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    child = context.Process(target=lambda: results.put(_epochs(*arguments)))
    child.start()
    child.join()
    if child.exitcode:
        raise SystemExit(child.exitcode)
    return list(results.get())


def _round(case: str, ms: float, cache: Path) -> list[float]:
    shutil.rmtree(cache, ignore_errors=True)
    stock, uncached = _in_a_new_process(case, ms, 1, None), _in_a_new_process(case, ms, 2, {})
    filling = _in_a_new_process(case, ms, 1, {"cache": cache})
    os.sync()
    return [*stock, uncached[1], *filling, *_in_a_new_process(case, ms, 2, {"cache": cache})]


def _measure(arguments: argparse.Namespace) -> None:
    import torchvision  # noqa: F401 - once, for all the children.

    warnings.simplefilter("ignore")
    root = slow_folder.attach()[0]
    print(f"| Dataset | Round trip | {' | '.join(_COLUMNS)} |\n|---|{'--:|' * (1 + len(_COLUMNS))}")
    for case in arguments.cases:
        for ms in arguments.ms:
            rounds = [_round(case, ms, root.with_name("cache")) for _ in range(arguments.rounds)]
            stock, *ours = map(statistics.median, zip(*rounds, strict=True))
            cells = " | ".join(f"{x:,.0f} ({x / stock:.1f}x)" for x in ours)
            print(f"| {case} | {ms:g} ms | {stock:,.0f} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    photos.add_arguments(parser, images=8192)
    parser.add_argument(
        "--cases", nargs="+", choices=["ImageFolder", "own"], default=["ImageFolder", "own"]
    )
    parser.add_argument("--ms", nargs="+", type=float, default=[0, 20], help="of a round trip")
    parser.add_argument("--format", choices=formats.FORMATS, help="remakes the photos")
    parser.add_argument("--rounds", type=photos.positive, default=3)
    arguments = parser.parse_args()
    if "SLOW_FOLDER" in os.environ:
        return _measure(arguments)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        files, origin = photos.originals(arguments.folder, scratch, arguments.images)
        if arguments.format:
            files = formats.FORMATS[arguments.format].convert(files, scratch / "converted")
        photos.copy(files, scratch / "far", arguments.images)
        os.sync()
        print(f"{arguments.images} distinct files made from {origin}. Images/s:\n", flush=True)
        command = [sys.executable, "-m", "benchmarks.storage.cache", *sys.argv[1:]]
        sys.exit(subprocess.run(command, env=slow_folder.environment(scratch)).returncode)


if __name__ == "__main__":
    main()
