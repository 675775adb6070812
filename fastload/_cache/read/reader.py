"""Reads a cache's images by their originals' paths, with no need of the originals."""

import io
import os
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from fastload._cache.format import container, identity, legacy, listings, manifest, names, shards
from fastload._cache.format.catalog import Catalog
from fastload._cache.format.identity import Keys
from fastload._cache.format.location import Location
from fastload._cache.format.manifest import File, Listing, Manifest
from fastload._cache.format.maps import Maps
from fastload._cache.format.settings import FILES, Settings
from fastload._ir.errors import CacheError, Unsupported
from fastload._ir.operations import Size
from fastload._ir.sources import Records
from fastload._runtime import pillow

T = TypeVar("T")


class Reader:
    def __init__(
        self, path: Location, settings: Settings | None, paths: list[str], digests: Keys
    ) -> None:
        """Without `settings`, each image has its best record. Raises CacheError."""
        self.paths = paths
        self._path, self._settings, self._digests = path, settings, digests
        self._places = {file: place for place, file in enumerate(paths)}
        self._mapped: tuple[list[str], Records, Maps] | None = None
        manifest.consistently(path, self._open)

    def _open(self, current: Manifest) -> None:
        catalog = _catalog(self._path, current, self._settings)
        numbers = catalog.table.find(self._digests)
        if (numbers < 0).any():
            if missing := current.missing(self._path):
                raise container.Missing.of(self._path, missing)
            raise CacheError(
                f"The cache {self._path} no longer holds {(numbers < 0).sum():,} images of this "
                f"dataset, such as {self.paths[int(numbers.argmin())]}. Build it again."
            )
        self._catalog, self._numbers = catalog, numbers

    @classmethod
    def of_everything(cls, path: Location) -> "Reader":
        """Every image at its largest size, with those that loaders added. Raises CacheError."""
        files = manifest.consistently(path, lambda current: _every_file(path, current))
        files = {os.path.normpath(file): x for file, x in files.items()}  # As pathlib has a URL.
        paths = sorted(files)
        return cls(path, None, paths, identity.keys_of(files[file] for file in paths))

    def __contains__(self, path: str) -> bool:
        return path in self._places

    def has_shrunk(self) -> bool:
        """Whether any image is smaller than its original."""
        sizes, originals = (self._catalog.column(x) for x in ("size", "original_size"))
        return bool((sizes < originals)[self._numbers].any())

    def count_unshrunk_masks(self, side: int) -> int:
        """Of the images that are kept as their files, and have a longer short side than this."""
        are_files = self._catalog.column("codec") == shards.Codec.FILE
        are_larger = self._catalog.column("size").min(axis=1) > side
        return int((are_files & are_larger)[self._numbers].sum())

    def image(self, path: str) -> Image.Image:
        place = self._places[path]
        shard, row, record = self._retrying(lambda: self._catalog.read(self._numbers[place]))
        settings = shards.record_settings(shard.settings, row["codec"])
        about = shard.file, settings, row["size"].tolist(), row["channels"]
        image = decoded(self._path, *about, shards.file_in(row, record))
        return image if image.mode == "RGB" else image.convert("RGB")

    def records(self, files: list[str]) -> tuple[Records, Maps]:
        """For the native path. The stored images count as the originals, as they do in image()."""
        if self._mapped is None or self._mapped[0] != files or not self._mapped[2].is_intact():
            try:
                places = np.array([self._places[file] for file in files], dtype=np.int64)
            except KeyError as missing:
                raise Unsupported(f"the dataset names {missing}, which the cache lacks.") from None
            records, maps = self._retrying(lambda: self._catalog.map(self._numbers[places]))
            records["original_size"] = records["size"]
            self._mapped = files, records, maps
        return self._mapped[1:]

    def _retrying(self, read: Callable[[], T]) -> T:
        """Compacting, or building a lost shard again, puts the same records into other shards."""
        try:
            return read()
        except container.Missing:
            manifest.consistently(self._path, self._open)
            return read()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_mapped": None}


def decoded(
    path: Location, file: File, settings: Settings, size: Size, channels: int, record: bytes
) -> Image.Image:
    """A record of this shard. Raises CacheError."""
    height, width = size
    if settings.codec == "raw":
        return Image.frombytes("L" if channels == 1 else "RGB", (width, height), record)
    if settings.codec in ("file", "photo"):
        return pillow.open_unpatched(io.BytesIO(record)).convert("RGB")
    try:
        return pillow.decode_tiles(record, height, width)
    except (OSError, Image.DecompressionBombError):
        raise container.damage(path, file.name, "has a record that is no JPEG") from None


def open_dataset(
    path: Location, source: str | None
) -> tuple[Listing, Reader, list[int], list[str]]:
    """The listing that `source` names, and the images, labels and classes of it or of a split."""

    def read(current: Manifest) -> tuple[Listing, listings.Samples, list[str]]:
        listing, split = listings.choose(path, current, source)
        samples = listings.read(path, current, listing)
        if split:
            return listing, *listings.split(path, listing, samples, split)
        return listing, samples, list(listing.classes)

    listing, samples, classes = manifest.consistently(path, read)
    paths = identity.absolute(samples.paths, listings.base_of(listing.roots))
    reader = Reader(path, listing.settings, paths, samples.digests.copy())
    return listing, reader, samples.labels.tolist(), classes


def _catalog(path: Location, current: Manifest, settings: Settings | None) -> Catalog:
    """With FILES, each image has its most faithful record. With None, one built by hand first."""
    if settings and settings != FILES:
        return Catalog.of(path, current, settings)
    by_hand = set() if settings else {x.settings for x in current.builds() if not x.automatic}
    present = current.present(path).shards
    return Catalog(
        path, sorted(present, key=lambda x: (x.settings in by_hand, x.settings.faithfulness()))
    )


def _every_file(path: Location, current: Manifest) -> dict[str, bytes]:
    """The digest of each, by its path."""
    catalog, files = _catalog(path, current, None), dict[str, bytes]()
    if missing := [name for name in current.missing(path) if name.startswith("shard")]:
        raise container.Missing.of(path, missing)

    is_image = np.append(catalog.column("size").all(axis=1), False)

    def add(paths: list[str], digests: Keys, is_listed: bool) -> None:
        held = is_image[catalog.table.find(digests)].tolist()
        for file, digest, is_held in zip(paths, digests, held, strict=True):
            # Where a folder has a finished build, a file that it does not list has been deleted.
            if is_held and (is_listed or not file.startswith(finished)):
                files[file] = digest.tobytes()

    finished = tuple(f"{x.rstrip('/')}/" for listing in current.datasets() for x in listing.roots)
    finished += tuple(f"{x}/" for listing in current.datasets() for x in listing.former_roots)
    for paths, digests in legacy.files(path, catalog.shards):
        add(paths, digests, False)
    for entry in current.names:
        paths = [file for some in names.read_paths(path, entry) for file in some]
        add(identity.absolute(paths, entry.root), names.read_table(path, entry)["digest"], False)
    for listing in current.datasets():
        samples = listings.read(path, current, listing)
        add(
            identity.absolute(samples.paths, listings.base_of(listing.roots)), samples.digests, True
        )
    return files
