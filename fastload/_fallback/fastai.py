"""fastai's own factories, which accept fastload's options and leave them out."""

import functools
from collections.abc import Callable
from typing import Any

from fastai.data import block
from fastai.vision import data
from fastai.vision.augment import aug_transforms

from fastload._fallback import warn_once
from fastload._runtime.installation import DEFAULTS

__all__ = ["DataBlock", "ImageDataLoaders", "SegmentationDataLoaders", "aug_transforms", "wrap_dls"]


def wrap_dls(dls: Any, **options: Any) -> Any:
    """Returns `dls` as it is."""
    warn_once()
    return dls


def _without_options(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        warn_once()
        return function(*arguments, **{x: y for x, y in keywords.items() if x not in DEFAULTS})

    return call


def _subclass(stock: type, names: list[str], wrap: Callable[[Any], Any]) -> Any:
    members = {name: wrap(_without_options(getattr(stock, name))) for name in names}
    return type(stock.__name__, (stock,), {**members, "__module__": __name__})


DataBlock = _subclass(block.DataBlock, ["__init__", "dataloaders"], lambda method: method)
ImageDataLoaders, SegmentationDataLoaders = (
    _subclass(stock, [x for x in dir(stock) if x.startswith("from_")], staticmethod)
    for stock in (data.ImageDataLoaders, data.SegmentationDataLoaders)
)
