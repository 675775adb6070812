"""A drop-in PyTorch DataLoader that decodes and augments images natively or on the GPU."""

import typing

from fastload._cache.api import build_cache
from fastload._cache.dataset import CachedDataset
from fastload._cache.sampler import BlockShuffleSampler
from fastload._custom.dataset import wrap_dataset
from fastload._custom.lazy import open_image
from fastload._loader import DataLoader

__all__ = [
    "BlockShuffleSampler",
    "CachedDataset",
    "DataLoader",
    "build_cache",
    "diagnose",
    "open_image",
    "wrap_dataset",
]
__version__ = "0.1.0"

if typing.TYPE_CHECKING:
    from fastload._diagnostics.api import diagnose
else:

    def __getattr__(name: str) -> object:
        """Diagnostics are imported on first use, since most scripts never ask for them."""
        if name != "diagnose":
            raise AttributeError(f"module 'fastload' has no attribute {name!r}")
        from fastload._diagnostics.api import diagnose

        return diagnose

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
