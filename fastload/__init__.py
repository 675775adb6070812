"""A drop-in PyTorch DataLoader that decodes and augments images natively or on the GPU."""

from fastload._cache.api import build_cache
from fastload._cache.dataset import CachedDataset
from fastload._cache.sampler import BlockShuffleSampler
from fastload._loader import DataLoader

__all__ = ["BlockShuffleSampler", "CachedDataset", "DataLoader", "build_cache"]
__version__ = "0.1.0"
