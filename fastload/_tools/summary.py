"""What `fastload run` prints and saves about each image loader."""

import dataclasses
import fcntl
import functools
import json
import multiprocessing.util
import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fastload._compile.datasets.tree import innermost
from fastload._pipeline.explanation import Explanation
from fastload._runtime.cores import rank_and_world
from fastload._runtime.stats import Meter
from fastload._runtime.versions import versions_in_use
from fastload._runtime.warning_log import users_line
from fastload._tools.compare import Comparison, compare
from fastload._tools.verify.api import Verification, verify


@dataclass
class _Entry:
    """For all loaders that look alike, since many scripts make theirs anew in each epoch."""

    dataset: str
    line: str
    explain: Callable[[], Explanation]  # Of the latest epoch.
    verification: Verification | None = None
    comparison: Comparison | None = None
    meters: list[Meter] = field(default_factory=list)

    @property
    def verdict(self) -> str:
        return "" if self.verification is None else str(self.verification).splitlines()[0]

    def say(self, *texts: object) -> None:
        lines = "".join(f"\n  {line}" for x in texts for line in str(x).splitlines())
        print(f"fastload: {self.dataset}, read at {self.line}{lines}", file=sys.stderr, flush=True)


def note_epoch(
    settings: Mapping[str, Any], loader: Any, meter: Meter, explain: Callable[[], Explanation]
) -> None:
    """`settings` are the flags of `fastload run`."""
    entries, is_first_rank = _entries(os.getpid(), settings["json"]), rank_and_world()[0] == 0
    new = _Entry(_name(loader), users_line(), explain)
    entry = entries.setdefault((new.dataset, new.line, explain()._steps), new)
    if entry is new and settings["verify"]:  # On every rank, as they share the cores and a cache.
        entry.verification = verify(loader)
        entry.comparison = compare(loader) if settings["compare"] else None
        if is_first_rank:
            entry.say(entry.verification, entry.comparison or "")
        if is_first_rank and (pictures := settings["pictures"]):
            Path(pictures).mkdir(parents=True, exist_ok=True)
            name = re.sub(r"\W+", "-", f"{len(entries)} {entry.dataset.split()[0]}")
            entry.say(f"Saved {entry.verification.save(Path(pictures, f'{name}.png'))}.")
        meter.restart()
    if is_first_rank:
        entry.explain = explain
        entry.meters.append(meter)


@functools.cache
def _entries(process: int, path: str | None) -> dict[tuple[str, ...], _Entry]:
    entries: dict[tuple[str, ...], _Entry] = {}
    # Unlike atexit, this also runs at the end of a forked rank.
    multiprocessing.util.Finalize(None, _finish, (entries, path), exitpriority=0)
    return entries


def _name(loader: Any) -> str:
    dataset = loader.dataset
    try:
        count = f" of {len(dataset):,}"
    except (TypeError, NotImplementedError):
        count = ""
    return f"{type(innermost(dataset)[0]).__name__}{count}"


def _finish(entries: dict[tuple[str, ...], _Entry], path: str | None) -> None:
    sys.stdout.flush()
    records = [record for entry in entries.values() if (record := _report(entry))]
    if path and records:
        _add_to(path, records)


def _report(entry: _Entry) -> dict[str, Any] | None:
    """Prints the entry, and returns it as plain data. None if it gave no batch."""
    passes = [x for meter in entry.meters if (x := meter.stats({})).batches]
    if not passes:
        return None
    images, seconds = sum(x.images for x in passes), sum(x.seconds for x in passes)
    waited = sum(x.wait_fraction * x.seconds for x in passes) / seconds
    explanation = entry.explain()
    entry.say(
        f"{images:,} samples in {len(passes)} pass{'es' * (len(passes) > 1)}, at "
        f"{images / seconds:,.0f} images/s. The loop waited {waited:.0%} of the time.",
        explanation._brief,
        entry.verdict,
        entry.comparison or "",
    )
    verification = entry.verification
    return {
        "dataset": entry.dataset,
        "line": entry.line,
        "engine": explanation.engine,
        "exactness": explanation._exactness.name,
        "images": images,
        "passes": len(passes),
        "images_per_second": images / seconds,
        "wait_fraction": waited,
        "verify": None if verification is None else {"ok": verification.ok, "text": entry.verdict},
        "compare": entry.comparison and dataclasses.asdict(entry.comparison),
        "explain": str(explanation),
    }


def _add_to(path: str, records: list[dict[str, Any]]) -> None:
    """A shell script may run several Python processes, and each adds its loaders."""
    with open(path, "a+", encoding="utf-8") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        earlier = json.loads(file.read() or "{}").get("loaders", [])
        file.truncate(0)
        json.dump({"versions": versions_in_use(), "loaders": earlier + records}, file, indent=2)
