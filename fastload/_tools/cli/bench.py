"""`fastload bench`"""

import argparse
import dataclasses
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from fastload._device import cuda
from fastload._runtime.cores import usable_cores
from fastload._tools.cli import contest, photos
from fastload._tools.diagnose.page import duration, printable
from fastload._tools.diagnose.text import bar

_GENERATED = 96
_LISTED = 5


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("bench", help="time torch's loader and fastload's engines")
    add, cores = parser.add_argument, usable_cores()
    add("folder", metavar="DIR", nargs="?", help="a folder of images (default: generated photos)")
    for flag, least, default, text in [
        ("--images", 1, min(512 * cores, 16384), "in an epoch"),
        ("--batch-size", 1, 64, "images in a batch"),
        ("--size", 1, 224, "of RandomResizedCrop"),
        ("--workers", 0, cores, "of torch's loader"),
        ("--epochs", 1, 3, "that are timed"),
    ]:
        add(
            flag,
            type=_from(least),
            default=default,
            metavar="N",
            help=f"{text} (default: {default})",
        )
    add("--device", choices=["cpu", "cuda"], help="where batches go (default: a GPU, if any)")
    add("--json", action="store_true", help="print the results as JSON")
    parser.set_defaults(run=_bench)


def _from(least: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} up")
        return int(text)

    return number


def _bench(options: argparse.Namespace) -> int:
    if options.device == "cuda" and not cuda.available():
        raise ValueError("--device cuda needs a GPU, and torch finds none. See `fastload doctor`.")
    options.device = options.device or ("cuda" if cuda.available() else "cpu")
    names = [field.name for field in dataclasses.fields(contest.ContestSettings)]
    settings = contest.ContestSettings(**{name: getattr(options, name) for name in names})
    with tempfile.TemporaryDirectory(prefix="fastload-bench-") as scratch:
        folder = options.folder
        if folder is None:
            _tell("Generating photos")
            folder = photos.generate(Path(scratch, "photos"), min(settings.images, _GENERATED))
        try:
            results = contest.run(folder, Path(scratch), settings, _tell)
        finally:
            _tell("")
    if options.json:
        fields = {**dataclasses.asdict(settings), **dataclasses.asdict(results)}
        print(json.dumps({"folder": options.folder, "cores": usable_cores(), **fields}, indent=2))
    else:
        print("\n".join(map(printable, _lines(options.folder, settings, results))))
    return 1 if any(entry.error for entry in results.entries) else 0


def _tell(progress: str) -> None:
    """On one line of a terminal, which the next replaces."""
    if sys.stderr.isatty():
        print(f"\r\033[K{progress}", end="", file=sys.stderr, flush=True)


def _lines(
    folder: str | None, settings: contest.ContestSettings, results: contest.Results
) -> Iterator[str]:
    origin = "generated photo-like JPEGs" if folder is None else f"files in {folder}"
    yield f"{settings.images:,} images an epoch, from {results.files:,} {origin}."
    yield (
        f"RandomResizedCrop({settings.size}), a flip and normalisation, in batches of "
        f"{settings.batch_size}, to {settings.device}, on {usable_cores()} cores."
    )
    yield ""
    yield f"{'Loader':<32}{'Images/s':>9}{'Speed':>8}"
    fastest = max(entry.images_per_second or 0 for entry in results.entries)
    for entry in results.entries:
        how = f"{settings.workers} workers" if entry.loader == contest.STOCK else entry.engine
        if entry.images_per_second is None:
            yield f"{entry.loader} failed with {entry.error}"
            continue
        speedup = f"{entry.speedup:.1f}x" if entry.speedup else ""
        numbers = f"{entry.images_per_second:>9,.0f}{speedup:>8}"
        title = entry.loader if entry.loader.endswith(f"={how}") else f"{entry.loader} ({how})"
        yield f"{title:<32}{numbers}  {bar(entry.images_per_second / fastest)}"
    yield ""
    yield (
        f"The median of {settings.epochs} epochs, after one that reads the files into memory. "
        f"The cache, which is lossy, took {duration(results.cache_seconds)} to build."
    )
    yield f"Use: {results.line}"
    for file, error in [*results.skipped.items()][:_LISTED]:
        yield f"Skipped {file} ({error})"
    if len(results.skipped) > _LISTED:
        yield f"Skipped {len(results.skipped) - _LISTED:,} more. --json lists them all."
