"""A drop-in PyTorch DataLoader that decodes and augments images natively or on the GPU."""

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
    "open_image",
    "wrap_dataset",
]
__version__ = "0.1.0"
