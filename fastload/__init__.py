"""A drop-in PyTorch DataLoader that decodes and augments images natively or on the GPU."""

import importlib
import importlib.util
import typing

__all__ = [
    "BlockShuffleSampler",
    "CachedDataset",
    "DataLoader",
    "build_cache",
    "diagnose",
    "install",
    "open_image",
    "uninstall",
    "verify",
    "wrap_dataset",
]
__version__ = "0.3.0"

# Each name is imported on first use, so that a script pays only for the parts that it takes.
_MODULES = {
    "BlockShuffleSampler": "_cache.read.sampler",
    "CachedDataset": "_cache.read.dataset",
    "DataLoader": "_loader",
    "build_cache": "_building",
    "diagnose": "_tools.diagnose.api",
    "install": "_integrations.install.api",
    "load_ipython_extension": "_integrations.install.api",
    "open_image": "_pipeline.wrapping",
    "uninstall": "_integrations.install.api",
    "unload_ipython_extension": "_integrations.install.api",
    "verify": "_tools.verify.api",
    "wrap_dataset": "_pipeline.wrapping",
}
_WITHOUT_CORE = {"BlockShuffleSampler": "_cache.read.sampler", "DataLoader": "_fallback.loader"}

if typing.TYPE_CHECKING:
    from fastload._building import build_cache
    from fastload._cache.read.dataset import CachedDataset
    from fastload._cache.read.sampler import BlockShuffleSampler
    from fastload._integrations.install.api import install, uninstall
    from fastload._loader import DataLoader
    from fastload._pipeline.wrapping import open_image, wrap_dataset
    from fastload._tools.diagnose.api import diagnose
    from fastload._tools.verify.api import verify
else:

    def __getattr__(name: str) -> object:
        if name == "fastai":
            return importlib.import_module("fastload.fastai")
        if name not in _MODULES:
            raise AttributeError(f"module 'fastload' has no attribute {name!r}")
        has_core = importlib.util.find_spec("fastload._core") is not None
        module = _MODULES[name] if has_core else _WITHOUT_CORE.get(name, "_fallback")
        value = globals()[name] = getattr(importlib.import_module(f"fastload.{module}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
