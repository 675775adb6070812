"""The local folder that keeps what this machine has read of remote caches.

Each remote file has a sparse copy, which all processes fill. Nothing records what a copy holds: a
value is there if it passes its checksum. So no kill, full disk or race can make a copy wrong.
"""

import contextlib
import fcntl
import functools
import getpass
import os
import shutil
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

_FOLDER, _LIMIT = "FASTLOAD_STAGING_DIR", "FASTLOAD_STAGING_GB"
_SHARE_OF_DISK = 0.5
_SUFFIX = ".staged"
_DRAFT_SECONDS = 24 * 3600  # An older draft has been left by a killed builder.
_NETWORKS = (
    *("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "glusterfs", "wekafs", "panfs"),
    *("afs", "davfs", "fuse"),
)
_LOCAL_FUSE = ("fuseblk", "fuse.fuse-overlayfs", "fuse.mergerfs", "fuse.squashfuse")


@functools.lru_cache(maxsize=64)
def is_on_a_network(folder: Path) -> bool:
    import psutil

    real = Path(os.path.realpath(folder))
    mounts = [x for x in psutil.disk_partitions(all=True) if real.is_relative_to(x.mountpoint)]
    kind = max(mounts[::-1], key=lambda x: len(x.mountpoint)).fstype if mounts else ""
    return kind.startswith(_NETWORKS) and kind not in _LOCAL_FUSE


def folder() -> Path:
    """It is made if need be. A home on a network would defeat the purpose. Raises OSError."""
    if chosen := os.environ.get(_FOLDER):
        path = Path(chosen).expanduser().absolute()
    else:
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        path = Path(home, "fastload", "staging")
        if is_on_a_network(path):
            path = Path(tempfile.gettempdir(), f"fastload-staging-{getpass.getuser()}")
    path.mkdir(0o700, parents=True, exist_ok=True)
    if not chosen and path.stat().st_uid != os.getuid():
        raise PermissionError(f"{path} is another user's. Set {_FOLDER} to a folder of your own.")
    return path


def copy_of(name: str, size: int) -> Path | None:
    """The copy of a file with this unique name. None if there is no room, or no folder.

    Raises:
        ValueError: If the limit is set wrongly.
    """
    from filelock import FileLock

    limit = _chosen_limit()
    with contextlib.suppress(OSError):
        path = folder() / f"{name}{_SUFFIX}"
        with FileLock(path.with_name("lock")):
            if not (path.exists() or _make_room(path.parent, size, limit)):
                return None
            with open(path, "ab") as file:
                file.truncate(size)
            os.utime(path)  # For the order of eviction.
            return path
    return None


def write(copy: Path | None, pieces: Iterable[tuple[int, bytes | memoryview]]) -> None:
    """Each at its offset. It does nothing if the copy has been evicted, or the disk is full."""
    if copy:
        with contextlib.suppress(OSError), open(copy, "r+b") as file:
            for offset, contents in pieces:
                os.pwrite(file.fileno(), contents, offset)


def read(copy: Path | None, offset: int, length: int) -> bytes:
    """Whatever is there, which the caller checks."""
    if copy:
        with contextlib.suppress(OSError), open(copy, "rb") as file:
            return os.pread(file.fileno(), length, offset)
    return b""


def _chosen_limit() -> int | None:
    if not (text := os.environ.get(_LIMIT)):
        return None
    if not text.replace(".", "", 1).isdecimal():
        raise ValueError(f"{_LIMIT} is {text!r}. Set it to a number of gigabytes, or 0 for none.")
    return int(float(text) * 1e9)


def _make_room(staging: Path, size: int, limit: int | None) -> bool:
    """Evicts the copies that were used longest ago. Each counts with its full size."""
    for draft in staging.glob("*.tmp"):
        with contextlib.suppress(FileNotFoundError):
            if draft.stat().st_mtime < time.time() - _DRAFT_SECONDS:
                draft.unlink()
    copies = {path: path.stat() for path in staging.glob(f"*{_SUFFIX}")}
    if limit is None:
        taken = sum(512 * x.st_blocks for x in copies.values())
        limit = int(_SHARE_OF_DISK * (shutil.disk_usage(staging).free + taken))
    excess = size + sum(x.st_size for x in copies.values()) - limit
    unused = [x for x in copies if excess > 0 and not _is_mapped(x)]
    if sum(copies[x].st_size for x in unused) < excess:
        return False
    for path in sorted(unused, key=lambda x: copies[x].st_mtime):
        if excess > 0:
            path.unlink()
            excess -= copies[path].st_size
    return True


def _is_mapped(copy: Path) -> bool:
    """A mapping of it holds a shared lock."""
    with open(copy, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
