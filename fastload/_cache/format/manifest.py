"""The manifest: the one file of a cache that changes, and the only one that says what it holds."""

import dataclasses
import functools
import json
import os
import re
import typing
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from fastload._cache.format import location
from fastload._cache.format.location import Location
from fastload._cache.format.settings import Settings
from fastload._cache.remote import urls
from fastload._ir.errors import CacheError

T = TypeVar("T")

NAME = "manifest.json"
FORMAT = "fastload-cache"
VERSION = 3
FILE_NAME = re.compile(r"(shard|listing|names)-[0-9a-f]{16}\.lmdb")


@dataclass(frozen=True)
class Extent:
    """Where a value lies in an LMDB file."""

    offset: int
    bytes: int
    crc32: int


@dataclass(frozen=True)
class File:
    name: str
    bytes: int
    crc32: int
    values: dict[str, Extent]  # By key, except the blocks of records.


@dataclass(frozen=True)
class Shard:
    """Records, each known by the digest of its original."""

    file: File
    settings: Settings
    records: int
    from_memory: bool = False  # Its originals were no files, so no name leads to them.
    automatic: bool = True  # Unless a person chose the settings for a dataset of their own.
    # Only in a shard of format 1, whose records are known by their paths under this folder.
    root: str = ""
    witness: tuple[str, ...] = ()  # The path and SHA-256 of one original, in case the folder moves.


@dataclass(frozen=True)
class Names:
    """The path, the fingerprint and the digest of files under one folder."""

    file: File
    root: str
    files: int
    working_folder: str  # Where the relative paths of a dataset led from.
    former_roots: tuple[str, ...] = ()  # Where the same files have been.


@dataclass(frozen=True)
class Listing:
    """A finished build: the images that make up a dataset, in order, with their labels."""

    file: File
    settings: Settings
    roots: tuple[str, ...]
    classes: tuple[str, ...]
    images: int
    skipped: int
    automatic: bool  # A loader chose the settings, not a person.
    replaced: bool = False  # By a build that lacks some of its images.
    former_roots: tuple[str, ...] = ()
    shards: tuple[str, ...] = ()  # Only in a listing of format 1, which names records by place.


Entry = Shard | Names | Listing


@dataclass(frozen=True)
class Manifest:
    shards: tuple[Shard, ...] = ()
    listings: tuple[Listing, ...] = ()
    names: tuple[Names, ...] = ()
    version: int = field(default=VERSION, compare=False)  # As it was read.

    def files(self) -> list[File]:
        entries: list[Entry] = [*self.shards, *self.listings, *self.names]
        return [entry.file for entry in entries]

    def missing(self, folder: Location) -> list[str]:
        """The files that are not there now. A copy may be under way, so their entries stay."""
        if (names := location.names_in(folder)) is None:
            return []
        present = set(names)
        return [file.name for file in self.files() if file.name not in present]

    def present(self, folder: Location) -> "Manifest":
        return self.without(self.missing(folder)) if self.files() else self

    def without(self, files: typing.Container[str]) -> "Manifest":
        return Manifest(
            tuple(x for x in self.shards if x.file.name not in files),
            tuple(x for x in self.listings if x.file.name not in files),
            tuple(x for x in self.names if x.file.name not in files),
        )

    def plus(self, entry: Entry) -> "Manifest":
        kind = {Shard: "shards", Listing: "listings", Names: "names"}[type(entry)]
        longer: dict[str, Any] = {kind: (*getattr(self, kind), entry)}
        return dataclasses.replace(self, **longer)

    def datasets(self) -> list[Listing]:
        return [listing for listing in self.listings if not listing.replaced]

    def builds(self) -> list[Listing | Shard]:
        """Those whose settings a loader may take for its own."""
        return [*self.datasets(), *(shard for shard in self.shards if not shard.automatic)]

    def encode(self) -> bytes:
        """The checksum covers the bytes of the file itself, from its second line on."""
        fields = {"format": FORMAT, **dataclasses.asdict(self), "version": VERSION}
        body = json.dumps(fields, indent=1).removeprefix("{\n").encode() + b"\n"
        return _first_line(body) + body


def _first_line(body: bytes) -> bytes:
    return b'{"crc32": %d,\n' % zlib.crc32(body)


def read(folder: Location) -> Manifest:
    """Raises CacheError."""
    try:
        contents = location.read_whole(folder, NAME)
    except (FileNotFoundError, NotADirectoryError):
        is_gone = isinstance(folder, Path) and not folder.exists()
        problem = "does not exist" if is_gone else f"has no {NAME}"
        raise CacheError(
            f"{folder} is not a cache: it {problem}. Build one with: fastload cache build SRC DST"
        ) from None
    return decode(folder, contents)


def decode(folder: Location, contents: bytes) -> Manifest:
    """Raises CacheError."""
    try:
        fields = json.loads(contents)
        if fields["format"] == FORMAT and fields["version"] > VERSION:
            raise CacheError(
                f"The cache {folder} has format version {fields['version']}, and this fastload "
                f"reads up to {VERSION}. Upgrade fastload, or build a cache in another folder."
            )
        body = contents.partition(b"\n")[2]
        if fields.pop("format") == FORMAT and contents == _first_line(body) + body:
            del fields["crc32"]
            return _checked(_decoded(Manifest, fields))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    raise CacheError(
        f"The cache {folder} has a damaged {NAME}, or is some other program's folder. If it is "
        "being copied, wait for that. If it is a cache, delete it and build it again. Otherwise "
        "use another folder."
    )


def consistently(folder: Location, use: Callable[[Manifest], T]) -> T:
    """Starts again if a builder has meanwhile replaced a file that `use` needs."""
    while True:
        current = read(folder)
        try:
            return use(current)
        except CacheError:
            if read(folder) == current:
                raise


_types_of = functools.cache(typing.get_type_hints)


def _decoded(kind: Any, value: Any) -> Any:
    """Raises ValueError, LookupError, TypeError or AttributeError unless it is of that type."""
    if kind in (int, bool, str):
        if type(value) is not kind or (kind is int and not 0 <= value < 2**60):
            raise ValueError(value)
        return value
    if dataclasses.is_dataclass(kind):
        make: Any = kind
        return make(**{name: _decoded(_types_of(make)[name], x) for name, x in value.items()})
    if typing.get_origin(kind) is dict:
        return {key: _decoded(typing.get_args(kind)[1], x) for key, x in value.items()}
    if type(value) is not list:
        raise ValueError(value)
    return tuple(_decoded(typing.get_args(kind)[0], x) for x in value)


def _checked(manifest: Manifest) -> Manifest:
    """Raises ValueError."""
    files = manifest.files()
    folders = [x.root for x in manifest.shards if x.root]
    folders += [root for x in manifest.names for root in (x.root, *x.former_roots)]
    folders += [root for x in manifest.listings for root in (*x.roots, *x.former_roots)]
    entries: list[Shard | Listing] = [*manifest.shards, *manifest.listings]
    if not (
        all(FILE_NAME.fullmatch(file.name) for file in files)
        and len({file.name for file in files}) == len(files)
        and all(x.offset + x.bytes <= file.bytes for file in files for x in file.values.values())
        and all(os.fsencode(x).startswith(b"/") or urls.is_url(x) for x in folders)
        and not any("\0" in root for root in folders)
        and all(shard.records < shard.file.bytes for shard in manifest.shards)
        and all(entry.settings.is_valid() for entry in entries)
        and all(len(shard.witness) == 2 for shard in manifest.shards if shard.root)
        and all(x.roots and x.images for x in manifest.listings)
    ):
        raise ValueError("the entries are not valid")
    return manifest
