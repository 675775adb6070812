"""What `fastload run` prints about each image loader."""

import functools
import multiprocessing.util
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fastload._compile.datasets.tree import innermost
from fastload._pipeline.explanation import Explanation
from fastload._runtime.cores import rank_and_world
from fastload._runtime.stats import Meter
from fastload._runtime.warning_log import users_line
from fastload._tools.verify.api import verify


@dataclass
class _Entry:
    """For all loaders that look alike, since many scripts make theirs anew in each epoch."""

    explain: Callable[[], Explanation] | None = None  # Of the latest epoch.
    verdict: str = ""
    meters: list[Meter] = field(default_factory=list)


def note_epoch(
    loader: Any,
    meter: Meter,
    explain: Callable[[], Explanation],
    verifies: bool,
    pictures: str | None,
) -> None:
    entries, is_first_rank = _entries(os.getpid()), rank_and_world()[0] == 0
    title = f"{_name(loader)}, read at {users_line()}"
    entry = entries.get(key := (title, explain()._steps)) or _Entry()
    if verifies and not entry.verdict:  # On every rank, since they may build a cache together.
        result = verify(loader)
        entry.verdict = str(result).splitlines()[0]
        if is_first_rank:
            _say(title, str(result))
        if is_first_rank and pictures:
            Path(pictures).mkdir(parents=True, exist_ok=True)
            name = re.sub(r"\W+", "-", f"{len(entries) + 1} {title.split()[0]}")
            _say(title, f"Saved {result.save(Path(pictures, f'{name}.png'))}.")
    entries[key] = entry
    if is_first_rank:
        entry.explain = explain
        entry.meters.append(meter)


@functools.cache
def _entries(process: int) -> dict[tuple[str, str], _Entry]:
    entries: dict[tuple[str, str], _Entry] = {}
    # Unlike atexit, this also runs at the end of a forked rank.
    multiprocessing.util.Finalize(None, _print, (entries,), exitpriority=0)
    return entries


def _name(loader: Any) -> str:
    dataset = loader.dataset
    try:
        count = f" of {len(dataset):,}"
    except (TypeError, NotImplementedError):
        count = ""
    return f"{type(innermost(dataset)[0]).__name__}{count}"


def _print(entries: dict[tuple[str, str], _Entry]) -> None:
    sys.stdout.flush()
    for (title, _), entry in entries.items():
        passes = [x for meter in entry.meters if (x := meter.stats({})).batches]
        if passes:
            images, seconds = sum(x.images for x in passes), sum(x.seconds for x in passes)
            waited = sum(x.wait_fraction * x.seconds for x in passes) / seconds
            speed = (
                f"{images:,} samples in {len(passes)} pass{'es' * (len(passes) > 1)}, at "
                f"{images / seconds:,.0f} images/s. The loop waited {waited:.0%} of the time."
            )
            brief = entry.explain()._brief if entry.explain else ""
            _say(title, "\n".join(filter(None, [speed, brief, entry.verdict])))


def _say(title: str, text: str) -> None:
    lines = "".join(f"\n  {line}" for line in text.splitlines())
    print(f"fastload: {title}{lines}", file=sys.stderr, flush=True)
