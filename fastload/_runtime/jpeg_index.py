"""Gives the core its index of JPEG files, which a job's processes on one machine share.

docs/contributing/decoder.md explains the index. It lives in a file without a name, so it ends with
the last process that uses it. A process finds it among the open files of the others.
"""

import contextlib
import functools
import os
import socket
import sys
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import fastload
from fastload import _core
from fastload._runtime import memory
from fastload._runtime.cores import local_ranks
from fastload._runtime.stats import JpegIndexStats

_VARIABLE = "FASTLOAD_JPEG_INDEX_MB"
_SHARE_OF_MEMORY = 1 / 16
_OF_A_JOB = ("MASTER_ADDR", "MASTER_PORT", "SLURM_JOB_ID", "PMIX_NAMESPACE", _VARIABLE)
_PATIENCE_SECONDS = 2.0  # For another process's search.


@functools.cache
def start() -> None:
    """Joins the job's index, or creates it. It takes memory only as it fills."""
    size = budget()
    if size and hasattr(os, "memfd_create"):
        job = repr([fastload.__version__, os.getuid(), *map(os.environ.get, _OF_A_JOB)])
        name = f"fastload-jpeg-index-{zlib.crc32(job.encode()):08x}"
        with contextlib.suppress(OSError), _alone(name):
            descriptor = next(_held_by_others(name), None) or _created(name, size)
            return _core.start_jpeg_index(os.fstat(descriptor).st_size, descriptor)
    _core.start_jpeg_index(size, -1)


def budget() -> int:
    """In bytes, for the machine."""
    if chosen := os.environ.get(_VARIABLE):
        if not chosen.isdecimal():
            raise ValueError(f"{_VARIABLE} is {chosen!r}. Set it to a whole number, or 0 for none.")
        return min(int(chosen) * 10**6, 2**45)
    return int(memory.free_bytes() * _SHARE_OF_MEMORY)


@contextlib.contextmanager
def _alone(name: str) -> Iterator[None]:
    """A lock that needs no file, and that no killed process can leave held."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with socket.socket(socket.AF_UNIX) as lock:
        while local_ranks() > 1 and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                lock.bind(f"\0{name}")
                break
            time.sleep(0.005)
        yield


def _created(name: str, size: int) -> int:
    descriptor = os.memfd_create(name)
    try:
        os.ftruncate(descriptor, size)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _held_by_others(name: str) -> Iterator[int]:
    """A spawned worker has its parent's, and a rank that of any other."""
    data = sys.modules.get("torch.utils.data")
    processes = [Path(f"/proc/{os.getppid()}")] if data and data.get_worker_info() else []
    if local_ranks() > 1:
        processes += Path("/proc").glob("[0-9]*")
    for process in processes:
        with contextlib.suppress(OSError):  # It has ended, or is another user's.
            for link in (process / "fd").iterdir() if process.stat().st_uid == os.getuid() else ():
                with contextlib.suppress(OSError):
                    if os.readlink(link) == f"/memfd:{name} (deleted)":
                        yield os.open(link, os.O_RDWR | os.O_CLOEXEC)


# So that workers fill the index of their parent, which outlasts them.
os.register_at_fork(before=start)


def usage() -> JpegIndexStats:
    return JpegIndexStats(*_core.jpeg_index_usage())
