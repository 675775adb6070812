"""Changes to a cache's folder. Builders exclude each other with locks, and readers need none."""

import contextlib
import errno
import fcntl
import itertools
import os
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from fastload._cache.format import container, location, manifest
from fastload._cache.format.location import Location
from fastload._cache.format.manifest import FILE_NAME, Manifest
from fastload._cache.remote import leases, staging
from fastload._cache.remote.store import ObjectStore, StoreError
from fastload._ir.errors import CacheError

_WORK = ".fastload-work"  # Locks, and files that are being written.
_MOST_CONFLICTS = 100


class Unwritable(OSError):
    pass


def exists(folder: Location) -> bool:
    """True for a cache, and False for a place for one. Raises CacheError if it is neither."""
    if isinstance(folder, Path) and not os.path.lexists(folder):
        return False
    if isinstance(folder, ObjectStore) or folder.is_dir():
        listed = location.names_in(folder)
        names = {x for x in listed or () if not x.startswith(".")} - {"lost+found"}
        if listed is None or manifest.NAME in names:
            return True
        if not names:
            return False
        if all(map(FILE_NAME.fullmatch, names)):
            raise CacheError(
                f"The cache {folder} has no {manifest.NAME}. If it is being copied, wait for "
                "that. Otherwise delete it and build again."
            )
    raise CacheError(
        f"{folder} exists and is not a cache, so it is left alone. Give a new or an empty folder."
    )


def prepare(folder: Location) -> None:
    """Makes an empty cache, unless there is one. Raises CacheError."""
    if exists(folder):
        manifest.read(folder)
    if isinstance(folder, ObjectStore):
        return update(folder, lambda current: current)
    (folder / _WORK).mkdir(parents=True, exist_ok=True)
    update(folder, lambda current: current)
    for temporary in (folder / _WORK).glob("*.tmp"):
        with lock(folder, temporary.name.partition(".")[0], wait=False) as nobodys:
            if nobodys:
                temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def writing(folder: Location) -> Iterator[None]:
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
            f"The cache {folder} could not be written {cause}. What was finished is kept."
        ) from error


def lock(folder: Location, name: str, wait: bool) -> contextlib.AbstractContextManager[bool]:
    """Yields whether it got the lock. That of a process that is killed is released."""
    if isinstance(folder, ObjectStore):
        return leases.lease(folder, f"{_WORK}/{name}.lock", wait)
    return _file_lock(folder, name, wait)


@contextlib.contextmanager
def _file_lock(folder: Path, name: str, wait: bool) -> Iterator[bool]:
    path = folder / _WORK / f"{name}.lock"
    while True:
        with open(path, "a") as file:
            if not _acquire(file.fileno(), wait, folder):
                yield False
                return
            if not _is_at(file.fileno(), path):  # The last holder removed it while this one waited.
                continue
            process = os.getpid()
            try:
                yield True
            finally:
                if os.getpid() == process:  # A forked child may share the descriptor.
                    path.unlink(missing_ok=True)
                    fcntl.flock(file, fcntl.LOCK_UN)
            return


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False


def _acquire(descriptor: int, wait: bool, folder: Location) -> bool:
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
def temporary(folder: Location, lock_name: str) -> Iterator[Path]:
    """A path to write to while holding a lock. After a kill, the next build removes it."""
    work = staging.folder() if isinstance(folder, ObjectStore) else folder / _WORK
    path = work / f"{lock_name}.{secrets.token_hex(4)}.tmp"
    process = os.getpid()
    try:
        yield path
    finally:
        if os.getpid() == process:
            path.unlink(missing_ok=True)


@contextlib.contextmanager
def draft(folder: Location, lock_name: str, kind: str) -> Iterator[container.Writer]:
    """A new file of this kind, which is gone afterwards unless `update` has taken it."""
    name = f"{kind}-{secrets.token_hex(8)}.lmdb"
    with (
        temporary(folder, lock_name) as path,
        contextlib.closing(container.Writer(path, name)) as writer,
    ):
        yield writer


def update(
    folder: Location,
    change: Callable[[Manifest], Manifest],
    drafts: Sequence[container.Writer] = (),
) -> None:
    """Moves finished drafts into the cache, and replaces the manifest atomically.

    It deletes the files whose entries `change` has removed, and no others.
    """
    replace = _replace_in_store if isinstance(folder, ObjectStore) else _replace_in_folder
    before, after = replace(folder, change, drafts)  # type: ignore[arg-type]
    for name in {x.name for x in before.files()} - {x.name for x in after.files()}:
        location.delete(folder, name)


def _replace_in_store(
    store: ObjectStore, change: Callable[[Manifest], Manifest], drafts: Sequence[container.Writer]
) -> tuple[Manifest, Manifest]:
    """With a conditional write, which fails if another builder has been quicker."""
    for writer in drafts:
        store.upload(writer.name, writer.path)
    added, last = {writer.name for writer in drafts}, None
    for attempt in itertools.count():
        try:
            contents, version = store.get(manifest.NAME)
            before = manifest.decode(store, contents)
        except FileNotFoundError:
            before, version = Manifest(), None
        if last and added & {file.name for file in before.files()}:  # Only the answer was lost.
            break
        last = before, change(before)
        if (version and last[1] == before) or store.put_if(
            manifest.NAME, last[1].encode(), version
        ):
            break
        if attempt == _MOST_CONFLICTS:
            raise StoreError(
                f"{store}/{manifest.NAME} could not be replaced: the store refuses each "
                "conditional write. Build the cache in a folder, and copy that to the store."
            )
        time.sleep(secrets.randbelow(20 << min(attempt, 6)) / 1000)
    assert last
    return last


def _replace_in_folder(
    folder: Path, change: Callable[[Manifest], Manifest], drafts: Sequence[container.Writer]
) -> tuple[Manifest, Manifest]:
    with lock(folder, "manifest", wait=True), temporary(folder, "manifest") as next_manifest:
        before = manifest.read(folder) if exists(folder) else None
        after = change(before or Manifest())
        if after == before:
            return after, after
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
        return before or after, after


def strays(folder: Location, current: Manifest) -> list[str]:
    """A cache's files that the manifest does not name, as a killed builder may leave."""
    named = {file.name for file in current.files()}
    return sorted(
        x for x in location.names_in(folder) or () if FILE_NAME.fullmatch(x) and x not in named
    )


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # Some file systems cannot sync a folder.
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
