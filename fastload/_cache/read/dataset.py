"""CachedDataset."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.data import Dataset

from fastload._cache.format import listings
from fastload._cache.format.location import location_of
from fastload._cache.read import policy
from fastload._cache.read.reader import open_dataset
from fastload._compile.transforms import compose
from fastload._ir.errors import Unsupported
from fastload._ir.operations import Operation
from fastload._runtime.warning_log import warn


class CachedDataset(Dataset[tuple[Any, Any]]):
    """The images of a cache, as an ImageFolder of the resized files would give them.

    It needs no originals. It has ImageFolder's `classes`, `class_to_idx`, `samples`, `imgs` and
    `targets`, and shows the cache as it was when the dataset was made. In a JPEG cache, a file that
    may be a mask, and is no JPEG itself, keeps its full size.

    Args:
        path: The cache's folder.
        transform: Applied to each image, which is an RGB PIL image.
        target_transform: Applied to each label.
        source: Where the cache holds several folders or splits: the path of one, or its end, such
            as "train".
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        *,
        source: str | os.PathLike[str] | None = None,
    ) -> None:
        folder, name = location_of(path), (source and os.fspath(source)) or None
        listing, self._reader, self.targets, self.classes = open_dataset(folder, name)
        self._settings = listing.settings
        self.root = path
        self.transform = transform
        self.target_transform = target_transform
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}
        self.samples = self.imgs = list(zip(self._reader.paths, self.targets, strict=True))
        splits = listings.splits_among(listing.classes)
        if splits and self.classes == list(listing.classes):
            warn(
                f"The classes of the cache {folder} are {', '.join(splits)}, which look like "
                f"splits. For one of them, with the classes inside it, use source={splits[0]!r}."
            )

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "transform" and value is not None and "_reader" in vars(self):
            with contextlib.suppress(Unsupported), torch.device("cpu"):
                self._warn_of_sizes(compose.first_operations(compose.steps_of(value)))

    def _warn_of_sizes(self, operations: Sequence[Operation]) -> None:
        folder, size = location_of(self.root), min(self._settings.size, default=0)
        try:
            side = policy.required_side(operations)
        except policy.Unsuitable:
            if size and (count := self._reader.count_unshrunk_masks(size)):
                warn(
                    f"{count:,} images in the cache {folder} may be masks, so they have their full "
                    f"size and not a short side of {size}. The transform does not resize first. "
                    "If they are no masks, begin it with a Resize, or build with codec='raw'."
                )
            return
        if 0 < max(self._settings.size, default=0) < side and self._reader.has_shrunk():
            warn(policy.enlarged_warning(folder, size, side))

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, target = self.samples[index]
        image = self._reader.image(path)
        if self.transform is not None:
            image = self.transform(image)
        if self.target_transform is not None:
            target = self.target_transform(target)
        return image, target

    def __repr__(self) -> str:
        return f"CachedDataset({str(self.root)!r}: {len(self)} images, {len(self.classes)} classes)"
