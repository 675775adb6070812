"""What a build tells its user."""

import os
from collections.abc import Sequence
from pathlib import Path

from fastload._cache.format import folder, manifest
from fastload._cache.format.location import Location


class BuildReport:
    """What a build did. `str()` gives the counts, the sizes and the skipped files.

    Attributes:
        images: The number of images in the finished dataset.
        added: How many of them this process encoded. Equal files are encoded once.
        skipped: The error of each file that could not be read, by its path.
    """

    def __init__(
        self, title: str, images: int, added: int, skipped: dict[str, str], lines: Sequence[str]
    ) -> None:
        self.images = images
        self.added = added
        self.skipped = skipped
        text = [
            title,
            f"Added {added:,}; {max(images - added, 0):,} were there already, are duplicates or "
            f"came from other ranks; skipped {len(skipped):,}.",
            *lines,
            *(f"Skipped {file} ({error})" for file, error in sorted(skipped.items())),
        ]
        self._text = os.fsencode("\n".join(text)).decode(errors="replace")

    def __repr__(self) -> str:
        return self._text


def warnings_about(path: Location, roots: Sequence[str]) -> list[str]:
    """Of where a cache is and what it lacks, for whoever is about to use it."""
    found = [
        f"The cache {path} is inside the dataset's own folder {root}, where an ImageFolder takes "
        "it for a class and fails. Move it out."
        for root in roots
        if isinstance(path, Path) and path.resolve().is_relative_to(root)
    ]
    if folder.exists(path):
        current = manifest.read(path)
        if missing := [name for name in current.missing(path) if name.startswith("shard")]:
            found.append(
                f"The cache {path} lacks {len(missing):,} of its shards, such as {missing[0]}. "
                "They count again if they arrive, and images that are needed meanwhile are made "
                f"anew. If they are lost: fastload cache compact {path} --forget-missing"
            )
    return found
