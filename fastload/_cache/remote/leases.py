"""Locks for a store that has none: an object that is created only if it is not there.

Its holder keeps rewriting it, and one that has stayed the same for a while is taken over. That
needs no common clock. A lease only saves work: the manifest has a conditional write of its own.
"""

import contextlib
import secrets
import threading
import time
from collections.abc import Iterator

from fastload._cache.remote.store import ObjectStore, StoreError, Version

EXPIRY_SECONDS = 15.0
_RENEWALS, _POLLS = 5, 50  # In that time.

_first_seen: dict[tuple[str, str], tuple[bytes, float]] = {}  # Of others' leases, by their names.


class _Lease:
    def __init__(self, store: ObjectStore, name: str) -> None:
        self._store, self._name = store, name
        self._owner = secrets.token_hex(8).encode()
        self._version: Version | None = None

    def take(self) -> bool:
        if self._write(None):
            return True
        try:
            contents, version = self._store.get(self._name)
        except FileNotFoundError:
            return self._write(None)
        if contents.startswith(self._owner):  # The answer to its own write was lost.
            self._version = version
            return True
        key, now = (self._store.url, self._name), time.monotonic()
        if _first_seen.setdefault(key, (contents, now))[0] != contents:
            _first_seen[key] = contents, now
        return now - _first_seen[key][1] > EXPIRY_SECONDS and self._write(version)

    def renew_until(self, ended: threading.Event) -> None:
        while not ended.wait(EXPIRY_SECONDS / _RENEWALS):
            with contextlib.suppress(StoreError, FileNotFoundError):
                if not self._write(self._version) and (version := self._own_version()):
                    self._version = version

    def release(self) -> None:
        with contextlib.suppress(StoreError, FileNotFoundError):  # Then it expires.
            if self._own_version():
                self._store.delete(self._name)

    def _own_version(self) -> Version | None:
        contents, version = self._store.get(self._name)
        return version if contents.startswith(self._owner) else None

    def _write(self, current: Version | None) -> bool:
        contents = self._owner + secrets.token_hex(8).encode()
        if version := self._store.put_if(self._name, contents, current):
            self._version = version
        return version is not None


@contextlib.contextmanager
def lease(store: ObjectStore, name: str, wait: bool) -> Iterator[bool]:
    """Yields whether it got the lease."""
    held = _Lease(store, name)
    while not held.take():
        if not wait:
            yield False
            return
        time.sleep(EXPIRY_SECONDS / _POLLS)
    ended = threading.Event()
    renewing = threading.Thread(target=held.renew_until, args=[ended], name="fastload", daemon=True)
    renewing.start()
    try:
        yield True
    finally:
        ended.set()
        renewing.join()
        held.release()
