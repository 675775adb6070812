"""Compares a large dataset's files with their fingerprints a batch at a time.

Doing it all at the start would hold up each epoch for seconds, or on a network for minutes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastload._cache.format import identity
from fastload._cache.format.identity import Keys
from fastload._cache.format.location import Location
from fastload._ir.sources import RecordKind, Records, Rows
from fastload._runtime.threads import ThreadPools


@dataclass
class Freshness:
    """Of the files of one dataset that wraps no other."""

    cache: Location
    files: Sequence[str]
    fingerprints: Keys  # Zeros for a file that was gone at the start.
    has_changes: bool = False

    def check(self, records: Records, rows: Rows, pools: ThreadPools) -> dict[str, str]:
        """Takes away the record of each of these files that has changed. Gives notices by topic."""
        files = self.files
        found = pools.fingerprints([files[row] for row in rows.tolist()])
        known = self.fingerprints.take(rows, 0)
        differs = identity.differ(found[:, :2].view(np.uint64), known)
        if not differs.any():
            return {}
        warning_log: dict[str, str] = {}
        if len(gone := rows[differs & (found[:, 2] < 0)]):
            warning_log["originals gone"] = gone_warning(self.cache, files[gone[0]])
        if len(changed := rows[differs & (found[:, 2] >= 0)]):
            records["kind"][changed], self.has_changes = RecordKind.FILE, True
            warning_log["changed"] = (
                f"Some files have changed since the cache {self.cache} was built, such as "
                f"{files[changed[0]]}. They are read from their source, which is slower."
            )
        return warning_log


def check_all(
    each: Sequence[tuple[int, Freshness]], records: Records, rows: Rows, pools: ThreadPools
) -> dict[str, str]:
    """Each comes with the first of its rows in a table."""
    warning_log: dict[str, str] = {}
    for start, freshness in each:
        inside = rows[(rows >= start) & (rows < start + len(freshness.files))]
        if len(inside):
            warning_log |= freshness.check(records[start:], inside - start, pools)
    return warning_log


def gone_warning(path: Location, example: str) -> str:
    return (
        f"Some originals are gone, such as {example}. The cache {path} serves them as they were "
        "when it last saw them."
    )
