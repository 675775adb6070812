"""Where a cache is: in a folder, or under a URL. These are the ways to reach its files."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from fastload._cache.remote import staging, urls
from fastload._cache.remote.store import ObjectStore, Refused

Location = Path | ObjectStore


def location_of(given: Any, argument: str = "path", folder: str = "") -> Location:
    """A relative path starts at `folder`, or else at the working folder. Raises ValueError."""
    if isinstance(given, ObjectStore):
        return given
    if urls.is_url(given):
        if not given.startswith("file://"):
            return ObjectStore(urls.checked(given, argument))
        given = unquote(urlsplit(given).path)
    if not isinstance(given, str | os.PathLike) or not os.fspath(given):
        raise ValueError(f"{argument}={given!r} is not valid. Use the path of a folder, or a URL.")
    if os.fspath(given).startswith(("s3:/", "gs:/", "az:/")):
        raise ValueError(f"{argument}={given!r} is not valid. Give a URL as a str, with its //.")
    return Path(os.path.abspath(os.path.join(folder, os.path.expanduser(given))))


def is_remote(location: Location) -> bool:
    """Whether what is read of it is worth keeping on a local disk."""
    return isinstance(location, ObjectStore) or staging.is_on_a_network(location)


def names_in(location: Location) -> list[str] | None:
    """None where the store does not tell. Raises OSError or CacheError."""
    if isinstance(location, Path):
        return os.listdir(location)
    try:
        return location.names() if location.can_list else None
    except Refused:  # Reading needs no listing.
        return None


def read_whole(location: Location, name: str) -> bytes:
    """Raises OSError or CacheError."""
    return (location / name).read_bytes() if isinstance(location, Path) else location.get(name)[0]


def read_range(location: Location, name: str, offset: int, length: int) -> bytes:
    """Raises OSError or CacheError."""
    if isinstance(location, ObjectStore):
        return location.get_range(name, offset, length)
    with open(os.path.join(location, name), "rb") as stream:
        stream.seek(offset)
        return stream.read(length)


def size_of(location: Location, name: str) -> int:
    """Raises OSError or CacheError."""
    if isinstance(location, ObjectStore):
        return location.size(name)
    return os.stat(os.path.join(location, name)).st_size


def delete(location: Location, name: str) -> None:
    if isinstance(location, ObjectStore):
        location.delete(name)
    else:
        (location / name).unlink(missing_ok=True)
