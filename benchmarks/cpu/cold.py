"""Times an epoch from a cache that is not in memory, as every epoch is for one too large for it."""

import argparse
import contextlib
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import fastload
from benchmarks.harness import photos, workloads
from benchmarks.harness.contenders import BATCH_SIZE, CACHE_SIZE, folder_dataset

WAYS = ("warm", "cold, no read-ahead", "cold", "cold, BlockShuffleSampler")


def evict(cache: Path) -> None:
    for file in cache.glob("*.lmdb"):
        with open(file, "rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def speed(cache: Path, transform: Any, batch_size: int, way: str) -> float:
    dataset = fastload.CachedDataset(cache, transform)
    if way == "warm":
        for file in cache.glob("*.lmdb"):
            file.read_bytes()
    else:
        evict(cache)
    sampler = fastload.BlockShuffleSampler(dataset) if "Block" in way else None
    loader = fastload.DataLoader(dataset, batch_size, sampler is None, sampler, device="cpu")
    without = mock.patch("fastload._pipeline.read_ahead.ReadAhead.request", lambda *_: None)
    with without if "no read-ahead" in way else contextlib.nullcontext():
        start = time.perf_counter()
        return sum(len(images) for images, _ in loader) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    photos.add_arguments(parser, images=10_000)
    parser.add_argument("--rounds", type=photos.positive, default=3)
    parser.add_argument(
        "--disk", help="a folder on the disk to measure (default: for temporary files)"
    )
    arguments = parser.parse_args()
    print(f"| Cache | {' | '.join(WAYS)} |\n|---|{'--:|' * len(WAYS)}")
    with tempfile.TemporaryDirectory(dir=arguments.disk) as scratch:
        large, _ = photos.prepare_copies(arguments.folder, Path(scratch, "large"), arguments.images)
        small, _ = workloads.prepare_small(
            arguments.folder, Path(scratch, "small"), 8 * arguments.images
        )
        for root, size, codec, transform, batch_size in [
            (large, CACHE_SIZE, "jpeg", folder_dataset(str(large)).transform, BATCH_SIZE),
            (
                small,
                workloads.SMALL_SIZE,
                "raw",
                workloads.small_transform(),
                workloads.SMALL_BATCH,
            ),
        ]:
            cache = root.with_name("cache")
            count = fastload.build_cache(root, cache, size, codec, progress=False).images
            rounds = [
                [speed(cache, transform, batch_size, way) for way in WAYS]
                for _ in range(arguments.rounds)
            ]
            cells = (f"{statistics.median(speeds):,.0f}" for speeds in zip(*rounds, strict=True))
            print(f"| {codec}, {size}, {count:,} images | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
