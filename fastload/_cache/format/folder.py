"""Changes to a cache's folder. Builders exclude each other with locks; readers need none."""

import contextlib
import errno
import fcntl
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from fastload._cache.format import container, manifest
from fastload._cache.format.manifest import FILE_NAME, Manifest
from fastload._ir.sources import CacheError

_WORK = ".fastload-work"  # Locks, and files that are being written.


class Unwritable(OSError):
    pass


def exists(folder: Path) -> bool:
    """True for a cache, and False for a place for one. Raises CacheError if it is neither."""
    if not os.path.lexists(folder):
        return False
    if folder.is_dir():
        names = {x for x in os.listdir(folder) if not x.startswith(".")} - {"lost+found"}
        if not names or manifest.NAME in names:
            return bool(names)
        if all(map(FILE_NAME.fullmatch, names)):
            raise CacheError(
                f"The cache {folder} has no {manifest.NAME}. If it is being copied, wait for "
                "that. Otherwise delete it and build again."
            )
    raise CacheError(
        f"{folder} exists and is not a cache, so it is left alone. Give a new or an empty folder."
    )


def prepare(folder: Path) -> None:
    """Makes an empty cache, unless there is one. Raises CacheError."""
    if exists(folder):
        manifest.read(folder)
    (folder / _WORK).mkdir(parents=True, exist_ok=True)
    update(folder, lambda current: current)
    for temporary in (folder / _WORK).glob("*.tmp"):
        with lock(folder, temporary.name.partition(".")[0], wait=False) as nobodys:
            if nobodys:
                temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Raises Unwritable, with the cause and its remedy, for what the file system refuses."""
    try:
        yield
    except Unwritable:
        raise
    except OSError as error:
        cause = f"({error}). Use a folder that you may write to"
        if error.errno == errno.ENOSPC:
            cause = "because its disk is full. Free some space, or use another disk"
        elif error.errno == errno.EDQUOT:
            cause = "because your disk quota is used up. Free some space, or use another disk"
        raise Unwritable(
            f"The cache {folder} could not be written {cause}. What was finished is kept for the "
            "next build."
        ) from error


@contextlib.contextmanager
def lock(folder: Path, name: str, wait: bool) -> Iterator[bool]:
    """Yields whether it got the lock. The kernel releases the lock of a process that is killed."""
    path = folder / _WORK / f"{name}.lock"
    while True:
        with open(path, "a") as file:
            if not _acquire(file.fileno(), wait, folder):
                yield False
                return
            if not _is_at(file.fileno(), path):  # The last holder removed it while this one waited.
                continue
            try:
                yield True
            finally:
                path.unlink(missing_ok=True)
                fcntl.flock(file, fcntl.LOCK_UN)  # A forked child may share the descriptor.
            return


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False


def _acquire(descriptor: int, wait: bool, folder: Path) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            raise
        raise CacheError(
            f"The file system of {folder} has no locks, which building needs. "
            "Build the cache on a local disk and copy it there: reading needs none."
        ) from error
    return True


@contextlib.contextmanager
def temporary(folder: Path, lock_name: str) -> Iterator[Path]:
    """A path to write to while holding a lock. After a kill, the next build removes it."""
    path = folder / _WORK / f"{lock_name}.{secrets.token_hex(4)}.tmp"
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def draft(folder: Path, lock_name: str, kind: str) -> Iterator[container.Writer]:
    """A new file of this kind, which is gone afterwards unless `update` has taken it."""
    name = f"{kind}-{secrets.token_hex(8)}.lmdb"
    with (
        temporary(folder, lock_name) as path,
        contextlib.closing(container.Writer(path, name)) as writer,
    ):
        yield writer


def update(
    folder: Path, change: Callable[[Manifest], Manifest], drafts: Sequence[container.Writer] = ()
) -> None:
    """Moves finished drafts into the cache, and replaces the manifest atomically.

    It deletes the files whose entries `change` has removed, and no others.
    """
    with lock(folder, "manifest", wait=True), temporary(folder, "manifest") as next_manifest:
        before = manifest.read(folder) if exists(folder) else None
        after = change(before or Manifest())
        if after == before:
            return
        with open(next_manifest, "wb") as file:
            file.write(after.encode())
            file.flush()
            os.fsync(file.fileno())
        for writer in drafts:
            writer.path.rename(folder / writer.name)
        if drafts:
            _sync(folder)
        next_manifest.replace(folder / manifest.NAME)
        _sync(folder)
        kept = {file.name for file in after.files()}
        for old in before.files() if before else ():
            if old.name not in kept:
                (folder / old.name).unlink(missing_ok=True)


def strays(folder: Path, current: Manifest) -> list[str]:
    """A cache's files that the manifest does not name, as a killed builder may leave."""
    named = {file.name for file in current.files()}
    return sorted(x for x in os.listdir(folder) if FILE_NAME.fullmatch(x) and x not in named)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # Some file systems cannot sync a folder.
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
