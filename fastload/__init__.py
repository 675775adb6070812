"""A drop-in PyTorch DataLoader that decodes and augments images natively or on the GPU."""

from fastload._loader import DataLoader

__all__ = ["DataLoader"]
__version__ = "0.1.0"
