"""The versions of optional packages."""

import importlib.metadata
import platform
import re
import sys


def installed_version(distribution: str) -> str | None:
    """Found without importing it."""
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def release(version: str | None) -> tuple[int, ...]:
    """Its first two numbers. None is older than any."""
    return tuple(map(int, re.findall(r"\d+", version or "")[:2]))


def versions_in_use() -> dict[str, str]:
    """Of Python, and of the libraries that decide a batch's pixels, if they have been imported."""
    names = "fastload torch torchvision numpy PIL cv2 albumentations timm fastai webdataset"
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in names.split()}
    return {"Python": platform.python_version()} | {x: str(y) for x, y in found.items() if y}
