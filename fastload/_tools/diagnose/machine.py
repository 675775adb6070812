"""Readings of the CPU, memory, disk, network and GPU."""

import contextlib
import os
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from fastload._tools.diagnose.measurements import MachineReading, Usage

_INTERVAL = 0.1


def runnable_seconds() -> float:
    """This thread's time on a core or in the queue for one, which a busy machine does not lower."""
    try:
        queued = int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9
    except OSError:  # Only Linux tells.
        queued = 0
    return time.thread_time() + queued


@dataclass
class ThreadMeter:
    """Adds up the stretches that it times."""

    wall: float = 0
    runnable: float = 0

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        wall, runnable = time.perf_counter(), runnable_seconds()
        yield
        self.runnable += runnable_seconds() - runnable
        self.wall += time.perf_counter() - wall

    @property
    def share(self) -> float:
        return min(self.runnable / self.wall, 1) if self.wall > 0 else 0


def _children_seconds() -> float:
    """Those that have ended are counted by their parents."""
    own = psutil.Process()
    total = sum(own.cpu_times()[2:4])
    for child in own.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += sum(child.cpu_times()[:4])
    return float(total)


class UsageMeter:
    """The CPU that this thread, this process and its workers take from now on."""

    def __init__(self) -> None:
        self._children = _children_seconds()
        self._own = time.perf_counter(), runnable_seconds(), time.process_time()

    def read(self, openings: ThreadMeter) -> Usage:
        """`openings` are the stretches that count apart from the thread's other time."""
        now = time.perf_counter(), runnable_seconds(), time.process_time()
        wall, thread, process = (new - old for new, old in zip(now, self._own, strict=True))
        children = max(_children_seconds() - self._children, 0)
        rest = ThreadMeter(wall - openings.wall, thread - openings.runnable)
        return Usage(rest.share, process / wall, children / wall, openings.share)


def _cpu_share() -> float:
    """How busy the cores that this process may use have been, since this thread last asked."""
    shares = psutil.cpu_percent(percpu=True)
    allowed = os.sched_getaffinity(0) if sys.platform == "linux" else range(len(shares))
    return statistics.fmean([shares[x] for x in allowed if x < len(shares)] or shares) / 100


def _totals() -> tuple[float, float, float]:
    """The time, and the bytes that have come from the disks and from the network."""
    disk = network = 0
    with contextlib.suppress(OSError, NotImplementedError):  # A sandbox may hide the counters.
        disk = getattr(psutil.disk_io_counters(nowrap=False), "read_bytes", 0)
        network = getattr(psutil.net_io_counters(nowrap=False), "bytes_recv", 0)
    return time.perf_counter(), disk, network


@contextlib.contextmanager
def monitoring(gpu_use: Callable[[], float | None]) -> Iterator[list[MachineReading]]:
    """Gives a list that a background thread fills, with one last reading at the end."""
    readings: list[MachineReading] = []
    ended = threading.Event()

    def watch() -> None:
        _cpu_share()  # Its first answer on a thread means nothing.
        before, is_last = _totals(), False
        while not is_last:
            is_last = ended.wait(_INTERVAL)
            now = _totals()
            if readings and now[0] - before[0] < _INTERVAL / 2:  # Too short for the counters.
                return
            disk, network = (max(now[i] - before[i], 0) / (now[0] - before[0]) for i in (1, 2))
            cpu, memory = _cpu_share(), psutil.virtual_memory().percent / 100
            readings.append(MachineReading(now[0], cpu, memory, disk, network, gpu_use()))
            before = now

    thread = threading.Thread(target=watch, name="fastload-monitor", daemon=True)
    thread.start()
    try:
        yield readings
    finally:
        ended.set()
        thread.join(5)
