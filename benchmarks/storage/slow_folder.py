"""Starts and controls a process in which one folder answers slowly. See slow_folder.c."""

import ctypes
import os
import subprocess
import time
from pathlib import Path


class SlowFolder(ctypes.Structure):
    """The settings and the counters.

    Attributes:
        remember_us: How long the client's caches last.
        inode_offset: Added to each inode number, as when a bucket is mounted again.
        made_up_seconds: Unless it is 0, the date of every file.
        main_trips: The round trips that the first process's main thread has waited for.
    """

    _fields_ = tuple(
        (name, ctypes.c_long)
        for name in (
            *("latency_us", "remember_us", "forget_until_us", "inode_offset", "made_up_seconds"),
            *("opens", "stats", "reads", "trips", "main_trips", "most_at_once"),
        )
    )

    def start_cold(self, milliseconds: float) -> None:
        """Sets the round trip, empties the client's caches and zeroes the counters."""
        self.latency_us, self.remember_us = int(1000 * milliseconds), 3_000_000
        self.forget_until_us = time.monotonic_ns() // 1000
        self.opens = self.stats = self.reads = self.trips = self.main_trips = self.most_at_once = 0


def environment(scratch: Path) -> dict[str, str]:
    """For a process in which `scratch / "far"` is slow."""
    source, library = Path(__file__).with_suffix(".c"), scratch / "slow_folder.so"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
    return os.environ | {"SLOW_FOLDER": str(scratch / "far"), "LD_PRELOAD": str(library)}


def attach() -> tuple[Path, SlowFolder]:
    """In that process."""
    state = ctypes.POINTER(SlowFolder).in_dll(ctypes.CDLL(None), "slow_folder").contents
    return Path(os.environ["SLOW_FOLDER"]), state
