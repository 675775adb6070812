"""build_cache."""

import os
from typing import Any

from fastload._cache.build import api, originals
from fastload._cache.build.report import BuildReport
from fastload._cache.format import folder
from fastload._cache.format.location import location_of
from fastload._cache.format.settings import Settings

_SIZE, _CODEC, _QUALITY = 256, "jpeg", 90


def build_cache(
    folder_or_dataset: Any,
    path: str | os.PathLike[str],
    size: int | None = None,
    codec: str = _CODEC,
    quality: int = _QUALITY,
    *,
    strict: bool = False,
    progress: bool = True,
) -> BuildReport:
    """Resizes images once, into a cache that `DataLoader(cache=)` and `CachedDataset` read.

    It adds only what is new or changed, so it also resumes an interrupted build. Several processes
    or ranks may call it at once, and share the work.

    Args:
        folder_or_dataset: A folder of images, flat or nested, or any dataset that fastload speeds
            up. An ImageFolder's transforms play no part. Any other dataset's samples all run once,
            and it then trains with `cache=path` even if its image files are gone.
        path: The cache's folder: a new or empty one, or a cache.
        size: The short side, as in `Resize(size)`. The "jpeg" codec never enlarges. By default it
            is 256, and a dataset of your own is stored as `cache=` would store it.
        codec: "jpeg", which keeps whatever may be a mask without loss, or "raw" for exactly the
            pixels of `Resize(size)`.
        quality: Of the JPEGs.
        strict: Raise ValueError at a broken image, instead of skipping it.
        progress: Show a progress bar and the report on stderr.
    """
    settings = Settings.chosen(_SIZE if size is None else size, codec, quality)
    where = location_of(path)
    folder.exists(where)  # A wrong destination should not have to wait for a long scan.
    if isinstance(folder_or_dataset, str | os.PathLike):
        return api.build_listed(
            originals.scan(folder_or_dataset), where, settings, strict, progress
        )

    # From here on, torch is needed.
    from fastload._cache.build import datasets
    from fastload._pipeline.traced.building import build_traced

    if source := datasets.of_dataset(folder_or_dataset):
        return api.build_listed(source, where, settings, strict, progress)
    is_chosen = (size, codec, quality) != (None, _CODEC, _QUALITY)
    return build_traced(folder_or_dataset, where, settings if is_chosen else None, strict, progress)
