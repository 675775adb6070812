"""The objects under one URL."""

import atexit
import contextlib
import importlib.util
import os
import re
import socket
import subprocess
import sys
import threading
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from fastload._ir.errors import CacheError

Version = tuple[str | None, str | None]  # Of an object, for a conditional write.

_SETTING = re.compile(r"(?i)(AWS|GOOGLE|AZURE)_|.*_PROXY$|HOME$")


class StoreError(CacheError):
    """A request has failed for good."""


class Refused(StoreError):
    """The credentials do not allow the request."""


class Listed(NamedTuple):
    name: str
    bytes: int
    stamp: str  # Changes whenever the object is written.


class _Agent:
    """The way to the process of agent.py, which forked children share."""

    def __init__(self) -> None:
        self._requests: socket.socket | None = None
        self._settings: dict[str, str] = {}
        self.reset_lock()

    def reset_lock(self) -> None:
        self._lock = threading.Lock()

    def follow_environment(self) -> None:
        """The next request starts another agent, if the stores' variables have changed."""
        settings = {name: x for name, x in os.environ.items() if _SETTING.match(name)}
        if settings != self._settings:
            self._settings = settings
            self.close()

    def close(self) -> None:
        with self._lock:
            if self._requests:
                self._requests.close()
            self._requests = None

    def ask(self, request: tuple[Any, ...]) -> tuple[Any, str | None]:
        for _ in range(2):  # It may have been killed.
            ours, theirs = socket.socketpair()
            with Connection(ours.detach()) as connection, contextlib.suppress(OSError, EOFError):
                with theirs, self._lock:
                    self._requests = self._requests or _start_agent()
                    socket.send_fds(self._requests, [b"."], [theirs.fileno()])
                connection.send(request)
                return connection.recv()  # type: ignore[no-any-return]
            self.close()
        return None, "the process that talks to the store has ended"


def _start_agent() -> socket.socket:
    ours, theirs = socket.socketpair()
    with theirs:
        subprocess.run(
            [sys.executable, "-m", f"{__package__}.agent"],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for the training process.
        )
    return ours


_agent = _Agent()
atexit.register(_agent.close)
os.register_at_fork(after_in_child=_agent.reset_lock)


@dataclass(frozen=True)
class ObjectStore:
    """Its methods raise FileNotFoundError for an object that is not there, or StoreError."""

    url: str

    def __post_init__(self) -> None:
        for package in ("obstore", "botocore")[: 1 + self.url.startswith("s3")]:
            if not importlib.util.find_spec(package):
                raise ImportError(
                    f"{self.url} needs {package}. Install fastload with its extra `remote`."
                )
        _agent.follow_environment()

    def __str__(self) -> str:
        return self.url

    @property
    def can_list(self) -> bool:
        return not self.url.startswith("http")

    def get(self, name: str) -> tuple[bytes, Version]:
        return self._request("read", "get", name)  # type: ignore[no-any-return]

    def get_range(self, name: str, offset: int, length: int) -> bytes:
        return self._request("read", "get_range", name, offset, length) if length else b""

    def size(self, name: str) -> int:
        return int(self._request("read", "size", name))

    def upload(self, name: str, file: Path) -> None:
        """The object appears whole, or not at all."""
        self._request("written", "upload", name, file)

    def put_if(self, name: str, contents: bytes, current: Version | None) -> Version | None:
        """Writes it unless it has changed since `current`, or with None unless it exists.

        None is also the result of a write that took effect, if its answer was lost.
        """
        return self._request("written", "put_if", name, contents, current)  # type: ignore[no-any-return]

    def delete(self, name: str) -> None:
        self._request("deleted", "delete", name)

    def names(self) -> list[str]:
        """Of what is directly under the URL."""
        return list(self._request("listed", "names", ""))

    def walk(self) -> list[Listed]:
        """All objects under the URL."""
        return [*map(Listed._make, self._request("listed", "walk", "", []))]

    def _request(self, done: str, request: str, name: str, *arguments: Any) -> Any:
        result, cause = _agent.ask((self.url, request, name, *arguments))
        if cause:
            raise _failure(f"{self.url}/{name}".rstrip("/"), done, cause)
        return result


def _failure(url: str, done: str, cause: str) -> Exception:
    if cause.startswith("FileNotFoundError") and done == "read":
        return FileNotFoundError(f"{url} does not exist")
    # A store's own message may quote the request, and a request's query may hold a token.
    status = re.search(r"status code: (\d{3}[A-Za-z ]*)", cause)
    said = status[1].strip() if status else re.sub(r"\?\S*", "", cause.partition("\n")[0])[:300]
    if code := re.search(r"<Code>(\w+)</Code>", cause):
        said += f"; {code[1]}"
    text = f"{url} could not be {done} ({said})."
    if said.startswith(("401", "403")):
        return Refused(f"{text} Check your credentials, and that they allow this.")
    if said.startswith(("301", "404")) or "redirect" in said:
        return StoreError(f"{text} Check the bucket's name and its region, as in AWS_REGION.")
    return StoreError(f"{text} Check the network and the store's endpoint, and try again.")
