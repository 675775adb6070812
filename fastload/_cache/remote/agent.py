"""The process that talks to object stores. It ends with the last process that can reach it.

obstore hangs in a forked child once its parent has used it, and loaders fork workers. So the
training process never imports it. Each request arrives as a socket of its own, on standard input.
"""

import contextlib
import functools
import os
import re
import socket
import threading
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from fastload._cache.remote.clients import client_for

# obstore repeats a request that fails. These attempts are for an answer that breaks off.
_ATTEMPTS = 4
_BROKEN_OFF = re.compile(r"(?i)response body|invalid list response|too short")

_clients, _making_a_client = functools.cache(client_for), threading.Lock()

Version = tuple[str | None, str | None]


def get(client: Any, name: str) -> tuple[bytes, Version]:
    result = client.get(name)
    meta = result.meta
    return _whole(result.bytes(), meta["size"]), (meta["e_tag"], meta["version"])


def get_range(client: Any, name: str, offset: int, length: int) -> bytes:
    return _whole(client.get_range(name, start=offset, length=length), length)


def _whole(contents: Any, length: int) -> bytes:
    if len(contents) != length:
        raise OSError("the answer was too short")
    return bytes(contents)


def size(client: Any, name: str) -> int:
    return int(client.head(name)["size"])


def upload(client: Any, name: str, file: Path) -> None:
    client.put(name, file, max_concurrency=4)


def put_if(client: Any, name: str, contents: bytes, current: Version | None) -> Version | None:
    from obstore.exceptions import AlreadyExistsError, PreconditionError

    known = zip(("e_tag", "version"), current or (), strict=False)
    mode = {key: value for key, value in known if value} if current else "create"
    try:
        result = client.put(name, contents, mode=mode, use_multipart=False)
    except (AlreadyExistsError, PreconditionError):
        return None
    return result["e_tag"], result["version"]


def delete(client: Any, name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        client.delete(name)


def names(client: Any, _: str) -> list[str]:
    found = client.list_with_delimiter()
    return [*found["common_prefixes"], *(x["path"] for x in found["objects"])]


def walk(client: Any, _: str, found: list[tuple[str, int, str]]) -> list[tuple[str, int, str]]:
    """Another attempt goes on after what has been `found`."""
    for page in client.list(offset=found[-1][0] if found else None, chunk_size=1000):
        found += [(x["path"], x["size"], f"{x['e_tag']} {x['last_modified']}") for x in page]
    return found


def _answer(descriptor: int) -> None:
    """With the result, and the text of an error or None."""
    with Connection(descriptor) as connection, contextlib.suppress(OSError, EOFError):
        url, request, *arguments = connection.recv()
        answer: tuple[Any, str | None]
        for _ in range(_ATTEMPTS):
            try:
                with _making_a_client:
                    client = _clients(url)
                answer = globals()[request](client, *arguments), None
                break
            except Exception as error:
                answer = None, f"{type(error).__name__}: {error}"
                if not _BROKEN_OFF.search(str(error).partition("\n")[0]):
                    break
        connection.send(answer)


if __name__ == "__main__" and not os.fork():  # So that nobody has to wait for it.
    with socket.socket(fileno=0) as requests:
        while descriptors := socket.recv_fds(requests, 1, 1)[1]:
            threading.Thread(target=_answer, args=descriptors, daemon=True).start()
    os._exit(0)
