"""CachedDataset."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import Dataset

from fastload._cache import listings
from fastload._cache.api import cache_path
from fastload._cache.catalog import Maps
from fastload._capture.identity import Unsupported
from fastload._engines import pillow
from fastload._source import Records


class CachedDataset(Dataset[tuple[Any, Any]]):
    """The images of a cache, as an ImageFolder of the resized files would give them.

    It needs no originals. It has ImageFolder's `classes`, `class_to_idx`, `samples`, `imgs` and
    `targets`, and shows the cache as it was when the dataset was made.

    Args:
        path: The cache's folder.
        transform: Applied to each image, which is an RGB PIL image.
        target_transform: Applied to each label.
        source: Where the cache holds several folders: the path of one, or its end, such as "train".
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        *,
        source: str | os.PathLike[str] | None = None,
    ) -> None:
        contents = listings.open_dataset(cache_path(path), (source and os.fspath(source)) or None)
        self.root = path
        self.transform = transform
        self.target_transform = target_transform
        self.classes = list(contents.listing.classes)
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}
        self.targets: list[int] = contents.labels.tolist()
        numbers = contents.numbers.tolist()
        paths = [contents.catalog.paths[number] for number in numbers]
        self.samples = self.imgs = list(zip(paths, self.targets, strict=True))
        self._catalog = contents.catalog
        self._numbers = dict(zip(paths, numbers, strict=True))
        self._mapped: tuple[list[str], Records, Maps] | None = None

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, target = self.samples[index]
        image = self._image(path)
        if self.transform is not None:
            image = self.transform(image)
        if self.target_transform is not None:
            target = self.target_transform(target)
        return image, target

    def _image(self, path: str) -> Image.Image:
        shard, row, record = self._catalog.read(self._numbers[path])
        height, width = row["size"].tolist()
        if shard.settings.codec == "raw":
            return Image.frombytes("RGB", (width, height), record)
        return pillow.decode_tiles(record, height, width)

    def _records(self, files: list[str]) -> tuple[Records, Maps]:
        """For the native path. The stored images count as the originals, as in __getitem__."""
        if self._mapped is None or self._mapped[0] != files:
            try:
                numbers = np.array([self._numbers[file] for file in files], dtype=np.int64)
            except KeyError as missing:
                raise Unsupported(f"`samples` names {missing}, which the cache lacks.") from None
            records, maps = self._catalog.map(numbers)
            records["original_size"] = records["size"]
            self._mapped = files, records, maps
        self._mapped[2].check()
        return self._mapped[1:]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_mapped": None}

    def __repr__(self) -> str:
        return f"CachedDataset({str(self.root)!r}: {len(self)} images, {len(self.classes)} classes)"
